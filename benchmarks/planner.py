"""How long the planner takes, for the figures in docs/evaluation.md. Run it on an idle machine.

Each case is planned for several seeded clusters, several times each. The exit status is 3 if a
target is missed.
"""

import random
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import click
import results

from railguard.collective.cluster import Host, Rail
from railguard.collective.planner import plan
from railguard.common.verdict import State

SPEED_MBIT = 400_000
TARGET_MS = 10


def with_faults(hosts: int, rails: int, faults: int, rng: random.Random) -> list[Host]:
    """Each fault is a dead or half-speed rail. Two may fall on one host."""
    grid = [[Rail(f"rail{n}", speed_mbit=SPEED_MBIT) for n in range(rails)] for _ in range(hosts)]
    for place in rng.sample(range(hosts * rails), faults):
        host, rail = divmod(place, rails)
        state, speed = rng.choice([(State.DOWN, None), (State.SUSPECT, SPEED_MBIT // 2)])
        grid[host][rail] = Rail(f"rail{rail}", state, speed)
    return [Host(f"h{number}", tuple(row)) for number, row in enumerate(grid)]


def all_different(hosts: int, rails: int, rng: random.Random) -> list[Host]:
    """Every rail has a speed of its own, and a quarter of them are down."""

    def host(name: str) -> Host:
        kept = rng.randrange(rails)
        states = [
            State.DOWN if number != kept and rng.random() < 0.25 else State.HEALTHY
            for number in range(rails)
        ]
        speeds = [rng.randint(SPEED_MBIT // 4, SPEED_MBIT) for _ in states]
        return Host(name, tuple(Rail(f"rail{n}", states[n], speeds[n]) for n in range(rails)))

    return [host(f"h{number}") for number in range(hosts)]


@dataclass(frozen=True)
class Case:
    text: str
    make: Callable[[random.Random], list[Host]]
    target_ms: int | None = None
    repeats: int = 25


CASES = (
    Case("1,024 x 8, no fault", partial(with_faults, 1024, 8, 0), TARGET_MS),
    Case("1,024 x 8, 1 fault", partial(with_faults, 1024, 8, 1), TARGET_MS),
    Case("1,024 x 8, 10 faults", partial(with_faults, 1024, 8, 10), TARGET_MS),
    Case("1,024 x 8, 51 faults", partial(with_faults, 1024, 8, 51), TARGET_MS),
    Case("8 x 2, 1 fault", partial(with_faults, 8, 2, 1)),
    Case("8 x 4, every host different", partial(all_different, 8, 4)),
    Case("32 x 8, every host different", partial(all_different, 32, 8), repeats=1),
    Case("1,024 x 8, every host different", partial(all_different, 1024, 8), repeats=1),
    Case("16,384 x 8, 819 faults", partial(with_faults, 16384, 8, 819), repeats=1),
)


def measure(case: Case, seed: int) -> tuple[float, float]:
    """The median time in ms, and the prediction as a part of the bound."""
    hosts, times_ms = case.make(random.Random(seed)), []
    for _ in range(case.repeats):
        start = time.perf_counter()
        result = plan(hosts)
        times_ms.append((time.perf_counter() - start) * 1000)
    assert result.predicted_mbit
    assert result.bound_mbit
    return statistics.median(times_ms), result.predicted_mbit / result.bound_mbit


@click.command()
@click.option("--clusters", type=click.IntRange(1), default=9, help="For each case.")
def main(clusters: int) -> None:
    with results.recording("planner") as run:
        rows = []
        for case in CASES:
            times_ms, parts = zip(*(measure(case, seed) for seed in range(clusters)), strict=True)
            run.raw[case.text] = {"times_ms": times_ms, "of_bound": parts}
            median, slowest = f"{statistics.median(times_ms):.1f} ms", f"{max(times_ms):.1f} ms"
            rows.append([case.text, clusters, median, slowest, f"{min(parts):.1%}"])
            if case.target_ms:
                text = f"{case.text}: planned in under {case.target_ms} ms"
                run.target(text, f"{slowest} at worst", max(times_ms) < case.target_ms)
        headings = ["hosts x rails", "clusters", "median", "slowest cluster", "least of the bound"]
        run.table("times", headings, rows)


if __name__ == "__main__":
    main()
