"""Changing the kernel's route and neighbour tables, in the terms of routes.py."""

import errno
import os
from collections.abc import Sequence
from typing import Any

from pyroute2 import IPRoute, NetlinkError

from railguard.agent.host.listings import FAMILIES, LOCAL_TABLE, ONLINK, PERMANENT
from railguard.agent.host.nics import ABSENT, Nic
from railguard.agent.host.routes import PROTOCOL, Route

_LOOPBACK, _SCOPE_HOST = 1, 254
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

    def __init__(self, nics: Sequence[Nic]) -> None:
        self.refusals: list[str] = []
        self._indexes = {nic.name: nic.ifindex for nic in nics}
        self._opened: IPRoute | None = None

    @property
    def _netlink(self) -> IPRoute:
        """Most passes change nothing, and so need none."""
        if self._opened is None:
            self._opened = IPRoute()
        return self._opened

    def close(self) -> None:
        if self._opened is not None:
            self._opened.close()

    def put(self, route: Route) -> bool:
        extras: dict[str, Any] = {"prefsrc": route.source} if route.source else {}
        if route.metrics:
            extras["metrics"] = dict(route.metrics)
        return self._route("replace", route, flags=ONLINK * route.onlink, **extras)

    def delete(self, route: Route) -> None:
        self._route("del", route)

    def _route(self, command: str, route: Route, **extras: Any) -> bool:
        return self._indexes[route.interface] != ABSENT and self._try(
            f"the route to {route.destination} via {route.gateway} on {route.interface}",
            self._netlink.route,
            command,
            family=FAMILIES[route.family],
            table=route.table,
            dst=route.destination,
            priority=route.priority,
            gateway=route.gateway,
            oif=self._indexes[route.interface],
            proto=route.protocol,
            **extras,
        )

    def keep_local(self, addresses: set[str], kept: set[str]) -> None:
        """Gives these, and no others, a local route of ours. `kept` have one now."""
        for address in addresses ^ kept:
            ipv6 = ":" in address
            self._try(
                f"the local route to {address}",
                self._netlink.route,
                "add" if address in addresses else "del",
                family=FAMILIES[ipv6],
                type="local",
                table=LOCAL_TABLE,
                dst=f"{address}/{128 if ipv6 else 32}",
                oif=_LOOPBACK,
                proto=PROTOCOL,
                scope=0 if ipv6 else _SCOPE_HOST,
                priority=1024,
            )

    def hold(self, neighbour: str, mac: str) -> None:
        self._neighbour("replace", neighbour, lladdr=bytes.fromhex(mac).hex(":"), state=PERMANENT)

    def release(self, neighbour: str) -> None:
        self._neighbour("del", neighbour)

    def _neighbour(self, command: str, neighbour: str, **extras: Any) -> None:
        interface, address = neighbour.split()
        family, ifindex = FAMILIES[":" in address], self._indexes[interface]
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
