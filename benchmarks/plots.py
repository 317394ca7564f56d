"""The plots of docs/evaluation.md, from a run's raw trials."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter
from results import Run
from trials import contenders, loss
from trials.figures import median, outages
from trials.load import LOADS
from trials.runner import Series, Trial

from railguard.common.units import parse_share

# Colour and line both differ, for print and for colour-blind readers.
STYLES = {
    contenders.RAILGUARD: ("#0072b2", "-"),
    contenders.BFD_FAST: ("#d55e00", "--"),
    contenders.BFD_SLOW: ("#e69f00", "-."),
    contenders.CARRIER: ("#009e73", ":"),
    contenders.UNPROTECTED: ("#666666", (0, (1, 3))),
}
SHORTEST_MS, LONGEST_MS = 0.04, 100
_PLAIN = FuncFormatter(lambda value, _: f"{value:,g}")


def draw(run: Run, folder: Path) -> None:
    if run.name in PLOTS:
        name, plot = PLOTS[run.name]
        figure = Figure(figsize=(9, 3.6), layout="constrained")
        plot(figure, list(map(Series.from_json, run.raw["series"])))
        figure.savefig(folder / name, dpi=110, metadata={"Software": None})


def _outages(figure: Figure, found: Sequence[Series]) -> None:
    for axes, load in zip(figure.subplots(1, 2, sharey=True), LOADS, strict=True):
        for series in found:
            if series.load == load and (times := sorted(outages(series.trials))):
                _distribution(axes, series.name, times)
        axes.set(xscale="log", xlim=(SHORTEST_MS, LONGEST_MS), ylim=(-0.02, 1.02))
        axes.set(title=load, xlabel="outage, ms")
        axes.xaxis.set_major_formatter(_PLAIN)
        _tidy(axes)
    figure.axes[0].set_ylabel("share of faults")
    _legend(figure)


def _distribution(axes: Axes, name: str, times: list[float]) -> None:
    """A line that stops short of 1 has faults that it never recovered from."""
    ended = [max(each, SHORTEST_MS) for each in times if math.isfinite(each)]
    shares = [count / len(times) for count in range(len(ended) + 1)]
    colour, line = STYLES[name]
    points = [SHORTEST_MS, *ended, LONGEST_MS], [*shares, shares[-1]]
    axes.step(*points, where="post", color=colour, linestyle=line, linewidth=2, label=name)


def _sweep(figure: Figure, found: Sequence[Series]) -> None:
    lost, waited = figure.subplots(1, 2)
    trials = [trial for trial in found[0].trials if trial.burst == 1]
    groups = (
        ("rail left", "#0072b2", "o", [each for each in trials if each.moved]),
        ("suspect, and kept", "#e69f00", "s", [e for e in trials if e.state and not e.moved]),
        ("no verdict", "#666666", "x", [e for e in trials if not e.state and not e.moved]),
    )
    for label, colour, marker, group in groups:
        shares = list(map(_percent, group))
        lost.plot(shares, [each.lost for each in group], marker, c=colour, alpha=0.5, label=label)
        told = [each for each in group if each.verdict_ms]
        times = [each.verdict_ms or 0 for each in told]
        waited.plot(list(map(_percent, told)), times, marker, c=colour, alpha=0.5)
    left = groups[0][-1]
    percents = sorted(set(map(_percent, left)))
    middles = [median([each.lost for each in left if _percent(each) == at]) for at in percents]
    lost.plot(percents, middles, c="#0072b2", label="median")
    lost.plot([0.07, 1.4], [loss.MOST_LOST] * 2, "k--", linewidth=0.8, label="target")
    lost.set(ylabel="packets lost", yscale="log")
    waited.set(ylabel="time to the verdict, ms", yscale="log", ylim=(1, 10_000))
    waited.yaxis.set_major_formatter(_PLAIN)
    for axes in (lost, waited):
        axes.set(xscale="log", xlim=(5e-4, 20), xlabel="independent loss")
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}%"))
        _tidy(axes)
    _legend(figure)


def _percent(trial: Trial) -> float:
    return 100 * parse_share(trial.value or "")


def _tidy(axes: Axes) -> None:
    axes.grid(alpha=0.3)
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.spines[["top", "right"]].set_visible(False)


def _legend(figure: Figure) -> None:
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=5, frameon=False)


PLOTS: dict[str, tuple[str, Callable[[Figure, Sequence[Series]], None]]] = {
    "hard": ("outage.png", _outages),
    "loss": ("loss-sweep.png", _sweep),
}
