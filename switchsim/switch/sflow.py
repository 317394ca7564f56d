"""A plain ToR's sFlow version 5 counter samples. No I/O."""

import struct
from collections.abc import Iterator, Sequence
from ipaddress import IPv4Address, IPv6Address

from railguard.switchsim.switch.counters import Port

SAMPLES_A_DATAGRAM = 6  # within 1,400 bytes

_UNAVAILABLE = _MASK = 0xFFFFFFFF
_ETHERNET_TYPE, _SPEED, _FULL_DUPLEX = 6, 10**10, 1


def datagrams(
    agent: IPv4Address | IPv6Address, poll: int, uptime_ms: int, ports: Sequence[Port]
) -> Iterator[bytes]:
    """`poll` counts the times that the ports have been sampled."""
    firsts = range(0, len(ports), SAMPLES_A_DATAGRAM)
    for sequence, first in enumerate(firsts, poll * len(firsts)):
        samples = [_sample(poll, port) for port in ports[first : first + SAMPLES_A_DATAGRAM]]
        family = _words(5, 1 if agent.version == 4 else 2)
        header = family + agent.packed + _words(0, sequence, uptime_ms, len(samples))
        yield header + b"".join(samples)


def _sample(poll: int, port: Port) -> bytes:
    errors = _UNAVAILABLE if port.crc_errors is None else port.crc_errors
    good = port.in_frames - (port.crc_errors or 0)
    interface = (
        struct.pack("!IIQ", port.ifindex, _ETHERNET_TYPE, _SPEED)
        + struct.pack("!IIQ", _FULL_DUPLEX, port.enabled | port.up << 1, port.in_octets)
        + _words(good, _UNAVAILABLE, _UNAVAILABLE, _UNAVAILABLE, errors, _UNAVAILABLE)
        + struct.pack("!Q", port.out_octets)
        + _words(port.out_frames, *[_UNAVAILABLE] * 4, 0)
    )
    ethernet = _words(_UNAVAILABLE, errors, *[_UNAVAILABLE] * 11)
    name = _opaque(port.name.encode())
    records = _record(1, interface), _record(2, ethernet), _record(1005, name)
    return _record(2, _words(poll, port.ifindex, len(records)) + b"".join(records))


def _record(kind: int, body: bytes) -> bytes:
    return _words(kind) + _opaque(body)


def _opaque(data: bytes) -> bytes:
    return _words(len(data)) + data + bytes(-len(data) % 4)


def _words(*values: int) -> bytes:
    return struct.pack(f"!{len(values)}I", *(value & _MASK for value in values))
