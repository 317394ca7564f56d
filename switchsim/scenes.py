"""The demo's experiments: one fault under a RoCEv2 stream and a TCP connection."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from railguard.common.rpc import Message
from railguard.common.units import SECOND
from railguard.switchsim import lifecycle
from railguard.switchsim.connection import Connection, ConnectionResult
from railguard.switchsim.faults import Fault
from railguard.switchsim.lab import Lab
from railguard.switchsim.topology import Topology
from railguard.switchsim.traffic import Stream, StreamResult, StreamSpec

TOPOLOGY = Topology(hosts=2)
FAULT_NS = 2 * SECOND
MARGIN_S = 0.5


class Scene(NamedTuple):
    title: str
    fault: Fault
    stream: StreamSpec


SCENES = (
    Scene(
        "Hard fault: the link of h0/rail0 goes silent",
        Fault("h0/rail0", "blackhole", duration_ns=FAULT_NS),
        StreamSpec("h0/rail0", "h1/rail0", rate=20_000),
    ),
    Scene(
        "Gray fault: h0/rail1 loses 1% of what it sends",
        Fault("h0/rail1", "loss", "1%", "tx", FAULT_NS),
        StreamSpec("h0/rail1", "h1/rail1", rate=50_000),
    ),
)


@dataclass(frozen=True)
class Outcome:
    scene: Scene
    protected: bool
    fault_ns: int
    stream: StreamResult
    tcp: ConnectionResult
    events: list[Message]


def play() -> Iterator[Outcome]:
    """Each scene with agents that only observe, and then with agents that protect."""
    for scene in SCENES:
        for mode in ("observe", "protect"):
            with lifecycle.temporary("demo", TOPOLOGY, settings={"mode": mode}) as lab:
                outcome = _play(lab, scene, protected=mode == "protect")
            yield outcome


def _play(lab: Lab, scene: Scene, protected: bool) -> Outcome:
    spec = scene.stream
    with Stream(lab, spec) as stream, Connection(lab, spec.source, spec.destination) as connection:
        time.sleep(MARGIN_S)
        fault_ns = lab.inject(scene.fault)["monotonic_ns"]
        time.sleep(FAULT_NS / SECOND)
        if protected:
            lab.wait_until_ready()
        time.sleep(MARGIN_S)
        result, tcp = stream.stop(), connection.stop()
    events = [event for host in lab.topology.host_names for event in lab.agent(host).events()]
    events.sort(key=lambda event: event["monotonic_ns"])
    later = [event for event in events if event["monotonic_ns"] >= fault_ns]
    return Outcome(scene, protected, fault_ns, result, tcp, later)
