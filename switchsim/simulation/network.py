"""What carries messages between hosts and switches, and mistreats them on the way."""

import functools
import random
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from railguard.bpf.structs import RX, TX
from railguard.bpf.wire import reports
from railguard.bpf.wire.channel import Channel
from railguard.common.units import MICROSECOND
from railguard.switchsim.simulation.clock import Clock
from railguard.switchsim.simulation.link import Link

HOP_NS = 10 * MICROSECOND  # and up to as much again
_KEYS = {1: bytes(32)}


class Weather(NamedTuple):
    """The shares of messages that are lost, repeated and late. Being late also reorders them."""

    lost: float = 0
    repeated: float = 0
    late: float = 0
    latest_ns: int = 0


class Datagram(NamedTuple):
    source: str
    destination: str
    data: bytes
    sent_ns: int


class Network:
    def __init__(self, clock: Clock, rng: random.Random) -> None:
        self.clock = clock
        self.weather = Weather()
        self.cuts: Counter[frozenset[str]] = Counter()  # pairs of switches, with no link just now
        self.tally: Counter[str] = Counter()
        # Every host of a ToR gets the same bytes, so they are decoded once.
        self.decode_reports = functools.lru_cache(maxsize=256)(reports.decode)
        self._rng = rng
        self._listeners: dict[str, Callable[[Datagram], None]] = {}
        self._links: dict[str, Link] = {}

    def attach(
        self, address: str, listener: Callable[[Datagram], None], link: Link | None = None
    ) -> None:
        self._listeners[address] = listener
        if link:
            self._links[address] = link

    def channel(self, name: str) -> Channel:
        """For a process that starts now."""
        return Channel(name, _KEYS, self.clock.now_ns // MICROSECOND, self._rng.randbytes)

    def send(self, source: str, destination: str, data: bytes, wait_ns: int = 0) -> None:
        """It leaves after `wait_ns`. Nothing comes of one to an address that nobody has."""
        link, weather, chance = self._links.get(source), self.weather, self._rng.random
        if destination not in self._listeners or (link and not link.survives(TX)):
            return
        if self.cuts and self.cuts[frozenset((source, destination))]:
            return
        self.tally["messages"] += 1
        if chance() < weather.lost:
            self.tally["lost"] += 1
            return
        datagram = Datagram(source, destination, data, self.clock.now_ns)
        self._launch(datagram, wait_ns, weather.late)
        if weather.repeated and chance() < weather.repeated:
            self.tally["repeated"] += 1
            self._launch(datagram, wait_ns, late=0.5)

    def _launch(self, datagram: Datagram, wait_ns: int, late: float) -> None:
        chance = self._rng.random
        wait_ns += int(HOP_NS * (1 + chance()))
        if late and chance() < late:
            self.tally["late"] += 1
            wait_ns += int((self.weather.latest_ns / HOP_NS) ** chance() * HOP_NS)  # every scale
        self.clock.after(wait_ns, self._deliver, datagram)

    def _deliver(self, datagram: Datagram) -> None:
        link = self._links.get(datagram.destination)
        if not link or link.survives(RX):
            self._listeners[datagram.destination](datagram)
