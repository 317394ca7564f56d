"""What a plain ToR knows of its ports: their state, their MACs' counters, and who is plugged in."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from railguard.common import rpc
from railguard.switchsim.layout import Layout
from railguard.switchsim.topology import Link


class Port(NamedTuple):
    name: str
    ifindex: int
    enabled: bool
    up: bool
    transitions: int
    in_frames: int  # bad ones too
    in_octets: int
    out_frames: int
    out_octets: int
    crc_errors: int | None
    neighbour: tuple[str, str, str] | None  # its name, its MAC address and its interface


class Counters:
    def __init__(self, layout: Layout, links: Sequence[Link], sysfs: Path) -> None:
        self._injector = layout.injector_socket
        self._links = links
        self._sysfs = sysfs

    def read(self) -> list[Port]:
        crc_errors = self._crc_errors()  # first, so that no error is ahead of its frame
        return [self._port(link, crc_errors.get(link.name)) for link in self._links]

    def _crc_errors(self) -> dict[str, int]:
        """A veth checks no CRC, so the wire's count stands for the MAC's. Nothing else is read."""
        with contextlib.suppress(OSError):
            [reply] = rpc.stream(self._injector, {"command": "show"})
            return {link["name"]: link["dropped"]["tx"]["crc_errors"] for link in reply["links"]}
        return {}

    def _port(self, link: Link, crc_errors: int | None) -> Port:
        """The lab's hosts send no LLDP, so a port that is up shows what lldpd would have sent."""
        folder, far = self._sysfs / "class/net" / link.upper.ifname, link.lower

        def number(name: str) -> int:
            return int((folder / name).read_text(), 0)

        up = (folder / "operstate").read_text().strip() == "up"
        return Port(
            name=link.upper.ifname,
            ifindex=link.ifindex,
            enabled=bool(number("flags") & 1),
            up=up,
            transitions=number("carrier_changes"),
            in_frames=number("statistics/rx_packets"),
            in_octets=number("statistics/rx_bytes"),
            out_frames=number("statistics/tx_packets"),
            out_octets=number("statistics/tx_bytes"),
            crc_errors=crc_errors,
            neighbour=(far.node, far.mac, far.ifname) if up else None,
        )
