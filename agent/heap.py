"""Keeping the garbage collector and the pager from ever stopping the agent for long.

Nothing here may call gc.get_objects(): a tuple that another thread is still building cannot be
resized while that list holds it, and the thread dies of a SystemError.
"""

import ctypes
import functools
import gc
import time
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from railguard.common.units import MILLISECOND

SLOW_NS = MILLISECOND
_MCL_CURRENT, _MCL_ONFAULT = 1, 4

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Freezer:
    """A full collection walks every peer. After a slow one, what survived is exempt from the next.

    Reference counts still free such objects, but cycles among them stay for good. So nothing is
    exempted while a job that makes cycles is under way.
    """

    def __init__(self) -> None:
        self.jobs: list[object] = []
        self._began_ns: int | None = None

    def __call__(self, phase: str, details: dict[str, int]) -> None:
        if self.jobs or details["generation"] < 2:
            self._began_ns = None
        elif phase == "start":
            self._began_ns = time.thread_time_ns()
        elif self._began_ns is not None and time.thread_time_ns() - self._began_ns > SLOW_NS:
            gc.freeze()


_freezer = Freezer()


def makes_cycles(job: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """For each function that uses pyroute2 in a running agent. It must return no message.

    Its garbage is collected at once. Left to pile up, that scatters the heap, and ends in one
    collection that stops detection for many milliseconds. So would a job that lists a large
    table: common/netlink.py does that without garbage.
    """

    @functools.wraps(job)
    def tidily(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        _freezer.jobs.append(job)
        try:
            result = job(*args, **kwargs)
        finally:
            _freezer.jobs.remove(job)
        if _freezer in gc.callbacks:  # not after an error, whose traceback holds the cycles
            gc.collect()
        return result

    return tidily


def release_unused() -> None:
    """libbpf reads the kernel's type information, some megabytes, for each load."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # glibc's alone
        trim(0)


def settle() -> None:
    """Call it once start-up is over."""
    gc.collect()
    gc.freeze()
    gc.collect()  # a full collection waits for a quarter as many new objects as this one counts
    gc.callbacks.append(_freezer)
    release_unused()
    ctypes.CDLL(None).mlockall(_MCL_CURRENT | _MCL_ONFAULT)  # refused without CAP_IPC_LOCK
