"""Running the shipped BPF objects on single frames, with BPF_PROG_TEST_RUN."""

import contextlib
import ctypes
import struct
from ipaddress import ip_address
from typing import NamedTuple

from pyroute2 import netns

from railguard.bpf import libbpf
from railguard.bpf.datapath import Datapath, detach
from railguard.switchsim import namespaces
from support.labs import unique_name
from support.packets import ADDRESSES

TC_PASS, TC_DROP, TC_STOLEN, TC_REDIRECT = -1, 2, 4, 7
XDP_DROP, XDP_PASS, XDP_TX = 1, 2, 3
LOOPBACK = 1  # a test run's frames arrive on it; nothing is attached there
OWN_MACS = [b"\x02own\x00\x00", b"\x02own\x00\x01"]
GATEWAY_MACS = [b"\x02gw\x00\x00\x00", b"\x02gw\x00\x00\x01"]
GSO_SIZE_OFFSET = 176  # in struct __sk_buff


class Result(NamedTuple):
    verdict: int
    frame: bytes


def run(loaded, program, frame, gso_size=0, ifindex=0):
    data, out = ctypes.create_string_buffer(frame), ctypes.create_string_buffer(16384)
    context = ctypes.create_string_buffer(192)
    struct.pack_into("I", context, GSO_SIZE_OFFSET, gso_size)
    struct.pack_into("I", context, 40, ifindex)
    options = libbpf.RunOptions(
        data_in=ctypes.addressof(data),
        data_size_in=len(frame),
        data_out=ctypes.addressof(out),
        data_size_out=len(out),
    )
    if gso_size or ifindex:
        options.ctx_in, options.ctx_size_in = ctypes.addressof(context), len(context)
    libbpf.check(
        libbpf.library().bpf_prog_test_run_opts(loaded.program(program), ctypes.byref(options))
    )
    return Result(options.retval, out.raw[: options.data_size_out])


class Host(Datapath):
    """A host with two rails and one peer. Frames cross the rail named by `on`."""

    def __init__(self, own="own", peer="peer", on=0, mtu=4200, **features):
        super().__init__(**features)
        for rail in (0, 1):
            addresses = [ip_address(names[f"{own}{rail}"]) for names in ADDRESSES.values()]
            self.add_rail(LOOPBACK if rail == on else 99, mtu, OWN_MACS[rail], addresses)
            for family in (0, 1):
                self.set_gateway(rail, family, GATEWAY_MACS[rail])
        theirs = [
            (rail, ip_address(names[f"{peer}{rail}"]))
            for rail in (0, 1)
            for names in ADDRESSES.values()
        ]
        self.paths.set_addresses(5, theirs)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def steer(self, avoid_local=0b01, avoid_peer=0, paths=((1, 1),)):
        self.paths.set_row(3, avoid_local, avoid_peer, paths)
        self.paths.set_peer_row(5, 3)

    def transmit(self, frame, gso_size=0):
        return run(self.object, "rg_transmit", frame, gso_size)

    def receive(self, frame):
        return run(self.object, "rg_receive", frame)

    def deliver(self, frame, gso_size=0):
        return run(self.object, "rg_deliver", frame, gso_size)

    def seen(self, direction, slot=0):
        signals = self.signals(slot).items()
        return {signal: count for (way, signal), count in signals if way == direction and count}


@contextlib.contextmanager
def on_loopback():
    """A host in a namespace of its own, attached to the loopback that stands for its rail 0."""
    name = unique_name("sentry")
    namespaces.create(name)
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(netns.remove, name)
        cleanup.enter_context(namespaces.netlink_in(name)).link("set", index=LOOPBACK, state="up")
        host = cleanup.enter_context(Host())
        host.attach(0, use_xdp=False)
        cleanup.callback(detach, LOOPBACK)
        yield host
