"""Which rails carry traffic: the best, unless their verdicts are too many or too frequent.

Only a return to a rail is rate-limited. That bounds all moves, since a rail cannot be left
twice without one, and it never keeps traffic on a dead link.
"""

from collections.abc import Sequence

from railguard.agent.core.actions import Action, HoldChanged, Reason
from railguard.agent.core.allowance import Allowance
from railguard.agent.core.paths import best
from railguard.agent.core.rail import Rail
from railguard.agent.core.settings import Settings
from railguard.common.units import SECOND
from railguard.common.verdict import Cause, State

TOGETHER_NS = SECOND
ALIKE_LOSS = 4  # times; a rail is judged on a few lost packets, so its rate is rough
DEAD = 4, 0
NO_HOLD = HoldChanged((), None)


class Restraint:
    def __init__(self, settings: Settings, rails: Sequence[Rail]) -> None:
        self.hold = NO_HOLD
        self._rails = rails
        rate = settings.returns_per_minute
        self._returns = Allowance(rate, 60 * SECOND // rate)
        self.in_use = best(self._ranks(self._doubted()))

    def forgive(self) -> None:
        self._returns.refill()

    def choose(self, now_ns: int) -> list[Action]:
        """Updates `in_use`, and returns any news of a hold."""
        doubted = self._doubted()
        ranks = self._ranks(doubted)
        wanted = best(ranks)
        hold = self._holding(doubted, Reason.TOGETHER)
        if returning := [slot for slot in wanted if slot not in self.in_use]:
            lowest = min(ranks[slot] for slot in self.in_use)
            if self._returns.allows(now_ns):
                self._returns.spend(now_ns)
            elif not (lowest == DEAD and ranks[returning[0]] < DEAD):
                wanted = tuple(slot for slot in self.in_use if ranks[slot] == lowest)
                hold = self._holding(returning, Reason.RATE)
        self.in_use = wanted
        before, self.hold = self.hold, hold
        return [] if hold == before else [hold]

    def _ranks(self, doubted: list[int]) -> list[tuple[int, int]]:
        """Doubted rails rank with the best of the others, or with the best of themselves."""
        ranks = [rail.rank for rail in self._rails]
        return [min(ranks) if slot in doubted else rank for slot, rank in enumerate(ranks)]

    def _holding(self, slots: list[int], reason: Reason) -> HoldChanged:
        names = tuple(self._rails[slot].name for slot in slots)
        return HoldChanged(names, reason) if names else NO_HOLD

    def _doubted(self) -> list[int]:
        """Most of the rails, if they failed at once, alike, and by this host's word alone."""
        accused = [
            rail
            for rail in self._rails
            if not rail.health.in_service
            and rail.health.probation_since_ns is None
            and rail.health.verdict.cause in (Cause.SILENCE, Cause.LOSS)
            and not rail.confirmed
        ]
        for first in accused:
            group = [rail.slot for rail in accused if _alike(first, rail)]
            if len(group) > max(len(self._rails) // 2, 1):
                return group
        return []


def _alike(one: Rail, other: Rail) -> bool:
    apart_ns = abs(one.health.history.changed_ns - other.health.history.changed_ns)
    state = one.health.verdict.state
    if apart_ns > TOGETHER_NS or other.health.verdict.state != state:
        return False
    return state == State.DOWN or 1 <= other.loss_share / one.loss_share <= ALIKE_LOSS
