"""Writing down all that the core is told.

The detection thread only appends to a queue. A replay needs every step from the first, so when
one cannot be kept the recording ends there, and the agent carries on.
"""

import contextlib
import hashlib
import inspect
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from railguard.agent.core.actions import Action
from railguard.agent.core.engine import Core
from railguard.agent.core.evidence import Evidence
from railguard.agent.recording import file
from railguard.agent.recording.codec import codec_for, fields_codec
from railguard.agent.recording.steps import CORE_ARGUMENTS, decisions
from railguard.common.errors import RailguardError

MAX_BACKLOG = 20_000
WRITE_GAP_S = 0.1
_STEPS_A_MEMBER = 500
_ROOM_FOR_THE_END = 512


class RecordingConfig(NamedTuple):
    path: Path
    max_bytes: int


class _RecordedCore(Core):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.arguments = inspect.signature(Core).bind(*arguments).arguments
        self.steps: deque[tuple[int, Evidence | None, list[Action]]] = deque()
        self.is_recording = True

    def start(self, now_ns: int) -> list[Action]:
        actions = super().start(now_ns)
        self.steps.append((now_ns, None, actions))
        return actions

    def handle(self, now_ns: int, evidence: Evidence) -> list[Action]:
        actions: list[Action] = []
        try:
            actions = super().handle(now_ns, evidence)
        finally:  # evidence that crashes the core is the most worth having
            if self.is_recording:
                self.steps.append((now_ns, evidence, actions))
                if len(self.steps) >= MAX_BACKLOG:
                    self.is_recording = False
        return actions


class Recorder:
    def __init__(
        self, config: RecordingConfig, host: str, release: str, warn: Callable[[str], None]
    ) -> None:
        self._warn = warn
        self._path, self._room = config
        self._about = {"host": host, "release": release}
        self._scratch = self._path.with_name(f".{self._path.name}.new")
        self._salt = os.urandom(32)
        self._evidence = codec_for(Evidence | None, self._disguise)
        self._stopping = threading.Event()
        self._finished = threading.Event()

    def make_core(self, *arguments: Any) -> Core:
        """Stands for `Core`. Raises RailguardError if nothing can be recorded at the path."""
        path = self._path
        try:
            if path.exists() and not _is_ours(path):
                raise RailguardError(f"{path} is not a recording; change recording.path")
            self._scratch.unlink(missing_ok=True)
            self._descriptor = os.open(self._scratch, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        except OSError as error:
            raise RailguardError(
                f"cannot record to {path}: {error.strerror}; change recording.path"
            ) from error
        self._core = _RecordedCore(*arguments)
        return self._core

    def record_forever(self) -> None:
        """Only now is the last run's recording set aside, so a start that fails leaves it be."""
        try:
            self._append(file.member([self._header()]))
            with contextlib.suppress(FileNotFoundError):
                self._path.replace(f"{self._path}.1")
            self._scratch.replace(self._path)
            reason = self._write_steps()
            self._append(file.member([file.line({"end": reason})]))
        except OSError as error:
            reason = f"it could not be written ({error.strerror})"
        self._core.is_recording = False
        self._core.steps.clear()
        os.close(self._descriptor)
        if not self._stopping.is_set():
            self._warn(f"the recording in {self._path} has ended, because {reason}")
        self._finished.set()

    def finish(self) -> None:
        """Blocks for up to two seconds while the last steps are written."""
        self._stopping.set()
        self._finished.wait(timeout=2)

    def _header(self) -> str:
        return file.line(
            {
                "format": file.FORMAT,
                "version": file.VERSION,
                **self._about,
                "unix_offset_ns": time.time_ns() - time.monotonic_ns(),
                "core": fields_codec(CORE_ARGUMENTS, self._disguise).encode(self._core.arguments),
            }
        )

    def _write_steps(self) -> str:
        """Returns why it stopped."""
        steps = self._core.steps
        while True:
            stopping = self._stopping.wait(WRITE_GAP_S)
            overrun = not self._core.is_recording
            while count := min(len(steps), _STEPS_A_MEMBER):
                packed = file.member([self._line(*steps.popleft()) for _ in range(count)])
                if len(packed) + _ROOM_FOR_THE_END > self._room:
                    return "it reached recording.max_mib"
                self._append(packed)
                if count < _STEPS_A_MEMBER:  # a few lines at a time would pack badly
                    break
            if overrun:
                return f"the disk fell {MAX_BACKLOG:,} steps behind"
            if stopping:
                return "the agent stopped"

    def _line(self, now_ns: int, evidence: Evidence | None, actions: list[Action]) -> str:
        time.sleep(0)  # offers the interpreter's lock, so detection waits for one line at most
        step = {"ns": now_ns, "evidence": self._evidence.encode(evidence)}
        if events := decisions(actions, self._core.settings.protect):
            step["events"] = events
        return file.line(step)

    def _append(self, data: bytes) -> None:
        self._room -= len(data)
        while data:
            data = data[os.write(self._descriptor, data) :]

    def _disguise(self, secret: bytes) -> bytes:
        """Bytes are nonces and tokens, which the core only compares. Equal ones stay equal."""
        return hashlib.shake_128(self._salt + secret).digest(len(secret))


def _is_ours(path: Path) -> bool:
    return path.is_file() and (not path.stat().st_size or file.is_recording(path))
