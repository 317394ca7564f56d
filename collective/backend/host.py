"""This process's picture of its host: from the agent, kept up to date, or else as configured."""

import contextlib
import logging
import os
import socket
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from pyroute2 import IPRoute

from railguard.agent.client import AgentClient, own_agent
from railguard.collective.cluster import Rail
from railguard.collective.core.view import Card
from railguard.collective.errors import CollectiveError
from railguard.common.errors import RailguardError
from railguard.common.rpc import Message
from railguard.common.tomlfile import read_table
from railguard.common.verdict import State

log = logging.getLogger(__name__)

RECONNECT_S = 0.5
DEFAULT_CONFIG = Path("/etc/railguard/agent.toml")
_SCOPE_LINK = 253

Listener = Callable[[Card], None]


class Monitor:
    """One for each process, whatever the number of its groups."""

    def __init__(self, agent: AgentClient, fallback_address: str) -> None:
        self._agent = agent
        self._listeners: set[Listener] = set()
        self._lock = threading.Lock()
        try:
            agent.status()  # unlike `watch`, it gives up on an agent that hangs
            self.card = _card(next(agent.watch()))
        except RailguardError as error:
            self.card = _configured(fallback_address)
            warnings.warn(
                f"railguard: {error}. Collectives run on an even plan over "
                f"{', '.join(self.card.addresses.values())}, blind to this host's faults",
                RuntimeWarning,
                stacklevel=1,
            )
        threading.Thread(target=self._follow, name="railguard-agent", daemon=True).start()

    @contextlib.contextmanager
    def subscription(self, listener: Listener) -> Iterator[None]:
        """The listener hears the card at once, and on every change."""
        with self._lock:
            self._listeners.add(listener)
            listener(self.card)
        try:
            yield
        finally:
            with self._lock:
                self._listeners.discard(listener)

    def _follow(self) -> None:
        """Without its agent, a host keeps the rails that it had."""
        while True:
            try:
                for outline in self._agent.watch():
                    self._tell(_card(outline))
            except RailguardError as error:
                if self.card.watched:
                    log.warning("%s; keeping the last verdicts until it is back", error)
                    self._tell(replace(self.card, watched=False, hearsay={}))
            time.sleep(RECONNECT_S)

    def _tell(self, card: Card) -> None:
        with self._lock:
            self.card = card
            for listener in self._listeners:
                listener(card)


_monitors: dict[tuple[int, Path], Monitor] = {}


def monitor(fallback_address: str) -> Monitor:
    """Warns, once, if no agent answers."""
    agent = own_agent()
    key = os.getpid(), agent.path
    if key not in _monitors:
        _monitors[key] = Monitor(agent, fallback_address)
    return _monitors[key]


def _card(outline: Message) -> Card:
    rails = outline["rails"]
    return Card(
        host=outline["host"],
        rails=tuple(map(Rail.from_status, rails)),
        addresses={rail["name"]: rail["addresses"][0] for rail in rails},
        watched=True,
        steers=outline["mode"] == "protect",
        hearsay={
            rail: State(state)
            for rail, state in outline["trouble"].items()
            if State(state).is_fault
        },
    )


def _configured(fallback_address: str) -> Card:
    """The rails of the agent's config; else Gloo's interfaces; else the one address given."""
    name = socket.gethostname().partition(".")[0]
    interfaces: Mapping[str, str] = {}
    config = Path(os.environ.get("RAILGUARD_CONFIG") or DEFAULT_CONFIG)
    if os.access(config, os.R_OK):
        top = read_table(config)
        name = top.get("name", str, name)
        interfaces = {
            rail.get("name", str, f"rail{number}"): rail.get("interface", str)
            for number, rail in enumerate(top.tables("rails"))
        }
    elif names := os.environ.get("GLOO_SOCKET_IFNAME"):
        interfaces = {f"rail{number}": each for number, each in enumerate(names.split(","))}
    addresses = {rail: _address_of(interface) for rail, interface in interfaces.items()}
    addresses = addresses or {"rail0": fallback_address}
    return Card(name, tuple(Rail(rail, State.UNKNOWN) for rail in addresses), addresses)


def _address_of(interface: str) -> str:
    """IPv4 first, as the agent has it."""
    with IPRoute() as netlink:
        indexes = netlink.link_lookup(ifname=interface)
        found = [
            (entry["family"], entry.get("IFA_LOCAL") or entry.get("IFA_ADDRESS"))
            for entry in netlink.get_addr()
            if entry["index"] in indexes and entry["scope"] != _SCOPE_LINK
        ]
    if not found:
        raise CollectiveError(
            f"interface {interface!r} has no address, or does not exist; "
            "correct the agent's config or GLOO_SOCKET_IFNAME"
        )
    return str(min(found, key=lambda each: each[0])[1])


def interface_with(address: str) -> str:
    """Empty if there is none."""
    with IPRoute() as netlink:
        found = netlink.get_addr(address=address)
        return next((socket.if_indextoname(entry["index"]) for entry in found), "")


def address_toward(host: str) -> str | None:
    """The local address that reaches another. Connecting a UDP socket sends nothing."""
    with contextlib.suppress(OSError):
        family, kind, _, _, remote = socket.getaddrinfo(host, 9, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, kind) as probe:
            probe.connect(remote)
            return str(probe.getsockname()[0])
    return None
