"""Keeping a device's data aside for a moment, because it drops packets while it gets a qdisc.

    egress -- rg_to_siding --> valve, veth --> rg_from_siding -- the same egress, from the top

Data leaves before any other filter has seen it, so an agent counts it once, on its return.
"""

import contextlib
import socket
import time
from collections.abc import Iterator

from pyroute2 import IPRoute, NetlinkError

from railguard.bpf import hooks
from railguard.bpf.hooks import TcSide
from railguard.bpf.loader import BpfObject
from railguard.bpf.structs import FIRST_LINK_IFINDEX
from railguard.common.netlink import read_queue, route_socket
from railguard.switchsim import shaping

_INDEX = FIRST_LINK_IFINDEX - 1  # SIDING in injector.bpf.c
_ROOM_BYTES = 64 << 20
_STEP_S, _MOST_STEPS = 0.002, 500
# Of the filters that share a priority, the newest runs first.
_FILTER = {"handle": 0x5257, "parent": 0xFFFFFFF3, "prio": 1, "protocol": shaping.EVERY_ETHERTYPE}


@contextlib.contextmanager
def data_aside(netlink: IPRoute, programs: BpfObject, index: int, mtu: int) -> Iterator[None]:
    """For the current namespace. Nothing of it is left afterwards but a clsact qdisc."""
    with contextlib.suppress(NetlinkError):  # only a host with no agent lacks one
        netlink.tc("add", "clsact", index)
    with contextlib.ExitStack() as undo:
        peer = {"ifname": "siding1", "mtu": mtu}
        netlink.link("add", ifname="siding0", index=_INDEX, kind="veth", mtu=mtu, peer=peer)
        undo.callback(netlink.link, "del", index=_INDEX)
        far = socket.if_nametoindex("siding1")
        hooks.attach_tc(far, TcSide.INGRESS, programs.program("rg_from_siding"))
        _set_valve(shut=True)
        for end in (far, _INDEX):
            netlink.link("set", index=end, state="up")
        program = {"fd": programs.program("rg_to_siding"), "name": "siding", "direct_action": True}
        undo.callback(time.sleep, _STEP_S)  # for the last packets to come back
        netlink.tc("add-filter", "bpf", index, **_FILTER, **program)
        undo.callback(netlink.tc, "del-filter", "bpf", index, **_FILTER)
        undo.callback(_empty)
        yield


def _set_valve(shut: bool) -> None:
    shaping.set_valve(_INDEX, shut, _ROOM_BYTES, shaping.NO_PARENT)


def _empty() -> None:
    _set_valve(shut=False)
    with route_socket() as sock:
        for _ in range(_MOST_STEPS):
            if not read_queue(sock, _INDEX).backlog_bytes:
                return
            time.sleep(_STEP_S)
