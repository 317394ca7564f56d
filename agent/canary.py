"""Telling a silent link from a kernel that is behind with its packets.

Under load the kernel leaves packets to ksoftirqd, an ordinary thread that may wait many
milliseconds for its CPU; before Linux 6.5 it then leaves all of them to it. An echo can be
among those. So each retried probe has a datagram sent through loopback behind it, and while
that has not come back either, the probe's silence proves nothing.
"""

import contextlib
import socket

from railguard.common import sockets

# So that a firewall which swallows the datagram slows detection, and does not end it.
MAX_EXCUSES = 40


class Canary:
    def __init__(self) -> None:
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.setblocking(False)
        with contextlib.suppress(OSError):  # with no loopback, nothing is ever excused
            self._socket.bind(("127.0.0.1", 0))
            self._socket.connect(self._socket.getsockname())
        self._sent = 0
        self._awaited: bytes | None = None
        self._excuses = 0

    def send(self) -> None:
        list(sockets.receive(self._socket))  # earlier ones that nobody asked about
        self._sent += 1
        self._awaited = b"%d" % self._sent
        try:
            self._socket.send(self._awaited)
        except OSError:
            self._awaited = None

    def stand_down(self) -> None:
        self._awaited, self._excuses = None, 0

    def is_late(self) -> bool:
        """Asked once for each datagram."""
        awaited, self._awaited = self._awaited, None
        if awaited is None or awaited in [data for data, _ in sockets.receive(self._socket)]:
            return False
        self._excuses += 1
        return self._excuses <= MAX_EXCUSES
