"""The soak, for 15 seconds. Its memory figures need the full length."""

import subprocess
import sys

import results


def test_no_stress_is_taken_for_a_link_fault_and_a_real_one_still_is(tmp_path, monkeypatch):
    monkeypatch.setenv(results.FOLDER_VARIABLE, str(tmp_path))
    command = [sys.executable, results.ROOT / "benchmarks/soak.py", "--minutes", "0.25"]
    assert subprocess.run(command, timeout=300).returncode in (0, results.MISSED)
    raw = results.load(tmp_path / "soak.json").raw
    assert [stress for stress, count in raw["fired"].items() if not count] == []
    assert raw["errors"] == []
    assert raw["seen"]["verdicts of degraded or down"] == raw["seen"]["failovers"] == 0
    assert raw["seen"]["marked packets"] > 0
    assert raw["caught_ms"] is not None
