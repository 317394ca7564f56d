"""A plan: a share of each tensor for every host, and a weight for each of its rails.

A lane is a set of NICs, at most one on each host, that one Gloo group connects. Every rail in use
is a lane. Where two hosts have no such lane in common, further lanes cross between rails.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any


@dataclass(slots=True)  # a frozen one takes three times as long to make, for each of many hosts
class HostPlan:
    name: str
    share: float  # of each tensor, for this host to reduce; the hosts' shares add up to 1
    weights: Mapping[str, float]  # by rail, of those that it uses; they add up to 1
    ranks: int = 1


@dataclass(frozen=True)
class Lane:
    name: str
    rails: tuple[str | None, ...]  # the rail of each host, in the plan's order
    crosses: bool = False


@dataclass(frozen=True)
class Plan:
    hosts: tuple[HostPlan, ...]
    lanes: tuple[Lane, ...]
    express: Lane  # the way of small messages; it has a rail on every host
    # Bus bandwidth of a large all-reduce, in Mbit/s on the wire. None for a single host.
    predicted_mbit: float | None
    ring_mbit: float | None
    bound_mbit: float | None
    fault_free_mbit: float | None

    def split(self, one: int, other: int) -> list[tuple[int, float]]:
        """The lanes between two hosts, by number, with the part of their traffic for each.

        It goes by the product of the weights at the two ends, and is the same both ways.
        """
        near, far = self.hosts[one].weights, self.hosts[other].weights
        for crosses in (False, True):
            parts = [
                (number, near[here] * far[there])
                for number, lane in enumerate(self.lanes)
                if lane.crosses == crosses
                and (here := lane.rails[one]) is not None
                and (there := lane.rails[other]) is not None
            ]
            if parts:
                break
        total = sum(part for _, part in parts)
        return [(number, part / total) for number, part in parts]

    def as_json(self) -> dict[str, Any]:
        return asdict(self)

    @staticmethod
    def from_json(data: Mapping[str, Any]) -> "Plan":
        def lane(fields: Mapping[str, Any]) -> Lane:
            return Lane(fields["name"], tuple(fields["rails"]), fields["crosses"])

        parts: dict[str, Any] = {
            "hosts": tuple(HostPlan(**host) for host in data["hosts"]),
            "lanes": tuple(map(lane, data["lanes"])),
            "express": lane(data["express"]),
        }
        return Plan(**{**data, **parts})
