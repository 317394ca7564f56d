"""The sending end of a link: its rate, and its pauses."""

import contextlib
import socket
import time

from pyroute2 import IPRoute

from railguard.bpf.loader import BpfObject
from railguard.common.netlink import read_queue, route_socket
from railguard.common.units import SECOND
from railguard.switchsim import namespaces, shaping, siding

VETH_SPEED_MBIT = 10_000
DRAIN_NS = SECOND  # for what a pause held, before the queue has its usual limit again


class Sender:
    def __init__(self, programs: BpfObject, netns: str, ifname: str, mtu: int) -> None:
        self.pauses = 0
        self._programs = programs
        self._netns = netns
        self._mtu = mtu
        with namespaces.inside(netns):
            self._index = socket.if_nametoindex(ifname)
        self._rate_mbit: int | None = None
        self._has_queue = self._keeps_queue = self._paused = False
        self._drain_by_ns: int | None = None

    def set_rate(self, rate_mbit: int | None) -> None:
        if rate_mbit == self._rate_mbit:
            return
        self._rate_mbit = rate_mbit
        with namespaces.netlink_in(self._netns) as netlink:
            if rate_mbit is None and not self._keeps_queue:
                shaping.remove(netlink, self._index)
                self._has_queue = False
            elif self._has_queue:
                shaping.set_rate(netlink, self._index, rate_mbit or VETH_SPEED_MBIT, self._mtu)
                self._set_valve()
            else:
                self._add_queue(netlink, contextlib.nullcontext())

    def prepare_to_pause(self) -> None:
        """Slow the first time. The queue then stays, since taking one away loses packets."""
        if not self._has_queue:
            with namespaces.netlink_in(self._netns) as netlink:
                self._add_queue(
                    netlink, siding.data_aside(netlink, self._programs, self._index, self._mtu)
                )
        self._keeps_queue = True

    def set_paused(self, paused: bool) -> None:
        if paused != self._paused:
            self._paused = paused
            self.pauses += paused
            self._drain_by_ns = None if paused else time.monotonic_ns() + DRAIN_NS
            with namespaces.inside(self._netns):
                self._set_valve()

    def is_draining(self) -> bool:
        """To be asked again soon while true. The last call restores the queue's limit."""
        if self._drain_by_ns is None:
            return False
        with namespaces.inside(self._netns), route_socket() as sock:
            backlog_bytes = read_queue(sock, self._index).backlog_bytes
            if backlog_bytes > self._mtu and time.monotonic_ns() < self._drain_by_ns:
                return True
            self._drain_by_ns = None
            self._set_valve()
        return False

    def _set_valve(self) -> None:
        limit = shaping.queue_limit(self._rate_mbit, self._mtu)
        if self._paused or self._drain_by_ns:
            limit = max(limit, shaping.PAUSED_QUEUE)
        shaping.set_valve(self._index, self._paused, limit)

    def _add_queue(self, netlink: IPRoute, guard: contextlib.AbstractContextManager[None]) -> None:
        with guard:
            shaping.add_root(self._index)
        classifier = self._programs.program("rg_classify")
        shaping.add_classes(
            netlink, self._index, self._rate_mbit or VETH_SPEED_MBIT, self._mtu, classifier
        )
        self._has_queue = True
        self._set_valve()
