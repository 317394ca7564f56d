"""Stepping into the lab's network namespaces."""

import contextlib
import ctypes
import errno
import os
import threading
from collections.abc import Iterator
from pathlib import Path

from pyroute2 import IPRoute
from pyroute2.netns import attach

NETNS_DIR = Path("/run/netns")

_CLONE_NEWNET, _CLONE_NEWNS = 0x40000000, 0x20000
_FSOPEN, _FSCONFIG, _FSMOUNT = 430, 431, 432  # the same on every architecture
_FSCONFIG_CREATE, _CLOSE_ON_EXEC = 6, 1
_MS_BIND, _MS_REC, _MS_SLAVE = 0x1000, 0x4000, 0x80000

_libc = ctypes.CDLL(None, use_errno=True)


def _check(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def switch_to(path: Path) -> None:
    with path.open("rb") as namespace:
        _check(_libc.setns(namespace.fileno(), _CLONE_NEWNET))


@contextlib.contextmanager
def _returning_home() -> Iterator[None]:
    with Path("/proc/thread-self/ns/net").open("rb") as home:
        try:
            yield
        finally:
            _check(_libc.setns(home.fileno(), _CLONE_NEWNET))


def create(netns: str) -> None:
    """pyroute2's own forks a child, and gives up on it sooner than a busy machine may run it."""
    with _returning_home():
        _check(_libc.unshare(_CLONE_NEWNET))
        attach(netns, threading.get_native_id())


@contextlib.contextmanager
def inside(netns: str) -> Iterator[None]:
    """Moves the calling thread. Sockets and children made meanwhile stay in the namespace."""
    with _returning_home():
        switch_to(NETNS_DIR / netns)
        yield


@contextlib.contextmanager
def netlink_in(netns: str) -> Iterator[IPRoute]:
    with inside(netns), IPRoute() as netlink:
        yield netlink


@contextlib.contextmanager
def own_sysfs() -> Iterator[Path]:
    """The current network namespace's /sys, mounted nowhere, so nothing can be left behind."""
    with contextlib.ExitStack() as cleanup:
        context = _check(_libc.syscall(_FSOPEN, b"sysfs", _CLOSE_ON_EXEC))
        cleanup.callback(os.close, context)
        _check(_libc.syscall(_FSCONFIG, context, _FSCONFIG_CREATE, None, None, 0))
        mount = _check(_libc.syscall(_FSMOUNT, context, _CLOSE_ON_EXEC, 0))
        cleanup.callback(os.close, mount)
        yield Path(f"/proc/self/fd/{mount}")


def remount_sysfs(overlays: dict[Path, Path]) -> None:
    """Gives this process mounts of its own: its namespace's /sys, with some files covered."""
    _check(_libc.unshare(_CLONE_NEWNS))
    _check(_libc.mount(b"none", b"/", None, ctypes.c_ulong(_MS_REC | _MS_SLAVE), None))
    result = _libc.mount(b"sysfs", b"/sys", b"sysfs", ctypes.c_ulong(0), None)
    if result < 0 and ctypes.get_errno() == errno.EBUSY:  # started from inside that very host
        return
    _check(result)
    for target, source in overlays.items():
        if target.exists():  # its interface may have been renamed or deleted
            _check(_libc.mount(bytes(source), bytes(target), None, ctypes.c_ulong(_MS_BIND), None))
