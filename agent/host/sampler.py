"""Reading a NIC's drop counters, queue and speed.

Some of these reads wait on a driver or on the kernel's routing lock, so they have threads of
their own. Speed, the slowest, is read apart from the rest.
"""

import contextlib
import os
import queue
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from railguard.agent.core.evidence import NicSample
from railguard.agent.host.nics import Nic
from railguard.common import netlink

PERIOD_S = 1.0  # the core asks for more when packets are missing
SPEED_PERIOD_S = 0.25
SHORTEST_GAP_S = 0.001

# The ways in which a driver reports a frame that reached it and was not delivered.
_RX_DROPS = ("rx_dropped", "rx_missed_errors", "rx_fifo_errors", "rx_over_errors")


class Gauge:
    """A number that is read often. Its file stays open: opening costs far more than reading."""

    def __init__(self, path: Path | str) -> None:
        self._path = path
        self._descriptor: int | None = None

    def read(self) -> int | None:
        """None if it cannot be read, or is the -1 with which drivers say "unknown"."""
        try:
            if self._descriptor is None:
                self._descriptor = os.open(self._path, os.O_RDONLY)
            number = int(os.pread(self._descriptor, 32, 0))
        except (OSError, ValueError):
            self.close()  # the NIC may be another by now
            return None
        return number if number >= 0 else None

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
        self._descriptor = None


def read_number(path: Path | str) -> int | None:
    gauge = Gauge(path)
    number = gauge.read()
    gauge.close()
    return number


def nic_folder(nic: Nic) -> Path:
    return Path("/sys/class/net", nic.name)


class Sampler:
    def __init__(self, nics: Sequence[Nic], deliver: Callable[[NicSample], None]) -> None:
        self._nics = nics
        self._deliver = deliver
        self._netlink = netlink.route_socket()
        self._requests: queue.SimpleQueue[int] = queue.SimpleQueue()
        self._counters = [
            [
                Gauge(nic_folder(nic) / "statistics" / name)
                for name in ("tx_dropped", "rx_crc_errors", *_RX_DROPS)
            ]
            for nic in nics
        ]
        self._speed_gauges = [Gauge(nic_folder(nic) / "speed") for nic in nics]
        self._speeds = list(map(Gauge.read, self._speed_gauges))

    def request(self, slot: int) -> None:
        self._requests.put(slot)

    def sample_forever(self) -> None:
        round_due = 0.0
        while True:
            slots = set()
            with contextlib.suppress(queue.Empty):
                slots.add(self._requests.get(timeout=max(round_due - time.monotonic(), 0)))
                while True:
                    slots.add(self._requests.get_nowait())
            if time.monotonic() >= round_due:
                slots, round_due = set(range(len(self._nics))), time.monotonic() + PERIOD_S
            for slot in slots:
                self._deliver(self._sample(slot))
            time.sleep(SHORTEST_GAP_S)

    def read_speeds_forever(self) -> None:
        while True:
            time.sleep(SPEED_PERIOD_S)
            for slot, gauge in enumerate(self._speed_gauges):
                if (speed := gauge.read()) != self._speeds[slot]:
                    self._speeds[slot] = speed
                    self.request(slot)

    def _sample(self, slot: int) -> NicSample:
        taken_ns = time.monotonic_ns()
        try:
            qdisc = netlink.read_queue(self._netlink, self._nics[slot].ifindex)
        except OSError:
            qdisc = None
        tx_drops, crc_errors, *rx = map(Gauge.read, self._counters[slot])
        rx_drops = None if None in rx else sum(filter(None, rx))
        return NicSample(slot, taken_ns, qdisc, tx_drops, rx_drops, crc_errors, self._speeds[slot])
