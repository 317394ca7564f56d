"""All-reduce under faults, beside stock Gloo in the same run. Run as root, on an idle machine.

It prints the tables of docs/evaluation.md, and exits with 3 if a figure misses its target.
"""

import argparse
import json
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any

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


def cpu_ticks() -> list[int]:
    """From user time to stolen time."""
    return list(map(int, Path("/proc/stat").read_text().split()[1:9]))


def run(hosts: int, rails: int, mode: str, arguments: argparse.Namespace) -> Figures:
    print(f"{hosts} hosts with {rails} rails, in {mode} mode", file=sys.stderr)
    topology = Topology(hosts, rails, rate_mbit=RATE_MBIT, mtu=arguments.mtu, slow_timers=True)
    with (
        lifecycle.temporary("bench", topology, settings={"mode": mode}) as lab,
        tempfile.NamedTemporaryFile("r") as report,
    ):
        command = [sys.executable, __file__, "--repeats", str(arguments.repeats)]
        before = cpu_ticks()
        jobs.run(lab, [*command, "--report", report.name, *["--scenarios"] * (mode == "protect")])
        ticks = [after - each for each, after in zip(before, cpu_ticks(), strict=True)]
        print(f"the hypervisor stole {ticks[-1] / sum(ticks):.1%} of the CPU", file=sys.stderr)
        return {"shape": (hosts, rails), "mode": mode, **json.load(report)}


def tables(runs: list[Figures], check: Callable[[bool], str]) -> Iterator[str]:
    def head(*cells: str) -> Iterator[str]:
        yield f"\n| hosts x rails | {' | '.join(cells)} |"
        yield "|---" * (1 + len(cells)) + "|"

    def row(run: Figures, *cells: str) -> str:
        return "| {} x {} | {} |".format(*run["shape"], " | ".join(cells))

    def steering(run: Figures) -> str:
        return "on" if run["mode"] == "protect" else "off"

    yield from head(
        *("steering", "reference, Mbit/s", "fault", "Railguard", "bound"),
        *("stock Gloo", "Gloo, striped", "rebalanced ring"),
    )
    for run in runs:
        for key, fault, target, bound in (
            ("clean", "none", 0.9, 1),
            ("lost", "one NIC", ONE_LOST_TARGETS[run["shape"]], run["bound"]),
        ):
            share = {name: mbit and mbit / run["reference"] for name, mbit in run[key].items()}
            ours = f"**{share['ours']:.1%}**{check(share['ours'] >= target)}"
            others = (
                f"{share[name]:.1%}" if share[name] else "times out"
                for name in ("gloo", "striped", "ring")
            )
            yield row(
                run, steering(run), f"{run['reference']:.1f}", fault, ours, f"{bound:.1%}", *others
            )
    yield from head("faults", "measured", "predicted", "ratio", "in Mbit/s")
    for run in runs:
        for name, (mbit, predicted) in run["scenarios"].items():
            share, expected = mbit / run["reference"], predicted / (RATE_MBIT * run["shape"][1])
            ratio = f"**{share / expected:.1%}**{check(abs(share / expected - 1) <= 0.1)}"
            absolute = f"{mbit:.1f} of {predicted:.1f}"
            yield row(run, name, f"{share:.1%}", f"{expected:.1%}", ratio, absolute)
    cuts = ", ".join(f"{share:.0%}" for share in CUT_AT)
    yield from head("steering", f"time when cut at {cuts}", "the 5 operations from failback")
    for run in runs:
        cut = ", ".join(f"{each:.2f}x" for each in run["interrupted"])
        back = ", ".join(f"{each:.0%}" for each in run["failback"])
        cut += check(max(run["interrupted"]) <= 2)
        yield row(run, steering(run), cut, back + check(max(run["failback"]) >= 0.95))
    yield from head("steering", "4 bytes, Railguard", "stock Gloo", "ratio")
    for run in runs:
        ours, stock = run["latency"]["ours_s"], run["latency"]["gloo_s"]
        ratio = f"{ours / stock:.2f}x{check(ours <= 2 * stock)}"
        yield row(run, steering(run), f"{ours * 1e3:.2f} ms", f"{stock * 1e3:.2f} ms", ratio)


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
    shapes = [shape for shape in ONE_LOST_TARGETS if arguments.hosts in (None, shape[0])]
    runs = [run(*shape, mode, arguments) for shape in shapes for mode in ("protect", "observe")]
    met = []

    def check(meets: bool) -> str:
        met.append(meets)
        return "" if meets else " (missed)"

    print("\n".join(tables(runs, check)))
    sys.exit(0 if all(met) else 3)


if __name__ == "__main__":
    main()
