"""The queue at one end of a link, which gives it a rate and lets it be paused.

    HTB --+-- control class
          +-- data class -- valve (a TBF, open or shut) -- FIFO

rg_classify in injector.bpf.c picks the class. An unshaped link has no queue until it needs one.
"""

import os
import struct

from pyroute2 import IPRoute

from railguard.common.netlink import route_socket
from railguard.common.units import MBIT, SECOND

QUEUE_S = 0.02
BURST_S = 0.01  # a link that the CPU has kept waiting may make up this much
SHORTEST_QUEUE = 256  # packets; acknowledgements take places too, and TCP stalls on a drop
PAUSED_QUEUE = 16_384  # stands for the buffers upstream, into which PFC would spread
EVERY_ETHERTYPE = 3
NO_PARENT = 0xFFFFFFFF

_ROOT, _CONTROL, _DATA, _VALVE, _FIFO = 0x10000, 0x10010, 0x10020, 0x200000, 0x300000
_RTM_NEWQDISC, _REQUEST_AND_ACK, _CREATE = 36, 0x5, 0x400
_TICK_NS, _ETHERNET = 64, 1

# A TBF's bytes a second, least charge for a packet, and bucket in bytes. Few kernels have sch_plug,
# and a merely slow TBF lets a bucketful through. This one charges more than its bucket can hold,
# so it passes nothing, and it looks again every 0.5 ms, when it expects the 1,000 bytes it lacks.
_SHUT = 2_000_000, 65_535, 64_535
_OPEN = 4_000_000_000, 0, 40_000_000


def queue_limit(rate_mbit: int | None, mtu: int) -> int:
    """In packets, while there is no pause."""
    if rate_mbit is None:
        return PAUSED_QUEUE
    return max(int(rate_mbit * MBIT / 8 * QUEUE_S / mtu), SHORTEST_QUEUE)


def add_root(index: int) -> None:
    """The kernel drops what is sent during this call. Until `add_classes`, all else passes."""
    options = _attribute(2, struct.pack("=5I", 3, 10, 0, 0, 0))  # TCA_HTB_INIT, no default class
    _set_qdisc(index, _ROOT, NO_PARENT, b"htb", options)


def add_classes(netlink: IPRoute, index: int, rate_mbit: int, mtu: int, classifier: int) -> None:
    set_rate(netlink, index, rate_mbit, mtu)
    set_valve(index, shut=False, limit=PAUSED_QUEUE)
    netlink.tc("add", "pfifo", index, _FIFO, parent=_VALVE | 1, limit=PAUSED_QUEUE)
    netlink.tc(
        "add-filter", "bpf", index, 1, parent=_ROOT, prio=1,
        protocol=EVERY_ETHERTYPE, fd=classifier, name="rg_classify",
    )  # fmt: skip


def remove(netlink: IPRoute, index: int) -> None:
    netlink.tc("del", "htb", index, _ROOT)


def set_rate(netlink: IPRoute, index: int, rate_mbit: int, mtu: int) -> None:
    """Keeps what is queued."""
    burst = 2 * mtu + int(rate_mbit * MBIT // 8 * BURST_S)
    for priority, handle in enumerate((_CONTROL, _DATA)):
        netlink.tc(
            "replace-class", "htb", index, handle, parent=_ROOT,
            rate=f"{rate_mbit}mbit", burst=burst, cburst=burst, quantum=2 * mtu, prio=priority,
        )  # fmt: skip


def set_valve(index: int, shut: bool, limit: int, parent: int = _DATA) -> None:
    """Keeps what is queued, even beyond `limit`, which is in bytes unless the FIFO is ours."""
    rate, charge, bucket = _SHUT if shut else _OPEN
    ticks = bucket * SECOND // rate // _TICK_NS
    parameters = struct.pack("=xB4xHI12xII4x", _ETHERNET, charge, rate, limit, ticks)
    _set_qdisc(index, _VALVE, parent, b"tbf", _attribute(1, parameters))


def _attribute(kind: int, value: bytes) -> bytes:
    return struct.pack("=HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)


def _set_qdisc(index: int, handle: int, parent: int, kind: bytes, options: bytes) -> None:
    """Without pyroute2, which takes a millisecond and works out a TBF's bucket by itself."""
    body = struct.pack("=4xiII4x", index, handle, parent)
    body += _attribute(1, kind + b"\0") + _attribute(2, options)
    flags = _REQUEST_AND_ACK | _CREATE
    with route_socket() as sock:
        sock.send(struct.pack("=IHH8x", 16 + len(body), _RTM_NEWQDISC, flags) + body)
        code = -struct.unpack_from("=i", sock.recv(4096), 16)[0]
    if code:
        raise OSError(code, f"{kind.decode()} qdisc: {os.strerror(code)}")
