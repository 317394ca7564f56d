"""A driver's statistics, as `ethtool -S` and `ethtool -I --show-fec` get them.

Every call may wait for firmware while it holds the kernel's routing lock, and raises OSError.
"""

import ctypes
import errno
import fcntl
import mmap
import os
import socket
import struct

from railguard.agent.core.counternames import LANES, Meaning

MAX_STATISTICS = 65_536

_SIOCETHTOOL = 0x8946
_GSTRINGS, _GSTATS, _GSSET_INFO = 0x1B, 0x1D, 0x37
_SS_STATS = 1
_NAME_BYTES = 32
_IFREQ = struct.Struct("16sP16x")
_SSET_INFO, _STRINGS, _STATS = struct.Struct("=IIQI"), struct.Struct("=III"), struct.Struct("=II")
_PROT_NONE = 0

_NETLINK_GENERIC = 16
_MESSAGE = struct.Struct("=IHHIIBBxx")  # the headers of netlink and of generic netlink
_ERROR = struct.Struct("=4xH10xi")
_NLMSG_ERROR, _REQUEST, _NESTED = 2, 1, 0x8000
_CONTROLLER, _GET_FAMILY, _FAMILY_ID, _FAMILY_NAME = 0x10, 3, 1, 2
_FEC_GET, _FEC_HEADER, _FEC_STATS = 29, 1, 5
_DEV_INDEX, _FLAGS = 1, 3
_COMPACT_BITSETS, _WITH_STATS = 1, 4
_FEC_MEANINGS = {
    2: Meaning.FEC_CORRECTED_BLOCKS,
    3: Meaning.FEC_UNCORRECTED_BLOCKS,
    4: Meaning.FEC_CORRECTED_BITS,
}

_libc = ctypes.CDLL(None, use_errno=True)


def statistic_names(interface: str) -> dict[str, int]:
    """Each with its place among the values. Empty if the driver has none."""
    if not (count := statistic_count(interface)):
        return {}
    request = _STRINGS.pack(_GSTRINGS, _SS_STATS, count)
    answer = _ioctl(interface, request, count * _NAME_BYTES)
    _expect(count, _STRINGS.unpack_from(answer)[2])
    return {
        answer[start : start + _NAME_BYTES].partition(b"\0")[0].decode("latin-1"): place
        for place, start in enumerate(range(_STRINGS.size, len(answer), _NAME_BYTES))
    }


def statistic_count(interface: str) -> int:
    request = _SSET_INFO.pack(_GSSET_INFO, 0, 1 << _SS_STATS, 0)
    _, _, supported, count = _SSET_INFO.unpack(_ioctl(interface, request, 0))
    if count > MAX_STATISTICS:
        raise OSError(errno.E2BIG, f"{count:,} statistics; the limit is {MAX_STATISTICS:,}")
    return int(count) if supported else 0


def statistic_values(interface: str, count: int) -> memoryview:
    """Fails unless there are still `count`. Their number follows the NIC's queues."""
    answer = _ioctl(interface, _STATS.pack(_GSTATS, count), count * 8)
    _expect(count, _STATS.unpack_from(answer)[1])
    return memoryview(answer)[_STATS.size :].cast("Q")


def _expect(count: int, found: int) -> None:
    if found != count:
        raise OSError(errno.EAGAIN, "the list of statistics has changed")


def _ioctl(interface: str, request: bytes, room: int) -> bytes:
    """Most kernels write all that they have, whatever the room, so a barred page ends ours."""
    size = len(request) + room
    barrier = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    with (
        mmap.mmap(-1, barrier + mmap.PAGESIZE, mmap.MAP_PRIVATE) as buffer,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sock,
    ):
        address = ctypes.addressof(ctypes.c_char.from_buffer(buffer))
        page = ctypes.c_void_p(address + barrier), ctypes.c_size_t(mmap.PAGESIZE)
        if _libc.mprotect(*page, _PROT_NONE):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        buffer[: len(request)] = request
        fcntl.ioctl(sock, _SIOCETHTOOL, _IFREQ.pack(os.fsencode(interface), address))
        return buffer[:size]


def fec_counts(ifindex: int) -> dict[Meaning, int]:
    """The standard FEC statistics. A driver with no FEC raises EOPNOTSUPP."""
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_GENERIC) as sock:
        found = _ask(sock, _CONTROLLER, _GET_FAMILY, _attribute(_FAMILY_NAME, b"ethtool\0"))
        [family] = struct.unpack("=H", _attributes(found)[_FAMILY_ID])
        header = _attribute(_DEV_INDEX, struct.pack("=I", ifindex))
        header += _attribute(_FLAGS, struct.pack("=I", _COMPACT_BITSETS | _WITH_STATS))
        return decode_fec(_ask(sock, family, _FEC_GET, _attribute(_FEC_HEADER | _NESTED, header)))


def decode_fec(reply: bytes) -> dict[Meaning, int]:
    """Each statistic is an array: empty, a total, or a total and then each lane's part."""
    found = _attributes(_attributes(reply).get(_FEC_STATS, b""))
    counts: dict[Meaning, int] = {}
    lanes: list[int] = []
    for kind, meaning in _FEC_MEANINGS.items():
        array = found.get(kind, b"")
        if array and len(array) % 8 == 0:
            counts[meaning], *parts = memoryview(array).cast("Q")
            if parts and meaning != Meaning.FEC_UNCORRECTED_BLOCKS:
                lanes = parts
    return counts | dict(zip(LANES, lanes, strict=False))


def _ask(sock: socket.socket, family: int, command: int, body: bytes) -> bytes:
    sock.send(_MESSAGE.pack(_MESSAGE.size + len(body), family, _REQUEST, 0, 0, command, 1) + body)
    reply = sock.recv(1 << 14)
    kind, code = _ERROR.unpack_from(reply)
    if kind == _NLMSG_ERROR:
        raise OSError(-code, os.strerror(-code))
    return reply[_MESSAGE.size :]


def _attribute(kind: int, value: bytes) -> bytes:
    """Every value that we send is a whole number of words."""
    return struct.pack("=HH", 4 + len(value), kind) + value


def _attributes(data: bytes) -> dict[int, bytes]:
    found, start = {}, 0
    while start + 4 <= len(data):
        length, kind = struct.unpack_from("=HH", data, start)
        if not 4 <= length <= len(data) - start:
            break
        found[kind & ~_NESTED] = data[start + 4 : start + length]
        start += length + 3 & ~3
    return found
