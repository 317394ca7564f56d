"""One rail: a NIC with its queue and counters, the wire, and the switch's port.

Data moves in batches, whenever something looks at the link. Heartbeats are events only while
the link is stirred, by trouble or a change; otherwise their number is worked out.
"""

import math
import random
from collections import deque
from collections.abc import Callable
from typing import NamedTuple, Protocol

from railguard.agent.core.actions import SendProbes
from railguard.agent.core.evidence import NicSample
from railguard.bpf.structs import COLOURS, RX, TX
from railguard.bpf.wire.link import Counts, Echo
from railguard.common.netlink import QueueStats
from railguard.common.units import SECOND
from railguard.switchsim.simulation.clock import Clock
from railguard.switchsim.simulation.port import MANAGED, MODULUS, RX_DEAD, TX_DEAD, Port
from railguard.switchsim.switch.tor import HEARTBEAT_NS

PACKET_BYTES = 4200
SPEED_MBIT = 400_000
STIRRED_NS = 4 * HEARTBEAT_NS  # after the trouble, so that the sentry meets what it lost


class Damage(NamedTuple):
    tx_loss: float = 0
    rx_loss: float = 0
    carrier: bool = True


class Jam(NamedTuple):
    """Congestion or a pause in the host's queue. Neither is a fault of the link."""

    delay_ns: int = 0
    drop_share: float = 0
    until_ns: int = 0  # nothing leaves before this
    holds_probes: bool = False  # those that a sentry makes from data share its queue


class Watcher(Protocol):
    @property
    def is_settled(self) -> bool: ...
    def catch_up(self) -> None: ...
    def on_stir(self) -> None: ...
    def on_heartbeat_echo(self) -> None: ...


def binomial(rng: random.Random, trials: int, chance: float) -> int:
    """Takes time in proportion to the result."""
    if not 0 < chance < 1:
        return trials if chance else 0
    hits, scale = 0, math.log1p(-chance)
    while (trials := trials - 1 - int(math.log(1 - rng.random()) / scale)) >= 0:
        hits += 1
    return hits


class Link:
    def __init__(self, name: str, place: tuple[int, int], clock: Clock, rng: random.Random) -> None:
        self.name = name
        self.place = place  # switch and port
        self.on_flags: Callable[[], None] = lambda: None  # the ToR's, and the host's:
        self.on_carrier: Callable[[], None] = lambda: None
        self.carrier = True
        self.loss = [0.0, 0.0]
        self.damages: list[Damage] = []
        self.damaged_ns: int | None = None  # when that last changed, or the port's flags after it
        self.jam = Jam()
        self.disturbed_ns = 0  # when counts last were no evidence, through a jam or a new boot
        self.rate = 0  # packets a second, each way
        self._clock, self._rng = clock, rng
        self._now_ns = clock.now_ns
        self._queue: deque[tuple[int, int | None, int, bool]] = deque()
        self._queued = self._dequeued = self._queue_drops = 0
        self.data_heard = 0
        self.watcher: Watcher | None = None
        self.is_stirred = False
        self._stirred_until_ns = 0
        self._flags = 0
        self.load_host()
        self._load_switch()

    def load_host(self) -> None:
        """Each run of the agent has new maps."""
        self.colour: int | None = None
        self.packets = [[0] * COLOURS for _ in (TX, RX)]
        self.heartbeats = 0

    def reload_switch(self) -> None:
        self.stir()
        self._load_switch()

    def _load_switch(self) -> None:
        self.port = Port(MODULUS - self._rng.randrange(5000))  # so that its counts wrap early
        self.boot = self._rng.getrandbits(32)
        self.disturbed_ns = self._clock.now_ns

    def change(self, add: Damage | None = None, remove: Damage | None = None) -> None:
        self.stir()
        self.damaged_ns = self._clock.now_ns
        self.damages += [add] if add else []
        if remove:
            self.damages.remove(remove)
        carrier = all(damage.carrier for damage in self.damages)
        self.loss = [
            max((damage[way] for damage in self.damages), default=0) if carrier else 1
            for way in (TX, RX)
        ]
        if carrier != self.carrier:
            self.carrier, self.port.flags, self.port.colour = carrier, 0, None
            self.on_flags()
            self.on_carrier()

    def stir(self) -> None:
        """Before anything changes."""
        self.advance()
        now_ns = self._clock.now_ns
        self._stirred_until_ns = now_ns + STIRRED_NS
        if not self.is_stirred:
            if self.watcher:
                self.watcher.catch_up()
            self.is_stirred = True
            self._clock.at((now_ns // HEARTBEAT_NS + 1) * HEARTBEAT_NS, self._beat)
        if self.watcher:
            self.watcher.on_stir()

    def set_jam(self, jam: Jam) -> None:
        self.stir()
        self.jam, self.disturbed_ns = jam, self._clock.now_ns

    def set_rate(self, rate: int) -> None:
        self.advance()
        self.rate = rate

    def lose_burst(self, direction: int, packets: int) -> None:
        """Packets that were counted on leaving, and all lost at one instant."""
        self.stir()
        sender, colour = (
            (self.packets, self.colour) if direction == TX else (self.port.counts, self.port.colour)
        )
        if colour is not None:
            sender[direction][colour] += packets

    def survives(self, direction: int) -> bool:
        loss = self.loss[direction]
        return not loss or self._rng.random() >= loss

    def advance(self) -> None:
        now_ns, then_ns = self._clock.now_ns, self._now_ns
        self._now_ns = now_ns
        if not self.is_stirred and (beats := now_ns // HEARTBEAT_NS - then_ns // HEARTBEAT_NS):
            self.heartbeats += beats
            if not self.port.flags & MANAGED:
                self.port.on_heartbeat_echo()
        if self.rate and (
            packets := (now_ns * self.rate) // SECOND - then_ns * self.rate // SECOND
        ):
            self.enqueue(packets, is_test=False)
            self.data_heard += self._to_host(packets)
        while self._queue and self.jam.until_ns <= now_ns and self._queue[0][0] <= now_ns:
            self._to_switch(*self._queue.popleft()[1:])
        self._notice_flags()

    def enqueue(self, packets: int, is_test: bool) -> None:
        if self.colour is not None:
            self.packets[TX][self.colour] += packets
        dropped = binomial(self._rng, packets, self.jam.drop_share)
        self._queue_drops += dropped
        self._queued += packets - dropped
        leaves_ns = self._clock.now_ns + self.jam.delay_ns
        self._queue.append((leaves_ns, self.colour, packets - dropped, is_test))

    def _to_switch(self, colour: int | None, packets: int, is_test: bool) -> None:
        self._dequeued += packets
        if arrived := packets - binomial(self._rng, packets, self.loss[TX]):
            self.port.on_frame()
            if colour is not None:
                self.port.counts[TX][colour] += arrived
            if is_test:
                self._to_host(arrived)

    def _to_host(self, packets: int) -> int:
        arrived = packets - binomial(self._rng, packets, self.loss[RX])
        if (colour := self.port.colour) is not None:
            self.port.counts[RX][colour] += packets
            self.packets[RX][colour] += arrived
        return arrived

    def _beat(self) -> None:
        self.advance()
        if self.carrier:
            self.port.send_heartbeat()
            if self.survives(RX):
                self.heartbeats += 1
                if self.survives(TX):
                    self.port.on_heartbeat_echo()
                    if self.watcher:
                        self.watcher.on_heartbeat_echo()
            self._notice_flags()
        if (
            self.damages
            or self.jam != Jam()
            or self._queue
            or self.port.unanswered
            or self.port.flags & (TX_DEAD | RX_DEAD)
            or (self.watcher and not self.watcher.is_settled)
        ):
            self._stirred_until_ns = self._clock.now_ns + STIRRED_NS
        self.is_stirred = self._clock.now_ns < self._stirred_until_ns
        if self.is_stirred:
            self._clock.after(HEARTBEAT_NS, self._beat)

    def _notice_flags(self) -> None:
        if self.port.flags != self._flags:
            if self.damaged_ns is not None and self._flags & ~MANAGED:
                self.damaged_ns = self._clock.now_ns
            self._flags = self.port.flags
            self.on_flags()

    def probe(self, probes: SendProbes) -> Echo | None:
        """One copy, and its echo if both survive."""
        if not self.survives(TX):
            return None
        self.port.on_probe(probes.colour, probes.heartbeats, probes.tally)
        self._notice_flags()
        return self.echo() if self.survives(RX) else None

    def echo(self) -> Echo:
        return Echo(b"", self.place[0], self.boot, self.place[1], self.port.echoed_counts())

    def counts(self) -> Counts:
        self.advance()
        return Counts((tuple(self.packets[TX]), tuple(self.packets[RX])), self.heartbeats)

    def sample(self, slot: int) -> NicSample:
        self.advance()
        backlog = self._queued - self._dequeued
        queue = QueueStats(self._dequeued * PACKET_BYTES, backlog * PACKET_BYTES, self._queue_drops)
        return NicSample(slot, self._clock.now_ns, queue, 0, 0, 0, SPEED_MBIT)
