"""The made-up clock. Events at one instant run in the order in which they were planned."""

import hashlib
import heapq
import itertools
from collections.abc import Callable
from typing import Any

from railguard.common.units import SECOND

START_NS = 1000 * SECOND


class Clock:
    def __init__(self) -> None:
        self.now_ns = START_NS
        self._events: list[tuple[int, int, Callable[..., object], tuple[Any, ...]]] = []
        self._order = itertools.count()

    def at(self, when_ns: int, event: Callable[..., object], *arguments: Any) -> None:
        heapq.heappush(
            self._events, (max(when_ns, self.now_ns), next(self._order), event, arguments)
        )

    def after(self, delay_ns: int, event: Callable[..., object], *arguments: Any) -> None:
        self.at(self.now_ns + delay_ns, event, *arguments)

    def run_for(self, duration_ns: int) -> None:
        events, end_ns = self._events, self.now_ns + duration_ns
        while events and events[0][0] <= end_ns:
            self.now_ns, _, event, arguments = heapq.heappop(events)
            event(*arguments)
        self.now_ns = end_ns


class Trace:
    """A digest of all that happened, and for whoever listens, the story in words."""

    def __init__(self, clock: Clock, listener: Callable[[str], None] | None = None) -> None:
        self._clock = clock
        self._listener = listener
        self._hash = hashlib.blake2b(digest_size=8)

    @property
    def digest(self) -> str:
        return self._hash.hexdigest()

    def add(self, data: bytes) -> None:
        self._hash.update(b"%d %b" % (self._clock.now_ns, data))

    def tell(self, who: str, what: object) -> None:
        text = f"{who}: {what}"
        self.add(text.encode())
        if self._listener:
            self._listener(f"{(self._clock.now_ns - START_NS) / SECOND:11.6f}  {text}")
