import random
import statistics

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from railguard.agent.core import actions as do
from railguard.agent.core import evidence as seen
from railguard.agent.core.losstest import LossTest
from railguard.agent.core.settings import Source
from railguard.bpf.structs import RX, TX
from railguard.common.units import MILLISECOND, SECOND
from support.world import World, running


def test_a_healthy_start_is_no_news():
    world = World()
    assert world.state() == "unknown"
    world.run(1)
    assert (world.state(0), world.state(1), world.verdicts()) == ("healthy", "healthy", [])


@pytest.mark.parametrize(("rate", "limit_s"), [(20_000, 0.0075), (0, 0.0165)])
def test_with_no_sentry_a_silent_rail_is_down_sooner_when_busy(rate, limit_s):
    world = running(rate)
    world.links[0].loss = [1, 1]
    assert world.run(1, until=lambda: world.state() == "down") <= limit_s
    assert world.core.own.in_use == (1,)


@pytest.mark.parametrize(
    ("loss", "planes", "direction"),
    [
        ([1, 0], None, "tx"),
        ([1, 0], {"tx_bad": 1, "down": 1}, "tx"),
        ([0, 1], {"rx_bad": 1, "down": 1}, "rx"),
        ([1, 1], {"tx_bad": 1, "down": 1}, "both"),
        ([0, 1], None, "unknown"),
    ],
)
@pytest.mark.parametrize("rate", [0, 20_000])
def test_no_wrong_direction_is_ever_named(loss, planes, direction, rate):
    world = running(rate)
    world.links[0].loss = loss
    world.run(0.022)
    if planes:
        world.report(0, **planes)
    world.run(0.5)
    assert world.gist() == ("down", direction, "silence")

    world.links[0].loss = [0, 0]
    world.run(0.03)
    world.report(0)
    world.run(5, until=lambda: world.state() == "healthy")
    assert {each[2] for each in world.verdicts()} <= {"unknown", direction, None}


def test_an_agent_that_is_not_scheduled_raises_no_alarm():
    world = running(2000)
    for _ in range(5):
        world.stall(SECOND)
        world.run(0.01)
    assert world.verdicts() == []


def test_probes_that_a_full_queue_holds_back_are_no_misses():
    world = running()
    for _ in range(50):
        world.stall(MILLISECOND)
        world.core.handle(world.now_ns, seen.ProbeDue(0, world.links[0].counts()))
        world.tell(seen.ProbeHeldBack(0))
    assert world.verdicts() == []


def test_a_gateway_that_never_answers_leaves_a_rail_unknown_unmarked_and_in_use():
    world = World()
    world.links[0].smart = False
    world.run(1)
    assert (world.state(), world.links[0].colour, world.core.own.in_use) == (
        "unknown",
        None,
        (0, 1),
    )
    world.tell(seen.CarrierChanged(0, True, False))
    assert world.gist() == ("down", "both", "carrier")
    world.tell(seen.CarrierChanged(0, True, True))
    world.run(2.1)
    assert world.core.own.in_use == (0, 1)


def test_a_rail_that_cannot_send_at_start_is_down():
    world = World()
    world.links[0].loss = [1, 0]
    world.run(0.1)
    assert world.gist() == ("down", "tx", "silence")


@pytest.mark.parametrize(("direction", "name"), [(TX, "tx"), (RX, "rx")])
@pytest.mark.parametrize("share", [0.001, 0.01, 0.1])
def test_a_lossy_rail_is_degraded_after_a_few_losses(direction, name, share):
    losses = []
    for seed in range(5):
        world = running(50_000, seed=seed)
        world.links[0].loss[direction] = share
        world.run(10, until=lambda world=world: world.state() == "degraded")
        assert world.gist() == ("degraded", name, "loss")
        losses.append(world.links[0].lost[direction])
    assert statistics.median(losses) <= max(20, 1200 * share)


def test_slight_loss_is_suspect_stays_in_use_and_is_forgotten():
    world = running(50_000)
    world.links[0].loss[TX] = 0.0001
    world.run(8)
    assert world.verdicts() == [("rail0", "suspect", "tx", "loss")]
    assert world.core.own.in_use == (0, 1)
    world.links[0].rate = 0
    world.run(61)
    assert world.state() == "healthy"


def test_one_burst_is_one_event():
    world = running()
    for _ in range(3):
        world.links[0].host[TX][world.links[0].colour] += 5000
        world.run(1)
    assert world.core.rails[0].audit.totals[TX].lost == 15_000
    assert world.verdicts() == []


def test_stragglers_are_credited_back():
    world = running()
    link, totals = world.links[0], world.core.rails[0].audit.totals[TX]
    for _ in range(30):
        colour = link.colour
        link.host[TX][colour] += 10
        world.run(0.006)
        link.switch[TX][colour] += 10
    world.run(0.1)
    assert totals.lost == totals.late > 100
    assert world.verdicts() == []


@pytest.mark.parametrize("queue_loss", [0, 0.2])
def test_a_deep_or_overflowing_local_queue_is_not_link_loss(queue_loss):
    world = running()
    world.links[0].queue_delay_ns, world.links[0].queue_loss = 60 * MILLISECOND, queue_loss
    world.run(2)
    totals = world.core.rails[0].audit.totals[TX]
    assert (totals.lost, world.verdicts()) == (0, [])
    assert totals.packets > 30_000
    assert bool(totals.dropped_locally) == bool(queue_loss)


def test_loss_is_found_behind_a_deep_queue():
    world = running()
    world.links[0].queue_delay_ns = 60 * MILLISECOND
    world.links[0].loss[TX] = 0.01
    world.run(1)
    assert world.gist() == ("degraded", "tx", "loss")


@settings(max_examples=40)
@given(
    phases=st.lists(
        st.tuples(
            *[st.sampled_from([0, 0.01, 0.3, 1])] * 2, st.integers(0, 20), st.integers(1, 40)
        ),
        max_size=4,
    ),
    seed=st.integers(0, 100),
)
def test_counted_loss_is_exact_whatever_happens_to_the_probes(phases, seed):
    world = running(seed=seed)
    link = world.links[0]
    for tx, rx, delay_ms, duration_ms in phases:
        link.loss, link.queue_delay_ns = [tx, rx], delay_ms * MILLISECOND
        world.run(duration_ms / 1000)
    link.loss = [0, 0]
    world.run(0.25)
    assert [each.lost - each.late for each in world.core.rails[0].audit.totals] == link.lost


def test_a_switch_whose_counters_restart_shows_no_loss():
    world = running()
    world.links[0].boot, world.links[0].switch = 1, [[0] * 4, [0] * 4]
    world.run(0.5)
    assert [each.lost for each in world.core.rails[0].audit.totals] == [0, 0]
    assert world.verdicts() == []


def test_crc_errors_name_the_cause():
    world = running()
    world.links[0].loss[RX], world.links[0].crc_errors = 0.01, 1
    world.run(0.2)
    world.links[0].loss[RX] = 0
    world.run(10, until=lambda: world.state() == "healthy")
    assert world.verdicts() == [
        ("rail0", "degraded", "rx", "crc"),
        ("rail0", "healthy", None, None),
    ]


def test_a_slow_rail_is_reported_and_kept():
    world = running()
    world.links[0].speed_mbit = 100_000
    world.run(0.2)
    assert (world.gist(), world.core.own.in_use) == (("suspect", "both", "speed"), (0, 1))
    world.links[0].speed_mbit = 400_000
    world.run(0.2)
    assert world.state() == "healthy"


def test_peers_are_told_each_new_speed():
    world = running()
    for speed_mbit in (200_000, 100_000):  # the second changes no verdict
        world.links[0].speed_mbit = speed_mbit
        world.run(0.2)
        assert world.core.announcement.rails[0].speed_mbit == speed_mbit


def test_only_the_switch_sees_it_and_the_host_moves():
    world = running(evidence=frozenset([Source.BITMAPS]))
    world.report(0)
    world.links[0].loss = [1, 0]
    world.run(0.1)
    assert world.state() == "healthy"
    world.report(0, tx_bad=1, down=1)
    assert world.gist() == ("down", "tx", "silence")
    assert do.UseChanged(("rail0",), (), ("rail1",)) in world.log


def test_an_expired_bitmap_is_unknown_and_frees_no_dead_rail():
    world = running(0, evidence=frozenset([Source.BITMAPS]))
    world.links[0].loss = [1, 1]
    world.report(0, tx_bad=1, down=1)
    world.report(1)
    world.run(10)
    assert (world.state(0), world.state(1)) == ("down", "unknown")


def test_a_tor_is_dead_only_when_every_spine_has_lost_it():
    world = running(evidence=frozenset([Source.BITMAPS]))
    world.report(0)
    world.report(1000, spines=2, down=1)
    assert world.state() == "healthy"
    world.report(1001, spines=2, down=1)
    assert world.gist() == ("down", "both", "switch")


def test_a_tor_that_lost_its_uplinks_but_answers_blames_no_rail():
    world = running()
    world.hear(1)
    world.report(1000, spines=1, down=1)
    world.run(0.5)
    assert world.verdicts() == []


def test_the_false_alarm_budget_holds_at_the_tolerable_rate():
    """With a budget loose enough to measure: at most one alarm in 100 lost packets."""
    rng = random.Random(1)
    test, alarms, losses = LossTest(1e-4, 1e-3, false_alarm=0.01, events=1), 0, 50_000
    for _ in range(losses):
        test.observe(int(rng.expovariate(1e-4)), 0)
        test.observe(1, 1)
        if test.alarm:
            alarms += 1
            test.acquit()
    assert 0 < alarms <= losses / 100


def test_a_marked_packet_does_not_pass_for_a_smart_switch():
    world = World()
    world.links[0].smart = False
    world.links[0].host[RX][0] += 1
    world.run(1)
    assert (world.state(), world.core.own.in_use) == ("unknown", (0, 1))
