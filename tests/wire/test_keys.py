import signal
import threading
from queue import SimpleQueue

import pytest

from railguard.common import keys
from railguard.common.errors import ConfigError
from railguard.common.keys import KeyFile, write_keys

OLD, NEW = {1: b"o" * 32}, {2: b"n" * 32}


@pytest.fixture
def path(tmp_path):
    write_keys(tmp_path / "keys.toml", OLD)
    return tmp_path / "keys.toml"


def test_a_file_is_read_again_only_when_it_has_changed(path):
    file, used = KeyFile(path), []
    file.check(used.append)
    write_keys(path, NEW | OLD)
    file.check(used.append)
    file.check(used.append)
    assert [list(each.items()) for each in used] == [[*NEW.items(), *OLD.items()]]


def test_a_swapped_link_is_followed(path):
    link, other, used = path.with_name("link"), path.with_name("other"), []
    link.symlink_to(path)
    write_keys(other, NEW)
    file = KeyFile(link)
    link.unlink()
    link.symlink_to(other)
    file.check(used.append)
    assert used == [NEW]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.unlink(), "No such file"),
        (lambda path: path.write_text(""), "keys: missing"),
        (lambda path: path.write_text("[[keys"), "not valid TOML"),
        (lambda path: (write_keys(path, NEW), path.chmod(0o644)), "chmod 600"),
    ],
)
def test_a_bad_file_stops_a_start_and_changes_nothing_later(path, damage, cause):
    file, used = KeyFile(path), []
    damage(path)
    with pytest.raises(ConfigError, match=cause):
        KeyFile(path)
    file.check(used.append)
    assert (used, file.keys) == ([], OLD)
    assert cause in file.problem
    write_keys(path, NEW)
    file.check(used.append)
    assert (used, file.problem) == ([NEW], None)


def test_a_hangup_reads_the_file_without_waiting_for_a_change(path, monkeypatch):
    monkeypatch.setattr(keys, "CHECK_INTERVAL_S", None)
    file, used = KeyFile(path), SimpleQueue()
    before = signal.getsignal(signal.SIGHUP)
    file.reload_on_hangup()
    try:
        threading.Thread(target=file.watch_forever, args=(used.put,), daemon=True).start()
        signal.raise_signal(signal.SIGHUP)
        assert used.get(timeout=20) == OLD
    finally:
        signal.signal(signal.SIGHUP, before)
