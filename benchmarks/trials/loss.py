"""Lossy links, from 0.001% to 10%, with the default thresholds."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from results import Run

from railguard.common.units import SECOND
from trials import contenders, figures, load, plans, runner
from trials.contenders import BFD_INTERVALS_MS, QUICK_RETURN, RAILGUARD
from trials.figures import median, ms, number, of, quantile
from trials.runner import Series, Trial
from trials.traffic import GRAY_RATE


class Point(NamedTuple):
    loss: str
    burst: int
    trials: int
    seconds: float  # unless the rail is left sooner


BURST = 10
POINTS = (
    Point("0.001%", 1, 2, 6),
    Point("0.01%", 1, 2, 6),
    Point("0.1%", 1, 20, 3),
    Point("1%", 1, 30, 2),
    Point("10%", 1, 4, 2),
    Point("0.1%", BURST, 4, 10),
    Point("1%", BURST, 4, 2),
)
BFD_POINTS = tuple(Point(loss, 1, 2, 0.5) for loss in ("0.1%", "1%", "10%"))
MOST_LOST = 12


@load.core_for_the_sources()
def measure(run: Run, size: float) -> None:
    settings = {"failback": QUICK_RETURN["failback"]}
    with figures.collecting(run) as found:
        for name in (RAILGUARD, *BFD_INTERVALS_MS):
            found.append(series := Series(name))
            todo = [
                plan
                for point in (POINTS if name == RAILGUARD else BFD_POINTS)
                for plan in plans.gray(point.trials, size, point.loss, point.seconds, point.burst)
            ]
            with runner.surviving(series.errors), contenders.opening(name, settings) as it:
                runner.run(it, series, todo, GRAY_RATE)
    summarise(run, found)


def at(series: Series, loss: str, burst: int = 1) -> list[Trial]:
    return [trial for trial in series.trials if (trial.value, trial.burst) == (loss, burst)]


def summarise(run: Run, found: Sequence[Series]) -> None:
    ours, *others = found
    run.table(
        "sweep",
        [
            *(
                "loss",
                "in bursts of",
                "trials",
                "sent a second",
                "verdict",
                "rail left",
                "median time to it",
            ),
            *("median packets lost", "worst", "median bursts", "needless detours"),
        ],
        (_row(point, at(ours, point.loss, point.burst)) for point in POINTS),
    )
    run.table(
        "bfd",
        ["protection", "loss", "trials", "time under loss", "sessions lost", "packets lost"],
        (_bfd_row(each, point.loss) for each in others for point in BFD_POINTS),
    )
    for burst, unit in ((1, "lost packets"), (BURST, f"bursts of {BURST}")):
        for loss in ("0.1%", "1%"):
            trials = at(ours, loss, burst)
            middle = median([trial.bursts for trial in trials])
            run.target(
                f"at {loss} loss the rail is left after a median of {MOST_LOST} {unit} or fewer",
                f"{number(middle)}; left in {of(trial.moved for trial in trials)}",
                middle <= MOST_LOST and all(trial.moved for trial in trials),
            )
    slowest = min(figures.rate(at(ours, loss)) for loss in ("0.1%", "1%"))
    run.target(
        f"the source keeps up {GRAY_RATE:,} packets a second under those losses",
        f"{number(slowest)} at worst",
        slowest >= runner.LEAST_OF_RATE * GRAY_RATE,
    )
    kept = [trial.state == "suspect" and not trial.moved for trial in at(ours, "0.01%")]
    run.target("0.01% loss is `suspect`, and not acted on", of(kept), all(kept or [False]))
    kept = [not trial.moved for trial in at(ours, "0.001%")]
    run.target("0.001% loss is not acted on", of(kept), all(kept or [False]))
    figures.blame_target(run, [trial for trial in ours.trials if trial.state or trial.moved])
    figures.failback_targets(run, [ours])


def _row(point: Point, trials: list[Trial]) -> list[object]:
    states = Counter(trial.state or "none" for trial in trials)
    losses = [trial.lost for trial in trials]
    return [
        *(point.loss, point.burst, len(trials), number(figures.rate(trials))),
        ", ".join(f"{state} ({count})" for state, count in states.most_common()),
        sum(trial.moved for trial in trials),
        ms(median([trial.verdict_ms for trial in trials if trial.verdict_ms is not None])),
        number(median(losses))
        + ("" if any(trial.moved for trial in trials) else f" in {point.seconds:g} s"),
        number(quantile(losses, 1)),
        number(median([trial.bursts for trial in trials])) if point.burst > 1 else "-",
        sum(trial.needless_detours for trial in trials),
    ]


def _bfd_row(series: Series, loss: str) -> list[object]:
    trials = at(series, loss)
    seconds = sum(trial.repaired_ns - trial.injected_ns for trial in trials) / SECOND
    return [
        *(series.name, loss, len(trials), f"{seconds:.1f} s"),
        sum(trial.sessions_lost for trial in trials),
        f"{sum(trial.lost for trial in trials):,}",
    ]
