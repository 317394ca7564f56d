"""Routes and neighbours that iproute2 made, in a namespace."""

import gc
from dataclasses import replace

import pytest

from railguard.agent.host.listings import read_held_neighbours, read_routes
from railguard.agent.host.nics import Nic
from railguard.agent.host.routes import Route
from railguard.agent.host.tables import Tables

RAIL = Nic("rail", 40, bytes(6), 1500, ())
PLAIN = Route("rail", 0, 254, "198.51.100.0/24", 0, "192.0.2.1", 3)


@pytest.fixture(autouse=True)
def rail(ip):
    ip(
        "link set lo up",
        "link add rail index 40 type veth peer other index 41",
        *(f"link set {name} up" for name in ("rail", "other")),
        "address add 192.0.2.2/25 dev rail",
        "address add 2001:db8::2/64 dev rail nodad",
        "address add 192.0.2.130/25 dev other",
    )


def routes():
    return read_routes([RAIL]).through_rails


def test_all_of_a_route_is_read(ip):
    ip(
        "route add default via 203.0.113.1 dev rail onlink src 192.0.2.2 table 1000 metric 7"
        " proto static mtu 1400 initcwnd 20",
        "route add 2001:db8:1::/48 via 2001:db8::1 advmss 1300",
    )
    metrics = (("initcwnd", 20), ("mtu", 1400))
    assert routes() == [
        Route("rail", 0, 1000, "0.0.0.0/0", 7, "203.0.113.1", 4, "192.0.2.2", True, metrics),
        Route(
            "rail", 1, 254, "2001:db8:1::/48", 1024, "2001:db8::1", 3, metrics=(("advmss", 1300),)
        ),
    ]


def test_a_route_with_every_metric_is_put_back_as_it_was(ip):
    ip(
        "route add 198.51.100.0/24 via 192.0.2.1 mtu lock 1400 window 2 rtt 3 rttvar 4 ssthresh 5"
        " cwnd 6 advmss 7 reordering 8 hoplimit 9 initcwnd 10 features ecn rto_min 12 initrwnd 13"
        " quickack 1"
    )
    shown, [route] = ip("route show"), routes()
    assert len(route.metrics) == 15
    ip("route del 198.51.100.0/24")
    tables = Tables([RAIL])
    assert tables.put(route)
    tables.close()
    assert ip("route show") == shown


@pytest.mark.parametrize(
    "lines",
    [
        ["route add 203.0.113.0/24 dev rail"],
        ["route add 203.0.113.0/24 via 192.0.2.129"],
        ["route add 203.0.113.0/24 via 192.0.2.1 tos 0x10"],
        ["route add 203.0.113.0/24 via 192.0.2.1 congctl reno"],
        ["route add 203.0.113.0/24 via 192.0.2.1 fastopen_no_cookie 1"],
        ["route add 203.0.113.0/24 via inet6 2001:db8::1 dev rail"],
        ["route add 203.0.113.0/24 via 192.0.2.1", "route append 203.0.113.0/24 via 192.0.2.129"],
        ["nexthop add id 1 via 192.0.2.1 dev rail", "route add 203.0.113.0/24 nhid 1"],
        ["route add 2001:db8:1::/48 nexthop via 2001:db8::1 nexthop via 2001:db8::3"],
        ["route add 2001:db8:1::/48 via 2001:db8::1 proto ra"],
        ["route add 2001:db8:1::/48 via 2001:db8::1 expires 600"],
        ["route add 2001:db8:1::/48 via 2001:db8::1 pref high"],
    ],
    ids=lambda lines: lines[-1],
)
def test_a_route_that_could_not_be_put_back_is_left_alone(ip, lines):
    ip("route add 198.51.100.0/24 via 192.0.2.1", *lines)
    assert routes() == [PLAIN]


def test_our_own_local_routes_are_found(ip):
    ip(
        "route add local 2001:db8::9 dev lo table local proto 82",
        "route add local 192.0.2.9 dev lo table local",
    )
    assert read_routes([RAIL]).kept_local == {"2001:db8::9"}


def test_only_a_rails_permanent_neighbours_are_held(ip):
    ip(
        "neigh add 192.0.2.1 dev rail lladdr 02:00:00:00:00:01 nud permanent",
        "neigh add 2001:db8::1 dev rail lladdr 02:00:00:00:00:02 nud permanent",
        "neigh add 192.0.2.3 dev rail lladdr 02:00:00:00:00:03 nud reachable",
        "neigh add 192.0.2.129 dev other lladdr 02:00:00:00:00:04 nud permanent",
    )
    assert read_held_neighbours([RAIL]) == {
        "rail 192.0.2.1": "020000000001",
        "rail 2001:db8::1": "020000000002",
    }


def test_thousands_of_routes_are_read_without_cyclic_garbage(ip):
    wanted = [replace(PLAIN, destination=f"10.{n // 256}.{n % 256}.0/24") for n in range(5000)]
    ip(*(f"route add {route.destination} via {route.gateway}" for route in wanted))
    gc.collect()
    assert routes() == wanted
    assert gc.collect() == 0
