"""Every rank's schedule, run together on symbols instead of tensors."""

from collections import Counter, defaultdict, deque

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from railguard.collective import Host, Rail, State, make_plan
from railguard.collective.core.roster import Roster
from railguard.collective.core.schedule import Kind, Scheduler, Shape, Stage

ITEMSIZE = 1 << 14  # so that a few elements make many rounds and fragments

rails = st.tuples(st.sampled_from([State.HEALTHY, State.DOWN]), st.sampled_from([50, 100]))
host_rails = st.lists(rails, min_size=3, max_size=3).filter(
    lambda each: any(state == State.HEALTHY for state, _ in each)
)


@st.composite
def clusters(draw):
    """Ranks are dealt to hosts in any order."""
    dealt = draw(st.lists(st.integers(0, 4), min_size=1, max_size=8))
    host_of = [list(dict.fromkeys(dealt)).index(each) for each in dealt]
    hosts = [
        Host(f"h{number}", tuple(Rail(f"r{n}", *each) for n, each in enumerate(draw(host_rails))))
        for number in range(max(host_of) + 1)
    ]
    return Roster(host_of), make_plan(hosts)


def simulate(roster, plan, shapes, start=0):
    """Returns what each rank wrote, and the elements that each sent, by rank, rank and lane.

    An element is (rank, input, index), and a sum is the list of its terms. As in Gloo, messages
    match in order. A rank does its tasks in the pipeline's order, and stops while one must wait.
    """
    wires, sent = defaultdict(deque), Counter()
    written = [{} for _ in shapes]

    def program(rank):
        scheduler = Scheduler(roster, plan, rank)
        rounds = list(scheduler.rounds(shapes[rank], start))
        for step in range(len(rounds) + scheduler.lags[-1]):
            for stage, lag in zip(Stage, scheduler.lags, strict=True):
                for task in rounds[step - lag].tasks if 0 <= step - lag < len(rounds) else ():
                    if task.stage == stage:
                        yield from do(rank, task)

    def do(rank, task):
        piece, parts = task.piece, []
        span = range(piece.start, piece.stop)
        for hop in task.sources:
            if hop is None:
                parts.append([(rank, piece.input, index) for index in span])
                continue
            while not wires[hop.rank, rank, hop.stage]:
                yield False
            fragments, value = wires[hop.rank, rank, hop.stage].popleft()
            assert (fragments, len(value)) == (hop.fragments, len(span))
            parts.append(value)
        value = parts[0] if len(parts) == 1 else [list(each) for each in zip(*parts, strict=True)]
        for index, element in zip(span, value, strict=True) if task.keeps else ():
            assert (piece.output, index) not in written[rank]
            written[rank][piece.output, index] = element
        for hop in task.sends:
            wires[rank, hop.rank, hop.stage].append((hop.fragments, value))
            covered = [index for each in hop.fragments for index in range(each.start, each.stop)]
            assert covered == list(range(len(span) * (hop.rank != rank)))
            for lane, first, stop in hop.fragments:
                sent[rank, hop.rank, lane] += stop - first
        yield True

    programs = {rank: program(rank) for rank in range(len(shapes))}
    while programs:
        steps = {rank: next(each, None) for rank, each in programs.items()}
        assert any(step is not False for step in steps.values()), "deadlock"
        programs = {rank: each for rank, each in programs.items() if steps[rank] is not None}
    assert not any(wires.values())
    return written, sent


def in_fixed_order(roster, source, index):
    def total(terms):
        return terms[0] if len(terms) == 1 else terms

    hosts = roster.everyone.values()
    return total([total([(rank, source, index) for rank in ranks]) for ranks in hosts])


@settings(max_examples=150)
@given(clusters(), st.sampled_from(Kind), st.integers(0, 90), st.integers(0, 30), st.data())
def test_any_plan_from_any_element_gives_the_same_sums_in_the_same_order(
    cluster, kind, length, start, data
):
    roster, plan = cluster
    ranks = range(len(roster.host_of))
    root = data.draw(st.sampled_from(ranks))
    span = range(start, length)

    def between(sender, receiver):
        return (length * (sender + 2 * receiver + root)) % 61

    def shape(rank):
        if kind != Kind.EXCHANGE:
            return Shape(kind, ITEMSIZE, length, root)
        sends = {other: between(rank, other) for other in ranks}
        return Shape(kind, ITEMSIZE, 0, 0, sends, {other: between(other, rank) for other in ranks})

    def expected(rank):
        match kind:
            case Kind.ALL_REDUCE | Kind.REDUCE if kind == Kind.ALL_REDUCE or rank == root:
                return {(0, index): in_fixed_order(roster, 0, index) for index in span}
            case Kind.REDUCE_SCATTER:
                return {(0, index): in_fixed_order(roster, rank, index) for index in span}
            case Kind.BROADCAST if rank != root:
                return {(0, index): (root, 0, index) for index in span}
            case Kind.ALL_GATHER:
                return {(other, index): (other, 0, index) for other in ranks for index in span}
            case Kind.EXCHANGE:
                return {
                    (other, index): (other, rank, index)
                    for other in ranks
                    for index in range(start, between(other, rank))
                }
        return {}

    written, sent = simulate(roster, plan, list(map(shape, ranks)), start)
    assert written == list(map(expected, ranks))
    lanes = (*plan.lanes, plan.express)
    for sender, receiver, lane in sent:
        assert all(lanes[lane].rails[roster.host_of[rank]] for rank in (sender, receiver))


def busiest_rail(roster, plan, shape):
    """In tensors, whichever way."""
    _, sent = simulate(roster, plan, [shape] * len(roster.host_of))
    loads = Counter()
    for (sender, receiver, lane), count in sent.items():
        if (near := roster.host_of[sender]) != (far := roster.host_of[receiver]):
            loads.update({("tx", near, lane): count, ("rx", far, lane): count})
    return max(loads.values()) / shape.length


def one_rail_lost(hosts, rails, per_host):
    def host(number):
        states = [
            State.DOWN if (number, rail) == (1, 0) else State.HEALTHY for rail in range(rails)
        ]
        return Host(f"h{number}", tuple(Rail(f"r{n}", each, 50) for n, each in enumerate(states)))

    roster = Roster([number for number in range(hosts) for _ in range(per_host)])
    return roster, make_plan(list(map(host, range(hosts))))


@pytest.mark.parametrize("shape", [(8, 2, 1), (4, 4, 1), (4, 4, 2), (2, 8, 1)])
def test_the_rails_carry_what_the_plan_predicts(shape):
    roster, plan = one_rail_lost(*shape)
    load = busiest_rail(roster, plan, Shape(Kind.ALL_REDUCE, ITEMSIZE, 6000))
    assert 2 * (1 - 1 / shape[0]) * 50 / load == pytest.approx(plan.predicted_mbit, rel=0.02)


@pytest.mark.parametrize("kind", [Kind.BROADCAST, Kind.REDUCE])
def test_no_host_moves_more_than_one_tensor_for_a_root(kind):
    roster, plan = one_rail_lost(6, 2, 2)
    assert busiest_rail(roster, plan, Shape(kind, ITEMSIZE, 2000, root=5)) <= 1


@given(st.lists(st.integers(0, 90), min_size=1, max_size=120))
def test_the_tree_reaches_every_rank_once(dealt):
    roster = Roster([list(dict.fromkeys(dealt)).index(each) for each in dealt])
    reached = [0]
    for rank in reached:
        children = roster.branch(rank).children
        assert all(roster.branch(child).parent == rank for child in children)
        reached += children
    assert roster.branch(0).parent is None
    assert sorted(reached) == list(range(len(dealt)))
