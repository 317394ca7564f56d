"""When, and over which rails, to tell the peers about ours."""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import chain, islice, product

from railguard.agent.core.actions import Address
from railguard.agent.core.paths import RailSet, pairs
from railguard.agent.core.peers import Peer, Peers
from railguard.bpf.wire.announcement import RailNotice
from railguard.common.units import MILLISECOND, SECOND

# News goes out at once and three times more, since it may travel beside the loss that it tells of.
REPEATS_NS = (0, 3 * MILLISECOND, 20 * MILLISECOND, 200 * MILLISECOND)
PERIOD_NS = SECOND
PERIOD_PER_PEER_NS = 10 * MILLISECOND  # so refreshes never pass 100 a second
BATCH = 8  # hosts; probes get a turn between batches
URGENT_GAP_NS = MILLISECOND // 2
# Beyond this many hosts, news goes out only with the last repeat, and slowly, to spare the CPU.
NEAR_HOSTS, FAR_GAP_NS = 1024, 4 * MILLISECOND
KNOWN_SEEDS_A_STEP = 16

Destination = tuple[int, Address]
Pair = tuple[int, int]


class Announcer:
    def __init__(
        self, peers: Peers, seeds: Sequence[Address], notices: Sequence[RailNotice]
    ) -> None:
        self.due_ns = 0
        self._peers = peers
        self._seeds = seeds
        self._versions = [{address.version for address in rail.addresses} for rail in notices]
        self._repeats_ns: deque[int] = deque()
        self._round: Iterator[list[Destination]] | None = None
        self._round_ns = self._told = 0
        self._urgent = False
        self._first: dict[str, None] = {}  # a set that keeps its order
        self._turn = 0

    @property
    def period_ns(self) -> int:
        hosts = max(len(self._peers.by_name), len(self._seeds))
        return max(PERIOD_NS, hosts * PERIOD_PER_PEER_NS)

    @property
    def lifetime_ns(self) -> int:
        return 4 * self.period_ns

    def on_news(self, now_ns: int, first: Sequence[Peer] = ()) -> None:
        """`first` are the peers that are waiting for it most: those that send to us."""
        self._first = dict.fromkeys(peer.name for peer in first)
        self._repeats_ns = deque(now_ns + delay_ns for delay_ns in REPEATS_NS)
        self._round, self.due_ns = None, now_ns

    def on_due(self, now_ns: int, own: RailSet) -> tuple[Destination, ...]:
        if self._round is None:
            self._urgent = bool(self._repeats_ns)
            if self._urgent:
                self._repeats_ns.popleft()
            self._turn += 1
            self._round, self._round_ns = self._hosts(own, 2 if self._urgent else 1), now_ns
            self._told = 0
        batch = list(islice(self._round, BATCH))
        self._told += len(batch)
        near = self._told < NEAR_HOSTS
        if len(batch) == BATCH and (near or not self._repeats_ns):
            urgent_gap_ns = URGENT_GAP_NS if near else FAR_GAP_NS
            self.due_ns = now_ns + (urgent_gap_ns if self._urgent else BATCH * PERIOD_PER_PEER_NS)
        else:
            self._round = None
            next_ns = self._round_ns + self.period_ns
            self.due_ns = self._repeats_ns[0] if self._repeats_ns else next_ns
        return tuple(chain.from_iterable(batch))

    def everyone(self, own: RailSet, copies: int) -> Iterator[Destination]:
        return chain.from_iterable(self._hosts(own, copies))

    def _hosts(self, own: RailSet, copies: int) -> Iterator[list[Destination]]:
        """The ways to each host. No step takes long, however many there are."""
        known, first = self._peers.by_name, self._first
        rest = (name for name in list(known) if name not in first)
        for name in chain(first, rest):
            if peer := known.get(name):  # it may have left since
                yield self.ways_to(peer, own, copies)
        for count, seed in enumerate(self._seeds, 1):
            rails = [rail for rail in own.in_use if seed.version in self._versions[rail]]
            if rails and not self._peers.knows(seed):
                yield [(rails[self._turn % len(rails)], seed)]
            elif count % KNOWN_SEEDS_A_STEP == 0:
                yield []

    def ways_to(self, peer: Peer, own: RailSet, copies: int) -> list[Destination]:
        """Rounds take turns over the rails, so no one bad path silences us.

        The rails that we take to be shared may be the very ones that the peer has just lost, and
        its news cannot reach us either. So where they are few, one copy goes another way.
        """
        shared = pairs(own, peer.rails)
        chosen = self._in_turn(shared, copies)
        if len(shared) == 1 or not peer.heard:
            every = product(own.in_use, range(len(peer.announcement.rails)))
            chosen += self._in_turn([pair for pair in every if pair not in shared], 1)
        ways = []
        for rail, theirs in chosen:
            addresses = peer.announcement.rails[theirs].addresses
            ways += [(rail, to) for to in addresses if to.version in self._versions[rail]][:1]
        return ways

    def _in_turn(self, options: Sequence[Pair], count: int) -> list[Pair]:
        size = len(options)
        return [options[(self._turn + step) % size] for step in range(min(count, size))]
