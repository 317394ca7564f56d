"""All-reduce under faults, beside stock Gloo in the same run. Run as root, on an idle machine.

It writes build/bench/collectives.json, and exits with 3 if a figure misses its target.
"""

import argparse
import json
import statistics
import sys
import tempfile
import threading
import time
from collections import defaultdict
from datetime import timedelta
from itertools import product
from pathlib import Path
from typing import Any

import results
import torch
import torch.distributed as dist

from railguard.collective import current_plan
from railguard.collective.bench import contenders
from railguard.collective.bench.timing import AllReduce, bus_mbit, measure, over_ranks
from railguard.switchsim import jobs, lifecycle
from railguard.switchsim.faults import Fault
from railguard.switchsim.lab import Lab
from railguard.switchsim.layout import Layout
from railguard.switchsim.topology import Topology

SIZE_BYTES = 16 << 20
RATE_MBIT = 50
ONE_LOST_TARGETS = {(8, 2): 0.81, (4, 4): 0.87}
CUT = Fault("h1/rail0", "blackhole")
HALF = Fault("h2/rail1", "rate", f"{RATE_MBIT // 2}mbit")
SCENARIOS = {
    "a rail at half speed": [HALF],
    "a rail with 1% loss": [Fault("h1/rail0", "loss", "1%")],
    "one host with a dead rail, another with a slow one": [CUT, HALF],
    "two hosts with different dead rails": [CUT, Fault("h2/rail1", "down")],
}
CUT_AT = (0.1, 0.5, 0.9)  # of a fault-free operation's time

Figures = dict[str, Any]


class Rank:
    """Every rank makes the same calls. Rank 0 works the injector."""

    def __init__(self, repeats: int) -> None:
        dist.init_process_group("railguard", timeout=timedelta(seconds=120))
        self.lab = Lab(Layout.from_environment())
        self.repeats = repeats
        self.leads = dist.get_rank() == 0
        self.whole = current_plan()

    def seconds(self, call: AllReduce | None, repeats: int) -> list[float] | None:
        timing = call and measure(call, SIZE_BYTES, repeats)
        if timing and timing.wrong:
            sys.exit(f"{timing.wrong} elements were wrong")
        return timing and timing.seconds

    def mbit(self, call: AllReduce | None = dist.all_reduce, repeats: int = 0) -> float | None:
        """The median, after one call to warm up."""
        seconds = self.seconds(call, 1 + (repeats or self.repeats))
        return self.rate(statistics.median(seconds[1:])) if seconds else None

    def rate(self, seconds: float) -> float:
        return bus_mbit(SIZE_BYTES, seconds, dist.get_world_size())

    def once_s(self) -> float:
        seconds = self.seconds(dist.all_reduce, 1)
        assert seconds
        return seconds[0]

    def inject(self, faults: list[Fault]) -> None:
        """Returns once the plan has taken in every fault. Loss shows only under traffic."""
        for fault in faults if self.leads else ():
            self.lab.inject(fault)
        hosts = [int(fault.target[1]) for fault in faults]
        while not self.everywhere(
            all(current_plan().hosts[host].share < self.whole.hosts[host].share for host in hosts)
        ):
            dist.all_reduce(torch.zeros(1 << 20))

    def everywhere(self, truth: bool) -> bool:
        return bool(over_ranks(truth, dist.ReduceOp.MIN))

    def clear(self) -> None:
        if self.leads:
            self.lab.clear()
            for host in self.lab.topology.host_names:
                for rail in self.whole.hosts[0].weights:
                    self.lab.agent(host).reset(rail)

    def repair(self) -> None:
        self.clear()
        while not self.everywhere(current_plan() == self.whole):
            time.sleep(0.2)

    def interrupted_s(self, after_s: float) -> float:
        def cut_and_reduce(tensor: torch.Tensor) -> None:
            if self.leads:
                threading.Timer(after_s, self.lab.inject, [CUT]).start()
            dist.all_reduce(tensor)

        seconds = self.seconds(cut_and_reduce, 1)
        assert seconds
        return seconds[0]

    def after_failback(self) -> list[float]:
        """Five operations, of which the first is the one under way when the rail returns."""
        self.clear()
        while True:
            seconds = self.once_s()
            if not self.everywhere(self.lab.agent("h1").status()["rails"][0]["state"] != "healthy"):
                return [self.rate(each) for each in (seconds, *(self.once_s() for _ in range(4)))]

    def latency(self, gloo: AllReduce) -> Figures:
        """In turns, so that noise falls on both alike."""
        turns = [
            [measure(call, 4, 1, batch=50) for call in (dist.all_reduce, gloo)] for _ in range(15)
        ]
        ours, stock = (
            statistics.median(timing.median_s for timing in each if timing)
            for each in zip(*turns, strict=True)
        )
        return {"ours_s": ours, "gloo_s": stock}


def as_rank(repeats: int, scenarios: bool) -> Figures:
    rank = Rank(repeats)
    rails = contenders.rail_count()
    gloo, striped = contenders.stock_gloo(1), contenders.stock_gloo(rails)
    assert gloo
    found: Figures = {"latency": rank.latency(gloo)}
    peers = {"gloo": gloo, "striped": striped, "ring": contenders.rebalanced_ring}
    found["clean"] = {name: rank.mbit(call, 3) for name, call in peers.items()}
    found["clean"]["ours"] = ours = rank.mbit()
    found["reference"] = found["clean"]["gloo"] * rails
    assert ours
    clean_s = rank.rate(1) / ours

    found["interrupted"] = []
    for share in CUT_AT:
        rank.repair()
        found["interrupted"].append(rank.interrupted_s(share * clean_s) / clean_s)
    rank.inject([CUT])
    found["bound"] = (current_plan().bound_mbit or 0) / (RATE_MBIT * rails)
    found["lost"] = {"ours": rank.mbit()} | {
        name: rank.mbit(call, 1) for name, call in peers.items()
    }
    found["failback"] = [each / ours for each in rank.after_failback()]

    found["scenarios"] = {}
    for name, faults in SCENARIOS.items() if scenarios else ():
        rank.repair()
        rank.inject(faults)
        found["scenarios"][name] = rank.mbit(), current_plan().predicted_mbit
    dist.barrier()
    return found


def run(hosts: int, rails: int, mode: str, arguments: argparse.Namespace) -> Figures:
    print(f"{hosts} hosts with {rails} rails, in {mode} mode", file=sys.stderr)
    topology = Topology(hosts, rails, rate_mbit=RATE_MBIT, mtu=arguments.mtu, slow_timers=True)
    with (
        lifecycle.temporary("bench", topology, settings={"mode": mode}) as lab,
        tempfile.NamedTemporaryFile("r") as report,
    ):
        command = [sys.executable, __file__, "--repeats", str(arguments.repeats)]
        steal = results.Steal()
        jobs.run(lab, [*command, "--report", report.name, *["--scenarios"] * (mode == "protect")])
        return {"shape": (hosts, rails), "mode": mode, "steal": steal.share(), **json.load(report)}


def shape(lab: Figures) -> str:
    return "{} x {}".format(*lab["shape"])


def steering(lab: Figures) -> str:
    return "on" if lab["mode"] == "protect" else "off"


def throughput(record: results.Run, labs: list[Figures]) -> None:
    rows = []
    for key, fault in (("clean", "none"), ("lost", "one NIC")):
        ours: defaultdict[tuple[str, float], list[float]] = defaultdict(list)
        for lab in labs:
            share = {name: mbit and mbit / lab["reference"] for name, mbit in lab[key].items()}
            least = 0.9 if key == "clean" else ONE_LOST_TARGETS[lab["shape"]]
            ours[shape(lab), least].append(share["ours"])
            others = (
                f"{share[name]:.1%}" if share[name] else "times out"
                for name in ("gloo", "striped", "ring")
            )
            bound = 1 if key == "clean" else lab["bound"]
            first = shape(lab), steering(lab), f"{lab['reference']:.1f}", fault
            rows.append([*first, f"**{share['ours']:.1%}**", f"{bound:.1%}", *others])
        for (name, least), shares in ours.items():
            when = "no fault" if key == "clean" else "one NIC lost"
            text = f"{name}, {when}: at least {least:.0%} of the reference"
            record.target(text, f"{min(shares):.1%} at worst", min(shares) >= least)
    headings = ["hosts x rails", "steering", "reference, Mbit/s", "fault", "Railguard", "bound"]
    record.table("throughput", [*headings, "stock Gloo", "Gloo, striped", "rebalanced ring"], rows)


def predictions(record: results.Run, labs: list[Figures]) -> None:
    rows, errors = [], []
    for lab in labs:
        for name, (mbit, predicted) in lab["scenarios"].items():
            share, expected = mbit / lab["reference"], predicted / (RATE_MBIT * lab["shape"][1])
            errors.append(abs(share / expected - 1))
            shares = f"{share:.1%}", f"{expected:.1%}", f"**{share / expected:.1%}**"
            rows.append([shape(lab), name, *shares, f"{mbit:.1f} of {predicted:.1f}"])
    headings = ["hosts x rails", "faults", "measured", "predicted", "ratio", "in Mbit/s"]
    record.table("predictions", headings, rows)
    worst = max(errors)
    record.target("within 10% of the plan's prediction", f"{worst:.1%} at worst", worst <= 0.1)


def transitions(record: results.Run, labs: list[Figures]) -> None:
    cuts = ", ".join(f"{share:.0%}" for share in CUT_AT)
    record.table(
        "transitions",
        ["hosts x rails", "steering", f"time when cut at {cuts}", "the 5 operations from failback"],
        (
            [
                shape(lab),
                steering(lab),
                ", ".join(f"{each:.2f}x" for each in lab["interrupted"]),
                ", ".join(f"{each:.0%}" for each in lab["failback"]),
            ]
            for lab in labs
        ),
    )
    slowest = max(max(lab["interrupted"]) for lab in labs)
    text = "an interrupted operation takes at most twice as long"
    record.target(text, f"{slowest:.2f}x at worst", slowest <= 2)
    least = min(max(lab["failback"]) for lab in labs)
    text = "95% of the throughput is back within 5 operations"
    record.target(text, f"{least:.0%} at worst", least >= 0.95)


def small_messages(record: results.Run, labs: list[Figures]) -> None:
    rows, ratios = [], []
    for lab in labs:
        ours, stock = lab["latency"]["ours_s"], lab["latency"]["gloo_s"]
        ratios.append(ours / stock)
        times = f"{ours * 1e3:.2f} ms", f"{stock * 1e3:.2f} ms", f"{ours / stock:.2f}x"
        rows.append([shape(lab), steering(lab), *times])
    headings = ["hosts x rails", "steering", "4 bytes, Railguard", "stock Gloo", "ratio"]
    record.table("small", headings, rows)
    text = "4 bytes take at most twice stock Gloo's time"
    record.target(text, f"{max(ratios):.2f}x at worst", max(ratios) <= 2)


def summarise(record: results.Run, labs: list[Figures]) -> None:
    for part in (throughput, predictions, transitions, small_messages):
        part(record, labs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--mtu", type=int, default=9000)
    parser.add_argument("--hosts", type=int, choices=(4, 8), help="only this lab")
    parser.add_argument("--report", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--scenarios", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.report:
        found = as_rank(arguments.repeats, arguments.scenarios)
        if dist.get_rank() == 0:
            arguments.report.write_text(json.dumps(found))
        dist.destroy_process_group()
        return
    shapes = [each for each in ONE_LOST_TARGETS if arguments.hosts in (None, each[0])]
    with results.recording("collectives") as record:
        labs = record.raw["labs"] = []
        for (hosts, rails), mode in product(shapes, ("protect", "observe")):
            labs.append(run(hosts, rails, mode, arguments))
        summarise(record, labs)


if __name__ == "__main__":
    main()
