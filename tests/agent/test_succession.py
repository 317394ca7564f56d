"""In a process of its own, since starting again replaces it."""

import subprocess
import sys

import pytest

SCRIPT = """
import pathlib, signal, sys
from railguard.agent.succession import Succession
from railguard.common.system import stop_signal

succession = Succession(pathlib.Path(sys.argv[1]))
if succession.is_first:
    stop = stop_signal()
    for name in sys.argv[2:]:
        signal.raise_signal(signal.Signals[name])
    succession.start_again()
print("started again")
"""


@pytest.mark.parametrize(
    ("signals", "printed"), [((), "started again\n"), (["SIGTERM"], ""), (["SIGINT"], "")]
)
def test_an_agent_that_is_stopped_as_it_starts_again_ends(tmp_path, signals, printed):
    config = tmp_path / "agent.toml"
    config.write_text('[[rails]]\ninterface = "eth0"\n')
    command = [sys.executable, "-c", SCRIPT, config, *signals]
    assert subprocess.check_output(command, text=True) == printed
