"""Each collective as a job: a tally if it is small, and otherwise a movement.

A small one of any kind is an all-reduce. Where data is only moved, each rank fills in its own
bytes among zeros.
"""

import functools
import hashlib
from collections.abc import Mapping, Sequence
from operator import xor

import torch

from railguard.collective.backend.jobs import Collective
from railguard.collective.backend.original import Original, Spare
from railguard.collective.backend.pipeline import Movement
from railguard.collective.backend.reductions import OVERLAY, reduction
from railguard.collective.backend.staging import Staging
from railguard.collective.backend.work import Work
from railguard.collective.core.schedule import Kind, Shape

Tensor = torch.Tensor
Tensors = Sequence[Tensor]
ByRank = Mapping[int, Tensor]


class Operations:
    """Bad arguments raise ValueError or UnsupportedError, before anything is sent."""

    def __init__(self, rank: int, size: int, small_bytes: int) -> None:
        self._rank = rank
        self._size = size
        self._small_bytes = small_bytes
        self._spare = Spare()

    def barrier(self) -> Collective:
        return Collective("barrier()", Staging(), Work([]))

    def all_reduce(self, tensor: Tensor, op: str) -> Collective:
        call = f"all_reduce({_sort(tensor)}, {op})"
        return self._reduce(call, Kind.ALL_REDUCE, tensor, op, self._rank)

    def reduce(self, tensor: Tensor, op: str, root: int) -> Collective:
        call = f"reduce({_sort(tensor)}, {op}, to {self._check_rank(root)})"
        return self._reduce(call, Kind.REDUCE, tensor, op, root)

    def _reduce(self, call: str, kind: Kind, tensor: Tensor, op: str, root: int) -> Collective:
        how, staging, work = reduction(op, tensor.dtype, self._size), Staging(), Work([tensor])
        small = self._is_small(tensor.numel() * tensor.itemsize)
        part = staging.input(tensor, private=small)
        outputs = {0: staging.output(tensor)} if root == self._rank else {}
        if small:
            unpack = outputs[0].copy_ if outputs else None
            return Collective(call, staging, work, None, part, how, unpack)
        shape = Shape(kind, part.itemsize, part.numel(), root)
        original = Original(part, self._spare) if _overlaps(part, [*outputs.values()]) else None
        return Collective(call, staging, work, Movement(shape, {0: part}, outputs, how, original))

    def reduce_scatter(self, output: Tensor, inputs: Tensors, op: str) -> Collective:
        self._check_parts("reduce_scatter", inputs, output)
        call = f"reduce_scatter({_sort(output)}, {op})"
        how, staging, work = reduction(op, output.dtype, self._size), Staging(), Work([output])
        parts = [staging.input(each, _overlaps(each, [output])) for each in inputs]
        target = staging.output(output)
        if self._is_small(target.nbytes * self._size):
            mine = slice(self._rank * target.numel(), (self._rank + 1) * target.numel())
            staging.wait()
            return Collective(
                call,
                staging,
                work,
                None,
                torch.cat(parts),
                how,
                lambda total: target.copy_(total[mine]),
            )
        shape = Shape(Kind.REDUCE_SCATTER, target.itemsize, target.numel())
        movement = Movement(shape, dict(enumerate(parts)), {0: target}, how)
        return Collective(call, staging, work, movement)

    def broadcast(self, tensor: Tensor, root: int) -> Collective:
        call = f"broadcast({_sort(tensor)}, from {self._check_rank(root)})"
        inputs, outputs = ({0: tensor}, {}) if root == self._rank else ({}, {0: tensor})
        shape = Shape(Kind.BROADCAST, 1, tensor.nbytes, root)
        if self._is_small(tensor.nbytes):
            return _overlay(call, [tensor], 1, tensor.nbytes, inputs, outputs)
        return _move(call, [tensor], shape, inputs, outputs)

    def all_gather(self, outputs: Tensors, tensor: Tensor, result: Tensors) -> Collective:
        self._check_parts("all_gather", outputs, tensor)
        call, targets = f"all_gather({_sort(tensor)})", dict(enumerate(outputs))
        if self._is_small(tensor.nbytes * self._size):
            return _overlay(call, result, self._size, tensor.nbytes, {self._rank: tensor}, targets)
        return _move(call, result, Shape(Kind.ALL_GATHER, 1, tensor.nbytes), {0: tensor}, targets)

    def gather(self, outputs: Tensors, tensor: Tensor, root: int) -> Collective:
        call = f"gather({_sort(tensor)}, to {self._check_rank(root)})"
        if root == self._rank:
            self._check_parts("gather", outputs, tensor)
        targets = dict(enumerate(outputs))
        if self._is_small(tensor.nbytes * self._size):
            return _overlay(call, outputs, self._size, tensor.nbytes, {self._rank: tensor}, targets)
        return _exchange(call, outputs, {root: tensor}, targets)

    def scatter(self, tensor: Tensor, inputs: Tensors, root: int) -> Collective:
        call = f"scatter({_sort(tensor)}, from {self._check_rank(root)})"
        if root == self._rank:
            self._check_parts("scatter", inputs, tensor)
        sources = dict(enumerate(inputs))
        if self._is_small(tensor.nbytes * self._size):
            return _overlay(
                call, [tensor], self._size, tensor.nbytes, sources, {self._rank: tensor}
            )
        return _exchange(call, [tensor], sources, {root: tensor})

    def all_to_all(self, outputs: Tensors, inputs: Tensors, result: Tensors) -> Collective:
        """No rank knows the others' sizes, so this one is never small."""
        if not len(outputs) == len(inputs) == self._size:
            raise ValueError(
                f"all_to_all needs {self._size} inputs and outputs, "
                f"not {len(inputs)} and {len(outputs)}"
            )
        sent, kept = inputs[self._rank], outputs[self._rank]
        if sent.nbytes != kept.nbytes:
            raise ValueError(f"all_to_all sends itself {_sort(sent)}, with room for {_sort(kept)}")
        call = f"all_to_all({_dtype(sent)})"
        job = _exchange(call, result, dict(enumerate(inputs)), dict(enumerate(outputs)))
        ends = [(self._rank, rank, each.nbytes) for rank, each in enumerate(inputs)]
        ends += [(rank, self._rank, each.nbytes) for rank, each in enumerate(outputs)]
        job.check_sizes(functools.reduce(xor, map(_fingerprint, ends)))
        return job

    def _is_small(self, size_bytes: int) -> bool:
        return 0 < size_bytes <= self._small_bytes

    def _check_rank(self, rank: int) -> int:
        if not 0 <= rank < self._size:
            raise ValueError(f"this group has ranks 0 to {self._size - 1}, and no rank {rank}")
        return rank

    def _check_parts(self, name: str, parts: Tensors, like: Tensor) -> None:
        if len(parts) != self._size or any(_sort(part) != _sort(like) for part in parts):
            found = ", ".join(dict.fromkeys(map(_sort, parts))) or "nothing"
            raise ValueError(
                f"{name} needs {self._size} tensors of {_sort(like)}, not {len(parts)} of {found}"
            )


def _fingerprint(end: tuple[int, int, int]) -> int:
    return int.from_bytes(hashlib.blake2s(repr(end).encode(), digest_size=7).digest())


def _dtype(tensor: Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def _sort(tensor: Tensor) -> str:
    return f"{tensor.numel()} {_dtype(tensor)}"


def _storage(tensor: Tensor) -> int | None:
    return tensor.untyped_storage().data_ptr() if tensor.layout == torch.strided else None


def _overlaps(tensor: Tensor, others: Tensors) -> bool:
    return _storage(tensor) in map(_storage, others)


def _as_bytes(staging: Staging, inputs: ByRank, outputs: ByRank) -> tuple[ByRank, ByRank]:
    written = set(map(_storage, outputs.values()))
    return (
        {
            key: staging.input(each, _storage(each) in written).view(torch.uint8)
            for key, each in inputs.items()
        },
        {key: staging.output(each).view(torch.uint8) for key, each in outputs.items()},
    )


def _move(call: str, result: Tensors, shape: Shape, inputs: ByRank, outputs: ByRank) -> Collective:
    staging = Staging()
    movement = Movement(shape, *_as_bytes(staging, inputs, outputs))
    return Collective(call, staging, Work(list(result)), movement)


def _exchange(call: str, result: Tensors, inputs: ByRank, outputs: ByRank) -> Collective:
    sends, receives = (
        {rank: each.nbytes for rank, each in side.items()} for side in (inputs, outputs)
    )
    return _move(
        call, result, Shape(Kind.EXCHANGE, 1, sends=sends, receives=receives), inputs, outputs
    )


def _overlay(
    call: str, result: Tensors, rows: int, width: int, inputs: ByRank, outputs: ByRank
) -> Collective:
    """Inputs and outputs are by row."""
    staging = Staging()
    sources, targets = _as_bytes(staging, inputs, outputs)
    staging.wait()
    part = torch.zeros((rows, width), dtype=torch.uint8, device="cpu")
    for row, source in sources.items():
        part[row] = source

    def unpack(total: Tensor) -> None:
        for row, target in targets.items():
            target.copy_(total[row])

    return Collective(call, staging, Work(list(result)), None, part, OVERLAY, unpack)
