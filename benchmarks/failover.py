"""The figures in docs/evaluation.md, measured in the lab. Run it as root on an idle machine.

Outage and loss come from the receiving application. Damping is reset between trials, so each
is a first fault. The exit status is 3 if a target is missed.
"""

import json
import os
import random
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import click

from railguard.cli.output import print_table
from railguard.common.rpc import Message
from railguard.common.units import SECOND
from railguard.switchsim import lifecycle
from railguard.switchsim.faults import Fault
from railguard.switchsim.lab import Lab
from railguard.switchsim.topology import Topology
from railguard.switchsim.traffic import Stream, StreamSpec

ENDS = {"sender": "h0/rail0", "receiver": "h1/rail0"}
HARD_FAULTS = (("down", "both"), ("blackhole", "both"), ("blackhole", "tx"), ("blackhole", "rx"))
WARM_UP_S, FAULT_S = 0.2, 0.4
QUIET_S = 120


@dataclass(frozen=True)
class Trial:
    outage_ms: float
    lost: int
    blamed_rightly: bool
    failback_s: float
    lost_after_repair: int


@dataclass(frozen=True)
class Target:
    text: str
    measured: str
    met: bool


def verdicts(lab: Lab, since_ns: int) -> list[Message]:
    return [
        event
        for host in lab.topology.host_names
        for event in lab.agent(host).events()
        if event["event"] == "verdict" and event["monotonic_ns"] >= since_ns
    ]


def blamed_rightly(fault: Fault, told: list[Message]) -> bool:
    """No host names another rail or a wrong direction, and the rail's own names the right one."""
    owner = fault.target.partition("/")[0]
    blame = [event for event in told if event["state"] != "healthy"]
    rails = {
        event["rail"] if "/" in event["rail"] else f"{event['host']}/{event['rail']}"
        for event in blame
    }
    return (
        rails == {fault.target}
        and {event["direction"] for event in blame} <= {fault.direction, "unknown"}
        and fault.direction in {event["direction"] for event in blame if event["host"] == owner}
    )


def run_trial(lab: Lab, fault: Fault, rate: int) -> Trial:
    host, _, rail = fault.target.partition("/")
    started_ns = time.monotonic_ns()
    source, destination = ENDS.values()
    with Stream(lab, StreamSpec(source, destination, rate=rate)) as stream:
        time.sleep(WARM_UP_S + random.random() / 100)  # any phase of the probes' cycle
        lab.inject(fault)
        time.sleep(FAULT_S)
        repaired_ns = lab.clear()["monotonic_ns"]
        lab.wait_until_ready()
        time.sleep(WARM_UP_S)
        result = stream.stop()
    lab.agent(host).reset(rail)
    told = verdicts(lab, started_ns)
    back_ns = max((event["monotonic_ns"] for event in told), default=repaired_ns)
    late = sum(gap.lost for gap in result.gaps if gap.before_ns > repaired_ns)
    right = blamed_rightly(fault, told)
    if not right:
        click.echo(f"wrong blame for {fault.target} {fault}: {json.dumps(told)}", err=True)
    return Trial(
        result.outage_ms,
        result.lost + result.damaged,
        right,
        (back_ns - repaired_ns) / SECOND,
        late,
    )


def tabulate(groups: dict[str, list[Trial]]) -> None:
    def row(name: str, trials: list[Trial]) -> list[str | int]:
        outages, losses = [each.outage_ms for each in trials], [each.lost for each in trials]
        return [
            name,
            len(trials),
            f"{statistics.median(outages):.1f} ms",
            f"{max(outages):.1f} ms",
            f"{statistics.median(losses):g}",
            max(losses),
            f"{max(each.failback_s for each in trials):.1f} s",
        ]

    headings = [
        "fault",
        "trials",
        "median outage",
        "worst",
        "median lost",
        "worst",
        "slowest failback",
    ]
    print_table(headings, [row(*group) for group in groups.items()])


def common_targets(trials: list[Trial]) -> Iterator[Target]:
    right = sum(trial.blamed_rightly for trial in trials)
    yield Target(
        "only that rail and direction blamed", f"{right} of {len(trials)}", right == len(trials)
    )
    slowest_s = max(trial.failback_s for trial in trials)
    yield Target("failback within 10 s of repair", f"{slowest_s:.1f} s", slowest_s <= 10)
    lost = sum(trial.lost_after_repair for trial in trials)
    yield Target("failback loses nothing", f"{lost} packets", not lost)


def hard(lab: Lab, repeats: int) -> Iterator[Target]:
    groups = {
        f"{kind} {direction} at the {end}": [
            run_trial(lab, Fault(rail, kind, direction=direction), 20_000) for _ in range(repeats)
        ]
        for kind, direction in HARD_FAULTS
        for end, rail in ENDS.items()
    }
    trials = [trial for group in groups.values() for trial in group]
    # A one-way fault against the stream's direction loses nothing, and would flatter the median.
    in_path = [
        trial for name, group in groups.items() if not _misses_stream(name) for trial in group
    ]
    tabulate(groups | {"all in the stream's way": in_path})
    median_ms = statistics.median(trial.outage_ms for trial in in_path)
    worst_ms = max(trial.outage_ms for trial in trials)
    yield Target(
        "median outage at most 5 ms", f"{median_ms:.1f} ms over {len(in_path)}", median_ms <= 5
    )
    yield Target("no outage over 50 ms", f"{worst_ms:.1f} ms", worst_ms <= 50)
    yield from common_targets(trials)


def _misses_stream(name: str) -> bool:
    return name.endswith(("rx at the sender", "tx at the receiver"))


def gray(lab: Lab, repeats: int) -> Iterator[Target]:
    groups = {
        f"loss 1% {direction} at the {end}": [
            run_trial(
                lab, Fault(ENDS[end], "loss", "1%", direction, seed=random.getrandbits(32)), 50_000
            )
            for _ in range(2 * repeats)
        ]
        for end, direction in (("sender", "tx"), ("receiver", "rx"))
    }
    trials = [trial for group in groups.values() for trial in group]
    tabulate(groups | {"all": trials})
    median = statistics.median(trial.lost for trial in trials)
    yield Target("median loss at most 30 packets", f"{median:g} over {len(trials)}", median <= 30)
    yield from common_targets(trials)


def quiet(lab: Lab, _repeats: int) -> Iterator[Target]:
    started_ns = time.monotonic_ns()
    specs = [
        StreamSpec("h0/rail0", "h1/rail0", rate=50_000, flows=4, duration_ns=QUIET_S * SECOND),
        StreamSpec("h1/rail1", "h0/rail1", rate=20_000, duration_ns=QUIET_S * SECOND),
    ]
    with Stream(lab, specs[0]) as first, Stream(lab, specs[1]) as second:
        results = [first.wait(), second.wait()]
    sent, lost = sum(each.sent for each in results), sum(each.lost for each in results)
    told = verdicts(lab, started_ns)
    for event in told:
        click.echo(json.dumps(event), err=True)
    measured = f"{len(told)} verdicts; {lost} of {sent:,} packets lost"
    yield Target(f"no verdict in {QUIET_S} s without a fault", measured, not told)


PARTS: dict[str, Callable[[Lab, int], Iterator[Target]]] = {
    "hard": hard,
    "gray": gray,
    "quiet": quiet,
}


def machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    model = next((line.partition(": ")[2] for line in lines if line.startswith("model name")), "")
    return f"{os.cpu_count()} cores, {model}, Linux {os.uname().release}"


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--repeats", default=6, show_default=True, help="Trials of each hard fault.")
def main(parts: tuple[str, ...], repeats: int) -> None:
    click.echo(f"Lab figures, on {machine()}")
    targets: list[tuple[str, Target]] = []
    for part in parts or PARTS:
        click.echo()
        with lifecycle.temporary("bench", Topology()) as lab:
            targets += [(part, target) for target in PARTS[part](lab, repeats)]
    click.echo()
    print_table(
        ["part", "target", "measured", ""],
        (
            [part, each.text, each.measured, "met" if each.met else "MISSED"]
            for part, each in targets
        ),
    )
    if not all(target.met for _, target in targets):
        raise SystemExit(3)


if __name__ == "__main__":
    main()
