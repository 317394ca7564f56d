"""faultctl inspect."""

from pathlib import Path

import click

from railguard.agent.core.counternames import ETHTOOL, Meaning, ethtool_plan, translate
from railguard.agent.core.counters import Reading, judge_totals
from railguard.agent.core.settings import Settings
from railguard.agent.host.infiniband import RdmaPort, all_ports, ports_of
from railguard.agent.status import rdma_status
from railguard.cli.output import console, json_option, print_json, print_table
from railguard.common.errors import RailguardError
from railguard.common.events import describe_verdict
from railguard.common.rpc import Message
from railguard.common.verdict import Cause, State, Verdict
from railguard.fabric.ethtool import read_statistics

UNPROVEN = Verdict(
    State.UNKNOWN, cause=Cause.NO_EVIDENCE, evidence=("the counters do not show a working link",)
)


@click.command()
@click.argument("file", type=Path)
@json_option
def inspect(file: Path, as_json: bool) -> None:
    """Show a NIC's counters as the agent reads them, and what their totals say of the link.

    FILE holds the output of `ethtool -S`. Or it is a folder: /sys/class/infiniband, one device
    in it, or a copy of either.
    """
    found = _infiniband(file) if file.is_dir() else _ethtool(file)
    if as_json:
        print_json(found)
        return
    for port in found["ports"]:
        rdma = port.get("rdma")
        name = f"{rdma['device']} port {rdma['port']}" if rdma else f"the {port['table']} NIC"
        evidence = f": {'; '.join(port['evidence'])}" if port["evidence"] else ""
        console().print(f"{name} is {describe_verdict(port)}{evidence}")
        counters = port["counters"].items()
        rows = ([meaning, "unknown" if count is None else count] for meaning, count in counters)
        print_table(["counter", "total"], rows)


def _ethtool(path: Path) -> Message:
    statistics = read_statistics(path)
    table, plan = ethtool_plan(statistics)
    if table is None:
        raise RailguardError(
            f"{path} has no port counter of {', '.join(ETHTOOL)}; "
            "give the output of `ethtool -S` for such a NIC's physical function"
        )
    port = {"table": table, **_judged(Reading(translate(plan, statistics.get)))}
    return {"format": "ethtool-S", "ports": [port]}


def _infiniband(folder: Path) -> Message:
    ports = ports_of(folder.resolve()) or list(all_ports(folder))
    if not ports:
        raise RailguardError(
            f"{folder} holds no RDMA port; give a folder like /sys/class/infiniband"
        )
    return {"format": "sysfs-infiniband", "ports": list(map(_rdma_port, ports))}


def _rdma_port(port: RdmaPort) -> Message:
    state = port.describe()
    arrivals = (Meaning.RDMA_RX_PACKETS,)
    reading = Reading(port.counts(port.plan()), arrivals, usable=state.state == "ACTIVE")
    return {"rdma": rdma_status(port, state), **_judged(reading)}


def _judged(reading: Reading) -> Message:
    verdict = judge_totals(Settings(), reading) or UNPROVEN
    return {**verdict.as_json(), "counters": dict(reading.counts)}
