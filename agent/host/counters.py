"""One NIC's counters, gathered from wherever its driver shows them. Every read may block.

Each meaning keeps one source between surveys. If that fails it is unknown: the next best
would differ from it by millions, and look like news.
"""

import contextlib
import errno
from dataclasses import dataclass, field
from pathlib import Path

from railguard.agent.core.actions import Address
from railguard.agent.core.counternames import (
    KERNEL,
    LANES,
    Meaning,
    Plan,
    ethtool_plan,
    plan_for,
    translate,
)
from railguard.agent.core.counters import Reading
from railguard.agent.host import ethtool
from railguard.agent.host.infiniband import GidWatch, PortState, RdmaPort, find_port, names_in
from railguard.agent.host.nics import Nic
from railguard.agent.host.sampler import Gauge, read_number
from railguard.common.units import SECOND

SURVEY_NS = 30 * SECOND
_NO_STATISTICS = errno.EOPNOTSUPP, errno.ENODEV


@dataclass(frozen=True)
class Snapshot:
    reading: Reading = field(default_factory=lambda: Reading({}))
    table: str | None = None
    rdma: tuple[RdmaPort, PortState] | None = None
    gid_indexes: dict[Address, int | None] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()


class Survey:
    """Which counters a NIC has, and where. Raises OSError if its driver will not say."""

    def __init__(self, sysfs: Path, nic: Nic) -> None:
        self.nic = nic
        self._folder = folder = sysfs / "class/net" / nic.name
        self._places = _statistic_places(nic.name)
        self._count = max(self._places.values(), default=-1) + 1
        driver, self._driver_plan = ethtool_plan(self._places)
        self._places = {
            name: self._places[name] for names in self._driver_plan.values() for name in names
        }
        self._kernel_plan: Plan = {}
        if not {Meaning.RX_PACKETS, Meaning.CRC_ERRORS} <= self._driver_plan.keys():
            driver, self._driver_plan = None, {}
            self._kernel_plan = plan_for(KERNEL, names_in(folder / "statistics"))
        self._gauges = {
            name: Gauge(folder / "statistics" / name)
            for names in self._kernel_plan.values()
            for name in names
        }
        self.table = driver or "kernel"
        taken = self._driver_plan.keys() | self._kernel_plan.keys()
        self._fec = [
            meaning
            for meaning in _fec_counts(nic.ifindex)
            if (LANES[0] if meaning in LANES else meaning) not in taken
        ]
        self.port = port = find_port(sysfs, nic.name)
        offered = port.plan() if port else {}
        self._rdma_plan = {each: names for each, names in offered.items() if each not in taken}
        self._arrivals = self._choose_arrivals()
        self._origin = f"{nic.ifindex} {self.table} {port} {self._arrivals}"

    def _choose_arrivals(self) -> tuple[Meaning, ...]:
        """Errors are the port's, so they must be set against all its frames, not the kernel's."""
        if self._driver_plan:
            return (Meaning.RX_PACKETS,)
        device = self._folder / "device"
        if "physfn" in names_in(device) or read_number(device / "sriov_numvfs"):
            return ()
        if self.port and not self.port.software_parent():
            return Meaning.RX_PACKETS, Meaning.RDMA_RX_PACKETS
        return (Meaning.RX_PACKETS,)

    def read(self, usable: bool) -> Reading:
        """Raises OSError if the driver's statistics fail, or are no longer those surveyed."""
        counts = translate(self._kernel_plan, lambda name: self._gauges[name].read())
        if self._driver_plan:
            values = ethtool.statistic_values(self.nic.name, self._count)
            counts |= translate(self._driver_plan, lambda name: values[self._places[name]])
        if self._fec:
            fec = _fec_counts(self.nic.ifindex)
            counts |= {meaning: fec.get(meaning) for meaning in self._fec}
        if self.port:
            counts |= self.port.counts(self._rdma_plan)
        return Reading(counts, self._arrivals, self._origin, usable)

    def close(self) -> None:
        for gauge in self._gauges.values():
            gauge.close()


def _statistic_places(interface: str) -> dict[str, int]:
    try:
        return ethtool.statistic_names(interface)
    except OSError as error:
        if error.errno not in _NO_STATISTICS:
            raise
        return {}


def _fec_counts(ifindex: int) -> dict[Meaning, int]:
    with contextlib.suppress(OSError):
        return ethtool.fec_counts(ifindex)
    return {}


class NicReader:
    def __init__(self, sysfs: Path) -> None:
        self._sysfs = sysfs
        self._survey: Survey | None = None
        self._surveyed_ns = 0
        self._port_state: PortState | None = None
        self._gids = GidWatch()

    def read(self, now_ns: int, nic: Nic) -> Snapshot:
        survey = self._survey
        if survey and survey.nic == nic and now_ns - self._surveyed_ns < SURVEY_NS:
            with contextlib.suppress(OSError):  # as when the number of queues has changed
                return self._read(survey, thorough=False)
        self.close()
        try:
            self._survey, self._surveyed_ns = Survey(self._sysfs, nic), now_ns
            return self._read(self._survey, thorough=True)
        except OSError as error:
            return Snapshot(warnings=(f"cannot read the NIC's counters: {error.strerror}",))

    def close(self) -> None:
        if self._survey:
            self._survey.close()
        self._survey = None

    def _read(self, survey: Survey, thorough: bool) -> Snapshot:
        port, state = survey.port, self._port_state
        if port is None:
            return Snapshot(survey.read(usable=True), survey.table)
        if thorough or state is None or port.state() != state.state:
            self._port_state = state = port.describe()
            thorough = True
            if state.state is None:
                self._surveyed_ns -= SURVEY_NS  # the device may be gone, or renamed
        self._gids.check(port, survey.nic.addresses, thorough)
        warnings = self._gids.drift(port)
        if state.state not in ("ACTIVE", None):
            warnings.append(f"{port} is {state.state}, so RDMA cannot use it")
        reading = survey.read(usable=state.state == "ACTIVE")
        return Snapshot(reading, survey.table, (port, state), self._gids.indexes, tuple(warnings))
