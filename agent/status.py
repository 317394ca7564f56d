"""The core's state as JSON. It runs beside the detection thread, and only reads."""

from railguard.agent.core.engine import Core
from railguard.agent.core.peers import UNHEARD, Peer
from railguard.agent.core.rail import Rail
from railguard.common.rpc import Message
from railguard.common.units import SECOND


def rail_status(core: Core, rail: Rail, now_ns: int) -> Message:
    health = rail.health
    since_ns = health.probation_since_ns
    probation = since_ns and {
        "served_s": round((now_ns - since_ns) / SECOND, 3),
        "hold_s": health.hold_ns / SECOND,
        "clean_packets": rail.clean_packets,
        "needed_packets": core.settings.probation_packets,
    }
    switch, port = rail.port or (None, None)
    by_switch = core.switches.finding(rail.port)
    counts = {
        name: {
            "packets": totals.packets,
            "lost": max(totals.lost - totals.late, 0),
            "late": totals.late,
            "dropped_locally": totals.dropped_locally,
        }
        for name, totals in zip(("tx", "rx"), rail.audit.totals, strict=True)
    }
    return {
        "name": rail.name,
        **health.verdict.as_json(),
        "in_use": rail.slot in core.own.in_use or not core.settings.protect,
        "switch": switch,
        "port": port,
        "bitmap": by_switch.state if by_switch else "unknown",
        "counting": rail.audit.calibrated and rail.prober.answering,
        "speed_mbit": rail.speed_mbit,
        "strikes": health.strikes(now_ns),
        "relapses": health.relapses,
        "probation": probation,
        **counts,
    }


def peer_status(peer: Peer) -> Message:
    names, in_use = peer.rails
    rails = [
        {"name": name, **peer.verdicts.get(name, UNHEARD).as_json(), "in_use": number in in_use}
        for number, name in enumerate(names)
    ]
    mode = "protect" if peer.announcement.protects else "observe"
    return {"name": peer.name, "heard": peer.heard, "mode": mode, "rails": rails}
