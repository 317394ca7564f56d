"""Finding the interface and the addresses of each configured rail."""

import socket
from collections.abc import Sequence
from dataclasses import dataclass
from ipaddress import ip_address

from pyroute2 import IPRoute

from railguard.agent.config import RailConfig
from railguard.agent.core.actions import Address
from railguard.common.errors import ConfigError

_ARPHRD_ETHER = 1
_SCOPE_GLOBAL = 0
_TEMPORARY_OR_SECONDARY = 0x1


@dataclass(frozen=True)
class Nic:
    name: str
    ifindex: int
    mac: bytes
    mtu: int
    addresses: tuple[Address, ...]  # one of each family at most, IPv4 first


def find_nics(rails: Sequence[RailConfig]) -> list[Nic]:
    """Raises ConfigError if the config does not fit this host."""
    with IPRoute() as netlink:
        links = {link.get("ifname"): link for link in netlink.get_links()}
        assigned = list(netlink.get_addr())
    nics = []
    for rail in rails:
        where = f"{rail.settings.name}: interface {rail.interface}"
        link = links.get(rail.interface)
        if link is None or link["ifi_type"] != _ARPHRD_ETHER:
            ethernet = [name for name, each in links.items() if each["ifi_type"] == _ARPHRD_ETHER]
            raise ConfigError(
                f"{where} is no Ethernet interface of this host, which has "
                f"{', '.join(ethernet) or 'none'}; correct rails.interface"
            )
        own = [
            ip_address(entry.get("IFA_LOCAL") or entry.get("IFA_ADDRESS"))
            for entry in assigned
            if entry["index"] == link["index"]
            and entry["family"] in (socket.AF_INET, socket.AF_INET6)
            and entry["scope"] == _SCOPE_GLOBAL
            and (rail.addresses or not entry["flags"] & _TEMPORARY_OR_SECONDARY)
        ]
        mac = bytes.fromhex(link.get("address").replace(":", ""))
        addresses = _choose_addresses(where, rail.addresses, own)
        nics.append(Nic(rail.interface, link["index"], mac, link.get("mtu"), addresses))
    return nics


def _choose_addresses(
    where: str, configured: tuple[Address, ...], own: list[Address]
) -> tuple[Address, ...]:
    for address in configured:
        if address not in own:
            raise ConfigError(f"{where} does not have {address}; correct rails.addresses")
    if not own:
        raise ConfigError(f"{where} has no global address; give it one first")
    if not configured and len({address.version for address in own}) < len(own):
        raise ConfigError(
            f"{where} has {', '.join(map(str, own))}; choose one of each family in rails.addresses"
        )
    return configured or tuple(sorted(own, key=lambda address: address.version))
