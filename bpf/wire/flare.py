"""Flares: one-time tokens with which a host tells its peers' data paths to avoid a rail.

Both ends derive a token from the cluster's key beforehand, so the kernel only looks it up.
"""

import struct
from ipaddress import IPv4Address, IPv6Address

from railguard.bpf.wire.codec import sized

MAGIC = b"RF\x01\x00"

_NUMBERS = struct.Struct("!QB")


def label(sender: str, receiver: str, serial: int, rail: int) -> bytes:
    """What the token is derived from."""
    return MAGIC + _NUMBERS.pack(serial, rail) + sized(sender.encode()) + receiver.encode()


def digest(address: IPv4Address | IPv6Address) -> int:
    """How a sentry remembers who sends to its rail."""
    result = 0
    for (word,) in struct.iter_unpack("=I", address.packed):
        result = (result * 0x9E3779B1 + word) % (1 << 32)
    return result
