"""What the switches' reports cost a host, and how soon they reach it, in a very large fabric.

The relays, channels and encoders are the real ones. No host's core is run.
"""

import math
import random
from collections.abc import Iterable
from dataclasses import dataclass
from ipaddress import IPv6Address

from railguard.agent.core.announcer import PERIOD_NS, PERIOD_PER_PEER_NS
from railguard.bpf.wire import announcement, reports
from railguard.bpf.wire.announcement import Announcement, RailNotice
from railguard.bpf.wire.bitmap import Bitmap
from railguard.bpf.wire.channel import MAGIC, Kind
from railguard.bpf.wire.reports import Report
from railguard.common.units import MILLISECOND, SECOND
from railguard.switchsim.simulation.clock import Clock
from railguard.switchsim.simulation.fabric import Fabric
from railguard.switchsim.simulation.host import address_of
from railguard.switchsim.simulation.network import HOP_NS, Network, Weather
from railguard.switchsim.simulation.switch import FIRST_SPINE_ID
from railguard.switchsim.switch.relay import LIFETIME_NS, REFRESH_NS, Relay, Send

HEADER_BYTES = 14 + 20 + 8  # Ethernet, IPv4 and UDP
_NAME = "a-typical-name-42"


@dataclass(frozen=True)
class Size:
    ports: int = 100_000
    ports_per_tor: int = 64
    spines: int = 4

    @property
    def tors(self) -> int:
        return -(-self.ports // self.ports_per_tor)


def _wire_bytes(bodies: Iterable[bytes]) -> int:
    channel = Network(Clock(), random.Random(0)).channel(_NAME)
    return sum(HEADER_BYTES + len(channel.seal(Kind.REPORTS, body, SECOND)) for body in bodies)


def report_bytes_a_second(size: Size, faulty_tors: int) -> float:
    """On one rail, once steady. Every ToR reports to every spine; one ToR hears the spines."""
    spines = [
        Relay(FIRST_SPINE_ID + number, size.spines, 1, [], ["tor"]) for number in range(size.spines)
    ]
    tor = Relay(size.tors - 1, 0, 1, ["spine"], ["host"])
    tor.on_bitmap(0, Bitmap(size.ports_per_tor))
    sent: list[Send] = []
    for turn in range(1, 3 + 2 * LIFETIME_NS // REFRESH_NS):
        now_ns = turn * REFRESH_NS
        upward = [
            Report(each, 0, 1, turn, LIFETIME_NS, _with_fault(size, each < faulty_tors))
            for each in range(size.tors)
        ]
        sent = []
        for spine in spines:
            downward = spine.on_bitmap(now_ns, Bitmap(size.tors)) + spine.on_reports(now_ns, upward)
            for send in downward + spine.on_due(now_ns):
                sent += tor.on_reports(now_ns, send.reports) if send.addresses else []
        sent += tor.on_due(now_ns)
    bodies = (
        body for send in sent if "host" in send.addresses for body in reports.encode(send.reports)
    )
    return _wire_bytes(bodies) * SECOND / REFRESH_NS


def announcement_bytes_a_second(rails: int, peers: int) -> float:
    """Each peer sends one a period, with an IPv4 and an IPv6 address on each rail."""
    notices = tuple(
        RailNotice(f"rail{slot}", (address_of(0, slot), IPv6Address(slot)), (0, 0), speed_mbit=1)
        for slot in range(rails)
    )
    each = _wire_bytes([announcement.encode(Announcement(notices, serial=1))])
    return peers * each * SECOND / max(PERIOD_NS, peers * PERIOD_PER_PEER_NS)


def _with_fault(size: Size, is_faulty: bool) -> Bitmap:
    return Bitmap(size.ports_per_tor, *[int(is_faulty)] * 3)


class _Tapped(Network):
    """Notes when news of the watched ToR reaches each host's port, instead of delivering it."""

    def __init__(self, rng: random.Random) -> None:
        super().__init__(Clock(), rng)
        self.spines_are_heard = False
        self.watched: int | None = None
        self.arrivals_ns: dict[str, int] = {}
        self._is_news = False

    def on_sealed(self, body: bytes) -> None:
        told = self.decode_reports(body) if self.watched is not None else []
        self._is_news = any(each.switch == self.watched and each.bitmap.down for each in told)

    @staticmethod
    def _is_reports(data: bytes) -> bool:
        return data[len(MAGIC) + 1] == Kind.REPORTS

    def send(self, source: str, destination: str, data: bytes, wait_ns: int = 0) -> None:
        if not destination.isdigit():
            if self.spines_are_heard or source.startswith("tor") or not self._is_reports(data):
                super().send(source, destination, data, wait_ns)
        elif self._is_news and self._rng.random() >= self.weather.lost:
            at_ns = self.clock.now_ns + wait_ns + int(HOP_NS * (1 + self._rng.random()))
            self.arrivals_ns.setdefault(destination, at_ns)


class Spread:
    """Every switch of the fabric, running. A host's port is known by its number."""

    def __init__(self, size: Size, seed: int) -> None:
        self._size, self._rng = size, random.Random(seed)
        self._network = network = _Tapped(self._rng)
        self._faulty: set[int] = set()
        width = size.ports_per_tor
        below = [list(map(str, range(tor * width, (tor + 1) * width))) for tor in range(size.tors)]
        self._fabric = Fabric(
            network, size.spines, below, lambda tor: _with_fault(size, tor in self._faulty)
        )
        for switch in (*self._fabric.tors, *self._fabric.spines):
            switch.on_sealed = network.on_sealed
        for spine in self._fabric.spines:
            spine.start()
        for tor in self._fabric.tors:
            network.clock.after(self._rng.randrange(REFRESH_NS), tor.start)
        network.clock.run_for(REFRESH_NS + 300 * MILLISECOND)
        network.spines_are_heard = True  # the flurry of a cold start would only take time to run
        network.clock.run_for(REFRESH_NS)

    def fault(self, loss: float) -> list[float]:
        """A ToR flags a port. For each port of the fabric, the nanoseconds until it is told."""
        network, size = self._network, self._size
        tor = self._rng.choice([each for each in range(size.tors) if each not in self._faulty])
        network.weather, network.watched, network.arrivals_ns = Weather(loss), tor, {}
        self._faulty.add(tor)
        began_ns = network.clock.now_ns
        self._fabric.on_flags(tor)
        network.clock.run_for(self._rng.randrange(50 * MILLISECOND, 60 * MILLISECOND))
        return [
            network.arrivals_ns.get(str(port), math.inf) - began_ns
            for port in range(size.tors * size.ports_per_tor)
        ]


def by_host(size: Size, ports_ns: list[float], rails: int) -> list[float]:
    """A host knows when any of its rails is told. Its ToRs have consecutive ids, as in the lab."""
    width = size.ports_per_tor
    return [
        min(ports_ns[first + port : first + rails * width : width])
        for first in range(0, len(ports_ns) - rails * width + 1, rails * width)
        for port in range(width)
    ]
