"""Moving traffic off a rail that has just fallen silent, before there is a verdict.

A detour loses nothing and earns no strike, so it needs less proof than a verdict, and an echo
ends it. But it can reorder packets. So each needless one doubles the time that a probe is
given, and a few of them stop detours for a while. Only one rail is detoured at a time.
"""

from collections import Counter
from collections.abc import Sequence

from railguard.agent.core.actions import Action, DetourChanged, PostSentry, SetDetour
from railguard.agent.core.allowance import Allowance
from railguard.agent.core.paths import RailSet
from railguard.agent.core.rail import Rail
from railguard.agent.core.settings import Settings, Source
from railguard.bpf.wire.link import Watch
from railguard.common.units import SECOND

NEEDLESS_BURST, NEEDLESS_EVERY_NS = 4, 60 * SECOND
MAX_DOUBLINGS = 4


class Detours:
    def __init__(self, settings: Settings, rails: Sequence[Rail], serial: int) -> None:
        self.rail: Rail | None = None
        self.serial = serial
        self.outcomes: Counter[tuple[str, bool]] = Counter()  # by rail, and whether needless
        self._settings = settings
        self._rails = rails
        self._enabled = settings.protect and settings.detours and Source.PROBES in settings.evidence
        self._needless = Allowance(NEEDLESS_BURST, NEEDLESS_EVERY_NS)
        self._doublings = self._needless_ns = 0
        self._started: dict[int, int] = {}  # by each sentry that we know of
        self._orders: dict[int, PostSentry] = {}
        self._last_round = 0  # whose probe left before the detour began
        self._serial_spent = False

    def forgive(self) -> None:
        self._needless.refill()
        self._doublings = 0

    @property
    def may_flare(self) -> bool:
        """For a rail that was left with no detour."""
        return self._enabled and not self.rail

    def spend_serial(self) -> int:
        self._serial_spent = True
        return self.serial

    def orders(self, now_ns: int, own: RailSet) -> list[Action]:
        """What each sentry must now be told."""
        allowed = self._enabled and not self.rail and self._needless.allows(now_ns)
        retry_ns = self._settings.detour_retry_ns << self._doublings_left(now_ns)
        changes: list[Action] = []
        for slot in self._started:
            rail = self._rails[slot]
            spare = slot in own.in_use and len(own.in_use) > 1 and rail.health.in_service
            posted = rail.prober.answering
            order = PostSentry(slot, posted, allowed and spare and posted, retry_ns)
            if order != self._orders.get(slot):
                self._orders[slot] = order
                rail.prober.quick_retry_ns = retry_ns if order.may_detour else None
                changes.append(order)
        return changes

    def on_watch(self, now_ns: int, rail: Rail, watch: Watch) -> list[Action]:
        is_new = watch.detours != self._started.get(rail.slot, 0)
        self._started[rail.slot] = watch.detours
        actions: list[Action] = []
        if is_new and self.rail is not rail:
            # The kernel has one detour at a time, so any other has ended.
            actions += self._withdraw(now_ns) if self.rail else []
            order = self._orders.pop(rail.slot, None)  # the sentry has used its leave
            if order and not order.may_detour:  # it was given just too late
                return [*actions, SetDetour(rail.slot, False)]
            actions += self._begin(rail)
        if self.rail is rail and not watch.detoured:
            actions += self._withdraw(now_ns)
        return actions

    def on_doubt(self, rail: Rail) -> list[Action]:
        """Our own probes have gone unanswered, or the carrier is lost."""
        order = self._orders.get(rail.slot)
        if self.rail or not (order and order.may_detour):
            return []
        return [SetDetour(rail.slot, True), *self._begin(rail)]

    def on_echo(self, now_ns: int, sequence: int) -> list[Action]:
        """On the detoured rail."""
        return self._withdraw(now_ns) if sequence > self._last_round else []

    def on_verdicts(self, own: RailSet) -> list[Action]:
        """Once the paths follow a verdict, the detour has done its work."""
        rail = self.rail
        if rail and not (rail.health.in_service and len(own.in_use) > 1):
            return self._end(needless=False)
        if not rail:
            self._renew_serial()
        return []

    def _begin(self, rail: Rail) -> list[Action]:
        self.rail, self._last_round = rail, rail.prober.answered
        return [DetourChanged(rail.name, active=True)]

    def _withdraw(self, now_ns: int) -> list[Action]:
        self._needless.spend(now_ns)
        self._doublings = min(self._doublings_left(now_ns) + 1, MAX_DOUBLINGS)
        self._needless_ns = now_ns
        return self._end(needless=True)

    def _doublings_left(self, now_ns: int) -> int:
        return max(self._doublings - (now_ns - self._needless_ns) // self._settings.forgive_ns, 0)

    def _end(self, needless: bool) -> list[Action]:
        rail, self.rail = self.rail, None
        assert rail
        self.outcomes[rail.name, needless] += 1
        self._renew_serial()
        return [SetDetour(rail.slot, False), DetourChanged(rail.name, False, needless)]

    def _renew_serial(self) -> None:
        self.serial += self._serial_spent
        self._serial_spent = False
