"""Real NICs' and Soft-RoCE's packets through the shipped programs.

The captures are not ours to ship. RAILGUARD_SAMPLES names the folder that holds roce-pcap/.
"""

import os
import re
from pathlib import Path

import pytest
from scapy.utils import RawPcapReader

from railguard.bpf.structs import RX, TX, Reason, Signal
from support.packets import icrc_is_right
from support.programs import Host

SAMPLES = Path(os.environ.get("RAILGUARD_SAMPLES") or Path(__file__).parents[3] / "shared/samples")
CAPTURES = SAMPLES / "roce-pcap"
ETHERNET = 1

pytestmark = pytest.mark.skipif(not CAPTURES.is_dir(), reason="no captures; set RAILGUARD_SAMPLES")


def stated_counts():
    notes = (CAPTURES / "SOURCES.md").read_text() if CAPTURES.is_dir() else ""
    for name, line in re.findall(r"\*\*(\S+\.pcap)\*\*.*\n\s+Counted: (.*)", notes):
        counts = {key: int(value) for key, value in re.findall(r"(\w+)=(\d+)", line)}
        if not any(key.startswith("linktype") for key in counts):
            yield pytest.param(name, counts, id=name)


def replay(host, name):
    """Returns how many frames there were, and how many had a valid ICRC while marked."""
    host.set_colour(0, 3)
    frames = valid = 0
    with RawPcapReader(str(CAPTURES / name)) as capture:
        assert capture.linktype == ETHERNET
        for frame, _ in capture:
            marked = host.transmit(frame).frame
            assert host.receive(marked).frame == frame
            frames += 1
            valid += marked != frame and icrc_is_right(marked)
    return frames, valid


@pytest.mark.parametrize(("name", "stated"), list(stated_counts()))
def test_a_capture_gives_its_stated_counts(name, stated):
    with Host() as host:
        assert replay(host, name) == (stated["frames"], stated.get("icrc_ok", 0))
        opcodes = {
            int(key[3:], 16): count for key, count in stated.items() if key.startswith("op_")
        }
        for direction in (TX, RX):
            seen = host.seen(direction)
            assert host.opcodes(direction) == opcodes
            assert seen[Signal.ROCE_IPV4] == stated["rocev2_v4"]
            assert seen.get(Signal.TRUNCATED, 0) == stated.get("truncated", 0)
            assert sum(host.counts(0).packets[direction]) == stated["rocev2_v4"] + seen.get(
                Signal.TCP, 0
            )
        not_roce = host.reasons().get(Reason.OTHER, 0) // 2 + host.seen(RX).get(Signal.TCP, 0)
        assert not_roce == stated.get("other", 0)


def test_soft_roce_is_half_ipv4_and_half_ipv6():
    with Host() as host:
        assert replay(host, "soft-roce-v4-v6.pcap") == (220, 220)
        assert host.seen(RX)[Signal.ROCE_IPV4] == host.seen(RX)[Signal.ROCE_IPV6] == 110


def test_a_real_cnp_is_counted_and_keeps_its_icrc():
    frame = bytes.fromhex((SAMPLES / "roce-icrc/cnp-connectx4lx.hex").read_text())
    with Host() as host:
        host.set_colour(0, 0)
        marked = host.transmit(frame).frame
        assert marked != frame
        assert icrc_is_right(marked)
        assert host.seen(TX)[Signal.CNP] == 1
