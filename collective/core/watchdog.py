"""One rank's patience: when to ask what holds it up, and when to give up and say why."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from railguard.collective.core.protocol import GRACE_S, departure, poll_interval_s
from railguard.collective.core.view import Card
from railguard.collective.errors import no_rail_left
from railguard.common.verdict import State


class Waiting(NamedTuple):
    what: str
    since_s: float  # when it last made progress
    collective: bool = True
    timeout_s: float | None = None  # in place of the group's


class Watchdog:
    def __init__(self, leader_rank: int, timeout_s: float) -> None:
        self.leader: Card | None = None  # once it is known
        self._leader_rank = leader_rank
        self._timeout_s = timeout_s
        self._interval_s = poll_interval_s(timeout_s)
        self._poll: Mapping[str, Any] = {}
        self._heard_s = float("-inf")
        self._hung_up_s: float | None = None
        self._farewell: str | None = None

    @property
    def has_heard(self) -> bool:
        return self._heard_s > float("-inf")

    @property
    def _leader_name(self) -> str:
        return f"rank {self._leader_rank}" + (f" ({self.leader.host})" if self.leader else "")

    def on_word(self, now_s: float) -> None:
        self._heard_s, self._hung_up_s = now_s, None

    def on_poll(self, poll: Mapping[str, Any]) -> None:
        self._poll = poll

    def on_hang_up(self, now_s: float) -> None:
        if self._hung_up_s is None:
            self._hung_up_s = now_s

    def on_leader_left(self, farewell: str) -> None:
        self._farewell = farewell

    def leader_is_gone(self, now_s: float) -> bool:
        hung_up_s = self._hung_up_s
        dead = hung_up_s is not None and now_s - hung_up_s >= GRACE_S
        return dead or self._farewell is not None

    def is_stalled(self, now_s: float, waiting: Waiting | None) -> bool:
        return waiting is not None and now_s - waiting.since_s >= 2 * self._interval_s

    @property
    def doubts_leader(self) -> bool:
        return self._hung_up_s is not None

    def may_leave(self, now_s: float, rank: int, finished: int, since_poll: int) -> bool:
        """Once no rank can need this one to repeat anything."""
        poll = self._poll
        if poll.get("finished") is None or poll["number"] <= since_poll:
            return self.leader_is_gone(now_s)
        return self.leader_is_gone(now_s) or (
            poll["finished"] >= finished and rank not in poll["owing"]
        )

    def failure(
        self, now_s: float, waiting: Waiting | None, card: Card, cut_off: bool
    ) -> str | None:
        """`cut_off`: this rank has no lanes that work, which only the leader can mend."""
        needs_leader = waiting and waiting.collective and self.is_stalled(now_s, waiting)
        if self.leader_is_gone(now_s) and (cut_off or needs_leader):
            return departure(self._leader_name, self._farewell)
        timeout_s = (waiting and waiting.timeout_s) or self._timeout_s
        # A little early, so that the other ranks hear of it within their timeouts too.
        if waiting and now_s - waiting.since_s >= timeout_s - poll_interval_s(timeout_s):
            cause = self.holdup(now_s, card) or (
                "no rank is known to be at fault"
                if waiting.collective
                else "the other rank has not finished a call to match"
            )
            return f"{waiting.what} timed out after {timeout_s:g} s: {cause}"
        return None

    def holdup(self, now_s: float, card: Card) -> str | None:
        if self.leader_is_gone(now_s):
            return departure(self._leader_name, self._farewell)
        if now_s - self._heard_s < 3 * self._interval_s:
            return self._poll.get("holdup")
        if all(rail.state == State.DOWN for rail in card.rails):
            return no_rail_left([card.host])
        leader = self.leader
        if leader and all(
            card.hearsay.get(f"{leader.host}/{rail}") == State.DOWN for rail in leader.addresses
        ):
            return no_rail_left([leader.host])
        return f"there is no answer from {self._leader_name}"
