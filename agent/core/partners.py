"""The few peers with which each rail behind a plain switch counts.

A host asks some of those that send to it, and obliges those that ask.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from railguard.agent.core.actions import Action, Address, SendReceipts, SetPartner
from railguard.agent.core.evidence import PartnersCounted, ReceiptsArrived
from railguard.agent.core.partner import Partner
from railguard.agent.core.peers import Peer, Peers
from railguard.agent.core.rail import Rail
from railguard.agent.core.selftest import compare
from railguard.bpf.structs import PARTNER_ACCOUNTS, RX, TX
from railguard.bpf.wire import receipts as wire
from railguard.bpf.wire.flare import digest
from railguard.common.units import SECOND

MOST_ASKED = 4  # on a rail; its other accounts are for peers that ask us
LEASE_NS = 3 * SECOND
IDLE_NS, IDLE_PERIODS = 3 * SECOND, 4  # an idle partner gets a receipt in only one of so many
REPLACED_NS = 10 * SECOND  # an idle partner makes way for another

Ways = Callable[[Peer], Sequence[tuple[int, Address]]]


class Partners:
    def __init__(
        self,
        rails: Sequence[Rail],
        addresses: Sequence[Sequence[Address]],
        peers: Peers,
        least_loss: float,
    ) -> None:
        self.by_place: dict[tuple[int, int], Partner] = {}
        self._rails = rails
        self._addresses = addresses
        self._peers = peers
        self._least_loss = least_loss
        self._period = 0

    def of(self, slot: int) -> list[Partner]:
        return [each for each in list(self.by_place.values()) if each.place[0] == slot]

    def renew(self, now_ns: int) -> list[Action]:
        """Drops the partners that are of no more use, and asks new ones."""
        self._period += 1
        actions: list[Action] = []
        for rail in self._rails:
            strangers = list(self._strangers(rail)) if rail.counts_with_peers else []
            for partner in self.of(rail.slot):
                replaced = partner.asks and strangers and now_ns - partner.active_ns > REPLACED_NS
                silent = now_ns - partner.heard_ns > LEASE_NS
                if replaced or silent or not self._fits(rail, partner.name, partner.peer):
                    del self.by_place[partner.place]
                    actions.append(SetPartner(*partner.place, None, None))
            # Hosts start at different peers, and each time at others.
            turn = digest(self._addresses[rail.slot][0]) + self._period
            strangers.sort(key=lambda each: hash((digest(each[1]), turn)))
            asked = sum(partner.asks for partner in self.of(rail.slot))
            for name, address in strangers[: MOST_ASKED - asked]:
                if new := self._add(now_ns, rail.slot, name, address):
                    new.asks = True
                    actions.append(new.order)
        return actions

    def on_receipts(self, now_ns: int, arrival: ReceiptsArrived) -> list[Action]:
        actions: list[Action] = []
        for receipt in arrival.receipts:
            slots = (slot for slot, own in enumerate(self._addresses) if receipt.peer in own)
            slot = next(slots, None)
            if slot is None or not self._fits(self._rails[slot], arrival.peer, receipt.own):
                continue
            partner = next((each for each in self.of(slot) if each.peer == receipt.own), None)
            if not partner and receipt.asks:
                partner = self._add(now_ns, slot, arrival.peer, receipt.own)
                actions += [partner.order] if partner else []
            if partner:
                partner.on_receipt(now_ns, receipt)
        return actions

    def on_counted(
        self, now_ns: int, counted: PartnersCounted, ways: Ways, lifetime_ns: int
    ) -> list[Action]:
        actions: list[Action] = []
        owed: defaultdict[str, list[wire.Receipt]] = defaultdict(list)
        for place, counts in counted.accounts:
            if partner := self.by_place.get(place):
                receipt = partner.on_period(now_ns, counts)
                actions.append(partner.order)
                if now_ns - partner.active_ns < IDLE_NS or self._period % IDLE_PERIODS == 0:
                    owed[partner.name].append(receipt)
        for name, receipts in owed.items():
            if peer := self._peers.by_name.get(name):
                destinations = tuple(ways(peer))
                actions += (
                    SendReceipts(tuple(receipts[at : at + wire.MOST]), lifetime_ns, destinations)
                    for at in range(0, len(receipts), wire.MOST)
                )
        for rail in self._rails:
            recent = [[each.flows[way].recent for each in self.of(rail.slot)] for way in (TX, RX)]
            if suspicion := compare(recent, self._least_loss):
                rail.suspect(now_ns, suspicion)
        return actions

    def _strangers(self, rail: Rail) -> Iterator[tuple[str, Address]]:
        """Addresses that send to the rail, and could be its partners."""
        talkers, taken = set(rail.talkers), {each.peer for each in self.of(rail.slot)}
        for peer in self._peers.among(talkers):
            for _, address in peer.addresses:
                is_new = digest(address) in talkers and address not in taken
                if is_new and self._fits(rail, peer.name, address):
                    yield peer.name, address

    def _fits(self, rail: Rail, name: str, address: Address) -> bool:
        """Only an agent behind a plain switch sees our marks, and clears them."""
        peer = self._peers.by_name.get(name)
        if not (rail.counts_with_peers and peer and peer.heard):
            return False
        return any(own.version == address.version for own in self._addresses[rail.slot]) and any(
            notice.counts_with_peers and address in notice.addresses
            for notice in peer.announcement.rails
        )

    def _add(self, now_ns: int, slot: int, name: str, address: Address) -> Partner | None:
        own = next(each for each in self._addresses[slot] if each.version == address.version)
        for place in ((slot, account) for account in PARTNER_ACCOUNTS):
            if place not in self.by_place:
                partner = self.by_place[place] = Partner(now_ns, name, place, own, address)
                return partner
        return None
