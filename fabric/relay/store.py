"""What one run of the relay hands to the next: its epoch, and the numbers that hosts were told."""

import fcntl
import os
import secrets
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from railguard.bpf.wire.assignments import FIRST_RELAYED_SWITCH, RailLabel, checked
from railguard.bpf.wire.bitmap import MAX_PORTS
from railguard.bpf.wire.codec import parse_name
from railguard.common.errors import RailguardError
from railguard.common.files import damaged, read_versioned, write_versioned
from railguard.fabric.readings import port_name
from railguard.fabric.relay.wiring import Numbering, Rail, Seat

VERSION = 1


class Store:
    """It locks the folder until the process ends. A switch that leaves the config is forgotten."""

    def __init__(self, folder: Path, switches: Iterable[str]) -> None:
        self.path = folder / "relay.json"
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
            self.epoch, self.numberings = load(self.path, switches)
            self.save()
        except BlockingIOError:
            raise RailguardError(f"{folder} is in use; give each relay its own state_dir") from None
        except OSError as error:
            raise RailguardError(f"cannot keep state in {folder}: {error.strerror}") from error

    def save(self) -> None:
        """Raises OSError."""
        switches = {
            name: {
                "id": numbering.switch_id,
                "ports": list(map(_record, numbering.seats)),
                "listed": sorted(numbering.listed),
            }
            for name, numbering in self.numberings.items()
        }
        write_versioned(self.path, VERSION, {"epoch": self.epoch, "switches": switches})


def load(path: Path, switches: Iterable[str]) -> tuple[int, dict[str, Numbering]]:
    """Ids are drawn at random, so numbers from a file that was lost can match no new report."""
    data = read_versioned(path, VERSION) or {"epoch": 0, "switches": {}}
    try:
        epoch = max(int(data["epoch"]) + 1, time.time_ns() // 1000)
        known = {name: _numbering(record) for name, record in data["switches"].items()}
        if epoch >> 64:
            raise ValueError("the epoch is out of range")
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise damaged(path, error) from error
    numberings = {}
    for name in switches:
        while name not in known:
            switch_id = FIRST_RELAYED_SWITCH + secrets.randbits(31)
            if all(each.switch_id != switch_id for each in known.values()):
                known[name] = Numbering(switch_id)
        numberings[name] = known[name]
    return epoch, numberings


def _record(seat: Seat) -> dict[str, str | None]:
    (host, (rail, mac, interface)), port = seat
    return {"name": port, "host": host, "rail": rail, "mac": mac.hex(), "interface": interface}


def _numbering(record: dict[str, Any]) -> Numbering:
    seats = []
    for each in record["ports"]:
        label = checked(RailLabel(each["rail"], bytes.fromhex(each["mac"]), each["interface"]))
        port = None if each["name"] is None else port_name(each["name"])
        seats.append(Seat(Rail(parse_name(each["host"]), label), port))
    if not FIRST_RELAYED_SWITCH <= int(record["id"]) < 1 << 32 or len(seats) > MAX_PORTS:
        raise ValueError("a switch's id or number of ports is out of range")
    return Numbering(int(record["id"]), seats, frozenset(map(port_name, record["listed"])))
