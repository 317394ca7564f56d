"""Every use of Gloo that torch does not document."""

import contextlib
import functools
import re
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

Group = Any  # torch's stubs leave out most of ProcessGroupGloo

_CLOSING_TAG = 2**31 - 1
# When Gloo gives up on connecting, it frees a pair that its sockets still point to, and the process
# crashes once they connect or fail.
_NEVER = timedelta(days=3650)


class Rendezvous(dist.Store):
    """A store for one group's making. Gloo sets its own address, and then asks for the others'."""

    def __init__(self, trade: Callable[[dict[str, bytes]], dict[str, bytes]]) -> None:
        super().__init__()
        self._trade = trade
        self._own: dict[str, bytes] = {}
        self._all: dict[str, bytes] | None = None

    def set(self, key: str, value: Any) -> None:
        self._own[key] = bytes(value)

    def get(self, key: str) -> bytes:
        if self._all is None:
            self._all = self._trade(self._own)
        return self._all[key]

    def wait(self, keys: Sequence[str], timeout: timedelta | None = None) -> None:
        for key in keys:
            self.get(key)


@functools.cache
def _device(address: str) -> Any:
    """Each has a thread and a listening socket, so all groups share them."""
    gloo: Any = dist.ProcessGroupGloo
    return gloo.create_device(hostname=address, lazy_init=False)


def connect(address: str, store: Rendezvous, rank: int, size: int) -> Group:
    """Blocks until this rank is connected to every other, maybe for ever. Raises RuntimeError."""
    gloo: Any = dist.ProcessGroupGloo
    options = gloo._Options()
    options._devices = [_device(address)]
    options._timeout = _NEVER
    options._threads = 1  # they serve Gloo's own collectives, which are never used
    return gloo(store, rank, size, options)


def close(group: Group) -> None:
    """`abort` does nothing, but a wait that times out closes every connection of its group."""
    with contextlib.suppress(RuntimeError):
        group.recv_anysource([torch.empty(1)], _CLOSING_TAG).wait(timedelta(milliseconds=1))


def source_rank(work: Any) -> int:
    return int(work._source_rank())


def reason(error: Exception) -> str:
    """Without the place in Gloo's source, or its general advice."""
    text = re.sub(r"\[[^\]]*gloo/[^\]]*\] ?", "", str(error))
    return text.partition("\n")[0].partition(". This is typically")[0][:300]
