"""What one tick, probe, echo and heartbeat of a sentry cost the host's CPU.

The kernel charges these to whatever they interrupt, so no process's account shows them. Each is
timed alone and at its real pace, with caches as cold as that leaves them.
"""

import os
import statistics
import time
from contextlib import closing
from ipaddress import ip_address

from datapath import LOOPBACK, packets

from railguard.agent.core.settings import Settings
from railguard.bpf.datapath import Datapath, detach
from railguard.bpf.structs import COLOURS, Reason
from railguard.bpf.wire import link
from railguard.common.units import MICROSECOND, SECOND

SAMPLES = 1000
PREEMPTED_NS = 100 * MICROSECOND  # a longer sample is the hypervisor's doing

_TYPE, _SENTRY, _NONCE = 17, 19, 26  # offsets in a link frame


def _mean(samples_ns: list[int]) -> float:
    return statistics.mean(each for each in samples_ns if each < PREEMPTED_NS)


def tick_ns(settings: Settings) -> float:
    """The gap that the timer's interrupt tears in a loop that only reads the clock."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})  # the timer stays on the CPU that starts it
    with closing(Datapath()) as datapath:
        for slot in (0, 1):
            datapath.add_rail(100 + slot, 4200, bytes(6), [ip_address(f"192.0.2.{slot}")])
            datapath.sentries.post(slot, True, False, 0)
        datapath.sentries.set_times(settings.tick_ns, SECOND, 0, SECOND)
        datapath.sentries.start()
        clock, gaps_ns = datapath.sentries.clock, list[int]()
        ticks, before_ns = clock.ticks, time.monotonic_ns()
        while len(gaps_ns) < SAMPLES:
            start_ns, now_ticks, end_ns = time.monotonic_ns(), clock.ticks, time.monotonic_ns()
            if now_ticks != ticks:
                gaps_ns.append(end_ns - before_ns)
            ticks, before_ns = now_ticks, start_ns
    os.sched_setaffinity(0, allowed)
    return _mean(gaps_ns)


def frames_ns(settings: Settings) -> dict[str, float]:
    """Call it in a network namespace of your own: its loopback stands for the rail."""
    data = packets()[0].frame
    heartbeat = link.frame(bytes(6), link.FrameType.HEARTBEAT, link.PROBE_BYTES)
    samples: dict[str, list[int]] = {"probe": [], "echo": [], "heartbeat": []}
    with closing(Datapath()) as datapath:
        datapath.add_rail(LOOPBACK, 4200, bytes(6), [ip_address("192.0.2.1")])
        datapath.set_colour(0, 0)
        datapath.attach(0, use_xdp=False)
        sentries, run, zeros = datapath.sentries, datapath.object.run, ((0,) * COLOURS,) * 2
        sentry = sentries.rails[0]
        sentries.post(0, True, False, 0)
        try:
            for _ in range(SAMPLES):
                time.sleep(settings.busy_probe_ns / SECOND)
                sentry.wants_probe = 1
                samples["probe"].append(run("rg_transmit", data).duration_ns)
                sentries.hand_over(0, link.Colours(0, 0, 0, zeros), zeros, (0, 0, 0))
                samples["echo"].append(run("rg_receive", _echo(datapath)).duration_ns)
                samples["heartbeat"].append(run("rg_receive", heartbeat).duration_ns)
        finally:
            detach(LOOPBACK)
        done = datapath.reasons()
    if any(done.get(each) != SAMPLES for each in (Reason.PROBE, Reason.ECHO, Reason.HEARTBEAT)):
        raise RuntimeError(f"the programs did not do what was to be timed: {done}")
    return {name: _mean(each) for name, each in samples.items()}


def _echo(datapath: Datapath) -> bytes:
    """Of the last probe that was made from data."""
    sentry = datapath.sentries.rails[0]
    place = (sentry.probes - 1) % len(sentry.nonces[0])
    frame = bytearray(link.probe(bytes(6), bytes(8), 0, 0, link.Tally()))
    frame[_TYPE], frame[_SENTRY] = link.FrameType.ECHO, 1 + place
    frame[_NONCE : _NONCE + 4] = bytes(sentry.nonces[0])[4 * place : 4 * place + 4]
    return bytes(frame)
