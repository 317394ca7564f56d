"""In a process of its own, since freezing is for good. There every collection counts as slow."""

import subprocess
import sys
import textwrap

PRELUDE = """
import contextlib, gc, weakref
from railguard.agent import heap
from railguard.agent.host.tables import read_gateways

class Cycle:
    def __init__(self):
        self.me = self

heap.SLOW_NS = -1
heap.settle()
"""


def printed_by(script):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script)]
    return subprocess.check_output(command, text=True).split()


def test_a_jobs_cycles_are_freed_at_its_end_though_it_met_a_slow_collection():
    script = """
        @heap.makes_cycles
        def job():
            cycles = [Cycle() for _ in range(20_000)]
            gc.collect()
            return weakref.ref(cycles[0])

        print(job()())
    """
    assert printed_by(script) == ["None"]


def test_the_cycles_of_a_job_that_failed_are_freed_later():
    script = """
        @heap.makes_cycles
        def job():
            global watch
            cycle = Cycle()
            watch = weakref.ref(cycle)
            raise OSError

        with contextlib.suppress(OSError):
            job()
        gc.collect()
        print(watch())
    """
    assert printed_by(script) == ["None"]


def test_what_outlives_a_job_is_not_walked_again():
    script = """
        def is_walked(table):
            return any(each is table for each in gc.get_objects())

        table = [[]]
        print(is_walked(table))
        heap.makes_cycles(lambda: None)()
        print(is_walked(table))
    """
    assert printed_by(script) == ["True", "False"]


def test_reading_the_routes_again_and_again_leaves_nothing_behind():
    script = """
        def objects_after(reads):
            for _ in range(reads):
                read_gateways([])
            return gc.get_freeze_count() + len(gc.get_objects())

        print(objects_after(5), objects_after(100))
    """
    before, after = map(int, printed_by(script))
    assert after - before < 50
