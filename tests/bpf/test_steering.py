from collections import Counter
from ipaddress import ip_address

import pytest
from scapy.layers.inet import IP, UDP

from railguard.bpf.structs import RX, STEER_OVERHEAD, TX, Reason, Signal
from support.packets import ADDRESSES, ip_of, roce, tcp
from support.programs import GATEWAY_MACS, OWN_MACS, TC_DROP, TC_PASS, TC_REDIRECT, Host


@pytest.fixture
def sender():
    with Host() as host:
        host.set_colour(1, 1)
        host.steer()
        yield host


@pytest.fixture
def receiver():
    with Host(own="peer", peer="own", on=1) as host:
        yield host


@pytest.mark.parametrize("build", [roce, tcp])
@pytest.mark.parametrize("version", [4, 6])
@pytest.mark.parametrize("vlan", [False, True])
def test_a_steered_packet_travels_untouched_and_is_handed_back(
    sender, receiver, build, version, vlan
):
    frame = build(version=version, vlan=vlan, tos=0x6A)
    inner = ip_of(frame).original
    verdict, wrapped = sender.transmit(frame)
    outer, names = ip_of(wrapped), ADDRESSES[version]
    assert verdict == TC_REDIRECT
    assert wrapped[:12] == GATEWAY_MACS[1] + OWN_MACS[1]
    assert (outer.src, outer.dst, outer[UDP].dport) == (names["own1"], names["peer1"], 14791)
    assert (outer.tos if version == 4 else outer.tc) == 0x6A
    assert wrapped[14 + STEER_OVERHEAD[version == 6] :] == inner
    assert outer[UDP].len == 12 + len(inner)
    assert sender.counts(1).packets[TX] == (0, 1, 0, 0)

    verdict, unwrapped = receiver.deliver(receiver.receive(wrapped).frame)
    assert verdict == TC_REDIRECT
    assert (unwrapped[:6], unwrapped[14:]) == (OWN_MACS[0], inner)
    assert receiver.counts(1).packets[RX] == (0, 1, 0, 0)


def test_every_bucket_of_a_row_is_read_as_it_was_written(sender):
    flows = [roce(sport=50000 + number) for number in range(400)]
    assert {sender.transmit(frame).verdict for frame in flows} == {TC_REDIRECT}


def test_the_outer_ipv4_checksum_is_right(sender):
    header = sender.transmit(roce()).frame[14:34]
    rebuilt = IP(header)
    del rebuilt.chksum
    assert bytes(rebuilt) == header


def test_a_fault_at_the_peer_steers_too(sender):
    sender.steer(avoid_local=0, avoid_peer=0b01)
    assert ip_of(sender.transmit(roce()).frame).dst == ADDRESSES[4]["peer1"]


@pytest.mark.parametrize(
    "frame",
    [roce(src="own1", dst="peer1"), roce(dst="192.0.2.77"), roce(src="192.0.2.77")],
    ids=["healthy rail", "no peer", "forwarded for another host"],
)
def test_other_flows_stay_direct(sender, frame):
    assert sender.transmit(frame) == (TC_PASS, frame)


def test_failback_and_forgetting_a_peer_end_steering(sender):
    sender.steer(avoid_local=0)
    assert sender.transmit(roce()) == (TC_PASS, roce())
    sender.steer()
    sender.paths.set_addresses(5, [])
    assert sender.transmit(roce()) == (TC_PASS, roce())


def test_flows_spread_over_the_paths_and_keep_their_entropy(sender):
    sender.steer(paths=((1, 0), (1, 1)))
    outers = [ip_of(sender.transmit(roce(sport=port)).frame) for port in range(50000, 50200)]
    assert min(Counter(outer.dst for outer in outers).values()) > 70
    assert len({outer.dst for outer in outers}) == 2
    assert len({outer.sport for outer in outers}) > 190
    assert (
        ip_of(sender.transmit(roce(sport=50000, payload=bytes(8))).frame).sport == outers[0].sport
    )


def test_a_packet_with_no_room_for_the_wrapper_stays_on_its_rail(sender):
    sender.set_mtu(1, 1500)
    assert len(sender.transmit(tcp(payload=bytes(1428))).frame) == 14 + 1500
    assert sender.transmit(tcp(payload=bytes(1429))).verdict == TC_PASS
    assert sender.transmit(tcp(payload=bytes(3000)), gso_size=1429).verdict == TC_PASS
    assert sender.reasons()[Reason.STEER_TOO_BIG] == 2


def test_with_no_gateway_known_a_packet_stays_on_its_rail(sender):
    sender.set_gateway(1, 0, bytes(6))
    assert sender.transmit(roce()) == (TC_PASS, roce())
    assert sender.reasons()[Reason.STEER_NO_PATH] == 1


@pytest.mark.parametrize("version", [4, 6])
@pytest.mark.parametrize(("before", "after"), [(0x6A, 0x6B), (0x68, 0x68)])
def test_a_congestion_mark_on_the_way_reaches_an_ecn_capable_packet(
    sender, receiver, version, before, after
):
    wrapped = bytearray(sender.transmit(roce(version=version, tos=before)).frame)
    wrapped[15] |= 0x03 if version == 4 else 0x30
    assert receiver.deliver(bytes(wrapped)).frame[14:] == roce(version=version, tos=after)[14:]
    assert receiver.seen(RX, slot=1).get(Signal.ECN_CE, 0) == (before != after)


def test_a_nic_that_is_set_down_gets_nothing_handed_back(sender, receiver):
    receiver.set_handback(0, 1)
    verdict, frame = receiver.deliver(sender.transmit(roce()).frame)
    assert (verdict, frame[:6]) == (TC_PASS, OWN_MACS[1])


@pytest.mark.parametrize(
    "offset", [26, 58, 62], ids=["outer source", "inner source", "inner destination"]
)
def test_only_a_peers_own_packets_for_this_host_are_unwrapped(sender, receiver, offset):
    wrapped = sender.transmit(roce()).frame
    forged = wrapped[:offset] + ip_address("192.0.2.77").packed + wrapped[offset + 4 :]
    assert receiver.deliver(forged).verdict == TC_DROP
    assert receiver.reasons() == {Reason.COUNTED: 1, Reason.UNWRAP_STRANGER: 1}


def test_a_wrapper_with_half_a_packet_inside_is_counted_and_dropped(sender, receiver):
    wrapped = sender.transmit(roce()).frame
    assert {receiver.deliver(wrapped[:size]).verdict for size in range(46, 86)} == {TC_DROP}
    assert receiver.reasons() == {Reason.COUNTED: 40, Reason.MALFORMED: 40}
