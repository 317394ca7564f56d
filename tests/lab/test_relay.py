"""The whole way: a plain switch's counters, the relay, and an agent with no other evidence."""

import re
import subprocess

import pytest

from railguard.common.keys import read_keys, write_keys
from railguard.common.units import SECOND
from railguard.switchsim import lifecycle, namespaces, telemetry
from railguard.switchsim.faults import Fault
from railguard.switchsim.layout import RELAY
from railguard.switchsim.topology import Topology
from railguard.switchsim.traffic import Stream, StreamSpec
from support.labs import (
    DOCS,
    QUICK_FAILBACK,
    SCRIPTS,
    blamed,
    carries,
    faultctl,
    paused,
    rail,
    unique_name,
    wait_for,
    wait_for_rail,
)

ONLY_BITMAPS = QUICK_FAILBACK | {"detection": {"marking": False, "evidence": ["bitmaps"]}}


def relayed_lab(protocol, **topology):
    shape = Topology(**{"hosts": 2, "spines": 1, "smart": False, "slow_timers": True} | topology)
    return lifecycle.temporary(f"relay-{protocol}", shape, True, ONLY_BITMAPS, protocol)


@pytest.fixture(scope="module")
def shared_lab():
    with relayed_lab("gnmi") as lab:
        yield lab


def log(lab):
    return lab.layout.file(RELAY, "log").read_text()


def find_corruption(lab, source, ipv6=False):
    with Stream(lab, StreamSpec(rate=5000, duration_ns=60 * SECOND, ipv6=ipv6)):
        since_ns = lab.inject(Fault("h0/rail0", "corrupt", "1%"))["monotonic_ns"]
        wait_for_rail(lab, "h0/rail0", state="degraded", direction="tx", in_use=False)
    found = wait_for(
        lambda: re.search(rf"tor0 swp0 \(h0/rail0\) is degraded by {source}: .*: (\d+)", log(lab)),
        "the relay to say why",
    )
    assert int(found[1]) == 2, "polling intervals with errors"
    assert blamed(lab, since_ns) == {"h0/rail0"}
    assert carries(lab, ipv6=ipv6)


def test_a_dead_link_is_reported_and_so_is_its_repair(lab):
    lab.inject(Fault("h1/rail1", "down"))
    wait_for_rail(lab, "h1/rail1", state="down", cause="carrier")
    lab.clear()
    wait_for_rail(lab, "h1/rail1", state="healthy", in_use=True)


def test_a_silent_switchs_ports_are_unknown_and_stay_in_use(lab):
    with paused(lab, "tor1"):
        wait_for_rail(lab, "h0/rail1", bitmap="unknown", in_use=True)
        silent = 'reporting{source="gnmi",switch="tor1"} 0'
        wait_for(lambda: silent in telemetry.scrape(lab.layout), "the metric to show it")
        assert rail(lab, "h0/rail0")["bitmap"] == "healthy"
    wait_for_rail(lab, "h0/rail1", bitmap="healthy")


def test_ports_keep_their_numbers_under_a_new_relay_that_has_no_privileges(lab):
    def numbers():
        return [(each["switch"], each["port"]) for each in lab.agent("h1").status()["rails"]]

    before = numbers()
    lab.stop(RELAY)
    bare = "setpriv", "--bounding-set=-all,+dac_override"
    command = *bare, SCRIPTS / "faultctl", "relay", "--config", lab.layout.relay_config
    with namespaces.inside(lab.layout.netns(RELAY)):
        relay = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
    try:
        wait_for_rail(lab, "h1/rail0", bitmap="unknown")
        wait_for_rail(lab, "h1/rail0", bitmap="healthy")
        assert numbers() == before
    finally:
        relay.terminate()
        said = relay.communicate(timeout=30)[1]
        telemetry.start(lab.layout)
    assert (relay.returncode, "WARNING" in said or "Traceback" in said) == (0, False), said
    wait_for(lambda: log(lab).count("tor0 reports by gnmi") == 2, "the lab's relay to return")
    telemetry.wait_until_ready(lab)


def test_a_corrupting_link_is_found_from_gnmi_alone_under_a_new_key(lab):
    write_keys(lab.layout.key_file, {2: read_keys(lab.layout.key_file)[1][::-1]})
    wait_for(lambda: "read keys [2]" in log(lab), "the relay to read the new key")
    wait_for(lambda: lab.agent("h0").status()["keys"]["ids"] == [2], "h0 to read it")
    find_corruption(lab, "gnmi")
    assert lab.layout.file(RELAY, "password").read_text() not in log(lab)


def test_the_docs_list_every_metric(lab):
    served = set(re.findall(r"^# TYPE (railguard_\w+)", telemetry.scrape(lab.layout), re.M))
    assert served == set(
        re.findall(r"^\| `(railguard_\w+)`", (DOCS / "relay.md").read_text(), re.M)
    )


def test_a_corrupting_link_is_found_from_trusted_sflow_alone_over_ipv6():
    with relayed_lab("sflow", ipv4=False) as lab:
        find_corruption(lab, "sflow", ipv6=True)


def test_a_relay_needs_a_plain_switch():
    result = faultctl(unique_name("relay"), "lab", "up", "--relay", "gnmi")
    assert (result.returncode, "add --switch plain" in result.stderr) == (2, True)
