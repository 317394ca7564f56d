"""Reading the kernel's route and neighbour tables, in the terms of routes.py.

Every route is looked at on each change, and a host with containers has thousands.
"""

import contextlib
import socket
import struct
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from ipaddress import ip_address
from typing import NamedTuple

from railguard.agent.core.actions import Address
from railguard.agent.host.nics import Nic
from railguard.agent.host.routes import PROTOCOL, Route, first_routes
from railguard.bpf.wire.link import family_of
from railguard.common import netlink
from railguard.common.netlink import number

FAMILIES = (socket.AF_INET, socket.AF_INET6)
LOCAL_TABLE, ONLINK, PERMANENT = 255, 0x4, 0x80

# From linux/rtnetlink.h and linux/neighbour.h.
_ROUTE, _NEIGHBOUR = struct.Struct("=BBxBxBxBI"), struct.Struct("=BxxxiHxx")
_RTM_GETROUTE, _RTM_GETNEIGH = 26, 30
_DST, _SRC, _OIF, _GATEWAY, _PRIORITY, _PREFSRC, _METRICS = 1, 2, 4, 5, 6, 7, 8
_FLOW, _CACHEINFO, _TABLE, _PREF, _ENCAP = 11, 12, 15, 20, 22
_EXPIRES = slice(8, 12)  # of struct rta_cacheinfo
_NDA_DST, _NDA_LLADDR = 1, 2
_UNICAST, _PROTOCOL_RA, _CLONED = 1, 9, 0x200
_EVERYWHERE = (bytes(4), bytes(16))
# From RTAX_LOCK on, as far as they are numbers that pyroute2 can write back.
_METRIC_NAMES = (
    *("lock", "mtu", "window", "rtt", "rttvar", "ssthresh", "cwnd", "advmss", "reordering"),
    *("hoplimit", "initcwnd", "features", "rto_min", "initrwnd", "quickack"),
)


class Routes(NamedTuple):
    through_rails: list[Route]  # by a gateway, and safe to replace
    kept_local: set[str]  # the addresses that have a local route of ours


class _Entry(NamedTuple):
    family: int  # IPV4 or IPV6
    bits: int
    tos: int
    protocol: int
    kind: int
    flags: int
    attributes: dict[int, bytes]

    def number(self, attribute: int) -> int:
        return number(self.attributes.get(attribute, b""))

    def address(self, attribute: int) -> str:
        raw = self.attributes.get(attribute, _EVERYWHERE[self.family])
        return socket.inet_ntop(FAMILIES[self.family], raw)

    @property
    def key(self) -> tuple[int, int, str, int]:
        """As Route.key."""
        destination = f"{self.address(_DST)}/{self.bits}"
        return self.family, self.number(_TABLE), destination, self.number(_PRIORITY)


def read_routes(nics: Sequence[Nic]) -> Routes:
    """Blocks; raises OSError."""
    names = {nic.ifindex: nic.name for nic in nics}
    keys: Counter[tuple[int, int, str, int]] = Counter()
    routes, kept = [], set()
    for entry in _entries():
        keys[entry.key] += 1
        if entry.protocol == PROTOCOL and entry.number(_TABLE) == LOCAL_TABLE:
            kept.add(entry.address(_DST))
        if entry.number(_OIF) in names and _GATEWAY in entry.attributes and _is_plain(entry):
            routes.append(_parse(entry, names))
    return Routes([route for route in routes if keys[route.key] == 1], kept)


def read_held_neighbours(nics: Sequence[Nic]) -> dict[str, str]:
    """MAC addresses in hex, under names like those of Route.neighbour. Blocks; raises OSError."""
    names, held = {nic.ifindex: nic.name for nic in nics}, {}
    with netlink.route_socket() as sock:
        bodies = netlink.dump(sock, _RTM_GETNEIGH, bytes(_NEIGHBOUR.size))
    for body in bodies:
        family, ifindex, state = _NEIGHBOUR.unpack_from(body)
        if family in FAMILIES and ifindex in names and state & PERMANENT:
            found = netlink.attributes(body[_NEIGHBOUR.size :])
            if mac := found.get(_NDA_LLADDR):
                held[f"{names[ifindex]} {socket.inet_ntop(family, found[_NDA_DST])}"] = mac.hex()
    return held


def read_gateways(nics: Sequence[Nic]) -> list[dict[Address, Address]]:
    """For each NIC, the gateway of each of its addresses that has one. Blocks."""
    routes = {}
    with contextlib.suppress(OSError):
        routes = first_routes(read_routes(nics).through_rails)
    return [
        {
            own: ip_address(route.gateway)
            for own in nic.addresses
            if nic.device and (route := routes.get((nic.name, family_of(own))))
        }
        for nic in nics
    ]


def _entries() -> Iterator[_Entry]:
    for family, asked in enumerate(FAMILIES):
        with netlink.route_socket() as sock:
            bodies = netlink.dump(sock, _RTM_GETROUTE, _ROUTE.pack(asked, 0, 0, 0, 0, 0))
        for body in bodies:
            given, bits, tos, protocol, kind, flags = _ROUTE.unpack_from(body)
            # A kernel without IPv6 answers with every family that it has.
            if given == asked and not flags & _CLONED:
                found = netlink.attributes(body[_ROUTE.size :])
                yield _Entry(family, bits, tos, protocol, kind, flags, found)


def _metrics(entry: _Entry) -> dict[int, bytes]:
    return netlink.attributes(entry.attributes.get(_METRICS, b""))


def _is_plain(entry: _Entry) -> bool:
    """Replacing any other would drop what Route does not hold, such as a nexthop object."""
    return (
        entry.kind == _UNICAST
        and entry.protocol != _PROTOCOL_RA
        and not entry.tos
        and not entry.number(_PREF)
        and not any(entry.attributes.get(_CACHEINFO, b"")[_EXPIRES])
        and not any(kind in (_SRC, _FLOW) or kind >= _ENCAP for kind in entry.attributes)
        and all(kind <= len(_METRIC_NAMES) for kind in _metrics(entry))
    )


def _parse(entry: _Entry, names: Mapping[int, str]) -> Route:
    metrics = ((_METRIC_NAMES[kind - 1], number(raw)) for kind, raw in _metrics(entry).items())
    return Route(
        names[entry.number(_OIF)],
        *entry.key,
        gateway=entry.address(_GATEWAY),
        protocol=entry.protocol,
        source=entry.address(_PREFSRC) if _PREFSRC in entry.attributes else None,
        onlink=bool(entry.flags & ONLINK),
        metrics=tuple(sorted(metrics)),
    )
