"""A TCP connection between two rails that writes steadily and notes its longest stall."""

import contextlib
import socket
import threading
import time
from typing import NamedTuple, Self

from railguard.switchsim import namespaces
from railguard.switchsim.lab import Lab

WRITE_GAP_S = 0.001
BLOCK = bytes(range(256))
TIMEOUT_S = 10.0


class ConnectionResult(NamedTuple):
    intact: bool  # every byte arrived, unchanged
    longest_stall_ms: float


class Connection:
    """Runs from entering the context until `stop`."""

    def __init__(self, lab: Lab, source: str, destination: str) -> None:
        near, far = (lab.topology.rail(name).lower for name in (source, destination))
        family = socket.AF_INET if lab.topology.ipv4 else socket.AF_INET6
        with namespaces.inside(lab.layout.netns(far.node)):
            listener = socket.create_server((str(far.addresses[0].ip), 0), family=family)
        with listener, namespaces.inside(lab.layout.netns(near.node)):
            address, own = listener.getsockname()[:2], (str(near.addresses[0].ip), 0)
            self._writer = socket.create_connection(address, TIMEOUT_S, own)
            self._reader, _ = listener.accept()
        self._writer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._reader.settimeout(TIMEOUT_S)
        self._stopping = threading.Event()
        self._threads = [
            threading.Thread(target=job, daemon=True) for job in (self._write, self._read)
        ]
        self._written = self._read_intact = 0
        self._longest_stall_s = 0.0

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._writer.close()
        self._reader.close()

    def stop(self) -> ConnectionResult:
        self._stopping.set()
        for thread in self._threads:
            thread.join()
        return ConnectionResult(
            0 < self._written == self._read_intact, self._longest_stall_s * 1000
        )

    def _write(self) -> None:
        with contextlib.suppress(OSError):  # a broken connection shows as blocks that never arrive
            while not self._stopping.wait(WRITE_GAP_S):
                self._written += 1
                self._writer.sendall(BLOCK)
            self._writer.shutdown(socket.SHUT_WR)

    def _read(self) -> None:
        last = time.monotonic()
        with contextlib.suppress(OSError), self._reader.makefile("rb") as stream:
            while stream.read(len(BLOCK)) == BLOCK:
                self._read_intact += 1
                now = time.monotonic()
                self._longest_stall_s, last = max(self._longest_stall_s, now - last), now
