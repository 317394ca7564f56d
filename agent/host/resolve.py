"""Asking a gateway for its MAC address.

The kernel never refreshes a neighbour entry that we hold, and a repair may bring a new switch.
"""

import select
import socket
import struct
import time
from collections.abc import Callable

from railguard.agent.core.actions import Address
from railguard.agent.host.nics import Nic
from railguard.bpf.wire.link import BROADCAST
from railguard.common import sockets

TIMEOUT_S = 0.1

_ETH_P_ARP = 0x0806
_ARP = struct.Struct("!HHBBH6s4s6s4s")
_ARP_REQUEST, _ARP_REPLY = 1, 2
_DISCOVERY = struct.Struct("!BBHI16sBB6s")  # with one link-layer address option
_SOLICITATION, _ADVERTISEMENT = 135, 136
_SOURCE_MAC, _TARGET_MAC = 1, 2
_SOLICITED_NODES = bytes.fromhex("ff0200000000000000000001ff")


def resolve(nic: Nic, own: Address, gateway: Address) -> bytes | None:
    """Blocks for up to TIMEOUT_S. None if no answer came."""
    try:
        return (_ask_ipv6 if gateway.version == 6 else _ask_ipv4)(nic, own, gateway)
    except OSError:  # the interface is down, or has no carrier
        return None


def _ask_ipv4(nic: Nic, own: Address, gateway: Address) -> bytes | None:
    def read(data: bytes) -> bytes | None:
        *_, operation, mac, address, _, _ = _ARP.unpack_from(data.ljust(_ARP.size))
        return bytes(mac) if (operation, address) == (_ARP_REPLY, gateway.packed) else None

    request = _ARP.pack(1, 0x0800, 6, 4, _ARP_REQUEST, nic.mac, own.packed, b"", gateway.packed)
    with socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM) as sock:
        sock.bind((nic.name, _ETH_P_ARP))
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_PRIORITY, sockets.CONTROL_PRIORITY)
        sock.sendto(request, (nic.name, _ETH_P_ARP, 0, 0, BROADCAST))
        return _await(sock, read)


def _ask_ipv6(nic: Nic, own: Address, gateway: Address) -> bytes | None:
    def read(data: bytes) -> bytes | None:
        kind, _, _, _, target, option, _, mac = _DISCOVERY.unpack_from(data.ljust(_DISCOVERY.size))
        wanted = _ADVERTISEMENT, gateway.packed, _TARGET_MAC
        return bytes(mac) if (kind, target, option) == wanted else None

    request = _DISCOVERY.pack(_SOLICITATION, 0, 0, 0, gateway.packed, _SOURCE_MAC, 1, nic.mac)
    group = socket.inet_ntop(socket.AF_INET6, _SOLICITED_NODES + gateway.packed[-3:])
    with socket.socket(socket.AF_INET6, socket.SOCK_RAW, socket.IPPROTO_ICMPV6) as sock:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, nic.name.encode())
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_PRIORITY, sockets.CONTROL_PRIORITY)
        sock.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_MULTICAST_HOPS, 255)
        sock.bind((str(own), 0))
        sock.sendto(request, (group, 0, 0, nic.ifindex))
        return _await(sock, read)


def _await(sock: socket.socket, read: Callable[[bytes], bytes | None]) -> bytes | None:
    deadline = time.monotonic() + TIMEOUT_S
    while (left_s := deadline - time.monotonic()) > 0 and select.select([sock], [], [], left_s)[0]:
        if mac := read(sock.recv(256)):
            return mac
    return None
