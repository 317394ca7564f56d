"""The two states of the machine: idle, or with four busy loops on it. Agents may be scraped too."""

import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

from railguard.agent.daemon import DETECTION_PRIORITY
from railguard.switchsim import namespaces
from railguard.switchsim.lab import Lab
from railguard.switchsim.topology import MANAGEMENT
from railguard.switchsim.traffic import Stream, StreamSpec
from trials.contenders import ENDS

IDLE, BUSY, SCRAPED = "idle", "4 busy loops", "scraped without pause"
LOADS = (IDLE, BUSY)
LOOPS = 4
ABOVE_DETECTORS = DETECTION_PRIORITY + 10
_CPUS = sorted(os.sched_getaffinity(0))
_UNTIL_ORPHANED = "import os, sys\nwhile os.getppid() == int(sys.argv[1]): sum(range(10**6))"


@contextmanager
def core_for_the_sources() -> Iterator[None]:
    """For high rates. Every other process that starts meanwhile shares the first core."""
    os.sched_setaffinity(0, _CPUS[:1])
    try:
        yield
    finally:
        os.sched_setaffinity(0, _CPUS)


@contextmanager
def applied(lab: Lab, load: str) -> Iterator[None]:
    command = [sys.executable, "-I", "-c", _UNTIL_ORPHANED, str(os.getpid())]
    with ExitStack() as cleanup:
        for _ in range(LOOPS if load == BUSY else 0):
            with namespaces.inside(lab.layout.netns(MANAGEMENT)):
                loop = cleanup.enter_context(subprocess.Popen(command))
            cleanup.callback(loop.kill)
        for rail in ENDS.values() if load == SCRAPED else ():
            cleanup.enter_context(_scraping(lab, rail.partition("/")[0]))
        yield


@contextmanager
def _scraping(lab: Lab, host: str) -> Iterator[None]:
    over = threading.Event()

    def scrape() -> None:
        while not over.is_set():
            lab.scrape(host)

    with ThreadPoolExecutor(1) as pool:
        scraper = pool.submit(scrape)
        try:
            yield
        finally:
            over.set()
        scraper.result()


@contextmanager
def stream(lab: Lab, spec: StreamSpec, real_time: bool = False) -> Iterator[Stream]:
    """Its source is favoured, so that the rate holds.

    A source that waits for the CPU sends nothing, and so loses nothing, through a short outage.
    Real time is only for low rates: a source that fell behind would starve the agents.
    """
    with Stream(lab, spec) as running:
        spared = set(_CPUS) - os.sched_getaffinity(0)
        os.sched_setaffinity(running.source_pid, spared or _CPUS)
        if real_time:
            os.sched_setscheduler(
                running.source_pid, os.SCHED_FIFO, os.sched_param(ABOVE_DETECTORS)
            )
        else:
            os.setpriority(os.PRIO_PROCESS, running.source_pid, -20)
        yield running
