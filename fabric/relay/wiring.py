"""Which rail each port leads to, and the number that it has in its switch's bitmap. No I/O.

A number belongs to a rail, not to a port. A host that was last told a number can then never
take another host's fault for its own, whatever has been recabled since.
"""

import functools
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from railguard.bpf.wire.assignments import INTERFACE, RailLabel
from railguard.bpf.wire.bitmap import MAX_PORTS
from railguard.fabric.readings import Neighbour

_MAC = re.compile(r"(?:[0-9a-f]{2}[:-]){5}[0-9a-f]{2}|(?:[0-9a-f]{4}[.-]){2}[0-9a-f]{4}", re.I)

Place = tuple[str, str]  # a switch's name and a port's


class Rail(NamedTuple):
    host: str
    label: RailLabel

    def __str__(self) -> str:
        return f"{self.host}/{self.label}"


class Seat(NamedTuple):
    rail: Rail
    port: str | None  # None: the rail is no longer found on this switch


@dataclass
class Numbering:
    """Of one switch. A seat's place in the list is its number."""

    switch_id: int
    seats: list[Seat] = field(default_factory=list)
    listed: frozenset[str] = frozenset()  # the ports that the config named, and LLDP did not find

    @property
    def ports(self) -> dict[str, Rail]:
        return {port: rail for rail, port in self.seats if port}

    def seat(self, ports: Mapping[str, Rail]) -> None:
        """An empty seat is given to another rail only when no new one is left."""
        wanted = {rail: port for port, rail in ports.items()}
        self.seats = seats = [Seat(rail, wanted.pop(rail, None)) for rail, _ in self.seats]
        empty = (number for number, seat in enumerate(seats) if not seat.port)
        for rail, port in wanted.items():
            if len(seats) < MAX_PORTS:
                seats.append(Seat(rail, port))
            elif (number := next(empty, None)) is not None:
                seats[number] = Seat(rail, port)


def parse_mac(text: str) -> bytes:
    if not _MAC.fullmatch(text):
        raise ValueError(f"{text!r} is not a MAC address, like 02:00:5e:10:00:01")
    return bytes.fromhex(re.sub(r"[:.-]", "", text))


@functools.lru_cache(maxsize=1 << 16)
def _label(neighbour: Neighbour) -> RailLabel:
    """lldpd gives the MAC address as the id and the interface as the description, unless told."""
    _, port_id, description = neighbour
    mac = parse_mac(port_id) if _MAC.fullmatch(port_id) else b""
    name = description if mac else port_id
    return RailLabel(mac=mac, interface=name if INTERFACE.fullmatch(name) else "")


class Hosts:
    def __init__(self, names: Iterable[str]) -> None:
        self._names = {name.lower(): name for name in names}

    def __contains__(self, name: str) -> bool:
        return self._names.get(name.lower()) == name

    def rails_among(self, neighbours: Sequence[Neighbour]) -> set[Rail]:
        """A NIC's firmware may speak LLDP beside its host, and is no host of ours."""
        rails = set()
        for neighbour in neighbours:
            name = neighbour.system_name.lower()
            host = self._names.get(name) or self._names.get(name.partition(".")[0])
            if host and any(label := _label(neighbour)):
                rails.add(Rail(host, label))
        return rails


def match(
    configured: Mapping[Place, Rail],
    seen: Mapping[Place, set[Rail]],
    remembered: Mapping[Place, Rail],
) -> dict[Place, Rail]:
    """The config outranks LLDP, and LLDP what it said before. What is ambiguous is left out."""
    taken = set(configured.values())
    claims = Counter(rail for rails in seen.values() for rail in rails)
    kept = {
        place: rail
        for place, rail in remembered.items()
        if not seen.get(place) and rail not in claims and rail not in taken
    }
    found = {
        place: rail
        for place, rails in seen.items()
        for rail in rails
        if len(rails) == claims[rail] == 1 and rail not in taken
    }
    return {**kept, **found, **configured}
