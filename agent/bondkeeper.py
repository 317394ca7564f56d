"""The thread that watches one bond's members, and changes the active one.

Changing it waits on the kernel's routing lock, so none of this runs on the detection thread.
"""

import contextlib
import logging
import os
import select
import socket
import time
from collections import Counter
from collections.abc import Callable

from railguard.agent.backupport import BackupPort, test_socket
from railguard.agent.config import Config
from railguard.agent.core import bond as bonds
from railguard.agent.core.actions import Address, Remember
from railguard.agent.core.engine import Core
from railguard.agent.core.evidence import Evidence, FindingChanged, MemberChanged
from railguard.agent.core.settings import Source
from railguard.agent.host.bonding import BondFiles
from railguard.agent.host.listings import read_gateways
from railguard.agent.host.nics import Nic
from railguard.agent.host.places import place_of
from railguard.agent.host.pollers import Pollers
from railguard.agent.host.resolve import resolve
from railguard.agent.host.sampler import nic_folder, read_number
from railguard.agent.scribe import Scribe
from railguard.common import sockets
from railguard.common.units import MILLISECOND, SECOND
from railguard.common.verdict import Verdict

log = logging.getLogger(__name__)

RELEARN_NS = 30 * SECOND
TROUBLE_NS = 100 * MILLISECOND  # between looks, while the rail is out or a relay reports on it


class BondKeeper:
    def __init__(
        self,
        config: Config,
        slot: int,
        nic: Nic,
        core: Core,
        pollers: Pollers,
        scribe: Scribe,
        post: Callable[[Evidence], None],
    ) -> None:
        assert nic.bond
        sysfs = config.counters.sysfs
        self.layout = nic.bond
        self.rail = core.rails[slot]
        places = {each.name: place_of(sysfs, each.name) for each in nic.bond.members}
        memory = scribe.bonds.get(self.rail.name, bonds.BondMemory())
        self.bond = bonds.Bond(nic.bond.mode, places, core.settings, memory)
        self.changes: Counter[str] = Counter()  # of the active member, by who made them
        self.problem: str | None = None
        self._nic, self._core, self._pollers, self._scribe = nic, core, pollers, scribe
        self._post = post
        self._files = BondFiles(sysfs, nic.bond)
        self._doorbell = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        self._tests = test_socket(nic.name)
        self._ports: dict[int, BackupPort] = {}
        self._gateway: tuple[Address, Address] | None = None  # our address, and the gateway's
        self._relearn_ns = 0
        self._told: Verdict | None = None
        self._is_repaired = False

    def wake(self) -> None:
        """From any thread."""
        os.eventfd_write(self._doorbell, 1)

    def reset(self) -> None:
        self._is_repaired = True
        self.wake()

    def keep_forever(self) -> None:
        while True:
            self._learn_gateway()
            try:
                self._step()
            except OSError as error:
                self._complain(f"cannot read the bond {self.layout.name}: {error.strerror}")
                self.bond.due_ns = time.monotonic_ns() + SECOND
            self._wait()

    def _learn_gateway(self) -> None:
        """Only while no backup is answered, since it reads every route."""
        now_ns, answered = time.monotonic_ns(), self.bond.has_an_answered_backup
        if now_ns >= self._relearn_ns and not answered and self.layout.mode == bonds.ACTIVE_BACKUP:
            found = next(iter(read_gateways([self._nic])[0].items()), None)
            self._relearn_ns = now_ns + (RELEARN_NS if found else 2 * SECOND)
            if found and found != self._gateway:
                self._gateway = found
                while self._ports:
                    self._ports.popitem()[1].close()

    def _step(self) -> None:
        if self._is_repaired:
            self._is_repaired = False
            self.bond.reset()
        for order in self.bond.step(time.monotonic_ns(), self._view()):
            self._perform(order)
        if (active := self.bond.active) in self._ports:
            self._ports.pop(active).close()
        if self.bond.finding != self._told:
            self._told = self.bond.finding
            self._post(FindingChanged(self.rail.slot, Source.BOND, self._told))
        if (memory := self.bond.memory) != self._scribe.bonds.get(self.rail.name):
            self._scribe.bonds[self.rail.name] = memory
            self._scribe.note(Remember())

    def _view(self) -> bonds.View:
        """The rail's finding is read first: it must not be newer than the active member."""
        rail, uses = self.rail, self._core.settings.evidence
        finding = rail.member_finding
        active, findings = self._files.read()
        for number, known in enumerate(findings):
            view = self._pollers.view(rail.slot, number) if Source.NIC in uses else None
            by_switch = self._core.switches.finding(rail.member_ports.get(number))
            known += filter(None, (view and view.finding, by_switch))
        return bonds.View(active, findings, finding, rail.health.in_service, bool(self._gateway))

    def _perform(self, order: bonds.Order) -> None:
        bond = self.bond
        match order:
            case bonds.Ask(number) if number == bond.active:
                if self._gateway and resolve(self._nic, *self._gateway):
                    bond.on_answer(time.monotonic_ns(), number)
            case bonds.Ask(number):
                if port := self._port(number):
                    port.ask()
            case bonds.SendTestFrames(number):
                if port := self._port(number):
                    size = read_number(nic_folder(self._nic) / "mtu") or self._nic.mtu
                    port.send_tests(self._tests, size)
            case bonds.Activate(number):
                self._activate(number)
            case bonds.ActiveChanged(left):
                self._note_change(left, bond.active, by="other")
            case bonds.MemberJudged(number):
                member = bond.members[number]
                about = {"event": "member", "name": self.rail.name, "member": member.name}
                self._scribe.note(about | member.health.verdict.as_json())

    def _port(self, number: int) -> BackupPort | None:
        if number not in self._ports:
            gateway = self._gateway and self._gateway[1]
            with contextlib.suppress(OSError):
                self._ports[number] = BackupPort(self.layout.members[number], self._nic, gateway)
        return self._ports.get(number)

    def _activate(self, number: int) -> None:
        bond, left = self.bond, self.bond.active
        if not self._core.settings.protect:
            self._note_change(left, number, by="agent", enforced=False)
            return
        try:
            self._files.activate(number)
        except OSError as error:
            bond.on_refused(time.monotonic_ns(), number)
            name = bond.name_of(number)
            self._complain(f"the kernel refused to make {name} active: {error.strerror}")
        else:
            bond.on_activated(time.monotonic_ns(), number)
            self._note_change(left, number, by="agent")

    def _note_change(
        self, left: int | None, active: int | None, by: str, enforced: bool = True
    ) -> None:
        if enforced:
            self.changes[by] += 1
            self.problem = None
            self._post(MemberChanged(self.rail.slot))
        names = {"left": self.bond.name_of(left), "active": self.bond.name_of(active)}
        about = {"event": "bond", "name": self.rail.name, "bond": self.layout.name}
        self._scribe.note({**about, **names, "by": by, "enforced": enforced})

    def _complain(self, text: str) -> None:
        if text != self.problem:
            log.warning("%s", text)
        self.problem = text

    def _wait(self) -> None:
        """Until the next step is due, or there is news."""
        due_ns = self.bond.due_ns
        if self.rail.member_ports or not self.rail.health.in_service:
            due_ns = min(due_ns, time.monotonic_ns() + TROUBLE_NS)
        ports = self._ports.items()
        watched: list[int | socket.socket] = [self._doorbell, self._tests]
        watched += (sock for _, port in ports for sock in (port.answers, port.tests))
        while True:
            ready = select.select(watched, [], [], max(due_ns - time.monotonic_ns(), 0) / SECOND)[0]
            now_ns = time.monotonic_ns()
            at_rail = _frames(self._tests) if self._tests in ready else []
            for number, port in ports:
                member = self.bond.members[number]
                at_backup = _frames(port.tests) if port.tests in ready else []
                for _ in range(
                    port.count_tests(at_rail, True) + port.count_tests(at_backup, False)
                ):
                    member.on_test_frame()
                    due_ns = min(due_ns, member.test_due_ns)
                if port.answers in ready and port.was_answered():
                    self.bond.on_answer(now_ns, number)
                    due_ns = now_ns
            if self._doorbell in ready:
                os.eventfd_read(self._doorbell)
                return
            if now_ns >= due_ns:
                return


def _frames(sock: socket.socket) -> list[bytes]:
    return [frame for frame, _ in sockets.receive(sock)]
