"""BIRD 2 on every host and ToR of a lab. It ends with the lab."""

import os
import shutil
from collections.abc import Iterator
from itertools import groupby

from railguard.agent.daemon import DETECTION_PRIORITY
from railguard.common.errors import UnsupportedHostError
from railguard.switchsim import processes
from railguard.switchsim.lab import Lab
from trials import routing

MULTIPLIER = 3
# RFC 5880 asks for a second between the packets of a session that is down. This only hastens
# its return.
IDLE_INTERVAL_MS = 10


def program() -> str:
    found = shutil.which("bird", path=os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin"]))
    if not found:
        raise UnsupportedHostError("BIRD 2 is not installed; run scripts/system-packages")
    return found


def nodes(lab: Lab) -> list[str]:
    return lab.topology.host_names + lab.topology.tor_names


def start(lab: Lab, interval_ms: int | None) -> None:
    """With no interval there is no BFD, and routes follow the carrier alone."""
    for node in nodes(lab):
        config, socket = (lab.layout.file(node, f"bird.{end}") for end in ("conf", "ctl"))
        config.write_text("\n".join([*_config(lab, node, interval_ms), ""]))
        command = [program(), "-f", "-c", str(config), "-s", str(socket)]
        processes.start(lab.layout, node, ["chrt", "--fifo", str(DETECTION_PRIORITY), *command])
    lab.wait_for_nodes(nodes(lab), lambda node: _obstacle(lab, node))


def sessions_lost(lab: Lab) -> int:
    """Since the start. Each session has two ends, and is counted at the host's."""
    logs = (lab.layout.file(host, "log").read_text() for host in lab.topology.host_names)
    return sum(log.count("changed state from Up to Down") for log in logs)


def _obstacle(lab: Lab, node: str) -> str | None:
    missing = len(list(routing.bird_routes(lab.topology, node))) - routing.installed(lab, node)
    return f"{missing} of BIRD's routes are missing" if missing else None


def _config(lab: Lab, node: str, interval_ms: int | None) -> Iterator[str]:
    yield f"router id {nodes(lab).index(node) + 1};"
    yield "log stderr all;"
    yield "protocol device {}"
    if interval_ms:
        timers = f"interval {interval_ms} ms; idle tx interval {IDLE_INTERVAL_MS} ms;"
        yield "protocol bfd { debug { events };"
        yield f'  interface "*" {{ {timers} multiplier {MULTIPLIER}; }};'
        yield "}"
    routes = sorted(routing.bird_routes(lab.topology, node))
    for table, own in groupby(routes, key=lambda route: route.table):
        yield f"ipv4 table t{table};"
        yield f"protocol kernel {{ kernel table {table}; ipv4 {{ table t{table}; export all; }}; }}"
        yield f"protocol static {{ ipv4 {{ table t{table}; }}; check link;"
        for route in own:
            watch = " bfd" if interval_ms and route.watched else ""
            yield f"  route {route.destination} via {route.gateway}{watch};"
        yield "}"
