"""Hosts and a fabric, wired together. Each rail has a plane of ToRs, as in the lab."""

import functools
import random
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from railguard.agent.core.settings import Settings
from railguard.bpf.structs import MAX_RAILS
from railguard.bpf.wire.bitmap import MAX_PORTS, Bitmap
from railguard.common.errors import UsageError
from railguard.common.units import MILLISECOND, SECOND
from railguard.switchsim.simulation.agent import Agent, Surroundings
from railguard.switchsim.simulation.clock import Clock, Trace
from railguard.switchsim.simulation.fabric import Fabric
from railguard.switchsim.simulation.host import Host
from railguard.switchsim.simulation.invariants import Truth
from railguard.switchsim.simulation.link import Link
from railguard.switchsim.simulation.network import Datagram, Network
from railguard.switchsim.switch.tor import bitmap_of

MAX_HOLD_NS = 4 * SECOND  # so that a flapping rail is not held back for minutes
BOOT_NS = 100 * MILLISECOND  # agents start in its first half, and switches in the second
_LIMITS = {
    "hosts": (2, 1 << 16),
    "rails": (2, MAX_RAILS),
    "hosts_per_tor": (1, MAX_PORTS),
    "spines": (2, 64),
    "job": (2, 1 << 16),
    "incidents": (0, 100_000),
    "returns_per_minute": (1, 1000),
}


@dataclass(frozen=True)
class Shape:
    hosts: int = 6
    rails: int = 2
    hosts_per_tor: int = 3
    spines: int = 2
    job: int = 4  # hosts that are one another's peers
    incidents: int = 12
    returns_per_minute: int = 2  # fewer than the agent's default, so that one storm reaches it

    def __post_init__(self) -> None:
        for name, (low, high) in _LIMITS.items():
            if not low <= (value := getattr(self, name)) <= high:
                option = name.replace("_", "-")
                raise UsageError(f"--{option} {value} is out of range; use {low} to {high}")


class Cluster:
    def __init__(self, shape: Shape, seed: int, listener: Callable[[str], None] | None) -> None:
        self.clock = clock = Clock()
        self._settings = Settings(
            protect=True, max_hold_ns=MAX_HOLD_NS, returns_per_minute=shape.returns_per_minute
        )
        self.rng = random.Random(seed)
        self.trace = Trace(clock, listener)
        self.network = Network(clock, self.rng)
        self.tally: Counter[str] = self.network.tally
        self.links: dict[str, Link] = {}
        self.links_of: dict[int, list[Link]] = {}  # by ToR
        self.agents: dict[str, Agent] = {}  # each host's latest, which may be dead
        self.hosts = [self._add_host(shape, number) for number in range(shape.hosts)]
        below = [[link.name for link in links] for links in self.links_of.values()]
        self.fabric = Fabric(self.network, shape.spines, below, self._read_ports)
        truth = Truth(self.links, self.tally)
        self._around = Surroundings(self.network, self.rng, self.trace, truth, self._settings)
        for link in self.links.values():
            link.on_flags = functools.partial(self.fabric.on_flags, link.place[0])
        for switch in (*self.fabric.tors, *self.fabric.spines):
            clock.after(self.rng.randrange(BOOT_NS // 2, BOOT_NS), switch.start)
        for host in self.hosts:
            clock.after(self.rng.randrange(BOOT_NS // 2), self.start_agent, host)

    def start_agent(self, host: Host) -> None:
        agent = self.agents[host.name] = Agent(host, self._around)
        for slot, link in enumerate(host.links):
            link.on_carrier = functools.partial(agent.on_carrier, slot)

    def _add_host(self, shape: Shape, number: int) -> Host:
        group, port = divmod(number, shape.hosts_per_tor)
        links = []
        for slot in range(shape.rails):
            tor = group * shape.rails + slot
            link = Link(f"h{number}/rail{slot}", (tor, port), self.clock, self.rng)
            self.network.attach(link.name, functools.partial(self._deliver, f"h{number}"), link)
            self.links[link.name] = link
            self.links_of.setdefault(tor, []).append(link)
            links.append(link)
        # A job's hosts are spread out, so that its news has to cross the spines.
        jobs = -(-shape.hosts // shape.job)
        return Host(
            number, links, range(number % jobs, shape.hosts, jobs), self._settings, self.clock
        )

    def _deliver(self, host: str, datagram: Datagram) -> None:
        if agent := self.agents.get(host):
            agent.on_datagram(datagram)

    def _read_ports(self, tor: int) -> Bitmap:
        return bitmap_of([link.port.flags if link.carrier else None for link in self.links_of[tor]])
