"""Sending loops on one rail. They return to its sentry, which checks their nonces."""

import secrets
import socket

from railguard.agent.host.nics import Nic
from railguard.agent.host.sampler import Gauge, nic_folder
from railguard.bpf.datapath import Datapath
from railguard.bpf.structs import LOOP_TEST, OPEN_PROBES, Asker
from railguard.bpf.wire import loop
from railguard.bpf.wire.link import family_of

_SAFE_BYTES = 1280


class Loops:
    def __init__(self, nic: Nic, slot: int, datapath: Datapath) -> None:
        self._nic = nic
        self._slot = slot
        self._datapath = datapath
        self._sentry = datapath.sentries.rails[slot]
        self._mtu = Gauge(nic_folder(nic) / "mtu")
        self._strays = 0

    @property
    def are_the_only_probes(self) -> bool:
        return self._datapath.is_plain(self._slot)

    def probe(self, number: int) -> bytes | None:
        """Like every frame here, None while no gateway is known."""
        return self._asking(Asker.AGENT, number % OPEN_PROBES)

    def test(self, colour: int, size: int) -> bytes | None:
        """No larger than is known to return: a small MTU must not pass for loss."""
        sentry, size = self._sentry, min(size, self._sentry.largest_loop or _SAFE_BYTES)
        sentry.test_nonce = sentry.test_nonce or _nonce()
        return self._frame(LOOP_TEST | colour, sentry.test_nonce, size)

    def send_pair(self, sock: socket.socket) -> int | None:
        """A full-size loop and a small one. Returns that size, if both have left."""
        size = self._mtu.read()
        large, small = self._asking(Asker.SIZES, 1, size or 0), self._asking(Asker.SIZES, 0)
        if not (size and large and small):
            return None
        try:
            sock.send(large)
            sock.send(small)
        except OSError:
            return None
        return size

    def pair_returned(self, size: int) -> tuple[bool, bool]:
        """The small one, and the large one."""
        small, large = (not nonce for nonce in self._sentry.nonces[Asker.SIZES][:2])
        self._sentry.largest_loop = size if large else 0
        return small, large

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
