"""One rank's part in its group: joining, changing epochs, failing and leaving.

It runs on an event loop in a thread of its own, so a rank answers its leader and serves ranks that
are behind while its program is busy with something else.
"""

import asyncio
import concurrent.futures
import contextlib
import logging
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import torch.distributed as dist

from railguard.collective.backend.chair import Chair
from railguard.collective.backend.control import Switchboard
from railguard.collective.backend.engine import Engine
from railguard.collective.backend.host import monitor
from railguard.collective.backend.lanes import Lanes
from railguard.collective.backend.rendezvous import (
    LOCALHOST,
    Invitation,
    management_address,
    own_address,
)
from railguard.collective.core.protocol import LEADER, Position, Topic, poll_interval_s
from railguard.collective.core.roster import Roster
from railguard.collective.core.schedule import small_bytes
from railguard.collective.core.view import Card
from railguard.collective.core.watchdog import Waiting, Watchdog
from railguard.collective.errors import CollectiveError
from railguard.collective.plan import Plan

log = logging.getLogger(__name__)

LINGER_S = 10.0  # the longest that a leaving rank waits for others to catch up
REFETCH_S = 0.25
CONNECT_TIMEOUT_S = 20.0

_used_secrets: set[str] = set()
_failures: list[str] = []  # of this process's groups; the first is why it leaves the others


def _farewell() -> str:
    return _failures[0] if _failures else ""


class Member:
    def __init__(
        self, store: dist.Store, rank: int, global_ranks: Sequence[int], timeout_s: float
    ) -> None:
        """Blocks until this rank is connected to all the others. Raises CollectiveError."""
        self.plan: Plan  # once it has joined
        self.small_bytes = 0
        self.engine = Engine(
            rank, partial(self._soon, self._broken), partial(self._soon, self._blame)
        )
        self._rank = rank
        self._name = f"rank {global_ranks[rank]}"
        self._timeout_s = timeout_s
        self._joining: Waiting | None = Waiting("joining the group", time.monotonic())
        self._monitor = monitor(own_address(store))
        first = self._monitor.card
        self._card = replace(first, management=management_address(store, first))
        self._lanes: Lanes | None = None
        self._ready: dict[str, Any] | None = None  # until it has been said
        self._go: dict[str, Any] | None = None  # until it has been obeyed
        self._summary = ""
        self._cut_off = True
        self._need: str | None = None
        self._poll = 0
        self._holdup: str | None = None
        self._leaving: tuple[float, int] | None = None  # its deadline, and the poll before
        self._over = False
        self._joined: concurrent.futures.Future[None] = concurrent.futures.Future()
        self._loop = asyncio.new_event_loop()
        self._wake = asyncio.Event()
        self._board = Switchboard(self._hear, self._hung_up)
        self._chair = Chair(global_ranks, timeout_s) if rank == LEADER else None

        self._watchdog = Watchdog(global_ranks[LEADER], timeout_s)
        self._thread = threading.Thread(target=self._run, name="railguard-control", daemon=True)
        self._thread.start()
        try:
            self._join(store, global_ranks[LEADER])
        except BaseException:
            self.abort()
            raise

    def _join(self, store: dist.Store, leader: int) -> None:
        """The store blocks, so it is used on the caller's thread."""
        own = None
        if self._chair:
            own = asyncio.run_coroutine_threadsafe(
                self._chair.open(self._card), self._loop
            ).result()
            own.post(store)
        while not self._joined.done():
            if not self._watchdog.has_heard:
                invitation = own or Invitation.fetch(store, leader, self._timeout_s)
                if invitation.secret not in _used_secrets:
                    _used_secrets.add(invitation.secret)
                    self._soon(self._dial, invitation)
            concurrent.futures.wait([self._joined], REFETCH_S)
        self._joined.result()

    def _dial(self, invitation: Invitation) -> None:
        self._watchdog.leader = invitation.card
        self._board.drop_calls()
        for address, port, source in invitation.ways(self._card):
            self._board.dial(address, port, source, invitation.secret, self._rank)

    def leave(self) -> None:
        """Blocks until no other rank needs this one, for LINGER_S at most."""
        self._soon(self._begin_leaving)
        self._thread.join()

    def abort(self, wait: bool = True) -> None:
        self._soon(self._blame, "the group was aborted")
        if wait:
            self._thread.join()

    def _soon(self, call: Callable[..., None], *arguments: Any) -> None:
        """From any thread."""
        with contextlib.suppress(RuntimeError):  # the loop has ended
            self._loop.call_soon_threadsafe(call, *arguments)

    def _run(self) -> None:
        self._loop.set_exception_handler(self._on_bug)
        try:
            self._loop.run_until_complete(self._serve())
        finally:
            self._end(f"{self._name} has stopped; see its log")
            self._loop.close()

    def _on_bug(self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        log.error("%s: %s", self._name, context["message"], exc_info=context.get("exception"))
        self._blame(f"{context['message']}: {context.get('exception')!r}")

    async def _serve(self) -> None:
        tick_s = poll_interval_s(self._timeout_s) / 4
        with self._monitor.subscription(partial(self._soon, self._on_card)):
            while not self._over:
                self._wake.clear()
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._wake.wait(), tick_s)
                self._check(time.monotonic())
        await self._board.close()
        if self._chair:
            await self._chair.close(_farewell())

    def _check(self, now_s: float) -> None:
        if self._over:
            return
        watchdog, waiting = self._watchdog, self._joining or self.engine.waiting
        if self._leaving:
            deadline_s, poll = self._leaving
            finished = self.engine.standing["finished"]
            if now_s > deadline_s or watchdog.may_leave(now_s, self._rank, finished, poll):
                self._board.say(Topic.LEFT, _farewell())
                self._end("the group has been destroyed")
                return
        if failure := watchdog.failure(now_s, waiting, self._card, self._cut_off):
            self._fail(failure)
            return
        stalled = watchdog.is_stalled(now_s, waiting)
        need = "leaving" if self._leaving else "stalled" if stalled else None
        if (need := need or ("doubt" if watchdog.doubts_leader else None)) != self._need:
            self._need = need
            self._board.say(Topic.NEED, need)

    def _on_card(self, card: Card) -> None:
        """A host's identity is as it was when it joined, even if its agent comes later."""
        known = self._card
        if card.addresses.keys() != known.addresses.keys():
            card = replace(known, watched=False)
        self._card = replace(
            card, host=known.host, addresses=known.addresses, management=known.management
        )
        self._board.say(Topic.CARD, asdict(self._card))

    def _hung_up(self, _: int) -> None:
        self._watchdog.on_hang_up(time.monotonic())
        self._wake.set()

    def _hear(self, _: int, topic: Topic, value: Any) -> None:
        if self._over:
            return
        self._watchdog.on_word(time.monotonic())
        self._wake.set()
        match topic:
            case Topic.EPOCH:
                self._begin_epoch(value)
            case Topic.GO if self._lanes and value["epoch"] == self._lanes.epoch:
                self._go = value
                self._lanes.introduce(value["keys"])
                self._advance(self._lanes, "")
                patience_s = min(CONNECT_TIMEOUT_S, self._timeout_s / 3)
                self._loop.call_later(patience_s, self._check_connected, value["epoch"])
            case Topic.POLL:
                self._on_poll(value)
            case Topic.FAILURE:
                self._fail(value)
            case Topic.LEFT:
                self._watchdog.on_leader_left(value)

    def _on_poll(self, poll: dict[str, Any]) -> None:
        self._poll = poll["number"]
        self._watchdog.on_poll(poll)
        self._board.say(Topic.ANSWER, {"poll": self._poll, **self.engine.standing})
        if poll["alarm"] and poll["holdup"] != self._holdup and self._chair:
            log.warning("railguard: %s; waiting up to %g s", poll["holdup"], self._timeout_s)
        self._holdup = poll["holdup"]

    def _begin_epoch(self, epoch: dict[str, Any]) -> None:
        if self._lanes:
            self._lanes.close()
        position, received = self.engine.halt()
        plan, number = Plan.from_json(epoch["plan"]), epoch["number"]
        self._lanes = lanes = Lanes(
            number, plan, Roster(epoch["host_of"]), self._rank, self._timeout_s
        )
        self._ready = {"epoch": number, "position": position, "received": received}
        self._ready["under_way"] = self.engine.standing["call"] is not None
        self._go, self._cut_off, self._summary = None, True, epoch["summary"]

        def address(rail: str, crosses: bool) -> str:
            if crosses and epoch["detour"] and self._card.management:
                return self._card.management
            return LOCALHOST if len(plan.hosts) == 1 else self._card.addresses[rail]

        lanes.connect(address, partial(self._soon, self._advance, lanes))
        self._advance(lanes, "")

    def _advance(self, lanes: Lanes, problem: str) -> None:
        if lanes.closed:
            return
        if problem:
            self._broken(lanes, problem)
        elif self._ready and (keys := lanes.offer) is not None:
            self._board.say(Topic.READY, self._ready | {"keys": keys})
            self._ready = None
        elif self._go and lanes.connected:
            slowest = Position(*self._go["position"])
            self.plan, under_way = lanes.plan, self._go["under_way"]
            self.engine.resume(lanes, slowest, self._go["received"])
            self._go, self._cut_off = None, False
            if self._joining:
                self._joining, self.small_bytes = None, small_bytes(lanes.plan)
                self._joined.set_result(None)
            elif self._chair:
                log.warning(
                    "railguard: re-planned %s collective %d, %s",
                    "during" if under_way else "before",
                    slowest.finished + 1,
                    self._summary,
                )

    def _check_connected(self, epoch: int) -> None:
        if self._lanes and self._lanes.epoch == epoch and not self._lanes.connected:
            self._broken(self._lanes, "a rank does not answer on one of its rails")

    def _broken(self, lanes: Lanes, reason: str) -> None:
        if not lanes.closed:
            log.info("%s: a lane of epoch %d broke: %s", self._name, lanes.epoch, reason)
            self._cut_off = True
            self._board.say(Topic.BROKEN, {"epoch": lanes.epoch, "reason": reason})
            self._wake.set()

    def _begin_leaving(self) -> None:
        if not self._leaving:
            self._leaving = time.monotonic() + min(LINGER_S, self._timeout_s), self._poll + 1
            self._wake.set()

    def _blame(self, reason: str) -> None:
        self._fail(f"{self._name} ({self._card.host}) failed: {reason}")

    def _fail(self, reason: str) -> None:
        if not self._over:
            self._board.say(Topic.FAILURE, reason)
            if not _failures:
                _failures.append(reason)
            self._end(reason)

    def _end(self, reason: str) -> None:
        self._over = True
        self._wake.set()
        if self._lanes:
            self._lanes.close()
        self.engine.fail(reason)
        if not self._joined.done():
            self._joined.set_exception(CollectiveError(reason))
