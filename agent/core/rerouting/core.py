"""Rerouting's one door: flows, echoes and the time go in, actions come out."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from railguard.agent.core.prober import next_multiple
from railguard.agent.core.rerouting import policy
from railguard.agent.core.rerouting.actions import (
    Action,
    Kind,
    LinkChanged,
    MoveFlow,
    PathState,
    Rerouted,
    SendProbe,
    SetPair,
    TroubleChanged,
)
from railguard.agent.core.rerouting.pair import PairWatch, Wanted
from railguard.agent.core.rerouting.path import EPISODE_GAP_NS, PathMemory, PathWatch, Probe, Totals
from railguard.agent.core.rerouting.plan import End, Plan, courses
from railguard.agent.core.rerouting.policy import Signal
from railguard.agent.core.switches import Port
from railguard.bpf.structs import FLOW_IDLE_NS
from railguard.bpf.wire.flows import FlowReading, PairKey
from railguard.bpf.wire.pathprobe import Echo
from railguard.common.units import MILLISECOND, SECOND

MAX_PAIRS = 256
PAIRS_AT_FULL_SPEED = 16  # with more, each is probed less often
PAIRS_A_STEP = 32  # the rest stay due, so that a step is short and its echoes fit their ring
SENDING_NS = FLOW_IDLE_NS * 5 // 4  # beyond what the data path calls idle, so that none is missed
RESTING_TICK_NS = 250 * MILLISECOND
FORGET_NS = 60 * SECOND
LAPSE_NS = 10 * SECOND  # for a diagnosis to be repeated, so that it spans a job's compute phases
SMOOTHING_NS = 8 * MILLISECOND
CONTROL_TIMEOUT_NS, DATA_TIMEOUT_NS = 100 * MILLISECOND, SECOND


class Surroundings(Protocol):
    """What the rest of the agent knows."""

    def ends(self, pair: PairKey) -> tuple[End, End] | None:
        """None unless both rails exist, and have anchors in one block under different leaves."""

    def congested(self, port: Port) -> bool | None: ...


@dataclass(slots=True)
class FlowWatch:
    reading: FlowReading
    read_ns: int
    bits_per_s: float = 0.0
    told_ns: int = 0
    reason: str = ""
    signal_ns: int = 0


class Rerouting:
    def __init__(
        self,
        plan: Plan,
        make_policy: policy.PolicyMaker,
        surroundings: Surroundings,
        draw: Callable[[], float],
    ) -> None:
        """`draw` makes the nonces too, so nobody else must be able to predict it."""
        self.plan = plan
        self.pairs: dict[PairKey, PairWatch] = {}
        self.flows: dict[int, FlowWatch] = {}  # those that are sending
        self.links: dict[str, PathState] = {}  # those that are blamed
        self.totals: dict[tuple[str, str], Totals] = defaultdict(Totals)  # by rail and path
        self.moves: Counter[tuple[str, str]] = Counter()  # by rail and reason
        self.last_moves: dict[tuple[PairKey, str], Rerouted] = {}  # to or from each path
        self.unwatched = 0  # flows beyond MAX_PAIRS
        self.due_ns = 0
        self.missing_due_ns = 0  # sooner; for a caller who has not had all the last step's echoes
        self._policy = make_policy(plan.tuning, draw)
        self._around, self._draw = surroundings, draw
        self._open: dict[int, tuple[PairWatch, Probe]] = {}  # by nonce
        self._timeouts: dict[int, deque[tuple[int, int]]] = defaultdict(deque)  # by length
        self._actions: list[Action] = []
        self._touched: set[PairWatch] = set()  # in this step, so that resting pairs cost little
        self._blaming: set[PairWatch] = set()
        self._is_full = False

    def restore(self, now_ns: int, key: PairKey, paths: Mapping[str, PathMemory]) -> dict[str, int]:
        """Takes over a pair's paths, given by their segments. Returns the numbers of those."""
        pair, numbers = self.pairs.get(key) or self._meet(now_ns, key), {}
        for path in pair.paths if pair else ():
            if memory := paths.get(segments := str(path.course.destination)):
                path.restore(memory)
                numbers[segments] = path.number
        if pair:
            pair.sent_ns = now_ns - SENDING_NS
        return numbers

    def start(self) -> list[Action]:
        """After `restore`. Do these actions before traffic meets the maps."""
        self._touched = set(self.pairs.values())
        self._settle()
        return [action for action in self._actions if isinstance(action, SetPair)]

    @property
    def is_checking(self) -> bool:
        """Whether some path is in doubt."""
        return any(pair.check_due_ns for pair in self.pairs.values())

    def step(
        self, now_ns: int, readings: Iterable[FlowReading], echoes: Iterable[Echo]
    ) -> list[Action]:
        """`readings` are of the flows that sent within SENDING_NS; others among them are ignored.

        Call it by `due_ns`, and whenever a flow starts, a CNP comes or a bitmap changes.
        """
        self._actions, self._touched, self._is_full = [], set(), False
        self.due_ns = self.missing_due_ns = next_multiple(now_ns, SECOND)
        self._take_echoes(now_ns, echoes)
        sending = self._take_flows(now_ns, readings)
        tick_ns = self.plan.tuning.tick_ns * -(-len(sending) // PAIRS_AT_FULL_SPEED)
        wanted: dict[PairKey, list[Wanted]] = {}
        for pair in list(self.pairs.values()):
            if pair.key in sending or now_ns >= pair.tick_due_ns:
                pair.doubt(now_ns)
            is_due = now_ns >= pair.tick_due_ns or 0 < pair.check_due_ns <= now_ns
            if is_due and len(wanted) < PAIRS_A_STEP and self._refresh(now_ns, pair):
                wanted[pair.key] = self._probes(now_ns, pair, sending.get(pair.key, ()), tick_ns)
        self._settle()
        for pair in self.pairs.values():
            self.due_ns = min(self.due_ns, pair.tick_due_ns, pair.check_due_ns or self.due_ns)
            if pair.trouble and pair.key not in sending and not pair.lapses_ns:
                pair.lapses_ns = now_ns + LAPSE_NS
            if 0 < pair.lapses_ns <= now_ns:
                self._diagnose(pair, None)
        self._consult(now_ns, sending, wanted)
        for key, probes in wanted.items():
            self._send(now_ns, self.pairs[key], probes)
        self.missing_due_ns = min(self.missing_due_ns, self.due_ns)
        return self._actions

    def _take_echoes(self, now_ns: int, echoes: Iterable[Echo]) -> None:
        tuning = self.plan.tuning
        for echo in echoes:
            pair, probe = self._open.pop(echo.nonce, (None, None))
            if pair and probe and not probe.turns:
                path = probe.path
                self._touched.add(pair)
                pair.on_echo(now_ns, probe, echo, tuning.delay_ns)
                is_late = path.measured_ns == probe.sent_ns and path.delay_ns >= tuning.delay_ns
                if is_late and Signal.DELAY in tuning.signals:
                    path.note_signal(min(probe.sent_ns + echo.round_trip_ns, now_ns))
                if path.marked_ns == now_ns and Signal.ECN in tuning.signals:
                    path.note_signal(min(probe.sent_ns + echo.round_trip_ns, now_ns))
        for queue in self._timeouts.values():
            while queue and queue[0][0] <= now_ns:
                pair, probe = self._open.pop(queue.popleft()[1], (None, None))
                if pair and probe:
                    self._touched.add(pair)
                    pair.on_loss(now_ns, probe)

    def _take_flows(
        self, now_ns: int, readings: Iterable[FlowReading]
    ) -> dict[PairKey, list[FlowWatch]]:
        sending: dict[PairKey, list[FlowWatch]] = defaultdict(list)
        flows, self.unwatched = {}, 0
        for reading in readings:
            if now_ns - reading.seen_ns > SENDING_NS:
                continue
            pair = self.pairs.get(reading.pair) or self._meet(now_ns, reading.pair)
            if not pair:
                self.unwatched += len(self.pairs) >= MAX_PAIRS
                continue
            if (reading.via or 0) >= len(pair.paths):  # read halfway through a failover
                continue
            flow = self.flows.get(reading.number)
            if flow and (flow.reading.tag, flow.reading.pair) == (reading.tag, reading.pair):
                self._update(now_ns, pair, flow, reading)
            else:
                flow = FlowWatch(reading, now_ns)
            if now_ns - pair.sent_ns > SENDING_NS:
                pair.wake(now_ns)
            pair.sent_ns = max(pair.sent_ns, reading.seen_ns)
            flows[reading.number] = flow
            sending[reading.pair].append(flow)
        self.flows = flows
        return dict(sending)

    def _update(self, now_ns: int, pair: PairWatch, flow: FlowWatch, new: FlowReading) -> None:
        old, elapsed_ns = flow.reading, now_ns - flow.read_ns
        flow.reading, flow.read_ns = new, now_ns
        sent_bytes = max(new.sent_bytes - old.sent_bytes, 0)
        flow.bits_per_s = (flow.bits_per_s * SMOOTHING_NS + 8 * SECOND * sent_bytes) / (
            SMOOTHING_NS + elapsed_ns
        )
        if old.via is None:
            return
        path = pair.paths[old.via]
        path.totals.sent_bytes += sent_bytes
        if new.cnps > old.cnps:
            path.totals.cnps += new.cnps - old.cnps
            if Signal.CNP in self.plan.tuning.signals:
                path.note_signal(new.cnp_ns)
        if new.via != old.via:
            self._note_move(pair, flow, path)

    def _note_move(self, pair: PairWatch, flow: FlowWatch, left: PathWatch) -> None:
        reading = flow.reading
        took = None if reading.via is None else pair.paths[reading.via].via.name
        if reading.too_big:
            reason = "too_big"
        elif flow.reason and left.number in pair.usable:
            reason = flow.reason
        else:  # it may have been left for a link that another pair found bad
            states = (self.links[link] for link in left.links if link in self.links)
            reason = left.state if left.is_bad else next(states, "unproven")
        move = Rerouted(
            *(pair.own.name, pair.far.name, reading.number, left.via.name, took, str(reason)),
            *(flow.signal_ns or None, reading.moved_ns or flow.read_ns),
        )
        flow.reason, flow.signal_ns = "", 0
        self.moves[move.rail, move.reason] += 1
        self.last_moves.update(((pair.key, name), move) for name in (move.left, took) if name)
        self._actions.append(move)

    def _meet(self, now_ns: int, key: PairKey) -> PairWatch | None:
        ends = self._around.ends(key)
        if not ends or not self._make_room(now_ns):
            return None
        own, far = ends
        paths = [
            PathWatch(
                number,
                via,
                courses(own.anchor, far, via, number),
                (f"{own.anchor.leaf_label}/{via.name}", f"{far.anchor.leaf_label}/{via.name}"),
                self.totals[own.name, via.name],
            )
            for number, via in enumerate(self.plan.vias_of(own.name))
        ]
        self.pairs[key] = PairWatch(key, ends, paths, self.plan.tuning.tick_ns)
        return self.pairs[key]

    def _make_room(self, now_ns: int) -> bool:
        if len(self.pairs) < MAX_PAIRS:
            return True
        if not self._is_full:
            oldest = min(self.pairs.values(), key=lambda pair: pair.sent_ns)
            self._is_full = now_ns - oldest.sent_ns < SECOND
            if not self._is_full:
                self._forget(oldest)
        return not self._is_full

    def _refresh(self, now_ns: int, pair: PairWatch) -> bool:
        """Forgets a pair that is no longer what it was, or that is idle and blames no link."""
        ends = self._around.ends(pair.key)
        self._touched.add(pair)
        is_same = ends and ends[1][:3] == pair.far[:3]  # name, address and anchor
        is_done = now_ns - pair.sent_ns > FORGET_NS and not any(each.blamed for each in pair.paths)
        if not ends or not is_same or is_done:
            self._forget(pair)
            return False
        pair.own, pair.far = ends
        return True

    def _forget(self, pair: PairWatch) -> None:
        del self.pairs[pair.key]
        self._touched.add(pair)
        for path in pair.paths:
            self.last_moves.pop((pair.key, path.via.name), None)
        self._diagnose(pair, None)
        self._actions.append(SetPair(pair.key, {}))

    def _probes(
        self, now_ns: int, pair: PairWatch, flows: Sequence[FlowWatch], tick_ns: int
    ) -> list[Wanted]:
        wanted: list[Wanted] = []
        resting_ns = RESTING_TICK_NS * -(-len(self.pairs) // PAIRS_AT_FULL_SPEED)
        if now_ns >= pair.tick_due_ns:
            pair.tick_due_ns = next_multiple(now_ns, tick_ns if flows else resting_ns)
            wanted += pair.on_tick(now_ns, {flow.reading.via for flow in flows}, bool(flows))
        if 0 < pair.check_due_ns <= now_ns:
            wanted += pair.on_check(now_ns)
        return wanted

    def _settle(self) -> None:
        """Brings the links, and then the data path, up to date with the paths' states."""
        live = {pair for pair in self._touched if self.pairs.get(pair.key) is pair}
        self._blaming -= self._touched
        self._blaming |= {pair for pair in live if any(path.blamed for path in pair.paths)}
        found = ((path.blamed, path.state) for pair in self._blaming for path in pair.paths)
        links = dict(sorted((link, state) for link, state in found if link))
        if links != self.links:
            self._name(links)
            live = set(self.pairs.values())
        for pair in sorted(live, key=lambda pair: pair.key):
            self._publish(pair)

    def _name(self, links: dict[str, PathState]) -> None:
        paths = [path for pair in self.pairs.values() for path in pair.paths]
        crossed = {link for path in paths if path.state == PathState.HEALTHY for link in path.links}
        for link in sorted(links.keys() | self.links.keys()):
            if links.get(link) != self.links.get(link):
                cleared = PathState.HEALTHY if link in crossed else "unknown"
                self._actions.append(LinkChanged(link, str(links.get(link, cleared))))
        self.links = links

    def _publish(self, pair: PairWatch) -> None:
        links = self.links
        pair.usable = {
            path.number: path
            for path in pair.paths
            if path.state == PathState.HEALTHY and not (links and links.keys() & path.links)
        }
        usable = pair.usable if pair.steers else {}
        if usable.keys() != set(pair.written):
            pair.written = tuple(usable)
            segments = {number: path.course.destination for number, path in usable.items()}
            self._actions.append(SetPair(pair.key, segments, len(usable) == len(pair.paths)))

    def _consult(
        self,
        now_ns: int,
        sending: Mapping[PairKey, Sequence[FlowWatch]],
        wanted: dict[PairKey, list[Wanted]],
    ) -> None:
        pairs = {key: self.pairs[key] for key in sending if key in self.pairs}
        views = [
            self._view(now_ns, pairs[key], sending[key]) for key in pairs if pairs[key].written
        ]
        for advice in self._policy.advise(now_ns, views):
            if isinstance(advice, policy.Wake):
                self.due_ns = min(self.due_ns, advice.at_ns)
            elif not (isinstance(advice.pair, PairKey) and (pair := pairs.get(advice.pair))):
                continue
            elif isinstance(advice, policy.Move):
                self._move(now_ns, pair, advice)
            elif isinstance(advice, policy.Look):
                probes = wanted.setdefault(pair.key, [])
                probes += [each for each in pair.look(now_ns) if each not in probes]
                self.due_ns = min(self.due_ns, now_ns + self.plan.tuning.tick_ns // 16)
            else:
                self._diagnose(pair, advice.trouble)

    def _view(self, now_ns: int, pair: PairWatch, flows: Sequence[FlowWatch]) -> policy.Pair:
        tuning = self.plan.tuning
        congested, own, far = self._around.congested, pair.own.port, pair.far.port
        for path in pair.usable.values():
            uplink, spine = path.via.uplink, path.via.switch
            is_warned = (own and uplink is not None and congested((own[0], uplink))) or (
                far and spine is not None and congested((spine, far[0]))
            )
            path.warned_ns = (path.warned_ns or now_ns) if is_warned else 0
            if is_warned and Signal.BITMAP in tuning.signals:
                path.note_signal(now_ns)
            late_ns = path.waiting[0].sent_ns + tuning.delay_ns if path.waiting else now_ns
            if late_ns < now_ns and Signal.DELAY in tuning.signals:
                path.note_signal(late_ns)
        views = []
        for flow in flows:
            reading = flow.reading
            via = reading.wanted if reading.wanted in pair.usable else reading.via
            # One on a path that has just gone bad is about to leave it by itself.
            if not reading.too_big and (via is None or via in pair.usable):
                views.append(
                    policy.Flow(reading.number, via, flow.bits_per_s, reading.cnp_ns, flow.told_ns)
                )
        paths = [path.view(now_ns) for path in pair.usable.values()]
        return policy.Pair(pair.key, pair.key.rail, views, paths, congested(far) if far else None)

    def _move(self, now_ns: int, pair: PairWatch, move: policy.Move) -> None:
        flow = self.flows.get(move.flow)
        if not flow or flow.reading.pair != pair.key or move.via not in pair.written:
            return
        left = None if flow.reading.via is None else pair.paths[flow.reading.via]
        is_signalled = left and now_ns - left.signalled_ns <= EPISODE_GAP_NS
        flow.signal_ns = left.episode_ns if left and is_signalled else 0
        flow.told_ns, flow.reason = now_ns, move.reason if left else ""
        self._actions.append(MoveFlow(move.flow, move.via, move.gap_ns, now_ns + move.patience_ns))

    def _diagnose(self, pair: PairWatch, trouble: policy.Trouble | None) -> None:
        pair.lapses_ns = 0
        if trouble != pair.trouble:
            pair.trouble = trouble
            self._actions.append(TroubleChanged(pair.own.name, pair.far.name, trouble))

    def _send(self, now_ns: int, pair: PairWatch, wanted: Iterable[Wanted]) -> None:
        for path, kind, turns in wanted:
            nonce = int(self._draw() * 2**32)
            probe = Probe(path, kind, now_ns, turns, path.spell)
            is_data = kind in (Kind.DATA, Kind.FULL)
            timeout_ns = DATA_TIMEOUT_NS if is_data else CONTROL_TIMEOUT_NS
            self._open[nonce] = pair, probe
            self._timeouts[timeout_ns].append((now_ns + timeout_ns, nonce))
            if not turns:
                path.on_sent(probe)
                if is_data and path.number in pair.usable and path.delay_ns < pair.retry_ns:
                    due_ns = now_ns + pair.retry_ns + path.delay_ns
                    self.missing_due_ns = min(self.missing_due_ns, due_ns)
                if path.state == PathState.UNTRIED and not path.heard_ns and len(path.waiting) == 1:
                    self.due_ns = min(self.due_ns, now_ns + self.plan.tuning.tick_ns // 16)
            course = path.turn if turns else path.course
            self._actions.append(SendProbe(pair.key.rail, course, kind, nonce))
