import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scapy.layers.inet import ICMP, IP, UDP, IPOption_NOP
from scapy.layers.l2 import ARP, Ether

from railguard.bpf.structs import RX, TX, Reason, Signal
from railguard.bpf.wire import link
from support import packets
from support.packets import checksums_are_right, headers, roce, tcp
from support.programs import OWN_MACS, TC_PASS, TC_REDIRECT, XDP_DROP, XDP_PASS, XDP_TX, Host


@pytest.fixture
def host():
    with Host() as host:
        host.set_colour(0, 2)
        yield host


@pytest.fixture(scope="module")
def shared_host():
    with Host() as host:
        host.set_colour(0, 3)
        yield host


def checksummed_roce(**fields):
    return roce(checksum=True, **fields)


@pytest.mark.parametrize("build", [roce, checksummed_roce, tcp])
@pytest.mark.parametrize("version", [4, 6])
@pytest.mark.parametrize("vlan", [False, True])
@pytest.mark.parametrize("hook", ["xdp", "tc"])
def test_a_packet_is_marked_counted_and_restored(host, build, version, vlan, hook):
    frame = build(version=version, vlan=vlan, tos=0x6A)
    verdict, marked = host.transmit(frame)
    assert verdict == TC_PASS
    assert marked != frame
    assert checksums_are_right(marked)
    assert bytes(packets.ip_of(marked))[:2] == bytes(packets.ip_of(frame))[:2]  # the QoS class

    if hook == "tc":
        host.receive_in_tc(0)
    arrival = host.receive(marked) if hook == "xdp" else host.deliver(marked)
    assert arrival == (XDP_PASS if hook == "xdp" else TC_PASS, frame)
    assert host.counts(0).packets == ((0, 0, 1, 0), (0, 0, 1, 0))
    assert host.reasons() == {Reason.MARKED: 1, Reason.COUNTED: 1}


@given(
    payload=st.binary(max_size=64),
    port=st.integers(1, 65535),
    build=st.sampled_from([tcp, checksummed_roce]),
)
def test_checksums_stay_right_whatever_the_payload(shared_host, payload, port, build):
    frame = build(payload=payload + payload, sport=port)
    marked = shared_host.transmit(frame).frame
    assert checksums_are_right(marked)
    assert shared_host.receive(marked).frame == frame


def test_a_mark_that_slipped_past_xdp_is_counted_and_cleared_in_tc(host):
    assert host.deliver(host.transmit(roce()).frame) == (TC_PASS, roce())
    assert host.counts(0).packets[RX] == (0, 0, 1, 0)


def test_the_mark_leaves_becn_and_accurate_ecn_alone(host):
    assert host.transmit(roce(becn=1)).frame[46] == 0x40 | 0b110
    assert host.transmit(tcp(flags="AN")).frame[46] == 0x50 | 0b110 << 1 | 1


def test_ip_options_are_stepped_over(host):
    frame = bytes(
        Ether(dst="02:00:00:00:00:02")
        / IP(options=[IPOption_NOP()] * 8)
        / UDP(dport=4791, chksum=0)
        / bytes(16)
    )
    assert host.transmit(frame).frame[14 + 28 + 8 + 4] == 0b110


def test_a_gso_packet_counts_as_its_wire_segments(host):
    host.transmit(tcp(payload=bytes(3001)), gso_size=500)
    assert host.counts(0).packets[TX] == (0, 0, 7, 0)
    assert host.seen(TX) == {Signal.TCP: 7}


@pytest.mark.parametrize("size", [1400, 4096, 8900])
def test_xdp_takes_frames_of_several_pages(host, size):
    frame = roce(payload=bytes(size))
    marked = frame[:46] + b"\x05" + frame[47:]
    assert host.receive(marked) == (XDP_PASS, frame)
    assert host.seen(RX) == {Signal.ROCE_IPV4: 1}


def test_nothing_is_marked_until_a_switch_can_clear_it(host):
    host.set_colour(0, None)
    assert host.transmit(roce()) == (TC_PASS, roce())
    assert host.reasons() == {Reason.UNMARKED: 1}


@pytest.mark.parametrize(
    ("frame", "signal"),
    [
        (roce(opcode=0x81, payload=bytes(16), becn=1), Signal.CNP),
        (roce(opcode=0x11, payload=b"\x60\0\0\1"), Signal.NAK),
        (roce(opcode=0x11, payload=b"\x2c\0\0\1"), Signal.RNR_NAK),
        (roce(opcode=0x11, payload=b"\x1f\0\0\1"), None),
        (roce(opcode=0x04, payload=b"\x60\0\0\1"), None),
        (roce(tos=0x03), Signal.ECN_CE),
        (roce(tos=0x02), None),
        (roce()[:100], Signal.TRUNCATED),
    ],
    ids=["cnp", "nak", "rnr", "ack", "data like a nak", "ce", "ect", "truncated"],
)
def test_congestion_and_error_signals_are_counted(host, frame, signal):
    host.receive(frame)
    assert host.seen(RX) == {Signal.ROCE_IPV4: 1} | ({signal: 1} if signal else {})


@pytest.mark.parametrize(
    "packet",
    [
        Ether(dst="ff:ff:ff:ff:ff:ff")
        / ARP(psrc="192.0.2.2", pdst="192.0.2.1", hwsrc="02:00:00:00:00:01"),
        headers() / ICMP(),
        headers(version=6) / UDP(dport=53) / bytes(40),
        headers() / UDP(sport=4791, dport=53) / bytes(40),
        Ether(dst="02:00:00:00:00:02") / IP(flags="MF") / UDP(dport=4791) / (b"\x07" * 40),
        Ether(dst="02:00:00:00:00:02", type=0x8915) / bytes(60),
        Ether(dst="02:00:00:00:00:02", type=link.ETHERTYPE) / (b"\x03" * 60),
    ],
    ids=["arp", "icmp", "dns", "from port 4791", "fragment", "roce v1", "others' experiment"],
)
def test_everything_else_passes_untouched_even_while_steering(host, packet):
    host.steer()
    frame = bytes(packet)
    assert host.transmit(frame) == host.deliver(frame) == (TC_PASS, frame)
    assert host.receive(frame) == (XDP_PASS, frame)
    assert host.reasons() == {Reason.OTHER: 2}


def test_a_frame_cut_inside_its_headers_is_counted_and_passed(host):
    cuts = [frame[:size] for frame in (roce(), tcp()) for size in range(14, 54)]
    for frame in cuts:
        assert host.receive(frame) == (XDP_PASS, frame)
    assert host.reasons() == {Reason.MALFORMED: len(cuts)}


@given(
    frame=st.sampled_from([roce(), tcp(), roce(version=6, vlan=True)]),
    damage=st.dictionaries(st.integers(12, 80), st.integers(0, 255), max_size=6),
    size=st.integers(14, 120),
)
def test_a_damaged_frame_is_never_dropped_or_resized(shared_host, frame, damage, size):
    frame = bytes(damage.get(offset, byte) for offset, byte in enumerate(frame))[:size]
    verdict, out = shared_host.receive(frame)
    assert (verdict, len(out)) == (XDP_PASS, size)
    with contextlib.suppress(OSError):  # newer kernels refuse to run tc on less than an IP header
        verdict, out = shared_host.transmit(frame)
        assert (verdict, len(out)) == (TC_PASS, size)


@pytest.mark.parametrize("hook", ["xdp", "tc"])
def test_a_heartbeat_goes_back_with_its_nonce(host, hook):
    heartbeat = link.frame(b"switch", link.FrameType.HEARTBEAT)
    heartbeat = heartbeat[:22] + b"12345678" + heartbeat[30:]
    host.receive_in_tc(0)
    verdict, echo = host.receive(heartbeat) if hook == "xdp" else host.deliver(heartbeat)
    assert verdict == (XDP_TX if hook == "xdp" else TC_REDIRECT)
    assert echo[:12] == b"switch" + OWN_MACS[0]
    assert (echo[17], echo[22:30]) == (link.FrameType.HEARTBEAT_ECHO, b"12345678")
    assert host.counts(0).heartbeats == 1


def test_a_test_frame_is_counted_both_ways_and_ends_there(host):
    marked = host.transmit(link.frame(OWN_MACS[0], link.FrameType.TEST)).frame
    assert host.receive(marked).verdict == XDP_DROP
    assert host.counts(0).packets == ((0, 0, 1, 0), (0, 0, 1, 0))
