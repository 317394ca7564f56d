"""Keys and floods, with real agents and switches."""

import os
import signal
import socket

import pytest

from railguard.bpf.wire.channel import Channel, Kind
from railguard.common import sockets
from railguard.common.keys import read_keys, write_keys
from railguard.switchsim import flood, namespaces, processes
from railguard.switchsim.faults import Fault
from railguard.switchsim.traffic import Stream, StreamSpec
from support.labs import (
    QUICK_FAILBACK,
    carries,
    faultctl,
    make_lab,
    scrape,
    wait_for,
    wait_for_rail,
)

ACCEPTED = 'messages_total{outcome="accepted"}'


@pytest.fixture(scope="module")
def shared_lab():
    short_probation = {"detection": {"degraded_loss": "1%"}}
    with make_lab(QUICK_FAILBACK | short_probation, hosts=3) as lab:
        yield lab


def refused(lab, host, *whys):
    metrics = scrape(lab, host)
    return [metrics[f'messages_total{{outcome="{why}"}}'] for why in whys]


def changes(lab):
    """All that any host has concluded or done about a rail or a peer."""
    kinds = ("verdict", "failover", "failback", "peer")
    hosts = lab.topology.host_names
    return [each for host in hosts for each in lab.agent(host).events() if each["event"] in kinds]


def fails_over(lab):
    """The sender can learn of this fault only from a message."""
    lab.inject(Fault("h1/rail0", "blackhole"))

    def h0_knows():
        peer = next(peer for peer in lab.agent("h0").status()["peers"] if peer["name"] == "h1")
        return peer["rails"][0]["state"] == "down" and not peer["rails"][0]["in_use"]

    wait_for(h0_knows, "h0 to hear of the fault")
    wait_for_rail(lab, "h1/rail0", bitmap="down")
    return carries(lab)


def hand_out(lab, keys, hang_up):
    def has_read(node):
        return lab.layout.file(node, "log").read_text().count(f"read keys {list(keys)} ")

    nodes = lab.topology.host_names + lab.topology.switch_names
    before = list(map(has_read, nodes))
    write_keys(lab.layout.key_file, keys)
    for node in nodes if hang_up else ():
        os.kill(processes.running(lab.layout, node), signal.SIGHUP)
    for node, count in zip(nodes, before, strict=True):
        wait_for(lambda node=node, count=count: has_read(node) > count, f"{node} to read the keys")
    for host in lab.topology.host_names:
        expected = {"ids": sorted(keys), "signing": next(iter(keys)), "current": True}
        assert lab.agent(host).status()["keys"] == expected


def test_keys_rotate_under_traffic_and_the_old_one_is_then_refused(lab):
    old, new = read_keys(lab.layout.key_file), {7: os.urandom(32)}
    hosts, whys = lab.topology.host_names, ("unknown_key", "forged", "unproven")
    before = changes(lab), [refused(lab, host, *whys) for host in hosts]
    with Stream(lab, StreamSpec(rate=2000)) as stream:
        for keys, hang_up in ((old | new, True), (new | old, False), (new, True)):
            hand_out(lab, keys, hang_up)
            enough = scrape(lab, "h0")[ACCEPTED] + 7  # more than a second's, from all its senders
            wait_for(lambda enough=enough: scrape(lab, "h0")[ACCEPTED] >= enough, "messages")
        assert stream.stop().lost == 0
    assert (changes(lab), [refused(lab, host, *whys) for host in hosts]) == before
    assert all(peer["heard"] for host in hosts for peer in lab.agent(host).status()["peers"])
    signs = {name: value for name, value in scrape(lab, "h0").items() if "key_signs" in name}
    assert signs == {'key_signs{id="7"}': 1}
    assert "keys: 7; key 7 signs" in faultctl(lab.layout.name, "status", "--host", "h0").stdout

    [unknown] = refused(lab, "h0", "unknown_key")
    retired = Channel("h1", old, 2**62, os.urandom).seal(Kind.CHALLENGE, b"", 10**9)
    with namespaces.inside(lab.layout.netns("h2")), socket.socket(type=socket.SOCK_DGRAM) as sock:
        sockets.send(sock, retired, str(lab.topology.rail("h0/rail0").lower.address(4)))
    wait_for(lambda: refused(lab, "h0", "unknown_key") == [unknown + 1], "the refusal")
    assert fails_over(lab)


def test_a_bad_key_file_is_a_warning_until_it_is_mended(lab):
    def warnings():
        return [each for each in lab.agent("h0").status()["warnings"] if "key file" in each]

    keys = read_keys(lab.layout.key_file)
    lab.layout.key_file.write_text("[[keys]]\nid = 9\nsecret = 'short'\n")
    try:
        [warning] = wait_for(warnings, "a warning")
        assert "old keys stay in use" in warning
        assert "64 or more hex digits" in warning
        assert scrape(lab, "h0")["key_file_ok"] == 0
        assert lab.agent("h0").status()["keys"]["ids"] == list(keys)
        enough = scrape(lab, "h0")[ACCEPTED] + 2
        wait_for(lambda: scrape(lab, "h0")[ACCEPTED] >= enough, "messages")
    finally:
        hand_out(lab, keys, hang_up=True)
    assert scrape(lab, "h0")["key_file_ok"] == 1
    assert warnings() == []


def test_a_flood_moves_nothing_and_a_real_fault_still_does(lab):
    messages = flood.Messages(lab, flood.record_failovers(lab))
    whys = ("malformed", "version", "forged", "repeated", "throttled", "unproven")
    before, counts = changes(lab), {host: refused(lab, host, *whys) for host in flood.TARGETS}

    def has_refused_each_kind(host):
        now = refused(lab, host, *whys)
        return all(after >= earlier + 50 for earlier, after in zip(counts[host], now, strict=True))

    with flood.Flood(lab, messages.mixed()):
        wait_for(lambda: all(map(has_refused_each_kind, flood.TARGETS)), "the refusals")
        assert changes(lab) == before
        assert fails_over(lab)
        lab.clear()
        lab.wait_until_ready()
