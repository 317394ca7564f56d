"""A host: what outlasts its agent."""

from collections.abc import Sequence
from ipaddress import IPv4Address

from railguard.agent.core import actions as do
from railguard.agent.core.engine import Memory
from railguard.agent.core.paths import DIRECT_ROW
from railguard.switchsim.simulation.link import Link

_FIRST_ADDRESS = int(IPv4Address("10.0.0.0"))
_DIRECT = do.SetRow(DIRECT_ROW, 0, 0, ())


def address_of(host: int, rail: int) -> IPv4Address:
    return IPv4Address(_FIRST_ADDRESS + (host << 4) + rail)


def rail_at(address: do.Address) -> str:
    return "h{}/rail{}".format(*divmod(int(address) - _FIRST_ADDRESS, 16))


class Host:
    def __init__(self, number: int, links: Sequence[Link], job: range) -> None:
        """`job` has the numbers of the hosts that are one another's peers, this one included."""
        self.name = f"h{number}"
        self.number = number
        self.links = links
        self.job = job
        self.saved = Memory()
        self.offered = [0] * len(links)  # packets a second, while the rail is in use
        self.load_maps()

    def load_maps(self) -> None:
        self.rows: dict[int, do.SetRow] = {}
        self.peer_rows: dict[int, int] = {}
        self.in_use: Sequence[int] = range(len(self.links))
        for link in self.links:
            link.advance()
            link.load_host()

    def row_of(self, peer: int) -> do.SetRow:
        return self.rows.get(self.peer_rows.get(peer, DIRECT_ROW), _DIRECT)

    def send_traffic(self) -> None:
        for slot, link in enumerate(self.links):
            link.set_rate(self.offered[slot] if slot in self.in_use else 0)
