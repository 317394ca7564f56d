"""A host: what outlasts its agent."""

from collections.abc import Callable, Iterable, Sequence
from ipaddress import IPv4Address

from railguard.agent.core import actions as do
from railguard.agent.core.engine import Memory
from railguard.agent.core.paths import DIRECT_ROW
from railguard.agent.core.settings import Settings
from railguard.bpf.structs import TALKERS
from railguard.bpf.wire import flare
from railguard.switchsim.simulation.clock import Clock
from railguard.switchsim.simulation.link import Link
from railguard.switchsim.simulation.sentry import Post, Sentry

_FIRST_ADDRESS = int(IPv4Address("10.0.0.0"))
_DIRECT = do.SetRow(DIRECT_ROW, 0, 0, ())


def address_of(host: int, rail: int) -> IPv4Address:
    return IPv4Address(_FIRST_ADDRESS + (host << 4) + rail)


def rail_at(address: do.Address) -> str:
    return "h{}/rail{}".format(*divmod(int(address) - _FIRST_ADDRESS, 16))


class Host:
    def __init__(
        self, number: int, links: Sequence[Link], job: range, settings: Settings, clock: Clock
    ) -> None:
        """`job` has the numbers of the hosts that are one another's peers, this one included."""
        self.name = f"h{number}"
        self.number = number
        self.links = links
        self.job = job
        self.saved = Memory()
        self.offered = [0] * len(links)  # packets a second, while the rail is in use
        self._settings, self._clock = settings, clock
        self.load_maps(lambda _: None)

    def load_maps(self, call: Callable[[int], None]) -> None:
        """`call` is how the sentries wake the agent."""
        self.rows: dict[int, do.SetRow] = {}
        self.peer_rows: dict[int, int] = {}
        self.tokens: dict[bytes, int] = {}  # the peer that each is expected from
        self.flared: set[int] = set()
        self.in_use: Sequence[int] = range(len(self.links))
        self.post = Post(self._settings, call, self.send_traffic)
        for link in self.links:
            link.advance()
            link.load_host()
        self.sentries = [
            Sentry(slot, link, self.post, self._clock) for slot, link in enumerate(self.links)
        ]

    def row_of(self, peer: int) -> do.SetRow:
        return self.rows.get(self.peer_rows.get(peer, DIRECT_ROW), _DIRECT)

    def send_traffic(self) -> None:
        """All of the job sends to a rail that has traffic."""
        for slot, link in enumerate(self.links):
            link.set_rate(
                self.offered[slot] if slot in self.in_use and slot != self.post.detour else 0
            )
            if link.rate:
                talkers = (address_of(other, slot) for other in self.job[:TALKERS])
                self.sentries[slot].talkers = tuple(map(flare.digest, talkers))

    def expect_flares(self, peer: int, tokens: Iterable[bytes]) -> None:
        self.tokens = {token: owner for token, owner in self.tokens.items() if owner != peer}
        self.tokens |= dict.fromkeys(tokens, peer)
        self.flared.discard(peer)

    def take_flare(self, token: bytes) -> int | None:
        """The peer that it came from, if it is expected."""
        peer = self.tokens.pop(token, None)
        if peer is not None:
            self.flared.add(peer)
        return peer
