"""False alarms: what each contender does to healthy links under traffic."""

import sys
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field

from results import Run, Steal

from railguard.common.rpc import Message
from railguard.common.units import SECOND
from railguard.switchsim.traffic import StreamSpec
from trials import blame, contenders, figures, load, runner
from trials.contenders import BFD_FAST, BFD_SLOW, CARRIER, RAILGUARD, UNPROTECTED, Contender

SECONDS = {RAILGUARD: 60, BFD_FAST: 15, BFD_SLOW: 15, CARRIER: 3, UNPROTECTED: 3}  # at each load


@dataclass
class Watch:
    name: str
    load: str
    seconds: float
    sent: int
    lost: int
    steal: float
    verdicts: int = 0
    needless_detours: int = 0
    sessions_lost: int = 0
    holds: int = 0
    accusations: list[Message] = field(default_factory=list)  # by any host


def measure(run: Run, size: float) -> None:
    watches: list[Watch] = []
    errors: list[str] = []
    try:
        for name, seconds in SECONDS.items():
            with runner.surviving(errors), contenders.opening(name, {}) as contender:
                for each in load.LOADS:
                    watches.append(watch(contender, name, each, max(seconds * size, 0.2)))
    finally:
        run.raw["watches"] = list(map(asdict, watches))
    figures.no_errors(run, errors)
    summarise(run, watches)


def watch(contender: Contender, name: str, how: str, seconds: float) -> Watch:
    print(f"{name}, {how}: {seconds:g} s without a fault", file=sys.stderr)
    lab, duration_ns = contender.lab, round(seconds * SECOND)
    specs = [
        StreamSpec("h0/rail0", "h1/rail0", rate=50_000, flows=4, duration_ns=duration_ns),
        StreamSpec("h1/rail1", "h0/rail1", rate=20_000, duration_ns=duration_ns),
    ]
    contender.take_events()
    steal = Steal()
    with load.applied(lab, how), ExitStack() as cleanup:
        streams = [cleanup.enter_context(load.stream(lab, spec)) for spec in specs]
        results = [stream.wait() for stream in streams]
    events = contender.take_events()
    return Watch(
        name,
        how,
        round(max(each.end_ns - each.start_ns for each in results) / SECOND, 1),
        sum(each.sent for each in results),
        sum(each.lost + each.damaged for each in results),
        round(steal.share(), 5),
        accusations=blame.accusations(events),
        **contenders.tally(events),
    )


def summarise(run: Run, watches: list[Watch]) -> None:
    run.table(
        "counts",
        [
            *("load", "protection", "time", "false alarms", "a minute", "needless detours"),
            *("packets lost", "stolen"),
        ],
        map(_row, sorted(watches, key=lambda each: load.LOADS.index(each.load))),
    )
    ours = [each for each in watches if each.name == RAILGUARD]
    told, seconds = sum(len(each.accusations) for each in ours), sum(each.seconds for each in ours)
    detours = sum(each.needless_detours for each in ours)
    measured = f"{told} verdicts and {detours} needless detours in {seconds:.0f} s"
    run.target("no verdict without a fault, idle or under load", measured, bool(ours) and not told)


def _row(each: Watch) -> list[object]:
    alarms = each.verdicts + each.sessions_lost
    return [
        *(each.load, each.name, f"{each.seconds:.0f} s", alarms),
        f"{alarms * 60 / each.seconds:,.0f}",
        each.needless_detours if each.name == RAILGUARD else "-",
        f"{each.lost:,} of {each.sent:,}",
        f"{each.steal:.1%}",
    ]
