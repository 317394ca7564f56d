"""Telling a link that passes small packets and swallows full-size ones."""

from railguard.common.units import MILLISECOND, SECOND
from railguard.common.verdict import Cause, Direction, State, Verdict

MISSES = 12  # in a row and over 3 s, since a full queue also takes small packets more readily
PERIOD_NS, HURRIED_NS = SECOND, 250 * MILLISECOND


class MtuTest:
    def __init__(self) -> None:
        self.finding: Verdict | None = None
        self._misses = 0

    @property
    def period_ns(self) -> int:
        return HURRIED_NS if self._misses else PERIOD_NS

    def observe(self, size: int, small_returned: bool, large_returned: bool) -> None:
        """Takes a pair of probes. One of which neither returned says nothing of sizes."""
        if large_returned:
            self._misses, self.finding = 0, None
        elif small_returned:
            self._misses += 1
            if self._misses == MISSES:
                text = (
                    f"small probes return and those of {size} bytes do not; "
                    "compare the switch port's MTU with the NIC's"
                )
                self.finding = Verdict(State.DEGRADED, Direction.UNKNOWN, Cause.MTU, (text,))
