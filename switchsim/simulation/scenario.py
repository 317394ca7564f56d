"""One seed's story: a start, a storm, a calm with some links still dead, and their repair."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import NamedTuple

from railguard.common.errors import RailguardError
from railguard.common.units import MILLISECOND, SECOND
from railguard.common.verdict import State
from railguard.switchsim.simulation.clock import START_NS
from railguard.switchsim.simulation.cluster import BOOT_NS, Cluster, Shape
from railguard.switchsim.simulation.host import Host
from railguard.switchsim.simulation.incidents import BUSY_RATE, HARD, LONGEST_NS, Incidents
from railguard.switchsim.simulation.invariants import Violation
from railguard.switchsim.simulation.network import Weather

STORM_NS = SECOND  # incidents begin within this
LATEST_NS = SECOND
PATIENCE_NS = 200 * SECOND
_LOOK_NS = 250 * MILLISECOND


class Outcome(NamedTuple):
    digest: str
    simulated_ns: int
    tally: Counter[str]


class FailedError(RailguardError):
    def __init__(self, seed: int, shape: Shape, at_ns: int, error: Exception) -> None:
        self.invariant = error.invariant if isinstance(error, Violation) else "nothing crashes"
        options = " ".join(f"--{key.replace('_', '-')} {n}" for key, n in asdict(shape).items())
        super().__init__(
            f"seed {seed} failed at {at_ns / SECOND:.6f} s: {error}\nto see it again: "
            f"python -m railguard.switchsim.simulation --seed {seed} {options} --trace"
        )


def simulate(seed: int, shape: Shape, listener: Callable[[str], None] | None = None) -> Outcome:
    """Raises FailedError if an invariant is broken. `listener` is told the story, line by line."""
    cluster = Cluster(shape, seed, listener)
    try:
        _Scenario(cluster, shape).play()
    except Exception as error:
        raise FailedError(seed, shape, cluster.clock.now_ns - START_NS, error) from error
    return Outcome(cluster.trace.digest, cluster.clock.now_ns - START_NS, cluster.tally)


class _Scenario:
    def __init__(self, cluster: Cluster, shape: Shape) -> None:
        self._cluster, self._shape = cluster, shape
        self._clock, self._rng = cluster.clock, cluster.rng

    def play(self) -> None:
        self._clock.run_for(BOOT_NS)
        self._await("all hosts meet", self._unrest)
        # However large the cluster, incidents fall on few enough hosts to overlap.
        hosts = self._cluster.hosts
        unlucky = self._rng.sample(hosts, min(len(hosts), self._shape.incidents // 4 + 1))
        dead = [(host, self._rng.randrange(self._shape.rails)) for host in unlucky[::4]]
        damage = self._rng.choice(HARD)
        for host, slot in dead:
            self._clock.after(self._rng.randrange(STORM_NS), host.links[slot].change, damage)
            self._cluster.trace.tell(host.links[slot].name, f"will get a lasting {damage}")
        self._storm(unlucky)
        self._await("every peer avoids a dead rail", lambda: self._still_used(dead))
        for host, slot in dead:
            host.links[slot].change(remove=damage)
        self._await("all return to direct paths", self._unrest)

    def _storm(self, unlucky: list[Host]) -> None:
        rng, incidents = self._rng, Incidents(self._cluster)
        shares = [rng.choice((0, 0.02, 0.1, 0.3)) for _ in range(3)]
        self._cluster.network.weather = weather = Weather(
            shares[0], shares[1], shares[2], LATEST_NS
        )
        self._cluster.trace.tell("network", weather)
        for host in unlucky:
            host.offered = [rng.choice((0, BUSY_RATE)) for _ in host.links]
            host.send_traffic()
        for _ in range(self._shape.incidents):
            self._clock.after(rng.randrange(STORM_NS), incidents.strike, rng.choice(unlucky))
        self._clock.run_for(STORM_NS + LONGEST_NS)
        self._cluster.network.weather = Weather()
        for host in unlucky:
            host.offered = [0] * len(host.links)
            host.send_traffic()

    def _await(self, invariant: str, obstacles: Callable[[], Iterator[str]]) -> None:
        deadline_ns = self._clock.now_ns + PATIENCE_NS
        while obstacle := next(obstacles(), None):
            if self._clock.now_ns >= deadline_ns:
                raise Violation(invariant, f"after {PATIENCE_NS // SECOND} s, {obstacle}")
            self._clock.run_for(_LOOK_NS)
        self._cluster.trace.tell("reached", invariant)

    def _still_used(self, dead: list[tuple[Host, int]]) -> Iterator[str]:
        agents = self._cluster.agents
        for host, slot in dead:
            if slot in agents[host.name].core.own.in_use:
                yield f"{host.name} uses its dead rail{slot}"
            for other in (self._cluster.hosts[each] for each in host.job if each != host.number):
                peer = agents[other.name].core.peers.by_name.get(host.name)
                if not peer or not other.row_of(peer.number).avoid_peer >> slot & 1:
                    yield f"{other.name} sends to {host.links[slot].name}"

    def _unrest(self) -> Iterator[str]:
        for host in self._cluster.hosts:
            core = self._cluster.agents[host.name].core
            for rail in core.rails:
                if (state := rail.health.verdict.state) not in (State.HEALTHY, State.SUSPECT):
                    yield f"{host.name}/{rail.name} is {state}"
            if sum(peer.heard for peer in core.peers) != len(host.job) - 1:
                yield f"{host.name} does not hear all its peers"
            if host.post.detour is not None or host.flared:
                yield f"{host.name} keeps a detour"
            for peer in core.peers:
                row = host.row_of(peer.number)
                if row.avoid_local or row.avoid_peer:
                    yield f"{host.name} steers to {peer.name}: {row}"
                if any(verdict.state.is_fault for verdict in peer.verdicts.values()):
                    yield f"{host.name} still blames a rail of {peer.name}"
