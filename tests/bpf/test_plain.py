"""What the host's programs do behind a plain switch: loops, and marks for partners."""

import socket
from ipaddress import ip_address

import pytest
from scapy.layers.inet import UDP

from railguard.bpf.structs import LOOP_TEST, LOOPED, OPEN_PROBES, STRAYED, Asker, Reason
from railguard.bpf.wire import loop
from support.packets import ADDRESSES, ip_of, roce, tcp
from support.programs import GATEWAY_MACS, OWN_MACS, TC_DROP, XDP_DROP, Host, on_loopback

AGENT = Asker.AGENT * OPEN_PROBES


@pytest.fixture
def host():
    with Host() as host:
        for slot in (0, 1):
            host.set_plain(slot, True)
        yield host


def address(name, version=4):
    return ip_address(ADDRESSES[version][name])


def loop_frame(place, nonce, own="own0", version=4, size=0):
    return loop.frame((GATEWAY_MACS[0], OWN_MACS[0]), address(own, version), place, nonce, size)


def calls(host):
    return [(call.peer, call.rail, call.place) for call in host.sentries.calls()]


@pytest.mark.parametrize("version", [4, 6])
@pytest.mark.parametrize("size", [0, 4200])
def test_a_loop_is_an_ip_packet_that_any_router_sends_back(version, size):
    ip = ip_of(loop_frame(1, 2, version=version, size=size))
    assert ip.src == ip.dst == ADDRESSES[version]["own0"]
    assert len(ip) == max(size, {4: 48, 6: 68}[version]) == len(ip) - len(ip[UDP]) + ip[UDP].len
    if version == 4:
        stated, ip.chksum = ip.chksum, None
        assert (type(ip)(bytes(ip)).chksum, ip.flags, ip.tos >> 2, ip.ttl) == (
            stated,
            "DF",
            48,
            255,
        )
    else:
        assert (ip.plen, ip.tc >> 2, ip.hlim) == (ip[UDP].len, 48, 255)


@pytest.mark.parametrize("version", [4, 6])
@pytest.mark.parametrize("make", [roce, tcp])
def test_the_sentry_makes_the_same_loop_from_data(make, version):
    with on_loopback() as host, socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as wire:
        wire.bind(("lo", 3))
        wire.settimeout(5)
        host.set_plain(0, True)
        host.sentries.post(0, True, True, 0)
        sentry = host.sentries.rails[0]
        sentry.wants_probe = 1
        frame = make(b"secret" * 200, version=version)
        assert host.transmit(frame).frame == frame
        sent = wire.recv(9000)
        assert sent == loop_frame(0, int.from_bytes(sent[-16:-12], "little"), version=version)
        # Loopback has brought it back, as a gateway would.
        assert (sentry.probes, sentry.returned, sentry.misses, sentry.wants_probe) == (1, 1, 0, 0)


@pytest.mark.parametrize("version", [4, 6])
def test_the_agents_loop_needs_its_nonce_and_counts_once(host, version):
    host.sentries.rails[0].nonces[Asker.AGENT][3] = 77
    for wrong in ((AGENT + 3, 78), (AGENT + 2, 77), (AGENT + 2, 0), (AGENT + 3, 77, "peer0")):
        assert host.receive(loop_frame(*wrong, version=version)).verdict == XDP_DROP
    assert calls(host) == []
    for _ in range(2):
        assert host.deliver(loop_frame(AGENT + 3, 77, version=version)).verdict == TC_DROP
    assert (calls(host), host.reasons()[Reason.ECHO_REFUSED]) == ([(LOOPED, 0, 3)], 5)


def test_a_loop_that_returns_on_another_rail_is_told_apart(host):
    host.sentries.rails[1].nonces[Asker.AGENT][0] = 77
    host.receive(loop_frame(AGENT, 77, "own1"))
    assert (calls(host), host.sentries.rails[1].strays) == ([(STRAYED, 1, 0)], 1)


def test_test_loops_are_counted_by_colour(host):
    host.sentries.rails[0].test_nonce = 9
    for colour, nonce in ((2, 9), (2, 9), (3, 9), (3, 8)):
        host.receive(loop_frame(LOOP_TEST | colour, nonce))
    assert (host.counts(0).packets[1], calls(host)) == ((0, 0, 2, 1), [])


@pytest.mark.parametrize("version", [4, 6])
@pytest.mark.parametrize("vlan", [False, True])
def test_only_a_partners_packets_are_marked_and_it_restores_them(host, version, vlan):
    own, peer = address("own0", version), address("peer0", version)
    frame = tcp(version=version, vlan=vlan)
    host.set_partner(0, 4, (own, peer), None)
    assert host.transmit(frame).frame == frame
    host.set_partner(0, 4, (own, peer), 2)
    for other in (tcp(version=version, dst="peer1"), tcp(version=version, src="own1")):
        assert host.transmit(other).frame == other
    marked = host.transmit(frame).frame
    assert marked != frame
    assert host.partner_counts(0, 4) == ((0, 0, 1, 0), (0, 0, 0, 0))

    with Host(own="peer", peer="own") as far:
        far.set_plain(0, True)
        assert far.receive(marked).frame == frame, "also from one that is no partner any more"
        far.set_partner(0, 1, (peer, own), None)
        assert far.receive(marked).frame == frame
        assert far.partner_counts(0, 1) == ((0, 0, 0, 0), (0, 0, 1, 0))
        assert far.counts(0).packets == host.counts(0).packets == ((0,) * 4,) * 2


def test_a_steered_packet_is_counted_between_the_rails_that_carry_it(host):
    host.steer()
    host.set_partner(1, 1, (address("own1"), address("peer1")), 3)
    with Host(own="peer", peer="own", on=1) as far:
        far.set_plain(1, True)
        far.set_partner(1, 6, (address("peer1"), address("own1")), None)
        far.receive(host.transmit(roce()).frame)
        assert host.partner_counts(1, 1)[0] == far.partner_counts(1, 6)[1] == (0, 0, 0, 1)
