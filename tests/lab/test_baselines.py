"""The benchmark's trials, on real BIRD and real agents."""

from dataclasses import replace

import pytest
from trials import bird, contenders, plans, runner

from railguard.common.errors import RailguardError, UnsupportedHostError

RATE = 2000
# Long enough for a busy machine.
CUTS = [replace(plan, seconds=0.4) for plan in plans.hard(6, 1)]


@pytest.fixture
def needs_bird():
    try:
        bird.program()
    except UnsupportedHostError as error:
        pytest.skip(str(error))


def trials_of(contender, todo):
    series = runner.Series("test")
    runner.run(contender, series, todo, RATE)
    assert len(series.trials) == len(todo), series.errors
    return series.trials


@pytest.mark.usefixtures("needs_bird")
def test_bfd_moves_a_stream_off_a_cut_link_at_either_end():
    with contenders.baseline(contenders.BFD_SLOW, hosts=2) as contender:
        trials = trials_of(contender, CUTS)
    assert all(trial.recovered for trial in trials)
    assert all(trial.lost and trial.sessions_lost for trial in trials if trial.kind == "blackhole")


@pytest.mark.usefixtures("needs_bird")
def test_carrier_alone_misses_a_silent_cut():
    with contenders.baseline(contenders.CARRIER, hosts=2) as contender:
        trials = trials_of(contender, CUTS[:4])
    assert [trial.recovered for trial in trials] == [True, True, False, False]


def test_an_error_keeps_the_trials_before_it(monkeypatch):
    def refuse(_rail):
        raise RailguardError("no way back")

    with contenders.railguard(contenders.QUICK_RETURN, hosts=2) as contender:
        [first] = trials_of(contender, CUTS[-1:])
        monkeypatch.setattr(contender, "recover", refuse)
        series = runner.Series("test")
        runner.run(contender, series, CUTS, RATE)
    assert (first.recovered, first.state, first.right_rail) == (True, "down", True)
    assert (series.errors[0], len(series.trials)) == ("no way back", 1)
