"""When to probe a rail, and when its silence means that it is dead.

Only probes that were sent and had time to return count against a rail. An agent that was not
scheduled sent none, so starvation raises no alarm.
"""

from railguard.agent.core.settings import Settings
from railguard.bpf.wire.link import Counts
from railguard.common.units import MILLISECOND, SECOND

RETRY_COPIES = 2
REVIVING_ECHOES = 3
EAGER_ROUNDS = 100  # at the start, while nothing has ever answered
BUSY_FOR_NS = SECOND  # training traffic comes in bursts; stay alert between them
DEAF_AFTER_HEARTBEATS = 5
DOUBTFUL_ROUNDS = 2  # three probes, as many as a sentry sends before a detour
CHECK_IN_NS = 250 * MILLISECOND
TESTING_PROBE_NS = 4 * MILLISECOND  # test frames leave with the probes, a few at a time


class Prober:
    def __init__(self, settings: Settings) -> None:
        self.due_ns = 0
        self.sequence = 0
        self.expects_echo = False  # some gateways never answer, and that is no fault
        self.plain = False  # so no heartbeats come, and each probe costs the agent a wake-up
        self.dead = False
        self.answered = 0  # the newest round that was
        self.unanswered_probes = 0
        self.missed_total = 0
        self.still_hears: bool | None = None  # while dead: does anything arrive? None: too soon
        self.testing = self.out_of_service = False
        self.resting = False  # the sentry watches, so we only check in
        self.quick_retry_ns: int | None = None  # for the rounds that can lead to a detour
        self.retry_ns = settings.retry_ns  # of the open round
        self._settings = settings
        self._deaf_after_ns = DEAF_AFTER_HEARTBEATS * settings.heartbeat_ns
        self.waiting = False
        self._missed_rounds = 0
        self._called = False
        self._good_rounds = 0
        self._sent_ns = 0
        self._busy_until_ns = 0
        self._packets = 0
        self._arrivals = 0
        self._heard_in_round = 0
        self._heard_ns = 0

    @property
    def answering(self) -> bool:
        return self.answered > 0 and not self.dead

    @property
    def doubtful(self) -> bool:
        return self._missed_rounds >= (1 if self._called else DOUBTFUL_ROUNDS)

    @property
    def failing(self) -> bool:
        """Halfway to dead."""
        return 2 * self._missed_rounds >= self._settings.missed_rounds

    def rest(self, now_ns: int) -> bool:
        """Skips a round if the sentry's probes make it needless."""
        if self.resting and not self.waiting and not self._missed_rounds:
            self.due_ns = next_multiple(now_ns, CHECK_IN_NS)
            return True
        return False

    def on_due(self, now_ns: int, counts: Counts, called: bool = False) -> int:
        """Closes the last round and opens the next. Returns how many probes to send.

        `called`: the sentry has met silence, which stands for a first missed probe.
        """
        self._called |= called
        if self.waiting and self.expects_echo:
            self._miss()
        self._watch_traffic(now_ns, counts)
        copies = RETRY_COPIES if (self._missed_rounds or called) and not self.dead else 1
        self.sequence += 1
        self.unanswered_probes += copies
        self.waiting = True
        self._sent_ns = now_ns
        quick_ns = None if self.doubtful else self.quick_retry_ns
        self.retry_ns = quick_ns or self._settings.retry_ns
        if self.expects_echo and not self.dead:
            self.due_ns = now_ns + self.retry_ns
        else:
            eager = self.expects_echo or self.sequence < EAGER_ROUNDS
            interval_ns = self._settings.idle_probe_ns if eager else self._settings.plain_probe_ns
            self.due_ns = next_multiple(now_ns, interval_ns)
        return copies

    def on_echo(self, sequence: int) -> bool:
        """False for a copy, or for an echo that a later one has overtaken."""
        if sequence <= self.answered:
            return False
        self.answered = sequence
        self.expects_echo = True
        self._missed_rounds = self.unanswered_probes = 0
        self._called = False
        self._good_rounds += 1
        if self._good_rounds >= REVIVING_ECHOES:
            self.dead, self.still_hears = False, None
        self.excuse_round()
        return True

    def excuse_round(self) -> None:
        self.waiting = False
        busy = self._sent_ns < self._busy_until_ns
        interval_ns = self._settings.busy_probe_ns if busy else self._settings.idle_probe_ns
        if self.resting and not self._missed_rounds:
            interval_ns = CHECK_IN_NS
        if self.plain and not self.out_of_service:
            interval_ns = self._settings.plain_probe_ns
        if self.testing:
            interval_ns = TESTING_PROBE_NS
        elif self.out_of_service:  # its test frames only make it look busy
            interval_ns = max(interval_ns, TESTING_PROBE_NS)
        self.due_ns = next_multiple(self._sent_ns, interval_ns)

    def _miss(self) -> None:
        self.missed_total += 1
        self._missed_rounds += 1
        self._good_rounds = 0
        self.dead |= self._missed_rounds >= self._settings.missed_rounds
        # Something arrived after one lost probe and before another: the fault is one-way.
        if self.dead and self._heard_in_round > self.answered + 1:
            self.still_hears = True

    def _watch_traffic(self, now_ns: int, counts: Counts) -> None:
        sent, received = map(sum, counts.packets)
        if sent + received != self._packets:
            self._packets = sent + received
            self._busy_until_ns = now_ns + BUSY_FOR_NS
        if received + counts.heartbeats != self._arrivals:
            self._arrivals = received + counts.heartbeats
            self._heard_in_round, self._heard_ns = self.sequence, now_ns
            self.expects_echo |= counts.heartbeats > 0  # anyone can send a marked packet
        elif self.dead and now_ns - self._heard_ns >= self._deaf_after_ns:
            self._heard_in_round, self.still_hears = 0, False


def next_multiple(now_ns: int, interval_ns: int) -> int:
    """Rails probe on one grid, so that one wake-up serves them all."""
    return (now_ns // interval_ns + 1) * interval_ns
