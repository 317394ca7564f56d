"""Faults that other tools have blamed on the wrong rails, or on too many."""

import contextlib
import itertools

import pytest

from railguard.switchsim.faults import Fault
from railguard.switchsim.traffic import Stream, StreamSpec
from support.labs import carries, make_lab, wait_for, wait_for_rail

USERS = "h0", "h1", "h2"


@pytest.fixture(scope="module")
def lab():
    """h3 runs no agent, and nobody sends to it."""
    with make_lab(hosts=4, spines=1, agents=False) as lab:
        for host in USERS:
            lab.start_agent(host)
        lab.wait_for_nodes(USERS, lambda host: None if knows_everyone(lab, host) else "no peers")
        yield lab


def knows_everyone(lab, host):
    if not lab.agent(host).path.exists():
        return False
    status = lab.agent(host).status()
    rails = [each for owner in (status, *status["peers"]) for each in owner["rails"]]
    ready = all(each["counting"] and each["can_take_over"] for each in status["rails"])
    return ready and [each["state"] for each in rails] == ["healthy"] * 2 * len(USERS)


def events(lab, *kinds):
    return [each for host in USERS for each in lab.agent(host).events() if each["event"] in kinds]


def blamed_rails(lab):
    return {
        each["rail"] if "/" in each["rail"] else f"{each['host']}/{each['rail']}"
        for each in events(lab, "verdict")
        if each["state"] != "healthy"
    }


def test_ports_that_no_host_uses_move_nothing_with_or_without_carrier(lab):
    lab.inject(Fault("h3/rail0", "down"))
    lab.inject(Fault("h3/rail1", "blackhole"))
    assert carries(lab)
    assert events(lab, "failover", "hold") == []
    assert blamed_rails(lab) == set()
    assert all(
        each["in_use"] for peer in lab.agent("h0").status()["peers"] for each in peer["rails"]
    )


def test_one_lossy_link_under_all_to_all_traffic_is_the_only_rail_blamed(lab):
    with contextlib.ExitStack() as cleanup:
        streams = {
            # An address takes one stream, so each host gets one of each family.
            (source, sink): cleanup.enter_context(
                Stream(
                    lab,
                    StreamSpec(
                        f"h{source}/rail0", f"h{sink}/rail0", 2000, ipv6=sink != (source + 1) % 3
                    ),
                )
            )
            for source, sink in itertools.permutations(range(3), 2)
        }
        lab.inject(Fault("h1/rail0", "loss", "2%"))
        wait_for_rail(lab, "h1/rail0", state="degraded", in_use=False)
        wait_for(
            lambda: (
                {each["host"] for each in events(lab, "verdict") if each["state"] == "degraded"}
                == set(USERS)
            ),
            "every host to know",
        )
        lost = {pair: stream.stop().lost for pair, stream in streams.items()}
    assert sum(lost.values()) > 0
    assert lost[0, 2] == lost[2, 0] == 0
    assert blamed_rails(lab) == {"h1/rail0"}
    assert {each["host"] for each in events(lab, "failover")} == {"h1"}
