"""Rank 0's decisions for its group: when to re-plan, where to resume, and whom to blame.

A rank is never given up for being slow. It is dead if its connection closed and it then kept
silent; anything else ends only with the timeout of an operation.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce
from operator import xor
from typing import Any

from railguard.collective.cluster import Host, Rail
from railguard.collective.core.protocol import (
    GRACE_S,
    SPLITS_DISAGREE,
    Notice,
    Topic,
    departure,
    poll_interval_s,
)
from railguard.collective.core.view import Card, View
from railguard.collective.errors import listing, no_rail_left
from railguard.collective.plan import Plan
from railguard.collective.planner import plan

LOOPBACK = "loopback"
REBUILD_GAP_S = 0.1
LEAVING_POLL_S = 0.02


class Leader:
    """`hear` and `hung_up` only take note. `decide` acts, so news that comes together is one."""

    def __init__(self, global_ranks: Sequence[int], timeout_s: float) -> None:
        self._global_ranks = global_ranks
        self._size = len(global_ranks)
        self._interval_s = poll_interval_s(timeout_s)
        self._said: dict[Topic, dict[int, Any]] = {topic: {} for topic in Topic}
        self._view: View | None = None
        self._hosts: list[Host] | None = None  # None when it is out of date
        self._hang_ups: dict[int, float] = {}
        self._failed = False
        self._epoch = 0
        self._epoch_s = float("-inf")
        self._basis: object = None  # what the epoch's plan rests on
        self._going = False
        self._poll = 0
        self._poll_s = float("-inf")
        self._poll_open = False

    def hear(self, rank: int, topic: Topic, value: Any) -> None:
        self._hang_ups.pop(rank, None)
        if topic == Topic.CARD:
            value, self._hosts = Card.from_json(value), None
            if self._view:
                self._view.update(rank, value)
        self._said[topic][rank] = value

    def hung_up(self, now_s: float, rank: int) -> None:
        self._hang_ups.setdefault(rank, now_s)

    def decide(self, now_s: float) -> list[Notice]:
        if self._failed:
            return []
        cards = self._said[Topic.CARD]
        if self._view is None and len(cards) == self._size:
            self._view = View([cards[rank] for rank in range(self._size)])
        if failure := self._failure(now_s):
            self._failed = True
            return [(Topic.FAILURE, failure)]
        return [*self._replan(now_s), *self._resume(), *self._take_poll(now_s)]

    def _name(self, rank: int) -> str:
        card = self._said[Topic.CARD].get(rank)
        return f"rank {self._global_ranks[rank]}" + (f" ({card.host})" if card else "")

    def _names(self, ranks: Iterable[int]) -> str:
        return listing(map(self._name, ranks))

    def _current(self, topic: Topic, field: str, number: int) -> dict[int, Any]:
        return {rank: said for rank, said in self._said[topic].items() if said[field] == number}

    def _gone(self, now_s: float) -> list[int]:
        """The dead come first: those who left may have done so because of them."""
        left = self._said[Topic.LEFT]
        dead = (rank for rank, since_s in self._hang_ups.items() if now_s - since_s >= GRACE_S)
        return [*(rank for rank in dead if rank not in left), *left]

    def _failure(self, now_s: float) -> str | None:
        if told := self._said[Topic.FAILURE]:
            return str(next(iter(told.values())))
        answers = self._current(Topic.ANSWER, "poll", self._poll)
        calls: dict[int, tuple[int, str]] = {}
        for rank, answer in sorted(answers.items()):
            if call := answer["call"]:
                other, theirs = calls.setdefault(answer["finished"], (rank, call))
                if theirs != call:
                    return (
                        f"the ranks disagree on collective {answer['finished'] + 1}: "
                        f"{self._name(other)} called {theirs}, and {self._name(rank)} {call}"
                    )
        together = len(calls) == 1 and sum(bool(each["call"]) for each in answers.values())
        if together == self._size and reduce(xor, (each["checksum"] for each in answers.values())):
            return SPLITS_DISAGREE
        if gone := self._gone(now_s):
            stalled = any(
                self._said[Topic.NEED].get(rank) == "stalled" for rank, _ in calls.values()
            )
            if stalled or not self._going or self._current(Topic.BROKEN, "epoch", self._epoch):
                return departure(self._name(gone[0]), self._said[Topic.LEFT].get(gone[0]))
        return None

    def _replan(self, now_s: float) -> list[Notice]:
        if self._view is None or self._gone(now_s):
            return []
        broken = self._current(Topic.BROKEN, "epoch", self._epoch)
        if self._hosts is not None and not (broken and now_s - self._epoch_s >= REBUILD_GAP_S):
            return []
        self._hosts = hosts = self._view.hosts()
        if len(hosts) == 1:
            hosts = [replace(hosts[0], rails=(Rail(LOOPBACK),))]
        if not all(host.usable for host in hosts):
            self._basis = None  # connections that waited out a long cut are slow to wake
            return []
        basis = [[(rail.name, rail.speed_mbit) for rail in host.usable] for host in hosts]
        detour = self._view.must_detour and not set.intersection(
            *({rail.name for rail in host.usable} for host in hosts)
        )
        if (basis, detour) == self._basis and not broken:
            return []
        self._epoch, self._epoch_s = self._epoch + 1, now_s
        self._basis, self._going = (basis, detour), False
        chosen = plan(hosts)
        epoch = {"number": self._epoch, "host_of": self._view.host_of, "detour": detour}
        return [
            (Topic.EPOCH, epoch | {"plan": chosen.as_json(), "summary": _summary(hosts, chosen)})
        ]

    def _resume(self) -> list[Notice]:
        ready = self._current(Topic.READY, "epoch", self._epoch)
        if self._going or len(ready) < self._size:
            return []
        self._going = True
        go = {
            "epoch": self._epoch,
            "position": min(tuple(each["position"]) for each in ready.values()),
            "keys": {key: value for each in ready.values() for key, value in each["keys"].items()},
            "under_way": any(each["under_way"] for each in ready.values()),
            "received": [ready[rank]["received"] for rank in range(self._size)],
        }
        return [(Topic.GO, go)]

    def _take_poll(self, now_s: float) -> list[Notice]:
        """Each poll carries what the last one found."""
        left = self._said[Topic.LEFT]
        needs = {need for rank, need in self._said[Topic.NEED].items() if rank not in left}
        doubted = [since_s for rank, since_s in self._hang_ups.items() if rank not in left]
        unasked = any(since_s > self._poll_s for since_s in doubted)
        if not any(needs) and not unasked:
            self._poll_open = False
            return []
        answers = self._current(Topic.ANSWER, "poll", self._poll)
        gone = set(self._gone(now_s))
        silent = [rank for rank in range(self._size) if rank not in answers and rank not in gone]
        wait_s = LEAVING_POLL_S if "leaving" in needs and not silent else self._interval_s
        if self._poll_open and not unasked and now_s - self._poll_s < wait_s:
            return []
        poll: dict[str, Any] = {"number": self._poll + 1, "holdup": None, "alarm": False}
        if self._poll_open and not unasked:
            stranded = self._stranded(silent)
            poll["alarm"] = stranded is not None
            poll["holdup"] = stranded or self._holdup(answers, silent, sorted(gone))
            if answers and not silent and all(each["connected"] for each in answers.values()):
                poll["finished"] = min(answer["finished"] for answer in answers.values())
                poll["owing"] = sorted({to for each in answers.values() for to in each["sending"]})
        self._poll, self._poll_s, self._poll_open = self._poll + 1, now_s, True
        return [(Topic.POLL, poll)]

    def _stranded(self, silent: list[int]) -> str | None:
        hosts = self._view.hosts(silent) if self._view else []
        names = [host.name for host in hosts if not host.usable]
        return no_rail_left(names) if names and len(hosts) > 1 else None

    def _holdup(self, answers: dict[int, Any], silent: list[int], gone: list[int]) -> str | None:
        if self._view is None:
            absent = (rank for rank in range(self._size) if rank not in self._said[Topic.CARD])
            return f"{self._names(absent)} did not join"
        if silent:
            return f"there is no answer from {self._names(silent)}"
        if gone:
            return departure(self._name(gone[0]), self._said[Topic.LEFT].get(gone[0]))
        if unconnected := [rank for rank, each in sorted(answers.items()) if not each["connected"]]:
            reasons = (said["reason"] for said in self._said[Topic.BROKEN].values())
            return f"{self._names(unconnected)} cannot connect: {next(reasons, 'no reply')}"
        waiting = [answer["finished"] for answer in answers.values() if answer["call"]]
        late = [
            rank
            for rank, answer in sorted(answers.items())
            if waiting and not answer["call"] and answer["finished"] <= min(waiting)
        ]
        return f"{self._names(late)} did not call it" if late else None


def _summary(hosts: list[Host], chosen: Plan) -> str:
    unwell = listing(
        f"{host.name}/{rail.name} {rail.state}"
        for host in hosts
        for rail in host.rails
        if rail.state.is_trouble
    )
    text = f"with {unwell or 'no fault'}"
    if chosen.predicted_mbit and chosen.fault_free_mbit:
        text += f", for {chosen.predicted_mbit / chosen.fault_free_mbit:.0%} of fault-free speed"
    return text
