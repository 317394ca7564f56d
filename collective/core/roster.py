"""Which ranks share a host, and the tree that small messages climb."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

FAN_OUT = 8

Party = Mapping[int, tuple[int, ...]]  # ranks by host, both in rising order


class Branch(NamedTuple):
    parent: int | None
    children: tuple[int, ...]


class Roster:
    """It never changes in a group's life, so neither does the order of any reduction."""

    def __init__(self, host_of: Sequence[int]) -> None:
        self.host_of = tuple(host_of)
        self.everyone = self.party(range(len(host_of)))

    def party(self, ranks: Iterable[int]) -> Party:
        by_host: dict[int, list[int]] = {}
        for rank in ranks:
            by_host.setdefault(self.host_of[rank], []).append(rank)
        return {host: tuple(by_host[host]) for host in sorted(by_host)}

    def branch(self, rank: int) -> Branch:
        """Each host's ranks hang from its first, and those form a tree of their own."""
        host = self.host_of[rank]
        first, *others = self.everyone[host]
        if rank != first:
            return Branch(first, ())
        below = range(FAN_OUT * host + 1, min(FAN_OUT * (host + 1) + 1, len(self.everyone)))
        parent = self.everyone[(host - 1) // FAN_OUT][0] if host else None
        return Branch(parent, (*others, *(self.everyone[each][0] for each in below)))
