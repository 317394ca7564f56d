"""The kernel's route and neighbour tables, in the terms of routes.py."""

import contextlib
import errno
import os
import socket
from collections import Counter
from collections.abc import Sequence
from ipaddress import ip_address
from typing import Any

from pyroute2 import IPRoute, NetlinkError

from railguard.agent.core.actions import Address
from railguard.agent.heap import makes_cycles
from railguard.agent.host.nics import ABSENT, Nic
from railguard.agent.host.routes import PROTOCOL, Route, first_routes
from railguard.bpf.wire.link import family_of

_FAMILIES = (socket.AF_INET, socket.AF_INET6)
_EVERYWHERE = ("0.0.0.0", "::")
_UNICAST, _LOCAL_TABLE, _LOOPBACK = 1, 255, 1
_ONLINK, _CLONED = 0x4, 0x200
_PROTOCOL_RA, _SCOPE_HOST = 9, 254
_PERMANENT = 0x80
# Replacing a route would drop these, so routes that have them are left alone.
_UNCOPYABLE = ("RTA_NH_ID", "RTA_ENCAP", "RTA_FLOW", "RTA_SRC", "UNKNOWN")
# The interface went down, or the entry came or went, since we looked. Another pass will follow.
_OVERTAKEN = {
    errno.ENETDOWN,
    errno.ENETUNREACH,
    errno.EHOSTUNREACH,
    errno.ESRCH,
    errno.ENOENT,
    errno.ENODEV,
    errno.EEXIST,
}


class Tables:
    """Use it from one thread. A change that is refused is noted, and stops no other."""

    def __init__(self, netlink: IPRoute, nics: Sequence[Nic]) -> None:
        self.refusals: list[str] = []
        self._netlink = netlink
        self._names = {nic.ifindex: nic.name for nic in nics}
        self._indexes = {nic.name: nic.ifindex for nic in nics}
        self._kept: set[str] = set()

    def routes(self) -> list[Route]:
        """The routes through a gateway on one of our rails that can be replaced safely."""
        keys: Counter[tuple[int, int, str, int]] = Counter()
        routes = []
        for family, kernel_family in enumerate(_FAMILIES):
            for message in self._netlink.route("dump", family=kernel_family):
                if message["family"] == kernel_family and not message["flags"] & _CLONED:
                    route = self._parse(family, message)
                    keys[route.key] += 1
                    if (route.table, route.protocol) == (_LOCAL_TABLE, PROTOCOL):
                        self._kept.add(route.destination.partition("/")[0])
                    if route.interface and route.gateway and _is_plain(message):
                        routes.append(route)
        return [route for route in routes if keys[route.key] == 1]

    def _parse(self, family: int, message: Any) -> Route:
        nested = message.get_attr("RTA_METRICS")
        metrics = [
            (name.removeprefix("RTAX_").lower(), value)
            for name, value in (nested["attrs"] if nested else ())
        ]
        return Route(
            interface=self._names.get(message.get_attr("RTA_OIF"), ""),
            family=family,
            table=message.get_attr("RTA_TABLE"),
            destination=f"{message.get_attr('RTA_DST', _EVERYWHERE[family])}/{message['dst_len']}",
            priority=message.get_attr("RTA_PRIORITY", 0),
            gateway=message.get_attr("RTA_GATEWAY", ""),
            protocol=message["proto"],
            source=message.get_attr("RTA_PREFSRC"),
            onlink=bool(message["flags"] & _ONLINK),
            metrics=tuple(sorted(metrics)),
        )

    def put(self, route: Route) -> bool:
        extras: dict[str, Any] = {"prefsrc": route.source} if route.source else {}
        if route.metrics:
            extras["metrics"] = dict(route.metrics)
        return self._route("replace", route, flags=_ONLINK * route.onlink, **extras)

    def delete(self, route: Route) -> None:
        self._route("del", route)

    def _route(self, command: str, route: Route, **extras: Any) -> bool:
        return self._indexes[route.interface] != ABSENT and self._try(
            f"the route to {route.destination} via {route.gateway} on {route.interface}",
            self._netlink.route,
            command,
            family=_FAMILIES[route.family],
            table=route.table,
            dst=route.destination,
            priority=route.priority,
            gateway=route.gateway,
            oif=self._indexes[route.interface],
            proto=route.protocol,
            **extras,
        )

    def keep_local(self, addresses: set[str]) -> None:
        """Gives these, and no others, a local route of ours. Call `routes` first."""
        for address in addresses ^ self._kept:
            ipv6 = ":" in address
            self._try(
                f"the local route to {address}",
                self._netlink.route,
                "add" if address in addresses else "del",
                family=_FAMILIES[ipv6],
                type="local",
                table=_LOCAL_TABLE,
                dst=f"{address}/{128 if ipv6 else 32}",
                oif=_LOOPBACK,
                proto=PROTOCOL,
                scope=0 if ipv6 else _SCOPE_HOST,
                priority=1024,
            )

    def held_neighbours(self) -> dict[str, str]:
        """MAC addresses in hex, under names like those of Route.neighbour."""
        return {
            f"{self._names[entry['ifindex']]} {entry.get_attr('NDA_DST')}": mac.replace(":", "")
            for entry in self._netlink.neigh("dump")
            if entry["ifindex"] in self._names
            and entry["state"] & _PERMANENT
            and (mac := entry.get_attr("NDA_LLADDR"))
        }

    def hold(self, neighbour: str, mac: str) -> None:
        self._neighbour("replace", neighbour, lladdr=bytes.fromhex(mac).hex(":"), state=_PERMANENT)

    def release(self, neighbour: str) -> None:
        self._neighbour("del", neighbour)

    def _neighbour(self, command: str, neighbour: str, **extras: Any) -> None:
        interface, address = neighbour.split()
        family, ifindex = _FAMILIES[":" in address], self._indexes[interface]
        what = f"the neighbour {address} on {interface}"
        self._try(
            what,
            self._netlink.neigh,
            command,
            family=family,
            ifindex=ifindex,
            dst=address,
            **extras,
        )

    def _try(self, what: str, call: Any, command: str, **arguments: Any) -> bool:
        try:
            call(command, **arguments)
        except NetlinkError as error:
            if error.code not in _OVERTAKEN:
                self.refusals.append(f"the kernel refused {what}: {os.strerror(error.code)}")
            return False
        return True


@makes_cycles
def read_gateways(nics: Sequence[Nic]) -> list[dict[Address, Address]]:
    """For each NIC, the gateway of each of its addresses that has one. Blocks."""
    routes = {}
    with contextlib.suppress(NetlinkError, OSError), IPRoute() as netlink:
        routes = first_routes(Tables(netlink, nics).routes())
    return [
        {
            own: ip_address(route.gateway)
            for own in nic.addresses
            if nic.device and (route := routes.get((nic.name, family_of(own))))
        }
        for nic in nics
    ]


def _is_plain(message: Any) -> bool:
    nested = message.get_attr("RTA_METRICS")
    return (
        message["type"] == _UNICAST
        and message["proto"] != _PROTOCOL_RA
        and not message["tos"]
        and not message.get_attr("RTA_PREF")
        and not (message.get_attr("RTA_CACHEINFO") or {}).get("rta_expires")
        and not any(name in _UNCOPYABLE for name, *_ in message["attrs"])
        and all(isinstance(value, int) for _, value in (nested["attrs"] if nested else ()))
    )
