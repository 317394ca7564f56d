"""Running a group's jobs, and handing them from one epoch's lanes to the next.

Jobs wait in queues: one for the collectives, and one for each direction, peer and tag of messages.
The head of each queue is driven by one thread. Locks nest as the lanes' guard, then the engine's.
"""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import torch

from railguard.collective.backend import threads
from railguard.collective.backend.jobs import Collective, Job, Tally
from railguard.collective.backend.lanes import LaneBrokenError, Lanes, LanesClosedError
from railguard.collective.backend.messages import Ledger, Progress, Send
from railguard.collective.core.protocol import Position
from railguard.collective.core.watchdog import Waiting
from railguard.collective.errors import CollectiveError

log = logging.getLogger(__name__)

COLLECTIVES = "collectives"


class Engine:
    def __init__(
        self, rank: int, on_broken: Callable[[Lanes, str], None], on_failure: Callable[[str], None]
    ) -> None:
        self.ledger = Ledger(rank)
        self.failure: str | None = None
        self._on_broken = on_broken
        self._on_failure = on_failure
        self._lock = threading.Lock()
        self._queues: dict[Hashable, deque[Job]] = {}
        self._driven: set[Hashable] = set()
        self._lanes: Lanes | None = None
        self._finished = 0
        self._last: Tally | None = None  # of the last collective, for ranks that are behind
        self._owes_last = False

    def submit(self, queue: Hashable, job: Job, here: bool = False) -> None:
        """With `here`, the calling thread drives the job if it is next."""
        with self._lock:
            if self.failure:
                raise CollectiveError(self.failure)
            job.progress_s = time.monotonic()
            self._queues.setdefault(queue, deque()).append(job)
            lanes = self._lanes
            if lanes is None or queue in self._driven:
                return
            self._driven.add(queue)
        if here:
            self._drive(lanes, queue)
        else:
            threads.run(partial(self._drive, lanes, queue))

    def halt(self) -> tuple[Position, Progress]:
        """Call it once the lanes are closed. It tells how far everything had come."""
        with self._lock:
            self._lanes, self._driven = None, set()
            head = self._head()
            offset = head.offset if head else 0
            return Position(self._finished, offset), self.ledger.progress()

    def resume(self, lanes: Lanes, slowest: Position, progress: list[Progress]) -> None:
        with self._lock:
            if self.failure:
                return
            self.ledger.resume(progress)
            self._owes_last = slowest.finished < self._finished
            if head := self._head():
                head.offset = 0 if self._owes_last else slowest.offset
            self._lanes = lanes
            self._driven = {*self._queues, *[COLLECTIVES] * self._owes_last}
            for queue in self._driven:
                threads.run(partial(self._drive, lanes, queue))

    def fail(self, reason: str) -> None:
        """Call it once the lanes are closed. Every job raises this, now and from now on."""
        with self._lock:
            self.failure = self.failure or reason
            jobs = [job for queue in self._queues.values() for job in queue]
            self._lanes, self._queues = None, {}
        for job in jobs:
            threads.run(partial(job.work.finish, self.failure))

    @property
    def waiting(self) -> Waiting | None:
        """The job that has gone longest without progress."""
        with self._lock:
            heads = [queue[0] for queue in self._queues.values()]
        job = min(heads, key=lambda job: job.progress_s, default=None)
        if job is None:
            return None
        return Waiting(job.call, job.progress_s, isinstance(job, Collective), job.timeout_s)

    @property
    def standing(self) -> dict[str, Any]:
        with self._lock:
            head = self._head()
            heads = [queue[0] for queue in self._queues.values()]
            return {
                "finished": self._finished,
                "call": head and head.call,
                "checksum": head.checksum if head else 0,
                "sending": sorted({job.receiver for job in heads if isinstance(job, Send)}),
                "connected": self._lanes is not None,
            }

    def _head(self) -> Collective | None:
        queue = self._queues.get(COLLECTIVES)
        return queue[0] if queue and isinstance(queue[0], Collective) else None

    def _drive(self, lanes: Lanes, queue: Hashable) -> None:
        try:
            job = self._run_next(lanes, queue)
        except (LanesClosedError, LaneBrokenError) as error:
            if not lanes.closed:
                self._on_broken(lanes, str(error))
            return
        except BaseException as error:
            self._give_up(error)
            return
        if job:
            job.work.finish()

    def _give_up(self, error: BaseException) -> None:
        """Some of the job's messages have gone and some have not, so the group is lost."""
        if isinstance(error, CollectiveError):
            self._on_failure(str(error))
            return
        self._on_failure(f"{type(error).__name__} in a collective: {error}")
        if not isinstance(error, Exception):
            raise error
        log.error("a collective failed", exc_info=error)

    def _run_next(self, lanes: Lanes, queue: Hashable) -> Job | None:
        """Inference mode lets this thread write to any tensor, wherever it was made."""
        if queue == COLLECTIVES and self._owes_last:
            with lanes.guard, torch.inference_mode():
                if not lanes.closed and self._last:
                    self._last.run(lanes)
                    self._owes_last = False
        with self._lock:
            if self._lanes is not lanes:
                return None
            if queue not in self._queues:
                self._driven.discard(queue)
                return None
            job = self._queues[queue][0]
        job.staging.wait()
        with lanes.guard, torch.inference_mode():
            if lanes.closed:
                return None
            job.run(lanes)
            job.staging.deliver()
            lanes.kept.pop(job, None)
            self._retire(lanes, queue, job)
        return job

    def _retire(self, lanes: Lanes, queue: Hashable, job: Job) -> None:
        """The next job gets another thread, since this one's callbacks may wait for it."""
        with self._lock:
            jobs = self._queues[queue]
            jobs.popleft()
            if isinstance(job, Collective):
                self._finished, self._last = self._finished + 1, job.tally
            if jobs:
                jobs[0].progress_s = time.monotonic()
                threads.run(partial(self._drive, lanes, queue))
            else:
                del self._queues[queue]
                self._driven.discard(queue)
