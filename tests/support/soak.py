"""Mixed collectives under random faults, against stock Gloo's results without them."""

import logging
import re
from typing import NamedTuple

import torch.distributed as dist

from support import mixture, ranks
from support.labs import QUICK_FAILBACK, make_lab


class Outcome(NamedTuple):
    faults: int
    replans: int
    interrupted: int  # collectives that were resumed part of the way through
    wrong: list


class _Replans(logging.Handler):
    def __init__(self):
        super().__init__()
        self.messages = []

    def emit(self, record):
        self.messages.append(record.getMessage())


def soak(seed, count, mode, hosts=4, per_host=1, largest=1 << 21):
    sequence = list(mixture.calls(seed, count, largest))
    faults_are_over = ranks.FORK.Event()
    done = ranks.FORK.Event()

    def rank(_):
        logging.getLogger("railguard").addHandler(replans := _Replans())
        try:
            ours = mixture.digests(sequence)
        finally:
            done.set()
        messages = list(replans.messages)
        faults_are_over.wait()
        waiting = [call._replace(waits=True) for call in sequence]
        stock = mixture.digests(waiting, ranks.stock_group())
        dist.barrier()
        return mixture.differences(sequence, ours, stock), messages

    settings = QUICK_FAILBACK | {"mode": mode}
    with (
        make_lab(settings, hosts=hosts, rate_mbit=100, slow_timers=True) as lab,
        ranks.job(lab, rank, per_host, deadline_s=120 + count) as results,
    ):
        with mixture.random_faults(lab, seed) as faults:
            assert done.wait(120 + 2 * count), "the job hangs"
        faults_are_over.set()
    replans = [text for text in results[0][1] if "re-planned" in text]
    interrupted = {found[1] for text in replans if (found := re.search(r"during (\S+ \d+)", text))}
    wrong = [call for differences, _ in results for call in differences]
    return Outcome(len(faults), len(replans), len(interrupted), wrong)
