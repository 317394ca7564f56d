"""The CPU time and memory that one agent takes, in the lab. Needs root and an idle machine.

The process's time is read from the scheduler. The kernel's timer and probes are priced apart,
and multiplied by how often the agent's own counters say that they ran.
"""

import time
from collections import Counter
from contextlib import ExitStack

import click
import kernel_prices
import results
from prometheus_client.parser import text_string_to_metric_families
from trials import load

from railguard.agent.core.settings import Settings
from railguard.common.units import MICROSECOND, SECOND
from railguard.switchsim import lifecycle, namespaces, processes
from railguard.switchsim.lab import Lab
from railguard.switchsim.topology import MANAGEMENT, Topology
from railguard.switchsim.traffic import StreamSpec

HOST = "h0"
CPU_TARGET, MEMORY_TARGET_MB = 0.05, 60
RATE = 40_000  # packets a second, over all streams
LOADS = {
    "idle": [],
    "sending on both rails": [("h0/rail0", "h1/rail0"), ("h0/rail1", "h1/rail1")],
    "receiving on both rails": [("h1/rail0", "h0/rail0"), ("h1/rail1", "h0/rail1")],
}
LOADS["sending and receiving on both"] = [pair for pairs in LOADS.values() for pair in pairs]


def counters(lab: Lab) -> Counter[str]:
    found: Counter[str] = Counter()
    for family in text_string_to_metric_families(lab.scrape(HOST)):
        for name, labels, value, *_ in family.samples:
            found[labels.get("reason") or name.removeprefix("railguard_")] += int(value)
    return found


def process_ns(pid: int) -> int:
    """Of every thread, ended ones too: the clock that clock_getcpuclockid() would name."""
    return time.clock_gettime_ns(~pid << 3 | 2)


def measure(
    lab: Lab, streams: list[tuple[str, str]], seconds: float, prices_ns: dict[str, float]
) -> dict[str, float]:
    pid = processes.running(lab.layout, HOST)
    assert pid
    with ExitStack() as running:
        for source, destination in streams:
            spec = StreamSpec(
                source, destination, RATE // len(streams), duration_ns=int(seconds + 10) * SECOND
            )
            running.enter_context(load.stream(lab, spec))
        time.sleep(1.5)
        began_ns, used_ns = time.monotonic_ns(), process_ns(pid)
        before = counters(lab)  # so the time holds two scrapes
        time.sleep(seconds)
        done = counters(lab) - before
        used_ns, span_ns = process_ns(pid) - used_ns, time.monotonic_ns() - began_ns
    frames_ns = sum(done[name] * prices_ns[name] for name in ("probe", "echo", "heartbeat"))
    return {
        "process": used_ns / span_ns,
        "timer": done["sentry_ticks_total"] * prices_ns["tick"] / span_ns,
        "probes": frames_ns / span_ns,
        "rounds_per_s": done["probe_rounds_total"] * SECOND / span_ns,
        "ticks_per_s": done["sentry_ticks_total"] * SECOND / span_ns,
        "probes_per_s": done["probe"] * SECOND / span_ns,
        "packets_per_s": done["marked_packets_total"] * SECOND / span_ns,
        "memory_mb": processes.resident_mb(pid, peak=True),
    }


@click.command(help=__doc__)
@click.option("--seconds", default=15.0, show_default=True, help="At each load.")
def main(seconds: float) -> None:
    with results.recording("cost") as run:
        prices_ns = {"tick": kernel_prices.tick_ns(Settings())}
        with load.core_for_the_sources(), lifecycle.temporary("cost", Topology()) as lab:
            with namespaces.inside(lab.layout.netns(MANAGEMENT)):
                prices_ns |= kernel_prices.frames_ns(Settings())
            rows = {name: measure(lab, pairs, seconds, prices_ns) for name, pairs in LOADS.items()}
        run.raw = {"prices_ns": prices_ns, "loads": rows}
        parts = ("process", "timer", "probes")
        totals = {name: sum(row[part] for part in parts) for name, row in rows.items()}
        priced = ", ".join(f"{name} {ns / MICROSECOND:.1f} µs" for name, ns in prices_ns.items())
        run.table(
            "agent",
            ["load", "packets/s", "process", "kernel timer", "kernel probes", "all", "peak memory"],
            (
                [
                    name,
                    f"{row['packets_per_s']:,.0f}",
                    *(f"{share:.1%}" for share in (*(row[part] for part in parts), totals[name])),
                    f"{row['memory_mb']:.0f} MB",
                ]
                for name, row in rows.items()
            ),
            note=f"Shares of one core, over {seconds:g} s with two scrapes. Prices: {priced}.",
        )
        worst, memory_mb = max(totals.values()), max(row["memory_mb"] for row in rows.values())
        run.target("2 busy rails take at most 5% of a core", f"{worst:.1%}", worst <= CPU_TARGET)
        run.target("at most 60 MB", f"{memory_mb:.0f} MB", memory_mb <= MEMORY_TARGET_MB)


if __name__ == "__main__":
    main()
