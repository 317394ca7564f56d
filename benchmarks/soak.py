"""Everything short of a link fault, for half an hour: python benchmarks/soak.py --help.

Busy loops, incast, pauses, stopped agents, containers' interfaces and scrapes overlap, each on its
own seeded schedule. No rail may be called degraded or down. At the end one is cut, to show that the
agents still look.
"""

import contextlib
import json
import os
import signal
import socket
import statistics
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random

import click
import results
from prometheus_client.parser import text_string_to_metric_families

from railguard.cli.errors import reporting_errors
from railguard.common.errors import RailguardError
from railguard.common.netlink import read_queue, route_socket
from railguard.common.rpc import Message
from railguard.common.units import MBIT, MILLISECOND, SECOND
from railguard.switchsim import lifecycle, namespaces, processes
from railguard.switchsim.faults import Fault
from railguard.switchsim.lab import Lab
from railguard.switchsim.topology import MANAGEMENT, Topology
from railguard.switchsim.traffic import Stream, StreamSpec

LINK_MBIT = 100
TOPOLOGY = Topology(hosts=3, spines=1, rate_mbit=LINK_MBIT)
# h2/rail1 is idle but for incast, so it keeps changing between an idle rail and a busy one.
STEADY = (
    ("h0/rail0", "h1/rail0"),
    ("h1/rail0", "h2/rail0"),
    ("h2/rail0", "h0/rail0"),
    ("h0/rail1", "h1/rail1"),
)
CUT = STEADY[0][0]
BUSY_LOOPS = 4
INCAST_PAYLOAD = 4096
LINE_RATE = LINK_MBIT * MBIT // 8 // INCAST_PAYLOAD  # packets a second
MOST_RSS_MB, MOST_GROWTH_MB = 60, 1
SPARE_S = 120  # after which loops and streams end by themselves, whatever became of us
CATCH_S = 10

METRICS = {
    "probe rounds": "probe_rounds_total",
    "probe rounds missed": "missed_probe_rounds_total",
    "probes made in the kernel": "sentry_probes_total",
    "marked packets": "marked_packets_total",
    "marked packets counted as lost": "lost_packets_total",
    "marked packets that came late": "late_packets_total",
}


def is_false(event: Message) -> bool:
    return event["event"] == "verdict" and event["state"] in ("degraded", "down")


class Soak:
    def __init__(self, lab: Lab, seed: int) -> None:
        self.lab = lab
        self.events: list[Message] = []
        self.errors: list[str] = []
        self.stresses: list[tuple[float, str]] = []
        self.counts: Counter[str] = Counter()
        self.rss_mb: dict[str, list[tuple[float, float]]] = {h: [] for h in TOPOLOGY.host_names}
        self._seed = seed
        self._began_ns = time.monotonic_ns()
        self._over = threading.Event()

    def run(self, seconds: float) -> None:
        stresses = self._incast, self._pause, self._stop_an_agent, self._churn, self._scrape
        with ThreadPoolExecutor(len(stresses)) as pool:
            try:
                for stress in stresses:
                    pool.submit(self._repeat, stress)
                deadline, seen = time.monotonic() + seconds, dict.fromkeys(self.rss_mb, 0)
                while time.monotonic() < deadline:
                    time.sleep(1)
                    self._surviving(lambda: self._watch(seen))
            finally:
                self._over.set()
        self.lab.clear()
        time.sleep(1)  # for verdicts that the last stresses may yet bring
        self._surviving(lambda: self._watch(seen))

    def _seconds(self, at_ns: int | None = None) -> float:
        return round(((at_ns or time.monotonic_ns()) - self._began_ns) / SECOND, 3)

    def _note(self, text: str) -> None:
        self.stresses.append((self._seconds(), text))

    def _surviving(self, step: Callable[[], None]) -> None:
        try:
            step()
        except Exception as error:
            self.errors.append(f"{self._seconds()} s: {error!r}")
            print(f"error at {self.errors[-1]}", flush=True)

    def _repeat(self, stress: Callable[[Random, int], None]) -> None:
        random, turn = Random(f"{self._seed} {stress.__name__}"), 0
        while not self._over.wait(random.uniform(0.1, 1.5)):
            self._surviving(lambda turn=turn: stress(random, turn))  # type: ignore[misc]
            turn += 1

    def _incast(self, random: Random, turn: int) -> None:
        """Together the senders overflow the switch's queue, and every other time their own too."""
        victim, rail = random.choice(TOPOLOGY.host_names), random.randrange(TOPOLOGY.rails)
        share, duration_ns = (0.9, 2.0)[turn % 2], random.randrange(500, 1500) * MILLISECOND
        self._note(f"incast on {victim}/rail{rail} at {share} x line, {duration_ns / SECOND} s")
        specs = [
            # Over IPv6, so that the steady streams' sinks see none of it.
            StreamSpec(
                f"{host}/rail{rail}", f"{victim}/rail{rail}", int(share * LINE_RATE),
                INCAST_PAYLOAD, 4, duration_ns, ipv6=True,
            )
            for host in TOPOLOGY.host_names
            if host != victim
        ]  # fmt: skip
        with ThreadPoolExecutor(len(specs)) as pool:
            list(pool.map(lambda spec: Stream(self.lab, spec).flood(), specs))
        self.counts["incasts"] += 1

    def _pause(self, random: Random, turn: int) -> None:
        target = random.choice([link.name for link in TOPOLOGY.links if link.access])
        length_ms = random.choice([5, 20, 50, 50, 50, 200])
        duration_ns = random.choice([None, None, SECOND])
        fault = Fault(
            target, "pause", f"{length_ms}ms", ("tx", "rx", "both")[turn % 3], duration_ns
        )
        self._note(f"{target} {fault}")
        self.lab.inject(fault)

    def _stop_an_agent(self, random: Random, _turn: int) -> None:
        host = random.choice(TOPOLOGY.host_names)
        if pid := processes.running(self.lab.layout, host):
            self._note(f"{host} stopped")
            os.kill(pid, signal.SIGSTOP)
            try:
                time.sleep(1)
                self.counts["stops"] += processes.is_stopped(pid)
            finally:
                os.kill(pid, signal.SIGCONT)
        self._over.wait(1)

    def _churn(self, random: Random, turn: int) -> None:
        """A container's interface and route come and go, and the agent reads its tables again."""
        netns = self.lab.layout.netns(random.choice(TOPOLOGY.host_names))
        with namespaces.netlink_in(netns) as netlink:
            netlink.link("add", ifname="pod", kind="veth", peer="pod-end")
            [ifindex] = netlink.link_lookup(ifname="pod")
            try:
                netlink.link("set", index=ifindex, state="up")
                netlink.route("add", dst=f"192.0.2.{turn % 256}/32", oif=ifindex, scope="link")
                self._over.wait(0.5)
            finally:
                netlink.link("del", index=ifindex)
        self.counts["churns"] += 1

    def _scrape(self, random: Random, _turn: int) -> None:
        host = random.choice(TOPOLOGY.host_names)
        self.lab.scrape(host)
        self.lab.agent(host).status()
        self.counts["scrapes"] += 1

    def _watch(self, seen: dict[str, int]) -> None:
        for host, samples in self.rss_mb.items():
            if (pid := processes.running(self.lab.layout, host)) is None:
                last_words = self.lab.layout.file(host, "log").read_text(errors="replace")[-2000:]
                self.lab.start_agent(host)
                raise RailguardError(f"the agent of {host} ended: {last_words}")
            samples.append((self._seconds(), round(processes.resident_mb(pid), 2)))
            for event in self.lab.agent(host).events(seen[host]):
                seen[host] = event["seq"]
                if event["monotonic_ns"] >= self._began_ns:
                    self._take(event)

    def _take(self, event: Message) -> None:
        at_s = self._seconds(event["monotonic_ns"])
        self.events.append(event | {"at_s": at_s})
        if event["event"] != "peer" and event.get("state") not in ("healthy", "unknown"):
            print(f"{at_s} s: {'FALSE ' * is_false(event)}{json.dumps(event)}", flush=True)
        if is_false(event):
            for when_s, text in self.stresses[-20:]:
                if at_s - 2 <= when_s <= at_s:
                    print(f"    after, at {when_s} s: {text}", flush=True)


def metric_totals(lab: Lab) -> dict[str, int]:
    """Over all hosts and labels."""
    totals: Counter[str] = Counter()
    for host in TOPOLOGY.host_names:
        for family in text_string_to_metric_families(lab.scrape(host)):
            for sample in family.samples:
                totals[sample.name.removeprefix("railguard_")] += int(sample.value)
    return {text: totals[name] for text, name in METRICS.items() if name in totals}


def queue_drops(lab: Lab, node: str, ifname: str) -> int:
    with namespaces.inside(lab.layout.netns(node)), route_socket() as sock:
        return read_queue(sock, socket.if_nametoindex(ifname)).drops


@contextlib.contextmanager
def busy_loops(lab: Lab, seconds: float) -> Iterator[Callable[[], float]]:
    """Gives a way to ask for the CPU seconds that they have had."""
    code = f"import time\nend = time.monotonic() + {seconds}\nwhile time.monotonic() < end: pass"
    with contextlib.ExitStack() as cleanup:
        pids = []
        with namespaces.inside(lab.layout.netns(MANAGEMENT)):  # where `lab down` finds them
            for _ in range(BUSY_LOOPS):
                loop = cleanup.enter_context(subprocess.Popen([sys.executable, "-c", code]))
                cleanup.callback(loop.kill)
                pids.append(loop.pid)
        stats = [Path(f"/proc/{pid}/stat") for pid in pids]
        yield (
            lambda: (
                sum(
                    int(ticks)
                    for path in stats
                    for ticks in path.read_text().rpartition(")")[2].split()[11:13]
                )
                / os.sysconf("SC_CLK_TCK")
            )
        )


def what_fired(soak: Soak, busy_s: float) -> dict[str, int]:
    """As the kernel and the injector counted it, wherever they do."""
    lab, rails = soak.lab, [link for link in TOPOLOGY.links if link.access]
    pauses = [link["pauses"] for link in lab.faults()]
    return {
        "CPU seconds of the busy loops": round(busy_s),
        "incasts": soak.counts["incasts"],
        "drops in the switches' queues": sum(
            queue_drops(lab, each.upper.node, each.routed_ifname) for each in rails
        ),
        "drops in the hosts' queues": sum(
            queue_drops(lab, each.lower.node, each.lower.ifname) for each in rails
        ),
        "pauses in tx": sum(each["tx"] for each in pauses),
        "pauses in rx": sum(each["rx"] for each in pauses),
        "agents stopped for a second": soak.counts["stops"],
        "interfaces added and removed": soak.counts["churns"],
        "scrapes": soak.counts["scrapes"],
    }


def catch_a_fault(lab: Lab) -> float | None:
    """Milliseconds until the verdict, if one came and the traffic left the rail."""
    host, _, rail = CUT.partition("/")
    began_ns = lab.inject(Fault(CUT, "blackhole"))["monotonic_ns"]
    while time.monotonic_ns() < began_ns + CATCH_S * SECOND:
        time.sleep(0.1)
        later = [each for each in lab.agent(host).events() if each["monotonic_ns"] >= began_ns]
        downs = [each for each in later if is_false(each) and each["rail"] == rail]
        if downs and any(each["event"] == "failover" for each in later):
            return float(downs[0]["monotonic_ns"] - began_ns) / MILLISECOND
    return None


def report_events(
    run: results.Run, soak: Soak, fired: dict[str, int], totals: dict[str, int]
) -> None:
    def count(kind: str, **fields: object) -> int:
        return sum(each["event"] == kind and fields.items() <= each.items() for each in soak.events)

    false = sum(map(is_false, soak.events))
    seen = {
        "verdicts of degraded or down": false,
        "verdicts of suspect": count("verdict", state="suspect"),
        "failovers": count("failover"),
        "detours": count("detour", active=True),
        "needless detours": count("detour", needless=True),
        **totals,
    }
    run.raw |= {"fired": fired, "seen": seen}
    run.table("stress", ["stress", "count"], ([text, f"{n:,}"] for text, n in fired.items()))
    note = f"{TOPOLOGY.hosts} hosts. A verdict counts once for each host that reached it."
    run.table("outcome", ["outcome", "count"], ([text, f"{n:,}"] for text, n in seen.items()), note)
    run.target("no rail is called degraded or down", f"{false} verdicts", not false)
    did = sum(map(bool, fired.values()))
    run.target("every stress fired", f"{did} of {len(fired)}", did == len(fired))
    run.target("no agent ends or fails to answer", f"{len(soak.errors)} errors", not soak.errors)


def report_memory(run: results.Run, soak: Soak) -> None:
    """Growth is from the second tenth of the run, when all has been used once, to the last."""
    rows, peaks, growths = [], [], []
    for host, samples in soak.rss_mb.items():
        sizes = [size for _, size in samples] or [float("inf")]
        tenth = max(len(sizes) // 10, 1)
        early = statistics.median(sizes[tenth : 2 * tenth] or sizes)
        late = statistics.median(sizes[-tenth:])
        peaks.append(max(sizes))
        growths.append(late - early)
        rows.append([host, *(f"{size:.1f}" for size in (sizes[0], early, late, max(sizes)))])
    run.table(
        "memory", ["agent", "first", "second tenth", "last tenth", "most"], rows, "Resident MB."
    )
    run.target(
        f"an agent takes at most {MOST_RSS_MB} MB",
        f"{max(peaks):.1f} MB",
        max(peaks) <= MOST_RSS_MB,
    )
    run.target(
        f"memory is flat, within {MOST_GROWTH_MB} MB",
        f"{max(growths):+.2f} MB",
        max(growths) <= MOST_GROWTH_MB,
    )


@click.command(context_settings={"show_default": True})
@click.option("--minutes", default=30.0, type=click.FloatRange(0.1, 600))
@click.option("--seed", default=0, help="Picks each stress's targets, sizes and gaps.")
@click.option(
    "--rate",
    default=2000,
    type=click.IntRange(1, 5000),
    help="Of each steady stream, in packets a second.",
)
def main(minutes: float, seed: int, rate: int) -> None:
    """Stress a healthy lab, and count the verdicts. Needs root."""
    seconds = minutes * 60
    with reporting_errors(), results.recording("soak") as run, contextlib.ExitStack() as cleanup:
        lab = cleanup.enter_context(lifecycle.temporary("soak", TOPOLOGY))
        for ends in STEADY:
            spec = StreamSpec(*ends, rate, duration_ns=int((seconds + SPARE_S) * SECOND))
            cleanup.enter_context(Stream(lab, spec))
        busy_seconds = cleanup.enter_context(busy_loops(lab, seconds + SPARE_S))
        soak = Soak(lab, seed)
        run.raw |= {
            "minutes": minutes,
            "seed": seed,
            "hosts": TOPOLOGY.hosts,
            "rails": TOPOLOGY.rails,
        }
        run.raw |= {"events": soak.events, "stresses": soak.stresses}
        run.raw |= {"errors": soak.errors, "rss_mb": soak.rss_mb}
        soak.run(seconds)
        report_events(run, soak, what_fired(soak, busy_seconds()), metric_totals(lab))
        report_memory(run, soak)
        run.raw["caught_ms"] = caught_ms = catch_a_fault(lab)
        measured = "not caught" if caught_ms is None else f"down after {caught_ms:.1f} ms"
        run.target("a real fault is still caught", measured, caught_ms is not None)


if __name__ == "__main__":
    main()
