"""One of our own rails: its sources of evidence, and their fusion into one finding."""

import math
from dataclasses import replace

from railguard.agent.core.actions import Action, Recall, SampleNic, SendProbes, SendTests
from railguard.agent.core.audit import Audit, Interval
from railguard.agent.core.evidence import CarrierChanged, EchoArrived, NicSample
from railguard.agent.core.health import UNTESTED, Health, History
from railguard.agent.core.losstest import LossTest
from railguard.agent.core.prober import Prober
from railguard.agent.core.settings import RailSettings, Settings, Source
from railguard.agent.core.switches import HEALTHY, Port
from railguard.bpf.structs import RX, TX
from railguard.bpf.wire.link import SHORTEST_FRAME, Counts, Watch
from railguard.common.units import MBIT, SECOND, format_share
from railguard.common.verdict import Cause, Direction, State, Verdict

DEGRADED_EVENTS = 6
SUSPECT_EVENTS = 12  # more, so that a plainly lossy link is not called suspect on the way
SUSPECT_FOR_NS = 60 * SECOND  # after the last loss
CRC_RECENT_NS = SECOND

TEST_FRAMES_PER_SECOND = 4000
TEST_SHARE_OF_LINK = 0.05
MAX_TEST_BURST = 16
PROMISING_PACKETS = 500  # clean in a row, before a lossy rail is worth extra probes
ASSUMED_SPEED_MBIT = 1000


class Rail:
    def __init__(
        self, slot: int, rail: RailSettings, settings: Settings, history: History, port: Port | None
    ) -> None:
        self.slot = slot
        self.name = rail.name
        self.port = port
        # A first verdict of `healthy` is no news.
        self.is_new = not history.verdict.state.is_fault
        self.prober = Prober(settings)
        self.prober.expects_echo = port is not None
        self.has_smart_switch = False  # it has answered in this run
        self.findings: dict[Source, Verdict | None] = {}
        self.audit = Audit()
        self.health = Health(settings, history)
        self.talkers: tuple[int, ...] = ()
        self.speed_mbit: int | None = None
        self.full_speed_mbit = rail.speed_mbit
        self._learns_speed = rail.speed_mbit is None
        self._settings = settings
        self._link = CarrierChanged(slot, enabled=True, carrier=True)
        suspect, degraded, budget = (
            settings.suspect_loss,
            settings.degraded_loss,
            settings.false_alarm,
        )
        self._degraded = [LossTest(suspect, degraded, budget, DEGRADED_EVENTS) for _ in (TX, RX)]
        self._suspect = [LossTest(suspect / 10, suspect, budget, SUSPECT_EVENTS) for _ in (TX, RX)]
        self._loss_ns = [0, 0]
        self.loss_share = settings.degraded_loss
        self._crc_errors: int | None = None
        self._crc_until_ns = 0
        self._tests_sent_ns = 0

    @property
    def clean_packets(self) -> int:
        return min(test.clean_packets for test in self._degraded)

    @property
    def has_alarm(self) -> bool:
        return any(test.alarm for test in self._degraded + self._suspect)

    @property
    def rank(self) -> tuple[int, int]:
        """Lower is better. It decides between rails when none is in service."""
        health = self.health
        if health.in_service:
            return 0, 0
        if health.steady:
            return 1, 0
        if health.verdict.state == State.DEGRADED:
            return 2, round(math.log10(self.loss_share))
        return (3, 0) if health.probation_since_ns is not None else (4, 0)

    def on_watch(self, now_ns: int, watch: Watch) -> list[Action]:
        audit = self.audit
        self.talkers = watch.talkers
        if audit.delegated:
            self._weigh(now_ns, audit.on_colours(now_ns, watch.colours, watch.counting))
        self.prober.resting = audit.delegated
        alert = now_ns - watch.echoed_ns < self._settings.quiet_ns
        audit.may_delegate = alert and self.health.in_service
        if audit.delegated and not self.health.in_service:
            self.prober.resting = False
            return [Recall(self.slot)]
        return []

    def on_due(self, now_ns: int, counts: Counts, called: bool) -> list[Action]:
        prober = self.prober
        copies = prober.on_due(now_ns, counts, called)
        colour, tally = self.audit.for_probe(now_ns, prober.sequence)
        if prober.dead:
            self.audit.note_outage(now_ns)
        marking = prober.answered > 0 and self._settings.marking
        actions: list[Action] = [
            SendProbes(
                self.slot, copies, prober.sequence, colour, marking, counts.heartbeats, tally
            )
        ]
        testing = not self.health.in_service and prober.answering
        lossy = (
            self.health.verdict.state == State.DEGRADED and self.clean_packets < PROMISING_PACKETS
        )
        prober.testing, prober.out_of_service = testing and not lossy, testing
        if testing:
            actions.append(self._tests(now_ns))
        return actions

    def _tests(self, now_ns: int) -> SendTests:
        """Frames as large as the link can spare, since bit errors favour large frames."""
        link_bytes = (self.speed_mbit or ASSUMED_SPEED_MBIT) * MBIT // 8
        rate = min(TEST_FRAMES_PER_SECOND, link_bytes // 2 // SHORTEST_FRAME)
        due = now_ns * rate // SECOND - self._tests_sent_ns * rate // SECOND
        self._tests_sent_ns = now_ns
        size = max(int(link_bytes * TEST_SHARE_OF_LINK / rate), SHORTEST_FRAME)
        return SendTests(self.slot, min(due, MAX_TEST_BURST), size)

    def on_echo(self, now_ns: int, arrival: EchoArrived) -> list[Action]:
        prober, audit = self.prober, self.audit
        if arrival.sequence > prober.answered + 1:
            audit.note_lost_probe(now_ns)
        if not prober.on_echo(arrival.sequence):
            return []
        self.port, self.has_smart_switch = (arrival.echo.switch, arrival.echo.port), True
        self._weigh(now_ns, audit.on_echo(now_ns, arrival))
        if prober.answering and (handover := audit.delegate(now_ns, self.slot)):
            prober.resting = True
            prober.excuse_round()
            return [handover]
        return [SampleNic(self.slot)] if audit.wants_sample else []

    def _weigh(self, now_ns: int, intervals: list[Interval]) -> None:
        for direction, packets, lost in intervals:
            degraded, suspect = self._degraded[direction], self._suspect[direction]
            if suspect.packets and now_ns - self._loss_ns[direction] > SUSPECT_FOR_NS:
                suspect.acquit()
            degraded.observe(packets, lost)
            suspect.observe(packets, lost)
            if lost > 0:
                self._loss_ns[direction] = now_ns
            if degraded.alarm:
                suspect.acquit()
                self._estimate_loss()
                if degraded.clean_packets >= self._settings.probation_packets:
                    degraded.acquit()

    def _estimate_loss(self) -> None:
        """Only a large change counts, so that noise does not swing traffic between bad rails."""
        share = max(test.share for test in self._degraded if test.alarm)
        if share > 0 and not 1 / 3 < share / self.loss_share < 3:
            self.loss_share = share

    def on_carrier(self, link: CarrierChanged) -> None:
        self._link = link

    def on_sample(self, sample: NicSample) -> None:
        self.audit.on_sample(sample)
        if (
            None not in (self._crc_errors, sample.crc_errors)
            and self._crc_errors != sample.crc_errors
        ):
            self._crc_until_ns = sample.taken_ns + CRC_RECENT_NS
        self._crc_errors = sample.crc_errors
        self.speed_mbit = sample.speed_mbit
        if self._learns_speed and sample.speed_mbit:
            self.full_speed_mbit = max(self.full_speed_mbit or 0, sample.speed_mbit)

    def reset(self) -> None:
        """A repaired rail may run at another speed."""
        self.health.forget()
        if self._learns_speed:
            self.full_speed_mbit = self.speed_mbit
        for test in self._suspect:
            test.acquit()

    def judge(self, now_ns: int, switch: Verdict | None) -> None:
        finding = self._fuse(now_ns, switch)
        if finding.state == State.DOWN:
            self.audit.note_outage(now_ns)
            for test in self._degraded + self._suspect:
                test.restart()
        passed = self.clean_packets >= self._settings.probation_packets
        self.health.update(
            now_ns, finding, passed or not (self.prober.expects_echo and self._settings.marking)
        )
        flagged = switch is not None and switch.state.is_fault
        self.health.confirmed = not self.health.in_service and (self.health.confirmed or flagged)

    def _fuse(self, now_ns: int, switch: Verdict | None) -> Verdict:
        """The worst finding wins, and among equals the most direct. All add their evidence."""
        uses = self._settings.evidence
        others = [each for source, each in self.findings.items() if each and source in uses]
        candidates = (
            self._carrier() if Source.CARRIER in uses else None,
            switch if switch and switch.direction == Direction.BOTH else None,
            self._silence(switch) if Source.PROBES in uses else None,
            self._loss(now_ns) if Source.COUNTS in uses else None,
            switch if switch and switch.cause and switch.direction != Direction.BOTH else None,
            *(each for each in others if each.state.is_trouble),
            self._speed() if Source.SPEED in uses else None,
        )
        findings = [finding for finding in candidates if finding]
        if not findings:
            measures = Source.PROBES in uses or Source.COUNTS in uses
            proven = measures and self.prober.answering and self.audit.calibrated
            # Calibration starts over with the switch's counters, which is no news.
            kept = measures and self.prober.answering and self.health.verdict is HEALTHY
            vouched = switch or any(each.state == State.HEALTHY for each in others)
            return HEALTHY if vouched or proven or kept else UNTESTED
        worst = max(findings, key=lambda finding: finding.state.severity)
        evidence = tuple(text for finding in findings for text in finding.evidence)
        if (
            worst.cause == Cause.LOSS
            and worst.direction != Direction.TX
            and (self._loss_ns[RX] or now_ns) < self._crc_until_ns
        ):
            return replace(
                worst, cause=Cause.CRC, evidence=(*evidence, "the NIC counts CRC errors")
            )
        return replace(worst, evidence=evidence)

    def _carrier(self) -> Verdict | None:
        if not self._link.enabled:
            return Verdict(State.DOWN, Direction.BOTH, Cause.DISABLED, ("the interface is down",))
        if not self._link.carrier:
            return Verdict(State.DOWN, Direction.BOTH, Cause.CARRIER, ("the NIC has no carrier",))
        return None

    def _silence(self, switch: Verdict | None) -> Verdict | None:
        """When nothing arrives, rx is dead, and only the switch knows whether tx is too."""
        if not self.prober.dead:
            return None
        evidence = [f"{self.prober.unanswered_probes} probes unanswered"]
        switch_lost = switch.direction if switch and switch.state == State.DOWN else None
        direction = Direction.UNKNOWN
        if self.prober.still_hears:
            direction = Direction.TX
            evidence.append("the switch's frames still arrive")
        elif switch_lost == Direction.RX:
            direction = Direction.RX
        elif switch_lost and self.prober.still_hears is False:
            direction = Direction.BOTH
            evidence.append("nothing arrives")
        return Verdict(State.DOWN, direction, Cause.SILENCE, tuple(evidence))

    def _loss(self, now_ns: int) -> Verdict | None:
        for state, tests in ((State.DEGRADED, self._degraded), (State.SUSPECT, self._suspect)):
            if not (tests[TX].alarm or tests[RX].alarm):
                continue
            alarms = [
                test.alarm and (state.is_fault or now_ns - loss_ns <= SUSPECT_FOR_NS)
                for test, loss_ns in zip(tests, self._loss_ns, strict=True)
            ]
            evidence = tuple(
                f"{name} lost {test.lost} of {test.packets} marked packets "
                f"({format_share(test.share)})"
                for name, test, alarm in zip(("tx", "rx"), tests, alarms, strict=True)
                if alarm
            )
            if evidence:
                return Verdict(state, Direction.of(*alarms), Cause.LOSS, evidence)
        return None

    def _speed(self) -> Verdict | None:
        """A slow rail still carries more than none, so it stays in use."""
        if not self.speed_mbit or self.speed_mbit >= (self.full_speed_mbit or 0):
            return None
        text = f"the link runs at {self.speed_mbit} of {self.full_speed_mbit} Mbit/s"
        return Verdict(State.SUSPECT, Direction.BOTH, Cause.SPEED, (text,))
