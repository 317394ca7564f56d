"""The thread that tries each rail's gateway with a small and a full-size loop."""

import contextlib
import logging
import time
from collections.abc import Callable, Sequence
from ipaddress import ip_address

from pyroute2 import IPRoute, NetlinkError

from railguard.agent.core.evidence import FindingChanged
from railguard.agent.core.mtu import MtuTest, findings
from railguard.agent.core.rail import Rail
from railguard.agent.core.settings import Source
from railguard.agent.host.nics import Nic
from railguard.agent.host.resolve import resolve
from railguard.agent.host.tables import Tables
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

    def learn(self, slots: Sequence[int]) -> None:
        """For observe mode, in which no plumbing asks for the gateways' MAC addresses. Blocks."""
        with contextlib.suppress(NetlinkError, OSError), IPRoute() as netlink:
            routes = Tables(netlink, self._nics).routes()
            gateways = {(each.interface, each.family): each.gateway for each in reversed(routes)}
            for slot in slots:
                nic = self._nics[slot]
                for own in nic.addresses:
                    gateway = gateways.get((nic.name, family_of(own)))
                    if gateway and (mac := resolve(nic, own, ip_address(gateway))):
                        self._datapath.set_gateway(slot, family_of(own), mac)

    def learn_forever(self) -> None:
        """A repair may bring a new switch."""
        while True:
            time.sleep(RELEARN_S)
            if silent := [rail.slot for rail in self._rails if not rail.prober.answering]:
                self.learn(silent)

    def try_sizes_forever(self) -> None:
        senders = [Loops(nic, slot, self._datapath) for slot, nic in enumerate(self._nics)]
        socks = [sockets.probe_socket(nic.name, 0) for nic in self._nics]
        tests = [MtuTest() for _ in senders]
        while True:
            sizes = list(map(Loops.send_pair, senders, socks))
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
