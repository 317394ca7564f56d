from railguard.agent.core.health import FLAPPING_RELAPSES, UNTESTED, Health, History
from railguard.agent.core.settings import Settings
from railguard.common.verdict import Cause, Direction, State, Verdict

DOWN = Verdict(State.DOWN, Direction.BOTH, Cause.SILENCE)


def lose_sight_and_find_again(health):
    health.update(0, UNTESTED, tested=False)
    health.update(1, DOWN, tested=False)


def test_restarts_during_one_fault_do_not_pass_for_flapping():
    history = History(DOWN, strikes=1)
    for _ in range(FLAPPING_RELAPSES):
        health = Health(Settings(), history)
        lose_sight_and_find_again(health)
        history = health.history
    assert history == History(DOWN, strikes=1)
    for _ in range(FLAPPING_RELAPSES):
        lose_sight_and_find_again(health)
    assert health.history.strikes == 2
