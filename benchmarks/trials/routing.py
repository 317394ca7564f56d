"""The routed fabric that BIRD protects: the fastest design that routes alone allow.

Every backup is in the kernel before any fault, and BIRD owns only the primary routes over the
access links. So one withdrawal, at the node that saw the fault, repairs the path, and nothing
waits for BGP to converge.

    the sender's link     host -> its other ToR -> spine -> the first ToR -> receiver
    the receiver's link   ToR -> spine -> the other ToR -> the receiver's other NIC

It is for IPv4, in a lab with two rails and one ToR for each.
"""

import json
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from railguard.common.errors import RailguardError, UsageError
from railguard.switchsim import namespaces
from railguard.switchsim.builder import FIRST_RAIL_TABLE
from railguard.switchsim.lab import Lab
from railguard.switchsim.topology import Link, Topology, rail_prefix

PORTS_TABLE, TURNED_TABLE = 200, 201
BACKUP_METRIC = 100  # BIRD's routes have 32
ARP_RETRY_MS = 10  # a port that goes down forgets even its permanent neighbours
_PIPELINE = 2  # the tc priority of a ToR's program; the injector's is 1


class Route(NamedTuple):
    table: int
    destination: str
    gateway: str
    watched: bool  # by BFD, if there is any


def bird_routes(topology: Topology, node: str) -> Iterator[Route]:
    if node in topology.host_names:
        for rail, link in enumerate(topology.links_above(node)):
            yield Route(FIRST_RAIL_TABLE + rail, rail_prefix(4), str(link.upper.address(4)), True)
        return
    for link in topology.links_below(node):
        host = str(link.lower.address(4))
        yield Route(PORTS_TABLE, f"{host}/32", host, True)
        yield Route(TURNED_TABLE, f"{_twin(topology, link).lower.address(4)}/32", host, False)


def pin_gateways(lab: Lab) -> None:
    """Or an ARP request that a fault has swallowed keeps a repaired link idle for a second."""
    for host in lab.topology.host_names:
        lines = (
            f"neighbour replace {link.upper.address(4)} lladdr {link.upper.mac} "
            f"dev {link.lower.ifname} nud permanent"
            for link in lab.topology.links_above(host)
        )
        _batch(lab, host, "ip", lines)


def prepare(lab: Lab) -> None:
    """Leaves the backups in place, and the primary routes to BIRD."""
    topology = lab.topology
    if topology.rails != 2 or len(topology.tor_names) != 2 or not topology.ipv4:
        raise UsageError("the routed design needs IPv4, two rails and one ToR for each")
    for host in topology.host_names:
        with namespaces.inside(lab.layout.netns(host)):
            # Traffic for one NIC must be let in on the other, and a dead NIC skipped at once.
            for name, value in (("rp_filter", "2"), ("ignore_routes_with_linkdown", "1")):
                Path("/proc/sys/net/ipv4/conf/all", name).write_text(value)
        _batch(lab, host, "ip", _host(topology, host))
    for tor in topology.tor_names:
        ports = (link.upper.ifname for link in topology.links_below(tor))
        _batch(lab, tor, "tc", (f"filter del dev {at} ingress pref {_PIPELINE}" for at in ports))
        _batch(lab, tor, "ip", _tor(topology, tor))
    for spine in topology.spine_names:
        _batch(lab, spine, "ip", _spine(topology, spine))


def installed(lab: Lab, node: str) -> int:
    """How many of BIRD's routes the kernel has."""
    return len(_ask(lab, node, "route show table all proto bird"))


def is_direct(lab: Lab, source: Link, destination: Link) -> bool:
    """Whether traffic between these two ports of one ToR takes no backup."""
    query = f"route get {destination.lower.address(4)} from {source.lower.address(4)}"
    [first] = _ask(lab, source.lower.node, query)
    [second] = _ask(lab, source.upper.node, f"{query} iif {source.upper.ifname}")
    return (first["dev"], second["dev"]) == (source.lower.ifname, destination.upper.ifname)


def _twin(topology: Topology, link: Link) -> Link:
    return next(each for each in topology.links_above(link.lower.node) if each != link)


def _host(topology: Topology, host: str) -> Iterator[str]:
    for rail, link in enumerate(topology.links_above(host)):
        route = f"{rail_prefix(4)} table {FIRST_RAIL_TABLE + rail}"
        yield f"route del {route}"
        backup = _twin(topology, link).upper.address(4)
        yield f"route add {route} via {backup} metric {BACKUP_METRIC}"


def _tor(topology: Topology, tor: str) -> Iterator[str]:
    uplinks = topology.links_above(tor)
    spines = " ".join(f"nexthop via {link.upper.address(4)}" for link in uplinks)
    for link in topology.links_below(tor):
        # The lab's port is three interfaces. As one, its routes see the wire's carrier.
        yield f"link del {link.routed_ifname}"
        yield f"address add {link.upper.addresses[0]} dev {link.upper.ifname}"
        yield f"ntable change name arp_cache dev {link.upper.ifname} retrans {ARP_RETRY_MS}"
        host = link.lower.address(4)
        yield f"route add {host} table {PORTS_TABLE} metric {BACKUP_METRIC} {spines}"
    yield "rule add priority 10 iif lo lookup main"  # BFD itself never takes a backup
    for link in uplinks:
        yield f"rule add priority 20 iif {link.lower.ifname} lookup {TURNED_TABLE}"
    yield f"rule add priority 30 lookup {PORTS_TABLE}"


def _spine(topology: Topology, spine: str) -> Iterator[str]:
    """What a ToR sends up for its own hosts goes down to the other."""
    links = topology.links_below(spine)
    for rail, (link, other) in enumerate(zip(links, reversed(links), strict=True)):
        table = TURNED_TABLE + rail
        yield f"route add default via {other.lower.address(4)} table {table}"
        yield f"rule add iif {link.upper.ifname} to {rail_prefix(4, rail)} lookup {table}"


def _batch(lab: Lab, node: str, tool: str, lines: Iterator[str]) -> None:
    _run(lab, node, [tool, "-batch", "-"], "\n".join([*lines, ""]))


def _ask(lab: Lab, node: str, query: str) -> list[dict[str, Any]]:
    return list(json.loads(_run(lab, node, ["ip", "-4", "-json", *query.split()])))


def _run(lab: Lab, node: str, command: list[str], text: str = "") -> str:
    with namespaces.inside(lab.layout.netns(node)):
        done = subprocess.run(command, input=text, capture_output=True, text=True)
    if done.returncode:
        raise RailguardError(f"`{' '.join(command)}` failed on {node}: {done.stderr.strip()}")
    return done.stdout
