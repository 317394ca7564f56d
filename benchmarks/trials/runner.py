"""Running trials. A stream runs through many, and its gaps are dealt out to them by time."""

import math
import random
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from itertools import pairwise
from typing import Any

from results import Steal

from railguard.common.errors import RailguardError
from railguard.common.rpc import Message
from railguard.common.units import MILLISECOND, SECOND
from railguard.common.verdict import State
from railguard.switchsim.faults import Fault
from railguard.switchsim.traffic import Gap
from trials import blame, load
from trials.contenders import ENDS, Contender, tally
from trials.traffic import HARD_RATE, Traffic

LEAST_OF_RATE = 0.95
RECOVERED_NS = 20 * MILLISECOND  # without loss, up to the repair
GRAY_POLL_S = 0.05
AFTER_MOVE_S = 0.05  # of a gray fault, to catch whatever is still being lost


@dataclass(frozen=True)
class Plan:
    fault: Fault
    seconds: float = 0.1
    until_moved: bool = False  # it ends sooner if the rail is left
    rest_s: float = 0.04  # after a return to service, before the next fault


@dataclass
class Trial:
    target: str
    kind: str
    value: str | None
    direction: str
    burst: int
    seed: int
    injected_ns: int
    repaired_ns: int
    steal: float
    # From the agents or from BIRD.
    moved: bool = False
    state: str | None = None  # the worst that the rail's own host called it
    verdict_ms: float | None = None  # from injection to the first verdict of that state
    right_rail: bool = False
    right_direction: bool = False
    failback_s: float | None = None
    needless_detours: int = 0
    sessions_lost: int = 0
    # From the receiving application.
    outage_ms: float = 0
    recovered: bool = True  # before the repair; if not, the outage is only the fault's length
    lost: int = 0
    bursts: int = 0
    spanned: int = 0  # packets sent during the outage
    lost_after_repair: int = 0

    @property
    def end(self) -> str | None:
        return next((end for end, rail in ENDS.items() if rail == self.target), None)

    @property
    def in_the_way(self) -> bool:
        return (self.end, self.direction) not in (("sender", "rx"), ("receiver", "tx"))

    def take_gaps(self, gaps: Iterable[Gap]) -> None:
        during = []
        for gap in gaps:
            if gap.before_ns > self.repaired_ns:
                self.lost_after_repair += gap.lost
            else:
                during.append(gap)
        if during:
            self.outage_ms = round((during[-1].last_ns - during[0].before_ns) / MILLISECOND, 3)
            quiet = during[-1].last_ns < self.repaired_ns - RECOVERED_NS
            self.recovered = self.moved if self.kind == "loss" else quiet
            self.lost = sum(gap.lost for gap in during)
            self.spanned = during[-1].first + during[-1].lost - during[0].first
            self.bursts = sum(math.ceil(gap.lost / self.burst) for gap in during)

    def take_events(self, fault: Fault, events: list[Message]) -> None:
        alarms = tally(events)
        self.needless_detours = alarms["needless_detours"]
        self.sessions_lost = alarms["sessions_lost"]
        self.moved = any(event["event"] in ("failover", "session lost") for event in events)
        self.right_rail = blame.right_rail(fault, events)
        self.right_direction = blame.right_direction(fault, events)
        if own := blame.own(fault, events):
            worst = max(own, key=lambda event: State(event["state"]).severity)
            self.state = worst["state"]
            self.verdict_ms = round((worst["monotonic_ns"] - self.injected_ns) / MILLISECOND, 3)
        if self.moved and own:
            back_ns = max(event["monotonic_ns"] for event in events if event["event"] == "verdict")
            self.failback_s = round((back_ns - self.repaired_ns) / SECOND, 3)


@dataclass
class Series:
    name: str
    load: str = load.IDLE
    trials: list[Trial] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    rate: int | None = None  # packets a second, as sent
    damaged: int = 0
    steal: float = 0
    misblamed: list[list[Message]] = field(default_factory=list)  # the events of such trials

    def as_json(self) -> dict[str, Any]:
        """Trials go by column, which is far smaller."""
        names = [each.name for each in fields(Trial)]
        columns = {name: [getattr(trial, name) for trial in self.trials] for name in names}
        return vars(self) | {"trials": columns}

    @staticmethod
    def from_json(stored: dict[str, Any]) -> "Series":
        columns = stored["trials"]
        rows = zip(*columns.values(), strict=True)
        trials = [Trial(**dict(zip(columns, row, strict=True))) for row in rows]
        return replace(Series(**stored), trials=trials)


@contextmanager
def surviving(errors: list[str]) -> Iterator[None]:
    """Notes a failure of the lab or an agent, so that the rest of the run goes on."""
    try:
        yield
    except (RailguardError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        errors.append(str(error))


def run(contender: Contender, series: Series, plans: Sequence[Plan], rate: int | None) -> None:
    """Adds to the series. With no rate there is no stream. An error ends it, and keeps the rest."""
    print(f"{series.name}, {series.load}: {len(plans)} trials", file=sys.stderr)
    steal = Steal()
    trials: list[Trial] = []
    with (
        surviving(series.errors),
        load.applied(contender.lab, series.load),
        Traffic(contender.lab) as traffic,
    ):
        with surviving(series.errors):
            for plan in plans:
                traffic.set_rate(rate)
                trial = _injure(contender, plan)
                try:
                    # Probation's test frames and the higher rate together would fill two cores.
                    traffic.set_rate(rate and min(rate, HARD_RATE))
                    trials.append(trial)
                    contender.recover(plan.fault.target)
                    time.sleep(plan.rest_s)
                finally:
                    _take_events(contender, plan.fault, trial, series)
        traffic.set_rate(None)
        if spoilt := deal(traffic.gaps, trials):
            series.errors.append(f"no recovery between {len(spoilt)} trials")
        series.trials += [trial for trial in trials if trial not in spoilt]
        series.damaged += traffic.damaged
        if rate:
            series.rate = traffic.achieved(rate)
    series.steal = round(steal.share(), 5)
    # The higher rate falls once probation begins. Its tables give the rate up to the move.
    if rate == HARD_RATE and series.rate is not None and series.rate < LEAST_OF_RATE * rate:
        series.errors.append(f"the source sent {series.rate:,} of {rate:,} packets a second")


def deal(gaps: Sequence[Gap], trials: Sequence[Trial]) -> list[Trial]:
    """A gap belongs to the last fault that began before it ended.

    Returns the trials that cannot be told apart, since one gap runs through both.
    """
    for trial, following in zip(trials, [*trials[1:], None], strict=False):
        end_ns = following.injected_ns if following else math.inf
        trial.take_gaps(gap for gap in gaps if trial.injected_ns <= gap.last_ns < end_ns)
    return [
        trial
        for pair in pairwise(trials)
        if any(
            gap.before_ns < pair[0].repaired_ns and gap.last_ns >= pair[1].injected_ns
            for gap in gaps
        )
        for trial in pair
    ]


def _injure(contender: Contender, plan: Plan) -> Trial:
    lab, fault = contender.lab, plan.fault
    time.sleep(random.random() / 100)  # any phase of the probes' cycle
    steal = Steal()
    injected_ns = lab.inject(fault)["monotonic_ns"]
    try:
        _wait_out(contender, plan)
    finally:
        repaired_ns = lab.clear()["monotonic_ns"]
    what = fault.target, fault.kind, fault.value, fault.direction, fault.burst, fault.seed
    return Trial(*what, injected_ns, repaired_ns, round(steal.share(), 3))


def _take_events(contender: Contender, fault: Fault, trial: Trial, series: Series) -> None:
    events = contender.take_events()
    trial.take_events(fault, events)
    if blame.accusations(events) and not (trial.right_rail and trial.right_direction):
        series.misblamed.append(blame.accusations(events))


def _wait_out(contender: Contender, plan: Plan) -> None:
    """Nothing asks the agents anything during a hard fault."""
    deadline = time.monotonic() + plan.seconds
    while plan.until_moved and time.monotonic() + GRAY_POLL_S < deadline:
        time.sleep(GRAY_POLL_S)
        if contender.has_moved():
            deadline = time.monotonic() + AFTER_MOVE_S
    time.sleep(max(deadline - time.monotonic(), 0))
