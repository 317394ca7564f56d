"""The kernel's part in a failover, shown by stopping the agents that it does not need."""

import os
from pathlib import Path

import pytest

from railguard.switchsim import processes
from railguard.switchsim.faults import Fault
from railguard.switchsim.traffic import Stream, StreamSpec
from support.labs import (
    carries,
    make_lab,
    paused,
    scrape,
    wait_for,
    wait_for_packets,
    wait_for_rail,
)


def wait_for_sentries(lab):
    for host in lab.topology.host_names:
        lab.agent(host).reset("rail0")
        wait_for(lambda: scrape(lab, host)['sentry_counting{rail="rail0"}'], "the sentry")  # noqa: B023


@pytest.mark.parametrize("kind", ["down", "blackhole"])
def test_a_sender_moves_while_every_agent_is_stopped(lab, kind):
    wait_for_sentries(lab)
    with paused(lab, "h0"), paused(lab, "h1"):
        lab.inject(Fault("h0/rail0", kind))
        carries(lab, 0.05)  # the sentry needs data to make probes of
        assert carries(lab, 0.1)
    wait_for_rail(lab, "h0/rail0", state="down", in_use=False)


def test_a_flare_moves_a_sender_whose_agent_is_stopped(lab):
    wait_for_sentries(lab)
    before = scrape(lab, "h0")['datapath_packets_total{reason="flare"}']
    with Stream(lab, StreamSpec(rate=5000)) as stream:
        wait_for_packets(lab, "h1/rail0", "rx", 100)
        with paused(lab, "h0"):
            lab.inject(Fault("h1/rail0", "blackhole"))
            wait_for_rail(lab, "h1/rail0", state="down")
            stream.stop()
            assert carries(lab, 0.1)
    assert scrape(lab, "h0")['datapath_packets_total{reason="flare"}'] > before


def test_detection_outranks_neither_the_sampler_that_it_waits_for_nor_the_heartbeats(lab):
    def priorities(node):
        threads = Path(f"/proc/{processes.running(lab.layout, node)}/task").iterdir()
        return sorted(os.sched_getparam(int(thread.name)).sched_priority for thread in threads)

    *helpers, sampler, detection = priorities("h0")
    assert max(helpers) < sampler == detection
    wait_for(lambda: priorities("tor0")[-1] > detection, "the ToR to wait for its next heartbeat")


def test_rails_that_fall_silent_together_are_reported_and_stay_in_use():
    with make_lab({"detection": {"evidence": ["probes", "counts"]}}, rails=3, spines=1) as lab:
        with paused(lab, "h0"):
            for name in ("h0/rail0", "h0/rail1"):
                lab.inject(Fault(name, "blackhole"))
        status = wait_for(lambda: (now := lab.agent("h0").status())["hold"] and now, "the hold")
        assert status["hold"] == {"rails": ["rail0", "rail1"], "reason": "together"}
        assert [rail["in_use"] for rail in status["rails"]] == [True] * 3
        assert any("no switch confirms" in warning for warning in status["warnings"])
