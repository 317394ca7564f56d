"""Dead links under a stream: Railguard beside its baselines, idle and under load."""

from collections.abc import Sequence
from itertools import groupby

from results import Run

from trials import contenders, figures, plans, runner
from trials.contenders import BFD_FAST, BFD_SLOW, CARRIER, QUICK_RETURN, RAILGUARD, UNPROTECTED
from trials.figures import median, ms, number, of, outages, quantile
from trials.load import BUSY, IDLE, LOADS
from trials.runner import Series, Trial
from trials.traffic import HARD_RATE

TRIALS = {  # idle, and under load
    RAILGUARD: (216, 102),
    BFD_FAST: (102, 48),
    BFD_SLOW: (102, 48),
    CARRIER: (18, 18),
    UNPROTECTED: (6, 6),
}
OUT_OF_THE_WAY = 12
MEDIAN_MS, P99_MS, WORST_MS, FEWEST, TIMES_FASTER = 1.5, 5, 50, 200, 15


def measure(run: Run, size: float) -> None:
    with figures.collecting(run) as found:
        for name, counts in TRIALS.items():
            found += (pair := [Series(name, load) for load in LOADS])
            with runner.surviving(pair[0].errors), contenders.opening(name, QUICK_RETURN) as it:
                for series, count in zip(pair, counts, strict=True):
                    todo = plans.hard(count, size)
                    if (name, series.load) == (RAILGUARD, IDLE):
                        todo += plans.out_of_the_way(OUT_OF_THE_WAY, size)
                    runner.run(it, series, todo, HARD_RATE)
    summarise(run, found)


def summarise(run: Run, found: Sequence[Series]) -> None:
    by_name = {(series.name, series.load): series for series in found}
    run.table(
        "contenders",
        [
            *("load", "protection", "trials", "recovered", "median outage", "its 95% interval"),
            *("p99", "worst", "median lost", "worst", "stolen"),
        ],
        (_contender_row(by_name[name, load]) for load in LOADS for name in TRIALS),
    )
    run.table(
        "medians",
        ["load", "fault", *TRIALS],
        (
            [load, label, *(_median_of(by_name[name, load], label) for name in TRIALS)]
            for load in LOADS
            for label in sorted({_label(each) for each in _in_way(by_name[RAILGUARD, load])})
        ),
        "Median outage.",
    )
    ours = sorted(by_name[RAILGUARD, IDLE].trials, key=_label)
    groups = {
        f"**all at the {end}**": [each for each in ours if each.in_the_way and each.end == end]
        for end in contenders.ENDS
    } | {label: list(trials) for label, trials in groupby(ours, key=_label)}
    run.table(
        "kinds",
        [
            *("fault", "trials", "median outage", "worst", "median lost", "worst"),
            *("median time to the verdict", "blamed rightly"),
        ],
        (_kind_row(label, trials) for label, trials in groups.items() if trials),
    )
    _targets(run, by_name[RAILGUARD, IDLE], by_name[RAILGUARD, BUSY], by_name[BFD_SLOW, IDLE])


def _in_way(series: Series) -> list[Trial]:
    return [trial for trial in series.trials if trial.in_the_way]


def _label(trial: Trial) -> str:
    label = f"{figures.fault_name(trial)}, at the {trial.end}"
    return label if trial.in_the_way else f"not in the way: {label}"


def _median_of(series: Series, label: str) -> str:
    return ms(median(outages(trial for trial in series.trials if _label(trial) == label)))


def _contender_row(series: Series) -> list[object]:
    trials = _in_way(series)
    times, losses = outages(trials), [trial.lost for trial in trials]
    interval = figures.median_interval(times)
    return [
        *(series.load, series.name, len(trials), sum(trial.recovered for trial in trials)),
        ms(median(times)),
        " to ".join(dict.fromkeys(map(ms, interval))) if interval else "-",
        *(ms(quantile(times, 0.99)), ms(quantile(times, 1))),
        *(number(median(losses)), number(quantile(losses, 1)), f"{series.steal:.1%}"),
    ]


def _kind_row(label: str, trials: list[Trial]) -> list[object]:
    times, losses = outages(trials), [trial.lost for trial in trials]
    return [
        *(label, len(trials), ms(median(times)), ms(quantile(times, 1))),
        *(number(median(losses)), max(losses)),
        ms(median([trial.verdict_ms for trial in trials if trial.verdict_ms is not None])),
        of(trial.right_rail and trial.right_direction for trial in trials),
    ]


def _targets(run: Run, idle: Series, busy: Series, bfd: Series) -> None:
    times = outages(idle.trials)
    middle, p99, theirs = median(times), quantile(times, 0.99), median(outages(bfd.trials))
    run.target(f"at least {FEWEST} hard faults", str(len(times)), len(times) >= FEWEST)
    run.target(f"median outage at most {MEDIAN_MS} ms", ms(middle), middle <= MEDIAN_MS)
    run.target(f"99th percentile at most {P99_MS} ms", ms(p99), p99 <= P99_MS)
    worst = quantile(times + [each.outage_ms for each in idle.trials], 1)
    run.target(f"no outage over {WORST_MS} ms", ms(worst), worst <= WORST_MS)
    ratio = f"{theirs / middle:.1f} times: " if middle else ""
    run.target(
        f"a median at least {TIMES_FASTER} times shorter than with {BFD_SLOW}",
        f"{ratio}{ms(middle)} against {ms(theirs)}",
        middle * TIMES_FASTER <= theirs < float("inf"),
    )
    figures.blame_target(run, idle.trials + busy.trials)
    figures.failback_targets(run, [idle, busy])
