"""Holding still, the limit on moves, and delay that is no loss."""

import pytest

from railguard.agent.core import actions as do
from railguard.agent.core import evidence as seen
from railguard.bpf.structs import TX
from railguard.common.units import MILLISECOND
from support.world import World, running


def holds(world):
    return [each for each in world.log if isinstance(each, do.HoldChanged)]


def silence(world, *slots):
    for slot in slots:
        world.links[slot].loss = [1, 1]
    world.run(0.05)


def test_rails_that_fail_together_stay_in_use_until_a_switch_confirms():
    world = running(0, rails=4)
    silence(world, 0, 1, 2)
    assert [world.state(slot) for slot in range(4)] == ["down", "down", "down", "healthy"]
    assert world.core.own.in_use == (0, 1, 2, 3)
    assert holds(world)[-1] == (("rail0", "rail1", "rail2"), "together")

    world.report(0, tx_bad=1, down=1)
    assert (world.core.own.in_use, holds(world)[-1].rails) == ((3,), ())


@pytest.mark.parametrize(("rails", "silent"), [(4, 4), (8, 5)])
def test_a_glitch_on_most_rails_moves_nothing_from_start_to_end(rails, silent):
    world = running(0, rails=rails, hold_ns=100 * MILLISECOND, degraded_loss=0.1)
    silence(world, *range(silent))
    for link in world.links:
        link.loss = [0, 0]
    world.run(0.5)
    assert [state for _, state, *_ in world.verdicts()].count("healthy") == silent
    assert not any(isinstance(each, do.UseChanged) for each in world.log)


def test_a_held_rail_that_stays_dead_is_left_once_the_others_recover():
    world = running(0)
    silence(world, 0, 1)
    world.links[1].loss = [0, 0]
    world.run(0.2)
    assert world.core.own.in_use == (1,)


def test_a_switchs_confirmation_survives_a_restart():
    world = running(0, rails=3)
    silence(world, 0, 1)
    for switch in (0, 1):
        world.report(switch, tx_bad=1, down=1)
    restarted = World(rails=3, memory=world.core.memory)
    assert restarted.core.own.in_use == (2,)
    silence(restarted, 0, 1)
    assert restarted.core.own.in_use == (2,)


def test_half_of_the_rails_are_not_too_many():
    world = running(0, rails=4)
    silence(world, 0, 1)
    assert (world.core.own.in_use, holds(world)) == ((2, 3), [])


def test_rails_that_fail_one_after_another_are_all_left():
    world = running(0, rails=4)
    for slot in range(3):
        silence(world, slot)
        world.run(1.1)
    assert (world.core.own.in_use, holds(world)) == ((3,), [])


def test_a_lost_carrier_needs_no_confirming():
    world = running(0, rails=4)
    for slot in range(3):
        world.tell(seen.CarrierChanged(slot, True, False))
    assert (world.core.own.in_use, holds(world)) == ((3,), [])


def test_ports_that_nobody_uses_move_nothing():
    world = running(0)
    world.hear(1)
    world.report(0, tx_bad=0xFFF0, rx_bad=0xFFF0, down=0xFFF0)
    assert (world.verdicts(), world.row(1)[:2]) == ([], (0, 0))


def test_returns_are_limited_but_a_dead_rail_is_always_left():
    world = running(0, returns_per_minute=1, hold_ns=100 * MILLISECOND, degraded_loss=0.1)
    for expected in ((0, 1), (1,)):
        silence(world, 0)
        assert world.core.own.in_use == (1,)
        world.links[0].loss = [0, 0]
        world.run(1)
        assert (world.state(), world.core.own.in_use) == ("healthy", expected)
    assert holds(world) == [(("rail0",), "rate")]

    silence(world, 1)
    assert world.core.own.in_use == (0,)
    world.links[1].loss = [0, 0]
    world.run(1)
    assert world.core.own.in_use == (0,)
    world.run(61, until=lambda: len(world.core.own.in_use) == 2)
    assert (world.core.own.in_use, holds(world)[-1].rails) == ((0, 1), ())


@pytest.mark.parametrize(("share", "held_ms"), [(1, 500), (0.5, 90)], ids=["paused", "one queue"])
def test_packets_held_inside_the_nic_are_not_lost(share, held_ms):
    world = running(10_000)
    link = world.links[0]
    held, cross = [], link.cross

    def hold(direction, counters, colour):
        if direction == TX and link.rng.random() < share:
            held.append((direction, counters, colour))
            return False
        return cross(direction, counters, colour)

    for _ in range(3):
        link.cross = hold
        world.run(held_ms / 1000)
        link.cross = cross
        assert len(held) > 100
        while held:
            cross(*held.pop())
        world.run(0.02)
    totals = world.core.rails[0].audit.totals[TX]
    assert (world.verdicts(), totals.lost - totals.late) == ([], 0)
