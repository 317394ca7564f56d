"""Frames built and checked by scapy, which shares no code with the programs under test."""

import struct
import zlib

from scapy.contrib.roce import BTH
from scapy.layers.inet import IP, TCP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Dot1Q, Ether

ADDRESSES = {
    4: {"own0": "192.0.2.2", "own1": "192.0.2.130", "peer0": "192.0.2.6", "peer1": "192.0.2.134"},
    6: {
        "own0": "2001:db8::2",
        "own1": "2001:db8:1::2",
        "peer0": "2001:db8::6",
        "peer1": "2001:db8:1::6",
    },
}


def headers(version=4, vlan=False, src="own0", dst="peer0", tos=0):
    names = ADDRESSES[version]
    ends = {"src": names.get(src, src), "dst": names.get(dst, dst)}
    ether = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")
    ip = IP(**ends, tos=tos) if version == 4 else IPv6(**ends, tc=tos)
    return ether / Dot1Q(vlan=7, prio=3) / ip if vlan else ether / ip


def roce(payload=b"x" * 256, opcode=4, sport=50000, checksum=False, becn=0, **where):
    udp = UDP(sport=sport, dport=4791, chksum=None if checksum else 0)
    return bytes(headers(**where) / udp / BTH(opcode=opcode, dqpn=17, becn=becn, icrc=0) / payload)


def tcp(payload=b"x" * 256, sport=40000, flags="A", **where):
    return bytes(headers(**where) / TCP(sport=sport, dport=5201, flags=flags) / payload)


def ip_of(frame):
    packet = Ether(frame)
    return packet[IP] if IP in packet else packet[IPv6]


def checksums_are_right(frame):
    ip = ip_of(frame)
    transport = ip.payload
    if isinstance(transport, UDP) and transport.chksum == 0:
        return True
    data = ip.original[len(ip.original) - len(transport.original) :]
    rebuilt = ip.copy()
    rebuilt.remove_payload()
    kind, size = (TCP, transport.dataofs * 4) if isinstance(transport, TCP) else (UDP, 8)
    header = kind(data[:size])
    del header.chksum
    return bytes(rebuilt / header / data[size:]).endswith(data)


def icrc_is_right(frame):
    """Annex A17 of the InfiniBand specification, for a frame with no IP options."""
    start = len(frame) - len(ip_of(frame).original)
    packet = bytearray(frame[start:])
    if packet[0] >> 4 == 4:
        del packet[struct.unpack_from("!H", packet, 2)[0] :]
        masked, udp = [1, 8, 10, 11], 20
    else:
        del packet[40 + struct.unpack_from("!H", packet, 4)[0] :]
        packet[0] |= 0x0F
        masked, udp = [1, 2, 3, 7], 40
    for offset in (*masked, udp + 6, udp + 7, udp + 12):
        packet[offset] = 0xFF
    return zlib.crc32(b"\xff" * 8 + packet[:-4]).to_bytes(4, "little") == packet[-4:]
