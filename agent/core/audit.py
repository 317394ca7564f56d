"""Alternate marking (RFC 9341): turning two sets of running counts into exact loss.

Four colours take turns. A colour is open, then closed, then settled, and is free again once
the switch has had its tally. Counts are never cleared, so a lost echo loses nothing, and a
packet that turns up after its colour was settled is credited the next time round.

A colour with packets missing settles only when they can no longer be on their way: the number
has stopped changing, the local queue has sent all that it held, and later packets have arrived.

While nothing is missing, the rail's sentry turns the colours (bpf/c/colours.h).
"""

from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

from railguard.agent.core.actions import HandOver
from railguard.agent.core.evidence import EchoArrived, NicSample
from railguard.bpf.structs import COLOURS, RX, TX
from railguard.bpf.wire.link import Colours, Tally
from railguard.common.netlink import QueueStats
from railguard.common.units import MICROSECOND, MILLISECOND, SECOND

# Just under two busy probe intervals, so that jitter does not stretch a colour to three.
COLOUR_NS = 1500 * MICROSECOND
# After a loss, one interval while a colour is free: losses in one colour are a single event.
SHORT_COLOUR_NS = 750 * MICROSECOND
SETTLE_NS = 1500 * MICROSECOND
# Packets that nothing has overtaken may be paused inside the NIC, where no qdisc shows them.
HELD_NS = SECOND
# So may a large part of a colour while every probe returns: one of the NIC's queues has stalled.
STALLED_NS = 100 * MILLISECOND
STALLED_PACKETS, STALLED_SHARE = 4, 0.25
LINGER_NS = 20 * MILLISECOND  # after a loss, before the sentry has the colours again
NO_TALLY = Tally()
WAYS = TX, RX


class Interval(NamedTuple):
    """One direction of one settled colour. `lost` is negative when stragglers turned up."""

    direction: int
    packets: int
    lost: int


@dataclass
class Totals:
    packets: int = 0
    lost: int = 0
    late: int = 0  # counted as lost, and then arrived
    dropped_locally: int = 0  # missing while our own queue or driver was dropping


@dataclass(slots=True)
class _Period:
    colour: int
    opened_ns: int
    closed_ns: int = 0
    closed_sequence: int = 0
    missing: tuple[int, int] = (0, 0)
    missing_since_ns: int = 0
    queue_at_close: QueueStats | None = None
    drained_ns: int | None = None


def signed(difference: int) -> int:
    """The switch counts modulo 2^32."""
    return (difference + (1 << 31)) % (1 << 32) - (1 << 31)


class Audit:
    def __init__(self) -> None:
        self.totals = Totals(), Totals()
        self.wants_sample = False
        self.delegated = False
        self.may_delegate = False
        self._open = _Period(0, 0)
        self._closed: deque[_Period] = deque()
        self._tallies: deque[Tally] = deque()
        self._tally_sequence: int | None = None  # the first probe that carried the oldest tally
        self._tally_id = 0
        self._boot: tuple[int, int, int] | None = None
        # By colour, when it was last settled: packets sent each way, and those not received.
        self._settled: dict[int, tuple[tuple[int, int], tuple[int, int]]] = {}
        self._sample: NicSample | None = None
        self._local_drop_ns = [-1, -1]
        self._outage_ns = self._probe_lost_ns = -1
        self._linger_until_ns = 0
        self._untallied = [0, 0]  # packets that the sentry saw arrive

    @property
    def calibrated(self) -> bool:
        """Each colour's first settling only finds where its counts stand."""
        return len(self._settled) == COLOURS

    def for_probe(self, now_ns: int, sequence: int) -> tuple[int | None, Tally]:
        """The colour to use from this probe on, and the tally that it carries."""
        if self.delegated:
            return None, NO_TALLY
        period = self._open
        in_use = 1 + len(self._closed) + len(self._tallies)
        winding_down = self._closed and self._is_calm(now_ns)
        length_ns = SHORT_COLOUR_NS if now_ns < self._linger_until_ns else COLOUR_NS
        if in_use < COLOURS and now_ns - period.opened_ns >= length_ns and not winding_down:
            period.closed_ns, period.closed_sequence = now_ns, sequence
            self._closed.append(period)
            self._open = _Period((period.colour + 1) % COLOURS, now_ns)
        if self._tallies and self._tally_sequence is None:
            self._tally_sequence = sequence
        return self._open.colour, self._tallies[0] if self._tallies else NO_TALLY

    def _is_calm(self, now_ns: int) -> bool:
        return self.may_delegate and now_ns >= self._linger_until_ns

    def delegate(self, now_ns: int, slot: int) -> HandOver | None:
        """None if the colours must stay here for now."""
        if self.delegated or self._closed or not (self._boot and self.calibrated):
            return None
        if not self._is_calm(now_ns):
            return None
        self.delegated, self.wants_sample = True, False
        self._tallies.clear()  # they tell of no loss
        self._tally_sequence = None
        sent, deficit = (
            tuple(tuple(self._settled[each][part][way] for each in range(COLOURS)) for way in WAYS)
            for part in (0, 1)
        )
        opened_ns = self._open.opened_ns
        colours = Colours(self._open.colour, opened_ns, opened_ns, sent)
        return HandOver(slot, colours, deficit, self._boot)

    def on_colours(self, now_ns: int, colours: Colours, counting: bool) -> list[Interval]:
        """Credits what the sentry saw arrive, and takes the colours back if it has stopped."""
        packets = [0, 0]
        for colour, (before, deficit) in self._settled.items():
            sent = colours.sent[TX][colour], colours.sent[RX][colour]
            self._settled[colour] = sent, deficit
            for way in WAYS:
                packets[way] += (sent[way] - before[way]) % (1 << 32)
        for way in WAYS:
            self.totals[way].packets += packets[way]
            self._untallied[way] = min(self._untallied[way] + packets[way], 1 << 30)
        if not counting:
            self._take_back(now_ns, colours)
        return [Interval(way, packets[way], 0) for way in WAYS if packets[way]]

    def _take_back(self, now_ns: int, colours: Colours) -> None:
        self.delegated = False
        self._linger_until_ns = now_ns + 2 * SETTLE_NS  # a loss would have settled by then
        self._open = _Period(colours.open, colours.opened_ns)
        closed = (colours.open - 1) % COLOURS
        self._closed.append(_Period(closed, colours.closed_opened_ns, colours.opened_ns))
        # The switch's test must hear of the clean packets before it hears of the next loss.
        whole = (colours.open - 2) % COLOURS
        sent, deficit = self._settled[whole]
        self._tally(whole, (sent[TX] - deficit[TX], sent[RX]), self._untallied)
        self._untallied = [0, 0]

    def note_lost_probe(self, now_ns: int) -> None:
        self._probe_lost_ns = now_ns

    def note_outage(self, now_ns: int) -> None:
        """What a dead link swallowed is counted, but says nothing of the link once repaired."""
        self._outage_ns = now_ns

    def on_sample(self, sample: NicSample) -> None:
        before, self._sample = self._sample, sample
        if _dropped_tx(before, sample):
            self._local_drop_ns[TX] = sample.taken_ns
        if sample.rx_drops is None or (before and before.rx_drops != sample.rx_drops):
            self._local_drop_ns[RX] = sample.taken_ns
        for period in self._closed:
            if period.drained_ns is None and sample.taken_ns >= period.closed_ns:
                period.queue_at_close = period.queue_at_close or sample.queue
                if _drained(period.queue_at_close, sample.queue):
                    period.drained_ns = sample.taken_ns

    def on_echo(self, now_ns: int, arrival: EchoArrived) -> list[Interval]:
        if self.delegated:
            return []
        echo = arrival.echo
        if (echo.switch, echo.boot, echo.port) != self._boot:
            self._boot = echo.switch, echo.boot, echo.port
            self._settled.clear()
            self._tallies = deque(NO_TALLY for _ in self._tallies)
        if self._tally_sequence is not None and arrival.sequence >= self._tally_sequence:
            self._tallies.popleft()
            self._tally_sequence = None

        self.wants_sample = False
        intervals: list[Interval] = []
        for period in list(self._closed):
            if arrival.sequence < period.closed_sequence:
                break
            deficit = _deficit(arrival, period.colour)
            if self._is_final(now_ns, period, deficit, arrival) and period is self._closed[0]:
                intervals += self._settle(self._closed.popleft(), deficit, arrival)
        if any(interval.lost for interval in intervals):
            self._linger_until_ns = now_ns + LINGER_NS
        return intervals

    def _is_final(
        self, now_ns: int, period: _Period, deficit: tuple[int, int], arrival: EchoArrived
    ) -> bool:
        _, before = self._settled.get(period.colour, (None, (0, 0)))
        missing = signed(deficit[TX] - before[TX]), signed(deficit[RX] - before[RX])
        if max(missing) <= 0:
            return True
        if missing != period.missing:
            period.missing, period.missing_since_ns = missing, now_ns
        patience_ns = max(self._patience_ns(period, way, arrival) for way in WAYS)
        if now_ns < period.missing_since_ns + patience_ns - SETTLE_NS:
            return False
        drained_ns = period.drained_ns if missing[TX] > 0 else 0
        if (
            drained_ns is None
            or not self._sample
            or self._sample.taken_ns < period.missing_since_ns
        ):
            self.wants_sample = True
            return False
        return arrival.sent_ns >= max(period.missing_since_ns + patience_ns, drained_ns)

    def _patience_ns(self, period: _Period, way: int, arrival: EchoArrived) -> int:
        """How long the number missing must hold still."""
        missing = period.missing[way]
        if missing <= 0 or not self.calibrated:
            return SETTLE_NS
        ahead = (self._open.colour - period.colour) % COLOURS
        later = ((period.colour + step) % COLOURS for step in range(1, ahead + 1))
        if not any(self._arrived(colour, way, arrival) for colour in later):
            return HELD_NS
        share = missing / max(missing + self._arrived(period.colour, way, arrival), 1)
        stalled = missing >= STALLED_PACKETS and share > STALLED_SHARE
        return STALLED_NS if stalled and self._probe_lost_ns < period.opened_ns else SETTLE_NS

    def _arrived(self, colour: int, way: int, arrival: EchoArrived) -> int:
        """Since the colour was last settled."""
        sent, deficit = self._settled[colour]
        far_end = arrival.echo.packets[TX] if way == TX else arrival.counts.packets[RX]
        return signed(far_end[colour] - sent[way] + deficit[way])

    def _settle(
        self, period: _Period, deficit: tuple[int, int], arrival: EchoArrived
    ) -> list[Interval]:
        colour, own = period.colour, arrival.counts.packets
        sent = own[TX][colour], arrival.echo.packets[RX][colour]
        sent_before, deficit_before = self._settled.get(colour, (sent, deficit))
        self._settled[colour] = sent, deficit

        intervals, weighed = [], [0, 0]
        for direction, totals in enumerate(self.totals):
            packets = (sent[direction] - sent_before[direction]) % (1 << 32)
            lost = signed(deficit[direction] - deficit_before[direction])
            totals.packets += packets
            if lost > 0 and self._local_drop_ns[direction] >= period.opened_ns:
                totals.dropped_locally += lost
                continue
            totals.lost += max(lost, 0)
            totals.late += max(-lost, 0)
            if (packets or lost) and self._outage_ns < period.opened_ns:
                intervals.append(Interval(direction, packets, lost))
                weighed[direction] = packets

        counts = sent[TX] - deficit_before[TX], own[RX][colour] + deficit_before[RX]
        self._tally(colour, counts, weighed)
        return intervals

    def _tally(self, colour: int, counts: tuple[int, int], packets: list[int]) -> None:
        self._tally_id = self._tally_id % 255 + 1
        self._tallies.append(
            Tally(self._tally_id, colour, counts[TX], packets[TX], counts[RX], packets[RX])
        )


def _deficit(arrival: EchoArrived, colour: int) -> tuple[int, int]:
    own, switch = arrival.counts.packets, arrival.echo.packets
    return own[TX][colour] - switch[TX][colour], switch[RX][colour] - own[RX][colour]


def _dropped_tx(before: NicSample | None, now: NicSample) -> bool:
    if now.queue is None or now.tx_drops is None:
        return True
    if before is None:
        return False
    if before.queue is None or now.queue.sent_bytes < before.queue.sent_bytes:
        return True  # a new qdisc: the old one's backlog was thrown away
    return (before.queue.drops, before.tx_drops) != (now.queue.drops, now.tx_drops)


def _drained(at_close: QueueStats | None, now: QueueStats | None) -> bool:
    if at_close is None or now is None or not now.backlog_bytes:
        return True
    return not 0 <= now.sent_bytes - at_close.sent_bytes < at_close.backlog_bytes
