"""Probing, leaving and naming paths through the fabric. The policy has tests of its own."""

from collections import defaultdict

import pytest

from railguard.agent import pathstore
from railguard.agent.core.rerouting import core, policy
from railguard.agent.core.rerouting.actions import (
    LinkChanged,
    PathState,
    Rerouted,
    TroubleChanged,
)
from railguard.bpf.wire.flows import PairKey
from railguard.bpf.wire.pathprobe import Echo
from railguard.common.errors import RailguardError
from railguard.common.units import MILLISECOND
from support.fabric import Fabric

PAIR = PairKey(0, 1, 0)


def sending(spines=2, seed=0):
    fabric = Fabric(spines, seed)
    fabric.send()
    fabric.run(5)
    fabric.send(via=0)
    fabric.run(100 + fabric.rng.random() * 40)
    return fabric


def test_nothing_is_probed_until_a_flow_crosses_and_no_path_is_used_until_a_probe_has():
    fabric = Fabric(3)
    fabric.small_mtu.add("leaf1/spine1")
    fabric.loss["leaf0/spine2"] = 1
    fabric.run(2000)
    assert not fabric.probes
    fabric.send()
    assert fabric.run(5, lambda: fabric.paths()) < 1
    assert not fabric.run(3000, lambda: fabric.paths() != {0})
    assert dict(fabric.told(LinkChanged)) == {"leaf1/spine1": "blocked", "leaf0/spine2": "down"}


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("link", ["leaf0/spine0", "leaf1/spine0"])
def test_a_dead_link_is_left_within_two_ticks_and_named(seed, link):
    fabric = sending(seed=seed)
    fabric.loss[link] = 1
    assert fabric.run(50, lambda: fabric.paths() == {1}) <= 8
    fabric.run(200)
    assert fabric.told(LinkChanged) == [LinkChanged(link, "down")]
    assert [(each.left, each.took, each.reason) for each in fabric.told(Rerouted)] == [
        ("spine0", "spine1", "down")
    ]


def test_the_agent_is_hurried_only_from_a_first_doubt_until_the_path_is_left():
    fabric = sending()
    assert not fabric.run(200, lambda: fabric.core.is_checking)
    fabric.loss["leaf0/spine0"] = 1
    assert fabric.run(50, lambda: fabric.core.is_checking)
    fabric.run(50, lambda: fabric.paths() == {1})
    assert not fabric.run(200, lambda: fabric.core.is_checking)


def test_a_repaired_link_serves_a_hold_that_doubles_and_no_flow_moves_back():
    fabric, holds = sending(), []
    for _ in range(3):
        fabric.loss["leaf0/spine0"] = 1
        fabric.run(400)
        fabric.loss.clear()
        holds.append(fabric.run(20_000, lambda: fabric.paths() == {0, 1}) / 1000)
    assert holds == pytest.approx([2, 4, 8], abs=0.1)
    assert [each.state for each in fabric.told(LinkChanged)] == ["down", "healthy"] * 3
    assert len(fabric.told(Rerouted)) == 1


def test_a_brief_silence_blames_no_link():
    fabric = sending()
    fabric.loss["leaf0/spine0"] = 1
    fabric.run(60)
    fabric.loss.clear()
    assert fabric.run(200, lambda: fabric.paths() == {0, 1})
    fabric.run(1000)
    assert not fabric.told(LinkChanged)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("link", ["leaf0/spine0", "leaf1/spine0"])
def test_a_lossy_link_is_left_and_named_and_comes_back_when_clean(seed, link):
    fabric = sending(seed=seed)
    fabric.loss[link] = 0.01
    assert fabric.run(5000, lambda: fabric.states()[0] == PathState.LOSSY)
    assert not fabric.run(6000, lambda: fabric.paths() != {1})
    assert fabric.told(LinkChanged) == [LinkChanged(link, "lossy")]
    fabric.loss.clear()
    assert fabric.run(5000, lambda: fabric.paths() == {0, 1})


@pytest.mark.parametrize("share", [0.001, 0.01, 0.1, 0.3])
def test_loss_on_a_rail_blames_no_link(share):
    fabric = sending(4)
    fabric.loss["rail"] = share
    fabric.run(5000)
    assert not fabric.told(LinkChanged)


def test_with_the_whole_pair_silent_traffic_takes_plain_routing_and_no_link_is_blamed():
    fabric = sending()
    fabric.loss["rail"] = 1
    assert not fabric.run(90, lambda: fabric.paths() != {0, 1})
    fabric.run(2000)
    assert (fabric.paths(), fabric.flows[0].via) == (set(), None)
    fabric.loss.clear()
    assert fabric.run(40, lambda: fabric.paths() == {0, 1})
    fabric.run(2000)
    assert not fabric.told(LinkChanged)


def test_a_long_queue_is_not_a_dead_link_and_the_policy_is_shown_it():
    fabric = sending()
    fabric.delay_ns["leaf0/spine0"] = 200 * MILLISECOND
    fabric.flagged = {(0, 0), (1, 7)}
    assert not fabric.run(3000, lambda: fabric.paths() != {0, 1})
    [pair] = fabric.policy.pairs
    assert [path.delay_ns // MILLISECOND for path in pair.paths] == [200, 0]
    assert [bool(path.warned_ns) for path in pair.paths] == [True, False]
    assert pair.receiver_congested
    assert pair.flows[0].bits_per_s == pytest.approx(80e6, rel=0.05)


def test_a_path_whose_mtu_shrinks_is_left():
    fabric = sending()
    fabric.small_mtu.add("leaf0/spine0")
    assert fabric.run(1500, lambda: fabric.paths() == {1})
    fabric.run(1500)
    assert fabric.told(LinkChanged) == [LinkChanged("leaf0/spine0", "blocked")]


def test_when_every_paths_mtu_shrinks_traffic_takes_plain_routing():
    fabric = sending()
    fabric.small_mtu.add("rail")
    assert fabric.run(1500, lambda: not fabric.paths())
    assert not fabric.run(3000, lambda: fabric.paths() or fabric.told(LinkChanged))


def test_blame_does_not_outlive_the_peer_that_could_clear_it():
    fabric = sending()
    fabric.loss["leaf0/spine0"] = 1
    fabric.run(400)
    fabric.flows.clear()
    fabric.loss = defaultdict(float, {"leaf1/spine0": 1, "leaf1/spine1": 1})
    fabric.send(1, peer=2)
    assert fabric.run(12_000, lambda: fabric.paths(2) == {0, 1})


@pytest.mark.parametrize("seed", range(3))
def test_a_path_that_has_just_returned_is_not_blamed_for_a_rails_loss(seed):
    fabric = sending(seed=seed)
    fabric.loss["leaf0/spine0"] = 0.02
    assert fabric.run(20_000, lambda: fabric.told(LinkChanged))
    fabric.core.pairs[PAIR].paths[1].samples += 2000
    fabric.loss.clear()
    assert fabric.run(6000, lambda: fabric.paths() == {0, 1})
    fabric.loss["rail"] = 0.05
    assert not fabric.run(3000, lambda: PathState.LOSSY in fabric.states())


def test_a_flow_that_is_read_with_another_rails_path_does_no_harm():
    fabric = sending()
    torn = fabric.flows[0]._replace(via=7, wanted=7)
    fabric.perform(fabric.core.step(fabric.now_ns, [torn], []))
    assert not fabric.run(50, lambda: fabric.paths() != {0, 1})
    assert not fabric.told(Rerouted)


def test_other_pairs_avoid_our_own_lossy_uplink_without_trying_it():
    fabric = sending()
    fabric.loss["leaf0/spine0"] = 0.01
    assert fabric.run(20_000, lambda: fabric.told(LinkChanged))
    fabric.send(1, peer=2)
    assert not fabric.run(500, lambda: 0 in fabric.paths(2))
    assert fabric.paths(2) == {1}


def test_a_move_is_told_with_its_first_signal_and_none_goes_to_a_bad_path():
    fabric = sending(3)
    fabric.loss["leaf1/spine2"] = 1
    fabric.run(100)
    fabric.flows[0] = fabric.flows[0]._replace(cnps=1, cnp_ns=(signal_ns := fabric.now_ns))
    fabric.policy.advice = [policy.Move(PAIR, 0, 2, "cnp"), policy.Move("other", 0, 1, "cnp")]
    fabric.run(10)
    assert fabric.flows[0].via == 0
    fabric.policy.advice = [policy.Move(PAIR, 0, 1, "cnp")]
    fabric.run(10)
    moved_ns = fabric.flows[0].moved_ns
    assert fabric.told(Rerouted) == [
        Rerouted("rail0", "h1/rail0", 0, "spine0", "spine1", "cnp", signal_ns, moved_ns)
    ]


def test_an_observer_names_the_link_and_wraps_nothing():
    fabric = Fabric(protects=False)
    fabric.send()
    fabric.run(100)
    fabric.loss["leaf1/spine1"] = 1
    fabric.run(400)
    assert fabric.told(LinkChanged) == [LinkChanged("leaf1/spine1", "down")]
    assert not fabric.usable


def test_an_echo_with_no_probe_proves_nothing():
    fabric = Fabric()
    fabric.loss["rail"] = 1
    fabric.send()
    fabric.run(5)
    fabric.perform(fabric.core.step(fabric.now_ns, [], map(Echo, range(1000), [50] * 1000)))
    assert not fabric.paths()


def test_an_idle_pair_ends_its_trouble_and_is_forgotten_unless_it_blames_a_link():
    fabric = sending()
    fabric.send(1, peer=2)
    fabric.loss["leaf2/spine0"] = 1
    fabric.policy.advice = [policy.Diagnosis(PAIR, policy.Trouble.INCAST)]
    fabric.run(500)
    fabric.flows.clear()
    fabric.run(62_000)
    assert [each.trouble for each in fabric.told(TroubleChanged)] == ["incast", None]
    assert (fabric.paths(1), fabric.paths(2)) == (set(), {1})
    fabric.gone.add(2)
    fabric.run(2000)
    assert fabric.told(LinkChanged)[-1] == LinkChanged("leaf2/spine0", "unknown")
    assert (fabric.core.pairs, fabric.paths(2)) == ({}, set())


def test_probing_is_bounded_however_many_pairs_send():
    fabric = Fabric()
    for peer in range(1, core.MAX_PAIRS + 11):
        fabric.send(peer, peer)
    fabric.run(70)
    fabric.probes.clear()
    fabric.run(512)
    assert (len(fabric.core.pairs), fabric.core.unwatched) == (core.MAX_PAIRS, 10)
    assert 0 < len(fabric.probes) <= 2 * core.PAIRS_AT_FULL_SPEED * 512 / 4


def test_the_next_agent_starts_with_the_same_paths_and_blame(tmp_path):
    old, new, path = sending(), Fabric(), tmp_path / "paths.json"
    old.loss["leaf1/spine0"] = new.loss["leaf1/spine0"] = 1
    old.run(400)
    paths = {str(each.course.destination): each.memory for each in old.core.pairs[PAIR].paths}
    stored = pathstore.StoredPair(
        "rail0", "h1/rail0", paths, [pathstore.StoredFlow(3, 2**63, "::")]
    )
    pathstore.save(path, [stored])
    assert pathstore.load(path) == [stored]
    new.core.restore(new.now_ns, PAIR, paths)
    new.perform(new.core.start())
    assert new.usable == old.usable
    new.send(via=1)
    new.run(1000)
    assert (new.core.links, new.news) == ({"leaf1/spine0": "down"}, [])

    text = path.read_text()
    path.write_text(text.replace('"boot_id": "', '"boot_id": "another'))
    assert pathstore.load(path) == []
    path.write_text(text.replace('"down"', '"sideways"'))
    with pytest.raises(RailguardError, match="move it aside"):
        pathstore.load(path)
