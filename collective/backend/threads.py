"""Threads that may be abandoned.

Nothing can free a thread that waits in Gloo for a message that has half arrived: closing the group
wakes only those whose messages have not begun. So waits happen on threads that nobody else waits
for. One that is stuck is simply replaced, and ends when its wait times out.
"""

import queue
import threading
import time
from collections.abc import Callable

IDLE_S = 60.0
EXIT_WAIT_S = 0.5
EXIT_MARGIN_S = 5.0

Call = Callable[[], None]

_calls: queue.SimpleQueue[Call] = queue.SimpleQueue()
_idle = threading.Semaphore(0)
_busy: set[int] = set()
waking_s: dict[int, float] = {}  # when each thread's wait in Gloo will time out


def run(call: Call) -> None:
    """Starts it at once, on a new thread if none is free."""
    _calls.put(call)
    if not _idle.acquire(blocking=False):
        threading.Thread(target=_serve, name="railguard-worker", daemon=True).start()


def _serve() -> None:
    while True:
        try:
            call = _calls.get(timeout=IDLE_S)
        except queue.Empty:
            if _idle.acquire(blocking=False):
                return
            continue
        _busy.add(threading.get_ident())
        try:
            call()
        finally:
            del call
            _busy.discard(threading.get_ident())
        _idle.release()


def settle() -> None:
    """Before exit: a thread that comes back from C++ while Python shuts down aborts the process."""
    deadline_s = time.monotonic() + EXIT_WAIT_S
    while _busy:
        now_s = time.monotonic()
        soon = [at_s for at_s in list(waking_s.values()) if 0 < at_s - now_s < EXIT_MARGIN_S]
        deadline_s = max([deadline_s, *(at_s + EXIT_WAIT_S for at_s in soon)])
        if now_s > deadline_s:
            return
        time.sleep(0.005)


def forget() -> None:
    """In a forked child, which has none of its parent's threads."""
    global _calls, _idle
    _calls, _idle = queue.SimpleQueue(), threading.Semaphore(0)
    _busy.clear()
