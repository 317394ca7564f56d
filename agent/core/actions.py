"""Everything that the core asks for, to be done in the order given."""

from ipaddress import IPv4Address, IPv6Address
from typing import NamedTuple

from railguard.bpf.wire.announcement import Announcement
from railguard.bpf.wire.link import Tally
from railguard.common.verdict import Verdict

Address = IPv4Address | IPv6Address


class SendProbes(NamedTuple):
    rail: int
    copies: int
    sequence: int
    colour: int
    marking: bool  # use the colour from now on; until a switch answers, nothing would clear it
    heartbeats: int
    tally: Tally


class SendTests(NamedTuple):
    """Marked frames that the switch sends straight back, to measure a rail that is out of use."""

    rail: int
    frames: int
    size: int


class SampleNic(NamedTuple):
    rail: int


class SetRow(NamedTuple):
    row: int
    avoid_local: int
    avoid_peer: int
    paths: tuple[tuple[int, int], ...]  # a local rail and a peer's rail


class SetPeerRow(NamedTuple):
    peer: int
    row: int


class SetPeerAddresses(NamedTuple):
    peer: int
    addresses: tuple[tuple[int, Address], ...]


class Announce(NamedTuple):
    announcement: Announcement
    lifetime_ns: int
    destinations: tuple[tuple[int, Address], ...]  # a local rail, and where to send from it


class VerdictChanged(NamedTuple):
    rail: str  # "rail0" for our own, "h1/rail0" for a peer's
    verdict: Verdict


class UseChanged(NamedTuple):
    """In observe mode this says what would have been done."""

    left: tuple[str, ...]
    resumed: tuple[str, ...]
    in_use: tuple[str, ...]


class PeerChanged(NamedTuple):
    peer: str
    known: bool


class Remember(NamedTuple):
    """What must survive a restart has changed."""


Action = (
    SendProbes
    | SendTests
    | SampleNic
    | SetRow
    | SetPeerRow
    | SetPeerAddresses
    | Announce
    | VerdictChanged
    | UseChanged
    | PeerChanged
    | Remember
)
