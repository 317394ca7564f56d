"""The policies on made-up readings. tests/simulation/test_flows.py runs them on queues."""

import gc
import random
import tracemalloc
from dataclasses import dataclass

import pytest

from railguard.agent.core.rerouting.policies import POLICIES
from railguard.agent.core.rerouting.policy import (
    Diagnosis,
    Flow,
    Look,
    Move,
    Pair,
    Path,
    Signal,
    Trouble,
    Tuning,
)
from railguard.common.units import MBIT, MILLISECOND, SECOND

MS = MILLISECOND


@dataclass
class Spine:
    delay_ns: int = 0
    others: float = 0.0  # what other hosts send over it, in Mbit/s
    mbit: float = 100.0
    warned: bool = False
    answers: bool = True
    marks: bool = False


class Bench:
    """One rail. Each path is probed every millisecond, and at once on a Look."""

    def __init__(self, flows, spines=3, policy="room", smart=True, seed=0, signals=Signal):
        self.policy = POLICIES[policy](Tuning(frozenset(signals)), random.Random(seed).random)
        self.flows = {key: Flow(0, via, mbit * MBIT) for key, (via, mbit) in flows.items()}
        self.spines = [Spine() for _ in range(spines)]
        self.smart, self.now_ns = smart, SECOND
        self.cnps, self.receiver = False, None
        self.paths = {}
        self.run(150)

    def run(self, milliseconds, kind=Move):
        """A flow is named by its pair's letter and its own digit."""
        advice = []
        for _ in range(milliseconds):
            self.now_ns += MS
            paths = [self._path(via) for via in range(len(self.spines))]
            pairs = {}
            for name, flow in self.flows.items():
                shown = flow._replace(key=int(name[1]), cnp_ns=self.now_ns * self.cnps)
                pair = pairs.setdefault(name[0], Pair(name[0], 0, [], paths, self.receiver))
                pair.flows.append(shown)
            for each in self.policy.advise(self.now_ns, list(pairs.values())):
                advice.append(each)
                if isinstance(each, Move):
                    name = f"{each.pair}{each.flow}"
                    self.flows[name] = self.flows[name]._replace(via=each.via, moved_ns=self.now_ns)
        return [each for each in advice if isinstance(each, kind)]

    def until_moved(self, most=100):
        return next(waited for waited in range(1, most) if self.run(1))

    def _path(self, via):
        spine, now_ns = self.spines[via], self.now_ns
        if spine.answers:
            ours = sum(flow.bits_per_s for flow in self.flows.values() if flow.via == via)
            load = min(spine.mbit * MBIT, ours + spine.others * MBIT)
            stamps = (spine.mbit * MBIT - load, load) if self.smart else (None, None)
            self.paths[via] = Path(via, now_ns, spine.delay_ns, 0, *stamps, now_ns * spine.marks)
        path = self.paths[via]
        return path._replace(overdue_ns=now_ns - path.measured_ns, warned_ns=int(spine.warned))


def lone(**options):
    return Bench({"a1": (0, 90)}, **options)


def test_a_calm_pair_gets_no_advice():
    assert lone().run(200, object) == []


def test_a_flow_goes_to_the_path_that_has_room_with_a_gap_of_the_delay_difference():
    bench = lone()
    bench.spines = [Spine(6 * MS, others=90), Spine(others=60), Spine(MS)]
    (move,) = bench.run(20)
    assert (move.via, move.reason) == (2, "delay")
    assert 5 * MS <= move.gap_ns <= 5.5 * MS
    assert 0 < move.patience_ns <= 4 * MS


def test_a_warned_flow_that_is_alone_does_not_wait_for_its_own_probe():
    for seed in range(10):
        bench = lone(seed=seed)
        bench.spines[0] = Spine(warned=True, answers=False)
        assert bench.until_moved() <= 3


def test_earlier_moves_do_not_delay_a_flow_that_has_been_alone_and_calm_since():
    for seed in range(10):
        bench = lone(seed=seed)
        for mbit in (100, 10, 10, 10):  # the first move is to no faster path, so its case lasts
            via = bench.flows["a1"].via
            bench.spines[via] = Spine(5 * MS, mbit=mbit, warned=True)
            assert bench.until_moved(500) <= 3
            bench.spines[via] = Spine()
            bench.run(600)


def test_hosts_that_share_a_path_wait_for_different_times():
    waits = set()
    for seed in range(20):
        bench = Bench({"a1": (0, 50)}, seed=seed)
        bench.spines[0] = Spine(5 * MS, others=50)
        waits.add(bench.until_moved())
    assert len(waits) >= 5
    assert max(waits) <= 20


def test_a_host_that_finds_the_room_taken_after_its_wait_stays():
    bench = Bench({"a1": (0, 50)}, spines=2)
    bench.spines[0] = Spine(5 * MS, others=50)
    assert bench.run(2) == []
    bench.spines[1].others = 50
    assert bench.run(200) == []


def test_a_path_that_does_not_answer_the_look_is_not_taken():
    bench = lone(spines=2)
    bench.spines = [Spine(5 * MS), Spine(answers=False)]
    assert bench.run(100) == []


@pytest.mark.parametrize("allowed", Signal)
@pytest.mark.parametrize("present", [Signal.CNP, Signal.ECN, Signal.BITMAP])
def test_only_an_allowed_signal_starts_a_move(allowed, present):
    bench = lone(signals=[allowed])
    bench.cnps = present is Signal.CNP
    bench.spines[0] = Spine(
        5 * MS, mbit=20, warned=present is Signal.BITMAP, marks=present is Signal.ECN
    )
    reasons = [move.reason for move in bench.run(30)]
    assert reasons == ([allowed] if allowed in (present, Signal.DELAY) else [])


@pytest.mark.parametrize("smart", [True, False])
def test_cnps_that_no_probe_bears_out_cost_only_probes(smart):
    bench = lone(smart=smart)
    bench.cnps = True
    advice = bench.run(1000, (Move, Diagnosis, Look))
    assert {type(each) for each in advice} == {Look}
    assert len(advice) <= 250


@pytest.mark.parametrize("smart", [True, False])
def test_one_late_probe_moves_nothing(smart):
    bench = lone(smart=smart)
    for _ in range(30):
        bench.spines[0].delay_ns = 9 * MS
        assert bench.run(1) == []
        bench.spines[0].delay_ns = 0
        assert bench.run(30, (Move, Diagnosis)) == []


def test_acknowledgements_are_left_alone():
    bench = Bench({"a1": (0, 2)})
    bench.spines[0] = Spine(9 * MS, others=98, warned=True)
    assert bench.run(1000, object) == []


def test_one_move_is_seen_through_before_the_host_makes_another_from_that_path():
    bench = Bench({"a1": (0, 30), "a2": (0, 45), "b1": (0, 20)})
    bench.spines[0] = Spine(5 * MS, mbit=60)
    bench.until_moved()
    assert bench.run(5) == []
    bench.spines[0].delay_ns = 0
    assert bench.run(200) == []
    assert sum(flow.via != 0 for flow in bench.flows.values()) == 1


def test_two_pairs_do_not_both_take_the_room_that_is_enough_for_one():
    for seed in range(5):
        bench = Bench({"a1": (0, 40), "b1": (1, 40)}, seed=seed)
        bench.spines = [Spine(5 * MS, mbit=35), Spine(5 * MS, mbit=35), Spine(others=40)]
        assert len(bench.run(100)) == 1


@pytest.mark.parametrize("smart", [True, False])
def test_congestion_that_follows_a_flow_does_not_keep_it_swinging(smart):
    bench, times_ns = lone(smart=smart, spines=2), []
    for _ in range(2000):
        for via, spine in enumerate(bench.spines):
            spine.delay_ns = 5 * MS * (via == bench.flows["a1"].via)
        times_ns += [bench.now_ns for _ in bench.run(10)]
    assert len(times_ns) == 1 if smart else 2 <= len(times_ns) <= 12  # stamps show it no faster
    assert sum(time_ns > 11 * SECOND for time_ns in times_ns) <= 2


def test_a_path_that_was_left_is_trusted_again_after_a_calm():
    bench = lone(smart=False, spines=2)
    for _ in range(6):
        spine = bench.spines[bench.flows["a1"].via]
        spine.delay_ns = 5 * MS
        assert bench.until_moved() <= 20
        spine.delay_ns = 0
        assert bench.run(700) == []


@pytest.mark.parametrize(("name", "moves"), [("a1", False), ("a2", True)])
def test_a_search_that_found_nothing_outlasts_a_pause_but_not_its_flows(name, moves):
    bench = lone(smart=False, spines=2)

    def suffer(turns):
        made = []
        for _ in range(turns):
            used = {flow.via for flow in bench.flows.values()}
            for via, spine in enumerate(bench.spines):
                spine.delay_ns = 5 * MS * (via in used)
            made += bench.run(10)
        return made

    assert len(suffer(300)) == 4
    bench.flows = {}
    bench.run(300)
    bench.flows = {name: Flow(0, 0, 90 * MBIT)}
    assert bool(suffer(50)) == moves


def test_a_moment_of_room_in_a_saturated_fabric_is_not_taken_but_lasting_room_is():
    bench = Bench({"a1": (0, 50)}, spines=2)
    bench.spines = [Spine(5 * MS, others=50), Spine(others=95)]
    assert bench.run(3000, (Move, Diagnosis)) == [Diagnosis("a", Trouble.SATURATED)]
    for _ in range(5):
        bench.spines[1].others = 0
        assert bench.run(200) == []
        bench.spines[1].others = 95
        assert bench.run(100) == []
    bench.spines[1].others = 0
    bench.until_moved(1500)
    bench.spines[0].delay_ns = 0
    assert bench.run(4000, (Move, Diagnosis)) == [Diagnosis("a", None)]


@pytest.mark.parametrize("by_bitmap", [True, False])
def test_incast_is_told_once_though_it_comes_and_goes(by_bitmap):
    bench, advice = lone(smart=by_bitmap), []
    for turn in range(60):
        deep = bench.cnps = turn % 2 == 0
        bench.receiver = deep if by_bitmap else None
        for via, spine in enumerate(bench.spines):
            paused = via == 0
            spine.delay_ns = deep * (12 * MS if paused else 0 if by_bitmap else 4 * MS)
        advice += bench.run(60, (Move, Diagnosis))
    assert advice == [Diagnosis("a", Trouble.INCAST)]


def test_a_burst_at_the_receiver_is_no_incast_and_delays_no_later_move():
    bench = lone()
    for _ in range(3):
        bench.receiver = True
        assert bench.run(100, object) == []
        bench.receiver = False
        assert bench.run(600, object) == []
    bench.spines[0] = Spine(5 * MS, mbit=20)
    assert bench.until_moved() <= 3


def test_a_path_that_another_host_has_just_taken_is_watched_first():
    bench = Bench({"a1": (0, 40)}, spines=2)
    bench.spines[0] = Spine(5 * MS, others=60)
    assert bench.run(2) == []
    bench.spines[1].others = 25
    assert bench.run(80) == []
    bench.until_moved(1000)


@pytest.mark.parametrize("smart", [True, False])
def test_new_flows_are_placed_apart_and_off_a_queue(smart):
    bench = Bench({}, spines=4, smart=smart)
    bench.spines[1] = Spine(5 * MS, others=100)
    bench.flows = {name: Flow(0, None, 30 * MBIT) for name in ("a1", "a2", "b1")}
    moves = bench.run(5)
    assert sorted(move.via for move in moves) == [0, 2, 3]
    assert {move.reason for move in moves} == {"placed"}


def test_many_new_flows_are_placed_evenly_over_a_few_calls():
    bench = Bench({}, spines=4, smart=False)
    bench.flows = {f"{pair}{flow}": Flow(0, None, 0.0) for pair in "abcd" for flow in range(10)}
    assert [len(bench.run(1)) for _ in range(4)] == [16, 16, 8, 0]
    vias = [flow.via for flow in bench.flows.values()]
    assert all(9 <= vias.count(via) <= 11 for via in range(4))


@pytest.mark.parametrize("name", POLICIES)
def test_memory_is_bounded_as_pairs_and_flows_come_and_go(name):
    policy = POLICIES[name](Tuning(), random.Random(0).random)

    def churn(steps):
        for step in steps:
            now_ns = step * 200 * MS
            paths = [Path(0, now_ns, 5 * MS), Path(1, now_ns, 0)]
            flows = [Flow(step, 0, 50 * MBIT, now_ns), Flow(-step, None, MBIT)]
            policy.advise(now_ns, [Pair(step, 0, flows, paths), Pair("same", 0, flows, paths)])
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        first, second = churn(range(1, 500)), churn(range(500, 1000))
    finally:
        tracemalloc.stop()
    assert second < 1.2 * first + 20_000


def test_the_baseline_swaps_once_within_two_samples_of_a_drop():
    for seed in range(10):
        bench = lone(policy="throughput", seed=seed)
        bench.spines[0].delay_ns = 9 * MS
        assert bench.run(300) == []
        bench.flows["a1"] = bench.flows["a1"]._replace(bits_per_s=20 * MBIT)
        bench.until_moved(200)
        assert bench.flows["a1"].via != 0
        assert bench.run(300) == []
