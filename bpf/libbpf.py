"""The few calls of the system's libbpf (1.1 or later) that we use."""

import ctypes
import functools
import os
from collections import deque
from ctypes import c_char, c_char_p, c_int, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any, ClassVar

from railguard.common.errors import UnsupportedHostError

# Name: result and arguments. Calls that take and return only ints and pointers to
# structures need no entry.
_SIGNATURES: dict[str, tuple[Any, list[Any]]] = {
    "bpf_object__open_file": (c_void_p, [c_char_p, c_void_p]),
    "bpf_object__load": (c_int, [c_void_p]),
    "bpf_object__close": (None, [c_void_p]),
    "bpf_object__find_program_by_name": (c_void_p, [c_void_p, c_char_p]),
    "bpf_object__find_map_by_name": (c_void_p, [c_void_p, c_char_p]),
    "bpf_program__fd": (c_int, [c_void_p]),
    "bpf_map__fd": (c_int, [c_void_p]),
    "bpf_map__value_size": (c_uint32, [c_void_p]),
    "bpf_map__max_entries": (c_uint32, [c_void_p]),
    "bpf_map__set_max_entries": (c_int, [c_void_p, c_uint32]),
    "bpf_map__set_initial_value": (c_int, [c_void_p, c_char_p, c_size_t]),
    "bpf_map_update_elem": (c_int, [c_int, c_char_p, c_char_p, c_uint64]),
    "ring_buffer__new": (c_void_p, [c_int, c_void_p, c_void_p, c_void_p]),
    "ring_buffer__consume": (c_int, [c_void_p]),
    "ring_buffer__free": (None, [c_void_p]),
}
_LIBBPF_WARN = 0

# libbpf's latest warnings: the verifier's log, and the kernel's reasons for refusing.
warnings: deque[str] = deque(maxlen=8)


def _remember(level: int, template: bytes, arguments: int) -> int:
    if level == _LIBBPF_WARN:
        text = c_char_p()
        libc = ctypes.CDLL(None)
        if libc.vasprintf(ctypes.byref(text), template, c_void_p(arguments)) >= 0:
            warnings.append((text.value or b"")[-4000:].decode(errors="replace").strip())
            libc.free(text)
    return 0


_PRINTER = ctypes.CFUNCTYPE(c_int, c_int, c_char_p, c_void_p)(_remember)


@functools.cache
def library() -> ctypes.CDLL:
    try:
        lib = ctypes.CDLL("libbpf.so.1", use_errno=True)
    except OSError as error:
        raise UnsupportedHostError("libbpf 1.x is missing; install the package libbpf1") from error
    for name, (result, arguments) in _SIGNATURES.items():
        function = getattr(lib, name)
        function.restype, function.argtypes = result, arguments
    lib.libbpf_set_print(_PRINTER)
    return lib


def check(result: int) -> int:
    """libbpf returns a negative errno."""
    if result < 0:
        raise OSError(-result, os.strerror(-result))
    return result


class Options(ctypes.Structure):
    """libbpf's option structures open with their own size."""

    _fields_: ClassVar[list[tuple[str, Any]]] = [("size", c_size_t)]

    def __init__(self, **fields: int) -> None:
        super().__init__(size=ctypes.sizeof(self), **fields)


class TcHook(Options):
    _fields_ = [("ifindex", c_int), ("attach_point", c_int), ("parent", c_uint32)]


class TcOptions(Options):
    _fields_ = [
        ("program_fd", c_int),
        ("flags", c_uint32),
        ("program_id", c_uint32),
        ("handle", c_uint32),
        ("priority", c_uint32),
    ]


class XdpOptions(Options):
    _fields_ = [("old_program_fd", c_int)]


class RunOptions(Options):
    _fields_ = [
        ("data_in", c_void_p),
        ("data_out", c_void_p),
        ("data_size_in", c_uint32),
        ("data_size_out", c_uint32),
        ("ctx_in", c_void_p),
        ("ctx_out", c_void_p),
        ("ctx_size_in", c_uint32),
        ("ctx_size_out", c_uint32),
        ("retval", c_int),
        ("repeat", c_int),
        ("duration_ns", c_uint32),
    ]


class ProgramInfo(ctypes.Structure):
    _fields_ = [("before_name", c_uint64 * 8), ("name", c_char * 16)]
