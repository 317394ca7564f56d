"""Messages that must move nothing, sent as fast as one process can between hosts of a lab.

Each says that a rail is down or a host is leaving, so one that was believed would show.
"""

import contextlib
import itertools
import multiprocessing
import os
import random
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Self

from railguard.bpf.wire import announcement, flare, reports
from railguard.bpf.wire.announcement import Announcement, RailNotice
from railguard.bpf.wire.bitmap import Bitmap
from railguard.bpf.wire.channel import MAX_BYTES, Channel, Kind
from railguard.common import sockets
from railguard.common.errors import RailguardError, UsageError
from railguard.common.keys import read_keys
from railguard.common.units import SECOND
from railguard.common.verdict import Cause, Direction, State
from railguard.switchsim import namespaces
from railguard.switchsim.faults import Fault
from railguard.switchsim.lab import Lab

TARGETS, SENDER = ("h0", "h1"), "h2"
MAX_SECONDS = 120
RETIRED_HOSTS = 500

_LIFETIME_NS = 4 * SECOND
_IP_TRANSPARENT, _SO_RCVBUFFORCE = 19, 33
_UDP_HEADER = 8
_VARIETY = 1000


def record_failovers(lab: Lab) -> list[bytes]:
    """The messages that reach the targets while each in turn loses a rail and regains it."""
    with contextlib.ExitStack() as cleanup:
        taps = []
        for host in TARGETS:
            with namespaces.inside(lab.layout.netns(host)):
                tap = socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_UDP)
            taps.append(cleanup.enter_context(tap))
            tap.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, 4 << 20)
        for host in TARGETS:
            lab.inject(Fault(f"{host}/rail0", "blackhole"))
            deadline = time.monotonic() + 10
            while lab.agent(host).status()["rails"][0]["state"] != State.DOWN:
                if time.monotonic() > deadline:
                    raise RailguardError(f"{host} did not notice its fault; see its log")
                time.sleep(0.01)
            lab.clear()
            lab.wait_until_ready()
            lab.agent(host).reset("rail0")
        return [datagram for tap in taps for datagram in _messages_in(tap)]


def _messages_in(tap: socket.socket) -> Iterator[bytes]:
    with contextlib.suppress(BlockingIOError):
        while packet := tap.recv(1 << 16, socket.MSG_DONTWAIT):
            udp = packet[(packet[0] & 0xF) * 4 :]
            if int.from_bytes(udp[2:4]) == sockets.PORT:
                yield udp[_UDP_HEADER:]


class Messages:
    """An endless supply of each kind. The lab's key only stands in for older recordings."""

    def __init__(self, lab: Lab, recording: Sequence[bytes]) -> None:
        self._topology = lab.topology
        self._recording = recording
        self._keys = read_keys(lab.layout.key_file)
        self._wrong_keys = {key_id: os.urandom(32) for key_id in self._keys}

    def malformed(self) -> Iterator[bytes]:
        picks = random.choices(self._recording, k=_VARIETY)
        cut = [each[: random.randrange(len(each))] for each in picks]
        noise = [os.urandom(len(each)) for each in picks]
        versions = [each[:2] + b"\x7f" + each[3:] for each in picks]
        return _shuffled(cut + noise + versions)

    def forged(self) -> Iterator[bytes]:
        return _shuffled(list(self._bad_news(self._wrong_keys, epoch=1 << 62)))

    def forged_long(self) -> Iterator[bytes]:
        """The longest that is hashed at all, and so the dearest to refuse."""
        forger = Channel("h1", self._wrong_keys, 1 << 62, os.urandom)
        return itertools.repeat(forger.seal(Kind.ANNOUNCEMENT, bytes(MAX_BYTES - 37), _LIFETIME_NS))

    def forged_flares(self) -> Iterator[bytes]:
        return _shuffled([flare.MAGIC + os.urandom(16) for _ in range(_VARIETY)])

    def replayed(self) -> Iterator[bytes]:
        """The recording in its order, after the messages and challenges of an earlier run."""
        return itertools.cycle([*self._bad_news(self._keys, epoch=1), *self._recording])

    def reordered(self) -> Iterator[bytes]:
        return _shuffled(list(self._recording))

    def retired(self) -> Iterator[bytes]:
        """Recordings of hosts that once had a target's addresses. They are in order and endless."""
        names = (f"retired{number}" for number in range(RETIRED_HOSTS))
        hosts = [Channel(name, self._keys, time.time_ns(), os.urandom) for name in names]
        bodies = [announcement.encode(self._rail_is_down(host)) for host in TARGETS]
        for host in itertools.cycle(hosts):
            for body in bodies:
                yield host.seal(Kind.ANNOUNCEMENT, body, _LIFETIME_NS)
            yield host.seal(Kind.CHALLENGE, b"", SECOND, b"recorded")

    def mixed(self) -> Iterator[bytes]:
        supplies = [make(self) for kind, make in KINDS.items() if kind != "mixed"]
        return itertools.chain.from_iterable(zip(*supplies, strict=False))

    def _bad_news(self, keys: dict[int, bytes], epoch: int) -> Iterator[bytes]:
        for host in TARGETS:
            channel, told = Channel(host, keys, epoch, os.urandom), self._rail_is_down(host)
            for each in (told, replace(told, leaving=True)):
                yield channel.seal(Kind.ANNOUNCEMENT, announcement.encode(each), _LIFETIME_NS)
            yield channel.seal(Kind.CHALLENGE, b"", SECOND, os.urandom(8))
        tor = self._topology.tor_names[0]
        dead = Bitmap(self._topology.hosts, 0b11, 0b11, 0b11)
        report = reports.Report(self._topology.switch_id(tor), 0, 1 << 62, 1, _LIFETIME_NS, dead)
        for body in reports.encode([report]):
            yield Channel(tor, keys, epoch, os.urandom).seal(Kind.REPORTS, body, _LIFETIME_NS)

    def _rail_is_down(self, host: str) -> Announcement:
        first, *others = (
            RailNotice(link.lower.ifname, tuple(each.ip for each in link.lower.addresses))
            for link in self._topology.links_above(host)
        )
        down = replace(
            first, in_use=False, state=State.DOWN, direction=Direction.BOTH, cause=Cause.SILENCE
        )
        return Announcement((down, *others))


KINDS: dict[str, Callable[[Messages], Iterator[bytes]]] = {
    "malformed": Messages.malformed,
    "forged": Messages.forged,
    "forged-long": Messages.forged_long,
    "forged-flares": Messages.forged_flares,
    "replayed": Messages.replayed,
    "reordered": Messages.reordered,
    "retired": Messages.retired,
    "mixed": Messages.mixed,
}


def _shuffled(datagrams: list[bytes]) -> Iterator[bytes]:
    return itertools.cycle(random.choices(datagrams, k=10 * _VARIETY))


class Flood:
    """From h2 to every rail of h0 and h1, each with the other's address as its source.

    It runs from entering the context until leaving it, and for MAX_SECONDS at most.
    """

    def __init__(self, lab: Lab, datagrams: Iterator[bytes], cpu: int | None = None) -> None:
        if lab.topology.hosts < 3 or not lab.topology.ipv4:
            raise UsageError("a flood needs a lab with IPv4 and three hosts or more")
        self.seconds = 0.0
        self._lab = lab
        self._datagrams = datagrams
        self._cpu = cpu
        forking = multiprocessing.get_context("fork")
        self._sent = forking.RawValue("Q")
        self._cpu_s = forking.RawValue("d")
        self._process = forking.Process(target=self._send, args=(os.getpid(),), daemon=True)

    @property
    def sent(self) -> int:
        return int(self._sent.value)

    @property
    def cpu_s(self) -> float:
        """What the sending process has had of a core."""
        return float(self._cpu_s.value)

    def __enter__(self) -> Self:
        with namespaces.inside(self._lab.layout.netns(SENDER)):
            self._process.start()
        while not self.sent and self._process.is_alive():
            time.sleep(0.005)
        self._began = time.monotonic()
        return self

    def __exit__(self, error: object, *_: object) -> None:
        self.seconds = time.monotonic() - self._began
        ended_early = not self._process.is_alive()
        self._process.kill()
        self._process.join()
        if ended_early and not error:
            raise RailguardError(f"the flood failed, or reached its limit of {MAX_SECONDS} s")

    def _send(self, parent: int) -> None:
        if self._cpu is not None:
            os.sched_setaffinity(0, [self._cpu])
        ways, deadline = list(self._open_ways()), time.monotonic() + MAX_SECONDS
        while time.monotonic() < deadline and os.getppid() == parent:
            sent = 0
            for datagram in itertools.islice(self._datagrams, 64):
                for way in ways:
                    try:
                        way.send(datagram)
                        sent += 1
                    except OSError:  # the target's link is down, and its switch has said so
                        pass
            self._sent.value += sent
            self._cpu_s.value = time.process_time()

    def _open_ways(self) -> Iterator[socket.socket]:
        rails = [self._lab.topology.links_above(host) for host in TARGETS]
        for pair in zip(*rails, strict=True):
            for source, target in itertools.permutations(pair):
                way = socket.socket(socket.AF_INET, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
                way.setsockopt(socket.IPPROTO_IP, _IP_TRANSPARENT, 1)
                way.setsockopt(socket.IPPROTO_IP, socket.IP_TOS, sockets.TRAFFIC_CLASS)
                way.bind((str(source.lower.address(4)), 0))
                way.connect((str(target.lower.address(4)), sockets.PORT))
                yield way
