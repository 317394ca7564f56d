"""Loops: datagrams that a host addresses to itself, and that its gateway routes straight back."""

import struct
from ipaddress import IPv4Address, IPv6Address

MAGIC = b"RL\x01\x00"
PORT = 14792

_TRAFFIC_CLASS = 48 << 2
_TTL, _UDP, _DONT_FRAGMENT = 255, 17, 0x4000
_IPV4 = struct.Struct("!BBH2xHBBH4s4s")
_IPV6 = struct.Struct("!IHBB16s16s")
_PORTS = struct.Struct("!HHH2x")  # no checksum: the data path takes it before the stack could look
_BODY = struct.Struct("=4sI2xB9x")  # the nonce is opaque


def frame(
    macs: tuple[bytes, bytes], address: IPv4Address | IPv6Address, place: int, nonce: int, size: int
) -> bytes:
    """`macs` are the gateway's and ours. `size` is the IP packet's, or less than the shortest."""
    own, header = address.packed, _IPV4 if address.version == 4 else _IPV6
    length = max(size - header.size, _PORTS.size + _BODY.size)
    if address.version == 4:
        fields = 0x45, _TRAFFIC_CLASS, _IPV4.size + length, _DONT_FRAGMENT, _TTL, _UDP
        checksum = -int.from_bytes(_IPV4.pack(*fields, 0, own, own)) % 0xFFFF
        ip = b"\x08\x00" + _IPV4.pack(*fields, checksum, own, own)
    else:
        ip = b"\x86\xdd" + _IPV6.pack(6 << 28 | _TRAFFIC_CLASS << 20, length, _UDP, _TTL, own, own)
    datagram = _PORTS.pack(PORT, PORT, length) + _BODY.pack(MAGIC, nonce, place)
    return b"".join((*macs, ip, datagram.ljust(length, b"\0")))
