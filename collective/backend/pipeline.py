"""Carrying out a schedule: several rounds in flight, each at its own stage.

Sends are never waited for. The caller keeps them until it has heard that they arrived.
"""

from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import count, islice
from typing import NamedTuple

import torch

from railguard.collective.backend import tags
from railguard.collective.backend.lanes import Lanes, Transfer
from railguard.collective.backend.original import Original
from railguard.collective.backend.reductions import OVERLAY, Reduction
from railguard.collective.core.schedule import Hop, Round, Shape, Stage, Task

# Gloo sends nothing until the receiver says that it is ready, and that word queues behind the
# receiver's own data. So receives are posted this many rounds before the first send.
AHEAD = 4


@dataclass(frozen=True)
class Movement:
    """Tensors are flat and on the CPU. No output overlaps an input, so any round can be redone."""

    shape: Shape
    inputs: Mapping[int, torch.Tensor]
    outputs: Mapping[int, torch.Tensor]
    reduction: Reduction = OVERLAY
    original: Original | None = None  # stands for input 0, where that is output 0 too


class _Posted(NamedTuple):
    task: Task
    buffers: list[torch.Tensor | None]  # by source; None for one on this rank
    transfers: list[Transfer]


class _Flight(NamedTuple):
    stop: int
    stages: list[list[_Posted]]


class Pipeline:
    def __init__(self, lanes: Lanes, movement: Movement, tag: int) -> None:
        self._lanes = lanes
        self._movement = movement
        self._inputs = movement.inputs
        self._tag = tag
        self._sent: list[Transfer] = []
        self._flights: dict[int, _Flight] = {}
        self._to_self: deque[torch.Tensor] = deque()

    def run(self, start: int, reached: Callable[[int], None]) -> None:
        """From element `start`. `reached` hears how far this rank's outputs are complete."""
        scheduler, flights = self._lanes.scheduler, self._flights
        rounds = enumerate(scheduler.rounds(self._movement.shape, start))
        flights.update((number, self._post(each)) for number, each in islice(rounds, AHEAD))
        for step in count():
            if not flights:
                return
            flights.update((number, self._post(each)) for number, each in islice(rounds, 1))
            for stage, lag in enumerate(scheduler.lags):
                if flight := flights.get(step - lag):
                    for posted in flight.stages[stage]:
                        self._do(posted)
            if flight := flights.pop(step - scheduler.lags[-1], None):
                reached(flight.stop)

    def _post(self, work: Round) -> _Flight:
        if original := self._movement.original:
            self._inputs = {0: original.save(work.stop)}
        stages: list[list[_Posted]] = [[] for _ in Stage]
        for task in work.tasks:
            posted = _Posted(task, [], [])
            for hop in task.sources:
                buffer = self._landing(task) if hop and hop.fragments else None
                posted.buffers.append(buffer)
                if hop and buffer is not None:
                    posted.transfers.extend(self._start(self._lanes.receive, task, hop, buffer))
            stages[task.stage].append(posted)
        return _Flight(work.stop, stages)

    def _whole(self, task: Task) -> torch.Tensor:
        """The input or output that a task's piece is of. They agree in length and dtype."""
        movement, piece = self._movement, task.piece
        if task.keeps:
            return movement.outputs[piece.output]
        return self._inputs[piece.input]

    def _landing(self, task: Task) -> torch.Tensor:
        """A value that needs no more work goes straight to its place."""
        whole, piece = self._whole(task), task.piece
        if task.keeps and len(task.sources) == 1:
            return whole[piece.start : piece.stop]
        return torch.empty(piece.stop - piece.start, dtype=whole.dtype, device="cpu")

    def _start(
        self, begin: Callable[..., Transfer], task: Task, hop: Hop, tensor: torch.Tensor
    ) -> list[Transfer]:
        tag = tags.of_stage(self._tag, hop.stage, self._whole(task).numel())
        if len(hop.fragments) == 1:
            return [begin(hop.fragments[0].lane, hop.rank, tag, tensor)]
        return [
            begin(lane, hop.rank, tag, tensor[start:stop]) for lane, start, stop in hop.fragments
        ]

    def _do(self, posted: _Posted) -> None:
        task, buffers, transfers = posted
        movement, piece = self._movement, task.piece
        if transfers:
            self._lanes.wait(transfers)
        parts = []
        for hop, buffer in zip(task.sources, buffers, strict=True):
            if hop is None:
                parts.append(self._inputs[piece.input][piece.start : piece.stop])
            else:
                parts.append(self._to_self.popleft() if buffer is None else buffer)
        value = movement.reduction.fold(parts, last=task.stage == Stage.OWN)
        if task.keeps and (len(parts) > 1 or value is not buffers[0]):
            movement.outputs[piece.output][piece.start : piece.stop] = value
        for hop in task.sends:
            if hop.fragments:
                self._sent += self._start(self._lanes.send, task, hop, value)
            else:
                self._to_self.append(value)
