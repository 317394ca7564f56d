"""The stream that runs through a series of trials, and the gaps that it leaves."""

import time
from contextlib import ExitStack

from railguard.common.units import SECOND
from railguard.switchsim.lab import Lab
from railguard.switchsim.traffic import Gap, Stream, StreamSpec
from trials import load
from trials.contenders import ENDS

HARD_RATE, GRAY_RATE = 20_000, 50_000
LONGEST_NS = 3600 * SECOND
WARM_UP_S = 0.15


class Traffic(ExitStack):
    def __init__(self, lab: Lab) -> None:
        super().__init__()
        self.gaps: list[Gap] = []
        self.damaged = 0
        self._lab = lab
        self._rate: int | None = None
        self._stream: Stream | None = None
        self._sent: dict[int, tuple[int, int]] = {}  # by the rate asked for: packets, and time

    def set_rate(self, rate: int | None) -> None:
        """A change of rate is a new stream. None ends it."""
        if rate == self._rate:
            return
        stream, asked, self._stream, self._rate = self._stream, self._rate, None, None
        if stream and asked:
            result = stream.stop()
            self.close()
            self.gaps += result.gaps
            self.damaged += result.damaged
            packets, time_ns = self._sent.get(asked, (0, 0))
            self._sent[asked] = packets + result.sent, time_ns + result.end_ns - result.start_ns
        if rate:
            spec = StreamSpec(ENDS["sender"], ENDS["receiver"], rate, duration_ns=LONGEST_NS)
            self._stream = self.enter_context(load.stream(self._lab, spec, rate <= HARD_RATE))
            self._rate = rate
            time.sleep(WARM_UP_S)

    def achieved(self, rate: int) -> int:
        """Packets a second, over the ended streams that asked for this rate."""
        packets, time_ns = self._sent.get(rate, (0, 0))
        return packets * SECOND // max(time_ns, 1)
