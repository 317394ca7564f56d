"""The interface counters in an sFlow version 5 datagram. Other samples and records are skipped."""

import struct
from collections.abc import Iterator
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import NamedTuple

from railguard.bpf.wire.codec import MalformedError, Reader
from railguard.fabric.readings import Link, Reading

PORT = 6343
VERSION = 5

_COUNTER_SAMPLE, _EXPANDED_COUNTER_SAMPLE = 2, 4
_INTERFACE, _ETHERNET, _PORT_NAME = 1, 2, 1005
_ADDRESS_BYTES = {0: 0, 1: 4, 2: 16}
_OPERATING = 2  # of ifStatus
_UNAVAILABLE = 0xFFFFFFFF

_WORD = struct.Struct("!I")
_INTERFACE_FIELDS = struct.Struct("!I16xI8xIII44x")  # index, status, and packets in by kind
_ETHERNET_FIELDS = struct.Struct("!4xI44x")  # dot3StatsFCSErrors


class Sample(NamedTuple):
    ifindex: int
    sequence: int  # it starts again whenever the counters do
    name: str | None
    reading: Reading


class Datagram(NamedTuple):
    agent: IPv4Address | IPv6Address | None
    samples: list[Sample]


def parse(data: bytes) -> Datagram:
    """Raises MalformedError, and nothing else."""
    reader = Reader(data)
    if (version := _word(reader)) != VERSION:
        raise MalformedError(f"sFlow version {version}; only {VERSION} is read")
    if (size := _ADDRESS_BYTES.get(_word(reader))) is None:
        raise MalformedError("the agent's address is of no known family")
    agent = ip_address(reader.take(size)) if size else None
    reader.take(12)  # sub-agent, sequence number and uptime
    samples = [
        _sample(body, expanded=kind == _EXPANDED_COUNTER_SAMPLE)
        for kind, body in _records(reader)
        if kind in (_COUNTER_SAMPLE, _EXPANDED_COUNTER_SAMPLE)
    ]
    return Datagram(agent, [sample for sample in samples if sample])


def _sample(reader: Reader, expanded: bool) -> Sample | None:
    sequence = _word(reader)
    reader.take(8 if expanded else 4)  # the source, which the interface's record names again
    records = dict(_records(reader))
    if _INTERFACE not in records:
        return None
    ifindex, status, unicast, *others = records[_INTERFACE].unpack(_INTERFACE_FIELDS)
    # ifInErrors is no stand-in: it also counts frames that are only too long.
    (crc_errors,) = records[_ETHERNET].unpack(_ETHERNET_FIELDS) if _ETHERNET in records else [None]
    name = _opaque(records[_PORT_NAME]).decode(errors="replace") if _PORT_NAME in records else None
    packets = unicast + sum(count for count in others if count != _UNAVAILABLE)
    reading = Reading(
        Link.UP if status & _OPERATING else Link.DOWN,
        None if unicast == _UNAVAILABLE else packets,
        None if crc_errors == _UNAVAILABLE else crc_errors,
    )
    return Sample(ifindex, sequence, name or None, reading)


def _records(reader: Reader) -> Iterator[tuple[int, Reader]]:
    """A vendor's formats have its number in their upper 20 bits, so none passes for a standard."""
    for _ in range(_word(reader)):
        yield _word(reader), Reader(_opaque(reader))


def _opaque(reader: Reader) -> bytes:
    data = reader.take(_word(reader))
    reader.take(-len(data) % 4)
    return data


def _word(reader: Reader) -> int:
    return int(reader.unpack(_WORD)[0])
