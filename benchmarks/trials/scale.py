"""Failover with 10 peers and with 10,000. One is real, and the config lists the rest."""

from ipaddress import IPv4Network
from typing import Any

from results import Run

from railguard.common.errors import RailguardError
from railguard.switchsim import namespaces, processes
from railguard.switchsim.lab import Lab
from trials import contenders, figures, plans, runner
from trials.contenders import ENDS, QUICK_RETURN
from trials.figures import median, ms, outages, quantile
from trials.runner import Series
from trials.traffic import HARD_RATE

PEERS = (10, 10_000)
TRIALS = 18
REST_S = 0.3
MOST_SLOWDOWN = 2
# Inside the rails' routes, where the lab has no host.
NETWORKS = {"rail0": IPv4Network("198.18.64.0/18"), "rail1": IPv4Network("198.18.128.0/18")}


def made_up(count: int) -> list[dict[str, Any]]:
    return [
        {"name": f"absent{n}", "rails": {rail: [str(net[n + 1])] for rail, net in NETWORKS.items()}}
        for n in range(count)
    ]


def measure(run: Run, size: float) -> None:
    memory_mb = run.raw["memory_mb"] = {}
    with figures.collecting(run) as found:
        for peers in PEERS:
            found.append(series := Series(f"{peers:,}"))
            settings = {**QUICK_RETURN, "peers": made_up(peers - 1)}
            with runner.surviving(series.errors), contenders.railguard(settings, hosts=2) as it:
                _check_peers(it.lab, peers)
                _drop_at_tors(it.lab)
                runner.run(it, series, plans.hard(TRIALS, size, REST_S), HARD_RATE)
                memory_mb[series.name] = max(
                    processes.resident_mb(processes.running(it.lab.layout, host))
                    for host in ("h0", "h1")
                )
    run.table(
        "peers",
        ["peers", "fault at the", "trials", "median outage", "worst", "agent's resident memory"],
        (_row(series, end, memory_mb.get(series.name)) for end in ENDS for series in found),
    )
    for end in ENDS:
        few, many = (median(_outages(series, end)) for series in found)
        run.target(
            f"{PEERS[1]:,} peers at most double the outage of {PEERS[0]}, at the {end}",
            f"{ms(many)} against {ms(few)}",
            many <= MOST_SLOWDOWN * few < float("inf"),
        )
    figures.failback_targets(run, found)


def _check_peers(lab: Lab, count: int) -> None:
    """An agent goes through its peers in order, so the real one must be the last."""
    for host, other in (("h0", "h1"), ("h1", "h0")):
        names = [peer["name"] for peer in lab.agent(host).status()["peers"]]
        if len(names) != count or names[-1] != other:
            raise RailguardError(f"{host} has {len(names)} peers, not {count} that end in {other}")


def _drop_at_tors(lab: Lab) -> None:
    """Or each announcement to a made-up peer would be answered with an ICMP error."""
    for tor in lab.topology.tor_names:
        with namespaces.netlink_in(lab.layout.netns(tor)) as netlink:
            for network in NETWORKS.values():
                netlink.route("add", dst=str(network), type="blackhole")


def _outages(series: Series, end: str) -> list[float]:
    return outages(trial for trial in series.trials if trial.end == end)


def _row(series: Series, end: str, memory_mb: float | None) -> list[object]:
    times = _outages(series, end)
    memory = f"{memory_mb:.0f} MB" if memory_mb else "-"
    return [series.name, end, len(times), ms(median(times)), ms(quantile(times, 1)), memory]
