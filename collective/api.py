"""The verdicts and the plan, for any library that wants to act on them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from railguard.agent.client import AgentClient, own_agent
from railguard.collective.cluster import Host, Rail
from railguard.collective.plan import Plan
from railguard.common.errors import UsageError


def verdicts(socket: str | Path | None = None) -> list[Host]:
    """This host and then its peers, as its agent sees them. Raises RailguardError."""
    status = _agent(socket).status()
    hosts = [{"name": status["host"], "rails": status["rails"]}, *status["peers"]]
    return [Host(host["name"], tuple(map(Rail.from_status, host["rails"]))) for host in hosts]


def watch(socket: str | Path | None = None) -> Iterator[list[Host]]:
    """Yields the verdicts now, and then blocks until each change. Raises RailguardError."""
    last = None
    for _ in _agent(socket).watch():
        if (hosts := verdicts(socket)) != last:
            yield (last := hosts)


def current_plan(group: Any = None) -> Plan:
    """The plan that a "railguard" process group is running on; by default, the default group."""
    import torch.distributed as dist

    plan = getattr(dist.group.WORLD if group is None else group, "plan", None)
    if not isinstance(plan, Plan):
        raise UsageError('there is no such group with the backend "railguard"')
    return plan


def _agent(socket: str | Path | None) -> AgentClient:
    return AgentClient(Path(socket)) if socket else own_agent()
