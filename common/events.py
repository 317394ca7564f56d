"""An event of the journal as one line of prose, for the log and for `faultctl events`."""

from typing import Any


def describe_verdict(verdict: dict[str, Any]) -> str:
    direction = "direction unknown" if verdict["direction"] == "unknown" else verdict["direction"]
    details = ", ".join(filter(None, (direction, verdict["cause"])))
    return f"{verdict['state']} ({details})" if details else str(verdict["state"])


def describe(event: dict[str, Any]) -> str:
    match event["event"]:
        case "verdict":
            text = f"{event['rail']} is {describe_verdict(event)}"
            return f"{text}: {'; '.join(event['evidence'])}" if event["evidence"] else text
        case "failover" | "failback":
            moved = "moved" if event["enforced"] else "would have moved"
            if event["left"]:
                left, in_use = ", ".join(event["left"]), ", ".join(event["in_use"])
                return f"{moved} traffic from {left} to {in_use}"
            return f"{moved} traffic back to {', '.join(event['resumed'])}"
        case "peer":
            return f"{'learned of' if event['known'] else 'forgot'} peer {event['peer']}"
        case "start":
            return f"agent {event['release']} started in {event['mode']} mode"
        case "reset":
            return f"the operator reset the history of {event['name']}"
    return str(event["event"])
