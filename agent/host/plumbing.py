"""Keeping the host's routes and neighbours fit for steering, and putting them back.

`sync` compares the kernel's tables with what they should be and mends the difference, so it
may run at any time and any number of times. All of it is slow, and none is needed at the
moment of a fault.
"""

import contextlib
import copy
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from ipaddress import ip_address
from pathlib import Path

from railguard.agent.heap import makes_cycles
from railguard.agent.host import sysctls
from railguard.agent.host.ledger import Ledger
from railguard.agent.host.listings import read_held_neighbours, read_routes
from railguard.agent.host.nics import Nic
from railguard.agent.host.resolve import resolve
from railguard.agent.host.routes import PROTOCOL, Route, first_routes, room, standbys, with_room
from railguard.agent.host.tables import Tables
from railguard.bpf.wire.link import family_of
from railguard.common.errors import RailguardError

# Held for a gateway that has never answered on a dead rail. With no neighbour entry at all,
# packets would wait for one and never reach the program that steers them.
PLACEHOLDER = "020000000000"

Held = dict[str, str]  # as in Ledger.neighbours


class Plumbing:
    def __init__(self, nics: Sequence[Nic], rails: Sequence[str], ledger_path: Path) -> None:
        """`rails` are the interfaces as configured. Rails' names may change with their order."""
        self.nics = list(nics)
        self._rails = rails
        self._path = ledger_path
        self._saved = Ledger.load(ledger_path)
        self._ledger = copy.deepcopy(self._saved)
        self._routeless: set[str] = set()
        self._refusals: list[str] = []
        self.follow(nics)

    def follow(self, nics: Sequence[Nic]) -> None:
        """Takes the rails' NICs as they are now. An absent one's name may have gone to another."""
        self.nics = [
            nic if nic.device else replace(nic, name=f"({rail})")
            for rail, nic in zip(self._rails, nics, strict=True)
        ]
        self._ledger.follow(dict(zip(self._rails, (nic.name for nic in self.nics), strict=True)))
        self._families = {
            (nic.name, family_of(each)) for nic in self.nics for each in nic.addresses
        }

    @contextlib.contextmanager
    def _tables(self) -> Iterator[Tables]:
        with contextlib.closing(Tables(self.nics)) as tables:
            yield tables
        self._refusals = tables.refusals

    @property
    def _routes(self) -> list[Route]:
        routes = self._ledger.routes
        return [route for route in routes if (route.interface, route.family) in self._families]

    @property
    def _gateways(self) -> dict[tuple[str, int], Route]:
        return first_routes(self._routes)

    def gateway_macs(self) -> Iterator[tuple[int, int, bytes]]:
        """A rail's slot, a family, and where its steered packets go first."""
        for slot, nic in enumerate(self.nics):
            for family in map(family_of, nic.addresses):
                route = self._gateways.get((nic.name, family))
                mac = self._ledger.neighbours.get(route.neighbour) if route else None
                if mac and mac != PLACEHOLDER and nic.device:
                    yield slot, family, bytes.fromhex(mac)

    def problems(self) -> list[str]:
        found = list(self._refusals)
        usable = {(slot, family) for slot, family, _ in self.gateway_macs()}
        mtus = [nic.mtu for nic in self.nics]
        for family in sorted({family for _, family in self._families}):
            name = ("IPv4", "IPv6")[family]
            found += [
                f"{nic.name} cannot take over {name} traffic: it needs an {name} address and a "
                "route of its own through a gateway that answers"
                for slot, nic in enumerate(self.nics)
                if (slot, family) not in usable and nic.device
            ]
            if size := room(max(mtus), min(mtus), family).too_big:
                found.append(
                    f"at MTU {min(mtus)} there is no room to steer the largest RoCE packets over "
                    f"{name} ({size} bytes); raise the MTU, or use a smaller RoCE MTU"
                )
        return found

    @makes_cycles
    def sync(self, doubted: Collection[int] = ()) -> None:
        """The gateways of the rails in `doubted` are asked for their MAC addresses again."""
        present, kept = read_routes(self.nics)
        held = read_held_neighbours(self.nics)  # read second: see _adopt
        self._adopt(present, held)
        self._ask_gateways(doubted)
        keys = {route.key for route in present}
        self._routeless = {route.interface for route in self._routes if route.key not in keys}
        self._record_and_set_sysctls()
        with self._tables() as tables:
            tables.keep_local(self._vanishing_addresses(), kept)  # first: standby routes name them
            self._apply(tables, present, held)

    def note_set_down(self, interfaces: Collection[str]) -> None:
        """Quick, and cannot wait for `sync`: the interface may be up again at any moment."""
        self._routeless.update(interfaces)
        self._record_and_set_sysctls()

    def recheck_gateways(self, doubted: Collection[int]) -> None:
        """Cheap unless a gateway has changed."""
        known = dict(self._ledger.neighbours)
        self._ask_gateways(doubted)
        if self._ledger.neighbours != known:
            self.sync()

    def _adopt(self, present: list[Route], held: Held) -> None:
        """Follows the operator's changes to routes, and notes the neighbours that they hold.

        A route that vanished along with our neighbour entry went because its interface was set
        down, and is put back afterwards. One that vanished alone was deleted on purpose.
        """
        ledger = self._ledger
        found = {route.key: route for route in present if route.protocol != PROTOCOL}
        kept = {}
        for old in ledger.routes:
            if now := found.get(old.key):
                is_ours = old.interface in ledger.mtus and now == with_room(old, ledger.mtus)
            else:
                is_ours = old.neighbour in ledger.neighbours and old.neighbour not in held
            if is_ours:
                kept[old.key] = old
        ledger.routes = list((found | kept).values())
        ledger.mtus = {nic.name: nic.mtu for nic in self.nics}
        for name in {route.neighbour for route in self._routes} - ledger.neighbours.keys():
            if name in held:
                ledger.theirs.append(name)
                ledger.neighbours[name] = held[name]

    def _ask_gateways(self, doubted: Collection[int]) -> None:
        known = self._ledger.neighbours
        for slot, nic in enumerate(self.nics):
            own = {family_of(address): address for address in nic.addresses}
            routes = {each.neighbour: each for each in self._routes if each.interface == nic.name}
            for name, route in routes.items():
                settled = known.get(name, PLACEHOLDER) != PLACEHOLDER and slot not in doubted
                if settled or name in self._ledger.theirs or not nic.device:
                    continue
                if mac := resolve(nic, own[route.family], ip_address(route.gateway)):
                    known[name] = mac.hex()
                elif slot in doubted:
                    known.setdefault(name, PLACEHOLDER)

    def _record_and_set_sysctls(self) -> None:
        originals = self._ledger.sysctls
        wanted = sysctls.wanted(self.nics, self._routeless, originals)
        sysctls.write({path: old for path, old in originals.items() if path not in wanted})
        self._ledger.sysctls = {path: originals.get(path) or sysctls.read(path) for path in wanted}
        if self._ledger != self._saved:
            self._ledger.save(self._path)
            self._saved = copy.deepcopy(self._ledger)
        sysctls.write(wanted)

    def _apply(self, tables: Tables, present: list[Route], held: Held) -> None:
        gateways, existing = self._gateways, set(present)
        primaries = [with_room(route, self._ledger.mtus) for route in self._routes]
        spares = {each for route in primaries for each in standbys(route, self.nics, gateways)}
        unrouted = {
            route.neighbour
            for route in primaries
            if route not in existing and not tables.put(route)
        }
        for route in existing - spares:
            if route.protocol == PROTOCOL:
                tables.delete(route)
        for route in spares - existing:
            tables.put(route)
        # Last, and only once its routes are back: _adopt reads a missing entry as a sign.
        for name in {route.neighbour for route in primaries} - unrouted:
            mac = self._ledger.neighbours.get(name)
            if mac and held.get(name) != mac:
                tables.hold(name, mac)

    def _vanishing_addresses(self) -> set[str]:
        """Any stops being local when its NIC goes, and an IPv6 one when that is only set down."""
        return {
            str(address)
            for nic in self.nics
            for address in nic.addresses
            if address.version == 6 or not nic.device
        }

    def revert(self) -> None:
        if self._saved == Ledger():
            return
        present, kept = read_routes(self.nics)
        held = read_held_neighbours(self.nics)
        self._adopt(present, held)
        with self._tables() as tables:
            for route in present:
                if route.protocol == PROTOCOL:
                    tables.delete(route)
            for route in self._routes:
                tables.put(route)
            for name in held.keys() & self._ledger.neighbours.keys() - set(self._ledger.theirs):
                tables.release(name)
            tables.keep_local(set(), kept)
        sysctls.write(self._ledger.sysctls)
        if self._refusals:
            raise RailguardError(f"{self._refusals[0]}; mend that by hand, and delete {self._path}")
        self._path.unlink()
        self._saved, self._ledger = Ledger(), Ledger()
