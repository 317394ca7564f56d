"""Which NICs are connected to which: a plan's lanes, and the way of small messages.

Hosts with the same rails are one kind, and are treated alike. Each lane here names a rail for every
kind, not for every host.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_

from railguard.collective.plan import Lane
from railguard.common.verdict import State


@dataclass(frozen=True)
class Kind:
    """So many hosts with these usable rails, by name."""

    count: int
    speeds_mbit: dict[str, int]
    states: dict[str, State]


def bulk_lanes(kinds: Sequence[Kind], names: Iterable[str]) -> list[Lane]:
    """Every two hosts are joined by at least one of these. They come in the order of `names`."""
    users: Counter[str] = Counter()
    for kind in kinds:
        for name in kind.speeds_mbit:
            users[name] += kind.count
    straight = [
        Lane(name, tuple(name if name in kind.speeds_mbit else None for kind in kinds))
        for name in names
        if users[name] > 1
    ]
    return straight + _crossing_lanes(kinds)


def _crossing_lanes(kinds: Sequence[Kind]) -> list[Lane]:
    """A host that shares no rail with some other offers each of its rails in turn."""
    holders: Counter[str] = Counter()  # a bit for each kind
    for number, kind in enumerate(kinds):
        for name in kind.speeds_mbit:
            holders[name] |= 1 << number
    everyone = (1 << len(kinds)) - 1
    offers = [
        []
        if reduce(or_, map(holders.__getitem__, kind.speeds_mbit)) == everyone
        # The fastest come first, and so come again where another host has more rails.
        else sorted(kind.speeds_mbit, key=kind.speeds_mbit.__getitem__, reverse=True)
        for kind in kinds
    ]
    return [
        Lane(
            f"crossing:{turn}",
            tuple(rails[turn % len(rails)] if rails else None for rails in offers),
            crosses=True,
        )
        for turn in range(max(map(len, offers)))
    ]


def express_lane(kinds: Sequence[Kind]) -> Lane:
    """The most trusted rail that all hosts have, then the fastest, then the first."""
    common = [name for name in kinds[0].states if all(name in kind.states for kind in kinds)]
    if common:
        return Lane("express", (_best(common, kinds),) * len(kinds))
    return Lane("express", tuple(_best(list(kind.states), [kind]) for kind in kinds), crosses=True)


def _best(names: Sequence[str], kinds: Sequence[Kind]) -> str:
    return min(
        names,
        key=lambda name: (
            max(state.severity for state in {kind.states[name] for kind in kinds}),
            -min(kind.speeds_mbit[name] for kind in kinds),
        ),
    )
