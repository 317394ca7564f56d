"""Clusters to plan for without a job: described by sizes, by a file, or by agents' status."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from railguard.bpf.wire.codec import parse_name
from railguard.collective.cluster import Host, Rail
from railguard.common.errors import UsageError
from railguard.common.tomlfile import Table, one_of, read_table
from railguard.common.units import parse_rate_mbit
from railguard.common.verdict import State

VERSION = 1
MAX_HOSTS = 16_384
MAX_RAILS = 16
MAX_RANKS = 1_024
MAX_GBIT = 100_000

_STATES = tuple(map(str, State))


def parse_speed_mbit(text: str) -> int:
    return parse_rate_mbit(text, MAX_GBIT)


def equal_hosts(count: int, rails: int, speed_mbit: int | None) -> list[Host]:
    """Named as the lab names them."""
    _check_size(count, "hosts", MAX_HOSTS)
    _check_size(rails, "rails", MAX_RAILS)
    each = tuple(Rail(f"rail{number}", speed_mbit=speed_mbit) for number in range(rails))
    return [Host(f"h{number}", each) for number in range(count)]


def with_ranks(hosts: Sequence[Host], ranks: int) -> list[Host]:
    _check_size(ranks, "ranks on a host", MAX_RANKS)
    return [replace(host, ranks=ranks) for host in hosts]


def _check_size(size: int, what: str, most: int) -> None:
    if not 1 <= size <= most:
        raise UsageError(f"cannot plan for {size:,} {what}; use 1 to {most:,}")


def read_cluster(path: Path) -> list[Host]:
    """Raises ConfigError, naming the file and the key."""
    top = read_table(path)
    if (version := top.get("version", int)) != VERSION:
        raise top.error("version", f"this release reads only version {VERSION}, not {version}")
    top.allow("version", "faults", "hosts")
    hosts: dict[str, Host] = {}
    rail_names: set[str] = set()
    for table in top.tables("hosts"):
        table.allow("name", "count", "ranks", "rails")
        names, rails = _host_names(table), _rails(table)
        ranks = table.integer("ranks", 1, MAX_RANKS, 1)
        rail_names.update(rail.name for rail in rails)
        if len(rail_names) > MAX_RAILS:
            raise table.error("rails", f"the cluster has more than {MAX_RAILS} rail names")
        if len(hosts) + len(names) > MAX_HOSTS:
            raise top.error("hosts", f"there are more than {MAX_HOSTS:,}")
        for name in names:
            if name in hosts:
                raise table.error("name", f"there is already a host {name}")
            hosts[name] = Host(name, rails, ranks)
    if not hosts:
        raise top.error("hosts", "there are none; add a [[hosts]] table")
    top.parsed_list("faults", lambda fault: _apply(fault, hosts))
    return list(hosts.values())


def _host_names(table: Table) -> list[str]:
    """With a count, a number at the end of the name runs on: gpu-08, gpu-09, gpu-10."""
    name = table.parsed("name", parse_name)
    if "count" not in table:
        return [name]
    stem = name.rstrip("0123456789")
    digits = name[len(stem) :] or "0"
    count = table.integer("count", 1, MAX_HOSTS)
    return [f"{stem}{int(digits) + step:0{len(digits)}}" for step in range(count)]


def _rails(host: Table) -> tuple[Rail, ...]:
    rails: dict[str, Rail] = {}
    tables = host.tables("rails")
    if not 1 <= len(tables) <= MAX_RAILS:
        raise host.error("rails", f"{len(tables)} are listed; list 1 to {MAX_RAILS}")
    for number, table in enumerate(tables):
        table.allow("name", "rate", "state")
        name = table.parsed("name", parse_name, f"rail{number}")
        if name in rails:
            raise table.error("name", f"this host already has a rail {name}")
        state = State(table.parsed("state", one_of(_STATES), "healthy"))
        speed_mbit = table.parsed("rate", parse_speed_mbit) if "rate" in table else None
        rails[name] = Rail(name, state, speed_mbit)
    return tuple(rails.values())


def with_faults(hosts: Sequence[Host], faults: Iterable[str]) -> list[Host]:
    """Each is like h0/rail0=down or h0/rail0=200gbit. Raises UsageError."""
    by_name = {host.name: host for host in hosts}
    for fault in faults:
        _apply(fault, by_name)
    return list(by_name.values())


def _apply(fault: str, hosts: dict[str, Host]) -> None:
    match = re.fullmatch(r"\s*([^\s/=]+)/([^\s/=]+)\s*=\s*(\S.*?)\s*", fault)
    if not match:
        raise UsageError(f"{fault!r} is not a fault; write h0/rail0=down or h0/rail0=200gbit")
    host_name, rail_name, value = match.groups()
    if (host := hosts.get(host_name)) is None:
        first, *others = hosts
        known = (
            f"the hosts run from {first} to {others[-1]}" if others else f"there is only {first}"
        )
        raise UsageError(f"{fault!r}: there is no host {host_name!r}; {known}")
    names = [rail.name for rail in host.rails]
    if rail_name not in names:
        raise UsageError(
            f"{fault!r}: {host_name} has no rail {rail_name!r}; use {', '.join(names)}"
        )
    try:
        rails = [_changed(rail, value) if rail.name == rail_name else rail for rail in host.rails]
    except UsageError as error:
        raise UsageError(f"{fault!r}: {error}") from error
    hosts[host_name] = replace(host, rails=tuple(rails))


def _changed(rail: Rail, value: str) -> Rail:
    if value.lower() in _STATES:
        return replace(rail, state=State(value.lower()))
    if value[0].isalpha():
        raise UsageError(f"{value!r} is not a state; use {', '.join(_STATES)}, or a rate")
    speed_mbit = parse_speed_mbit(value)
    # An agent would call a rail that has slowed suspect.
    slowed = not rail.state.is_fault and (not rail.speed_mbit or speed_mbit < rail.speed_mbit)
    return Rail(rail.name, State.SUSPECT if slowed else rail.state, speed_mbit)


def from_status(statuses: Sequence[Mapping[str, Any]]) -> list[Host]:
    """The agents' hosts and their peers. A host's own word counts most, then one that hears it."""
    peers = sorted(
        (peer for status in statuses for peer in status["peers"]), key=lambda peer: peer["heard"]
    )
    rails = {peer["name"]: peer["rails"] for peer in peers}
    rails |= {status["host"]: status["rails"] for status in statuses}
    return [
        Host(name, tuple(map(Rail.from_status, rails[name])))
        for name in sorted(rails, key=_natural)
    ]


def _natural(name: str) -> tuple[list[str | int], str]:
    """h2 comes before h10."""
    parts = re.split(r"([0-9]+)", name)
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], name
