"""Assignments: a relay tells a host under which switch and port it reports on each rail."""

import re
import struct
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from railguard.bpf.wire.bitmap import MAX_PORTS
from railguard.bpf.wire.codec import MalformedError, Reader, parse_name, sized

MAX_ASSIGNMENTS = 24  # so many of the longest fit one message
FIRST_RELAYED_SWITCH = 1 << 31  # lower ids are those of switches that speak for themselves
INTERFACE = re.compile(r"[!-.0-~]{1,15}")

_PORT = struct.Struct("!IH")


class RailLabel(NamedTuple):
    """The ways to name a rail, from the surest down. Any may be empty."""

    name: str = ""
    mac: bytes = b""
    interface: str = ""

    def __str__(self) -> str:
        return self.name or self.interface or self.mac.hex(":")


class Assignment(NamedTuple):
    rail: RailLabel
    port: tuple[int, int]  # switch and port


def encode(host: str, assignments: Sequence[Assignment]) -> bytes:
    records = (
        _PORT.pack(*port) + sized(name.encode()) + sized(mac) + sized(interface.encode())
        for (name, mac, interface), port in assignments
    )
    return sized(host.encode()) + b"".join(map(sized, records))


def decode(body: bytes) -> tuple[str, list[Assignment]]:
    """The host is named, or a message to one could be played to another."""
    reader = Reader(body)
    host, assignments = reader.name(), []
    while reader:
        record = Reader(reader.sized())  # a later release may add fields at its end
        switch, port = record.unpack(_PORT)
        name, mac, interface = record.sized(), record.sized(), record.sized()
        rail = checked(RailLabel(name.decode("latin-1"), mac, interface.decode("latin-1")))
        assignments.append(Assignment(rail, (switch, port)))
        if port >= MAX_PORTS or len(assignments) > MAX_ASSIGNMENTS:
            raise MalformedError("too many assignments, or a port that no bitmap has")
    return host, assignments


def checked(rail: RailLabel) -> RailLabel:
    if rail.name:
        parse_name(rail.name)
    if rail.interface and not INTERFACE.fullmatch(rail.interface):
        raise MalformedError(f"{rail.interface!r} is not an interface's name")
    if len(rail.mac) not in (0, 6) or not any(rail):
        raise MalformedError("a rail needs a name, a MAC address of six bytes, or an interface")
    return rail


def resolve(
    assignments: Sequence[Assignment], rails: Sequence[RailLabel]
) -> dict[int, tuple[int, int]]:
    """Ports by place in `rails`. A rail that is given two ports gets neither."""
    claims = defaultdict(set)
    for label, port in assignments:
        for field, wanted in enumerate(label):
            slots = [slot for slot, rail in enumerate(rails) if wanted and rail[field] == wanted]
            if len(slots) == 1:  # the members of a bond share a MAC address
                claims[slots[0]].add(port)
                break
    return {slot: ports.pop() for slot, ports in claims.items() if len(ports) == 1}
