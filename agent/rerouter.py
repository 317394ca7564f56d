"""The thread that probes the fabric's paths and moves flows among them.

It sleeps while no flow crosses the fabric. Detection outranks it.
"""

import contextlib
import os
import random
import select
import time
from collections.abc import Sequence
from pathlib import Path

from railguard.agent.core.allowance import Allowance
from railguard.agent.core.engine import Core
from railguard.agent.core.rerouting import actions as do
from railguard.agent.core.rerouting.core import SENDING_NS, Rerouting
from railguard.agent.core.rerouting.plan import End, Plan
from railguard.agent.core.rerouting.policies import POLICIES
from railguard.agent.core.switches import Port
from railguard.agent.host.nics import Nic
from railguard.agent.pathkeeper import PathKeeper
from railguard.agent.scribe import Scribe
from railguard.bpf.datapath import Datapath
from railguard.bpf.structs import IPV4, IPV6
from railguard.bpf.wire import pathprobe
from railguard.bpf.wire.flows import PairKey
from railguard.common import sockets
from railguard.common.rpc import Message
from railguard.common.units import MILLISECOND, SECOND

SCAN_NS = 100 * MILLISECOND  # in case a call was lost
REST_SHARE = 2  # of the processor time that a step took, so that a flood of flows starves nothing
HURRY_BURST, HURRY_EVERY_NS = 8, 100 * MILLISECOND  # steps with no rest, while a path is in doubt
EVENT_BURST, EVENT_EVERY_NS = 300, 60 * SECOND  # so that verdicts stay in the journal for days
_ECN_CAPABLE = 2


class Rerouter:
    def __init__(
        self,
        plan: Plan,
        state_dir: Path,
        core: Core,
        nics: Sequence[Nic],
        datapath: Datapath,
        scribe: Scribe,
    ) -> None:
        assert datapath.segments
        self.map = datapath.segments
        self.map.set_own([rail.anchor for rail in core.rails], plan.locators)
        self._core, self._nics, self._datapath, self._scribe = core, nics, datapath, scribe
        self.core = Rerouting(plan, POLICIES[plan.policy], self, random.SystemRandom().random)
        self.keeper = PathKeeper(state_dir, self.core, self.map)
        self._data_class = plan.dscp << 2 | _ECN_CAPABLE
        self._sockets = [sockets.probe_socket(nic.device, 0) for nic in nics]
        self._events, self._skipped = Allowance(EVENT_BURST, EVENT_EVERY_NS), 0
        self._hurries = Allowance(HURRY_BURST, HURRY_EVERY_NS)
        self._doorbell = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)

    def prepare(self) -> None:
        """Fills the maps from what the last run left, once the peers are known."""
        self.keeper.restore(self._core)
        for action in self.core.start():
            self._perform(action)

    def ends(self, pair: PairKey) -> tuple[End, End] | None:
        rail, peer = self._core.rails[pair.rail], self._core.peers.by_number.get(pair.peer)
        told = peer.announcement if peer else None
        if not (peer and told and pair.peer_rail < len(told.rails)):
            return None
        notice = told.rails[pair.peer_rail]
        own, far = rail.anchor, notice.anchor
        if not (own and far and own.block == far.block and own.leaf != far.leaf):
            return None
        return (
            End(
                rail.name,
                self._nics[pair.rail].addresses[0],
                own,
                rail.port,
                self._core.settings.protect,
            ),
            End(f"{peer.name}/{notice.name}", notice.addresses[0], far, notice.port, told.protects),
        )

    def congested(self, port: Port) -> bool | None:
        return self._core.switches.congested(port)

    def wake(self) -> None:
        """For other threads, when a bitmap has come or a peer has changed."""
        if self.core.flows:
            os.eventfd_write(self._doorbell, 1)

    def reroute_forever(self) -> None:
        calls, scanned_ns, asked = self.map.calls, 0, 0
        while True:
            echoes = self.map.echoes()
            due_ns = self.core.due_ns if len(echoes) >= asked else self.core.missing_due_ns
            wait_ns = max(due_ns - time.monotonic_ns(), 0)
            ready = select.select([calls.fd, self._doorbell], [], [], wait_ns / SECOND)[0]
            began_ns, numbers = time.thread_time_ns(), list(self.core.flows)
            if self._doorbell in ready:
                os.eventfd_read(self._doorbell)
            if calls.fd in ready or time.monotonic_ns() - scanned_ns > SCAN_NS:
                calls.read()
                scanned_ns = time.monotonic_ns()
                numbers = self.map.seen_since(scanned_ns - SENDING_NS)
            readings, echoes = self.map.read(numbers), echoes + self.map.echoes()
            actions = self.core.step(time.monotonic_ns(), readings, echoes)
            for action in actions:
                self._perform(action)
            asked = sum(isinstance(action, do.SendProbe) for action in actions)
            self._rest(time.thread_time_ns() - began_ns)

    def _rest(self, worked_ns: int) -> None:
        """A dead path takes several rounds of checks to find, and traffic is lost meanwhile."""
        if self.core.is_checking and self._hurries.allows(now_ns := time.monotonic_ns()):
            self._hurries.spend(now_ns)
        else:
            time.sleep(REST_SHARE * worked_ns / SECOND)

    def _perform(self, action: do.Action) -> None:
        match action:
            case do.SendProbe():
                self._send(action)
                return
            case do.SetPair():
                self.map.set_pair(*action)
            case do.MoveFlow():
                self.map.move(*action)
            case do.LinkChanged():
                self._scribe.note({"event": "link", **action._asdict()})
            case _ if self._events.allows(now_ns := time.monotonic_ns()):
                self._events.spend(now_ns)
                self._scribe.note(self._event(action) | {"skipped": self._skipped})
                self._skipped = 0
            case _:
                self._skipped += 1
        self.keeper.unsaved.set()

    def _send(self, probe: do.SendProbe) -> None:
        slot, datapath = probe.rail, self._datapath
        if not (gateway := datapath.gateway(slot, IPV6) or datapath.gateway(slot, IPV4)):
            return
        is_data = probe.kind in (do.Kind.DATA, do.Kind.FULL)
        frame = pathprobe.frame(
            gateway + self._nics[slot].mac,
            probe.course,
            self._data_class if is_data else sockets.TRAFFIC_CLASS,
            datapath.mtu(slot) if probe.kind == do.Kind.FULL else 0,
            (self.map.cookie, probe.nonce, time.monotonic_ns()),
        )
        with contextlib.suppress(OSError):  # as good as lost, on all of the rail's paths alike
            self._sockets[slot].send(frame)

    def _event(self, news: do.Rerouted | do.TroubleChanged) -> Message:
        ends = {"name": news.rail, "peer": news.peer}
        if isinstance(news, do.TroubleChanged):
            return {"event": "congestion", **ends, "trouble": news.trouble}
        return {
            "event": "reroute",
            **ends,
            "flow": self.map.describe(news.number),
            "from": news.left,
            "to": news.took,
            "reason": news.reason,
            "signal_ns": news.signal_ns,
            "moved_ns": news.moved_ns,
        }
