"""Upper bounds on false verdicts, and trials of the real tests that check them.

docs/simulation.md derives the bounds.
"""

import math
import random
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from railguard.agent.core.audit import LINGER_NS, SHORT_COLOUR_NS
from railguard.agent.core.losses import DEGRADED_EVENTS
from railguard.agent.core.losstest import LossTest
from railguard.agent.core.prober import RETRY_COPIES, Prober
from railguard.agent.core.settings import Settings
from railguard.bpf.structs import COLOURS, TX
from railguard.bpf.wire.link import Counts
from railguard.common.units import SECOND
from railguard.switchsim.simulation import port

YEAR_S = 365.25 * 86400
BUDGET = 1e-3  # a host-year
COLOUR_S = 2e-3

Observer = Callable[[int, int], bool]  # takes a colour's packets and losses; True on an alarm


class Cusum(NamedTuple):
    """A score that each lost packet raises and each delivered one lowers."""

    loss_weight: float
    packet_weight: float
    threshold: float
    events: int
    observer: Callable[[], Observer]  # makes the real test


def host_test(settings: Settings) -> Cusum:
    tolerable, bad, false_alarm = (
        settings.suspect_loss,
        settings.degraded_loss,
        settings.false_alarm,
    )

    def observer() -> Observer:
        test = LossTest(tolerable, bad, false_alarm, DEGRADED_EVENTS)

        def observe(packets: int, lost: int) -> bool:
            test.observe(packets, lost)
            return test.alarm

        return observe

    weight, relief = math.log(bad / tolerable), math.log((1 - tolerable) / (1 - bad))
    return Cusum(weight, relief, weight - math.log(false_alarm), DEGRADED_EVENTS, observer)


def switch_test() -> Cusum:
    def observer() -> Observer:
        pipeline = port.Port()

        def observe(packets: int, lost: int) -> bool:
            pipeline.weigh_loss(TX, lost, packets)
            return bool(pipeline.flags)

        return observe

    return Cusum(port.LOSS_WEIGHT - 1, 1, port.ALARM_SCORE, port.ALARM_EVENTS, observer)


def largest(holds: Callable[[float], bool], low: float, high: float) -> float:
    """Where `holds` stops being true, between two positive numbers."""
    for _ in range(60):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if holds(middle) else (low, middle)
    return low


def alarms_a_burst(test: Cusum, rate: float, burst: int, colour_packets: int) -> float:
    """At most. `rate` is the chance that a packet starts a burst of `burst` lost packets."""
    reach = 2 * test.threshold / test.packet_weight + 2 * colour_packets
    # Colours are shorter for a while after a loss, so a burst that comes then is more often split.
    soon = min(colour_packets * LINGER_NS / SECOND / COLOUR_S / reach, 1)
    ends_a_packet = (1 - soon + soon * COLOUR_S * SECOND / SHORT_COLOUR_NS) / colour_packets
    near, split = -math.expm1(-rate * reach), min((burst - 1) * ends_a_packet, 1)
    more = [1.0, 1.0]  # the chance of a chain of -1, 0, 1... further events
    for _ in range(test.events - 1):
        more.append(near * ((1 - split) * more[-1] + split * more[-2]))
    by_events = (1 - split) * more[-1] + split * more[-2]

    gain = burst * test.loss_weight

    def is_supermartingale(exponent: float) -> bool:
        return rate * math.expm1(exponent * gain) <= (rate - 1) * math.expm1(
            -exponent * test.packet_weight
        )

    exponent = largest(is_supermartingale, 1e-9 / gain, 500 / gain)
    return min(by_events, math.exp(-exponent * max(test.threshold - gain, 0)))


def count_alarms(
    test: Cusum, rate: float, burst: int, colour_packets: int, bursts: int, seed: int
) -> int:
    """Runs the real test over that many bursts, starting it afresh after each alarm."""
    rng, position = random.Random(seed), 0
    lost: Counter[int] = Counter()
    for _ in range(bursts):
        position += int(rng.expovariate(-math.log1p(-rate)))
        colour, offset = divmod(position, colour_packets)
        lost[colour] += min(burst, colour_packets - offset)
        if offset + burst > colour_packets:
            lost[colour + 1] += offset + burst - colour_packets
        position += burst
    observe, alarms, last = test.observer(), 0, -1
    for colour, count in lost.items():
        observe((colour - last - 1) * colour_packets, 0)
        if observe(colour_packets, count):
            observe, alarms = test.observer(), alarms + 1
        last = colour
    return alarms


def deaths_a_round(settings: Settings, loss: float) -> float:
    """The chance that an answered round is followed by enough unanswered ones for a verdict."""
    return (loss * (2 - loss)) ** (1 + RETRY_COPIES * (settings.missed_rounds - 1))


def count_deaths(settings: Settings, loss: float, rounds: int, seed: int) -> int:
    """Runs the real prober from that many answered rounds."""
    rng, deaths = random.Random(seed), 0
    counts = Counts(((0,) * COLOURS, (0,) * COLOURS), 0)
    for _ in range(rounds):
        prober = Prober(settings)
        prober.expects_echo = True
        while (copies := prober.on_due(prober.due_ns, counts)) and not prober.dead:
            if any(min(rng.random(), rng.random()) >= loss for _ in range(copies)):
                break
        deaths += prober.dead
    return deaths


@dataclass(frozen=True)
class Load:
    """Every rail carries this in both directions, all year."""

    rails: int
    packets_a_second: float


def false_verdicts_a_year(settings: Settings, load: Load, loss: float, burst: int = 1) -> float:
    """At most, for one host whose healthy links lose that share of their packets."""
    rate, colour_packets = loss / burst, round(load.packets_a_second * COLOUR_S)
    lossy = sum(
        2 * load.packets_a_second * rate * alarms_a_burst(test, rate, burst, colour_packets)
        for test in (host_test(settings), switch_test())
    )
    # Rounds are further apart than a burst is long, but one burst takes a round's every copy.
    missed = loss * (2 - loss)
    silent = deaths_a_round(settings, loss) if burst == 1 else missed**settings.missed_rounds
    unanswered = missed**port.UNANSWERED_LIMIT
    dead = SECOND * (silent / settings.busy_probe_ns + unanswered / settings.heartbeat_ns)
    return (lossy + dead) * load.rails * YEAR_S


def breaking_loss(settings: Settings, load: Load, burst: int = 1) -> float:
    """The background loss at which the bound reaches the budget."""
    return largest(
        lambda loss: false_verdicts_a_year(settings, load, loss, burst) <= BUDGET, 1e-15, 0.01
    )
