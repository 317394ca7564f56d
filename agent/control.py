"""What the control socket offers: `status`, `events` and `reset`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from railguard.agent.journal import Journal
from railguard.common.errors import UsageError
from railguard.common.rpc import Message

FOLLOW_POLL_S = 1.0


@dataclass(frozen=True)
class Control:
    status: Callable[[], Message]
    journal: Journal
    rails: Sequence[str]
    reset: Callable[[int], None]

    def __call__(self, request: Message) -> Iterator[Message | None]:
        match request:
            case {"command": "status"}:
                yield self.status()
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
                    f"no command {request.get('command')!r}; use status, events or reset"
                )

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
