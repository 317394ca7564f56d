"""JSON lines over a Unix socket: one request, then any number of replies, then a closing line.

Every line carries the protocol's version. A reply is {"data": ...}; the closing line is
{"done": true} or {"error": ...}.
"""

import contextlib
import errno
import json
import os
import select
import socket
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from railguard.common.errors import RailguardError, UsageError
from railguard.common.files import to_json

VERSION = 1
MAX_REQUEST_BYTES = 4096
MAX_CLIENTS = 64
TIMEOUT_S = 10.0

Message = dict[str, Any]
# A handler that waits for news yields None now and then, so that a client that left is noticed.
Handler = Callable[[Message], Iterator[Message | None]]


def _line(**fields: object) -> bytes:
    return to_json({"version": VERSION, **fields}).encode() + b"\n"


def stream(path: Path, request: Message, timeout_s: float | None = TIMEOUT_S) -> Iterator[Message]:
    """Yields each reply. Raises OSError if nothing listens, and the server's own errors."""
    with socket.socket(socket.AF_UNIX) as sock:
        sock.settimeout(timeout_s)
        sock.connect(str(path))
        sock.sendall(_line(**request))
        with sock.makefile("rb") as lines:
            for line in lines:
                if not line.endswith(b"\n"):
                    break
                reply = json.loads(line)
                if "error" in reply:
                    raise (UsageError if reply.get("usage") else RailguardError)(reply["error"])
                if reply.get("done"):
                    return
                yield reply["data"]
    raise ConnectionResetError(0, "it closed the connection")


class Server:
    """Serves each client on a thread of its own, so a stalled one holds up nobody else."""

    def __init__(self, path: Path, handler: Handler, group_id: int | None = None) -> None:
        self._path = path
        self._handler = handler
        self._places = threading.Semaphore(MAX_CLIENTS)
        self._socket = socket.socket(socket.AF_UNIX)
        if path.is_socket() and _is_abandoned(path):
            path.unlink()
        self._socket.bind(str(path))
        # Nobody can connect before listen(), so the mode is never too wide while it counts.
        if group_id is not None:
            os.chown(path, -1, group_id)
        path.chmod(0o600 if group_id is None else 0o660)
        self._socket.listen(MAX_CLIENTS)

    def start(self) -> None:
        threading.Thread(target=self._accept, name="control", daemon=True).start()

    def close(self) -> None:
        self._path.unlink(missing_ok=True)
        self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()

    def _accept(self) -> None:
        while self._socket.fileno() >= 0:
            with contextlib.suppress(OSError):
                client, _ = self._socket.accept()
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        admitted = self._places.acquire(blocking=False)
        with client, contextlib.suppress(OSError):
            client.settimeout(TIMEOUT_S if admitted else 0.1)
            try:
                request = _read_request(client)
                if not admitted:
                    raise RailguardError(f"{MAX_CLIENTS} clients are connected; close one first")
                self._answer(client, request)
            except RailguardError as error:
                client.sendall(_line(error=str(error), usage=isinstance(error, UsageError)))
            finally:
                if admitted:
                    self._places.release()

    def _answer(self, client: socket.socket, request: Message) -> None:
        hang_up = select.poll()
        hang_up.register(client, select.POLLHUP)
        for reply in self._handler(request):
            if reply is not None:
                client.sendall(_line(data=reply))
            elif hang_up.poll(0):
                return
        client.sendall(_line(done=True))


def _is_abandoned(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        return probe.connect_ex(str(path)) == errno.ECONNREFUSED


def _read_request(client: socket.socket) -> Message:
    with client.makefile("rb") as lines:
        line = lines.readline(MAX_REQUEST_BYTES)
    try:
        request = json.loads(line)
    except (ValueError, RecursionError):
        request = None
    if not isinstance(request, dict):
        raise UsageError(f"send one JSON object on a line of at most {MAX_REQUEST_BYTES} bytes")
    if request.get("version") != VERSION:
        raise UsageError(f'this server speaks version {VERSION}; send "version": {VERSION}')
    return request
