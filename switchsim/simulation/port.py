"""One port of a ToR's pipeline: bpf/c/switch.bpf.c in Python. A test holds the two together."""

from railguard.bpf.structs import COLOURS, RX, TX, PortFlag
from railguard.bpf.wire.link import Tally

UNANSWERED_LIMIT = 4
QUIET_LIMIT = 10
LOSS_WEIGHT = 2560
ALARM_SCORE = 7 * LOSS_WEIGHT
ALARM_EVENTS = 6
CLEAN_PACKETS = 8192

MODULUS = 1 << 32
MANAGED, TX_DEAD, RX_DEAD = map(int, (PortFlag.MANAGED, PortFlag.TX_DEAD, PortFlag.RX_DEAD))
_LOSSY = {TX: int(PortFlag.TX_LOSSY), RX: int(PortFlag.RX_LOSSY)}


def signed(difference: int) -> int:
    return (difference + MODULUS // 2) % MODULUS - MODULUS // 2


class Port:
    def __init__(self, first_count: int = 0) -> None:
        self.flags = 0
        self.colour: int | None = None
        self.counts = [[first_count] * COLOURS for _ in (TX, RX)]
        self.score = [0, 0]
        self.unanswered = 0
        self._events = [0, 0]
        self._quiet = self._heartbeats = self._tally_id = 0

    def weigh_loss(self, direction: int, lost: int, packets: int) -> None:
        if not packets:
            return
        flag, events = _LOSSY[direction], self._events[direction]
        score = self.score[direction] + min(lost * LOSS_WEIGHT - packets, ALARM_SCORE)
        events = min(max(events + (lost > 0) - (lost < 0), 0), ALARM_EVENTS)
        if score >= ALARM_SCORE and events >= ALARM_EVENTS:
            self.flags |= flag
        if lost > 0 and self.flags & flag:
            score = CLEAN_PACKETS
        if score <= 0:
            score = events = 0
            self.flags &= ~flag
        self.score[direction], self._events[direction] = min(score, 2 * ALARM_SCORE), events

    def on_probe(self, colour: int | None, heartbeats: int, tally: Tally) -> None:
        if heartbeats & 0xFF != self._heartbeats:
            self.on_heartbeat_echo()
        self._heartbeats = heartbeats & 0xFF
        if tally.id and tally.id != self._tally_id:
            self._tally_id = tally.id
            counted = [way[tally.colour] for way in self.counts]
            self.weigh_loss(TX, signed(tally.tx_count - counted[TX]), tally.tx_packets)
            self.weigh_loss(RX, signed(counted[RX] - tally.rx_count), tally.rx_packets)
        if colour is not None:
            self.colour = colour
        self.on_frame()

    def on_heartbeat_echo(self) -> None:
        self.unanswered = 0
        self.flags = self.flags & ~RX_DEAD | MANAGED
        self.on_frame()

    def on_frame(self) -> None:
        if self.flags & TX_DEAD:
            self.unanswered = 0
            self.flags &= ~TX_DEAD
        if self.flags & (MANAGED | RX_DEAD) == MANAGED and self.unanswered > UNANSWERED_LIMIT:
            self.flags |= RX_DEAD
            self.colour = None
        self._quiet = 0

    def send_heartbeat(self) -> None:
        self.unanswered += self.unanswered <= UNANSWERED_LIMIT
        if self._quiet <= QUIET_LIMIT:
            self._quiet += 1
        elif self.flags & MANAGED:
            self.flags = self.flags & ~RX_DEAD | TX_DEAD

    def echoed_counts(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        tx, rx = self.counts
        return tuple([each % MODULUS for each in tx]), tuple([each % MODULUS for each in rx])
