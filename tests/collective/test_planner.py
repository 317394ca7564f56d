"""The planner, held against a linear program and against its own plans' arithmetic."""

import json
import random
from collections import Counter
from itertools import combinations, permutations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog

from railguard.collective.cluster import Host, Rail
from railguard.collective.plan import Plan
from railguard.collective.planner import ASSUMED_SPEED_MBIT, NoRailError, plan
from railguard.common.errors import UsageError
from railguard.common.verdict import State

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

DOWN = (State.DOWN, None)
LOSSY = (State.DEGRADED, 100)
HALF = (State.SUSPECT, 50)


def host(name, *rails, ranks=1):
    """A rail is a speed, or a state and a speed."""
    pairs = [rail if isinstance(rail, tuple) else (State.HEALTHY, rail) for rail in rails]
    return Host(name, tuple(Rail(f"rail{n}", *pair) for n, pair in enumerate(pairs)), ranks)


def cluster(count, rails, faults=None):
    """Rails run at 100 Mbit/s, but for `faults`, which are keyed by host and rail."""
    return [
        host(f"h{h}", *((faults or {}).get((h, r), 100) for r in range(rails)))
        for h in range(count)
    ]


@st.composite
def clusters(draw, most_hosts=8):
    count, rails = draw(st.integers(2, most_hosts)), draw(st.integers(1, 5))
    speeds = draw(
        st.sampled_from([[100], [50, 100], [25, 100, 400], [1, 30, 1000], range(10, 400)])
    )

    def one_host():
        numbers = draw(st.lists(st.integers(0, rails - 1), min_size=1, unique=True))
        states = [draw(st.sampled_from([State.HEALTHY] * 3 + list(State))) for _ in numbers]
        if set(states) == {State.DOWN}:
            states[0] = State.HEALTHY
        return tuple(
            Rail(f"rail{number}", state, draw(st.sampled_from(speeds)))
            for number, state in zip(numbers, states, strict=True)
        )

    hosts = []
    for number in range(count):
        copy = hosts and draw(st.integers(0, 3)) == 3
        hosts.append(Host(f"h{number}", hosts[-1].rails if copy else one_host()))
    return hosts


def speeds_of(hosts):
    return {(n, rail.name): rail.speed_mbit for n, each in enumerate(hosts) for rail in each.usable}


def busy_times(hosts, result):
    loads = Counter()
    for one, other in permutations(range(len(hosts)), 2):
        for lane, part in result.split(one, other):
            traffic = result.hosts[one].share + result.hosts[other].share
            loads[one, result.lanes[lane].rails[one]] += traffic * part
    speeds = speeds_of(hosts)
    return {link: load / speeds[link] for link, load in loads.items()}


def bus_mbit(hosts, time):
    return 2 * (len(hosts) - 1) / len(hosts) / time


def best_mbit(hosts, result):
    """Any shares, and any split of each pair's traffic. Only crossing lanes come from the plan."""
    speeds, pairs = speeds_of(hosts), list(combinations(range(len(hosts)), 2))
    links, routes = list(speeds), []
    for pair, (one, other) in enumerate(pairs):
        ways = [(name, name) for n, name in links if n == one and (other, name) in speeds] or [
            (lane.rails[one], lane.rails[other]) for lane in result.lanes if lane.crosses
        ]
        routes += [(pair, (one, here), (other, there)) for here, there in ways]

    # The variables are the Mbit/s that each host reduces, and then the flow on each route.
    size = len(hosts) + len(routes)
    carried, balance = np.zeros((len(links), size)), np.zeros((len(pairs), size))
    for pair, ends in enumerate(pairs):
        balance[pair, list(ends)] = -1
    for column, (pair, here, there) in enumerate(routes, len(hosts)):
        balance[pair, column] = 1
        carried[[links.index(here), links.index(there)], column] = 1
    goal = [-1] * len(hosts) + [0] * len(routes)
    solved = linprog(goal, carried, list(speeds.values()), balance, np.zeros(len(pairs)))
    assert solved.success
    return bus_mbit(hosts, -1 / solved.fun)


def shares(result):
    return [each.share for each in result.hosts]


@given(clusters())
def test_a_plan_is_within_one_percent_of_the_linear_program(hosts):
    result = plan(hosts)
    best = best_mbit(hosts, result)
    assert 0.99 * best <= result.predicted_mbit <= best * (1 + 1e-6)
    assert best <= result.bound_mbit * (1 + 1e-6)


@settings(max_examples=100)
@given(clusters(most_hosts=12))
def test_a_plan_is_whole_and_predicts_its_own_time(hosts):
    result = plan(hosts)
    assert min(shares(result)) >= 0
    assert sum(shares(result)) == pytest.approx(1)
    for number, (each, part) in enumerate(zip(hosts, result.hosts, strict=True)):
        usable = {rail.name for rail in each.usable}
        assert set(part.weights) == {lane.rails[number] for lane in result.lanes} - {None}
        assert set(part.weights) <= usable
        assert min(part.weights.values()) > 0
        assert sum(part.weights.values()) == pytest.approx(1)
        assert result.express.rails[number] in usable
    for one, other in combinations(range(len(hosts)), 2):
        assert sum(part for _, part in result.split(one, other)) == pytest.approx(1)
    time = max(busy_times(hosts, result).values())
    assert result.predicted_mbit == pytest.approx(bus_mbit(hosts, time), rel=1e-9)
    assert result.predicted_mbit <= min(result.bound_mbit, result.fault_free_mbit)
    assert result.ring_mbit <= result.bound_mbit
    assert Plan.from_json(json.loads(json.dumps(result.as_json()))) == result == plan(hosts)


@pytest.mark.parametrize(("count", "rails"), [(2, 1), (3, 3), (7, 5), (49, 7), (1024, 8)])
def test_equal_hosts_get_an_exactly_even_plan(count, rails):
    result = plan(cluster(count, rails))
    assert set(shares(result)) == {1 / count}
    assert {weight for each in result.hosts for weight in each.weights.values()} == {1 / rails}
    figures = result.predicted_mbit, result.ring_mbit, result.bound_mbit, result.fault_free_mbit
    assert set(figures) == {100 * rails}


@pytest.mark.parametrize(
    ("count", "rails", "fault", "kept", "ring"),
    [
        (8, 2, DOWN, 0.875, 0.5),
        (4, 4, DOWN, 0.9375, 0.75),
        (4, 2, HALF, 0.9375, 0.75),
        (8, 2, LOSSY, 0.875, 0.5),
        (2, 2, DOWN, 0.5, 0.5),
    ],
)
def test_one_weak_rail_costs_what_the_bound_says(count, rails, fault, kept, ring):
    result = plan(cluster(count, rails, {(0, 0): fault}))
    assert result.fault_free_mbit == 100 * rails
    assert result.bound_mbit == pytest.approx(kept * 100 * rails)
    assert result.ring_mbit == ring * 100 * rails
    assert result.predicted_mbit == pytest.approx(result.bound_mbit, rel=0.002)
    assert ("rail0" in result.hosts[0].weights) == (fault == HALF)
    assert result.express.rails == ("rail1",) * count


def test_hosts_that_lost_half_of_their_bandwidth_own_nothing():
    result = plan(cluster(8, 2, {(0, 0): DOWN, (5, 0): DOWN}))
    assert shares(result) == [0, *[pytest.approx(1 / 6)] * 4, 0, *[pytest.approx(1 / 6)] * 2]


def test_a_host_that_would_crowd_the_bottleneck_owns_exactly_nothing():
    # h0 is faster in all than h2 to h4, but reaches them only by its slow rail.
    hosts = [host("h0", 50, 400), host("h1", 400, 400), *(host(f"h{n}", 400) for n in (2, 3, 4))]
    result = plan(hosts)
    assert result.hosts[0].share == 0
    assert result.predicted_mbit == pytest.approx(best_mbit(hosts, result), rel=0.005)


def test_links_that_are_not_the_bottleneck_are_evened_out_too():
    hosts = cluster(6, 3, {(0, 0): DOWN, (0, 1): DOWN, (1, 0): HALF})
    times = busy_times(hosts, plan(hosts))
    assert times.pop((0, "rail2")) == pytest.approx(1 / 100)
    assert max(times.values()) == pytest.approx(min(times.values()), rel=0.01)


def test_traffic_follows_the_speeds_of_unequal_rails():
    result = plan([host(f"h{n}", 100, 400) for n in range(4)])
    assert dict(result.split(0, 1)) == pytest.approx({0: 0.2, 1: 0.8})
    assert result.predicted_mbit == 500
    assert result.express.rails == ("rail1",) * 4


def test_a_lossy_rail_is_used_when_it_is_the_last():
    result = plan(cluster(3, 2, {(0, 0): DOWN, (0, 1): LOSSY}))
    assert result.hosts[0].weights == {"rail1": 1}


def test_ranks_are_carried_and_change_nothing_on_the_network():
    single = plan([host("a", 100, DOWN), host("b", 100, 100), host("c", 100, 100)])
    many = plan([host("a", 100, DOWN, ranks=8), host("b", 100, 100, ranks=2), host("c", 100, 100)])
    assert [each.ranks for each in many.hosts] == [8, 2, 1]
    assert (shares(many), many.predicted_mbit) == (shares(single), single.predicted_mbit)


def test_only_hosts_with_no_rail_in_common_cross_and_they_use_all_their_rails():
    result = plan(cluster(4, 4, {(0, 0): DOWN, (0, 1): DOWN, (1, 2): DOWN, (1, 3): DOWN}))
    assert [result.lanes[lane].rails for lane, _ in result.split(0, 1)] == [
        ("rail2", "rail0", None, None),
        ("rail3", "rail1", None, None),
    ]
    assert [result.lanes[lane].name for lane, _ in result.split(0, 2)] == ["rail2", "rail3"]
    assert result.express.crosses
    assert result.express.rails == ("rail2", "rail0", "rail0", "rail0")


def test_two_hosts_on_different_rails_still_talk():
    result = plan(cluster(2, 2, {(0, 0): DOWN, (1, 1): DOWN}))
    assert [(lane.rails, lane.crosses) for lane in result.lanes] == [(("rail1", "rail0"), True)]
    assert (shares(result), result.predicted_mbit) == ([0.5, 0.5], 100)


def test_small_messages_prefer_a_healthy_rail_to_a_fast_one():
    result = plan([host("a", (State.SUSPECT, 400), 100, 100), host("b", 400, 100, 100)])
    assert (result.express.rails, result.express.crosses) == (("rail1", "rail1"), False)


def test_one_host_needs_no_lane():
    result = plan([host("a", DOWN, 100, ranks=4)])
    assert (shares(result), result.lanes, result.express.rails) == ([1], (), ("rail1",))
    assert result.predicted_mbit is result.bound_mbit is None
    assert Plan.from_json(json.loads(json.dumps(result.as_json()))) == result


def test_an_unknown_speed_is_the_fastest_of_its_name_or_else_of_all():
    guessed = plan([host("a", None, 400, None), host("b", 100, 400, None)])
    assert guessed.predicted_mbit == 100 + 400 + 400
    assert plan([host("a", None), host("b", None)]).predicted_mbit == ASSUMED_SPEED_MBIT


def test_a_large_cluster_with_scattered_faults_reaches_the_bound():
    rng = random.Random(1)
    faults = {(rng.randrange(1024), rng.randrange(8)): rng.choice([DOWN, HALF]) for _ in range(51)}
    result = plan(cluster(1024, 8, faults))
    lost = sum(100 if fault == DOWN else 50 for fault in faults.values())
    assert result.predicted_mbit == pytest.approx(800 - lost / 1024, rel=0.002)


def test_speeds_that_differ_a_millionfold_are_planned_for():
    rng = random.Random(3)
    for _ in range(20):
        speeds = [1, 1000, 10**6, 10**8]
        hosts = [host(f"h{n}", *rng.choices(speeds, k=3)) for n in range(5)]
        result = plan(hosts)
        time = max(busy_times(hosts, result).values())
        assert result.predicted_mbit == pytest.approx(bus_mbit(hosts, time), rel=1e-9)


def test_many_different_hosts_are_predicted_rightly():
    rng = random.Random(2)
    hosts = [
        host(f"h{n}", *rng.sample([DOWN, rng.randint(100, 400), rng.choice([DOWN, 200])], 3))
        for n in range(300)
    ]
    result = plan(hosts)
    time = max(busy_times(hosts, result).values())
    assert result.predicted_mbit == pytest.approx(bus_mbit(hosts, time), rel=1e-9)
    assert result.predicted_mbit >= 0.99 * result.bound_mbit


def test_hosts_with_no_rail_left_are_named():
    hosts = [*cluster(3, 2, {(1, 0): DOWN, (1, 1): DOWN}), host("bare")]
    with pytest.raises(NoRailError, match="no rail is left on h1, bare;") as raised:
        plan(hosts)
    assert raised.value.hosts == ("h1", "bare")


@pytest.mark.parametrize(
    ("hosts", "message"),
    [
        ([], "no hosts"),
        ([host("a", 100), host("a", 100)], "more than one host is named a"),
        ([Host("a", (Rail("x"), Rail("x")))], "a has more than one rail named x"),
        ([host("a", 100), host("b", 100, 0)], "b/rail1: a speed of 0"),
        ([host("a", -1)], "a/rail0: a speed of -1"),
    ],
)
def test_a_senseless_cluster_is_refused(hosts, message):
    with pytest.raises(UsageError, match=message):
        plan(hosts)
