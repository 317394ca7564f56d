"""The leader's shell on rank 0: its sockets and its clock. It shares that rank's event loop."""

import asyncio
import time
from collections.abc import Sequence
from typing import Any

from railguard.collective.backend.control import Switchboard
from railguard.collective.backend.rendezvous import LOCALHOST, Invitation
from railguard.collective.core.leader import Leader
from railguard.collective.core.protocol import Topic, poll_interval_s
from railguard.collective.core.view import Card

GATHER_S = 0.002  # one fault is reported by many ranks
BUSY_TICK_S = 0.02
BUSY_FOR_S = 1.0


class Chair:
    def __init__(self, global_ranks: Sequence[int], timeout_s: float) -> None:
        self._size = len(global_ranks)
        self._leader = Leader(global_ranks, timeout_s)
        self._board = Switchboard(self._hear, self._hung_up)
        self._idle_tick_s = poll_interval_s(timeout_s) / 4
        self._news_s = 0.0
        self._timer: asyncio.TimerHandle | None = None
        self._closed = False

    async def open(self, card: Card) -> Invitation:
        addresses = [*filter(None, [card.management]), *card.addresses.values(), LOCALHOST]
        return Invitation(card, *self._board.listen(addresses, self._size))

    async def close(self, farewell: str) -> None:
        self._decide()  # rank 0's own failure may be the last thing heard
        self._closed = True
        self._board.say(Topic.LEFT, farewell)
        await self._board.close()

    def _hear(self, rank: int, topic: Topic, value: Any) -> None:
        self._leader.hear(rank, topic, value)
        self._on_news()

    def _hung_up(self, rank: int) -> None:
        self._leader.hung_up(time.monotonic(), rank)
        self._on_news()

    def _on_news(self) -> None:
        self._news_s = time.monotonic()
        self._decide_in(GATHER_S)

    def _decide_in(self, seconds: float) -> None:
        loop = asyncio.get_running_loop()
        if self._timer is None or self._timer.when() > loop.time() + seconds:
            if self._timer:
                self._timer.cancel()
            self._timer = loop.call_later(seconds, self._decide)

    def _decide(self) -> None:
        if self._closed:
            return
        self._timer, now_s = None, time.monotonic()
        for topic, value in self._leader.decide(now_s):
            self._board.say(topic, value)
        self._decide_in(BUSY_TICK_S if now_s - self._news_s < BUSY_FOR_S else self._idle_tick_s)
