"""faultctl plan: how an all-reduce would be divided, and how fast it would run.

`railguard.collective` is imported when the command runs, so that other commands do not wait for it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

import click
from rich.text import Text

from railguard.agent.client import AgentUnreachableError
from railguard.cli.agents import choose_agents, host_option, socket_option
from railguard.cli.output import STATE_STYLES, console, json_option, print_json, print_table
from railguard.common.errors import UsageError
from railguard.common.verdict import State

if TYPE_CHECKING:
    from railguard.collective.cluster import Host, Rail
    from railguard.collective.plan import Lane, Plan

_MOST_UNFOLDED = 8
_MOST_NAMED = 3


@click.command()
@click.argument("file", type=click.Path(path_type=Path), required=False)
@click.option("--hosts", "count", type=int, help="Plan for so many equal hosts.")
@click.option("--rails", type=int, help="With --hosts: NICs on each; by default 2.")
@click.option("--rate", metavar="RATE", help="With --hosts: each rail's speed, like 400gbit.")
@click.option("--ranks-per-host", "ranks", type=int, help="By default 1, or as the file says.")
@click.option(
    "--fault",
    "faults",
    metavar="HOST/RAIL=WHAT",
    multiple=True,
    help="Suppose a state or a rate, like h0/rail0=down or h0/rail0=200gbit. May be repeated.",
)
@host_option
@socket_option
@json_option
def plan(
    file: Path | None,
    count: int | None,
    rails: int | None,
    rate: str | None,
    ranks: int | None,
    faults: tuple[str, ...],
    host: str | None,
    socket: Path | None,
    as_json: bool,
) -> None:
    """Show the plan for all-reduce, and its throughput beside a ring's.

    The cluster is the live one, unless FILE or --hosts describes another. Nothing is changed.
    """
    from railguard.collective import described, planner

    sources = {"a file": file, "--hosts": count, "--host": host, "--socket": socket}
    if len(given := [name for name, value in sources.items() if value is not None]) > 1:
        raise UsageError(f"{' and '.join(given)} each name a cluster; give only one")
    if count is None and (rails is not None or rate is not None):
        raise UsageError("--rails and --rate describe a cluster; give --hosts too")
    notes: list[str] = []
    if file:
        hosts = described.read_cluster(file)
    elif count is not None:
        speed_mbit = None if rate is None else described.parse_speed_mbit(rate)
        hosts = described.equal_hosts(count, 2 if rails is None else rails, speed_mbit)
    else:
        hosts, notes = _live(host, socket)
    hosts = described.with_faults(hosts, faults)
    if ranks is not None:
        hosts = described.with_ranks(hosts, ranks)

    result = planner.plan(hosts)
    if not any(rail.speed_mbit for each in hosts for rail in each.rails):
        notes.append(f"no rail's speed is known; {_rate(planner.ASSUMED_SPEED_MBIT)} is assumed")
    elif not all(rail.speed_mbit for each in hosts for rail in each.usable):
        notes.append("a rail of unknown speed is taken to be as fast as the fastest of its name")
    if as_json:
        cluster = [asdict(each) for each in hosts]
        print_json({"version": 1, **result.as_json(), "cluster": cluster, "notes": notes})
    else:
        _print_plan(hosts, result, notes)


def _live(host: str | None, socket: Path | None) -> tuple[list[Host], list[str]]:
    from railguard.collective.described import from_status

    statuses, errors = [], []
    for agent in choose_agents(host, socket):
        try:
            statuses.append(agent.status())
        except AgentUnreachableError as error:
            errors.append(error)
    if not statuses:
        raise AgentUnreachableError(f"{errors[0]}, or describe a cluster with --hosts or a file")
    hosts, notes = from_status(statuses), list(map(str, errors))
    answered = {status["host"] for status in statuses}
    if errors and (silent := [each.name for each in hosts if each.name not in answered]):
        notes.append(f"using a peer's view of {', '.join(silent)}")
    return hosts, notes


def _print_plan(hosts: Sequence[Host], result: Plan, notes: Sequence[str]) -> None:
    rails = list(dict.fromkeys(rail.name for host in hosts for rail in host.rails))
    print_table(["host", "ranks", "share", *rails], _host_rows(hosts, result, rails))
    console().print()
    for lane in result.lanes:
        if lane.crosses:
            console().print(f"lane {lane.name}: {_members(hosts, lane)}")
    express = result.express
    console().print(
        f"small messages: {_members(hosts, express) if express.crosses else express.rails[0]}"
    )
    if express.crosses:
        console().print("no rail is usable on every host, so the fabric must route between rails")
    console().print()
    if result.fault_free_mbit is None:
        console().print("one host: nothing crosses the network")
    else:
        figures = {
            "this plan": result.predicted_mbit,
            "ring": result.ring_mbit,
            "bound": result.bound_mbit,
            "fault-free": result.fault_free_mbit,
        }
        rows = [
            [name, _rate(mbit), f"{mbit / result.fault_free_mbit:.1%}"]
            for name, mbit in figures.items()
            if mbit
        ]
        print_table(["all-reduce", "bus bandwidth", "of fault-free"], rows)
    for note in notes:
        console().print(f"note: {note}")


def _host_rows(
    hosts: Sequence[Host], result: Plan, rails: Sequence[str]
) -> Iterator[list[str | int | Text | None]]:
    alike: dict[object, list[int]] = {}
    for number, host in enumerate(hosts):
        key = (host.rails, host.ranks) if len(hosts) > _MOST_UNFOLDED else number
        alike.setdefault(key, []).append(number)
    for numbers in alike.values():
        host, part = hosts[numbers[0]], result.hosts[numbers[0]]
        cells = {rail.name: _rail_cell(rail, part.weights.get(rail.name)) for rail in host.rails}
        share = f"{part.share * 100:.3g}%" + (" each" if len(numbers) > 1 else "")
        yield [_names(hosts, numbers), host.ranks, share, *map(cells.get, rails)]


def _rail_cell(rail: Rail, weight: float | None) -> Text:
    """Like "33.3% suspect 200 Gbit/s". The usual state goes unsaid."""
    if weight is None:
        used = "unused" if not rail.state.is_fault else None
    else:
        used = f"{weight:.1%}" if weight >= 0.001 else "<0.1%"
    state = None if rail.state == State.HEALTHY else rail.state
    speed = _rate(rail.speed_mbit) if rail.speed_mbit and rail.state != State.DOWN else None
    return Text(" ".join(filter(None, (used, state, speed))), STATE_STYLES[rail.state])


def _members(hosts: Sequence[Host], lane: Lane) -> str:
    return "; ".join(
        f"{rail} on {_names(hosts, [n for n, each in enumerate(lane.rails) if each == rail])}"
        for rail in dict.fromkeys(lane.rails)
        if rail
    )


def _names(hosts: Sequence[Host], numbers: Sequence[int]) -> str:
    """Like "h0, h2..h9 (9 hosts)"."""
    runs = []
    for _, pairs in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        run = [hosts[number].name for _, number in pairs]
        runs += [f"{run[0]}..{run[-1]}"] if len(run) > 2 else run
    text = ", ".join(runs[:_MOST_NAMED] + ["..."] * (len(runs) > _MOST_NAMED))
    return f"{text} ({len(numbers):,} hosts)" if ".." in text else text


def _rate(mbit: float) -> str:
    value, unit = (mbit / 1000, "Gbit/s") if mbit >= 1000 else (mbit, "Mbit/s")
    return f"{value:,.2f}".rstrip("0").rstrip(".") + f" {unit}"
