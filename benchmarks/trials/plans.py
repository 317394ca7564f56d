"""The faults that trials inject."""

import math
import random
from itertools import cycle, islice

from railguard.switchsim.faults import Fault
from trials.contenders import ENDS
from trials.runner import Plan

WITH_STREAM = {"sender": "tx", "receiver": "rx"}
AGAINST_STREAM = {"sender": "rx", "receiver": "tx"}
HARD_FAULTS = [
    Fault(rail, kind, direction=direction or WITH_STREAM[end])
    for kind, direction in (("down", "both"), ("blackhole", "both"), ("blackhole", None))
    for end, rail in ENDS.items()
]


def scaled(count: int, size: float, multiple: int = 2) -> int:
    """Rounded up, so that each end or kind has as many trials as the next."""
    return math.ceil(count * size / multiple) * multiple


def hard(count: int, size: float, rest_s: float = Plan.rest_s) -> list[Plan]:
    """In the stream's way. Kinds take turns, so that noise falls on all alike."""
    faults = islice(cycle(HARD_FAULTS), scaled(count, size, len(HARD_FAULTS)))
    return [Plan(fault, rest_s=rest_s) for fault in faults]


def out_of_the_way(count: int, size: float) -> list[Plan]:
    ends = islice(cycle(ENDS), scaled(count, size))
    return [Plan(Fault(ENDS[end], "blackhole", direction=AGAINST_STREAM[end])) for end in ends]


def gray(count: int, size: float, loss: str, seconds: float, burst: int = 1) -> list[Plan]:
    def fault(end: str) -> Fault:
        seed = random.getrandbits(32)
        return Fault(ENDS[end], "loss", loss, WITH_STREAM[end], burst=burst, seed=seed)

    ends = islice(cycle(ENDS), scaled(count, size))
    return [Plan(fault(end), seconds, until_moved=True) for end in ends]
