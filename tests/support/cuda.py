"""One rank of a test on a GPU: `python -m support.cuda CHECK RANK STORE`. CUDA cannot be forked."""

import os
import sys
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import railguard.collective  # noqa: F401
from support import mixture
from support.training import train

BUSY_CYCLES = 200_000_000


def collectives():
    """The CPU's results are the ones that other tests hold against stock Gloo's."""
    sequence = [mixture.Call(kind, length) for kind in mixture.KINDS for length in (2, 500_000)]
    sequence += mixture.calls(1, 100, 1 << 22)
    on_gpu = mixture.digests(sequence, device="cuda")
    assert mixture.differences(sequence, on_gpu, mixture.digests(sequence)) == []
    assert (dist.group.WORLD._nccl_group is None) == (os.environ["RAILGUARD_CUDA"] == "staged")


def streams():
    """The input is not yet written when the call is made, and the output not yet read."""
    for length in (2, 1 << 22):
        with torch.cuda.stream(torch.cuda.Stream()):
            tensor = torch.zeros(length, device="cuda")
            gathered = torch.full((2 * length,), 7.0, device="cuda")
            torch.cuda._sleep(BUSY_CYCLES)
            tensor += dist.get_rank() + 1
            before = gathered.clone()
            mixture.all_gather_tensor(gathered, tensor)
            torch.cuda._sleep(BUSY_CYCLES)
            tensor *= 2
            future = dist.all_reduce(tensor, async_op=True).get_future()
            doubled = future.then(lambda done: done.value()[0] * 2).wait()
            found = [each.unique().tolist() for each in (before, gathered, doubled)]
            assert found == [[7], [1, 2], [12]]


def training():
    inputs = torch.randn(2, 5, 60, generator=torch.Generator().manual_seed(1)).cuda()
    mesh = init_device_mesh("cuda", (2,))
    for wrap in (nn.parallel.DistributedDataParallel, lambda model: fully_shard(model, mesh=mesh)):
        ours = train(wrap, inputs[dist.get_rank()])
        torch.testing.assert_close(ours, train(lambda bare: bare, inputs))


if __name__ == "__main__":
    check, rank, store = sys.argv[1:]
    torch.cuda.set_device(0)
    dist.init_process_group(
        "railguard",
        f"file://{store}",
        timedelta(seconds=60),
        world_size=2,
        rank=int(rank),
        device_id=torch.device("cuda:0"),
    )
    {each.__name__: each for each in (collectives, streams, training)}[check]()
    dist.destroy_process_group()
