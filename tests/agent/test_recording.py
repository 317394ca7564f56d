import gzip
import json
import os
import threading
from dataclasses import dataclass
from typing import NamedTuple, get_args

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from railguard.agent.core import evidence as seen
from railguard.agent.core import losses
from railguard.agent.recording import file, recorder
from railguard.agent.recording.codec import codec_for
from railguard.agent.recording.recorder import Recorder, RecordingConfig
from railguard.agent.recording.steps import CORE_ARGUMENTS
from railguard.bpf.structs import TX
from railguard.cli.replay import replay
from railguard.common.errors import RailguardError
from support import world as worlds


def record(path, story, max_bytes=1 << 20):
    """The whole story happens before the writer starts, as if the disk had hung."""
    taker = Recorder(RecordingConfig(path, max_bytes), "h0", "1.0", print)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(worlds, "Core", taker.make_core)
        world = worlds.running()
    story(world)
    writer = threading.Thread(target=taker.record_forever)
    writer.start()
    taker.finish()
    writer.join()
    return world


def two_faults(world):
    world.hear(1)
    world.links[0].loss[TX] = 0.01
    world.run(0.4)
    world.report(1, tx_bad=2, down=2)
    world.run(0.3)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    path = tmp_path_factory.mktemp("recording") / "evidence.gz"
    return path, record(path, two_faults)


def run(path, *options):
    result = CliRunner().invoke(replay, [str(path), *options])
    if isinstance(result.exception, RailguardError):
        raise result.exception
    return result


def verdicts(result):
    events = map(json.loads, result.stdout.splitlines())
    keys = "rail", "state", "direction", "cause"
    return [tuple(each[key] for key in keys) for each in events if each["event"] == "verdict"]


def rewritten(path, target, old, new):
    text = gzip.decompress(path.read_bytes())
    assert old in text
    target.write_bytes(gzip.compress(text.replace(old, new), compresslevel=1))
    return target


@pytest.mark.parametrize("hint", [*get_args(seen.Evidence), *CORE_ARGUMENTS.values()], ids=str)
def test_every_input_of_the_core_has_a_codec(hint):
    codec_for(hint)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.one_of(*map(st.from_type, get_args(seen.Evidence))))
def test_evidence_comes_back_as_it_was(evidence):
    codec = codec_for(seen.Evidence)
    back = codec.decode(json.loads(file.line(codec.encode(evidence))))
    assert repr(back) == repr(evidence)


def test_fields_may_come_and_go_between_releases():
    class Old(NamedTuple):
        gone: int
        kept: str

    @dataclass
    class New:
        kept: str
        added: bool = True

    assert codec_for(New).decode(codec_for(Old).encode(Old(1, "x"))) == New("x")


def test_a_replay_gives_the_same_verdicts(recorded):
    path, world = recorded
    result = run(path, "--json")
    assert result.exit_code == 0
    assert verdicts(result) == world.verdicts()
    assert {each[0] for each in world.verdicts()} == {"rail0", "h1/rail1"}
    assert "h0  rail0 is degraded (tx, loss): tx lost" in run(path).stdout


def test_a_core_that_decides_otherwise_is_found_out(recorded, monkeypatch):
    monkeypatch.setattr(losses, "DEGRADED_EVENTS", 20)
    result = run(recorded[0])
    assert result.exit_code == 3
    assert "recorded: rail0 is degraded" in result.stderr


def test_a_file_cut_short_replays_as_far_as_it_goes(recorded, tmp_path):
    path, world = recorded
    (tmp_path / "cut").write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    result = run(tmp_path / "cut", "--json")
    assert (result.exit_code, verdicts(result)[0]) == (0, world.verdicts()[0])
    assert "was killed" in result.stderr


def test_a_recording_ends_at_its_limit(tmp_path):
    record(tmp_path / "small", two_faults, max_bytes=12_000)
    assert (tmp_path / "small").stat().st_size <= 12_000
    result = run(tmp_path / "small")
    assert result.exit_code == 0
    assert "reached recording.max_mib" in result.stderr


def test_a_disk_that_hangs_ends_the_recording_and_not_detection(tmp_path, monkeypatch):
    monkeypatch.setattr(recorder, "MAX_BACKLOG", 100)
    assert record(tmp_path / "late", two_faults).state() == "degraded"
    assert "replayed 100 steps; the recording ends because the disk fell" in (
        run(tmp_path / "late").stderr
    )


def test_a_full_disk_is_a_warning(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(28, os.strerror(28))

    warnings = []
    taker = Recorder(RecordingConfig(tmp_path / "full", 1 << 20), "h0", "1.0", warnings.append)
    monkeypatch.setattr(worlds, "Core", taker.make_core)
    worlds.World()
    monkeypatch.setattr(os, "write", refuse)
    taker.record_forever()
    assert "No space left" in warnings[0]


def test_nonces_are_not_written(tmp_path):
    def story(world):
        counts = world.links[0].counts()
        echo = worlds.Echo(b"a secret", 0, 0, 0, counts.packets)
        world.tell(seen.EchoArrived(0, 1, world.now_ns, echo, counts))

    record(tmp_path / "nonce", story)
    assert b"a secret".hex().encode() not in gzip.decompress((tmp_path / "nonce").read_bytes())
    assert (tmp_path / "nonce").stat().st_mode & 0o077 == 0


def test_the_last_run_is_kept_and_no_other_file_is_replaced(tmp_path):
    path = tmp_path / "evidence"
    record(path, lambda _: None)
    first = path.read_bytes()
    record(path, lambda _: None)
    assert (tmp_path / "evidence.1").read_bytes() == first
    path.write_text("precious")
    for unusable, complaint in ((path, "not a recording"), (tmp_path / "no/dir", "No such file")):
        with pytest.raises(RailguardError, match=complaint):
            record(unusable, lambda _: None)
    assert path.read_text() == "precious"


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        (b'"version":1', b'"version":2', "format version 2"),
        (b'"Tick"', b'"Tock"', "knows no 'Tock'"),
        (b'"protect":true', b'"protect":"yes"', "the header.*expected bool"),
        (b'{"rail":1,', b'{"rail":9,', "step .*IndexError"),
        (b'{"ns"', b"{ns", "damaged"),
    ],
)
def test_a_recording_that_makes_no_sense_is_refused(recorded, tmp_path, old, new, complaint):
    with pytest.raises(RailguardError, match=complaint):
        run(rewritten(recorded[0], tmp_path / "odd", old, new))


def test_damaged_foreign_and_huge_files_are_refused(recorded, tmp_path, monkeypatch):
    whole = recorded[0].read_bytes()
    for data, complaint in (
        (whole[:5000] + bytes([whole[5000] ^ 1]) + whole[5001:], "damaged"),
        (whole[:200], "ends inside its header"),
        (b"", "not a recording"),
        (gzip.compress(b"{}"), "not a recording"),
    ):
        (tmp_path / "bad").write_bytes(data)
        with pytest.raises(RailguardError, match=complaint):
            run(tmp_path / "bad")
    for path, complaint in ((tmp_path, "not a recording"), (tmp_path / "none", "cannot read")):
        with pytest.raises(RailguardError, match=complaint):
            run(path)
    (tmp_path / "bad").write_bytes(whole)
    os.truncate(tmp_path / "bad", (file.MAX_MIB << 20) + 1)
    with pytest.raises(RailguardError, match="larger than"):
        run(tmp_path / "bad")
    monkeypatch.setattr(file, "MAX_MEMBER_BYTES", 10_000)
    with pytest.raises(RailguardError, match="unpacks to over"):
        run(recorded[0])
