"""A link's rate: an HTB with one class for data, and one above it for control traffic."""

from pyroute2 import IPRoute

from railguard.common.sockets import TRAFFIC_CLASS
from railguard.common.units import MBIT

QUEUE_S = 0.02
BURST_S = 0.01  # a link that the CPU has kept waiting may make up this much
SHORTEST_QUEUE = 256  # packets; acknowledgements take places too, and TCP stalls on a drop

_ROOT, _CONTROL, _DATA, _DATA_QUEUE = 0x10000, 0x10010, 0x10020, 0x200000
_IPV4, _ARP, _IPV6 = 0x0800, 0x0806, 0x86DD
# EtherType, and a value and mask for a 32-bit word at an offset in its header.
_CONTROL_TRAFFIC = (
    (_ARP, 0, 0, 0),
    (_IPV4, TRAFFIC_CLASS << 16, 0xFC << 16, 0),
    (_IPV6, TRAFFIC_CLASS << 20, 0xFC << 20, 0),
    (_IPV6, 58 << 8 | 255, 0xFFFF, 4),  # neighbour discovery: ICMPv6 with the full hop limit
)


def set_rate(netlink: IPRoute, index: int, rate_mbit: int | None, mtu: int) -> None:
    """Changing one rate for another keeps what is queued."""
    shaped = any(qdisc.get("kind") == "htb" for qdisc in netlink.get_qdiscs(index))
    if rate_mbit is None:
        if shaped:
            netlink.tc("del", "htb", index, _ROOT)
        return
    if not shaped:
        netlink.tc("add", "htb", index, _ROOT, default=_DATA & 0xFFFF)
    bytes_per_s = rate_mbit * MBIT // 8
    burst = 2 * mtu + int(bytes_per_s * BURST_S)
    for priority, handle in enumerate((_CONTROL, _DATA)):
        netlink.tc(
            "replace-class", "htb", index, handle, parent=_ROOT,
            rate=f"{rate_mbit}mbit", burst=burst, cburst=burst, quantum=2 * mtu, prio=priority,
        )  # fmt: skip
    limit = max(int(bytes_per_s * QUEUE_S / mtu), SHORTEST_QUEUE)
    netlink.tc("replace", "pfifo", index, _DATA_QUEUE, parent=_DATA, limit=limit)
    if not shaped:
        for priority, (ethertype, value, mask, offset) in enumerate(_CONTROL_TRAFFIC, 1):
            netlink.tc(
                "add-filter", "u32", index, parent=_ROOT, prio=priority,
                protocol=ethertype, target=_CONTROL, keys=[f"{value:#x}/{mask:#x}+{offset}"],
            )  # fmt: skip
