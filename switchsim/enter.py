"""Becoming a process of a lab host: `python -m railguard.switchsim.enter LAB HOST COMMAND...`."""

import os
import signal
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from railguard.agent.client import SOCKET_VARIABLE
from railguard.switchsim import namespaces
from railguard.switchsim.layout import NAME_VARIABLE, Layout


def search_path() -> str:
    return os.pathsep.join([os.environ.get("PATH", os.defpath), sysconfig.get_path("scripts")])


def enter(layout: Layout, host: str) -> None:
    """For good. The process must have one thread."""
    namespaces.switch_to(namespaces.NETNS_DIR / layout.netns(host))
    nics = layout.file(host, "nics")
    emulated = (path for path in nics.rglob("*") if path.is_file())
    namespaces.remount_sysfs({"/sys/class/net" / path.relative_to(nics): path for path in emulated})
    os.environ |= {
        NAME_VARIABLE: layout.name,
        SOCKET_VARIABLE: str(layout.file(host, "agent.sock")),
        "RAILGUARD_CONFIG": str(layout.file(host, "agent.toml")),
        "PATH": search_path(),
    }


def exec_on_host(layout: Layout, host: str, command: Sequence[str]) -> NoReturn:
    """Raises OSError if the command cannot be started."""
    enter(layout, host)
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execvp(command[0], list(command))


def command_on_host(layout: Layout, host: str, command: Sequence[str | Path]) -> list[str]:
    return [sys.executable, "-P", "-m", __spec__.name, layout.name, host, *map(str, command)]


if __name__ == "__main__":
    exec_on_host(Layout(sys.argv[1]), sys.argv[2], sys.argv[3:])
