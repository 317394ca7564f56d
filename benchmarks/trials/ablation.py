"""What each kind of evidence is worth: verdicts that rest on the host's, the switch's, or both."""

from typing import Any

from results import Run

from trials import contenders, figures, load, plans, runner
from trials.contenders import QUICK_RETURN
from trials.figures import median, ms, number, of, outages, quantile
from trials.runner import Series
from trials.traffic import GRAY_RATE, HARD_RATE

HOST, SWITCH = ["counts", "probes", "carrier", "speed"], ["bitmaps"]
EVIDENCE = {"host only": HOST, "switch only": SWITCH, "both": HOST + SWITCH}
HARD_TRIALS, GRAY_TRIALS = 24, 4
LOSS, LONGEST_S = "1%", 2


def measure(run: Run, size: float) -> None:
    with figures.collecting(run) as found:
        for name, evidence in EVIDENCE.items():
            detection = {**QUICK_RETURN["detection"], "evidence": evidence}
            _hard(found, name, {"detection": detection}, size)
        _hard(found, "both, without detours", {"detour": {"enabled": False}}, size)
        _hard(found, "both, scraped", {}, size, load.SCRAPED)
        for name, evidence in EVIDENCE.items():
            found.append(series := Series(name))
            settings = {**QUICK_RETURN, "detection": {"evidence": evidence}}
            with runner.surviving(series.errors), contenders.railguard(settings) as it:
                todo = plans.gray(GRAY_TRIALS, size, LOSS, LONGEST_S)
                runner.run(it, series, todo, GRAY_RATE)
    run.table(
        "evidence",
        [
            *(
                "fault",
                "evidence",
                "trials",
                "sent a second",
                "rail left",
                "median outage",
                "worst",
            ),
            *("median lost", "worst", "right rail", "right direction"),
        ],
        [
            *(_row("hard", series) for series in found[: -len(EVIDENCE)]),
            *(_row(f"{LOSS} loss", series) for series in found[-len(EVIDENCE) :]),
        ],
    )


def _hard(
    found: list[Series], name: str, settings: dict[str, Any], size: float, beside: str = load.IDLE
) -> None:
    found.append(series := Series(name, beside))
    with runner.surviving(series.errors), contenders.railguard({**QUICK_RETURN, **settings}) as it:
        runner.run(it, series, plans.hard(HARD_TRIALS, size), HARD_RATE)


def _row(fault: str, series: Series) -> list[object]:
    trials = series.trials
    times, losses = outages(trials), [trial.lost for trial in trials]
    return [
        *(fault, series.name, len(trials), number(figures.rate(trials))),
        sum(trial.moved for trial in trials),
        *(ms(median(times)), ms(quantile(times, 1))),
        *(number(median(losses)), number(quantile(losses, 1))),
        of(trial.right_rail for trial in trials),
        of(trial.right_direction for trial in trials),
    ]
