"""A large collective as one rank's rounds of work.

A round covers a range of elements, cut into pieces. Each piece has an owner, which reduces the
contributions and hands out the result. On each host one delegate speaks for all the ranks there,
so a piece crosses a host's NICs once each way however many ranks it has.

The plan decides who owns an element and which lane carries it, never the order of its sum: that
is by rank within a host, and then by host. So a result has the same bits under every plan, and an
operation can stop at any element and go on under another.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto
from itertools import accumulate, count
from typing import NamedTuple

from railguard.collective.core.roster import Party, Roster
from railguard.collective.core.striping import Fragment, Striper
from railguard.collective.plan import Plan
from railguard.common.units import MBIT

# A host with no share only sends at first and only receives at last, for about a round each.
ROUNDS = 64
LAG = 4  # rounds between sending something over the network and waiting for its answer
SHORTEST_MESSAGE_S = 0.001  # of a host's time on the wire; any shorter, and Python sets the pace
MESSAGE_BYTES = (32 << 10, 4 << 20)
SMALL_S = 100e-6  # of one rail's time on the wire
SMALL_BYTES = (1 << 10, 64 << 10)


def small_bytes(plan: Plan) -> int:
    """Up to this size a collective climbs the tree. A group keeps the figure of its first plan."""
    rails = max(len(host.weights) for host in plan.hosts)
    on_wire = (plan.fault_free_mbit or float("inf")) / rails * MBIT / 8 * SMALL_S
    return int(min(max(on_wire, SMALL_BYTES[0]), SMALL_BYTES[1]))


class Kind(Enum):
    ALL_REDUCE = auto()
    REDUCE = auto()
    BROADCAST = auto()
    REDUCE_SCATTER = auto()
    ALL_GATHER = auto()
    EXCHANGE = auto()  # from rank to rank: gather, scatter, all_to_all, send and recv


@dataclass(frozen=True)
class Shape:
    """Inputs and outputs are numbered by the rank that they are for or from, or else 0."""

    kind: Kind
    itemsize: int
    length: int = 0  # of each input
    root: int = 0
    sends: Mapping[int, int] = field(default_factory=dict)  # of an exchange: lengths by rank
    receives: Mapping[int, int] = field(default_factory=dict)


class Stage(IntEnum):
    CONTRIBUTE = 0
    COLLECT = 1  # by each host's delegate
    OWN = 2
    SPREAD = 3  # by each host's delegate
    DELIVER = 4


class Piece(NamedTuple):
    start: int
    stop: int
    contributors: Party
    owner: int
    receivers: Party
    input: int = 0
    output: int = 0


class Hop(NamedTuple):
    """A message to or from `rank`, for its receiver's `stage`. To oneself it has no fragments."""

    rank: int
    stage: Stage
    fragments: tuple[Fragment, ...]


class Task(NamedTuple):
    """Reduce the sources in order, keep the value if it is ours, and pass it on."""

    stage: Stage
    piece: Piece
    sources: tuple[Hop | None, ...]  # None: this rank's input
    keeps: bool
    sends: tuple[Hop, ...]


class Round(NamedTuple):
    stop: int
    tasks: list[Task]


class Scheduler:
    def __init__(self, roster: Roster, plan: Plan, rank: int) -> None:
        self._roster = roster
        self._plan = plan
        self._rank = rank
        self._host = roster.host_of[rank]
        self._alone = [roster.party([each]) for each in range(len(roster.host_of))]
        self._splits: dict[int, list[tuple[int, float]]] = {}
        least, most = MESSAGE_BYTES
        on_wire = (plan.fault_free_mbit or float("inf")) * MBIT / 8 * SHORTEST_MESSAGE_S
        self._least_bytes = int(min(max(on_wire, least), most))
        local = int(len(roster.everyone) < len(roster.host_of))
        self.lags = tuple(accumulate((0, local, LAG, LAG, local)))  # in rounds, by stage

    def rounds(self, shape: Shape, start: int) -> Iterator[Round]:
        """Ranks that begin at the same element agree on every message, and on its lanes."""
        lanes, peers = len(self._plan.lanes), len(self._plan.hosts) - 1
        # Whole messages cost least, and with enough peers they keep every lane busy.
        most = lanes if shape.kind == Kind.EXCHANGE else max(lanes // max(peers, 1), 1)
        striper = Striper(self._rank, self._split, self._least_bytes // shape.itemsize, most)
        owners = self._owners(shape)
        end = max((shape.length, *shape.sends.values(), *shape.receives.values()))
        step = self._step(shape, max(len(owners), 1))
        for first in count(start, step):
            if first >= end:
                return
            stop = min(first + step, end)
            striper.settling = stop == shape.length
            pieces = self._pieces(shape, owners, first, stop)
            tasks = [
                task
                for piece in pieces
                if piece.start < piece.stop
                for task in self._tasks(piece, striper)
            ]
            yield Round(stop, tasks)

    def _split(self, rank: int) -> list[tuple[int, float]]:
        """Ranks on one host take the express lane, whose number follows the others'."""
        host = self._roster.host_of[rank]
        if host not in self._splits:
            self._splits[host] = (
                [(len(self._plan.lanes), 1.0)]
                if host == self._host
                else self._plan.split(*sorted((self._host, host)))
            )
        return self._splits[host]

    def _step(self, shape: Shape, owners: int) -> int:
        if shape.kind == Kind.EXCHANGE:  # no rank knows the others' lengths
            size = 4 * self._least_bytes * max(len(self._plan.lanes), 1)
        else:
            size = max(shape.length * shape.itemsize // ROUNDS // owners, self._least_bytes)
        return owners * (min(size, MESSAGE_BYTES[1]) // shape.itemsize)

    def _owners(self, shape: Shape) -> list[tuple[int, float]]:
        """Each owner, and how far through a round its piece ends."""
        shares = dict(enumerate(host.share for host in self._plan.hosts))
        if shape.kind in (Kind.REDUCE, Kind.BROADCAST):
            if len(shares) <= 2:
                return [(shape.root, 1.0)]
            del shares[self._roster.host_of[shape.root]]  # it has the whole tensor to move
            if not any(shares.values()):
                shares = dict.fromkeys(shares, 1.0)
        elif shape.kind != Kind.ALL_REDUCE:
            return []
        everyone = self._roster.everyone
        parts = {
            rank: share / len(everyone[host])
            for host, share in shares.items()
            for rank in everyone[host]
            if share
        }
        ends = list(accumulate(parts.values()))
        return [(rank, end / ends[-1]) for rank, end in zip(parts, ends, strict=True)]

    def _pieces(
        self, shape: Shape, owners: list[tuple[int, float]], start: int, stop: int
    ) -> Iterator[Piece]:
        me, everyone, alone = self._rank, self._roster.everyone, self._alone
        contributors = receivers = everyone
        match shape.kind:
            case Kind.REDUCE_SCATTER:
                for rank, party in enumerate(alone):
                    yield Piece(start, stop, everyone, rank, party, input=rank)
            case Kind.ALL_GATHER:
                for rank, party in enumerate(alone):
                    yield Piece(start, stop, party, rank, everyone, output=rank)
            case Kind.EXCHANGE:
                for rank, length in shape.sends.items():
                    yield Piece(start, min(stop, length), alone[me], me, alone[rank], rank, me)
                for rank, length in shape.receives.items():
                    if rank != me:
                        yield Piece(
                            start, min(stop, length), alone[rank], rank, alone[me], me, rank
                        )
            case Kind.REDUCE:
                receivers = alone[shape.root]
            case Kind.BROADCAST:
                contributors, home = alone[shape.root], self._roster.host_of[shape.root]
                receivers = {host: ranks for host, ranks in everyone.items() if host != home}
                if beside := tuple(rank for rank in everyone[home] if rank != shape.root):
                    yield Piece(start, stop, contributors, shape.root, {home: beside})
        first = start
        for owner, end in owners:
            last = start + round(end * (stop - start))
            yield Piece(first, last, contributors, owner, receivers)
            first = last

    def _tasks(self, piece: Piece, striper: Striper) -> Iterator[Task]:
        me, owner, length = self._rank, piece.owner, piece.stop - piece.start
        slot = self._roster.everyone[self._roster.host_of[owner]].index(owner)

        def delegate(ranks: tuple[int, ...]) -> int:
            return ranks[slot % len(ranks)]

        def come(rank: int, stage: Stage) -> Hop:
            return Hop(rank, stage, striper.cut(rank, me, stage, length))

        def go(rank: int, stage: Stage) -> Hop:
            return Hop(rank, stage, striper.cut(me, rank, stage, length))

        if me in (near := piece.contributors.get(self._host, ())):
            if me != delegate(near):
                sends = (go(delegate(near), Stage.COLLECT),)
                yield Task(Stage.CONTRIBUTE, piece, (None,), False, sends)
            elif len(near) > 1:
                sources = tuple(None if each == me else come(each, Stage.COLLECT) for each in near)
                yield Task(Stage.COLLECT, piece, sources, False, (go(owner, Stage.OWN),))
            elif me != owner:
                yield Task(Stage.CONTRIBUTE, piece, (None,), False, (go(owner, Stage.OWN),))

        near = piece.receivers.get(self._host, ())
        if me == owner:
            sources = tuple(
                None if ranks == (me,) else come(delegate(ranks), Stage.OWN)
                for ranks in piece.contributors.values()
            )
            far = [delegate(ranks) for ranks in piece.receivers.values() if ranks is not near]
            targets = [go(rank, Stage.SPREAD) for rank in (*far, *near) if rank != me]
            yield Task(Stage.OWN, piece, sources, me in near, tuple(targets))
        elif me in near:
            if self._roster.host_of[owner] == self._host:
                yield Task(Stage.SPREAD, piece, (come(owner, Stage.SPREAD),), True, ())
            elif me == delegate(near):
                targets = [go(rank, Stage.DELIVER) for rank in near if rank != me]
                yield Task(Stage.SPREAD, piece, (come(owner, Stage.SPREAD),), True, tuple(targets))
            else:
                yield Task(Stage.DELIVER, piece, (come(delegate(near), Stage.DELIVER),), True, ())
