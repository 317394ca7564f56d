"""One rank's part in `faultctl bench allreduce`."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any

import torch.distributed as dist

from railguard.collective import CollectiveError, current_plan
from railguard.collective.bench import contenders
from railguard.collective.bench.timing import AllReduce, Timing, bus_mbit, measure
from railguard.common.errors import UsageError

TIMEOUT = timedelta(seconds=120)
BATCH_BYTES = 1 << 16  # smaller calls are timed several at once
MAX_BATCH = 20


def sweep(sizes: Sequence[int], peers: Sequence[str], repeats: int) -> Iterator[dict[str, Any]]:
    """A row for each size. A peer that has failed, as Gloo does on a dead rail, is None."""
    dist.init_process_group("railguard", timeout=TIMEOUT)
    ranks = dist.get_world_size()
    if ranks < 2:
        raise UsageError("an all-reduce needs 2 ranks or more")
    calls = {"railguard": dist.all_reduce} | {name: _peer(name) for name in peers}
    for size in sizes:
        size_bytes, batch = size // 4 * 4, min(max(BATCH_BYTES // size, 1), MAX_BATCH)
        row: dict[str, Any] = {"size_bytes": size_bytes, "ranks": ranks}
        for name, call in calls.items():
            timing = call and measure(call, size_bytes, 1 + repeats, batch)
            if timing is None:
                calls[name] = None
            row[name] = timing and _figures(timing, size_bytes, ranks)
        if row["railguard"] is None:
            raise CollectiveError("the all-reduce failed")
        yield row | {"bound_mbit": _bound_mbit(ranks)}
    dist.destroy_process_group()


def _peer(name: str) -> AllReduce | None:
    if name == "ring":
        return contenders.rebalanced_ring
    return contenders.stock_gloo(contenders.rail_count() if name == "striped" else 1)


def _figures(timing: Timing, size_bytes: int, ranks: int) -> dict[str, float]:
    time_s = Timing(timing.seconds[1:], timing.wrong).median_s  # the first warms up
    return {
        "time_s": time_s,
        "algbw_mbit": size_bytes * 8 / time_s / 1e6,
        "busbw_mbit": bus_mbit(size_bytes, time_s, ranks),
        "wrong": timing.wrong,
    }


def _bound_mbit(ranks: int) -> float | None:
    """The plan reckons bus bandwidth over hosts, and nccl-tests over ranks."""
    plan = current_plan()
    hosts = len(plan.hosts)
    return plan.bound_mbit and plan.bound_mbit * (1 - 1 / ranks) / (1 - 1 / hosts)
