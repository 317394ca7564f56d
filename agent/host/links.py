"""Reading this host's interfaces, as plain records."""

import errno
import os
import socket
import struct
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from ipaddress import ip_address
from typing import NamedTuple

from railguard.agent.core.actions import Address
from railguard.common import netlink
from railguard.common.errors import RailguardError
from railguard.common.netlink import number

PATIENCE_S = 5.0

_ADDRESS = struct.Struct("=BxBBI")
_RTM_GETADDR = 22
_ARPHRD_ETHER = 1
_SCOPE_GLOBAL = 0
_TEMPORARY_OR_SECONDARY = 0x1
# From linux/if_link.h and linux/if_addr.h.
_IFLA_ADDRESS, _IFLA_IFNAME, _IFLA_MTU, _IFLA_LINK, _IFLA_MASTER = 1, 3, 4, 5, 10
_IFLA_LINKINFO, _IFLA_LINK_NETNSID = 18, 37
_INFO_KIND, _INFO_DATA, _INFO_SLAVE_KIND, _INFO_SLAVE_DATA = 1, 2, 4, 5
_VLAN_ID, _BOND_MODE, _BOND_SLAVE_PERM_HWADDR = 1, 1, 4
_IFA_ADDRESS, _IFA_LOCAL = 1, 2
_BOND_MODES = (
    *("balance-rr", "active-backup", "balance-xor", "broadcast"),
    *("802.3ad", "balance-tlb", "balance-alb"),
)


@dataclass(frozen=True)
class Link:
    name: str
    ifindex: int
    mac: bytes  # of a bond's member, the one that it had before it joined
    mtu: int
    addresses: tuple[Address, ...] = ()  # the global ones
    primaries: tuple[Address, ...] = ()  # of those, the ones neither secondary nor temporary
    master: int | None = None
    vlan: tuple[int, int] | None = None  # the interface below, and the id
    bond_mode: str | None = None
    refusal: str | None = None  # why it would not take the programs


class _Assigned(NamedTuple):
    ifindex: int
    address: Address
    is_primary: bool


def read_links(refused: Mapping[int, str] | None = None) -> list[Link]:
    """The Ethernet ones. Blocks on the kernel's routing lock; raises OSError."""
    assigned = defaultdict(list)
    with netlink.route_socket() as sock:
        for entry in _global_addresses(sock):
            assigned[entry.ifindex].append(entry)
        return [
            _parse(link, assigned[link.ifindex], (refused or {}).get(link.ifindex))
            for link in netlink.list_links(sock)
            if link.hardware == _ARPHRD_ETHER
        ]


def wait_for_links(refused: Mapping[int, str] | None = None) -> list[Link]:
    """As `read_links`, but outlasts a burst of containers' interfaces. Raises RailguardError."""
    deadline = time.monotonic() + PATIENCE_S
    while True:
        try:
            return read_links(refused)
        except OSError as error:
            if error.errno != errno.EBUSY or time.monotonic() > deadline:
                raise RailguardError(f"cannot list the interfaces: {error.strerror}") from error
        time.sleep(PATIENCE_S / 50)


def _global_addresses(sock: socket.socket) -> Iterator[_Assigned]:
    for body in netlink.dump(sock, _RTM_GETADDR, bytes(_ADDRESS.size)):
        family, flags, scope, ifindex = _ADDRESS.unpack_from(body)
        if family in (socket.AF_INET, socket.AF_INET6) and scope == _SCOPE_GLOBAL:
            found = netlink.attributes(body[_ADDRESS.size :])
            # Where there are two, the other is the far end of a point-to-point link.
            address = ip_address(found.get(_IFA_LOCAL) or found[_IFA_ADDRESS])
            yield _Assigned(ifindex, address, not flags & _TEMPORARY_OR_SECONDARY)


def _parse(link: netlink.LinkMessage, assigned: list[_Assigned], refusal: str | None) -> Link:
    found = link.attributes
    info = netlink.attributes(found.get(_IFLA_LINKINFO, b""))
    kind, data = _text(info.get(_INFO_KIND, b"")), info.get(_INFO_DATA, b"")
    mac, vlan, bond_mode = found.get(_IFLA_ADDRESS, b""), None, None
    if _text(info.get(_INFO_SLAVE_KIND, b"")) == "bond":
        membership = netlink.attributes(info.get(_INFO_SLAVE_DATA, b""))
        mac = membership.get(_BOND_SLAVE_PERM_HWADDR, mac)
    if kind == "vlan" and _IFLA_LINK_NETNSID not in found:
        vlan = number(found[_IFLA_LINK]), number(netlink.attributes(data)[_VLAN_ID])
    if kind == "bond":
        mode = number(netlink.attributes(data)[_BOND_MODE])
        bond_mode = _BOND_MODES[mode] if mode < len(_BOND_MODES) else str(mode)
    return Link(
        _text(found[_IFLA_IFNAME]),
        link.ifindex,
        mac,
        number(found[_IFLA_MTU]),
        tuple(each.address for each in assigned),
        tuple(each.address for each in assigned if each.is_primary),
        number(found.get(_IFLA_MASTER, b"")) or None,
        vlan,
        bond_mode,
        refusal,
    )


def _text(raw: bytes) -> str:
    return os.fsdecode(raw.partition(b"\0")[0])
