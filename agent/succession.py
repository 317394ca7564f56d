"""Starting the agent again in the same process: for a NIC that changed, or for a new config.

Each config is held in memory. The file may have been edited since, and a renamed NIC is no reason
for that to take effect. The last one that worked is held too, until a new one has started.
"""

import json
import os
import signal
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, NoReturn

from railguard.agent.config import Config, read_config
from railguard.common import systemd
from railguard.common.errors import ConfigError
from railguard.common.files import read_bounded
from railguard.common.keys import read_keys
from railguard.common.system import exit_if_stopped
from railguard.common.tomlfile import MAX_BYTES

_VARIABLE = "RAILGUARD_INHERITED"


class _Legacy(NamedTuple):
    config: int  # a descriptor
    fallback: int | None = None  # likewise
    refused: tuple[tuple[int, str], ...] = ()
    problem: str | None = None
    is_news: bool = False  # a reload has just succeeded or failed


class Succession:
    def __init__(self, path: Path) -> None:
        """Raises ConfigError."""
        self.path = path
        self.is_first = _VARIABLE not in os.environ
        if self.is_first:
            self.config, text = self._read()
            self._legacy = _Legacy(_hold(text))
        else:
            self._legacy = _Legacy(*json.loads(os.environ.pop(_VARIABLE)))
            self._share(False)
            self.config = read_config(Path(f"/proc/self/fd/{self._legacy.config}"))
        self.refused = dict(self._legacy.refused)  # NICs to leave out, by index, and why
        self.problem = self._legacy.problem  # why the last reload failed
        self.follows_a_reload = self._legacy.is_news

    def _read(self) -> tuple[Config, bytes]:
        text = read_bounded(self.path, MAX_BYTES, ConfigError)
        return read_config(self.path, text), text

    def reread(self, attached: Mapping[str, str]) -> bytes | None:
        """The file's text, if that means something new. Raises ConfigError.

        `attached` are the interfaces that have the programs: each as configured, and as it is now.
        """
        config, text = self._read()
        read_keys(config.key_file)
        if config == self.config:
            return None
        kept = {rail.interface for rail in config.rails}
        if dropped := [now for name, now in attached.items() if kept.isdisjoint((name, now))]:
            raise ConfigError(
                f"{self.path} drops {', '.join(dropped)}, whose programs would stay; "
                "stop the agent, and run `railguardd --remove` with the old config first"
            )
        if config.state_dir != self.config.state_dir:
            raise ConfigError(f"{self.path} changes state_dir; stop the agent, and move the folder")
        names = {rail.interface: rail.settings.name for rail in self.config.rails}
        for rail in config.rails:
            name, was = rail.settings.name, names.get(rail.interface)
            if was not in (None, name) and name in names.values():
                raise ConfigError(
                    f"{self.path} gives {rail.interface} the name {name}, and so another NIC's "
                    "verdicts and drain; keep the rails' order, or their names"
                )
        return text

    def settle(self) -> None:
        """This config has started."""
        if self._legacy.fallback is not None:
            os.close(self._legacy.fallback)
        self._legacy = _Legacy(self._legacy.config)

    def start_again(self, refused: dict[int, str] | None = None) -> NoReturn:
        left_out = tuple((refused or {}).items())
        self._hand_over(self._legacy._replace(refused=left_out, problem=self.problem))

    def reload(self, text: bytes) -> NoReturn:
        self._hand_over(_Legacy(_hold(text), self._legacy.config, is_news=True))

    def fall_back(self, problem: str) -> None:
        """Returns only if no new config is on trial."""
        if self._legacy.fallback is not None:
            self._hand_over(_Legacy(self._legacy.fallback, problem=problem, is_news=True))

    def _share(self, inheritable: bool) -> None:
        for descriptor in (self._legacy.config, self._legacy.fallback):
            if descriptor is not None:
                os.set_inheritable(descriptor, inheritable)

    def _hand_over(self, legacy: _Legacy) -> NoReturn:
        exit_if_stopped()
        self._legacy = legacy
        self._share(True)
        systemd.notify("RELOADING=1", "WATCHDOG=1")
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))  # starting is heavy
        hold_hangups()
        os.execve(sys.executable, sys.orig_argv, os.environ | {_VARIABLE: json.dumps(legacy)})


def hold_hangups() -> None:
    """A SIGHUP then waits, across an exec too, until an agent can take it."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])


def _hold(text: bytes) -> int:
    descriptor = os.memfd_create("railguard-config")
    with os.fdopen(descriptor, "wb", closefd=False) as copy:
        copy.write(text)
    return descriptor
