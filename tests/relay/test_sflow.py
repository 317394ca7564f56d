import re
import struct
from ipaddress import ip_address

import pytest
from scapy.layers.inet import UDP
from scapy.layers.inet6 import IPv6  # noqa: F401 (so that scapy decodes it)
from scapy.utils import rdpcap

from railguard.bpf.wire.codec import MalformedError
from railguard.fabric import sflow
from railguard.fabric.readings import Link, Reading
from support.telemetry import AGENT, SAMPLES, datagram, needs_samples, port


@pytest.mark.parametrize("agent", [AGENT, ip_address("2001:db8::9")])
def test_a_datagram_gives_each_ports_state_and_counters(agent):
    data = datagram(7, port(frames=900, errors=4), port("swp10", 12, up=False), agent=agent)
    assert sflow.parse(data) == (
        agent,
        [(3, 7, "swp1", Reading(Link.UP, 896, 4)), (12, 7, "swp10", Reading(Link.DOWN, 0, 0))],
    )


def test_a_counter_that_the_switch_lacks_is_not_a_number():
    [sample] = sflow.parse(datagram(1, port(frames=2**32 - 1, errors=None))).samples
    assert sample.reading == Reading(Link.UP, None, None)


def test_a_vendors_sample_is_skipped_even_if_its_format_is_a_standard_ones():
    data = datagram(1, port())
    vendors = struct.pack("!II", 4413 << 12 | 2, 3) + b"odd\0"
    assert sflow.parse(data[:24] + struct.pack("!I", 2) + vendors + data[28:]) == sflow.parse(data)


def test_a_datagram_cut_anywhere_is_refused_whole():
    data = datagram(1, port(), port("swp2", 4))
    for length in range(len(data)):
        with pytest.raises(MalformedError):
            sflow.parse(data[:length])


def test_another_version_is_named():
    with pytest.raises(MalformedError, match="version 4"):
        sflow.parse(b"\0\0\0\4" + datagram(1, port())[4:])


def tcpdumps_samples(text):
    for block in re.split(r"\n\t(?=\S)", text)[1:]:
        if found := re.search(r"ifindex (\d+),.*\n.*operstatus: (\w+)\n\s+In octets(.*)", block):
            packets = [int(each) for each in re.findall(r"cast pkts (\d+)", found[3])]
            errors = re.search(r"fcs errors (\d+)", block)
            reading = Reading(
                Link[found[2].upper()],
                sum(each for each in packets if each != 2**32 - 1),
                errors and int(errors[1]),
            )
            yield int(found[1]), int(re.search(r"seqnum (\d+)", block)[1]), None, reading


@needs_samples("sflow")
@pytest.mark.parametrize(
    ("name", "count"),
    [("sflow_multiple_counter_30_pdus", 142), ("sflow-print-v6", 48), ("sflow_expanded", 0)],
)
def test_captures_read_as_tcpdump_reads_them(name, count):
    text = (SAMPLES / f"sflow/{name}.expected.txt").read_text()
    frames = rdpcap(str(SAMPLES / f"sflow/{name}.pcap"))
    parsed = []
    for frame, decoded in zip(frames, re.split(r"\n(?= +\d+  \d{4}-)", text), strict=True):
        if "sFlowv5," in decoded:
            parsed.append(sflow.parse(bytes(frame[UDP].payload)))
        else:
            with pytest.raises(MalformedError):
                sflow.parse(bytes(frame[UDP].payload))
    samples = [sample for each in parsed for sample in each.samples]
    assert [str(each.agent) for each in parsed] == re.findall(r"IPv[46] agent (\S+),", text)
    assert samples == list(tcpdumps_samples(text))
    assert len(samples) == count


@needs_samples("sflow")
def test_a_port_with_fcs_errors_reads_as_telegraf_reads_it():
    text = (SAMPLES / "sflow/counters-fcs-errors.expected.txt").read_text()
    known = {name: int(value) for name, value in re.findall(r"(\w+)=(\d+)u", text)}
    packets = sum(known[f"in_{kind}_packets_total"] for kind in ("unicast", "mcast", "broadcast"))
    agent, [sample] = sflow.parse((SAMPLES / "sflow/counters-fcs-errors.bin").read_bytes())
    assert f'agent_ip="{agent}"' in text
    assert (sample.ifindex, sample.sequence) == (known["interface"], known["seq_number"])
    assert sample.reading == Reading(Link.UP, packets, known["errors_fcs"])


@needs_samples("sflow")
@pytest.mark.parametrize(
    ("name", "ifindexes"),
    [("counter_sample", [9]), ("host_sample", []), ("event_discarded_packet", [])],
)
def test_only_an_interfaces_counters_are_taken(name, ifindexes):
    samples = sflow.parse((SAMPLES / f"sflow/{name}.bin").read_bytes()).samples
    assert [sample.ifindex for sample in samples] == ifindexes
