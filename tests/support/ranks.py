"""Running a function as the ranks of a job on a lab. They are forked, so torch loads only once."""

import contextlib
import multiprocessing
import os
import traceback
from datetime import timedelta

import torch
import torch.distributed as dist

import railguard.collective  # noqa: F401
from railguard.switchsim import jobs
from railguard.switchsim.enter import enter

FORK = multiprocessing.get_context("fork")
DEADLINE_S = 120


def _rank(function, layout, host, variables, timeout_s, pipe):
    try:
        os.environ |= variables
        if layout:
            enter(layout, host)
        torch.set_num_threads(1)
        if timeout_s:
            dist.init_process_group("railguard", timeout=timedelta(seconds=timeout_s))
        result = function(int(variables["RANK"]))
        if dist.is_initialized():
            dist.destroy_process_group()
        pipe.send((None, result))
    except BaseException:
        pipe.send((traceback.format_exc(), None))


@contextlib.contextmanager
def started(function, layout, ranks, timeout_s, deadline_s=DEADLINE_S):
    """The list has each rank's result once the block ends; None for one that died."""
    results, children = [], []
    try:
        for host, variables in ranks:
            ours, theirs = FORK.Pipe(duplex=False)
            child = FORK.Process(
                target=_rank, args=(function, layout, host, variables, timeout_s, theirs)
            )
            child.start()
            theirs.close()
            children.append((child, ours))
        yield results
        errors = []
        for rank, (_, pipe) in enumerate(children):
            if not pipe.poll(1 if errors else deadline_s):
                errors.append(f"rank {rank} hangs")
                continue
            error, result = None, None
            with contextlib.suppress(EOFError):
                error, result = pipe.recv()
            errors += [f"rank {rank}: {error}"] if error else []
            results.append(result)
        assert not errors, "\n".join(errors)
    finally:
        for child, pipe in children:
            child.kill()
            child.join()
            pipe.close()


def job(lab, function, per_host=1, timeout_s=60, deadline_s=DEADLINE_S, **variables):
    """With no timeout, the function makes the group itself."""
    ranks = [(host, own | variables) for host, own in jobs.rendezvous(lab, per_host)]
    return started(function, lab.layout, ranks, timeout_s, deadline_s)


def run(lab, function, **options):
    with job(lab, function, **options) as results:
        pass
    return results


def stock_group():
    """Stock Gloo on the management network, which no fault touches."""
    os.environ["GLOO_SOCKET_IFNAME"] = "mgmt"
    return dist.new_group(backend="gloo")
