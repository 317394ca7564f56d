"""The judge of NIC counters, on a made-up link with a made-up clock."""

import random
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from railguard.agent.core.counternames import LANES, Meaning
from railguard.agent.core.counters import HEALTHY, Judge, Reading
from railguard.agent.core.evidence import FindingChanged
from railguard.agent.core.settings import Settings, Source
from railguard.common.units import SECOND
from support.world import World

FRAMES = 1_000_000  # a second


class Port:
    """`rates` are a second's rises. The judge chooses when to read."""

    def __init__(self, **rates):
        self.judge = Judge(Settings(), SECOND)
        self.now_ns = SECOND
        self.rates = {"rx_packets": FRAMES, "crc_errors": 0} | rates
        self.totals = Counter()
        self.shown = {}  # in place of the totals
        self.finding = None
        self.seen = set()
        self.read()
        self.run(2)
        self.seen.clear()

    def advance(self, duration_ns):
        self.now_ns += duration_ns
        self.totals.update({name: rate * duration_ns / SECOND for name, rate in self.rates.items()})

    def read(self, **reading):
        counts = {name: int(self.totals[name]) for name in self.rates} | self.shown
        self.finding = self.judge.observe(self.now_ns, Reading(counts, **reading))
        self.seen.add(self.finding and self.finding.state)
        return self.finding

    def run(self, seconds, until=None):
        """Returns the seconds that passed."""
        start_ns = self.now_ns
        while self.now_ns < start_ns + seconds * SECOND and not (until and until in self.seen):
            self.advance(self.judge.gap_ns(self.now_ns))
            self.read()
        return (self.now_ns - start_ns) / SECOND


@pytest.mark.parametrize("share", [0.001, 0.01, 0.5])
@pytest.mark.parametrize("phase", [0, 0.3, 0.62, 0.9, 0.9999])
def test_a_corrupting_link_is_found_within_two_intervals(share, phase):
    port = Port()
    port.advance(int(phase * SECOND))
    port.rates |= {"crc_errors": FRAMES * share, "rx_packets": FRAMES * (1 - share)}
    port.advance(int((1 - phase) * SECOND))
    port.read()
    assert 1 - phase + port.run(10, until="degraded") <= 2
    assert port.finding.gist == ("degraded", "rx", "crc")
    assert "suspect" not in port.seen


def test_a_driver_that_refreshes_once_a_second_is_neither_silent_nor_missed():
    port = Port()
    port.rates["crc_errors"] = FRAMES / 100
    for _ in range(3):
        port.shown = {}
        port.advance(SECOND)
        for _ in range(4):
            port.read()
    assert port.seen == {"healthy", "degraded"}
    assert port.finding.state == "degraded"


def test_a_repair_is_believed_only_after_clean_frames_and_leaves_no_suspicion():
    port = Port(crc_errors=FRAMES / 100)
    port.run(30)
    port.rates = {"rx_packets": 1000, "crc_errors": 0}
    port.seen.clear()
    assert port.run(60, until="healthy") == 5
    port.run(5)
    assert port.seen == {"degraded", "healthy"}


def test_a_link_that_improves_to_a_trickle_of_errors_is_taken_back():
    port = Port(crc_errors=FRAMES / 100)
    port.rates["crc_errors"] = FRAMES / 100_000
    port.run(100)
    assert port.finding == HEALTHY


def test_one_burst_is_one_event_even_across_two_readings():
    port = Port()
    for _ in range(2):
        port.totals["crc_errors"] += 200_000
        port.run(0.1)
    port.run(120)
    assert port.seen == {"healthy"}


@pytest.mark.parametrize(
    ("rates", "cause"),
    [
        ({"crc_errors": FRAMES / 10_000}, "crc"),
        ({"symbol_errors": FRAMES / 10}, "symbols"),
        ({"fec_uncorrected_blocks": FRAMES / 1000}, "fec"),
    ],
)
def test_lesser_damage_is_suspect_and_is_forgotten_after_a_minute(rates, cause):
    port = Port(**rates)
    port.run(600)
    assert port.finding.gist == ("suspect", "rx", cause)
    assert "degraded" not in port.seen
    port.rates |= dict.fromkeys(rates, 0)
    port.run(62)
    assert port.finding == HEALTHY


def test_a_long_trickle_neither_hides_worse_nor_keeps_a_suspicion_alive():
    port = Port(crc_errors=1)
    port.run(3600)
    assert port.seen == {"healthy"}
    port.rates["crc_errors"] = FRAMES / 10_000
    assert port.run(600, until="suspect") < 60
    port.rates["crc_errors"] = 1
    port.run(360)
    assert port.finding == HEALTHY


def test_random_errors_at_the_tolerated_rate_never_move_traffic():
    rng, port = random.Random(5), Port(rx_packets=2000)
    for _ in range(8000):
        gap_ns = port.judge.gap_ns(port.now_ns)
        port.totals["crc_errors"] += rng.random() < 2000 * 1e-4 * gap_ns / SECOND
        port.advance(gap_ns)
        port.read()
    assert port.totals["crc_errors"] > 1000
    assert "degraded" not in port.seen


def test_one_bad_lane_is_named_before_the_loss_would_matter():
    lanes = {"fec_lane_0": 300, "fec_lane_1": 0, "fec_lane_2": 99_700, "fec_lane_3": 0}
    port = Port(crc_errors=20, symbol_errors=20, **lanes)
    assert port.finding.gist == ("suspect", "rx", "fec")
    assert port.finding.evidence[-1] == "lane 2 has 99.7% of 100,000 FEC corrections"


@pytest.mark.parametrize(
    "rates",
    [
        {"fec_corrected_bits": 225, "fec_lane_0": 1, "fec_lane_3": 224, "symbol_errors": 0},
        {"crc_errors": 20, **dict.fromkeys(LANES, 50_000)},
        {"crc_errors": 20, "fec_lane_0": 50_000, "fec_lane_1": 0},
        {"retries": 50_000, "sequence_errors": 50_000, "sequence_naks": 9, "retries_exceeded": 1},
        {"rx_cnps": 10**5, "tx_pauses": 10**5, "rx_pfc_pauses": 10**5, "rx_discards": 10**5},
    ],
    ids=["corrected", "lanes alike", "one lane in all", "a peer's bad link", "congestion"],
)
def test_what_is_no_fault_of_this_link_blames_nothing(rates):
    port = Port(**rates)
    port.run(300)
    assert port.seen == {"healthy"}
    assert port.judge.gap_ns(port.now_ns) == SECOND


def test_frames_that_were_damaged_before_this_link_move_nothing():
    port = Port(crc_errors=FRAMES / 100, fec_corrected_bits=200, symbol_errors=0)
    port.run(60)
    assert port.seen == {"healthy", "suspect"}
    assert "damaged before it" in port.finding.evidence[-1]
    port.rates["symbol_errors"] = FRAMES / 100
    port.run(2)
    assert port.finding.state == "degraded"


@pytest.mark.parametrize("name", ["rx_packets", "crc_errors"])
@pytest.mark.parametrize("value", [0, 7, None], ids=["reset", "wrapped", "unreadable"])
def test_a_counter_that_falls_or_fails_is_unknown_and_never_loss(name, value):
    port = Port()
    port.totals.update(rx_packets=2**32, crc_errors=2**32 - 3)
    port.read(origin="another NIC")
    for _ in range(20):
        port.run(2)
        port.shown = {name: value}
        port.run(1)
        assert port.finding is None
        port.shown = {}
    assert port.seen == {None, "healthy"}


@pytest.mark.parametrize("errors", [0, 5000], ids=["silent", "stuck"])
def test_without_arrivals_nothing_is_vouched_for_or_blamed(errors):
    port = Port()
    port.rates = {"rx_packets": 0, "crc_errors": errors}
    port.run(3)
    assert port.finding is None
    port.run(60)
    assert port.seen == {"healthy", None}


def test_a_few_frames_prove_nothing_and_nor_do_frames_that_are_not_all_counted():
    assert Port(rx_packets=5).finding is None
    port = Port(crc_errors=FRAMES)
    for _ in range(10):
        port.advance(SECOND)
        assert port.read(arrivals=()) is None


def test_flaps_are_suspect_and_the_errors_of_a_fall_are_not_held_against_the_link():
    port = Port(link_downs=0)
    for _ in range(3):
        assert port.finding == HEALTHY
        port.totals.update(link_downs=1, crc_errors=500_000)
        port.run(5)
    assert port.finding.gist == ("suspect", "both", "flapping")
    port.run(600)
    assert port.finding == HEALTHY
    assert "degraded" not in port.seen


def test_old_falls_that_vanish_and_return_are_no_flaps():
    port = Port(link_downs=0)
    port.totals["link_downs"] = 40
    port.read(origin="another NIC")
    for shown in ({}, {"link_downs": 0}, {}, {"link_downs": None}, {}):
        port.shown = shown
        port.run(2)
    assert port.seen == {None, "healthy"}


@settings(max_examples=60)
@given(
    st.lists(
        st.dictionaries(
            st.sampled_from([Meaning.RX_PACKETS, Meaning.CRC_ERRORS, *list(Meaning)[5:12]]),
            st.none() | st.integers(0, 300) | st.integers(0, 2**64),
            min_size=5,
        ),
        max_size=8,
    )
)
def test_any_readings_give_a_verdict_with_evidence_or_none(readings):
    judge = Judge(Settings(), SECOND)
    for number, counts in enumerate(readings):
        finding = judge.observe(number * SECOND, Reading(counts))
        assert finding in (None, HEALTHY) or (finding.state.is_trouble and finding.evidence)
        if None in (counts.get("rx_packets"), counts.get("crc_errors")):
            assert finding is None


def test_the_core_leaves_the_rail_on_this_finding_alone():
    world = World(protect=True, evidence=frozenset([Source.NIC]), marking=False)
    port = Port(crc_errors=FRAMES / 100)
    world.tell(FindingChanged(1, Source.NIC, HEALTHY))
    world.tell(FindingChanged(0, Source.NIC, port.finding))
    assert [rail.health.verdict.state for rail in world.core.rails] == ["degraded", "healthy"]
    assert world.core.own.in_use == (1,)
