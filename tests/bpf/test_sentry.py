"""The sentry, in a namespace whose loopback stands for rail 0."""

import socket
import struct
import time
from ipaddress import ip_address

import pytest
from scapy.layers.inet import UDP

from railguard.bpf import datapath
from railguard.bpf.structs import COLOURS, OWN_RAIL, RX, TX, Reason
from railguard.bpf.wire import flare, link
from railguard.common.units import MILLISECOND, SECOND
from support.labs import wait_for
from support.packets import ADDRESSES, headers, ip_of, roce, tcp
from support.programs import LOOPBACK, OWN_MACS, TC_PASS, TC_REDIRECT, XDP_DROP, XDP_TX, on_loopback

ZEROS = ((0,) * COLOURS,) * 2
ORIGIN = 7, 8, 9
TOKEN = b"sixteen byte key"
HEARTBEAT = link.frame(bytes(6), link.FrameType.HEARTBEAT, link.PROBE_BYTES)


@pytest.fixture
def host():
    with on_loopback() as host, socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as host.wire:
        host.wire.bind(("lo", link.ETHERTYPE))
        host.wire.settimeout(5)
        host.steer(avoid_local=0, paths=((0, 0), (1, 1)))
        host.set_colour(0, 0)
        host.sentries.post(0, True, True, 0)
        host.sentry = host.sentries.rails[0]
        yield host


def calls(host):
    return [(call.peer, call.rail) for call in host.sentries.calls()]


def echo_of(probe, tx=ZEROS[TX], rx=ZEROS[RX], origin=ORIGIN):
    return probe[:17] + b"\x02" + probe[18:50] + struct.pack("!11I", *origin, *tx, *rx)


def beat(host, **counts):
    """A heartbeat arrives, and the switch echoes the probe that the host makes of it."""
    verdict, probe = host.receive(HEARTBEAT)
    assert verdict == XDP_TX
    assert host.receive(echo_of(probe, **counts)).verdict == XDP_DROP


def fall_silent(host):
    host.sentry.wants_probe = 1
    return [host.transmit(roce()).verdict for _ in range(4)]


def flare_frame(token=TOKEN):
    return bytes(headers(src="peer0", dst="own0") / UDP(dport=14792) / (flare.MAGIC + token))


@pytest.mark.parametrize("frame", [roce(b"secret" * 600), roce(b""), tcp(version=6)])
def test_a_probe_is_made_from_data_and_holds_none_of_it(host, frame):
    usual = host.transmit(frame)
    host.sentry.wants_probe = 1
    assert host.transmit(frame) == usual
    probe = host.wire.recv(9000)
    assert probe[:18] == link.BROADCAST + OWN_MACS[0] + b"\x88\xb5RG\x01\x01"
    assert probe[30:] == bytes(link.PROBE_BYTES - 30)
    assert host.counts(0).packets[TX] == (2, 0, 0, 0)

    host.receive(echo_of(probe))
    assert host.transmit(frame) == usual
    assert (host.sentry.probes, host.reasons()[Reason.ECHO]) == (1, 1)


@pytest.mark.parametrize(("frame", "sends"), [(roce(bytes(256)), True), (roce(bytes(4)), False)])
def test_a_rail_that_only_acknowledges_is_not_taken_for_a_sender(host, frame, sends):
    host.sentry.wants_probe = 1
    host.transmit(frame)
    assert (host.sentry.probes, host.sentry.sending_until_ns > 0) == (1, sends)


def test_an_echo_needs_its_nonce_and_counts_once(host):
    echo = echo_of(host.receive(HEARTBEAT).frame)
    forged = echo[:26] + bytes([echo[26] ^ 1]) + echo[27:]
    for frame in (forged, echo[:26] + bytes(4) + echo[30:], echo[:-1]):
        host.receive(frame)
    assert host.sentry.echoed_ns == 0
    host.receive(echo)
    host.receive(echo)
    assert (host.reasons()[Reason.ECHO], host.reasons()[Reason.ECHO_REFUSED]) == (1, 4)


def test_three_unanswered_probes_start_a_detour_and_an_echo_ends_it(host):
    assert fall_silent(host) == [TC_PASS, TC_PASS, TC_PASS, TC_REDIRECT]
    assert calls(host) == [(OWN_RAIL, 0)]
    for port in range(200):
        assert ip_of(host.transmit(roce(sport=port)).frame).dst == ADDRESSES[4]["peer1"]
    beat(host)
    assert (host.transmit(roce()).verdict, calls(host)) == (TC_PASS, [(OWN_RAIL, 0)])
    assert fall_silent(host) == [TC_PASS] * 4, "the agent allowed only one"


def test_probes_are_given_their_time(host):
    host.sentries.post(0, True, True, 3600 * SECOND)
    assert (fall_silent(host), host.sentry.probes) == ([TC_PASS] * 4, 1)


def test_a_clone_that_goes_astray_is_no_miss(host):
    datapath.detach(LOOPBACK)
    assert (fall_silent(host), host.sentry.wants_probe) == ([TC_PASS] * 4, 0)
    assert host.sentry.resume_ns > time.monotonic_ns()


def test_a_detour_never_leaves_the_last_path(host):
    host.steer(avoid_local=0b10, paths=((0, 0),))
    assert fall_silent(host) == [TC_PASS] * 4


def test_a_second_silent_rail_waits_for_the_agent(host):
    host.sentries.set_detour(1, True)
    fall_silent(host)
    assert (host.sentries.watch(1).detoured, host.sentry.detours) == (True, 0)


def test_a_flare_works_once_and_only_with_its_token(host):
    host.sentries.expect_flares(5, [TOKEN, TOKEN[::-1]])
    host.receive(flare_frame(bytes(16)))
    assert (host.transmit(roce()).verdict, calls(host)) == (TC_PASS, [])
    assert host.receive(flare_frame()).verdict == XDP_DROP
    assert (host.transmit(roce()).verdict, calls(host)) == (TC_REDIRECT, [(5, 0)])
    host.sentries.end_peer_detour(5)
    host.receive(flare_frame())
    assert (host.transmit(roce()).verdict, calls(host)) == (TC_PASS, [])


def test_a_data_path_whose_agent_has_died_takes_no_flare(host):
    host.sentries.expect_flares(5, [TOKEN])
    host.sentries.clock.ticked_ns = time.monotonic_ns() - 2 * SECOND
    host.receive(flare_frame())
    assert host.transmit(roce()).verdict == TC_PASS


def test_a_new_serial_voids_the_old_tokens(host):
    host.sentries.expect_flares(5, [TOKEN])
    host.sentries.expect_flares(5, [TOKEN[::-1]])
    host.deliver(flare_frame())
    assert host.reasons()[Reason.FLARE_REFUSED] == 1


def test_colours_turn_until_packets_stay_missing(host):
    host.sentries.hand_over(0, link.Colours(0, 0, 0, ZEROS), ZEROS, ORIGIN)
    host.transmit(roce())
    beat(host)
    host.transmit(roce())
    time.sleep(0.002)
    beat(host, tx=(1, 0, 0, 0))
    watch = host.sentries.watch(0)
    assert (watch.counting, watch.colours.open, watch.colours.sent[TX]) == (True, 2, (1, 0, 0, 0))

    for _ in range(2):
        beat(host, tx=(1, 0, 0, 0))
        time.sleep(0.002)
    watch = host.sentries.watch(0)
    assert (watch.counting, watch.colours.open, calls(host)) == (False, 2, [(OWN_RAIL, 0)])


def test_a_switch_that_has_restarted_is_the_agents_business(host):
    host.sentries.hand_over(0, link.Colours(0, 0, 0, ZEROS), ZEROS, ORIGIN)
    beat(host, origin=(7, 1, 9))
    assert not host.sentries.watch(0).counting


def test_the_timer_asks_for_probes_and_calls_when_echoes_stop(host):
    host.sentries.hand_over(0, link.Colours(0, 0, 0, ZEROS), ZEROS, ORIGIN)
    host.sentries.set_times(MILLISECOND, MILLISECOND, MILLISECOND, 5 * MILLISECOND)
    host.sentries.start()
    assert wait_for(lambda: calls(host), "the sentry to call") == [(OWN_RAIL, 0)]
    assert (host.sentry.wants_probe, host.sentry.counting) == (1, 0)


@pytest.mark.parametrize("period", ["tick_ns", "busy_tick_ns", "idle_tick_ns"])
def test_the_timers_period_follows_the_traffic(host, period):
    clock, sentry, hour = host.sentries.clock, host.sentry, 3600 * SECOND
    clock.tick_ns = clock.busy_tick_ns = clock.idle_tick_ns = hour
    setattr(clock, period, MILLISECOND)
    if period != "idle_tick_ns":
        sentry.density, clock.busy_until_ns = 255, time.monotonic_ns() + hour
    if period == "busy_tick_ns":
        sentry.sending_until_ns = clock.busy_until_ns
    host.sentries.start()
    wait_for(lambda: clock.ticks > 10, "the timer to take that period")


@pytest.mark.parametrize("version", [4, 6])
def test_senders_are_remembered_as_the_core_knows_them(host, version):
    marked = host.transmit(roce(version=version, src="peer0", dst="own0")).frame
    host.receive(marked)
    assert host.sentries.watch(0).talkers == (
        flare.digest(ip_address(ADDRESSES[version]["peer0"])),
    )
