"""Link frames: probes, echoes, heartbeats and test frames between a NIC and its switch port.

They have an EtherType of their own, so they need no route or neighbour entry, no router
forwards them, and only a process with CAP_NET_RAW on that very link can make one.
"""

import struct
from enum import IntEnum
from ipaddress import IPv4Address, IPv6Address
from typing import NamedTuple

from railguard.bpf.structs import COLOURS, IPV4, IPV6, MARKED

ETHERTYPE = 0x88B5
MAGIC = 0x5247
VERSION = 1
NONCE_BYTES = 8
BROADCAST = b"\xff" * 6

_HEADER = struct.Struct("!6s6sHHBBB3x8s")
_REQUEST = struct.Struct("!BBBx4I")
_ANSWER = struct.Struct(f"!3I{2 * COLOURS}I")
SHORTEST_FRAME = 60
_MODULUS = 1 << 32


class FrameType(IntEnum):
    PROBE = 1
    ECHO = 2
    HEARTBEAT = 3
    HEARTBEAT_ECHO = 4
    TEST = 5
    GOODBYE = 6


class Counts(NamedTuple):
    """The host's running counts for one rail."""

    packets: tuple[tuple[int, ...], tuple[int, ...]]  # by direction, then colour
    heartbeats: int


class Tally(NamedTuple):
    """The host's side of a closed colour, for the switch to compare with its own."""

    id: int = 0
    colour: int = 0
    tx_count: int = 0
    tx_packets: int = 0
    rx_count: int = 0
    rx_packets: int = 0


class Echo(NamedTuple):
    nonce: bytes
    switch: int
    boot: int
    port: int
    packets: tuple[tuple[int, ...], tuple[int, ...]]  # the switch's counts, modulo 2^32


def family_of(address: IPv4Address | IPv6Address) -> int:
    return IPV6 if address.version == 6 else IPV4


def frame(mac: bytes, kind: FrameType, size: int = SHORTEST_FRAME) -> bytes:
    """A frame with nothing but its type: a heartbeat, a test frame or a goodbye."""
    return _HEADER.pack(BROADCAST, mac, ETHERTYPE, MAGIC, VERSION, kind, 0, b"").ljust(size, b"\0")


def probe(mac: bytes, nonce: bytes, colour: int, heartbeats: int, tally: Tally) -> bytes:
    header = _HEADER.pack(
        BROADCAST, mac, ETHERTYPE, MAGIC, VERSION, FrameType.PROBE, MARKED | colour, nonce
    )
    request = _REQUEST.pack(
        heartbeats & 0xFF,
        tally.id,
        tally.colour,
        tally.tx_count % _MODULUS,
        tally.tx_packets % _MODULUS,
        tally.rx_count % _MODULUS,
        tally.rx_packets % _MODULUS,
    )
    return header + request + bytes(_ANSWER.size)


def parse_echo(data: bytes) -> Echo | None:
    """None for anything that is not a whole echo."""
    if len(data) < _HEADER.size + _REQUEST.size + _ANSWER.size:
        return None
    _, _, ethertype, magic, version, kind, _, nonce = _HEADER.unpack_from(data)
    if (ethertype, magic, version, kind) != (ETHERTYPE, MAGIC, VERSION, FrameType.ECHO):
        return None
    answer = _ANSWER.unpack_from(data, _HEADER.size + _REQUEST.size)
    packets = answer[3 : 3 + COLOURS], answer[3 + COLOURS :]
    return Echo(nonce, answer[0], answer[1], answer[2], packets)
