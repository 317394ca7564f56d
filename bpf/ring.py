"""A BPF ring buffer, through libbpf's reader."""

import ctypes
import weakref

from railguard.bpf import libbpf
from railguard.bpf.loader import Map

_Callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)


class Ring:
    def __init__(self, ring: Map) -> None:
        self.fd = ring.fd  # readable while records wait
        self._records: list[bytes] = []
        records = self._records

        def keep(_context: int, data: int, size: int) -> int:
            records.append(ctypes.string_at(data, size))
            return 0

        self._callback = _Callback(keep)
        self._lib = libbpf.library()
        self._handle = self._lib.ring_buffer__new(ring.fd, self._callback, None, None)
        if not self._handle:
            libbpf.check(-ctypes.get_errno())
        self.close = weakref.finalize(self, self._lib.ring_buffer__free, self._handle)
        self.close.atexit = False

    def read(self) -> list[bytes]:
        """Never blocks."""
        libbpf.check(self._lib.ring_buffer__consume(self._handle))
        records = self._records.copy()
        self._records.clear()
        return records
