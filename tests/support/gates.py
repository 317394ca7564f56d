"""A channel behind its gate, fed one datagram at a time."""

import os
import time

from railguard.bpf.gate import Gate
from railguard.bpf.wire.channel import Challenge, Channel, Kind, Message
from railguard.common.units import SECOND
from support.programs import run

KEYS = {1: b"k" * 32}
LIFETIME = 600 * SECOND

_ETHERNET_AND_UDP = bytes(12) + b"\x88\xb6" + bytes(8)  # a test run strips the first


def channel(name, epoch=10, keys=KEYS):
    return Channel(name, keys, epoch, os.urandom)


def say(sender, nonce=bytes(8), lifetime_ns=LIFETIME, body=b"news"):
    return sender.seal(Kind.ANNOUNCEMENT, body, lifetime_ns, nonce)


class Listener:
    def __init__(self, keys=KEYS, sockets=()):
        self.channel = channel("listener", keys=keys)
        self.gate = Gate(self.channel, sockets)
        assert self.gate.problem is None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.gate.object.close()

    def passes(self, datagram):
        kept = run(self.gate.object, "rg_gate", _ETHERNET_AND_UDP + datagram).verdict
        assert kept in (0, 8 + len(datagram))
        return bool(kept)

    def open(self, datagram):
        return self.channel.open(time.monotonic_ns(), datagram) if self.passes(datagram) else None

    def meet(self, sender, lifetime_ns=LIFETIME):
        challenge = self.open(say(sender))
        assert isinstance(challenge, Challenge)
        nonce = sender.open(0, challenge.datagram).nonce
        assert isinstance(self.open(say(sender, nonce, lifetime_ns)), Message)
        return sender
