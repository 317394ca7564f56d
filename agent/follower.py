"""The thread that follows NICs as they are renamed, reset, removed and added.

The agent bears a loss as it is. For anything new it starts itself again, which moves no traffic,
so that no part of it has to cope with its interface changing underneath.
"""

import contextlib
import logging
import select
import time
from collections.abc import Callable, Mapping, Sequence

from pyroute2 import NetlinkError

from railguard.agent.config import RailConfig
from railguard.agent.host.links import read_links
from railguard.agent.host.nics import ABSENT, Found, find_nics, what_is_new
from railguard.common import netlink

log = logging.getLogger(__name__)

CALM_S = 0.5  # udev and the network manager rename, address and route a NIC in steps
RECHECK_S = 30.0


class NicsChangedError(Exception):
    """Ends the agent, for the next to take over at once."""


class Follower:
    def __init__(
        self,
        rails: Sequence[RailConfig],
        found: Found,
        refused: Mapping[int, str],
        mend_hooks: Callable[[], list[str]],
        may_restart: Callable[[], bool],
    ) -> None:
        self.problems = list(found.problems.values())
        self._rails = rails
        self._nics = dict(found.nics)
        self._refused = refused
        self._mend_hooks = mend_hooks
        self._may_restart = may_restart
        self._changes = netlink.InterfaceChanges()
        self._news: list[str] = []
        for problem in self.problems:
            log.warning("%s", problem)

    def follow_forever(self) -> None:
        while True:
            time.sleep(CALM_S)
            self._take(self._changes.read())
            wait_s = CALM_S
            with contextlib.suppress(NetlinkError, OSError):
                self._look()
                wait_s = CALM_S if self._news else RECHECK_S
            deadline = time.monotonic() + wait_s
            while (left_s := deadline - time.monotonic()) > 0:
                select.select([self._changes.socket], [], [], left_s)
                if self._take(self._changes.read()):
                    break

    def _take(self, changes: Mapping[int, bool] | None) -> bool:
        """Whether they may concern a rail. On a host with containers, most do not."""
        if changes is None:
            return True
        ours = {nic.ifindex for nic in self._nics.values()}
        for name, nic in self._nics.items():
            ours.update(member.ifindex for member in (nic.bond.members if nic.bond else ()))
            if changes.get(nic.ifindex):  # it may be back by now, and our sockets are not on it
                self._nics[name] = nic.as_absent()
        awaited = ABSENT in ours or len(self._nics) < len(self._rails)
        return bool(changes) and (awaited or not ours.isdisjoint(changes))

    def _look(self) -> None:
        found = find_nics(self._rails, read_links(self._refused), self._nics)
        news = [
            f"{name}: {text}"
            for name, nic in found.nics.items()
            if (text := what_is_new(self._nics.get(name), nic))
        ]
        if news and news == self._news and self._may_restart():
            raise NicsChangedError("; ".join(news))
        self._news = news
        problems = [*found.problems.values(), *([] if news else self._mend_hooks())]
        for problem in problems:
            if problem not in self.problems:
                log.warning("%s", problem)
        self.problems = problems
