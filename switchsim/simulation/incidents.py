"""All that may go wrong, drawn at random. Each incident begins now, and plans its own end."""

from collections.abc import Callable

from railguard.bpf.structs import RX, TX
from railguard.common.units import MICROSECOND, MILLISECOND, SECOND, format_duration
from railguard.common.verdict import State
from railguard.switchsim.simulation.cluster import Cluster
from railguard.switchsim.simulation.host import Host
from railguard.switchsim.simulation.invariants import Violation
from railguard.switchsim.simulation.link import Damage, Jam, Link

LONGEST_NS = SECOND
HARD = Damage(carrier=False), Damage(1, 1), Damage(tx_loss=1), Damage(rx_loss=1)
BUSY_RATE = 20_000
# By when a fault must have its verdict. The gray one has by then lost 60 packets or so.
HARD_DEADLINE_NS = 20 * MILLISECOND
GRAY_DEADLINE_NS, PLAINLY_LOSSY = 300 * MILLISECOND, 0.01
SPARED_SHARE = 0.3  # of links meet only what is harmless, so that any blame of them is false

Weights = dict[Callable[[Host, int, int], object], int]


class Incidents:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._clock, self._rng = cluster.clock, cluster.rng
        self._is_spared: dict[str, bool] = {}
        self._faults: Weights = {
            self.hard_fault: 5,
            self.gray_fault: 4,
            self.flapping: 2,
            self.tor_death: 1,
        }
        self._harmless: Weights = {
            self.burst: 2,
            self.pause: 2,
            self.congestion: 2,
            self.stall: 3,
            self.agent_restart: 3,
            self.switch_restart: 2,
            self.switch_stall: 2,
            self.uplink_cut: 1,
        }

    def strike(self, host: Host) -> None:
        slot, duration_ns = self._rng.randrange(len(host.links)), self._duration_ns()
        spared = self._is_spared.setdefault(
            host.links[slot].name, self._rng.random() < SPARED_SHARE
        )
        kinds = self._harmless if spared else self._harmless | self._faults
        (kind,) = self._rng.choices(list(kinds), list(kinds.values()))
        self._cluster.tally[kind.__name__.replace("_", " ")] += 1
        detail = kind(host, slot, duration_ns) or ""
        self._cluster.trace.tell(
            host.links[slot].name, f"{kind.__name__} for {format_duration(duration_ns)} {detail}"
        )

    def _duration_ns(self) -> int:
        """Half are long. The rest are of any order, down to one missed probe."""
        if self._rng.random() < 0.5:
            return self._rng.randint(LONGEST_NS // 10, LONGEST_NS)
        return int(300 * MICROSECOND * 300 ** self._rng.random())

    def _damage(self, link: Link, damage: Damage, duration_ns: int) -> None:
        link.change(add=damage)
        self._clock.after(duration_ns, link.change, None, damage)

    def hard_fault(self, host: Host, slot: int, duration_ns: int) -> Damage:
        damage = self._rng.choice(HARD)
        self._damage(host.links[slot], damage, duration_ns)
        if duration_ns > HARD_DEADLINE_NS:
            self._clock.after(HARD_DEADLINE_NS, self._expect_down, host, slot, self._clock.now_ns)
        return damage

    def gray_fault(self, host: Host, slot: int, duration_ns: int) -> Damage:
        share = self._rng.choice((0.001, 0.01, 0.03, 0.1, 0.5))
        damage = self._rng.choice((Damage(share, 0), Damage(0, share), Damage(share, share)))
        self._make_busy(host, slot)
        self._damage(host.links[slot], damage, duration_ns)
        if duration_ns > GRAY_DEADLINE_NS and share >= PLAINLY_LOSSY:
            self._clock.after(GRAY_DEADLINE_NS, self._expect_left, host, slot, self._clock.now_ns)
        return damage

    def flapping(self, host: Host, slot: int, duration_ns: int) -> Damage:
        damage, period_ns = self._rng.choice(HARD), duration_ns // self._rng.randint(2, 10)
        for delay_ns in range(0, duration_ns - period_ns + 1, period_ns):
            self._clock.after(delay_ns, self._damage, host.links[slot], damage, period_ns // 2)
        return damage

    def tor_death(self, host: Host, slot: int, duration_ns: int) -> Damage:
        tor, fabric = host.links[slot].place[0], self._cluster.fabric
        damage = self._rng.choice(HARD[:2])
        for link in self._cluster.links_of[tor]:
            self._damage(link, damage, duration_ns)
        for spine in range(len(fabric.spines)):
            self._cut(tor, spine, duration_ns)
        fabric.tors[tor].stop()
        self._clock.after(duration_ns, self._reload, tor)
        return damage

    def burst(self, host: Host, slot: int, _: int) -> None:
        host.links[slot].lose_burst(self._rng.choice((TX, RX)), self._rng.randint(1, 500))

    def pause(self, host: Host, slot: int, duration_ns: int) -> None:
        self._jam(host, slot, Jam(until_ns=self._clock.now_ns + duration_ns), duration_ns)

    def congestion(self, host: Host, slot: int, duration_ns: int) -> Jam:
        jam = Jam(
            self._rng.randrange(50 * MILLISECOND),
            self._rng.choice((0, 0.001, 0.2)),
            holds_probes=self._rng.random() < 0.5,
        )
        self._jam(host, slot, jam, duration_ns)
        return jam

    def stall(self, host: Host, _: int, duration_ns: int) -> None:
        self._cluster.agents[host.name].stall(duration_ns)

    def agent_restart(self, host: Host, _: int, duration_ns: int) -> None:
        agent = self._cluster.agents[host.name]
        if not agent.is_dead:
            agent.kill()
            self._clock.after(duration_ns, self._cluster.start_agent, host)

    def switch_restart(self, host: Host, slot: int, duration_ns: int) -> str:
        tor, fabric = host.links[slot].place[0], self._cluster.fabric
        switch = self._rng.choice((fabric.tors[tor], self._rng.choice(fabric.spines)))
        switch.stop()
        if switch is fabric.tors[tor] and self._rng.random() < 0.5:
            self._clock.after(duration_ns, self._reload, tor)
            return f"{switch.name} and its pipeline"
        self._clock.after(duration_ns, switch.start)
        return switch.name

    def switch_stall(self, host: Host, slot: int, duration_ns: int) -> None:
        self._cluster.fabric.tors[host.links[slot].place[0]].stall(duration_ns)

    def uplink_cut(self, host: Host, slot: int, duration_ns: int) -> None:
        """Always to the first spine, so that the ToR keeps another."""
        self._cut(host.links[slot].place[0], 0, duration_ns)

    def _cut(self, tor: int, spine: int, duration_ns: int) -> None:
        self._cluster.fabric.cut(tor, spine, 1)
        self._clock.after(duration_ns, self._cluster.fabric.cut, tor, spine, -1)

    def _reload(self, tor: int) -> None:
        for link in self._cluster.links_of[tor]:
            link.reload_switch()
        self._cluster.fabric.tors[tor].start()

    def _make_busy(self, host: Host, slot: int) -> None:
        host.offered[slot] = BUSY_RATE
        host.send_traffic()

    def _jam(self, host: Host, slot: int, jam: Jam, duration_ns: int) -> None:
        self._make_busy(host, slot)
        host.links[slot].set_jam(jam)
        self._clock.after(duration_ns, host.links[slot].set_jam, Jam())

    def _state_if_watched(self, host: Host, slot: int, since_ns: int) -> State | None:
        agent = self._cluster.agents[host.name]
        if agent.awake_since_ns is None or agent.awake_since_ns >= since_ns:
            return None
        self._cluster.tally["deadlines"] += 1
        return agent.core.rails[slot].health.verdict.state

    def _expect_down(self, host: Host, slot: int, since_ns: int) -> None:
        if (state := self._state_if_watched(host, slot, since_ns)) and state != State.DOWN:
            raise Violation("a bad link is found", f"{host.links[slot].name} is dead, not {state}")

    def _expect_left(self, host: Host, slot: int, since_ns: int) -> None:
        link = host.links[slot]
        if link.jam != Jam() or link.disturbed_ns >= since_ns:
            return
        if (state := self._state_if_watched(host, slot, since_ns)) and not state.is_fault:
            raise Violation("a bad link is found", f"{link.name} is lossy, not {state}")
