"""The thread that tries each rail's gateway with a small and a full-size loop."""

import logging
import time
from collections.abc import Callable, Sequence

from railguard.agent.core.evidence import FindingChanged
from railguard.agent.core.mtu import MtuTest, findings
from railguard.agent.core.rail import Rail
from railguard.agent.core.settings import Source
from railguard.agent.host.listings import read_gateways
from railguard.agent.host.nics import Nic
from railguard.agent.host.resolve import resolve
from railguard.agent.loops import Loops
from railguard.bpf.datapath import Datapath
from railguard.bpf.wire.link import family_of
from railguard.common import sockets
from railguard.common.units import SECOND

log = logging.getLogger(__name__)

RELEARN_S = 5.0


class Gateways:
    def __init__(
        self,
        nics: Sequence[Nic],
        rails: Sequence[Rail],
        datapath: Datapath,
        post: Callable[[FindingChanged], None],
    ) -> None:
        self.problems: list[str] = []
        self._nics = nics
        self._rails = rails
        self._datapath = datapath
        self._post = post
        self._sockets = [sockets.probe_socket(nic.device, 0) for nic in nics]

    def learn(self, slots: Sequence[int]) -> None:
        """For observe mode, in which no plumbing asks for the gateways' MAC addresses. Blocks."""
        gateways = read_gateways(self._nics)
        for slot in slots:
            for own, gateway in gateways[slot].items():
                if mac := resolve(self._nics[slot], own, gateway):
                    self._datapath.set_gateway(slot, family_of(own), mac)

    def learn_forever(self) -> None:
        """A repair may bring a new switch."""
        while True:
            time.sleep(RELEARN_S)
            if silent := [rail.slot for rail in self._rails if not rail.prober.answering]:
                self.learn(silent)

    def try_sizes_forever(self) -> None:
        senders = [Loops(nic, slot, self._datapath) for slot, nic in enumerate(self._nics)]
        tests = [MtuTest() for _ in senders]
        while True:
            sizes = list(map(Loops.send_pair, senders, self._sockets))
            time.sleep(min(test.period_ns for test in tests) / SECOND)
            before = findings(tests)
            for sender, test, size in zip(senders, tests, sizes, strict=True):
                if size:
                    test.observe(size, *sender.pair_returned(size))
            for slot, finding in enumerate(findings(tests)):
                if finding != before[slot]:
                    self._post(FindingChanged(slot, Source.MTU, finding))
            self._note_strays([sender.has_strayed() for sender in senders])

    def _note_strays(self, strayed: Sequence[bool]) -> None:
        problems = [
            f"the gateway sends the packets of {nic.name} to another NIC, so its probes prove "
            "nothing; where NICs share a subnet, set net.ipv4.conf.all.arp_ignore=1 and "
            "arp_announce=2"
            for nic, astray in zip(self._nics, strayed, strict=True)
            if astray
        ]
        for problem in set(problems) - set(self.problems):
            log.warning("%s", problem)
        self.problems = problems
