"""One run of an agent: the real core and channel, and agent/loop.py's work around them."""

import random
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from railguard.agent.core import actions as do
from railguard.agent.core import evidence as seen
from railguard.agent.core.engine import Core
from railguard.agent.core.settings import RailSettings, Settings
from railguard.agent.host import sampler
from railguard.agent.scribe import SAVE_GAP_S
from railguard.bpf.wire import announcement, flare
from railguard.bpf.wire.channel import Challenge, Kind
from railguard.bpf.wire.link import Echo
from railguard.common.units import MICROSECOND, SECOND
from railguard.switchsim.simulation.clock import Trace
from railguard.switchsim.simulation.host import Host, address_of, rail_at
from railguard.switchsim.simulation.invariants import Inspector, Truth
from railguard.switchsim.simulation.network import Datagram, Network

ECHO_NS = 20 * MICROSECOND, 90 * MICROSECOND
CALL_NS = 20 * MICROSECOND, 300 * MICROSECOND
SAMPLE_NS = 50 * MICROSECOND, 1000 * MICROSECOND


class Surroundings(NamedTuple):
    network: Network
    rng: random.Random
    trace: Trace
    truth: Truth
    settings: Settings


class Agent:
    def __init__(self, host: Host, around: Surroundings) -> None:
        self.host = host
        self._network, self._rng, self._trace = around.network, around.rng, around.trace
        self._clock = clock = around.network.clock
        self.awake_since_ns: int | None = clock.now_ns  # None: stalled or dead
        self.is_dead = False
        self._stalls = 0
        self._inbox: list[tuple[Callable[..., None], tuple[Any, ...]]] = []
        self._wake_ns: int | None = None
        self._saving = False
        self._latest: tuple[bytes, int] | None = None
        self._channel = self._network.channel(host.name)
        slots = range(len(host.links))
        rails = [(RailSettings(f"rail{slot}"), (address_of(host.number, slot),)) for slot in slots]
        seeds = [address_of(other, 0) for other in host.job]
        memory = replace(host.saved, serial=clock.now_ns // MICROSECOND)
        self.core = Core(around.settings, rails, seeds, memory)
        self._inspector = Inspector(host, self.core, around.truth)
        host.load_maps(self._on_call)
        self._perform(self.core.start(clock.now_ns))
        self._follow_core()
        for slot in slots:
            self.on_carrier(slot)
        self._sample_all(is_first=True)

    def kill(self) -> None:
        self.is_dead, self.awake_since_ns = True, None
        self.host.post.timer_runs = False

    def stall(self, duration_ns: int) -> None:
        self._stalls += 1
        self.awake_since_ns = None
        self._clock.after(duration_ns, self._resume)

    def _resume(self) -> None:
        self._stalls -= 1
        if self._stalls or self.is_dead:
            return
        self.awake_since_ns = self._clock.now_ns
        inbox, self._inbox = self._inbox, []
        for job, arguments in inbox:
            job(*arguments)
        self._run_due()

    def post(self, job: Callable[..., None], *arguments: Any) -> None:
        """What arrives waits for a stalled agent, and is lost on a dead one."""
        if self.awake_since_ns is not None:
            job(*arguments)
            self._sleep()
        elif not self.is_dead:
            self._inbox.append((job, arguments))

    def on_carrier(self, slot: int) -> None:
        self.post(self._handle, seen.CarrierChanged(slot, True, self.host.links[slot].carrier))

    def on_datagram(self, datagram: Datagram) -> None:
        if not datagram.data.startswith(flare.MAGIC):
            self.post(self._open, datagram)
        elif (peer := self.host.take_flare(datagram.data[len(flare.MAGIC) :])) is not None:
            self._network.tally["flares"] += 1
            self.post(self._handle, seen.FlareArrived(peer))

    def _on_call(self, slot: int) -> None:
        self._clock.after(self._rng.randint(*CALL_NS), self.post, self._read_call, slot)

    def _read_call(self, slot: int) -> None:
        watch = self.host.sentries[slot].watch()
        self._handle(seen.SentryCalled(slot, self.host.links[slot].counts(), watch))

    def _sleep(self) -> None:
        due_ns = min(self.core.due_ns, *[rail.prober.due_ns for rail in self.core.rails])
        if self._wake_ns is None or due_ns < self._wake_ns:
            self._wake_ns = due_ns
            self._clock.at(due_ns, self._wake, due_ns)

    def _wake(self, planned_ns: int) -> None:
        if planned_ns == self._wake_ns:
            self._wake_ns = None
            if self.awake_since_ns is not None:
                self._run_due()

    def _run_due(self) -> None:
        now_ns = self._clock.now_ns
        for rail, link in zip(self.core.rails, self.host.links, strict=True):
            if rail.prober.due_ns <= now_ns:
                watch = self.host.sentries[rail.slot].watch()
                self._handle(seen.ProbeDue(rail.slot, link.counts(), watch))
        if self.core.due_ns <= now_ns:
            self._handle(seen.Tick())
        self._sleep()

    def _handle(self, evidence: seen.Evidence, sent_ns: int = 0) -> None:
        now_ns = self._clock.now_ns
        self._trace.add(b"%d %b" % (self.host.number, type(evidence).__name__.encode()))
        actions = self.core.handle(now_ns, evidence)
        self._perform(actions)
        self._inspector.after_step(now_ns, evidence, sent_ns, actions)
        self._follow_core()

    def _follow_core(self) -> None:
        if self.host.in_use != self.core.own.in_use:
            self.host.in_use = self.core.own.in_use
            self.host.send_traffic()

    def _perform(self, actions: list[do.Action]) -> None:
        host = self.host
        for action in actions:
            match action:
                case do.SendProbes():
                    self._probe(action)
                case do.SendTests(slot, frames):
                    host.links[slot].enqueue(frames, is_test=True)
                    host.links[slot].advance()
                case do.PostSentry(slot):
                    host.sentries[slot].take_post(action)
                case do.HandOver(slot):
                    host.sentries[slot].take_colours(action)
                case do.Recall(slot):
                    host.sentries[slot].counting = False
                case do.SetDetour(slot, active):
                    if active or host.post.detour == slot:
                        host.links[slot].stir()
                        host.post.set_detour(slot if active else None)
                case do.SendFlares(slot, serial, destinations):
                    for rail, address, name in destinations:
                        token = self._token(host.name, name, serial, slot)
                        self._send(((rail, address),), flare.MAGIC + token)
                case do.ExpectFlares(peer, name, _, serial, rails):
                    tokens = (self._token(name, host.name, serial, n) for n in range(rails))
                    host.expect_flares(peer, tokens)
                case do.EndPeerDetour(peer):
                    host.flared.discard(peer)
                case do.SampleNic(slot):
                    self._clock.after(self._rng.randint(*SAMPLE_NS), self.post, self._sample, slot)
                case do.Announce():
                    self._announce(action)
                case do.SetRow(row):
                    host.rows[row] = action
                case do.SetPeerRow(peer, row):
                    host.peer_rows[peer] = row
                case do.Remember():
                    if not self._saving:
                        self._saving = True
                        self._clock.after(int(SAVE_GAP_S * SECOND), self.post, self._save)
                case do.SetPeerAddresses():
                    pass
                case _:
                    self._trace.tell(host.name, action)

    def _probe(self, probes: do.SendProbes) -> None:
        link, now_ns = self.host.links[probes.rail], self._clock.now_ns
        link.advance()
        if probes.colour is not None:
            link.colour = probes.colour if probes.marking else None
        for _ in range(probes.copies):
            if echo := link.probe(probes):
                delay_ns = self._rng.randint(*ECHO_NS)
                self._clock.after(delay_ns, self.post, self._read_echo, probes, now_ns, echo)

    def _read_echo(self, probes: do.SendProbes, sent_ns: int, echo: Echo) -> None:
        counts = self.host.links[probes.rail].counts()
        self._handle(seen.EchoArrived(probes.rail, probes.sequence, sent_ns, echo, counts))

    def _sample(self, slot: int) -> None:
        self._handle(self.host.links[slot].sample(slot))

    def _sample_all(self, is_first: bool = False) -> None:
        """A link that nothing has ever happened to would give the same sample each time."""
        for slot, link in enumerate(self.host.links):
            if is_first or link.data_heard or link.damaged_ns is not None:
                self._sample(slot)
        self._clock.after(int(sampler.PERIOD_S * SECOND), self.post, self._sample_all)

    def _save(self) -> None:
        self.host.saved, self._saving = self.core.memory, False

    def _announce(self, action: do.Announce) -> None:
        self._latest = announcement.encode(action.announcement), action.lifetime_ns
        self._send(action.destinations, self._channel.seal(Kind.ANNOUNCEMENT, *self._latest))

    def _token(self, sender: str, receiver: str, serial: int, slot: int) -> bytes:
        label = flare.label(sender, receiver, serial, slot)
        return self._channel.derive(self._channel.signing_key_id, label) or b""

    def _send(self, destinations: tuple[tuple[int, do.Address], ...], data: bytes) -> None:
        self._trace.add(data)
        for slot, address in destinations:
            self._network.send(self.host.links[slot].name, rail_at(address), data)

    def _open(self, datagram: Datagram) -> None:
        opened = self._channel.open(self._clock.now_ns, datagram.data)
        if isinstance(opened, Challenge):
            self._network.send(datagram.destination, datagram.source, opened.datagram)
        elif not opened:
            return
        elif opened.kind == Kind.REPORTS:
            self._handle(seen.ReportsArrived(self._network.decode_reports(opened.body)))
        elif opened.kind == Kind.ANNOUNCEMENT:
            told = announcement.decode(opened.body)
            arrival = seen.AnnouncementArrived(
                opened.sender, told, opened.lifetime_ns, opened.key_id
            )
            self._handle(arrival, datagram.sent_ns)
        elif self._latest:
            answer = self._channel.seal(Kind.ANNOUNCEMENT, *self._latest, opened.nonce)
            self._network.send(datagram.destination, datagram.source, answer)
