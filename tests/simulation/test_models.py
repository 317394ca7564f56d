import math
import random

import pytest

from railguard.agent.core.settings import Settings
from railguard.common.units import MILLISECOND
from railguard.switchsim.simulation import odds, scale
from railguard.switchsim.simulation.link import binomial


def test_binomial_has_the_right_mean_and_spread():
    rng = random.Random(0)
    draws = [binomial(rng, 10, 0.3) for _ in range(5000)]
    assert sum(draws) / 5000 == pytest.approx(3, rel=0.03)
    assert draws.count(0) / 5000 == pytest.approx(0.7**10, rel=0.25)


@pytest.mark.parametrize("test", [odds.host_test(Settings()), odds.switch_test()])
@pytest.mark.parametrize(("rate", "burst"), [(2.5e-4, 1), (8e-6, 100)])
def test_the_bound_is_above_the_real_tests_alarms_and_not_far(test, rate, burst):
    bound = 20_000 * odds.alarms_a_burst(test, rate, burst, 2000)
    assert bound / 50 < odds.count_alarms(test, rate, burst, 2000, 20_000, seed=0) < bound


def test_the_probers_formula_matches_the_prober():
    expected = 3000 * odds.deaths_a_round(Settings(), 0.6)
    deaths = odds.count_deaths(Settings(), 0.6, 3000, seed=0)
    assert abs(deaths - expected) < 4 * math.sqrt(expected)


@pytest.mark.parametrize("burst", [1, 10, 100])
def test_the_defaults_keep_the_budget_until_the_loss_breaks_it(burst):
    load = odds.Load(8, 12e6)
    assert odds.false_verdicts_a_year(Settings(), load, 1e-7, burst) < odds.BUDGET
    assert 1e-7 < odds.breaking_loss(Settings(), load, burst) < 1e-4


def test_what_a_host_receives_follows_the_faults_and_not_the_fabric():
    small, large = scale.Size(4096, spines=2), scale.Size(32_768, spines=2)
    quiet = scale.report_bytes_a_second(small, 0)
    assert scale.report_bytes_a_second(large, 0) == pytest.approx(quiet, rel=0.05)
    assert scale.report_bytes_a_second(large, 50) > 5 * quiet


def test_every_host_is_told_of_a_fault_though_messages_are_lost():
    size = scale.Size(4096)
    ports_ns = scale.Spread(size, seed=0).fault(loss=0.05)
    assert max(scale.by_host(size, ports_ns, rails=4)) < 15 * MILLISECOND
