"""What a switch says of a port, whichever protocol brought it."""

from enum import Enum, auto
from typing import NamedTuple

from railguard.bpf.wire.codec import MalformedError

MAX_TEXT = 255  # as LLDP's own fields


class Link(Enum):
    UP = auto()
    DOWN = auto()
    UNKNOWN = auto()


class Reading(NamedTuple):
    """None is a value that was not given. Counters are running totals of what the port received."""

    link: Link | None = None
    packets: int | None = None
    crc_errors: int | None = None
    transitions: int | None = None  # of the link, between up and down
    restarted: bool = False  # these counters cannot be compared with earlier ones


class Neighbour(NamedTuple):
    """As LLDP gives it."""

    system_name: str = ""
    port_id: str = ""
    port_description: str = ""


def port_name(text: str) -> str:
    """A port's name reaches logs and labels."""
    if not 0 < len(text) <= MAX_TEXT or not text.isprintable():
        raise MalformedError(f"{text[:MAX_TEXT]!r} is not a port's name")
    return text
