"""In a process of its own, since freezing is for good. There every collection counts as slow."""

import subprocess
import sys
import textwrap

PRELUDE = """
import contextlib, gc, weakref
from railguard.agent import heap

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


def test_the_cycles_of_a_job_that_failed_are_freed_later_and_freezing_goes_on():
    script = """
        @heap.makes_cycles
        def job():
            global watch
            cycle = Cycle()
            watch = weakref.ref(cycle)
            raise OSError

        with contextlib.suppress(OSError):
            job()
        table = [[]]
        gc.collect()
        print(watch(), any(each is table for each in gc.get_objects()))
    """
    assert printed_by(script) == ["None", "False"]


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


def test_mending_routes_again_and_again_leaves_nothing_behind(ip, tmp_path):
    ip(
        "link add rail index 40 type veth peer other",
        *(f"link set {name} up" for name in ("rail", "other")),
        "address add 192.0.2.2/24 dev rail",
        "neigh add 192.0.2.1 dev rail lladdr 02:00:00:00:00:01",
    )
    script = f"""
        import ipaddress, pathlib, subprocess
        from railguard.agent.host import nics, plumbing, qdiscs

        folder = pathlib.Path({str(tmp_path)!r})
        rail = nics.Nic("rail", 40, bytes(6), 1500, (ipaddress.ip_address("192.0.2.2"),))
        routes = plumbing.Plumbing([rail], ["rail"], folder / "ledger.json")

        def objects_after(times, job):
            for _ in range(times):
                subprocess.check_call("ip route replace default via 192.0.2.1".split())
                job()
            return gc.get_freeze_count() + len(gc.get_objects())

        for job in (lambda: qdiscs.claim_missing([rail], folder), routes.sync):
            print(-objects_after(5, job) + objects_after(40, job))
    """
    assert all(int(growth) < 20 for growth in printed_by(script))
    assert b'"mtu":1460' in ip("route show default")
