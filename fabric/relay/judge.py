"""From one source's readings of a port to its state, and from states to a bitmap. No I/O.

Only what both counters show over one unbroken interval is evidence. An interval in which either
was reset, wrapped or stood still, or the link changed, says nothing.
"""

from collections.abc import Sequence
from typing import NamedTuple

from railguard.agent.core.losstest import LossTest
from railguard.bpf.wire.bitmap import Bitmap
from railguard.common.units import SECOND, format_share
from railguard.common.verdict import State
from railguard.fabric.readings import Link, Reading

STALE_INTERVALS = 3
STUCK_NS = 60 * SECOND  # at least: a switch may refresh its counters less often than it sends them
FALSE_ALARM = 1e-6
EVENTS = 2


class Thresholds(NamedTuple):
    suspect_loss: float = 1e-4
    degraded_loss: float = 1e-3


class PortJudge:
    def __init__(self, interval_ns: int, thresholds: Thresholds) -> None:
        self.evidence = ""  # for the latest `degraded`
        self._thresholds = thresholds
        self._stale_ns = STALE_INTERVALS * interval_ns
        self._link = Link.UNKNOWN
        self._link_until_ns = self._counted_until_ns = self._moved_until_ns = 0
        self._transitions: int | None = None
        self._uncounted_changes = 0  # seen in the link's state, and not yet in its counter
        self._packets: int | None = None  # each waits here for the other
        self._errors: int | None = None
        self._baseline: tuple[int, int] | None = None
        self._forget_loss()

    def _forget_loss(self) -> None:
        self._test = LossTest(*self._thresholds, FALSE_ALARM, EVENTS)
        self._doubtful = False
        self._erring_intervals = 0  # in a row
        self._probation = 0, 0  # frames and errors

    def state(self, now_ns: int) -> State:
        """`suspect` is one bad interval, which may have been a burst."""
        if now_ns >= self._link_until_ns or self._link == Link.UNKNOWN:
            return State.UNKNOWN
        if self._link == Link.DOWN:
            return State.DOWN
        if now_ns >= min(self._counted_until_ns, self._moved_until_ns):
            return State.UNKNOWN
        if self._test.alarm:
            return State.DEGRADED
        return State.SUSPECT if self._doubtful else State.HEALTHY

    def observe(self, now_ns: int, reading: Reading) -> None:
        if reading.restarted:
            self._baseline = self._transitions = None
        if reading.link is not None:
            self._uncounted_changes += {self._link, reading.link} == {Link.UP, Link.DOWN}
            self._set_link(now_ns, reading.link)
        if reading.transitions is not None:
            self._count_transitions(now_ns, reading.transitions, reading.link is not None)
        if reading.packets is not None:
            self._packets = reading.packets
        if reading.crc_errors is not None:
            self._errors = reading.crc_errors
        if self._packets is not None and self._errors is not None:
            before, self._baseline = self._baseline, (self._packets, self._errors)
            self._counted_until_ns = now_ns + self._stale_ns
            if before and self._packets > before[0] and self._errors >= before[1]:
                self._moved_until_ns = now_ns + max(self._stale_ns, STUCK_NS)
                self._weigh(self._packets - before[0], self._errors - before[1])
            self._packets = self._errors = None

    def _set_link(self, now_ns: int, link: Link) -> None:
        if link != self._link:
            self._baseline = None  # a link spoils frames as it goes down or trains
            if link == Link.DOWN:  # and what comes up may be another cable
                self._moved_until_ns = 0
                self._forget_loss()
        self._link, self._link_until_ns = link, now_ns + self._stale_ns

    def _count_transitions(self, now_ns: int, total: int, with_state: bool) -> None:
        """The counter may tell of a change before the state does, or after it."""
        before, self._transitions = self._transitions, total
        if before is None or total < before:
            self._uncounted_changes = 0
        elif total > before:
            self._baseline = None
            unseen = max(total - before - self._uncounted_changes, 0)
            self._uncounted_changes = max(self._uncounted_changes - (total - before), 0)
            if unseen % 2 and not with_state:
                if self._link == Link.UP:
                    self._set_link(now_ns, Link.DOWN)
                else:  # it has come up, and the state will say so
                    self._uncounted_changes = -1

    def _weigh(self, packets: int, errors: int) -> None:
        frames = packets + errors
        if self._test.alarm:
            self._serve_probation(frames, errors)
            return
        self._erring_intervals = self._erring_intervals + 1 if errors else 0
        # A fault that began late in the last interval was diluted there, yet has outlasted it.
        # Errors from further back are the link's usual few, and make no burst a fault.
        parts = EVENTS if self._erring_intervals == EVENTS else 1
        for part in range(parts):
            self._test.observe((frames + part) // parts, (errors + part) // parts)
        alone = LossTest(*self._thresholds, FALSE_ALARM, 1)
        alone.observe(frames, errors)
        self._doubtful = alone.alarm
        if errors:
            self.evidence = (
                f"{errors} CRC errors in {frames} frames ({format_share(errors / frames)}); "
                f"intervals in a row with errors: {self._erring_intervals}"
            )

    def _serve_probation(self, frames: int, errors: int) -> None:
        """A rail that traffic has left has few errors too, so only frames clear it, not time."""
        frames, errors = frames + self._probation[0], errors + self._probation[1]
        self._probation = frames, errors
        if errors > frames * self._thresholds.suspect_loss:
            self._probation = 0, 0
        elif frames >= 10 / self._thresholds.degraded_loss:
            self._forget_loss()


def combine(believed: Sequence[State], hearsay: Sequence[State]) -> State:
    """The worst that is known. Hearsay can only confirm what a believed source suspects."""
    known = [state for state in believed if state != State.UNKNOWN]
    worst = max(known, key=lambda state: state.severity, default=State.UNKNOWN)
    if worst == State.SUSPECT and State.DEGRADED in hearsay:
        return State.DEGRADED
    return worst


def bitmap_of(states: Sequence[State]) -> Bitmap:
    """A switch checks only the frames that it receives, which are the host's tx."""

    def plane(*members: State) -> int:
        return sum(1 << port for port, state in enumerate(states) if state in members)

    down = plane(State.DOWN)
    return Bitmap(len(states), down | plane(State.DEGRADED), down, down, plane(State.UNKNOWN))
