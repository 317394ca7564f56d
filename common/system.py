"""Privileges, scheduling, signals and interfaces of the running process."""

import contextlib
import os
import signal
import socket
from collections.abc import Iterator
from pathlib import Path

from railguard.common.errors import UnsupportedHostError

_CAP_NET_ADMIN = 12
_STOPS = signal.SIGTERM, signal.SIGINT
_stops_taken: set[int] = set()


def require_root(purpose: str) -> None:
    status = Path("/proc/self/status").read_text()
    capabilities = int(status.partition("CapEff:")[2].split()[0], 16)
    if not capabilities >> _CAP_NET_ADMIN & 1:
        raise UnsupportedHostError(f"{purpose} needs root; run it again with sudo")


def run_in_real_time(priority: int) -> bool:
    """Applies to the calling thread and those it starts later. False if it is not allowed."""
    try:
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(priority))
    except PermissionError:
        return False
    return True


@contextlib.contextmanager
def real_time(priority: int) -> Iterator[None]:
    """For a moment of an ordinary thread, where that is allowed."""
    policy, before = os.sched_getscheduler(0), os.sched_getparam(0)
    run_in_real_time(priority)
    try:
        yield
    finally:
        os.sched_setscheduler(0, policy, before)


def interface_name(ifindex: int) -> str | None:
    """None if it has gone. Never blocks."""
    try:
        return socket.if_indextoname(ifindex)
    except OSError:
        return None


def stop_signal() -> socket.socket:
    """A socket that becomes readable on SIGTERM or SIGINT, for a select() loop to end on."""
    reader, writer = socket.socketpair()
    writer.setblocking(False)

    def notify(number: int, _frame: object) -> None:
        _stops_taken.add(number)
        with contextlib.suppress(OSError):
            writer.send(b"x")

    for number in _STOPS:
        signal.signal(number, notify)
    return reader


def exit_if_stopped() -> None:
    """Before an exec, which would forget a signal that `stop_signal` took. Later ones kill."""
    for number in _STOPS:
        signal.signal(number, signal.SIG_DFL)
    if _stops_taken:
        raise SystemExit
