"""ToRs and spines. Every spine has a link to every ToR."""

import functools
from collections.abc import Callable, Sequence

from railguard.bpf.wire.bitmap import MAX_PORTS, Bitmap
from railguard.common.errors import UsageError
from railguard.switchsim.simulation.network import Network
from railguard.switchsim.simulation.switch import FIRST_SPINE_ID, Switch
from railguard.switchsim.switch.relay import Relay
from railguard.switchsim.switch.spine import MISSES, SpinePorts
from railguard.switchsim.switch.tor import HEARTBEAT_NS


class Fabric:
    def __init__(
        self,
        network: Network,
        spines: int,
        hosts_of: Sequence[Sequence[str]],
        read_ports: Callable[[int], Bitmap],
    ) -> None:
        """`hosts_of` has the addresses below each ToR, and `read_ports` takes a ToR's id."""
        if len(hosts_of) > MAX_PORTS:
            raise UsageError(
                f"that needs {len(hosts_of)} ToRs and a spine's bitmap holds {MAX_PORTS}; "
                "put more hosts on each"
            )
        self._network, self._clock = network, network.clock
        tor_names = [f"tor{number}" for number in range(len(hosts_of))]
        spine_names = [f"spine{number}" for number in range(spines)]
        self.tors = [
            Switch(
                name,
                network,
                functools.partial(Relay, number, 0, above=spine_names, below=hosts_of[number]),
                functools.partial(read_ports, number),
            )
            for number, name in enumerate(tor_names)
        ]
        self.spines = [
            Switch(
                name,
                network,
                functools.partial(
                    Relay, FIRST_SPINE_ID + number, spines, above=[], below=tor_names
                ),
                functools.partial(self._read_spine, number),
            )
            for number, name in enumerate(spine_names)
        ]
        self._lost = [0] * spines

    def on_flags(self, tor: int) -> None:
        """A ToR reads its ports with each heartbeat."""
        self._clock.after(HEARTBEAT_NS - self._clock.now_ns % HEARTBEAT_NS, self.tors[tor].poll)

    def cut(self, tor: int, spine: int, change: int) -> None:
        """1 cuts the link between them, and -1 undoes that. The spine's pings take a while."""
        self._network.cuts[frozenset((self.tors[tor].name, self.spines[spine].name))] += change
        pings = MISSES + 1 if change > 0 else 1
        self._clock.after(pings * SpinePorts.interval_ns, self._ping, tor, spine)

    def _ping(self, tor: int, spine: int) -> None:
        is_cut = self._network.cuts[frozenset((self.tors[tor].name, self.spines[spine].name))] > 0
        self._lost[spine] = self._lost[spine] & ~(1 << tor) | is_cut << tor
        self.spines[spine].poll()

    def _read_spine(self, spine: int) -> Bitmap:
        return Bitmap(len(self.tors), down=self._lost[spine])
