"""The all-reduces that a benchmark sets side by side. Every rank calls each function here."""

import os
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import partial

import torch
import torch.distributed as dist

from railguard.collective.backend.host import interface_with, monitor
from railguard.collective.bench.timing import AllReduce, over_ranks

GLOO_TIMEOUT_S = 10.0  # for any one of its messages, which are 1 MiB at most
RING_STRANDS = 4  # rings that run side by side, so that no link waits between steps
RING_STRAND_BYTES = 1 << 18


def rail_count() -> int:
    return int(over_ranks(len(_addresses()), dist.ReduceOp.MIN))


def _addresses() -> list[str]:
    return list(monitor("127.0.0.1").card.addresses.values())


def stock_gloo(rails: int) -> AllReduce | None:
    """Gloo's own all-reduce, with an equal part of the tensor on each of the first `rails` rails.

    None if it cannot connect.
    """
    groups = [_stock_group(address) for address in _addresses()[:rails]]
    if not over_ranks(None not in groups, dist.ReduceOp.MIN):
        return None
    if rails == 1:
        return partial(dist.all_reduce, group=groups[0])

    def striped(tensor: torch.Tensor) -> None:
        parts = zip(tensor.tensor_split(rails), groups, strict=True)
        for work in [dist.all_reduce(part, group=group, async_op=True) for part, group in parts]:
            work.wait()

    return striped


def _stock_group(address: str) -> dist.ProcessGroup | None:
    """The variable is the only way to give a stock group its NIC."""
    before = os.environ.get("GLOO_SOCKET_IFNAME")
    os.environ["GLOO_SOCKET_IFNAME"] = interface_with(address)
    try:
        group: dist.ProcessGroup = dist.new_group(
            backend="gloo", timeout=timedelta(seconds=GLOO_TIMEOUT_S)
        )
        return group
    except RuntimeError:
        return None
    finally:
        del os.environ["GLOO_SOCKET_IFNAME"]
        if before is not None:
            os.environ["GLOO_SOCKET_IFNAME"] = before


def rebalanced_ring(tensor: torch.Tensor) -> None:
    """A ring with even shares, whose every link is striped over the rails that still work."""
    count = min(max(tensor.nbytes // dist.get_world_size() // RING_STRAND_BYTES, 1), RING_STRANDS)
    with ThreadPoolExecutor(count) as pool:
        list(pool.map(_ring, tensor.tensor_split(count), range(count)))


def _ring(tensor: torch.Tensor, tag: int) -> None:
    rank, size = dist.get_rank(), dist.get_world_size()
    parts = tensor.tensor_split(size)
    for step in range(2 * (size - 1)):
        leaving, arriving = parts[(rank - step) % size], parts[(rank - step - 1) % size]
        reduces = step < size - 1
        landing = torch.empty_like(arriving) if reduces else arriving
        works = (
            dist.irecv(landing, (rank - 1) % size, tag=tag),
            dist.isend(leaving, (rank + 1) % size, tag=tag),
        )
        for work in filter(None, works):
            work.wait()
        if reduces:
            arriving += landing
