"""Simulation only: storms of faults, a fabric of 100,000 ports, and the rate of false verdicts.

docs/simulation.md gives the method and the assumptions.
"""

import gc
import math
import time
from collections import Counter

import click
import results

from railguard.agent.core.settings import Settings
from railguard.bpf.structs import MAX_PEERS
from railguard.bpf.wire.bitmap import MAX_PORTS
from railguard.bpf.wire.reports import MAX_SWITCHES
from railguard.common.units import MILLISECOND, SECOND
from railguard.switchsim.simulation import odds, scale
from railguard.switchsim.simulation.cluster import Shape
from railguard.switchsim.simulation.scenario import FailedError, simulate

PARTS = "storms", "scale", "odds"
SMALL_SHAPES = Shape(), Shape(hosts=3, rails=3, hosts_per_tor=2, incidents=24)
RAILS = 8
LOADS = odds.Load(2, 20e3), odds.Load(RAILS, 1e6), odds.Load(RAILS, 12e6)
# One bit in 10^12, on frames of 4,200 bytes, is 3.4e-8. The target allows three times that.
BACKGROUND_LOSS, POOR_LOSS = 1e-7, 1e-6
BURSTS = 1, 10, 100


def storms(run: results.Run, seeds: int, hosts: int) -> None:
    large = Shape(hosts=hosts, hosts_per_tor=64, incidents=6, returns_per_minute=12)
    rows, failures, runs = [], [], []
    for shape, count in (*((each, seeds) for each in SMALL_SHAPES), (large, 1)):
        total: Counter[str] = Counter()
        began = time.process_time()
        for seed in range(count):
            try:
                digest, simulated_ns, tally = simulate(seed, shape)
            except FailedError as error:
                click.echo(error, err=True)
                failures.append(str(error))
                total["failed"] += 1
            else:
                runs.append({"shape": vars(shape), "seed": seed, "digest": digest, **tally})
                total += tally + Counter(seconds=simulated_ns // SECOND)
        figures = (
            *(shape.hosts, shape.rails, count, count * shape.incidents, total["seconds"]),
            *(total["steps"], total["messages"], total["moves"], total["detours"]),
            *(total["needless detours"], total["failed"], round(time.process_time() - began)),
        )
        rows.append([f"{each:,}" for each in figures])
    run.raw |= {"runs": runs, "failures": failures}
    headings = "hosts|rails|seeds|incidents|simulated s|core steps|messages|moves|detours"
    run.table(
        "storms",
        [*headings.split("|"), "needless", "seeds failed", "CPU s"],
        rows,
        note="Simulation. A detour is needless if no verdict follows, as after a brief fault.",
    )
    measured = f"{len(failures)} of {len(runs) + len(failures)} seeds failed"
    run.target("simulation: no invariant is broken", measured, not failures)


def control_bytes(run: results.Run, size: scale.Size) -> None:
    peers = min(size.ports // RAILS - 1, MAX_PEERS)
    announced = scale.announcement_bytes_a_second(RAILS, peers)
    reported = {
        faulty: RAILS * scale.report_bytes_a_second(size, faulty)
        for faulty in sorted({0, *(min(each, size.tors) for each in (10, 100)), size.tors})
    }
    run.raw |= {"announcement_bytes_a_second": announced, "report_bytes_a_second": reported}
    run.table(
        "bytes",
        ["ToRs with a fault", "reports, B/s", "announcements, B/s", "in all, B/s"],
        (
            [f"{each:,.0f}" for each in (faulty, count, announced, count + announced)]
            for faulty, count in reported.items()
        ),
        note=f"Simulation. What reaches one host of {RAILS} rails and {peers:,} peers (the limit "
        f"is {MAX_PEERS:,}), with {size.ports:,} ports on {size.tors:,} ToRs (the limit is "
        f"{min(MAX_PORTS, MAX_SWITCHES):,}) and {size.spines} spines.",
    )


def spread(run: results.Run, size: scale.Size, faults: int) -> None:
    fabric, rows, raw = scale.Spread(size, seed=0), [], []
    untold, worst = 0, 0.0
    for loss in (0, 0.01):
        trials = [fabric.fault(loss) for _ in range(faults)]
        for rails in (RAILS, 2):
            hosts = [scale.by_host(size, trial, rails) for trial in trials]
            times = [each / MILLISECOND for trial in hosts for each in trial]
            missed = times.count(math.inf)
            untold += missed
            last = [max(filter(math.isfinite, trial)) / MILLISECOND for trial in hosts]
            worst = max(worst, *last)
            raw.append({"loss": loss, "rails": rails, "last_ms": last, "untold": missed})
            shares = (results.percentile(times, share) for share in (0.5, 0.99))
            figures = (f"{each:.1f}" for each in (*shares, max(last)))
            rows.append([f"{len(hosts[0]):,}", rails, f"{loss:.0%}", *figures, missed])
    run.raw["spread"] = raw
    run.table(
        "spread",
        ["hosts", "rails", "messages lost", "median, ms", "99%, ms", "last host, ms", "not told"],
        rows,
        note=f"Simulation. From a ToR flagging a port until a host is told; {faults} faults a row.",
    )
    text = f"simulation: at {size.ports:,} ports every host learns of a fault"
    run.target(text, f"within {worst:.1f} ms; {untold} did not", not untold)


def false_verdicts(run: results.Run) -> None:
    settings, rows, raw = Settings(), [], []
    for load in LOADS:
        for burst in (each for each in BURSTS if each < load.packets_a_second * odds.COLOUR_S):
            rate, poor = (
                odds.false_verdicts_a_year(settings, load, loss, burst)
                for loss in (BACKGROUND_LOSS, POOR_LOSS)
            )
            limit = odds.breaking_loss(settings, load, burst)
            raw.append(
                {**vars(load), "burst": burst, "a_year": rate, "poor": poor, "breaking_loss": limit}
            )
            pace = f"{load.packets_a_second:,.0f}"
            rows.append(
                [
                    load.rails,
                    pace,
                    burst,
                    *(f"{each:.1e}" for each in (1000 * rate, 1000 * poor, limit)),
                ]
            )
    run.raw["false_verdicts"] = raw
    run.table(
        "false",
        [
            "rails",
            "packets/s",
            "burst",
            f"at {BACKGROUND_LOSS:.0e} loss",
            f"at {POOR_LOSS:.0e}",
            "loss at the budget",
        ],
        rows,
        note="Model. Upper bounds on false failovers in 1,000 host-years, with default settings, "
        "if healthy links lose that share of their packets in bursts of that many.",
    )
    worst = max(each["a_year"] for each in raw)
    text = f"model: at most 1 false failover in 1,000 host-years at {BACKGROUND_LOSS:.0e} loss"
    run.target(text, f"{1000 * worst:.1e}", worst <= odds.BUDGET)


def check_bounds(run: results.Run, trials: int) -> None:
    settings, colour = Settings(), 2000
    checks: list[tuple[str, float, int, int, int, float]] = []
    for name, test in (("host", odds.host_test(settings)), ("switch", odds.switch_test())):
        for rate, burst in ((3e-4, 1), (2.5e-4, 1), (2e-4, 1), (8e-6, 100), (4e-6, 100)):
            bound = odds.alarms_a_burst(test, rate, burst, colour)
            alarms = odds.count_alarms(test, rate, burst, colour, trials, seed=len(checks))
            checks.append((f"{name}'s loss test", rate * burst, burst, trials, alarms, bound))
    rounds = trials // 5
    for loss in (0.5, 0.4):
        deaths = odds.count_deaths(settings, loss, rounds, seed=len(checks))
        checks.append(("prober", loss, 1, rounds, deaths, odds.deaths_a_round(settings, loss)))
    run.raw["checks"] = checks
    run.table(
        "bounds",
        ["test", "loss", "burst", "trials", "alarms", "bound"],
        (
            [name, f"{loss:g}", burst, f"{count:,}", alarms, f"{count * bound:,.1f}"]
            for name, loss, burst, count, alarms, bound in checks
        ),
        note=f"Simulation. A trial is a burst, with {colour:,} packets a colour, or an answered "
        "round of probes. The prober's bound is its exact mean.",
    )
    over = sum(alarms > n * bound + 4 * math.sqrt(n * bound) for *_, n, alarms, bound in checks)
    text = "simulation: no test exceeds its bound by four standard deviations"
    run.target(text, f"{over} of {len(checks)} did", not over)


@click.command(help=__doc__)
@click.option("--only", type=click.Choice(PARTS), multiple=True, help="Run only these parts.")
@click.option("--seeds", type=click.IntRange(1), default=4, help="Of each small cluster.")
@click.option("--hosts", type=click.IntRange(2, 65_536), default=2000, help="In the large one.")
@click.option("--ports", type=click.IntRange(4096, 64 * MAX_PORTS), default=100_000)
@click.option("--faults", type=click.IntRange(1, 30), default=3, help="Spread, for each loss.")
@click.option("--trials", type=click.IntRange(100), default=150_000, help="For each bound.")
def main(
    only: tuple[str, ...], seeds: int, hosts: int, ports: int, faults: int, trials: int
) -> None:
    gc.set_threshold(100_000)  # thousands of hosts are millions of objects
    parts = only or PARTS
    with results.recording("simulation") as run:
        if "storms" in parts:
            storms(run, seeds, hosts)
        if "scale" in parts:
            control_bytes(run, scale.Size(ports))
            spread(run, scale.Size(ports), faults)
        if "odds" in parts:
            false_verdicts(run)
            check_bounds(run, trials)


if __name__ == "__main__":
    main()
