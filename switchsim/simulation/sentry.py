"""A rail's sentry: a model of bpf/c/sentry.h and colours.h.

While its link is stirred it takes every tick and heartbeat. On a calm link their outcome is
known, so it skips them, and catches up when it is next looked at.
"""

from collections.abc import Callable
from dataclasses import dataclass

from railguard.agent.core.actions import HandOver, PostSentry
from railguard.agent.core.audit import COLOUR_NS
from railguard.agent.core.settings import Settings
from railguard.bpf.structs import COLOURS, RX, TX
from railguard.bpf.wire.link import Colours, Watch
from railguard.common.units import MICROSECOND, SECOND
from railguard.switchsim.simulation.clock import Clock
from railguard.switchsim.simulation.link import Link
from railguard.switchsim.simulation.port import MODULUS, signed

DETOUR_MISSES = 3
STUCK_NS = 700 * MICROSECOND


@dataclass
class Post:
    """What a host's sentries share."""

    settings: Settings
    call: Callable[[int], None]  # wakes the agent, for a rail
    on_detour: Callable[[], None]
    detour: int | None = None
    timer_runs: bool = True  # it stops with the agent's process

    def set_detour(self, slot: int | None) -> None:
        self.detour = slot
        self.on_detour()


class Sentry:
    def __init__(self, slot: int, link: Link, post: Post, clock: Clock) -> None:
        self.counting = False
        self.talkers: tuple[int, ...] = ()
        self._slot, self._link, self._post, self._clock = slot, link, post, clock
        self._posted = self._may_detour = self._ticking = self._probing = self._was_heard = False
        self._retry_ns = self._echoed_ns = 0
        self._opened_ns = self._closed_opened_ns = self._missing_since_ns = 0
        self._misses = self._detours = self._heard = 0
        self._missing = 0, 0
        self._sent = [[0] * COLOURS for _ in (TX, RX)]
        self._handed: HandOver | None = None
        link.watcher = self

    def take_post(self, order: PostSentry) -> None:
        self._link.stir()
        _, self._posted, self._may_detour, self._retry_ns = order
        if not self._posted:
            self._misses = 0
            self.counting = False

    def take_colours(self, handed: HandOver) -> None:
        self._link.stir()
        self._handed, self._missing, self.counting = handed, (0, 0), True
        _, self._opened_ns, self._closed_opened_ns, sent = handed.colours
        self._sent = [[count % MODULUS for count in way] for way in sent]

    def watch(self) -> Watch:
        self.catch_up()
        sent = tuple(map(tuple, self._sent))
        colours = Colours(self._link.colour or 0, self._opened_ns, self._closed_opened_ns, sent)
        detoured = self._post.detour == self._slot
        return Watch(self._echoed_ns, self.counting, colours, detoured, self._detours, self.talkers)

    @property
    def is_settled(self) -> bool:
        counted = not self.counting or self._missing == (0, 0)
        return counted and not self._misses and self._post.detour != self._slot

    @property
    def _tick_ns(self) -> int:
        """A link here carries data both ways, or not at all."""
        settings = self._post.settings
        return settings.busy_probe_ns if self._link.rate else settings.heartbeat_ns

    def catch_up(self) -> None:
        if self._link.is_stirred or not self._posted:
            return
        self._link.advance()
        beat_ns = self._post.settings.heartbeat_ns
        last_ns = self._clock.now_ns // beat_ns * beat_ns
        for at_ns in (last_ns - beat_ns, last_ns):  # two turns leave every colour whole
            if at_ns > self._echoed_ns:
                self._ask(at_ns)

    def on_stir(self) -> None:
        if not self._ticking:
            self._ticking = True
            self._heard = self._link.data_heard
            self._was_heard = self._link.rate > 0
            self._clock.after(self._tick_ns, self._tick)

    def on_heartbeat_echo(self) -> None:
        """It has reached the switch, which answers it as a probe."""
        if self._posted:
            self._ask(self._clock.now_ns)

    def _tick(self) -> None:
        link, settings, now_ns = self._link, self._post.settings, self._clock.now_ns
        self._ticking = link.is_stirred and self._posted and self._post.timer_runs
        if not self._ticking:
            return
        link.advance()
        silence_ns = now_ns - self._echoed_ns
        within_ns = settings.busy_probe_ns + settings.tick_ns
        if silence_ns + self._tick_ns >= within_ns and not self._probing:
            self._probe_from_data(wait_ns=0)
        if self.counting and silence_ns >= settings.quiet_ns:
            self.counting = False
            self._post.call(self._slot)
        is_heard = link.data_heard != self._heard  # a stream is always dense enough to be missed
        if self._was_heard and not is_heard and self._may_detour:
            self._post.call(self._slot)
        self._heard, self._was_heard = link.data_heard, is_heard
        self._clock.after(self._tick_ns, self._tick)

    def _probe_from_data(self, wait_ns: int) -> None:
        """With the first packet that leaves after that time."""
        self._probing = self._link.rate > 0
        if self._probing:
            self._clock.after(wait_ns + SECOND // self._link.rate, self._probe, self._echoed_ns)

    def _probe(self, echoed_ns: int) -> None:
        link, post = self._link, self._post
        self._probing = False
        if echoed_ns != self._echoed_ns or not (self._posted and link.rate and post.timer_runs):
            return
        if self._misses >= DETOUR_MISSES or not link.carrier:
            self._misses = 0
            if self._may_detour and post.detour is None:
                self._may_detour, self._detours = False, self._detours + 1
                post.set_detour(self._slot)
            post.call(self._slot)
            self._probe_from_data(post.settings.quiet_ns)
            return
        self._misses += 1
        link.advance()
        if not link.jam.holds_probes and link.survives(TX):
            link.port.on_frame()
            self._ask(self._clock.now_ns)
        if self._misses:
            self._probe_from_data(self._retry_ns)

    def _ask(self, now_ns: int) -> None:
        """A probe is at the switch. Its echo takes no time."""
        link = self._link
        if self.counting and link.colour is not None:
            link.port.colour = link.colour
        if not link.survives(RX):
            return
        self._misses, self._echoed_ns = 0, now_ns
        if self._post.detour == self._slot:
            self._post.set_detour(None)
            self._post.call(self._slot)
        if self.counting and not self._turn_colours(now_ns):
            self.counting = False
            self._post.call(self._slot)

    def _turn_colours(self, now_ns: int) -> bool:
        """False: the agent must take over."""
        link, handed = self._link, self._handed
        if not handed or handed.origin != (link.place[0], link.boot, link.place[1]):
            return False
        if link.colour is None:
            return True
        closed, counted = (link.colour - 1) % COLOURS, link.port.counts
        sent = link.packets[TX][closed], counted[RX][closed]
        missing = (
            signed(sent[TX] - counted[TX][closed] - handed.deficit[TX][closed]),
            signed(sent[RX] - link.packets[RX][closed] - handed.deficit[RX][closed]),
        )
        if missing != self._missing:
            self._missing, self._missing_since_ns = missing, now_ns
        if any(missing):
            return now_ns - self._missing_since_ns < STUCK_NS
        for way in (TX, RX):
            self._sent[way][closed] = sent[way] % MODULUS
        if now_ns - self._opened_ns >= COLOUR_NS:
            self._closed_opened_ns, self._opened_ns = self._opened_ns, now_ns
            link.colour = (link.colour + 1) % COLOURS
        return True
