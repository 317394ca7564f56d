"""Running a recording through this release's core."""

from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from railguard.agent.core.engine import Core
from railguard.agent.core.evidence import Evidence
from railguard.agent.recording import file
from railguard.agent.recording.codec import codec_for, fields_codec
from railguard.agent.recording.steps import CORE_ARGUMENTS, decisions
from railguard.common.errors import RailguardError
from railguard.common.events import describe
from railguard.common.rpc import Message
from railguard.common.units import SECOND

CUT_SHORT = "the agent was killed or is still running"


class Difference(NamedTuple):
    step: int
    recorded: list[str]
    replayed: list[str]


class Replay:
    """Iterate for the events. Raises RailguardError at the first record that cannot be used."""

    def __init__(self, path: Path) -> None:
        self.steps = 0
        self.differing_steps = 0
        self.first_difference: Difference | None = None
        self.ending = CUT_SHORT
        self._path = path
        self._evidence = codec_for(Evidence | None)

    def __iter__(self) -> Iterator[Message]:
        records = file.read(self._path)
        header = next(records)
        try:
            core = Core(**fields_codec(CORE_ARGUMENTS).decode(header["core"]))
            for record in records:
                if "end" in record:
                    self.ending = str(record["end"])
                    continue
                self.steps += 1
                for event in self._step(core, record):
                    yield _stamp(header, record["ns"]) | event
        except (LookupError, TypeError, ValueError, ArithmeticError, OSError) as error:
            where = f"step {self.steps:,}" if self.steps else "the header"
            raise RailguardError(
                f"cannot replay {where} of {self._path} ({type(error).__name__}: {error}); "
                f"it was written by release {header.get('release')!r}, so try that one"
            ) from error

    def _step(self, core: Core, record: Any) -> list[Message]:
        now_ns, evidence = record["ns"], self._evidence.decode(record["evidence"])
        actions = core.start(now_ns) if evidence is None else core.handle(now_ns, evidence)
        replayed, recorded = decisions(actions, core.settings.protect), record.get("events", [])
        if list(map(_gist, replayed)) != list(map(_gist, recorded)):
            self.differing_steps += 1
            self.first_difference = self.first_difference or Difference(
                self.steps, list(map(describe, recorded)), list(map(describe, replayed))
            )
        return replayed


def _gist(event: Message) -> Message:
    """Another release may word the evidence differently."""
    return event | {"evidence": None}


def _stamp(header: Any, now_ns: int) -> Message:
    wall = datetime.fromtimestamp((now_ns + header["unix_offset_ns"]) / SECOND, UTC)
    return {
        "time": wall.isoformat(timespec="microseconds"),
        "monotonic_ns": now_ns,
        "host": header["host"],
    }
