"""A switch's control process: the real relay and channel, on a CPU that takes time."""

from collections.abc import Callable, Sequence

from railguard.bpf.wire import reports
from railguard.bpf.wire.bitmap import Bitmap
from railguard.bpf.wire.channel import Challenge, Kind
from railguard.common.units import MICROSECOND
from railguard.switchsim.simulation.network import Datagram, Network
from railguard.switchsim.switch.relay import LIFETIME_NS, Relay, Send

SEND_NS = 5 * MICROSECOND  # for each copy of a datagram
RECEIVE_NS = 50 * MICROSECOND
FIRST_SPINE_ID = 1 << 16


class Switch:
    def __init__(
        self,
        name: str,
        network: Network,
        make_relay: Callable[[int], Relay],
        read_ports: Callable[[], Bitmap],
    ) -> None:
        """`make_relay` takes an epoch. The process is stopped until `start`."""
        self.name = name
        self.on_sealed: Callable[[bytes], None] = lambda _: None  # with each body, before it goes
        self._network, self._clock = network, network.clock
        self._make_relay, self._read_ports = make_relay, read_ports
        self._relay: Relay | None = None
        self._stops = 1
        self._wake_ns: int | None = None
        self._busy_until_ns = 0
        network.attach(name, self._receive)

    def stop(self) -> None:
        """Stops nest: it runs again after as many starts."""
        self._stops += 1
        self._relay = None

    def start(self) -> None:
        self._stops -= 1
        if not self._stops:
            self._relay = self._make_relay(self._clock.now_ns // MICROSECOND)
            self._channel = self._network.channel(self.name)
            self.poll()

    def stall(self, duration_ns: int) -> None:
        """All that it sends meanwhile leaves afterwards, in order, and so is old news."""
        self._busy_until_ns = max(self._busy_until_ns, self._clock.now_ns + duration_ns)

    def poll(self) -> None:
        if self._relay:
            self._send(self._relay.on_bitmap(self._clock.now_ns, self._read_ports()))
            self._sleep(self._relay)

    def _sleep(self, relay: Relay) -> None:
        if self._wake_ns is None or relay.due_ns < self._wake_ns:
            self._wake_ns = relay.due_ns
            self._clock.at(relay.due_ns, self._wake, relay.due_ns)

    def _wake(self, planned_ns: int) -> None:
        if planned_ns != self._wake_ns:
            return
        self._wake_ns = None
        if self._relay:
            if self._relay.due_ns <= self._clock.now_ns:
                self._send(self._relay.on_due(self._clock.now_ns))
            self._sleep(self._relay)

    def _receive(self, datagram: Datagram) -> None:
        relay, now_ns = self._relay, self._clock.now_ns
        if not relay:
            return
        self._work(RECEIVE_NS)
        opened = self._channel.open(now_ns, datagram.data)
        if isinstance(opened, Challenge):
            self._transmit(opened.datagram, [datagram.source])
        elif opened and opened.kind == Kind.CHALLENGE:
            self._send([relay.all_for(now_ns, [datagram.source])], opened.nonce)
        elif opened:
            self._send(relay.on_reports(now_ns, self._network.decode_reports(opened.body)))
            self._sleep(relay)

    def _send(self, sends: list[Send], nonce: bytes = b"") -> None:
        for batch, addresses in sends:
            for body in reports.encode(batch) if addresses else ():
                self.on_sealed(body)
                self._transmit(
                    self._channel.seal(Kind.REPORTS, body, LIFETIME_NS, nonce), addresses
                )

    def _transmit(self, data: bytes, addresses: Sequence[str]) -> None:
        for address in addresses:
            self._network.send(self.name, address, data, self._work(SEND_NS))

    def _work(self, duration_ns: int) -> int:
        """How long from now until it is done, after whatever the CPU has in hand."""
        now_ns = self._clock.now_ns
        self._busy_until_ns = max(self._busy_until_ns, now_ns) + duration_ns
        return self._busy_until_ns - now_ns
