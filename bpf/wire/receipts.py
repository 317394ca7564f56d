"""Receipts: what two agents behind plain switches tell each other of the packets between them."""

import struct
from collections.abc import Iterable
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import NamedTuple

from railguard.bpf.structs import COLOURS
from railguard.bpf.wire.codec import MalformedError, Reader, sized

MOST = 16  # in a message

_COUNTS = struct.Struct(f"!?Q{COLOURS}III")
_MODULUS = 1 << 32


class Receipt(NamedTuple):
    """For one pair of addresses. Counts are modulo 2^32."""

    own: IPv4Address | IPv6Address  # of the host that writes it
    peer: IPv4Address | IPv6Address
    asks: bool  # the reader is to start counting, if it has room
    serial: int  # changes when the writer starts counting anew
    received: tuple[int, ...]  # by colour
    sent: int  # in settled colours
    lost: int  # of those


def encode(receipts: Iterable[Receipt]) -> bytes:
    return b"".join(map(_encode, receipts))


def _encode(receipt: Receipt) -> bytes:
    counts = (count % _MODULUS for count in (*receipt.received, receipt.sent, receipt.lost))
    addresses = sized(receipt.own.packed) + sized(receipt.peer.packed)
    return sized(addresses + _COUNTS.pack(receipt.asks, receipt.serial, *counts))


def decode(body: bytes) -> tuple[Receipt, ...]:
    reader, receipts = Reader(body), list[Receipt]()
    while reader:
        record = Reader(reader.sized())
        own, peer = record.sized(), record.sized()
        if len(own) != len(peer) or len(own) not in (4, 16) or len(receipts) == MOST:
            raise MalformedError(f"up to {MOST} receipts, each for two addresses of one family")
        asks, serial, *received, sent, lost = record.unpack(_COUNTS)
        receipts.append(
            Receipt(ip_address(own), ip_address(peer), asks, serial, tuple(received), sent, lost)
        )
    return tuple(receipts)
