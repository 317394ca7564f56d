"""Starting a lab's processes, and ending exactly those."""

import contextlib
import os
import select
import signal
import subprocess
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from railguard.common.files import write_atomically
from railguard.switchsim import namespaces
from railguard.switchsim.layout import Layout

GRACE_S = 3.0

_children: list[subprocess.Popen[bytes]] = []


def _stat(pid: int) -> list[str]:
    """The fields of /proc/PID/stat from the third on. Empty if it has ended."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(")")[2].split()
    except OSError:
        return []
    return [] if fields[0] == "Z" else fields


def _identity(pid: int) -> str | None:
    """A process id with its start time, which a later process with that id cannot share."""
    fields = _stat(pid)
    return f"{pid} {fields[19]}" if fields else None


def start(layout: Layout, node: str, command: Sequence[str]) -> None:
    """It is born inside the node's namespace, where `lab down` finds it whatever happens to us."""
    layout.file(node, "ready").unlink(missing_ok=True)
    with layout.file(node, "log").open("ab") as log, namespaces.inside(layout.netns(node)):
        child = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd="/",
            start_new_session=True,
        )
    _children.append(child)
    write_atomically(layout.file(node, "pid"), _identity(child.pid) or "")


def running(layout: Layout, node: str) -> int | None:
    """The id of the process that the lab started on this node, while it lives."""
    try:
        recorded = layout.file(node, "pid").read_text()
        pid = int(recorded.partition(" ")[0])
    except (OSError, ValueError):
        return None
    return pid if _identity(pid) == recorded else None


def is_stopped(pid: int) -> bool:
    return _stat(pid)[:1] == ["T"]


def resident_mb(pid: int | None, peak: bool = False) -> float:
    """Raises OSError if the process has ended."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:" if peak else "VmRSS:")[2].split()[0]) * 1024 / 1e6


def inhabitants(netns_names: Iterable[str]) -> Iterator[int]:
    """Every process in these namespaces, but for the caller and its ancestors."""
    wanted = set()
    for name in netns_names:
        with contextlib.suppress(FileNotFoundError):
            status = (namespaces.NETNS_DIR / name).stat()
            wanted.add((status.st_dev, status.st_ino))
    spared, pid = set(), os.getpid()
    while fields := _stat(pid):
        spared.add(pid)
        pid = int(fields[1])
    for entry in Path("/proc").iterdir():
        with contextlib.suppress(OSError, ValueError):
            pid, status = int(entry.name), (entry / "ns/net").stat()
            if (status.st_dev, status.st_ino) in wanted and pid not in spared:
                yield pid


def end(pids: Iterable[int], first_signal: signal.Signals = signal.SIGTERM) -> None:
    """Blocks until they are gone. Those that outstay GRACE_S are killed."""
    with contextlib.ExitStack() as cleanup:
        handles = []
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                handles.append(os.pidfd_open(pid))
                cleanup.callback(os.close, handles[-1])
        for number in (first_signal, signal.SIGKILL):
            for handle in handles:
                with contextlib.suppress(ProcessLookupError):
                    signal.pidfd_send_signal(handle, number)
                    signal.pidfd_send_signal(handle, signal.SIGCONT)
            deadline = time.monotonic() + GRACE_S
            handles = [handle for handle in handles if not _ends_by(handle, deadline)]
    _children[:] = [child for child in _children if child.poll() is None]


def _ends_by(handle: int, deadline: float) -> bool:
    poller = select.poll()
    poller.register(handle, select.POLLIN)
    return bool(poller.poll(max(deadline - time.monotonic(), 0) * 1000))
