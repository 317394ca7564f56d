"""Dividing messages among lanes. Both ends work it out alike, so nothing need be said."""

import math
from collections.abc import Callable
from typing import NamedTuple


class Fragment(NamedTuple):
    lane: int
    start: int  # in elements of the message
    stop: int


class Striper:
    """Each lane earns its part of every message, and fragments go to the lane that is owed most."""

    def __init__(
        self,
        rank: int,
        split: Callable[[int], list[tuple[int, float]]],
        least_length: int,
        most_fragments: int,
    ) -> None:
        self.settling = False  # in the last round: cut wherever that pays each lane its due
        self._rank = rank
        self._split = split
        self._least_length = least_length
        self._most_fragments = most_fragments
        self._owed: dict[tuple[int, int, int], dict[int, float]] = {}

    def cut(self, sender: int, receiver: int, stage: int, length: int) -> tuple[Fragment, ...]:
        if sender == receiver:
            return ()
        parts = self._split(receiver if sender == self._rank else sender)
        if len(parts) == 1:
            return (Fragment(parts[0][0], 0, length),)
        owed = self._owed.get((sender, receiver, stage))
        if owed is None:
            # Ties go to the first, so that different pairs begin on different lanes.
            turn = (sender + receiver + stage) % len(parts)
            lanes = [lane for lane, _ in parts[turn:] + parts[:turn]]
            owed = self._owed[sender, receiver, stage] = dict.fromkeys(lanes, 0.0)
        for lane, part in parts:
            owed[lane] += part * length
        count = min(max(length // self._least_length, 1), len(parts), self._most_fragments)
        fragments, start = [], 0
        while start < length:
            lane = max(owed, key=owed.__getitem__)
            size = max(owed[lane], self._least_length / 2) if self.settling else length / count
            stop = start + math.ceil(size)
            stop = length if length - stop < self._least_length // 4 else stop
            owed[lane] -= stop - start
            fragments.append(Fragment(lane, start, stop))
            start = stop
        return tuple(fragments)
