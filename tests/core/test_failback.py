import pytest

from railguard.agent import store
from railguard.agent.core import evidence as seen
from railguard.agent.core.health import Health, History
from railguard.agent.core.settings import Settings
from railguard.bpf.structs import TX
from railguard.common.units import SECOND
from railguard.common.verdict import State, Verdict
from support.world import World, running

DOWN, HEALTHY = Verdict(State.DOWN), Verdict(State.HEALTHY)


def break_and_repair(world, loss=(1, 1), broken_s=0.3):
    """Returns the seconds from repair to failback."""
    world.links[0].loss = list(loss)
    world.run(broken_s)
    assert world.core.own.in_use == (1,)
    world.links[0].loss = [0, 0]
    return world.run(60, until=lambda: world.state() == "healthy")


@pytest.mark.parametrize("loss", [(1, 1), (0.01, 0), (0, 0.01), (0.5, 0.5)])
def test_a_first_fault_is_over_within_ten_seconds_of_repair(loss):
    assert 2 <= break_and_repair(running(5000), loss) <= 10


def test_a_rail_that_is_still_slightly_lossy_never_returns():
    world = running(50_000)
    world.links[0].loss[TX] = 0.001
    world.run(5, until=lambda: world.state() == "degraded")
    world.links[0].rate = 0
    world.run(40)
    assert [each[1] for each in world.verdicts() if each[1] != "suspect"] == ["degraded"]


def test_a_rail_is_still_tested_days_later():
    world = running(0)
    world.links[0].loss = [1, 1]
    world.run(0.1)
    for link in world.links:
        link._now_ns += 7 * 86400 * SECOND
    world.stall(7 * 86400 * SECOND)
    assert break_and_repair(world) <= 10


def test_each_fault_is_held_for_longer_until_the_operator_resets_it():
    world = running(0)
    assert [round(break_and_repair(world)) for _ in range(3)] == [3, 4, 8]
    world.tell(seen.Reset(0))
    assert round(break_and_repair(world)) == 3


def test_a_flapping_rail_stays_out_and_is_then_held_for_longer():
    world = running(0)
    for _ in range(10):
        for carrier in (False, True):
            world.tell(seen.CarrierChanged(0, True, carrier))
            world.run(0.2)
    assert world.verdicts() == [("rail0", "down", "both", "carrier")]
    assert world.core.rails[0].health.relapses == 9
    assert 3.5 < world.run(60, until=lambda: world.state() == "healthy") < 4.1


def test_the_hold_has_a_limit_and_good_service_forgives():
    health, now_ns = Health(Settings(), History()), 0
    for _ in range(30):
        health.update(now_ns, DOWN, tested=False)
        health.update(now_ns, HEALTHY, tested=True)
        now_ns += health.hold_ns
        health.update(now_ns, HEALTHY, tested=True)
        assert health.in_service
    assert health.hold_ns == 600 * SECOND
    health.update(now_ns + 3 * 3600 * SECOND, DOWN, tested=False)
    assert health.hold_ns == 2 * SECOND


def test_history_peers_and_paths_survive_a_restart(tmp_path):
    world = running(0)
    world.hear(1)
    break_and_repair(world)
    world.links[0].loss = [1, 1]
    world.run(0.1)
    store.save(tmp_path / "state.json", 2**60, world.core.memory)

    epoch, memory = store.load(tmp_path / "state.json")
    restarted = World(memory=memory)
    assert epoch == 2**60 + 1
    assert restarted.row(1) == world.row(1) == (0b01, 0, ((1, 1),))
    assert round(break_and_repair(restarted)) == 4


def test_a_reset_does_not_free_a_rail_that_is_still_dead():
    world = running(0)
    world.links[0].loss = [1, 1]
    world.run(0.1)
    world.tell(seen.Reset(0))
    world.run(10)
    assert (world.state(), world.core.own.in_use) == ("down", (1,))


def test_test_frames_leave_half_of_a_slow_link_free():
    world = World()
    world.links[0].speed_mbit = 1
    world.run(0.2)
    assert break_and_repair(world) <= 10
    assert world.links[0].dequeued * 60 * 8 / 9.6 <= 0.55e6
