"""Against iproute2, in a namespace. tests/vm has the kernel's bonds and VLANs."""

import errno
import gc
import json
import os
import struct
from ipaddress import ip_address

import pytest

from railguard.agent.host.links import read_links, wait_for_links
from railguard.common import netlink
from railguard.common.errors import RailguardError
from support.parsers import Canned

NEW_LINK, DONE, INTERRUPTED = 16, 3, 0x10


def test_hundreds_of_interfaces_are_read_as_iproute2_reads_them(ip):
    ip(
        "link add hub type bridge",
        *(f"link add a{n} mtu {1300 + n} type veth peer b{n}" for n in range(150)),
        *(f"link set b{n} master hub" for n in range(0, 150, 7)),
        *(f"address add 192.0.2.{n + 1}/32 dev a{n}" for n in range(150)),
    )
    shown = [each for each in json.loads(ip("address show")) if each["link_type"] == "ether"]
    links = read_links()
    names = {link.ifindex: link.name for link in links}
    assert len(links) == 301
    assert [
        (each.ifindex, each.name, each.mac.hex(":"), each.mtu, names.get(each.master))
        for each in links
    ] == [
        (each["ifindex"], each["ifname"], each["address"], each["mtu"], each.get("master"))
        for each in shown
    ]
    assert [list(map(str, each.addresses)) for each in links] == [
        [entry["local"] for entry in each["addr_info"]] for each in shown
    ]


def test_only_global_addresses_count_and_secondary_ones_are_told_apart(ip):
    ip(
        "link add rail type veth peer other",
        "address add 192.0.2.1/25 dev rail",
        "address add 192.0.2.2/25 dev rail",
        "address add 192.0.2.200 peer 192.0.2.201 dev rail",
        "address add 169.254.0.1/16 scope link dev rail",
        "address add 2001:db8::1/64 dev rail",
        "address add fe80::1/64 dev rail",
    )
    [link] = [each for each in read_links() if each.name == "rail"]
    primaries = set(map(ip_address, ("192.0.2.1", "192.0.2.200", "2001:db8::1")))
    assert set(link.primaries) == primaries
    assert set(link.addresses) == primaries | {ip_address("192.0.2.2")}


def test_a_name_that_is_no_utf8_is_kept_and_a_refusal_finds_its_link(ip):
    name = os.fsdecode(b"caf\xe9")
    ip(f"link add {name} index 40 type veth peer other index 41")
    assert {each.name: each.refusal for each in read_links({40: "no"})} == {
        name: "no",
        "other": None,
    }


def test_an_interface_with_very_many_names_hides_no_other(ip):
    ip(
        "link add rail type veth peer other",
        *(f"link property add dev other altname {n:0120}" for n in range(480)),
    )
    assert {link.name for link in read_links()} == {"rail", "other"}
    monitor = netlink.LinkMonitor()
    with monitor.socket:
        assert len(monitor.read()) == 3


def test_reading_leaves_no_cyclic_garbage(ip):
    ip("link add rail type veth peer other")
    gc.collect()
    assert read_links()
    assert gc.collect() == 0


def dump(*ifindexes, flags=0, code=0):
    def message(kind, flags, body):
        return struct.pack("=IHHII", 16 + len(body), kind, flags, 0, 0) + body

    links = [message(NEW_LINK, 0, struct.pack("=BxHiII", 0, 1, each, 0, 0)) for each in ifindexes]
    return b"".join(links) + message(DONE, flags, struct.pack("=i", -code))


def listed(*dumps):
    return [link.ifindex for link in netlink.list_links(Canned(*dumps))]


def test_a_list_that_a_change_interrupted_is_asked_for_again():
    assert listed(dump(1, flags=INTERRUPTED), dump(1, 2), dump(3)) == [1, 2]


def test_a_list_that_may_have_gaps_is_never_taken():
    with pytest.raises(OSError, match="kept changing"):
        listed(*(dump(n, flags=INTERRUPTED) for n in range(1, 100)))


def test_a_list_that_the_kernel_gave_up_on_is_an_error():
    with pytest.raises(OSError, match="EMSGSIZE"):
        listed(dump(1, code=errno.EMSGSIZE))


def interrupt(monkeypatch, times):
    """The next lists are asked of the kernel, and come back flagged."""
    read, left = netlink._read_dump, iter(range(times))
    monkeypatch.setattr(
        netlink, "_read_dump", lambda sock: (read(sock)[0], next(left, None) is None)
    )


def test_a_start_outlasts_a_burst_of_changes(ip, monkeypatch):
    ip("link add rail type veth peer other")
    interrupt(monkeypatch, 25)
    assert {link.name for link in wait_for_links()} == {"rail", "other"}


def test_a_start_gives_up_on_changes_that_never_end(ip, monkeypatch):
    interrupt(monkeypatch, 10**9)
    monkeypatch.setattr("railguard.agent.host.links.PATIENCE_S", 0.01)
    with pytest.raises(RailguardError, match=r"cannot list the interfaces: .* kept changing"):
        wait_for_links()
