"""Fabrics whose switches only route."""

import contextlib
import time

import pytest

from railguard.switchsim import namespaces
from railguard.switchsim.faults import Fault
from railguard.switchsim.traffic import Stream, StreamSpec
from support.labs import (
    QUICK_FAILBACK,
    blamed,
    carries,
    dropped,
    iperf,
    make_lab,
    on_host,
    rail,
    verdicts,
    wait_for,
    wait_for_rail,
    wait_until_left,
)

SHORT_TESTS = QUICK_FAILBACK | {"detection": {"degraded_loss": "0.5%"}}


@pytest.fixture(scope="module")
def shared_lab():
    """h0 and h1 share their ToRs, and reach h2 through the spine."""
    with make_lab(SHORT_TESTS, hosts=3, hosts_per_tor=2, spines=1, smart=False) as lab:
        yield lab


@contextlib.contextmanager
def streams(lab, *specs):
    with contextlib.ExitStack() as running:
        yield [running.enter_context(Stream(lab, StreamSpec(*spec, rate=3000))) for spec in specs]


def partner(lab, name, peer, direction):
    found = (each[direction] for each in rail(lab, name)["partners"] if each["peer"] == peer)
    return next(found, {"packets": 0, "lost": 0})


def wait_for_counts(lab, name, peer, direction):
    before = partner(lab, name, peer, direction)["packets"]
    wait_for(lambda: partner(lab, name, peer, direction)["packets"] > before, "counts to settle")


@pytest.mark.parametrize(
    ("target", "kind", "direction"),
    [
        ("h0/rail0", "blackhole", "tx"),
        ("h1/rail0", "blackhole", "rx"),
        ("h1/rail0", "down", "both"),
    ],
)
def test_traffic_leaves_a_dead_link_and_returns(lab, target, kind, direction):
    with iperf(lab, rate="20M"):
        wait_for_counts(lab, "h0/rail0", "h1", "tx")
        since_ns = lab.inject(Fault(target, kind, direction=direction))["monotonic_ns"]
        wait_until_left(lab, target, state="down")
        wait_for_counts(lab, "h0/rail1", "h1", "tx")
        lab.clear()
        wait_for_rail(lab, target, state="healthy", in_use=True)
    assert blamed(lab, since_ns) == {target}


def test_one_rail_is_blamed_when_every_peer_sees_its_loss(lab):
    pairs = ("h0/rail0", "h1/rail0"), ("h0/rail0", "h2/rail0"), ("h1/rail0", "h0/rail0")
    with streams(lab, *pairs):
        for host in ("h1", "h2"):
            wait_for_counts(lab, f"{host}/rail0", "h0", "rx")
        since_ns = lab.inject(Fault("h0/rail0", "loss", "2%"))["monotonic_ns"]
        wait_until_left(lab, "h0/rail0", state="degraded", cause="loss")
        time.sleep(2)  # for any test that the peers have begun
    assert blamed(lab, since_ns) == {"h0/rail0"}


def test_a_lossy_spine_link_is_counted_exactly_and_blames_no_rail(lab):
    with streams(lab, ("h0/rail0", "h2/rail0"), ("h0/rail0", "h1/rail0")):
        for host in ("h1", "h2"):
            wait_for_counts(lab, f"{host}/rail0", "h0", "rx")
        tests = [rail(lab, name)["self_tests"] for name in ("h0/rail0", "h2/rail0")]
        before = partner(lab, "h2/rail0", "h0", "rx")["lost"]
        since_ns = lab.inject(Fault("tor0/spine0", "loss", "2%", "tx"))["monotonic_ns"]
        wait_for(lambda: rail(lab, "h2/rail0")["self_tests"] > tests[1], "h2 to test its link")
        time.sleep(2)
        lab.clear()
        lost = before + dropped(lab, "tor0/spine0", "tx")["roce"]
        wait_for(lambda: partner(lab, "h2/rail0", "h0", "rx")["lost"] == lost, f"{lost} lost")
    assert blamed(lab, since_ns) == set()
    assert rail(lab, "h0/rail0")["self_tests"] == tests[0], "h1 has cleared the link of h0"


def test_a_queue_that_overflows_in_the_switch_is_no_fault(lab):
    lab.inject(Fault("h1/rail0", "rate", "20mbit", "rx"))  # making the queue may lose probes
    before = wait_for_rail(lab, "h1/rail0", state="suspect", cause="speed")["self_tests"]
    since_ns = time.monotonic_ns()
    with Stream(lab, StreamSpec(rate=2000, payload=2048)) as stream:
        wait_for(lambda: rail(lab, "h1/rail0")["self_tests"] > before, "h1 to test its link")
        time.sleep(2)
        assert stream.stop().lost > 500
    assert {each["cause"] for each in verdicts(lab, since_ns)} <= {"speed"}


def test_a_port_that_swallows_full_size_packets_is_named_for_its_mtu(lab):
    link = lab.topology.rail("h0/rail1")
    with namespaces.netlink_in(lab.layout.netns(link.upper.node)) as netlink:
        netlink.link("set", index=link.ifindex + 2, mtu=1500)
        try:
            wait_until_left(lab, "h0/rail1", state="degraded", cause="mtu")
            assert carries(lab, source="h1/rail1", destination="h0/rail1", payload=4096)
        finally:
            netlink.link("set", index=link.ifindex + 2, mtu=lab.topology.mtu)
    wait_for_rail(lab, "h0/rail1", state="healthy", in_use=True)


def test_probes_that_return_on_another_nic_prove_nothing_and_move_nothing(lab):
    own, other = (lab.topology.rail(f"h0/rail{number}").lower.address(4) for number in (0, 1))
    route = {"dst": f"{own}/32", "gateway": str(other)}
    tor0, spine, tor1 = map(lab.layout.netns, ("tor0", "spine0", "tor1"))
    links = [lab.topology.links_above(name)[0] for name in ("tor0", "tor1")]
    hops = {tor0: links[0].upper.address(4), spine: links[1].lower.address(4), tor1: other}
    since_ns = time.monotonic_ns()
    with contextlib.ExitStack() as undo:
        for netns, gateway in reversed(hops.items()):
            netlink = undo.enter_context(namespaces.netlink_in(netns))
            netlink.route("add", **route | {"gateway": str(gateway)})
            undo.callback(netlink.route, "del", dst=route["dst"])
        status = lab.agent("h0").status
        wait_for(lambda: "rail0 to another NIC" in str(status()["warnings"]), "a warning")
    assert blamed(lab, since_ns) == set()


def test_a_mixed_fabric_of_separate_rails_moves_both_ends_to_the_rail_that_they_share():
    shape = {"rails": 3, "spines": 1, "hosts_per_tor": 1, "ipv4": False}
    with make_lab(SHORT_TESTS, plain_tors=["tor3", "tor4"], separate_rails=True, **shape) as lab:
        kinds = [
            [each["switch_kind"] for each in lab.agent(h).status()["rails"]] for h in ("h0", "h1")
        ]
        assert kinds == [["smart"] * 3, ["plain", "plain", "smart"]]
        assert not carries(lab, 0.05, destination="h1/rail1")
        with streams(lab, ("h1/rail0", "h0/rail0")):
            lab.inject(Fault("h1/rail0", "loss", "2%", "tx"))
            wait_until_left(lab, "h1/rail0", state="degraded")
        lab.inject(Fault("h0/rail1", "blackhole"))
        wait_until_left(lab, "h0/rail1", state="down")
        assert carries(lab, flows=16)
        assert carries(lab, source="h1/rail1", destination="h0/rail1", flows=16)
        assert blamed(lab) == {"h1/rail0", "h0/rail1"}


def test_an_observer_needs_its_gateway_to_find_a_dead_link_and_changes_nothing():
    settings = {"mode": "observe", "detection": {"evidence": ["probes", "counts"]}}
    with make_lab(settings, hosts=1, spines=1, smart=False) as lab:
        lab.inject(Fault("h0/rail0", "blackhole"))
        wait_for_rail(lab, "h0/rail0", state="down", cause="silence", in_use=True)
        assert "PERMANENT" not in on_host(lab, "h0", "ip", "neighbour").stdout

        lab.stop("h0")
        on_host(lab, "h0", "ip", "route", "flush", "table", "all", "dev", "rail1")
        on_host(lab, "h0", "ip", "-6", "route", "flush", "table", "all", "dev", "rail1")
        lab.start_agent("h0")
        wait_for(lab.agent("h0").path.exists, "the agent")
        time.sleep(1.5)
        assert [rail(lab, f"h0/rail{n}")["state"] for n in (0, 1)] == ["down", "unknown"]
