"""Announcements out, and announcements and bitmaps in, over every rail."""

import socket
import time
from collections.abc import Iterator, Sequence

from railguard.agent.core.actions import Announce
from railguard.agent.core.evidence import AnnouncementArrived, ReportsArrived
from railguard.agent.host.nics import Nic
from railguard.bpf.wire import announcement, reports
from railguard.bpf.wire.channel import Challenge, Channel, Kind, Message, Refusal
from railguard.bpf.wire.codec import MalformedError
from railguard.common import sockets
from railguard.common.errors import RailguardError


class Messenger:
    def __init__(self, nics: Sequence[Nic], channel: Channel) -> None:
        self.channel = channel
        self.accepted = 0
        self.sockets: dict[tuple[int, int], socket.socket] = {}  # by rail and IP version
        self._latest: tuple[bytes, int] | None = None
        for slot, nic in enumerate(nics):
            for address in nic.addresses:
                try:
                    self.sockets[slot, address.version] = sockets.message_socket(address, nic.name)
                except OSError as error:
                    raise RailguardError(
                        f"cannot listen on UDP port {sockets.PORT} of {address}: {error.strerror}; "
                        "stop the other railguardd, or whatever else uses the port"
                    ) from error

    def announce(self, action: Announce) -> None:
        self._latest = announcement.encode(action.announcement), action.lifetime_ns
        datagram = self.channel.seal(Kind.ANNOUNCEMENT, *self._latest)
        for slot, address in action.destinations:
            sockets.send(self.sockets[slot, address.version], datagram, str(address))

    def receive(self, sock: socket.socket) -> Iterator[AnnouncementArrived | ReportsArrived]:
        for datagram, (source, *_) in sockets.receive(sock):
            opened = self.channel.open(time.monotonic_ns(), datagram)
            if isinstance(opened, Challenge):
                sockets.send(sock, opened.datagram, source)
            elif opened and opened.kind == Kind.CHALLENGE and self._latest:
                sockets.send(
                    sock, self.channel.seal(Kind.ANNOUNCEMENT, *self._latest, opened.nonce), source
                )
            elif opened and (evidence := self._decode(opened)):
                self.accepted += 1
                yield evidence

    def _decode(self, message: Message) -> AnnouncementArrived | ReportsArrived | None:
        try:
            if message.kind == Kind.ANNOUNCEMENT:
                told = announcement.decode(message.body)
                return AnnouncementArrived(message.sender, told, message.lifetime_ns)
            if message.kind == Kind.REPORTS:
                return ReportsArrived(reports.decode(message.body))
        except MalformedError:
            self.channel.refused[Refusal.MALFORMED] += 1
        return None
