"""What the control socket offers: `status`, `watch`, `events` and `reset`."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from railguard.agent.journal import Journal
from railguard.common.errors import UsageError
from railguard.common.rpc import Message

FOLLOW_POLL_S = 1.0
WATCH_POLL_S = 0.5  # for changes that are no event: probation, or a slow rail's new speed
WATCH_GAP_S = 0.005  # events come in bunches


@dataclass(frozen=True)
class Control:
    status: Callable[[], Message]
    outline: Callable[[], Message]
    journal: Journal
    rails: Sequence[str]
    reset: Callable[[int], None]

    def __call__(self, request: Message) -> Iterator[Message | None]:
        match request:
            case {"command": "status"}:
                yield self.status()
            case {"command": "watch"}:
                yield from self._watch()
            case {"command": "events"}:
                yield from self._events(request.get("after", 0), bool(request.get("follow")))
            case {"command": "reset", "rail": rail} if rail in self.rails:
                self.reset(self.rails.index(rail))
            case {"command": "reset"}:
                raise UsageError(
                    f"no rail {request.get('rail')!r}; this host has {', '.join(self.rails)}"
                )
            case _:
                raise UsageError(
                    f"no command {request.get('command')!r}; use status, watch, events or reset"
                )

    def _watch(self) -> Iterator[Message | None]:
        told = None
        while True:
            seq = self.journal.last_seq
            outline = self.outline()
            yield None if outline == told else outline
            told = outline
            if self.journal.after(seq, WATCH_POLL_S):
                time.sleep(WATCH_GAP_S)

    def _events(self, seq: object, follow: bool) -> Iterator[Message | None]:
        if not isinstance(seq, int):
            raise UsageError('"after" is the seq of an event, a whole number')
        while True:
            events = self.journal.after(seq, FOLLOW_POLL_S if follow else 0)
            yield from events
            if not follow:
                return
            seq = events[-1]["seq"] if events else seq
            yield None
