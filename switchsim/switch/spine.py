"""A spine's ports: whether each ToR still forwards.

It asks with ICMP echo, which the ToR's kernel answers. A ToR whose control process has
stopped goes on forwarding, and must not be reported dead.
"""

import contextlib
import os
import socket
import struct
from collections.abc import Sequence

from railguard.bpf.wire.bitmap import Bitmap
from railguard.common import sockets
from railguard.common.units import MILLISECOND

MISSES = 3

_ECHO_REQUEST, _ECHO_REPLY = 8, 0
_ICMP_HEADER = 4


def _echo_request(nonce: bytes) -> bytes:
    total = (_ECHO_REQUEST << 8) + sum(struct.unpack(f"!{len(nonce) // 2}H", nonce))
    return struct.pack("!BBH", _ECHO_REQUEST, 0, -total % 0xFFFF) + nonce


class SpinePorts:
    interval_ns = 10 * MILLISECOND

    def __init__(self, tors: Sequence[str]) -> None:
        self.socket = socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_ICMP)
        self.socket.setblocking(False)
        self.socket.setsockopt(socket.IPPROTO_IP, socket.IP_TOS, sockets.TRAFFIC_CLASS)
        self._unanswered: dict[str, int | None] = dict.fromkeys(tors)  # None: never answered
        self._nonce = b""

    def on_readable(self) -> None:
        for data, (source, _) in sockets.receive(self.socket):
            icmp = data[4 * (data[0] & 0xF) :] if data else b""  # the IP header may have options
            is_reply = icmp and icmp[0] == _ECHO_REPLY and icmp[_ICMP_HEADER:] == self._nonce
            if is_reply and source in self._unanswered:
                self._unanswered[source] = 0

    def on_due(self) -> None:
        self._nonce = os.urandom(12)
        for tor, count in self._unanswered.items():
            self._unanswered[tor] = None if count is None else count + 1
            with contextlib.suppress(OSError):
                self.socket.sendto(_echo_request(self._nonce), (tor, 0))

    def bitmap(self) -> Bitmap:
        counts = list(enumerate(self._unanswered.values()))
        return Bitmap(
            len(counts),
            down=sum(1 << port for port, count in counts if count and count > MISSES),
            unknown=sum(1 << port for port, count in counts if count is None),
        )
