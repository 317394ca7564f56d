"""Finding the leader. It is the one thing that a group asks of torch's store.

A store may outlive a group, as torchrun's does, and then holds an invitation that is out of date.
"""

import json
import os
import socket
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from datetime import timedelta
from ipaddress import ip_address

import torch.distributed as dist

from railguard.collective.backend.host import address_toward
from railguard.collective.core.protocol import VERSION
from railguard.collective.core.view import Card
from railguard.collective.errors import CollectiveError

LOCALHOST = "127.0.0.1"


@dataclass(frozen=True)
class Invitation:
    card: Card
    secret: str
    ports: dict[str, int]  # by address

    def post(self, store: dist.Store) -> None:
        store.set("invitation", json.dumps({"version": VERSION, **asdict(self)}))

    @staticmethod
    def fetch(store: dist.Store, leader: int, timeout_s: float) -> "Invitation":
        try:
            store.wait(["invitation"], timedelta(seconds=timeout_s))
            data = json.loads(store.get("invitation"))
        except RuntimeError as error:
            raise CollectiveError(f"rank {leader} did not join the group: {error}") from error
        if data["version"] != VERSION:
            raise CollectiveError(
                f"rank {leader} speaks version {data['version']} and this one {VERSION}; "
                "install one release of Railguard on every host"
            )
        return Invitation(Card.from_json(data["card"]), data["secret"], data["ports"])

    def ways(self, own: Card) -> Iterator[tuple[str, int, str | None]]:
        """Each address to dial, its port, and the address to dial from."""
        leader = self.card
        if own.identity == leader.identity:
            yield LOCALHOST, self.ports[LOCALHOST], None
            return
        if leader.management:
            yield leader.management, self.ports[leader.management], None
        for rail, address in leader.addresses.items():
            yield address, self.ports[address], own.addresses.get(rail)


def _store_host(store: dist.Store) -> str | None:
    while isinstance(store, dist.PrefixStore):
        store = store.underlying_store
    return store.host if isinstance(store, dist.TCPStore) else os.environ.get("MASTER_ADDR")


def own_address(store: dist.Store) -> str:
    """The one that reaches the store; for a store in a file, the one that Gloo would choose."""
    return address_toward(_store_host(store) or socket.gethostname()) or LOCALHOST


def management_address(store: dist.Store, card: Card) -> str | None:
    address = own_address(store)
    off_the_rails = address not in card.addresses.values() and not ip_address(address).is_loopback
    return address if off_the_rails else None
