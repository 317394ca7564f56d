"""The handle that an operation returns."""

import threading
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from railguard.collective.errors import CollectiveError

Tensors = list[torch.Tensor]


class Work(dist.Work):
    def __init__(self, tensors: Tensors) -> None:
        super().__init__()
        self.source = -1
        self._tensors = tensors
        self._error: str | None = None
        self._done = False
        self._gate = threading.Lock()  # held until it is done; far cheaper than an Event
        self._gate.acquire()
        self._lock = threading.Lock()
        self._futures: list[torch.futures.Future[None]] = []

    def finish(self, error: str | None = None) -> None:
        """The callbacks of its futures run here, and may block."""
        with self._lock:
            self._error, self._done = error, True
        self._gate.release()
        for future in self._futures:
            future.set_result(None)

    def wait(self, timeout: timedelta | None = None) -> bool:
        """A timeout of its own ends the wait, not the operation. Zero means none, as in torch."""
        if not self._done:
            seconds = timeout.total_seconds() if timeout else -1
            if not self._gate.acquire(timeout=seconds if seconds > 0 else -1):
                raise CollectiveError(f"the operation is still under way after {seconds:g} s")
            self._gate.release()
        if self._error:
            raise CollectiveError(self._error)
        return True

    def get_future(self) -> "torch.futures.Future[Tensors]":
        """Only a callback that raises can make a future fail in a way that C++ callers see."""
        devices = list({tensor.device for tensor in self._tensors if tensor.is_cuda})
        trigger: torch.futures.Future[None] = torch.futures.Future(devices=[*devices])
        future = trigger.then(lambda _: self.result())
        with self._lock:
            if not self._done:
                self._futures.append(trigger)
                return future
        trigger.set_result(None)
        return future

    def result(self) -> Tensors:
        self.wait()
        return self._tensors

    def is_completed(self) -> bool:
        return self._done

    def is_success(self) -> bool:
        return self._error is None

    def exception(self) -> CollectiveError | None:
        return CollectiveError(self._error) if self._error else None

    def source_rank(self) -> int:
        return self.source

    _source_rank = source_rank


class Several(dist.Work):
    """One handle for several. It waits on the caller's thread, where NCCL needs it to."""

    def __init__(self, works: list[dist.Work], tensors: Tensors) -> None:
        super().__init__()
        self._works = [work for work in works if work]  # NCCL gives none for a call that waits
        self._tensors = tensors

    def wait(self, timeout: timedelta | None = None) -> bool:
        return all(work.wait(timeout or timedelta()) for work in self._works)

    def get_future(self) -> "torch.futures.Future[Tensors]":
        def result(done: "torch.futures.Future[Any]") -> Tensors:
            for future in done.wait():
                future.wait()
            return self._tensors

        return torch.futures.collect_all([work.get_future() for work in self._works]).then(result)

    def result(self) -> Tensors:
        self.wait()
        return self._tensors

    def is_completed(self) -> bool:
        return all(work.is_completed() for work in self._works)
