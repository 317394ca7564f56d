"""What may protect the stream: nothing, routes that BIRD moves, or Railguard."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from railguard.common.errors import RailguardError
from railguard.common.rpc import Message
from railguard.common.verdict import State
from railguard.switchsim import lifecycle
from railguard.switchsim.lab import Lab
from railguard.switchsim.topology import Topology
from trials import bird, routing

ENDS = {"sender": "h0/rail0", "receiver": "h1/rail0"}
RECOVERY_TIMEOUT_S = 30
POLL_S = 0.02

RAILGUARD, UNPROTECTED, CARRIER = "Railguard", "no protection", "carrier only"
BFD_SLOW, BFD_FAST = "BFD 10 ms x 3", "BFD 1 ms x 3"
BFD_INTERVALS_MS = {BFD_SLOW: 10, BFD_FAST: 1}

# These shorten the way back into service, and play no part in finding a dead link.
QUICK_RETURN: Mapping[str, Any] = {
    "failback": {"hold": "100ms"},
    "detection": {"degraded_loss": "2.5%"},
}


class Contender:
    """By itself, this is no protection."""

    def __init__(self, lab: Lab) -> None:
        self.lab = lab

    def take_events(self) -> list[Message]:
        """Those since the last call."""
        return []

    def has_moved(self) -> bool:
        """Whether it has left a rail since events were last taken."""
        return False

    def recover(self, rail: str) -> None:
        """After a repair. Blocks until the stream is back, and the next fault is a first one."""


class Bird(Contender):
    def __init__(self, lab: Lab, interval_ms: int | None) -> None:
        super().__init__(lab)
        routing.prepare(lab)
        bird.start(lab, interval_ms)
        self._lost = bird.sessions_lost(lab)

    def take_events(self) -> list[Message]:
        before, self._lost = self._lost, bird.sessions_lost(self.lab)
        return [{"event": "session lost"}] * (self._lost - before)

    def recover(self, rail: str) -> None:
        ends = list(map(self.lab.topology.rail, ENDS.values()))
        wait_for(lambda: routing.is_direct(self.lab, *ends), "BIRD to put its routes back")


class Railguard(Contender):
    """Follows the agents' journals, since a status lists every peer, of which there may be many."""

    def __init__(self, lab: Lab) -> None:
        super().__init__(lab)
        self._seqs = dict.fromkeys(lab.topology.host_names, 0)
        self._events: list[Message] = []
        self._states: dict[tuple[str, str], State] = {}  # by the host that says so, and the rail
        self._detours: dict[tuple[str, str], bool] = {}
        self.take_events()

    def _read(self) -> None:
        for host, seq in self._seqs.items():
            for event in self.lab.agent(host).events(seq):
                self._seqs[host] = event["seq"]
                self._events.append(event)
                if event["event"] == "verdict":
                    self._states[host, event["rail"]] = State(event["state"])
                elif event["event"] == "detour":
                    self._detours[host, event["rail"]] = event["active"]

    def take_events(self) -> list[Message]:
        self._read()
        events, self._events = self._events, []
        return events

    def has_moved(self) -> bool:
        self._read()
        return any(event["event"] == "failover" for event in self._events)

    def recover(self, rail: str) -> None:
        wait_for(lambda: self._none(lambda state: state.is_fault), f"{rail} to return to service")
        for each in {rail, *ENDS.values()}:
            host, _, name = each.partition("/")
            self.lab.agent(host).reset(name)
        wait_for(lambda: self._none(lambda state: state.is_trouble), f"{rail} to be healthy")

    def _none(self, is_bad: Callable[[State], bool]) -> bool:
        self._read()
        return not any(map(is_bad, self._states.values())) and not any(self._detours.values())


Opening = AbstractContextManager[Contender]


@contextmanager
def railguard(settings: Mapping[str, Any], hosts: int = 4) -> Iterator[Contender]:
    with lifecycle.temporary("bench", Topology(hosts), settings=settings) as lab:
        yield Railguard(lab)


@contextmanager
def baseline(name: str, hosts: int = 4) -> Iterator[Contender]:
    with lifecycle.temporary("bench", Topology(hosts, smart=False), agents=False) as lab:
        for switch in lab.topology.switch_names:
            lab.stop(switch)  # only Railguard needs a control process there
        routing.pin_gateways(lab)
        yield Contender(lab) if name == UNPROTECTED else Bird(lab, BFD_INTERVALS_MS.get(name))


def opening(name: str, settings: Mapping[str, Any]) -> Opening:
    """`settings` are for Railguard."""
    return railguard(settings) if name == RAILGUARD else baseline(name)


def wait_for(condition: Callable[[], bool], what: str) -> None:
    deadline = time.monotonic() + RECOVERY_TIMEOUT_S
    while not condition():
        if time.monotonic() > deadline:
            raise RailguardError(f"waited {RECOVERY_TIMEOUT_S} s for {what}")
        time.sleep(POLL_S)


def tally(events: list[Message]) -> Counter[str]:
    """Alarms by kind. A verdict counts once, at the rail's own host."""
    return Counter(filter(None, map(_alarm, events)))


def _alarm(event: Message) -> str | None:
    match event:
        case {"event": "session lost"}:
            return "sessions_lost"
        case {"event": "verdict", "rail": rail, "state": state} if "/" not in rail:
            return "verdicts" if State(state).is_trouble else None
        case {"event": "detour", "needless": True}:
            return "needless_detours"
        case {"event": "hold", "rails": [_, *_]}:
            return "holds"
    return None
