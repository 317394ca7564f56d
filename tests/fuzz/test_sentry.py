"""Only a whole flare with an unspent token, or an open probe's return, moves a sentry."""

import sys
from collections import Counter
from ipaddress import ip_address

import pytest

from railguard.bpf.structs import LOOPED, OPEN_PROBES, Asker, Reason
from railguard.bpf.wire import link, loop
from support import frames
from support.frames import layout_of
from support.mutation import showing, sometimes_mutate
from support.packets import ADDRESSES
from support.programs import TC_DROP, XDP_DROP, Host

PEER = 5  # as Host numbers it


@pytest.fixture(params=["xdp", "tc"])
def host(request):
    with Host() as host:
        host.arrive, host.drop = host.receive, XDP_DROP
        if request.param == "tc":
            host.receive_in_tc(0)
            host.arrive, host.drop = host.deliver, TC_DROP
        yield host


def test_a_flare_works_once_and_only_with_its_token(host, rng, rounds):
    tokens, open_rails, taken = [rng.randbytes(16)] * 2, {}, Counter()
    for number in rounds(1000):
        if number % 5 == 0:
            tokens = [*tokens[-2:], rng.randbytes(16), rng.randbytes(16)]
            open_rails = {token: rail for rail, token in enumerate(tokens[-2:])}
            host.sentries.expect_flares(PEER, list(open_rails))
        version = rng.choice((4, 6))
        packet = frames.flare_packet(rng, version, rng.choice(tokens))
        with showing(frame := frames.ethernet(rng, frames.IP_TYPES[version], packet)):
            layout, (verdict, result) = layout_of(frame), host.arrive(frame)
            token = frame[layout.inner_at :][:16] if layout.kind == "flare" else None
            expected = [(PEER, open_rails.pop(token))] if token in open_rails else []
            assert [(call.peer, call.rail) for call in host.sentries.calls()] == expected
            if layout.kind in ("flare", "other"):
                assert (verdict == host.drop, result) == (layout.kind == "flare", frame)
            taken[bool(expected)] += 1
    assert host.reasons()[Reason.FLARE] == taken[True] > taken.total() / 10


def test_only_the_echo_of_an_open_probe_ends_a_detour(host, rng, rounds):
    heartbeat = link.frame(b"switch", link.FrameType.HEARTBEAT, link.PROBE_BYTES)
    host.sentries.post(0, posted=True, may_detour=False, retry_ns=0)
    echoes, open_nonces, taken = [], {}, Counter()
    for _ in rounds(1000):
        if rng.random() < 0.5 or not echoes:
            asked = host.arrive(heartbeat).frame
            open_nonces[asked[19] % 16] = asked[26:30]
            echoes = [*echoes[-9:], asked[:17] + bytes([link.FrameType.ECHO]) + asked[18:]]
        frame = sometimes_mutate(rng, rng.choice(echoes), within=32).ljust(54, b"\0")
        layout = layout_of(frame)
        body = frame[layout.start :] if layout.kind == "link" else bytes(16)
        if body[3] == link.FrameType.HEARTBEAT:  # it would open a probe of its own
            continue
        with showing(frame):
            is_echo = body[3] == link.FrameType.ECHO and body[5] and len(body) >= 80
            answers = bool(is_echo) and open_nonces.get(body[5] % 16) == body[12:16]
            host.sentries.set_detour(0, True)
            host.arrive(frame)
            assert host.sentries.watch(0).detoured == (not answers)
            assert len(host.sentries.calls()) == answers
            if answers:
                del open_nonces[body[5] % 16]
            taken[answers] += 1
    assert host.reasons()[Reason.ECHO] == taken[True] > taken.total() / 20


def test_only_an_open_loop_to_our_own_address_wakes_the_agent(host, rng, rounds):
    nonces, taken = host.sentries.rails[0].nonces[Asker.AGENT], Counter()
    for _ in rounds(1000):
        own, place = ip_address(ADDRESSES[rng.choice((4, 6))]["own0"]), rng.randrange(OPEN_PROBES)
        nonces[:] = [0] * OPEN_PROBES
        nonces[place] = nonce = rng.getrandbits(32) | 0x01010101
        whole = loop.frame((bytes(6),) * 2, own, Asker.AGENT * OPEN_PROBES + place, nonce, 0)
        with showing(frame := sometimes_mutate(rng, whole).ljust(54, b"\0")):
            host.arrive(frame)
            calls = [(call.peer, call.rail, call.place) for call in host.sentries.calls()]
            proof = loop.MAGIC + nonce.to_bytes(4, sys.byteorder)
            assert calls in ([], [(LOOPED, 0, place)])
            assert not calls or (proof in frame and own.packed in frame)
            assert calls or frame != whole
            taken[bool(calls)] += 1
    assert min(taken[True], taken[False]) > taken.total() / 20
