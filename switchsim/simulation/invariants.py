"""What must hold after every step of every core, judged against what the links really did."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from railguard.agent.core import actions as do
from railguard.agent.core import evidence as seen
from railguard.agent.core.detours import NEEDLESS_BURST, NEEDLESS_EVERY_NS
from railguard.agent.core.engine import Core
from railguard.agent.core.peers import Peer
from railguard.bpf.wire.reports import Report
from railguard.common.units import SECOND
from railguard.common.verdict import Cause, State
from railguard.switchsim.simulation.host import Host
from railguard.switchsim.simulation.link import Link

# How long after a repair a rail may still be taken out of service: a report lives for 3 s, and
# on its way it may be late, or wait for a stalled agent.
STALE_NEWS_NS = 8 * SECOND

_ROUTINE_EVIDENCE = seen.ProbeDue, seen.SentryCalled, seen.EchoArrived, seen.NicSample
_ROUTINE_ACTIONS = do.SendProbes, do.SendTests, do.SampleNic, do.HandOver


class Violation(Exception):
    def __init__(self, invariant: str, detail: str) -> None:
        super().__init__(f"{invariant}: {detail}")
        self.invariant = invariant


class Truth(NamedTuple):
    links: Mapping[str, Link]  # by a rail's full name
    tally: Counter[str]


class Inspector:
    """Watches one run of one agent."""

    def __init__(self, host: Host, core: Core, truth: Truth) -> None:
        self._host, self._core = host, core
        self._links, self._tally = truth
        self._own = core.own
        self._out_of_service = {rail.name for rail in core.rails if not rail.health.in_service}
        self._returns_ns: list[int] = []
        self._needless_ns: list[int] = []
        self._announced_ns: dict[str, int] = {}
        self._newest: dict[int, tuple[Report, int]] = {}  # by switch, with its expiry

    def after_step(
        self, now_ns: int, evidence: seen.Evidence, sent_ns: int, actions: list[do.Action]
    ) -> None:
        """`sent_ns` is when an announcement really left its host."""
        self._tally["steps"] += 1
        news = [action for action in actions if not isinstance(action, _ROUTINE_ACTIONS)]
        if not news and isinstance(evidence, _ROUTINE_EVIDENCE) and self._core.own == self._own:
            return  # nothing that is looked at below has been touched
        for action in news:
            if isinstance(action, do.VerdictChanged):
                self._check_verdict(now_ns, action)
            elif isinstance(action, do.DetourChanged):
                self._check_detour(now_ns, action)
            elif isinstance(action, do.HoldChanged) and action.reason:
                self._tally[f"holds for {action.reason}"] += 1
        if self._core.own != self._own:
            self._check_move()
            self._check_return(now_ns)
        self._own = self._core.own
        if isinstance(evidence, seen.AnnouncementArrived):
            self._check_announcement(evidence, sent_ns)
        elif isinstance(evidence, seen.ReportsArrived):
            self._check_reports(now_ns, evidence.reports)
        for peer in self._core.peers:
            self._check_row(peer)

    def _require(self, holds: object, invariant: str, detail: str) -> None:
        if not holds:
            raise Violation(invariant, f"{self._host.name} {detail}")

    def _check_verdict(self, now_ns: int, change: do.VerdictChanged) -> None:
        rail, verdict = change
        if not verdict.state.is_fault:
            self._out_of_service.discard(rail)
            return
        link = self._links[rail if "/" in rail else f"{self._host.name}/{rail}"]
        detail = f"calls {link.name} {verdict.state}: {'; '.join(verdict.evidence)}"
        self._require(link.damaged_ns is not None, "only a bad link is blamed", detail)
        if "/" not in rail and rail not in self._out_of_service:
            self._out_of_service.add(rail)
            self._tally[f"verdicts {verdict.state}"] += 1
            recent = link.damages or now_ns - (link.damaged_ns or 0) < STALE_NEWS_NS
            self._require(recent, "only a bad link is blamed", f"{detail}, long after its repair")

    def _check_detour(self, now_ns: int, change: do.DetourChanged) -> None:
        if change.active:
            self._tally["detours"] += 1
            self._require(
                len(self._own.in_use) > 1, "the last working rail is never left", "detours from it"
            )
        elif change.needless:
            self._tally["needless detours"] += 1
            self._check_rate(now_ns, self._needless_ns, NEEDLESS_BURST, NEEDLESS_EVERY_NS)

    def _check_return(self, now_ns: int) -> None:
        """Leaving rails that are all dead is never held back."""
        before, rate = self._own.in_use, self._core.settings.returns_per_minute
        if set(self._core.own.in_use) - set(before) and not self._are_dead(before):
            self._check_rate(now_ns, self._returns_ns, rate, 60 * SECOND // rate)

    def _check_rate(self, now_ns: int, times_ns: list[int], burst: int, every_ns: int) -> None:
        times_ns.append(now_ns)
        for count, since_ns in enumerate(reversed(times_ns), 1):
            self._require(
                count <= burst + (now_ns - since_ns) // every_ns,
                "moves respect the rate limit",
                f"moved {count} times in {(now_ns - since_ns) / SECOND:g} s",
            )

    def _are_dead(self, slots: tuple[int, ...]) -> bool:
        healths = (self._core.rails[slot].health for slot in slots)
        return all(
            each.verdict.state == State.DOWN and each.probation_since_ns is None for each in healths
        )

    def _check_move(self) -> None:
        self._tally["moves"] += 1
        rails, in_use = self._core.rails, self._core.own.in_use
        invariant = "the last working rail is never left"
        self._require(in_use, invariant, "uses no rail")
        all_dead = self._are_dead(in_use)
        for slot in set(self._own.in_use) - set(in_use):
            rail = rails[slot]
            self._require(not rail.health.in_service, invariant, f"left {rail.name}, in service")
            self._require(
                rail.health.verdict.state == State.DOWN or not all_dead,
                invariant,
                f"left {rail.name}, which is only lossy, for dead rails",
            )

    def _check_row(self, peer: Peer) -> None:
        own, row = self._core.own, self._host.row_of(peer.number)
        holds = (
            (row.avoid_local, row.avoid_peer) == (own.avoided, peer.rails.avoided)
            and row.paths
            and all(near in own.in_use and far in peer.rails.in_use for near, far in row.paths)
        )
        if not holds:
            detail = f"has {row} for {peer.name}, but uses {own.in_use} and {peer.rails.in_use}"
            self._require(False, "the rows match the core's view", detail)
        if row.avoid_peer:
            for slot, name in enumerate(peer.rails.names):
                link = self._links[f"{peer.name}/{name}"]
                self._require(
                    slot in peer.rails.in_use or link.damaged_ns is not None,
                    "only a bad link is blamed",
                    f"avoids {link.name}",
                )

    def _check_announcement(self, arrival: seen.AnnouncementArrived, sent_ns: int) -> None:
        self._require(
            sent_ns >= self._announced_ns.get(arrival.peer, 0),
            "stale messages roll nothing back",
            f"believed an announcement of {arrival.peer} that is older than the one it had",
        )
        self._announced_ns[arrival.peer] = sent_ns

    def _check_reports(self, now_ns: int, reports: list[Report]) -> None:
        for report in reports:
            newest, expiry_ns = self._newest.get(report.switch, (report, 0))
            if (report.epoch, report.sequence) > (newest.epoch, newest.sequence):
                expiry_ns = 0
            if expiry_ns <= now_ns:
                if (report.epoch, report.sequence) >= (newest.epoch, newest.sequence):
                    self._newest[report.switch] = report, now_ns + report.lifetime_ns
            elif report is not newest and not report.spines and report.bitmap != newest.bitmap:
                self._tally["stale reports"] += 1
                self._check_view(newest, report)

    def _check_view(self, newest: Report, stale: Report) -> None:
        flagged = newest.bitmap.tx_bad | newest.bitmap.rx_bad
        for port in stale.bitmap.changed_ports(newest.bitmap):
            finding = self._core.switches.finding((stale.switch, port))
            self._require(
                finding is None
                or finding.cause == Cause.SWITCH
                or finding.state.is_fault == bool(flagged >> port & 1),
                "stale messages roll nothing back",
                f"believed an old report of switch {stale.switch}",
            )
