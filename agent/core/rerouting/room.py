"""The default policy: move a congested flow to a path that has room for it, or else say why not.

A signal never moves a flow. It opens a case and, after a random wait, starts a Look: probes on all
the pair's paths at once. One flow moves if they show a queue on its path, and none on another that
has room. A pair with no case costs one pass over its flows and paths.
"""

from collections.abc import Callable, Hashable, Sequence

from railguard.agent.core.rerouting import readings
from railguard.agent.core.rerouting.case import Case, Trail
from railguard.agent.core.rerouting.ledger import UNSEEN_NS, Ledger
from railguard.agent.core.rerouting.policy import (
    Advice,
    Diagnosis,
    Flow,
    Look,
    Move,
    Pair,
    Path,
    Signal,
    Trouble,
    Tuning,
    Wake,
)
from railguard.common.units import MICROSECOND, MILLISECOND, SECOND

WAIT_NS = 4 * MILLISECOND  # the unit of the random waits before a Look
SIT_OUT_NS = 20 * MILLISECOND  # for another host to leave, and the queue to drain
NEWCOMERS_CHANCE, CHANCE = 0.5, 0.25  # of taking a turn, on a path that is contested
SETTLED_NS = 100 * MILLISECOND  # a flow that moved less long ago is a newcomer to its path
LOOK_NS = 40 * MILLISECOND  # for the echoes to come
SILENCE_NS = 200 * MILLISECOND  # without a call, after which no pair can have been sending
FORGET_NS = 60 * SECOND  # a pair that has stopped sending
PLACED_AT_ONCE = 16  # so that one call is never long
PATIENCE_NS = MILLISECOND
GAP_MARGIN_NS = 100 * MICROSECOND
CLEARLY = 1.5  # times as fast, which is worth the reordering
WORTH_SHARING = 3.5  # times as fast: half of such a path is well over all of the slow one


class Room:
    def __init__(self, tuning: Tuning, draw: Callable[[], float]) -> None:
        self._tuning = tuning
        self._draw = draw
        self._cases: dict[Hashable, Case] = {}
        self._ledger = Ledger()
        self._started_ns: dict[Hashable, int] = {}  # when each pair began to send
        self._now_ns = 0
        self._swept_ns = 0

    def advise(self, now_ns: int, pairs: Sequence[Pair]) -> Sequence[Advice]:
        before_ns, self._now_ns = self._now_ns, now_ns
        self._ledger.begin(now_ns, pairs)
        self._forget()
        known = self._started_ns if now_ns - before_ns <= SILENCE_NS else {}
        self._started_ns = {pair.key: known.get(pair.key, now_ns) for pair in pairs}
        advice: list[Advice] = []
        placements = PLACED_AT_ONCE
        recent_ns = max(0, now_ns - 2 * self._tuning.tick_ns)
        for pair in pairs:
            case = self._cases.get(pair.key)
            if not pair.flows or (case is None and self._calm(pair, recent_ns)):
                continue
            unplaced = [flow for flow in pair.flows if flow.via is None][:placements]
            placements -= len(unplaced)
            advice += [self._place(pair, flow) for flow in unplaced]
            if case is None or pair.key not in known:
                case = self._cases[pair.key] = self._open(case, pair)
            self._follow(case, pair)
            advice += self._pursue(case, pair, recent_ns)
            if case.trouble != case.told:
                case.told = case.trouble
                advice.append(Diagnosis(pair.key, case.trouble))
            if case.over():
                del self._cases[pair.key]
        return advice

    def _open(self, old: Case | None, pair: Pair) -> Case:
        """After a silence. What held for a pair's earlier flows says little about new ones."""
        if old is None or not any(flow.key in old.rates for flow in pair.flows):
            return Case(self._now_ns, told=old.told if old else None)
        old.suspects, old.looking = {}, False
        if old.trouble:
            old.told = None  # the silence has ended the diagnosis, so it is told again
        return old

    def _calm(self, pair: Pair, recent_ns: int) -> bool:
        used = set()
        for flow in pair.flows:
            if flow.via is None or flow.cnp_ns > recent_ns:
                return False
            used.add(flow.via)
        limit_ns = self._tuning.delay_ns
        for path in pair.paths:
            if path.via in used and (
                path.delay_ns >= limit_ns
                or path.overdue_ns >= limit_ns
                or path.marked_ns > recent_ns
                or path.warned_ns
            ):
                return False
        return not pair.receiver_congested

    def _forget(self) -> None:
        now_ns = self._now_ns
        if now_ns - self._swept_ns > SECOND:
            self._swept_ns = now_ns
            for key in [k for k, case in self._cases.items() if now_ns - case.seen_ns > FORGET_NS]:
                del self._cases[key]

    def _follow(self, case: Case, pair: Pair) -> None:
        case.follow(self._now_ns, pair, 4 * self._tuning.tick_ns)
        least = None
        for path in pair.paths:
            trail = case.trails.get(path.via) or case.trails.setdefault(path.via, Trail())
            if path.measured_ns == trail.measured_ns:
                continue
            trail.draining = path.delay_ns < trail.delay_ns
            trail.measured_ns, trail.delay_ns = path.measured_ns, path.delay_ns
            if path.spare_bits_per_s is None:
                full = path.delay_ns >= self._tuning.delay_ns
            else:
                if least is None:
                    large = self._large(case, pair, path, pair.flows)
                    least = min((case.rates[flow.key].usual for flow in large), default=0.0)
                full = not (readings.fits(path, least) or self._worth_sharing(pair, path))
                if trail.idle and not readings.is_idle(path) and not self._alone(pair, path):
                    trail.settled_age = case.age_ns + SETTLED_NS
                trail.idle = readings.is_idle(path)
            if full:
                trail.full_age = case.age_ns

    def _worth_sharing(self, pair: Pair, other: Path) -> bool:
        used = {flow.via for flow in pair.flows}
        return readings.queue_ns(other) < self._tuning.delay_ns and any(
            readings.is_faster(other, path, WORTH_SHARING)
            for path in pair.paths
            if path.via in used
        )

    def _pursue(self, case: Case, pair: Pair, recent_ns: int) -> list[Advice]:
        now_ns = self._now_ns
        if case.looking:
            return self._judge(case, pair)
        if now_ns < case.hold_ns:
            return []
        if pair.receiver_congested:
            if self._large(case, pair, pair.paths[0], pair.flows):
                self._give_up(case, Trouble.INCAST)
            return []
        if not case.suspects and not self._calm(pair, recent_ns):
            self._suspect(case, pair, max(recent_ns, case.heard_ns))
        if not case.suspects:
            return []
        if now_ns < case.look_ns:
            return [Wake(case.look_ns)]
        case.looking, case.look_ns = True, now_ns
        return [Look(pair.key), Wake(now_ns + self._tuning.delay_ns)]

    def _suspect(self, case: Case, pair: Pair, since_ns: int) -> None:
        """Notes the paths that a signal accuses, and plans the Look."""
        waits_ns = []
        carried: dict[int | None, list[Flow]] = {}
        for flow in pair.flows:
            carried.setdefault(flow.via, []).append(flow)
        for path in pair.paths:
            flows = carried.get(path.via, [])
            signal = readings.signal_on(path, flows, since_ns, self._tuning) if flows else None
            if signal and (large := self._large(case, pair, path, flows)):
                case.suspects[path.via] = signal
                waits_ns.append(self._wait_ns(case, pair, path, large))
        turns_ns = [wait_ns for wait_ns in waits_ns if wait_ns is not None]
        if turns_ns:
            case.look_ns = self._now_ns + min(turns_ns)
        elif waits_ns:
            self._end_look(case, int(SIT_OUT_NS * (1 + self._draw())))

    def _wait_ns(self, case: Case, pair: Pair, path: Path, flows: Sequence[Flow]) -> int | None:
        """None: leave this round to the other hosts on the path.

        Two hosts that leave within a few milliseconds do not see each other go. So a newcomer goes
        early or not at all, and one that was there first looks only after that.
        """
        arrived_ns = max(self._started_ns[pair.key], *(flow.moved_ns for flow in flows))
        if self._now_ns - arrived_ns < SETTLED_NS:
            chance = NEWCOMERS_CHANCE
        elif not case.may_be_swinging() and self._alone(pair, path):
            return 0
        elif not any(case.open_to(other.via) for other in pair.paths if other is not path):
            chance = 1.0  # there is nothing to race for, and Looks keep the diagnosis
        elif case.departures or case.stuck > 0.5:
            chance = CHANCE
        else:
            return int(WAIT_NS * (1.5 + 1.5 * self._draw()))
        return int(WAIT_NS * self._draw()) if self._draw() < chance else None

    def _alone(self, pair: Pair, path: Path) -> bool:
        load = path.load_bits_per_s
        return load is not None and load <= 1.3 * self._ledger.load(pair.rail, path.via)

    def _judge(self, case: Case, pair: Pair) -> list[Advice]:
        """Ends the Look as soon as its echoes allow."""
        now_ns, limit_ns = self._now_ns, self._tuning.delay_ns
        if pair.receiver_congested:
            self._give_up(case, Trouble.INCAST)
            return []
        fresh = [path for path in pair.paths if path.measured_ns >= case.look_ns]
        suspects = [path for path in pair.paths if path.via in case.suspects]
        clear = [path for path in fresh if readings.queue_ns(path) < limit_ns]
        for path in suspects:
            if move := self._relieve(case, pair, path, clear):
                self._end_look(case, int(UNSEEN_NS * (1 + self._draw())))
                return [move]
        waited_ns = now_ns - case.look_ns
        if len(fresh) < len(pair.paths) and waited_ns < LOOK_NS:
            return [Wake(now_ns + limit_ns // 2)] if waited_ns < 3 * limit_ns else []
        if any(readings.queue_ns(path) >= limit_ns for path in suspects):
            self._give_up(case, readings.trouble_of(pair.paths, limit_ns // 2))
        else:
            self._end_look(case, self._tuning.tick_ns)
        return []

    def _relieve(self, case: Case, pair: Pair, path: Path, clear: Sequence[Path]) -> Move | None:
        """Moves the largest of the path's flows for which there is room."""
        now_ns, signal = self._now_ns, case.suspects[path.via]
        if case.in_incast() or self._ledger.has_just_left(pair.rail, path.via):
            return None
        draining = case.trails[path.via].draining and path.overdue_ns <= path.delay_ns
        if draining and not self._alone(pair, path):
            return None  # another host may just have left
        # A delay has no second witness, so it must be the greater.
        margin_ns = self._tuning.delay_ns // (1 if signal is Signal.DELAY else 2)
        better = [
            other
            for other in clear
            if readings.lag_ns(path, other, case.look_ns, now_ns) >= margin_ns
            and not other.warned_ns
            and case.open_to(other.via)
        ]
        if not better:
            return None
        flows = self._large(case, pair, path, [each for each in pair.flows if each.via == path.via])
        lone = len(flows) == 1 and readings.fills(path, case.rates[flows[0].key].usual)
        if lone and case.wary:
            # The queue is the flow's own, and would follow it to any path that is as slow.
            better = [other for other in better if readings.is_faster(other, path, CLEARLY)]
        for flow in sorted(flows, key=lambda each: -case.rates[each.key].usual):
            need = max(case.rates[flow.key].usual, flow.bits_per_s)
            need = min(need, readings.capacity(path) or need)
            roomy = [
                other
                for other in better
                if readings.fits(other, need, self._ledger.claimed(pair.rail, other.via))
            ]
            # A step waits for its slowest flow, so a share of a busy path beats a crawl.
            roomy = roomy or [
                other
                for other in better
                if readings.is_faster(other, path, WORTH_SHARING)
                and not self._ledger.claimed(pair.rail, other.via)
            ]
            if roomy:
                fewest = min(case.trails[other.via].departures for other in roomy)
                target = self._roomiest(
                    pair, [other for other in roomy if case.trails[other.via].departures == fewest]
                )
                case.wary |= lone and not readings.is_faster(target, path, CLEARLY)
                case.depart(path.via, path.spare_bits_per_s is None, self._draw())
                self._ledger.note(pair.rail, path.via, target.via, need)
                ahead_ns = readings.queue_ns(path) - target.delay_ns
                return self._move(pair, flow, target, signal, ahead_ns)
        return None

    def _give_up(self, case: Case, trouble: Trouble) -> None:
        case.find(trouble)
        self._end_look(case, int(case.stuck * self._tuning.tick_ns * (0.5 + self._draw())))

    def _end_look(self, case: Case, hold_ns: int) -> None:
        case.suspects, case.looking = {}, False
        case.heard_ns, case.hold_ns = self._now_ns, self._now_ns + hold_ns

    def _place(self, pair: Pair, flow: Flow) -> Move:
        shortest_ns = min(map(readings.queue_ns, pair.paths))
        clear = [
            path
            for path in pair.paths
            if readings.queue_ns(path) < shortest_ns + self._tuning.delay_ns
        ]
        target = self._roomiest(pair, [path for path in clear if not path.warned_ns] or clear)
        # A new flow's rate is not known yet, but the next one should go elsewhere.
        guess = max(readings.SMALL_BITS_PER_S, 0.15 * (target.spare_bits_per_s or 0.0))
        self._ledger.note(pair.rail, None, target.via, max(flow.bits_per_s, guess))
        # Plain routing may have put it on any of the paths.
        ahead_ns = max(map(readings.queue_ns, pair.paths)) - target.delay_ns
        return self._move(pair, flow, target, "placed", ahead_ns)

    def _move(self, pair: Pair, flow: Flow, target: Path, reason: str, ahead_ns: int) -> Move:
        """A pause as long as the new path's lead lets no packet overtake another."""
        gap_ns = max(0, ahead_ns) + GAP_MARGIN_NS
        # A queue that is growing makes a later move the worse one.
        patience_ns = PATIENCE_NS // 4 if reason == Signal.BITMAP else PATIENCE_NS
        return Move(pair.key, flow.key, target.via, reason, gap_ns, patience_ns)

    def _roomiest(self, pair: Pair, paths: Sequence[Path]) -> Path:
        """Drawn from those that are about equal, so that hosts do not all choose the same."""
        if any(path.spare_bits_per_s is None for path in paths):
            rooms = [-self._ledger.load(pair.rail, path.via) for path in paths]
        else:
            rooms = [path.spare_bits_per_s or 0.0 for path in paths]
        rooms = [
            room - self._ledger.claimed(pair.rail, path.via)
            for room, path in zip(rooms, paths, strict=True)
        ]
        enough = max(rooms) - 0.1 * abs(max(rooms))
        best = [path for room, path in zip(rooms, paths, strict=True) if room >= enough]
        return best[int(self._draw() * len(best))]

    def _large(self, case: Case, pair: Pair, path: Path, flows: Sequence[Flow]) -> list[Flow]:
        """A flow that draws CNPs carries data, however far they have slowed it."""
        small = readings.small_bits_per_s(pair, path)
        return [
            flow
            for flow in flows
            if max(flow.bits_per_s, case.rates[flow.key].peak) >= small
            or (flow.cnp_ns and self._now_ns - flow.cnp_ns < SECOND)
        ]
