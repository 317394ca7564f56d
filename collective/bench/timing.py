"""Timing an all-reduce. Every rank calls each function here."""

import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.distributed as dist

AllReduce = Callable[[torch.Tensor], object]


class Timing(NamedTuple):
    """Of the slowest rank, for each repeat."""

    seconds: list[float]
    wrong: int  # elements, over all ranks

    @property
    def median_s(self) -> float:
        return statistics.median(self.seconds)


def bus_mbit(size_bytes: int, seconds: float, ranks: int) -> float:
    """As nccl-tests defines it: what each rank must send, and receive, in that time."""
    return 2 * (ranks - 1) / ranks * size_bytes * 8 / seconds / 1e6


def over_ranks(value: float, op: "dist.ReduceOp.RedOpType") -> float:
    tensor = torch.tensor([value], dtype=torch.float64)
    dist.all_reduce(tensor, op)
    return tensor.item()


def measure(all_reduce: AllReduce, size_bytes: int, repeats: int, batch: int = 1) -> Timing | None:
    """None if it failed on any rank. Each repeat is the mean of `batch` calls, back to back."""
    size, length = dist.get_world_size(), max(size_bytes // 4, 1)
    pattern = torch.arange(251.0).repeat(length // 251 + 1)[:length]
    own, expected = pattern + dist.get_rank(), pattern * size + size * (size - 1) // 2
    tensors = [torch.empty_like(own) for _ in range(batch)]
    seconds, wrong = [], 0
    for _ in range(repeats):
        for tensor in tensors:
            tensor.copy_(own)
        dist.barrier()
        began = time.perf_counter()
        try:
            for tensor in tensors:
                all_reduce(tensor)
            took_s = (time.perf_counter() - began) / batch
        except RuntimeError:
            took_s = float("inf")
        seconds.append(over_ranks(took_s, dist.ReduceOp.MAX))
        if seconds[-1] == float("inf"):
            return None
        wrong += sum(
            int(tensor.ne(expected).count_nonzero())
            for tensor in tensors
            if not torch.equal(tensor, expected)
        )
    return Timing(seconds, int(over_ranks(wrong, dist.ReduceOp.SUM)))
