"""One epoch's connections: a Gloo group for each lane of its plan."""

import threading
import time
from collections.abc import Callable, Mapping
from datetime import timedelta
from functools import partial
from typing import Any

import torch

from railguard.collective.backend import gloo, threads
from railguard.collective.core.roster import Roster
from railguard.collective.core.schedule import Scheduler
from railguard.collective.plan import Plan

Transfer = Any  # Gloo's work; it must be kept until it is complete or its lane is closed


class LanesClosedError(Exception):
    """The epoch is over. What was under way goes on in the next."""


class LaneBrokenError(Exception):
    """A connection failed."""


class Lanes:
    """A thread holds `guard` for as long as it works on tensors, and lets go only to wait.

    So once `close` has returned, neither Gloo nor any such thread will touch a tensor again.
    """

    def __init__(self, epoch: int, plan: Plan, roster: Roster, rank: int, timeout_s: float) -> None:
        self.epoch = epoch
        self.plan = plan
        self.express = len(plan.lanes)
        self.scheduler = Scheduler(roster, plan, rank)
        self.branch = roster.branch(rank)
        self.guard = threading.Lock()
        self.closed = False
        self.kept: dict[object, Any] = {}  # what must live until the lanes close, by owner
        self._rank = rank
        self._timeout_s = timeout_s
        self._timeout = timedelta(seconds=timeout_s)
        self._layout = (*plan.lanes, plan.express)
        self._places: list[dict[int, int]] = []  # each rank's number within each lane's group
        for lane in self._layout:
            members = (each for each, host in enumerate(roster.host_of) if lane.rails[host])
            self._places.append({each: place for place, each in enumerate(members)})
        self._host = roster.host_of[rank]
        self._own = [
            lane for lane, places in enumerate(self._places) if rank in places and len(places) > 1
        ]
        self._groups: dict[int, gloo.Group] = {}
        self._offers: dict[int, dict[str, bytes]] = {}
        self._keys: Mapping[str, str] = {}
        self._introduced = threading.Event()

    def connect(self, address: Callable[[str, bool], str], changed: Callable[[str], None]) -> None:
        """Returns at once. `changed` hears of each step, and is given the reason if one fails.

        `address` gives this host's, from a rail and whether the lane crosses between rails.
        """
        for number in self._own:
            lane = self._layout[number]
            own = address(lane.rails[self._host] or "", lane.crosses)
            threads.run(partial(self._connect, number, own, changed))

    def _connect(self, lane: int, address: str, changed: Callable[[str], None]) -> None:
        def trade(own: dict[str, bytes]) -> dict[str, bytes]:
            self._offers[lane] = own
            changed("")
            self._introduced.wait()
            if self.closed:
                raise LanesClosedError
            prefix = f"{lane}/"
            return {
                key.removeprefix(prefix): bytes.fromhex(value)
                for key, value in self._keys.items()
                if key.startswith(prefix)
            }

        places, store = self._places[lane], gloo.Rendezvous(trade)
        try:
            group = gloo.connect(address, store, places[self._rank], len(places))
        except (RuntimeError, LanesClosedError) as error:
            changed(f"{self._layout[lane].name} at {address}: {gloo.reason(error)}")
            return
        with self.guard:
            if self.closed:
                gloo.close(group)
            else:
                self._groups[lane] = group
        changed("")

    @property
    def offer(self) -> dict[str, str] | None:
        """What the other ranks need in order to connect to this one, once it is known."""
        if len(self._offers) < len(self._own):
            return None
        return {
            f"{lane}/{key}": value.hex()
            for lane, own in self._offers.items()
            for key, value in own.items()
        }

    def introduce(self, offers: Mapping[str, str]) -> None:
        self._keys = offers
        self._introduced.set()

    @property
    def connected(self) -> bool:
        return self._introduced.is_set() and len(self._groups) == len(self._own)

    def close(self) -> None:
        with self.guard:
            self.closed = True
            self._introduced.set()
            for group in self._groups.values():
                gloo.close(group)
            self._groups.clear()
            self.kept.clear()

    def send(self, lane: int, rank: int, tag: int, tensor: torch.Tensor) -> Transfer:
        try:
            return self._groups[lane].send([tensor], self._places[lane][rank], tag)
        except RuntimeError as error:
            raise LaneBrokenError(gloo.reason(error)) from error

    def receive(self, lane: int, rank: int | None, tag: int, tensor: torch.Tensor) -> Transfer:
        try:
            if rank is None:
                return self._groups[lane].recv_anysource([tensor], tag)
            return self._groups[lane].recv([tensor], self._places[lane][rank], tag)
        except RuntimeError as error:
            raise LaneBrokenError(gloo.reason(error)) from error

    def wait(self, transfers: list[Transfer]) -> None:
        """Blocks without the guard. A timeout is only a last resort: the watchdog comes sooner."""
        me = threading.get_ident()
        self.guard.release()
        try:
            for transfer in reversed(transfers):  # the last is likely the latest: one wake-up
                threads.waking_s[me] = time.monotonic() + self._timeout_s
                transfer.wait(self._timeout)
        except RuntimeError as error:
            raise LaneBrokenError(gloo.reason(error)) from error
        finally:
            threads.waking_s.pop(me, None)
            self.guard.acquire()
        if self.closed:
            raise LanesClosedError
