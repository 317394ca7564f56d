"""Running one distributed program on every host of a lab."""

import contextlib
import os
import signal
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from railguard.common.errors import RailguardError, UsageError
from railguard.switchsim import namespaces, processes
from railguard.switchsim.enter import command_on_host
from railguard.switchsim.lab import Lab

MAX_RANKS_PER_HOST = 16
STRAGGLER_S = 5.0  # after one rank fails, for the others to say what they saw


def rendezvous(lab: Lab, ranks_per_host: int) -> list[tuple[str, dict[str, str]]]:
    """Each rank's host, and the variables that torch.distributed and torchrun read."""
    if not 1 <= ranks_per_host <= MAX_RANKS_PER_HOST:
        raise UsageError(
            f"--ranks-per-host {ranks_per_host} is out of range; use 1 to {MAX_RANKS_PER_HOST}"
        )
    hosts = lab.topology.host_names
    address = str(lab.topology.management_address(hosts[0]).ip)
    with namespaces.inside(lab.layout.netns(hosts[0])), socket.socket() as probe:
        probe.bind((address, 0))
        port = probe.getsockname()[1]
    ranks = []
    for rank in range(len(hosts) * ranks_per_host):
        host, local = divmod(rank, ranks_per_host)
        variables = {
            "RANK": rank,
            "LOCAL_RANK": local,
            "WORLD_SIZE": len(hosts) * ranks_per_host,
            "LOCAL_WORLD_SIZE": ranks_per_host,
            "MASTER_ADDR": address,
            "MASTER_PORT": port,
            "PET_NNODES": len(hosts),
            "PET_NODE_RANK": host,
            "PET_MASTER_ADDR": address,
            "PET_MASTER_PORT": port,
        }
        ranks.append((hosts[host], {name: str(value) for name, value in variables.items()}))
    return ranks


def run(lab: Lab, command: Sequence[str | Path], ranks_per_host: int = 1) -> None:
    """Blocks until every rank has ended. Raises RailguardError if one failed."""
    # All hosts share this machine's cores. The lab has no DNS, of which torch's store warns.
    defaults = {"OMP_NUM_THREADS": "1", "TORCH_CPP_LOG_LEVEL": "ERROR"}
    with contextlib.ExitStack() as cleanup:
        children: dict[str, subprocess.Popen[bytes]] = {}
        cleanup.callback(_end, children)
        cleanup.enter_context(_batch_scheduling())
        for host, variables in rendezvous(lab, ranks_per_host):
            children[f"rank {variables['RANK']} on {host}"] = subprocess.Popen(
                command_on_host(lab.layout, host, command),
                stdin=subprocess.DEVNULL,
                env=defaults | os.environ | variables,
            )
        failure, deadline = None, float("inf")
        while time.monotonic() < deadline:
            codes = {name: child.poll() for name, child in children.items()}
            if not failure and (failure := next(filter(codes.get, codes), None)):
                deadline = time.monotonic() + STRAGGLER_S
            if None not in codes.values():
                break
            time.sleep(0.05)
    if failure:
        code = children[failure].returncode
        how = f"status {code}" if code > 0 else f"signal {-code} ({signal.strsignal(-code)})"
        raise RailguardError(f"{failure} ended with {how}")


@contextlib.contextmanager
def _batch_scheduling() -> Iterator[None]:
    """Children inherit it. A rank then does not preempt another host's for every packet."""
    policy, priority = os.sched_getscheduler(0), os.sched_getparam(0)
    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    try:
        yield
    finally:
        os.sched_setscheduler(0, policy, priority)


def _end(children: dict[str, "subprocess.Popen[bytes]"]) -> None:
    processes.end(child.pid for child in children.values() if child.poll() is None)
    for child in children.values():
        child.wait()
