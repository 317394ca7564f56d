"""Alternate marking between one of our addresses and one of a peer's, with no switch's help.

Each period both ends send a receipt, and each settles the colour that it closed two periods
before. What is lost here was lost anywhere between the two programs, full queues included.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from railguard.agent.core.actions import Address, SetPartner
from railguard.agent.core.audit import signed
from railguard.bpf.structs import COLOURS, RX, TX
from railguard.bpf.wire.receipts import Receipt
from railguard.common.units import MILLISECOND

RECENT_PERIODS = 8
LANDED_NS = 100 * MILLISECOND  # after the last marked packet left, a receipt holds them all


@dataclass
class Flow:
    """One direction."""

    packets: int = 0
    lost: int = 0
    periods: deque[tuple[int, int]] = field(default_factory=lambda: deque(maxlen=RECENT_PERIODS))
    recent: tuple[int, int] = (0, 0)  # packets and losses; whole, since other threads read it

    @property
    def share(self) -> float:
        packets, lost = self.recent
        return lost / max(packets, 1)

    def add(self, packets: int, lost: int) -> None:
        self.packets += packets
        self.lost += lost
        self.periods.append((packets, lost))
        packets, lost = map(sum, zip(*self.periods, strict=True))
        self.recent = packets, max(lost, 0)


class Partner:
    def __init__(
        self, now_ns: int, name: str, place: tuple[int, int], own: Address, peer: Address
    ) -> None:
        """`place` is our rail, and the account in which its data path counts."""
        self.name, self.place, self.own, self.peer = name, place, own, peer
        self.asks = False  # we want these counts; otherwise only the peer does
        self.flows = Flow(), Flow()
        self.colour: int | None = None
        self.heard_ns = self.active_ns = self._serial = self._unmarked_since_ns = now_ns
        self._receipt: Receipt | None = None  # that no period has used yet
        self._last: Receipt | None = None
        self._settled: list[tuple[int, int]] = []  # by colour: sent, and not received
        self._counted = 0

    @property
    def order(self) -> SetPartner:
        return SetPartner(*self.place, (self.own, self.peer), self.colour)

    def on_receipt(self, now_ns: int, receipt: Receipt) -> None:
        self.heard_ns, self._receipt = now_ns, receipt

    def on_period(self, now_ns: int, counts: Sequence[Sequence[int]]) -> Receipt:
        """`counts` are the account's, by direction and colour."""
        if (counted := sum(map(sum, counts))) != self._counted:
            self._counted, self.active_ns = counted, now_ns
        if receipt := self._receipt:
            self._take(now_ns, receipt, counts[TX])
            self._last, self._receipt = receipt, None
        sent = self.flows[TX]
        return Receipt(
            self.own, self.peer, self.asks, self._serial, tuple(counts[RX]), sent.packets, sent.lost
        )

    def _take(self, now_ns: int, receipt: Receipt, sent: Sequence[int]) -> None:
        standing = [
            (ours, ours - theirs) for ours, theirs in zip(sent, receipt.received, strict=True)
        ]
        last = self._last
        if last and last.serial == receipt.serial:
            self.flows[RX].add(signed(receipt.sent - last.sent), signed(receipt.lost - last.lost))
        elif self.colour is not None:  # its counts began anew, somewhere among our packets
            self.colour, self._unmarked_since_ns = None, now_ns
        if self.colour is not None:
            closed = (self.colour - 2) % COLOURS
            (packets, deficit), before = standing[closed], self._settled[closed]
            self.flows[TX].add(packets - before[0], signed(deficit - before[1]))
            self._settled[closed] = standing[closed]
            self.colour = (self.colour + 1) % COLOURS
        elif self.heard_ns >= self._unmarked_since_ns + LANDED_NS:
            self._settled, self.colour = standing, 0
