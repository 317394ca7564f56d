"""The way back into service, with every setting at its default."""

from results import Run

from trials import contenders, figures, plans, runner
from trials.figures import median, ms, outages, quantile
from trials.runner import Series
from trials.traffic import GRAY_RATE, HARD_RATE

HARD_TRIALS, GRAY_TRIALS = 6, 2


def measure(run: Run, size: float) -> None:
    with figures.collecting(run) as found:
        found += [hard := Series("hard"), gray := Series("1% loss")]
        with runner.surviving(hard.errors), contenders.railguard({}) as it:
            runner.run(it, hard, plans.hard(HARD_TRIALS, size), HARD_RATE)
            runner.run(it, gray, plans.gray(GRAY_TRIALS, size, "1%", 2), GRAY_RATE)
    run.table(
        "defaults",
        ["fault", "trials", "median outage", "slowest return", "packets lost in returning"],
        map(_row, found),
    )
    figures.failback_time_target(run, hard.trials + gray.trials)
    figures.failback_targets(run, found)


def _row(series: Series) -> list[object]:
    trials = series.trials
    slowest_s = quantile([each.failback_s for each in trials if each.failback_s is not None], 1)
    lost = sum(trial.lost_after_repair for trial in trials)
    return [series.name, len(trials), ms(median(outages(trials))), f"{slowest_s:.1f} s", lost]
