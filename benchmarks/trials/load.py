"""The two states of the machine: idle, or with four busy loops on it."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from railguard.switchsim import namespaces
from railguard.switchsim.lab import Lab
from railguard.switchsim.topology import MANAGEMENT
from railguard.switchsim.traffic import Stream, StreamSpec

IDLE, BUSY = "idle", "4 busy loops"
LOADS = (IDLE, BUSY)
LOOPS = 4
_UNTIL_ORPHANED = "import os, sys\nwhile os.getppid() == int(sys.argv[1]): sum(range(10**6))"


@contextmanager
def applied(lab: Lab, load: str) -> Iterator[None]:
    command = [sys.executable, "-I", "-c", _UNTIL_ORPHANED, str(os.getpid())]
    with ExitStack() as cleanup:
        for _ in range(LOOPS if load == BUSY else 0):
            with namespaces.inside(lab.layout.netns(MANAGEMENT)):
                loop = cleanup.enter_context(subprocess.Popen(command))
            cleanup.callback(loop.kill)
        yield


@contextmanager
def stream(lab: Lab, spec: StreamSpec) -> Iterator[Stream]:
    """It gets the lowest real-time priority, so that its rate holds.

    A source that waits for the CPU sends nothing, and so loses nothing, through a short outage.
    """
    policy, parameters = os.sched_getscheduler(0), os.sched_getparam(0)
    with ExitStack() as cleanup:
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))  # children inherit it
        try:
            running = cleanup.enter_context(Stream(lab, spec))
        finally:
            os.sched_setscheduler(0, policy, parameters)
        yield running
