"""Seeded collectives of every kind, on whole numbers, and faults to run them under."""

import contextlib
import hashlib
import random
import threading
from typing import NamedTuple

import torch
import torch.distributed as dist

from railguard.switchsim.faults import Fault

KINDS = (
    *("all_reduce", "reduce", "reduce_scatter", "reduce_scatter_tensor", "broadcast"),
    *("all_gather", "all_gather_tensor", "gather", "scatter", "all_to_all", "all_to_all_single"),
    *("send", "barrier"),
)
DTYPES = (torch.float32, torch.float64, torch.bfloat16, torch.float16)
DTYPES += (torch.int64, torch.int32, torch.int8, torch.uint8)
FAULTS = [
    ("down", None, "both"),
    ("blackhole", None, "both"),
    ("blackhole", None, "tx"),
    ("blackhole", None, "rx"),
    ("loss", "5%", "both"),
    ("flap", "100ms", "both"),
    ("rate", "25mbit", "both"),
]

# Their names before torch 2.13, which warns of them.
all_gather_tensor = getattr(dist, "all_gather_single", dist.all_gather_into_tensor)
reduce_scatter_tensor = getattr(dist, "reduce_scatter_single", dist.reduce_scatter_tensor)


class Call(NamedTuple):
    kind: str
    length: int
    dtype: torch.dtype = torch.float32
    op: str = "SUM"
    seed: int = 0
    waits: bool = True


def calls(seed, count, largest):
    """Half are large, since those are the ones that a fault can catch."""
    pick = random.Random(seed)
    for number in range(count):
        dtype = pick.choice(DTYPES)
        ops = ["SUM", "MIN", "MAX", "PRODUCT"] + ["AVG"] * (dtype in DTYPES[:2])
        length = pick.choice([pick.randint(1, largest), int(largest ** pick.random())])
        yield Call(
            pick.choice(KINDS),
            max(length // dtype.itemsize, 1),
            dtype,
            pick.choice(ops),
            seed * count + number,
            pick.random() < 0.7,
        )


def start(call, group=None, device="cpu"):
    """Returns the call's works, and the tensors that then hold its result on this rank."""
    rank, size = dist.get_rank(group), dist.get_world_size(group)
    root, part = call.seed % size, max(call.length // size, 1)
    generator = torch.Generator().manual_seed(call.seed * size + rank)
    op, how = getattr(dist.ReduceOp, call.op), {"group": group, "async_op": not call.waits}

    def data(length=part):
        """Small, so that every dtype holds every sum and product exactly."""
        low, high = (1, 3) if call.op == "PRODUCT" else (0, 8)
        scale = size if call.op == "AVG" else 1
        whole = torch.randint(low, high, (length,), generator=generator) * scale
        return whole.to(device, call.dtype)

    def room(length=part):
        return torch.full((length,), 99, dtype=call.dtype, device=device)

    def each(make):
        return [make() for _ in range(size)]

    match call.kind:
        case "all_reduce":
            out = [data(call.length)]
            work = dist.all_reduce(out[0], op, **how)
        case "reduce":
            tensor = data(call.length)
            out, work = [tensor] * (rank == root), dist.reduce(tensor, op=op, group_dst=root, **how)
        case "reduce_scatter":
            out = [room()]
            work = dist.reduce_scatter(out[0], each(data), op, **how)
        case "reduce_scatter_tensor":
            out = [room()]
            work = reduce_scatter_tensor(out[0], data(part * size), op, **how)
        case "broadcast":
            out = [data(call.length)]
            work = dist.broadcast(out[0], group_src=root, **how)
        case "all_gather":
            out = each(room)
            work = dist.all_gather(out, data(), **how)
        case "all_gather_tensor":
            out = [room(part * size)]
            work = all_gather_tensor(out[0], data(), **how)
        case "gather":
            out = each(room) * (rank == root)
            work = dist.gather(data(), out or None, group_dst=root, **how)
        case "scatter":
            out = [room()]
            work = dist.scatter(out[0], each(data) if rank == root else None, group_src=root, **how)
        case "all_to_all":
            out = each(room)
            work = dist.all_to_all(out, each(data), **how)
        case "all_to_all_single":
            sends = [part * ((rank + 2 * to + root) % 3) for to in range(size)]
            gets = [part * ((source + 2 * rank + root) % 3) for source in range(size)]
            out = [room(sum(gets))]
            work = dist.all_to_all_single(out[0], data(sum(sends)), gets, sends, **how)
        case "send":
            out, shift = [room(call.length)], 1 + call.seed % (size - 1)
            tag = {"group": group, "tag": call.seed % 2}
            return [
                dist.irecv(out[0], group_src=(rank - shift) % size, **tag),
                dist.isend(data(call.length), group_dst=(rank + shift) % size, **tag),
            ], out
        case "barrier":
            out, work = [], dist.barrier(**how)
    return [work] if work else [], out


def digests(sequence, group=None, device="cpu"):
    """Calls that do not wait pile up until one does. Results are then spoiled, as by a program
    that goes on to use its tensors while other ranks are still behind."""
    found, pending = [], []
    for call in [*sequence, Call("barrier", 0)]:
        pending.append(start(call, group, device))
        while call.waits and pending:
            works, tensors = pending.pop(0)
            for work in works:
                work.wait()
            data = b"".join(each.cpu().view(torch.uint8).numpy().tobytes() for each in tensors)
            found.append(hashlib.sha256(data).hexdigest())
            for tensor in tensors:
                tensor.fill_(77)
    return found[:-1]


def differences(sequence, ours, stock):
    return [call for call, one, other in zip(sequence, ours, stock, strict=True) if one != other]


@contextlib.contextmanager
def random_faults(lab, seed, gap_s=(0.2, 1.0)):
    """Each gap ends with a new fault or a repair; up to two hosts have one. Yields those made."""
    pick, stop, made = random.Random(seed), threading.Event(), []

    def wreck():
        broken = {}
        while not stop.wait(pick.uniform(*gap_s)):
            host = pick.choice(lab.topology.host_names)
            if len(broken) == 2 and host not in broken:
                host = next(iter(broken))
            if host in broken:
                lab.clear(broken.pop(host))
            else:
                broken[host] = f"{host}/rail{pick.randrange(lab.topology.rails)}"
                made.append(Fault(broken[host], *pick.choice(FAULTS)))
                lab.inject(made[-1])

    thread = threading.Thread(target=wreck)
    thread.start()
    try:
        yield made
    finally:
        stop.set()
        thread.join()
        lab.clear()
