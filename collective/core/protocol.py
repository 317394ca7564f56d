"""What the ranks of a group tell their leader, rank 0, and what it tells them all.

Each topic holds a state, not an event: a newer value replaces an older, which may never arrive.

    rank                                 leader
    card: my rails have changed   -->
                                  <--    epoch: stop, and build these lanes
    ready: how far I had come     -->
                                  <--    go: resume where the slowest stopped

docs/collectives.md describes the rest.
"""

from enum import StrEnum
from typing import Any, NamedTuple

VERSION = 1
LEADER = 0
DONE = 1 << 62  # the offset of an operation whose data has all been moved
GRACE_S = 1.0  # for a rank whose connection closed to show that it lives
SPLITS_DISAGREE = "the ranks disagree on all_to_all's sizes: one sends what another does not expect"


class Topic(StrEnum):
    CARD = "card"
    EPOCH = "epoch"
    READY = "ready"
    GO = "go"
    BROKEN = "broken"  # a lane of this epoch failed
    NEED = "need"  # polls are wanted: `stalled`, `leaving` or null
    POLL = "poll"
    ANSWER = "answer"
    FAILURE = "failure"
    LEFT = "left"  # with the failure of another group that made it leave, or ""


class Position(NamedTuple):
    finished: int  # collectives
    offset: int  # elements of the next


Notice = tuple[Topic, Any]


def poll_interval_s(timeout_s: float) -> float:
    return min(timeout_s / 10, 1.0)


def departure(rank: str, farewell: str | None) -> str:
    """`farewell` is None for a rank that went without one."""
    if farewell is None:
        return f"{rank} has died"
    return f"{rank} has left the group" + (f" after an error: {farewell}" if farewell else "")
