"""How soon the fault of a rail with no traffic is known."""

from itertools import groupby
from math import inf

from results import Run

from railguard.switchsim.faults import Fault
from trials import contenders, figures, plans, runner
from trials.figures import median, ms, of, quantile
from trials.runner import Plan, Series, Trial

KINDS = (("down", "both"), ("blackhole", "both"), ("blackhole", "tx"), ("blackhole", "rx"))
TRIALS = 64
WORST_MS = 20
# Probation leaves a rail busy for a second. Eight rails take turns, so each rests for over 1.5 s.
REST_S = 0.05


def measure(run: Run, size: float) -> None:
    with figures.collecting(run) as found:
        found.append(series := Series(contenders.RAILGUARD))
        with runner.surviving(series.errors), contenders.railguard(contenders.QUICK_RETURN) as it:
            rails = [link.name for link in it.lab.topology.links if link.access]
            todo = []
            for turn in range(plans.scaled(TRIALS, size, len(KINDS))):
                kind, direction = KINDS[(turn + turn // len(rails)) % len(KINDS)]
                fault = Fault(rails[turn % len(rails)], kind, direction=direction)
                todo.append(Plan(fault, rest_s=REST_S))
            runner.run(it, series, todo, None)
    ordered = sorted(series.trials, key=figures.fault_name)
    groups = [(name, list(trials)) for name, trials in groupby(ordered, key=figures.fault_name)]
    run.table(
        "verdicts",
        ["fault", "trials", "median time to the verdict", "worst", "blamed rightly"],
        (_row(name, trials) for name, trials in [*groups, ("all", ordered)]),
    )
    worst = quantile(_times(ordered), 1)
    measured = f"{ms(worst)} at worst, over {len(ordered)}"
    run.target(f"an idle rail's fault is known within {WORST_MS} ms", measured, worst <= WORST_MS)
    figures.blame_target(run, ordered)


def _times(trials: list[Trial]) -> list[float]:
    return [(trial.verdict_ms or 0) if trial.state == "down" else inf for trial in trials]


def _row(name: str, trials: list[Trial]) -> list[object]:
    times = _times(trials)
    right = of(trial.right_rail and trial.right_direction for trial in trials)
    return [name, len(trials), ms(median(times)), ms(quantile(times, 1)), right]
