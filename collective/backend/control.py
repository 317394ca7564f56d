"""The connections between a group's leader and its ranks.

A rank dials the leader over the management network and over every rail, and both say everything
on every connection. Any one will do, so a fault never cuts off the news of itself. Only the newest
value of each topic is kept, which bounds what piles up behind a dead rail.
"""

import asyncio
import contextlib
import hmac
import json
import secrets
import socket
from collections.abc import Callable, Coroutine, Iterable
from typing import Any

from railguard.collective.core.protocol import LEADER, VERSION, Topic

MAX_LINE_BYTES = 1 << 28
MAX_GREETING_BYTES = 256
GREETING_TIMEOUT_S = 60.0
DIAL_TIMEOUT_S = 3.0
REDIAL_S = (0.05, 2.0)
FAREWELL_S = 0.5
_IP_FREEBIND = 15  # a NIC that is set down loses its IPv6 address until it comes back

Hear = Callable[[int, Topic, Any], None]


def _family(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


class Switchboard:
    """Either end. Everything here runs on one event loop."""

    def __init__(self, hear: Hear, hung_up: Callable[[int], None]) -> None:
        self._hear = hear
        self._hung_up = hung_up
        self._lines: dict[Topic, bytes] = {}  # in the order said
        self._said = 0
        self._heard: dict[tuple[int, Topic], int] = {}
        self._wakers: set[asyncio.Event] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        self._servers: list[socket.socket] = []
        self._closing = False

    def say(self, topic: Topic, value: Any) -> None:
        self._said += 1
        self._lines.pop(topic, None)
        self._lines[topic] = json.dumps([topic, self._said, value]).encode() + b"\n"
        for waker in self._wakers:
            waker.set()

    def listen(self, addresses: Iterable[str], size: int) -> tuple[str, dict[str, int]]:
        """Gives the secret that ranks must present, and the port at each address."""
        secret, ports = secrets.token_hex(16), {}
        for address in dict.fromkeys(addresses):
            server = socket.socket(_family(address))
            self._servers.append(server)
            server.setsockopt(socket.IPPROTO_IP, _IP_FREEBIND, 1)
            server.bind((address, 0))
            server.listen(socket.SOMAXCONN)
            server.setblocking(False)
            ports[address] = server.getsockname()[1]
            self._spawn(self._accept(server, secret, size))
        return secret, ports

    def dial(self, address: str, port: int, source: str | None, secret: str, rank: int) -> None:
        """For as long as the group lasts."""
        self._spawn(self._dial(address, port, source, f"{VERSION} {secret} {rank}\n"))

    def drop_calls(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def close(self) -> None:
        """Lets what was said arrive first: closing on unread data would reset the connection."""
        self._closing = True
        for waker in self._wakers:
            waker.set()
        deadline = asyncio.get_running_loop().time() + FAREWELL_S
        while self._wakers and asyncio.get_running_loop().time() < deadline:
            await asyncio.sleep(0.002)
        self.drop_calls()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        for server in self._servers:
            server.close()

    def _spawn(self, call: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(call)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _accept(self, server: socket.socket, secret: str, size: int) -> None:
        while True:
            try:
                client, _ = await asyncio.get_running_loop().sock_accept(server)
            except OSError:  # out of descriptors, for now
                await asyncio.sleep(REDIAL_S[1])
            else:
                self._spawn(self._admit(client, secret, size))

    async def _admit(self, client: socket.socket, secret: str, size: int) -> None:
        with client, contextlib.suppress(OSError, ValueError):
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            greeting = b""
            async with asyncio.timeout(GREETING_TIMEOUT_S):
                while len(greeting) < MAX_GREETING_BYTES:
                    more = await asyncio.get_running_loop().sock_recv(
                        client, MAX_GREETING_BYTES - len(greeting)
                    )
                    if not more:
                        return
                    greeting += more
            password, _, rank = greeting.strip().rpartition(b" ")
            if hmac.compare_digest(password, f"{VERSION} {secret}".encode()) and (
                0 <= int(rank) < size
            ):
                streams = await asyncio.open_connection(sock=client, limit=MAX_LINE_BYTES)
                await self._talk(int(rank), *streams)

    async def _dial(self, address: str, port: int, source: str | None, greeting: str) -> None:
        pause_s = REDIAL_S[0]
        while not self._closing:
            with contextlib.suppress(OSError):
                async with asyncio.timeout(DIAL_TIMEOUT_S):
                    reader, writer = await asyncio.open_connection(
                        address, port, local_addr=source and (source, 0), limit=MAX_LINE_BYTES
                    )
                writer.write(greeting.encode().ljust(MAX_GREETING_BYTES))
                await self._talk(LEADER, reader, writer)
            await asyncio.sleep(pause_s)
            pause_s = min(2 * pause_s, REDIAL_S[1])

    async def _talk(
        self, rank: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        waker = asyncio.Event()
        self._wakers.add(waker)
        speaking = asyncio.create_task(self._speak(writer, waker))
        try:
            with contextlib.suppress(ConnectionError):
                while (line := await reader.readline()).endswith(b"\n"):
                    self._read(rank, line)
            self._hung_up(rank)  # not after a timeout, which says nothing of the other process
        finally:
            self._wakers.discard(waker)
            speaking.cancel()
            writer.transport.abort()

    def _read(self, rank: int, line: bytes) -> None:
        name, number, value = json.loads(line)
        topic = Topic(name)
        if number > self._heard.get((rank, topic), 0):
            self._heard[rank, topic] = number
            self._hear(rank, topic, value)

    async def _speak(self, writer: asyncio.StreamWriter, waker: asyncio.Event) -> None:
        sent: dict[Topic, bytes] = {}
        with contextlib.suppress(OSError):
            while True:
                waker.clear()
                writer.write(
                    b"".join(
                        line for topic, line in self._lines.items() if sent.get(topic) is not line
                    )
                )
                sent = dict(self._lines)
                if self._closing:
                    writer.write_eof()
                    return
                await writer.drain()
                await waker.wait()
