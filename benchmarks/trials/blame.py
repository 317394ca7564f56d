"""What the agents said during a trial, set against the fault that was injected."""

from railguard.common.rpc import Message
from railguard.switchsim.faults import Fault


def accusations(events: list[Message]) -> list[Message]:
    """Every host's verdicts other than `healthy`, with each rail under its full name."""
    return [
        event if "/" in event["rail"] else event | {"rail": f"{event['host']}/{event['rail']}"}
        for event in events
        if event["event"] == "verdict" and event["state"] != "healthy"
    ]


def own(fault: Fault, events: list[Message]) -> list[Message]:
    """Those of the faulty rail's own host, about that rail."""
    return [
        event
        for event in accusations(events)
        if (event["host"], event["rail"]) == (fault.target.partition("/")[0], fault.target)
    ]


def right_rail(fault: Fault, events: list[Message]) -> bool:
    return {event["rail"] for event in accusations(events)} == {fault.target}


def right_direction(fault: Fault, events: list[Message]) -> bool:
    """No host names a wrong direction, and the rail's own names the right one."""
    named = {event["direction"] for event in accusations(events)}
    return named <= {fault.direction, "unknown"} and any(
        event["direction"] == fault.direction for event in own(fault, events)
    )
