"""Which reports a switch sends where, and when. No I/O.

A change goes out and is relayed at once. Refreshes wait for the next period and travel merged,
so a host gets one message from each of its ToRs however many switches the fabric has.
"""

from collections.abc import Sequence
from typing import NamedTuple

from railguard.bpf.wire.bitmap import Bitmap
from railguard.bpf.wire.reports import Report, ReportStore
from railguard.common.units import MILLISECOND, SECOND

REFRESH_NS = 500 * MILLISECOND
REPEAT_NS = 5 * MILLISECOND
LIFETIME_NS = 3 * SECOND  # three hops may each wait a period, and then one refresh may be lost


class Send(NamedTuple):
    reports: list[Report]
    addresses: Sequence[str]


class Relay:
    def __init__(
        self, switch: int, spines: int, epoch: int, above: Sequence[str], below: Sequence[str]
    ) -> None:
        """`spines` is 0 for a ToR. Reports from others are only ever passed down."""
        self.due_ns = 0
        self._switch, self._spines, self._epoch = switch, spines, epoch
        self._above, self._below = above, below
        self._store = ReportStore()
        self._bitmap: Bitmap | None = None
        self._sequence = 0

    def on_bitmap(self, now_ns: int, bitmap: Bitmap) -> list[Send]:
        if bitmap == self._bitmap:
            return []
        self._bitmap = bitmap
        self.due_ns = min(self.due_ns, now_ns + REPEAT_NS)
        return [Send(self._own(), [*self._above, *self._below])]

    def on_reports(self, now_ns: int, reports: list[Report]) -> list[Send]:
        news = [
            each
            for each in reports
            if each.switch != self._switch and self._store.offer(now_ns, each)
        ]
        if not news:
            return []
        self.due_ns = min(self.due_ns, now_ns + REPEAT_NS)
        return [Send(news, self._below)]

    def on_due(self, now_ns: int) -> list[Send]:
        self.due_ns = now_ns + REFRESH_NS
        self._store.expire(now_ns)
        return [self.all_for(now_ns, self._above), self.all_for(now_ns, self._below)]

    def all_for(self, now_ns: int, addresses: Sequence[str]) -> Send:
        upward = any(address in self._above for address in addresses)
        return Send(self._own() + ([] if upward else self._store.for_relay(now_ns)), addresses)

    def _own(self) -> list[Report]:
        if self._bitmap is None:
            return []
        self._sequence += 1
        return [
            Report(
                self._switch, self._spines, self._epoch, self._sequence, LIFETIME_NS, self._bitmap
            )
        ]
