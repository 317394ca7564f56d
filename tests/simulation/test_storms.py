"""The real core keeps the invariants, and a core that is broken on purpose does not."""

import os
import shlex
import subprocess
import sys
from dataclasses import replace

import pytest
from click.testing import CliRunner

from railguard.agent.core import audit, paths, peers, rail, restraint
from railguard.agent.core.allowance import Allowance
from railguard.agent.core.health import Health
from railguard.bpf.wire import channel
from railguard.bpf.wire.reports import ReportStore
from railguard.common.units import SECOND
from railguard.switchsim.simulation import scenario
from railguard.switchsim.simulation.__main__ import main
from railguard.switchsim.simulation.cluster import Shape
from railguard.switchsim.simulation.scenario import FailedError, simulate

SMALL = Shape(hosts=2, hosts_per_tor=1, incidents=20)


def test_a_seed_tells_one_story_in_any_process():
    command = "-m railguard.switchsim.simulation --seed 1 --hosts 3 --incidents 4"
    with subprocess.Popen(
        [sys.executable, *command.split()],
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | {"PYTHONHASHSEED": "12345"},
    ) as other:
        digest, _, tally = simulate(1, Shape(hosts=3, incidents=4))
        assert other.communicate()[0].split()[-1] == digest
    assert tally["moves"] > 0


def test_the_invariants_hold_through_storms():
    outcomes = [simulate(seed, replace(SMALL, returns_per_minute=12)) for seed in range(2)]
    assert outcomes[0].digest != outcomes[1].digest
    total = outcomes[0].tally + outcomes[1].tally
    assert all(total[each] for each in ("late", "repeated", "deadlines", "detours", "flares"))


def queue_drops_count_as_loss(patch):
    patch.setattr(audit, "_dropped_tx", lambda *_: False)
    patch.setattr(audit, "_drained", lambda *_: True)


def a_peer_is_blamed_whole(patch):
    real = peers._verdict
    patch.setattr(
        peers,
        "_verdict",
        lambda peer, _, switch: real(
            peer, max(peer.announcement.rails, key=lambda each: each.state.severity), switch
        ),
    )


def evidence_is_ignored(patch):
    patch.setattr(rail.Rail, "_fuse", lambda *_: rail.HEALTHY)


def the_worst_rail_is_chosen(patch):
    patch.setattr(restraint, "best", lambda ranks: paths.best([-rank[0] for rank in ranks]))


def rows_miss_our_own_moves(patch):
    patch.setattr(paths.PathTable, "set_own", lambda *_: [])


def moves_are_unlimited(patch):
    patch.setattr(Allowance, "allows", lambda *_: True)
    patch.setattr(Health, "hold_ns", 0)
    patch.setattr(rail.Rail, "clean_packets", 10**9)


def any_report_is_taken(patch):
    real = ReportStore.offer

    def offer(store, now_ns, report):
        held = store.reports.pop(report.switch, None)
        real(store, now_ns, report)
        return held is None or held.bitmap != report.bitmap

    patch.setattr(ReportStore, "offer", offer)


def any_announcement_is_taken(patch):
    patch.setattr(channel.Channel, "open", lambda self, _, datagram: self._verify(datagram))


BREAKAGES = [
    (queue_drops_count_as_loss, "only a bad link is blamed"),
    (a_peer_is_blamed_whole, "only a bad link is blamed"),
    (evidence_is_ignored, "a bad link is found"),
    (the_worst_rail_is_chosen, "the last working rail is never left"),
    (rows_miss_our_own_moves, "the rows match the core's view"),
    (moves_are_unlimited, "moves respect the rate limit"),
    (any_report_is_taken, "stale messages roll nothing back"),
    (any_announcement_is_taken, "stale messages roll nothing back"),
]


def failures():
    for seed in range(40):
        try:
            simulate(seed, SMALL)
        except FailedError as error:
            yield error


@pytest.mark.parametrize(("breakage", "invariant"), BREAKAGES)
def test_a_broken_core_is_caught(breakage, invariant, monkeypatch):
    monkeypatch.setattr(scenario, "PATIENCE_NS", SECOND // 4)  # a seed that shows nothing ends soon
    breakage(monkeypatch)
    assert invariant in (error.invariant for error in failures())


def test_a_rail_that_never_returns_is_caught(monkeypatch):
    one_dead_link = Shape(hosts=2, incidents=0)
    monkeypatch.setattr(scenario, "PATIENCE_NS", 4 * SECOND)
    simulate(0, one_dead_link)
    monkeypatch.setattr(Health, "hold_ns", 1000 * SECOND)
    with pytest.raises(FailedError, match="all return to direct paths"):
        simulate(0, one_dead_link)


def test_a_failure_names_the_command_that_repeats_it(monkeypatch):
    rows_miss_our_own_moves(monkeypatch)
    message = str(next(failures()))
    again = CliRunner().invoke(main, shlex.split(message.partition(".simulation ")[2]))
    assert again.exit_code == 3
    assert message in again.stderr


@pytest.mark.parametrize("options", ["--rails 17", "--hosts 130 --rails 16 --hosts-per-tor 1"])
def test_a_cluster_beyond_the_limits_is_refused(options):
    assert CliRunner().invoke(main, options.split()).exit_code == 2
