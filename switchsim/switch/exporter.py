"""What a plain ToR's control process does in a lab with a relay: it exports gNMI and sFlow."""

import contextlib
import itertools
import socket
import time

from railguard.common.units import MILLISECOND, SECOND
from railguard.switchsim import namespaces, telemetry
from railguard.switchsim.layout import RELAY, Layout
from railguard.switchsim.switch import gnmi, sflow
from railguard.switchsim.switch.counters import Counters


def export_forever(layout: Layout, tor: str) -> None:
    topology = layout.topology()
    own = telemetry.address(topology, tor, telemetry.SWITCH_END).ip
    collector = str(telemetry.address(topology, tor, telemetry.RELAY_END).ip), telemetry.SFLOW_PORT
    family = socket.AF_INET if own.version == 4 else socket.AF_INET6
    with namespaces.own_sysfs() as sysfs, socket.socket(family, socket.SOCK_DGRAM) as sock:
        counters = Counters(layout, topology.links_below(tor), sysfs)
        password = layout.file(RELAY, "password").read_text()
        _server, _ = gnmi.serve(
            gnmi.Target(counters.read, telemetry.USER, password),
            f"[::]:{telemetry.GNMI_PORT}",
            layout.file(tor, "cert.pem"),
            layout.file(tor, "key.pem"),
            layout.file(RELAY, "ca.pem"),
        )
        layout.file(tor, "ready").touch()
        began_ns = time.monotonic_ns()
        for poll in itertools.count(1):
            uptime_ms = (time.monotonic_ns() - began_ns) // MILLISECOND
            for datagram in sflow.datagrams(own, poll, uptime_ms, counters.read()):
                with contextlib.suppress(OSError):
                    sock.sendto(datagram, collector)
            time.sleep((began_ns - time.monotonic_ns()) % telemetry.INTERVAL_NS / SECOND)
