"""Loading a shipped object, and reaching its programs and maps."""

import ctypes
import errno
import mmap
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self, TypeVar, cast

from railguard.bpf import libbpf
from railguard.common.errors import UnsupportedHostError

OBJECTS = Path(__file__).parent / "objects"

Value = TypeVar("Value", bound=ctypes.Structure | ctypes.c_uint64 | ctypes.c_uint16)


class Map:
    def __init__(self, handle: int) -> None:
        lib = libbpf.library()
        self.fd: int = lib.bpf_map__fd(handle)
        self._entry_bytes: int = lib.bpf_map__value_size(handle)
        self._bytes: int = self._entry_bytes * lib.bpf_map__max_entries(handle)

    def view(self, value: type[Value]) -> "ctypes.Array[Value]":
        """An mmapable array's own memory. It stays valid after the object is closed."""
        assert self._entry_bytes % 8 == 0, "the kernel pads each entry, and ctypes does not"
        array: Any = value * (self._bytes // ctypes.sizeof(value))
        return cast("ctypes.Array[Value]", array.from_buffer(mmap.mmap(self.fd, self._bytes)))

    def per_cpu(self, index: int, value: type[Value]) -> list[Value]:
        lib = libbpf.library()
        values = (value * libbpf.check(lib.libbpf_num_possible_cpus()))()
        libbpf.check(lib.bpf_map_lookup_elem(self.fd, ctypes.byref(ctypes.c_uint32(index)), values))
        return list(values)

    def update(self, key: bytes, value: bytes) -> None:
        libbpf.check(libbpf.library().bpf_map_update_elem(self.fd, key, value, 0))

    def discard(self, key: bytes) -> None:
        result = libbpf.library().bpf_map_delete_elem(self.fd, key)
        if result != -errno.ENOENT:
            libbpf.check(result)


class BpfObject:
    """A loaded object. Programs that were attached, and their maps, outlive it."""

    def __init__(
        self,
        name: str | Path,
        entries: Mapping[str, int] | None = None,
        constants: ctypes.Structure | None = None,
    ) -> None:
        self._lib = libbpf.library()
        path = name if isinstance(name, Path) else OBJECTS / f"{name}.bpf.o"
        libbpf.warnings.clear()
        self._handle = self._lib.bpf_object__open_file(bytes(path), None)
        if not self._handle:
            raise UnsupportedHostError(f"cannot open {path}; install Railguard again")
        for map_name, count in (entries or {}).items():
            libbpf.check(self._lib.bpf_map__set_max_entries(self._find_map(map_name), count))
        if constants is not None:
            data = bytes(constants)
            rodata = self._find_map(".rodata.config")
            libbpf.check(self._lib.bpf_map__set_initial_value(rodata, data, len(data)))
        if (result := self._lib.bpf_object__load(self._handle)) < 0:
            self.close()
            raise _load_error(path.name.partition(".")[0], -result)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._lib.bpf_object__close(self._handle)
        self._handle = None

    def program(self, name: str) -> int:
        """The program's file descriptor."""
        handle = self._lib.bpf_object__find_program_by_name(self._handle, name.encode())
        return libbpf.check(self._lib.bpf_program__fd(_found(handle, name)))

    def run(self, name: str, frame: bytes = bytes(64), repeat: int = 1) -> libbpf.RunOptions:
        """Runs a program on a frame that goes nowhere."""
        data = ctypes.create_string_buffer(frame)
        options = libbpf.RunOptions(
            data_in=ctypes.addressof(data), data_size_in=len(frame), repeat=repeat
        )
        libbpf.check(self._lib.bpf_prog_test_run_opts(self.program(name), ctypes.byref(options)))
        return options

    def map(self, name: str) -> Map:
        return Map(self._find_map(name))

    def _find_map(self, name: str) -> int:
        return _found(self._lib.bpf_object__find_map_by_name(self._handle, name.encode()), name)


def _found(handle: Any, name: str) -> int:
    if not handle:
        raise KeyError(name)
    return int(handle)


def _load_error(name: str, code: int) -> UnsupportedHostError:
    if code == errno.EPERM:
        return UnsupportedHostError(
            "not allowed to load BPF programs; run as root, and in a container add the "
            "capabilities BPF, PERFMON, NET_ADMIN, NET_RAW and SYS_ADMIN"
        )
    return UnsupportedHostError(
        f"the kernel refused the {name} programs: {os.strerror(code)}. Railguard needs Linux 6.1 "
        f"or later with BPF, BTF, XDP and cls_bpf; this is {os.uname().release}.\n"
        + "\n".join(libbpf.warnings)
    )
