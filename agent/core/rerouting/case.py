"""What the `room` policy remembers of a pair, from a first signal until it has long been calm.

`age_ns` runs only while the pair sends, so the pause between two steps of training neither proves
that a path has room nor that the trouble is over. A field named `_age` is a time on that clock.
"""

import math
from dataclasses import dataclass, field

from railguard.agent.core.rerouting.policy import Pair, Signal, Trouble
from railguard.common.units import MILLISECOND, SECOND

AVERAGE_NS = 100 * MILLISECOND  # of a flow's rate: longer than DCQCN's swings
CALM_NS = 500 * MILLISECOND  # ends a case of one move; each further move doubles it
WARY_NS = 10 * SECOND  # longer than DCQCN takes to fill a path again
LONGEST_CALM_NS = 60 * SECOND
LONGEST_WATCH_NS = SECOND
BAR_NS = 50 * MILLISECOND  # before a first return to a path; four times as long for each next
REST_NS = 300 * SECOND  # once trying has found nothing
LONGEST_REST_NS = 3600 * SECOND
# Without stamps, a search ends after so long, or after so many tries for each path and in all.
SEARCH_NS, TRIES_A_PATH, MOST_TRIES = 2 * SECOND, 2, 16
DIAGNOSE_NS = 500 * MILLISECOND
RECOVER_NS = 3 * SECOND


@dataclass(slots=True)
class Rate:
    usual: float
    peak: float


@dataclass(slots=True)
class Trail:
    """One path's past."""

    measured_ns: int = 0
    delay_ns: int = 0
    draining: bool = False
    idle: bool = False
    full_age: int | None = None  # when a probe last showed no room
    settled_age: int = 0  # until when another host's flow, new to it, may speed up
    departures: int = 0
    barred_age: int = 0  # until when no flow goes back to it


@dataclass(slots=True)
class Case:
    seen_ns: int
    age_ns: int = 0
    rates: dict[int, Rate] = field(default_factory=dict)
    trails: dict[int, Trail] = field(default_factory=dict)

    # The Look that is planned or under way, and the paths that it is about.
    suspects: dict[int, Signal] = field(default_factory=dict)
    look_ns: int = 0
    looking: bool = False
    heard_ns: int = 0  # earlier signals have been dealt with
    hold_ns: int = 0  # no Look before this

    departures: int = 0
    wary: bool = False  # a flow that filled a path alone has tried one that looked no faster
    moved_age: int = 0
    tries: int = 0  # of the search that is under way
    search_age: int = 0
    searches: int = 0  # that found nothing
    rest_age: int = 0  # no move before this
    congested_age: int = 0  # when a Look last bore a signal out
    stuck_age: int = 0  # since when Looks have found congestion and no cure
    stuck: float = 0.0  # how many did, in about the last second
    incast: float = 0.0  # how many of those were incast
    incast_age: int = 0
    trouble: Trouble | None = None
    told: Trouble | None = None

    def follow(self, now_ns: int, pair: Pair, longest_step_ns: int) -> None:
        step_ns = min(now_ns - self.seen_ns, longest_step_ns)
        self.seen_ns = now_ns
        self.age_ns += step_ns
        fading = math.exp(-step_ns / SECOND)
        self.stuck *= fading
        self.incast *= fading
        weight = min(1.0, step_ns / AVERAGE_NS)
        known, self.rates = self.rates, {}
        for flow in pair.flows:
            rate = self.rates[flow.key] = known.get(flow.key) or Rate(flow.bits_per_s, 0.0)
            rate.usual += weight * (flow.bits_per_s - rate.usual)
            rate.peak = max(rate.peak, rate.usual)
        if self.age_ns - self.congested_age > RECOVER_NS:
            self.trouble = None

    def over(self) -> bool:
        calm_ns = min(CALM_NS << min(max(self.departures - 1, 0), 8), LONGEST_CALM_NS)
        if self.stuck > 0.5 or self.told or self.suspects:
            return False
        return self.age_ns - self.congested_age > max(calm_ns, WARY_NS if self.wary else 0)

    def may_be_swinging(self) -> bool:
        """Hosts on different paths that keep leaving at once may keep meeting on a third."""
        return self.departures > 1 and self.age_ns - self.moved_age < CALM_NS

    def open_to(self, via: int) -> bool:
        """The longer the trouble has lasted, the longer a path must have shown room."""
        trail = self.trails[via]
        if self.age_ns < max(trail.barred_age, trail.settled_age, self.rest_age):
            return False
        if trail.full_age is None or self.stuck < 1:
            return True
        watch_ns = min((self.age_ns - self.stuck_age) // 2, LONGEST_WATCH_NS)
        return self.age_ns - trail.full_age >= watch_ns

    def depart(self, via: int, blind: bool, draw: float) -> None:
        """Bars the way back, for longer each time."""
        self.moved_age = self.congested_age = self.age_ns
        trail = self.trails[via]
        if self.age_ns < trail.barred_age:
            return  # another of the pair's flows has just left it
        trail.departures += 1
        self.departures += 1
        bar_ns = BAR_NS << 2 * min(trail.departures - 1, 10)
        trail.barred_age = self.age_ns + int(min(bar_ns, LONGEST_REST_NS) * (1 + draw))
        if blind:
            self.search_age = self.search_age if self.tries else self.age_ns
            self.tries += 1
            if self.tries >= min(TRIES_A_PATH * len(self.trails), MOST_TRIES):
                self._rest()

    def _rest(self) -> None:
        self.rest_age = self.age_ns + min(REST_NS << min(self.searches, 4), LONGEST_REST_NS)
        self.tries, self.searches = 0, self.searches + 1
        for trail in self.trails.values():
            trail.departures = 0

    def find(self, trouble: Trouble) -> None:
        """Counts a Look that found no cure. The diagnosis follows only a clear majority."""
        if not self.stuck or (not self.trouble and self.age_ns - self.congested_age > DIAGNOSE_NS):
            self.stuck_age = self.age_ns
        if self.tries > 1 and self.age_ns - self.search_age > SEARCH_NS:
            self._rest()
        self.congested_age = self.age_ns
        self.stuck += 1
        if trouble is Trouble.INCAST:
            self.incast, self.incast_age = self.incast + 1, self.age_ns
        if self.stuck < 4 or self.age_ns - max(self.stuck_age, self.moved_age) < DIAGNOSE_NS:
            return
        needed = {None: 0.5, Trouble.SATURATED: 0.85, Trouble.INCAST: 0.15}[self.trouble]
        self.trouble = Trouble.INCAST if self.incast > needed * self.stuck else Trouble.SATURATED

    def in_incast(self) -> bool:
        """Between two pauses the receiver's queue may be empty, while the paths in use are not."""
        lasted_ns = min(self.incast_age - self.stuck_age, LONGEST_WATCH_NS)
        return self.incast > 0.5 * self.stuck and self.age_ns - self.incast_age < lasted_ns
