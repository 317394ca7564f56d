"""Operations that can stop when their lanes close, and go on over others."""

import time
from collections.abc import Callable
from typing import NamedTuple

import torch

from railguard.collective.backend import tags
from railguard.collective.backend.lanes import Lanes, Transfer
from railguard.collective.backend.pipeline import Movement, Pipeline
from railguard.collective.backend.reductions import OVERLAY, Reduction
from railguard.collective.backend.staging import Staging
from railguard.collective.backend.work import Work
from railguard.collective.core.protocol import DONE, SPLITS_DISAGREE
from railguard.collective.errors import CollectiveError


class Job:
    def __init__(self, call: str, staging: Staging, work: Work) -> None:
        self.call = call
        self.staging = staging
        self.work = work
        self.offset = 0  # where the next run begins
        self.progress_s = 0.0
        self.timeout_s: float | None = None
        self._furthest = -1

    def run(self, lanes: Lanes) -> None:
        """With the guard held. Raises LanesClosedError or LaneBrokenError."""
        raise NotImplementedError

    def move(self, lanes: Lanes, movement: Movement, tag: int) -> None:
        if self.offset < DONE:
            pipeline = lanes.kept[self] = Pipeline(lanes, movement, tag)
            pipeline.run(self.offset, self._reached)
            self._reached(DONE)

    def _reached(self, offset: int) -> None:
        self.offset = offset
        if offset > self._furthest:  # doing something over is no progress
            self._furthest, self.progress_s = offset, time.monotonic()


class Tally(NamedTuple):
    """A small all-reduce, up the tree and down again. Its part is never written to."""

    tag: int
    part: torch.Tensor
    reduction: Reduction

    def run(self, lanes: Lanes) -> torch.Tensor:
        (parent, children), lane, tag = lanes.branch, lanes.express, self.tag
        parts = [self.part]
        transfers: list[Transfer] = []
        # The last tally's sends have arrived once this one is complete, and no sooner.
        lanes.kept[Tally] = transfers, lanes.kept.get(Tally, (None,))[0]
        for child in children:
            parts.append(torch.empty_like(self.part))
            transfers.append(lanes.receive(lane, child, tag, parts[-1]))
        if children:
            lanes.wait(transfers)
        value = self.reduction.fold(parts, last=parent is None)
        if parent is not None:
            total = torch.empty_like(value)
            answer = lanes.receive(lane, parent, tag, total)
            transfers += answer, lanes.send(lane, parent, tag, value)
            lanes.wait([answer])
            value = total
        for child in children:
            transfers.append(lanes.send(lane, child, tag, value))
        return value


_FENCE = torch.zeros(1, dtype=torch.uint8, device="cpu")
_CANCEL = Reduction(torch.bitwise_xor)


def _expect_zero(total: torch.Tensor) -> None:
    if total.item():
        raise CollectiveError(SPLITS_DISAGREE)


class Collective(Job):
    """A movement and then a fence, or only a tally.

    Either way, no rank finishes one until all have begun it and all data has arrived. So a rank
    that has finished owes the others nothing but its part of that last tally.
    """

    def __init__(
        self,
        call: str,
        staging: Staging,
        work: Work,
        movement: Movement | None = None,
        part: torch.Tensor = _FENCE,
        reduction: Reduction = OVERLAY,
        unpack: Callable[[torch.Tensor], object] | None = None,
    ) -> None:
        super().__init__(call, staging, work)
        self.movement = movement
        self.tally = Tally(tags.collective(call), part, reduction)
        self.checksum = 0
        self._unpack = unpack

    def check_sizes(self, checksum: int) -> None:
        """The ranks' checksums must cancel out. The fence compares them, and so does the leader."""
        self.checksum = checksum
        part = torch.tensor([checksum], device="cpu")
        self.tally, self._unpack = Tally(self.tally.tag, part, _CANCEL), _expect_zero

    def run(self, lanes: Lanes) -> None:
        if self.movement:
            self.move(lanes, self.movement, self.tally.tag)
        total = self.tally.run(lanes)
        if self._unpack:
            self._unpack(total)
