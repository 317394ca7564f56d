"""Switches that only route: dead links, lossy links, and a lossy link to a spine."""

import time
from contextlib import ExitStack

from results import Run

from railguard.switchsim import lifecycle
from railguard.switchsim.faults import Fault
from railguard.switchsim.topology import Topology
from railguard.switchsim.traffic import Stream, StreamSpec
from trials import blame, figures, plans, runner
from trials.contenders import ENDS, QUICK_RETURN, Railguard
from trials.figures import median, ms, number, of, outages, quantile
from trials.runner import Series, Trial
from trials.traffic import HARD_RATE

HARD_TRIALS, MEDIAN_MS = 102, 5
GRAY_TRIALS = {"1%": 8, "0.1%": 4}
LONGEST_GRAY_S = 15
SPINE_LINK, SPINE_S, ALL_TO_ALL_RATE = "tor0/spine0", 30, 2000


def measure(run: Run, size: float) -> None:
    gray = [
        plan
        for loss, count in GRAY_TRIALS.items()
        for plan in plans.gray(count, size, loss, LONGEST_GRAY_S)
    ]
    with figures.collecting(run) as found:
        for name, settings, todo in (
            ("dead", QUICK_RETURN, plans.hard(HARD_TRIALS, size, rest_s=0.1)),
            ("lossy", {"failback": QUICK_RETURN["failback"]}, gray),
        ):
            found.append(series := Series(name))
            with (
                runner.surviving(series.errors),
                lifecycle.temporary("bench", Topology(smart=False), settings=settings) as lab,
            ):
                runner.run(Railguard(lab), series, todo, HARD_RATE)
    dead, lossy = (series.trials for series in found)
    groups = {"dead": dead} | {
        f"dead, at the {end}": [each for each in dead if each.end == end] for end in ENDS
    }
    groups |= {
        f"{loss} loss": [each for each in lossy if each.value == loss] for loss in GRAY_TRIALS
    }
    headings = ["fault", "trials", "rail left", "median outage", "worst", "median lost"]
    run.table("faults", [*headings, "right rail"], (_row(*group) for group in groups.items()))
    middle = median(outages(dead))
    run.target(f"median outage at most {MEDIAN_MS} ms", ms(middle), middle <= MEDIAN_MS)
    right = [trial.right_rail for trial in dead + lossy]
    run.target("only the faulty rail is blamed", of(right), all(right or [False]))
    figures.failback_targets(run, found)
    _among_peers(run, max(SPINE_S * size, 3))


def _row(name: str, trials: list[Trial]) -> list[object]:
    times = outages(trials)
    return [
        *(name, len(trials), sum(trial.moved for trial in trials)),
        *(ms(median(times)), ms(quantile(times, 1))),
        number(median([trial.lost for trial in trials])),
        of(trial.right_rail for trial in trials),
    ]


def _among_peers(run: Run, seconds: float) -> None:
    """Every host sends to every other on rail 0, half of them through the spine."""
    topology = Topology(hosts_per_tor=2, spines=1, smart=False)
    rails = [f"{host}/rail0" for host in topology.host_names]
    duration_ns = int((2 * seconds + 20) * 1e9)
    rows = []
    with lifecycle.temporary("bench", topology) as lab, ExitStack() as running:
        agents = Railguard(lab)
        for source in rails:
            for destination in set(rails) - {source}:
                spec = StreamSpec(source, destination, ALL_TO_ALL_RATE, duration_ns=duration_ns)
                running.enter_context(Stream(lab, spec).flooding())
        time.sleep(3)
        for target, expected in ((SPINE_LINK, set()), (rails[0], {rails[0]})):
            lab.inject(Fault(target, "loss", "1%"))
            time.sleep(seconds)
            lab.clear()
            link = next(each for each in lab.faults() if each["name"] == target)
            lost = sum(way["roce"] for way in link["dropped"].values())
            named = {event["rail"] for event in blame.accusations(agents.take_events())}
            rows.append([target, f"{seconds:g} s", f"{lost:,}", ", ".join(sorted(named)) or "none"])
            text = f"1% loss on {target} blames {'only that rail' if expected else 'no rail'}"
            run.target(text, f"{rows[-1][-1]}; {lost:,} lost", lost > 0 and named == expected)
    run.table("blame", ["1% loss on", "for", "packets lost", "rails blamed"], rows)
