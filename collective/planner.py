"""The planner: from each host's rails to a plan for all-reduce. Pure, and free of torch.

Work is done once for each kind of host, so a large cluster with few faults is quick to plan.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from operator import itemgetter

import numpy as np

from railguard.collective.balance import balance
from railguard.collective.cluster import Host, Rail
from railguard.collective.errors import listing, no_rail_left
from railguard.collective.lanes import Kind, bulk_lanes, express_lane
from railguard.collective.network import Indices, Network, least_time
from railguard.collective.plan import HostPlan, Lane, Plan
from railguard.common.errors import RailguardError, UsageError
from railguard.common.verdict import State

# Taken for every rail when no rail's speed is known. Shares and weights do not depend on it.
ASSUMED_SPEED_MBIT = 100_000


class NoRailError(RailguardError):
    """Some hosts have no rail left. `hosts` names all of them."""

    def __init__(self, message: str, hosts: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.hosts = tuple(hosts)


def plan(hosts: Sequence[Host]) -> Plan:
    """Raises NoRailError, or UsageError if the hosts make no sense as a cluster."""
    samples, numbers = _group(hosts)
    _check(hosts, samples, numbers)
    counts = list(Counter(numbers).values())
    fastest = _fastest(samples)
    kinds = [
        _kind(count, host.usable, fastest) for count, host in zip(counts, samples, strict=True)
    ]
    express = express_lane(kinds)
    if len(hosts) == 1:
        speeds = kinds[0].speeds_mbit
        by_speed = {name: speed / sum(speeds.values()) for name, speed in speeds.items()}
        alone = HostPlan(hosts[0].name, 1.0, by_speed, hosts[0].ranks)
        return Plan((alone,), (), express, None, None, None, None)

    lanes = bulk_lanes(kinds, fastest)
    shares, weights, time = _solve(kinds, lanes)
    fault_free_time = time
    if any(rail.state.is_trouble for host in samples for rail in host.rails):
        repaired = _repaired(samples, counts, fastest)
        fault_free_time = min(time, _solve(repaired, bulk_lanes(repaired, fastest))[2])
    capacities = np.array([sum(kind.speeds_mbit.values()) for kind in kinds], float)
    bound_time = least_time(np.array(counts, float), capacities)
    for_hosts = itemgetter(*numbers)
    return Plan(
        hosts=tuple(
            HostPlan(host.name, shares[number], weights[number], host.ranks)
            for host, number in zip(hosts, numbers, strict=True)
        ),
        lanes=tuple(replace(lane, rails=for_hosts(lane.rails)) for lane in lanes),
        express=replace(express, rails=for_hosts(express.rails)),
        predicted_mbit=_bus_mbit(len(hosts), time),
        ring_mbit=float(capacities.min()),
        bound_mbit=_bus_mbit(len(hosts), min(time, bound_time)),  # rounding may swap equal times
        fault_free_mbit=_bus_mbit(len(hosts), fault_free_time),
    )


def _bus_mbit(hosts: int, time: float) -> float:
    """As nccl-tests reckons it, less the noise of rounding."""
    return float(f"{2 * (hosts - 1) / hosts / time:.12g}")


def _group(hosts: Sequence[Host]) -> tuple[list[Host], list[int]]:
    """The first host of each kind, and the number of every host's kind."""
    seen: dict[tuple[object, ...], int] = {}
    samples: list[Host] = []
    numbers: list[int] = []
    before, number = None, 0
    # The hottest loop: a flat list compares faster than rails do, and neighbours seldom differ.
    for host in hosts:
        fields: list[object] = []
        for rail in host.rails:
            fields.append(rail.name)
            fields.append(rail.state)
            fields.append(rail.speed_mbit)
        if fields != before:
            before, number = fields, seen.setdefault(tuple(fields), len(seen))
            if number == len(samples):
                samples.append(host)
        numbers.append(number)
    return samples, numbers


def _check(hosts: Sequence[Host], samples: Sequence[Host], numbers: Sequence[int]) -> None:
    if not hosts:
        raise UsageError("there are no hosts to plan for")
    if twice := _repeated([host.name for host in hosts]):
        raise UsageError(f"more than one host is named {listing(twice)}; names must differ")
    for host in samples:
        if twice := _repeated([rail.name for rail in host.rails]):
            raise UsageError(f"{host.name} has more than one rail named {listing(twice)}")
        for rail in host.rails:
            if rail.speed_mbit is not None and not 0 < rail.speed_mbit < float("inf"):
                raise UsageError(
                    f"{host.name}/{rail.name}: a speed of {rail.speed_mbit} Mbit/s is not possible;"
                    " give one above zero, or none"
                )
    if cut := {number for number, host in enumerate(samples) if not host.usable}:
        names = [host.name for host, number in zip(hosts, numbers, strict=True) if number in cut]
        raise NoRailError(
            f"{no_rail_left(names)}; repair a link, or run without"
            f" {'that host' if len(names) == 1 else 'those hosts'}",
            names,
        )


def _repeated(names: Sequence[str]) -> list[str]:
    if len(set(names)) == len(names):
        return []
    return [name for name, count in Counter(names).items() if count > 1]


def _fastest(hosts: Sequence[Host]) -> dict[str, int]:
    """For each rail name, the speed to assume where none is known."""
    known: dict[str, int] = {}
    for host in hosts:
        for rail in host.rails:
            known[rail.name] = max(known.get(rail.name, 0), rail.speed_mbit or 0)
    otherwise = max(known.values()) or ASSUMED_SPEED_MBIT
    return {name: speed or otherwise for name, speed in known.items()}


def _kind(count: int, rails: Sequence[Rail], fastest: dict[str, int]) -> Kind:
    speeds = {rail.name: rail.speed_mbit or fastest[rail.name] for rail in rails}
    return Kind(count, speeds, {rail.name: rail.state for rail in rails})


def _repaired(
    samples: Sequence[Host], counts: Sequence[int], fastest: dict[str, int]
) -> list[Kind]:
    merged: Counter[tuple[tuple[str, int], ...]] = Counter()
    for host, count in zip(samples, counts, strict=True):
        speeds = tuple(
            (rail.name, (None if rail.state.is_trouble else rail.speed_mbit) or fastest[rail.name])
            for rail in host.rails
        )
        merged[speeds] += count
    return [
        Kind(count, dict(speeds), {name: State.HEALTHY for name, _ in speeds})
        for speeds, count in merged.items()
    ]


def _solve(
    kinds: Sequence[Kind], lanes: Sequence[Lane]
) -> tuple[list[float], list[dict[str, float]], float]:
    """Each kind's share and weights, and the time. A rail that is in no lane gets no weight."""
    links: list[dict[str, int]] = []
    speeds: list[int] = []
    for number, kind in enumerate(kinds):
        joined = {lane.rails[number] for lane in lanes}
        names = [name for name in kind.speeds_mbit if name in joined]
        links.append({name: link for link, name in enumerate(names, len(speeds))})
        speeds += map(kind.speeds_mbit.__getitem__, names)

    def table(crosses: bool) -> Indices:
        columns = [lane.rails for lane in lanes if lane.crosses == crosses]
        rows = [
            [len(speeds) if (name := rails[number]) is None else own[name] for rails in columns]
            for number, own in enumerate(links)
        ]
        return np.array(rows, np.intp)

    network = Network(
        counts=np.array([kind.count for kind in kinds], float),
        kind_of=np.repeat(np.arange(len(kinds)), list(map(len, links))),
        speeds=np.array(speeds, float),
        straight=table(crosses=False),
        crossing=table(crosses=True),
    )
    division = balance(network)
    by_link = division.weights.tolist()
    weights = [{name: by_link[link] for name, link in own.items()} for own in links]
    return division.shares.tolist(), weights, division.time
