"""One picture of the cluster, from what each rank hears from its own agent."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from railguard.collective.cluster import Host, Rail
from railguard.common.verdict import State


@dataclass(frozen=True)
class Card:
    """What a rank knows of its host."""

    host: str
    rails: tuple[Rail, ...]
    addresses: Mapping[str, str]  # by rail
    management: str | None = None  # its address off the rails, if it has one
    watched: bool = False  # its agent is running
    steers: bool = False
    hearsay: Mapping[str, State] = field(default_factory=dict)  # faults of peers' rails

    @property
    def identity(self) -> tuple[str, ...]:
        """Hosts with no agent may share a name, but not their addresses too."""
        return self.host, *sorted(self.addresses.values())

    @staticmethod
    def from_json(data: Mapping[str, Any]) -> "Card":
        parts: dict[str, Any] = {
            "rails": tuple(map(Rail.from_status, data["rails"])),
            "hearsay": {rail: State(state) for rail, state in data["hearsay"].items()},
        }
        return Card(**{**data, **parts})


class View:
    """Hosts are numbered in the order of their first ranks."""

    def __init__(self, cards: Sequence[Card]) -> None:
        numbers: dict[tuple[str, ...], int] = {}
        self.host_of = [numbers.setdefault(card.identity, len(numbers)) for card in cards]
        self._ranks = Counter(self.host_of)
        self._cards = dict(zip(self.host_of, cards, strict=True))
        taken = Counter(identity[0] for identity in numbers)
        self.names = [
            name if taken[name] == 1 else f"{name}#{number}"
            for (name, *_), number in numbers.items()
        ]

    def update(self, rank: int, card: Card) -> None:
        """A host's ranks hear the same agent, so the latest word is the best."""
        self._cards[self.host_of[rank]] = card

    def hosts(self, silent: Iterable[int] = ()) -> list[Host]:
        """Where most other agents find a fault that a host does not report, they are believed.

        Only if the host cannot speak for itself does that take its last rail. `silent` has the
        ranks that have stopped answering.
        """
        mute = {self.host_of[rank] for rank in silent}
        witnesses = [
            card for host, card in self._cards.items() if card.watched and host not in mute
        ]
        votes = Counter(item for card in witnesses for item in card.hearsay.items())
        hosts = []
        for number, card in self._cards.items():
            speaks = card.watched and number not in mute
            majority = (len(witnesses) - speaks) // 2 + 1
            told = Host(self.names[number], card.rails, self._ranks[number])
            heard = replace(told, rails=tuple(_accused(card, votes, majority)))
            hosts.append(heard if heard.usable or not speaks else told)
        return hosts

    @property
    def must_detour(self) -> bool:
        """Whether lanes that cross between rails should take the management network instead.

        Gloo does not bind the sockets that it dials from, so they leave by the rail of their
        destination, which on a crossing lane may be dead. Only steering rescues them.
        """
        cards = self._cards.values()
        return all(card.management for card in cards) and not all(card.steers for card in cards)


def _accused(card: Card, votes: Counter[tuple[str, State]], majority: int) -> Iterable[Rail]:
    for rail in card.rails:
        name = f"{card.host}/{rail.name}"
        down, degraded = votes[name, State.DOWN], votes[name, State.DEGRADED]
        if rail.state.is_fault or down + degraded < majority:
            yield rail
        else:
            yield replace(rail, state=State.DOWN if down > degraded else State.DEGRADED)
