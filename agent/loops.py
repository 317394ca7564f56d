"""Sending loops on one rail. They return to its sentry, which checks their nonces."""

import secrets
import socket

from railguard.agent.host.nics import Nic
from railguard.agent.host.sampler import Gauge, nic_folder
from railguard.bpf.datapath import Datapath
from railguard.bpf.structs import LOOP_TEST, OPEN_PROBES, Asker
from railguard.bpf.wire import loop
from railguard.bpf.wire.link import family_of
from railguard.common import sockets


class Loops:
    def __init__(self, nic: Nic, slot: int, datapath: Datapath) -> None:
        self._nic = nic
        self._slot = slot
        self._datapath = datapath
        self._sentry = datapath.sentries.rails[slot]
        self._mtu = Gauge(nic_folder(nic) / "mtu")
        self._strays = 0
        self.socket = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
        self.socket.setblocking(False)
        self.socket.bind((nic.name, 0))
        self.socket.setsockopt(*sockets.BYPASS_QDISC)
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_PRIORITY, sockets.CONTROL_PRIORITY)

    def probe(self, number: int) -> bytes | None:
        """Like every frame here, None while no gateway is known."""
        return self._asking(Asker.AGENT, number % OPEN_PROBES)

    def test(self, colour: int, size: int) -> bytes | None:
        sentry = self._sentry
        sentry.test_nonce = sentry.test_nonce or _nonce()
        return self._frame(LOOP_TEST | colour, sentry.test_nonce, size)

    def send_pair(self) -> int | None:
        """A full-size loop and a small one. Returns that size, if both have left."""
        size = self._mtu.read()
        large, small = self._asking(Asker.SIZES, 1, size or 0), self._asking(Asker.SIZES, 0)
        if not (size and large and small):
            return None
        try:
            self.socket.send(large)
            self.socket.send(small)
        except OSError:
            return None
        return size

    def pair_returned(self) -> tuple[bool, bool]:
        """The small one, and the large one."""
        nonces = self._sentry.nonces[Asker.SIZES]
        return not nonces[0], not nonces[1]

    def has_strayed(self) -> bool:
        """Whether any has returned on another rail since the last call."""
        before, self._strays = self._strays, self._sentry.strays
        return bool(before != self._strays)

    def _asking(self, asker: Asker, place: int, size: int = 0) -> bytes | None:
        nonce = self._sentry.nonces[asker][place] = _nonce()
        return self._frame(asker * OPEN_PROBES + place, nonce, size)

    def _frame(self, place: int, nonce: int, size: int) -> bytes | None:
        for address in self._nic.addresses:
            if gateway := self._datapath.gateway(self._slot, family_of(address)):
                return loop.frame((gateway, self._nic.mac), address, place, nonce, size)
        return None


def _nonce() -> int:
    return secrets.randbits(32) or 1
