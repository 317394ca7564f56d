"""The netlink exchanges that run beside detection.

Everything else goes through pyroute2. These do not, because decoding one message with it
holds the interpreter for about as long as a whole failover may take, and leaves cyclic garbage.
"""

import errno
import os
import socket
import struct
import sys
from collections.abc import Iterator
from typing import NamedTuple

_HEADER = struct.Struct("=IHHII")
_ATTRIBUTE = struct.Struct("=HH")
_LINK = struct.Struct("=BxHiII")
_TC = struct.Struct("=BxxxiIII")
_TC_STATS = struct.Struct("=QIIIIIII")

_NLMSG_ERROR, _NLMSG_DONE = 2, 3
_RTM_NEWLINK, _RTM_DELLINK, _RTM_GETLINK = 16, 17, 18
_RTM_NEWQDISC, _RTM_GETQDISC = 36, 38
_REQUEST, _ACK, _ECHO, _DUMP_INTERRUPTED, _DUMP = 0x1, 0x4, 0x8, 0x10, 0x300
_ATTRIBUTE_KIND = 0x3FFF  # the two bits above it are flags
_DUMP_TRIES = 10
_LARGEST = 96 << 10  # a link's message, with up to 64 KiB of other names
# IFLA_EXT_MASK, to skip statistics. With no mask, the list ends silently at a link of over 32 KiB.
_ALL_LINKS = bytes(_LINK.size) + struct.pack("=HHI", 8, 29, 0x8)
_RTMGRP_LINK, _RTMGRP_TC, _RTMGRP_ADDRESSES = 0x1, 0x8, 0x10 | 0x100
_TCA_STATS = 3
_TC_H_ROOT = 0xFFFFFFFF
IFF_UP, IFF_LOWER_UP = 0x1, 0x10000


class LinkState(NamedTuple):
    ifindex: int
    enabled: bool
    carrier: bool


class QueueStats(NamedTuple):
    sent_bytes: int
    backlog_bytes: int
    drops: int


class LinkMessage(NamedTuple):
    ifindex: int
    hardware: int  # ARPHRD_*
    attributes: dict[int, bytes]


def _messages(data: bytes) -> Iterator[tuple[int, int, bytes]]:
    """Each one's kind, flags and body."""
    offset = 0
    while offset + _HEADER.size <= len(data):
        length, kind, flags, *_ = _HEADER.unpack_from(data, offset)
        yield kind, flags, data[offset + _HEADER.size : offset + length]
        offset += max(length + 3 & ~3, _HEADER.size)


def attributes(data: bytes) -> dict[int, bytes]:
    found, offset = {}, 0
    while offset + _ATTRIBUTE.size <= len(data):
        length, kind = _ATTRIBUTE.unpack_from(data, offset)
        found[kind & _ATTRIBUTE_KIND] = data[offset + _ATTRIBUTE.size : offset + length]
        offset += max(length + 3 & ~3, _ATTRIBUTE.size)
    return found


def find_attribute(data: bytes, wanted: int) -> bytes | None:
    return attributes(data).get(wanted)


def number(attribute: bytes) -> int:
    return int.from_bytes(attribute, sys.byteorder)


def _check(receipt: bytes) -> None:
    if code := -int.from_bytes(receipt[:4], sys.byteorder, signed=True):
        raise OSError(code, errno.errorcode.get(code, "unknown error"))


def _send(sock: socket.socket, kind: int, flags: int, body: bytes) -> None:
    sock.send(_HEADER.pack(_HEADER.size + len(body), kind, _REQUEST | flags, 0, 0) + body)


def route_socket(groups: int = 0) -> socket.socket:
    sock = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE)
    sock.bind((0, groups))
    return sock


class LinkMonitor:
    """Reports every link once, and then each change. Never blocks."""

    def __init__(self) -> None:
        self.socket = route_socket(_RTMGRP_LINK)
        self.socket.setblocking(False)
        self._ask_for_all()

    def _ask_for_all(self) -> None:
        _send(self.socket, _RTM_GETLINK, _DUMP, _ALL_LINKS)

    def read(self) -> list[LinkState]:
        states: list[LinkState] = []
        messages, overflowed = drain(self.socket)
        for kind, body in messages:
            is_link = kind in (_RTM_NEWLINK, _RTM_DELLINK) and len(body) >= _LINK.size
            if is_link and body[0] == socket.AF_UNSPEC:
                _, _, ifindex, flags, _ = _LINK.unpack_from(body)
                flags = flags if kind == _RTM_NEWLINK else 0
                states.append(LinkState(ifindex, bool(flags & IFF_UP), bool(flags & IFF_LOWER_UP)))
        if overflowed:
            self._ask_for_all()
        return states


class InterfaceChanges:
    """Hears of changes to interfaces, their addresses and their tc filters. Never blocks."""

    def __init__(self) -> None:
        self.socket = route_socket(_RTMGRP_LINK | _RTMGRP_TC | _RTMGRP_ADDRESSES)
        self.socket.setblocking(False)

    def read(self) -> dict[int, bool] | None:
        """By ifindex, whether it was removed. None if some news was lost."""
        changes: dict[int, bool] = {}
        messages, overflowed = drain(self.socket)
        for kind, body in messages:
            ifindex = number(body[4:8])  # the same place in all three
            removed = kind == _RTM_DELLINK and body[0] == socket.AF_UNSPEC
            changes[ifindex] = removed or changes.get(ifindex, False)
        return None if overflowed else changes


def drain(sock: socket.socket) -> tuple[list[tuple[int, bytes]], bool]:
    """All that is waiting, and whether the kernel had to drop any."""
    messages: list[tuple[int, bytes]] = []
    overflowed = False
    while True:
        try:
            messages += ((kind, body) for kind, _, body in _messages(sock.recv(_LARGEST)))
        except BlockingIOError:
            return messages, overflowed
        except OSError as error:
            if error.errno != errno.ENOBUFS:
                raise
            overflowed = True


def read_queue(sock: socket.socket, ifindex: int) -> QueueStats:
    """The root qdisc's counters. Blocks on the kernel's routing lock; raises OSError."""
    _send(sock, _RTM_GETQDISC, _ACK | _ECHO, _TC.pack(0, ifindex, 0, _TC_H_ROOT, 0))
    stats = QueueStats(0, 0, 0)  # a device with no queue is answered with the bare receipt
    while True:
        for kind, _, body in _messages(sock.recv(_LARGEST)):
            if kind == _RTM_NEWQDISC and (raw := find_attribute(body[_TC.size :], _TCA_STATS)):
                if len(raw) < _TC_STATS.size:
                    raise OSError(errno.EBADMSG, os.strerror(errno.EBADMSG))
                sent, _, drops, _, _, _, _, backlog = _TC_STATS.unpack_from(raw)
                stats = QueueStats(sent, backlog, drops)
            elif kind == _NLMSG_ERROR:
                _check(body)
                return stats


def list_links(sock: socket.socket) -> Iterator[LinkMessage]:
    """Blocks on the kernel's routing lock; raises OSError."""
    for body in dump(sock, _RTM_GETLINK, _ALL_LINKS):
        _, hardware, ifindex, _, _ = _LINK.unpack_from(body)
        yield LinkMessage(ifindex, hardware, attributes(body[_LINK.size :]))


def dump(sock: socket.socket, kind: int, request: bytes) -> list[bytes]:
    """The body of each entry of a table. Blocks on the kernel's routing lock; raises OSError.

    A table that changes meanwhile may be listed with gaps, so it is asked for again.
    """
    for _ in range(_DUMP_TRIES):
        _send(sock, kind, _DUMP, request)
        bodies, is_whole = _read_dump(sock)
        if is_whole:
            return bodies
    raise OSError(errno.EBUSY, "the host's interfaces or routes kept changing while they were read")


def _read_dump(sock: socket.socket) -> tuple[list[bytes], bool]:
    bodies: list[bytes] = []
    is_whole = True
    while True:
        for kind, flags, body in _messages(sock.recv(_LARGEST)):
            is_whole &= not flags & _DUMP_INTERRUPTED
            if kind in (_NLMSG_DONE, _NLMSG_ERROR):
                _check(body)
                return bodies, is_whole
            bodies.append(body)
