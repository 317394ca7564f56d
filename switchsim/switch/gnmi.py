"""A plain ToR's gNMI server: OpenConfig's interfaces and LLDP, sampled, over mutual TLS."""

import hmac
import json
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grpc
from pygnmi.create_gnmi_path import gnmi_path_generator
from pygnmi.spec.v080 import gnmi_pb2, gnmi_pb2_grpc

from railguard.common.units import MILLISECOND, SECOND
from railguard.switchsim.switch.counters import Port

SHORTEST_INTERVAL_NS = 100 * MILLISECOND
MAX_CLIENTS = 8
ENCODINGS = gnmi_pb2.PROTO, gnmi_pb2.JSON_IETF, gnmi_pb2.JSON

Leaves = dict[str, int | str | None]


def containers(port: Port) -> Iterator[tuple[str, Leaves]]:
    interface = f"/interfaces/interface[name={port.name}]"
    yield (
        f"{interface}/state",
        {
            "ifindex": port.ifindex,
            "admin-status": "UP" if port.enabled else "DOWN",
            "oper-status": "UP" if port.up else "DOWN",
        },
    )
    yield (
        f"{interface}/state/counters",
        {
            "in-pkts": port.in_frames,
            "in-octets": port.in_octets,
            "in-errors": port.crc_errors,
            "in-fcs-errors": port.crc_errors,
            "out-pkts": port.out_frames,
            "out-octets": port.out_octets,
            "carrier-transitions": port.transitions,
        },
    )
    yield f"{interface}/ethernet/state/counters", {"in-crc-errors": port.crc_errors}
    if port.neighbour:
        name, mac, ifname = port.neighbour
        yield (
            f"/lldp/interfaces/interface[name={port.name}]/neighbors/neighbor[id=1]/state",
            {
                "system-name": name,
                "port-id": mac,
                "port-id-type": "MAC_ADDRESS",
                "port-description": ifname,
            },
        )


class Target:
    def __init__(self, read: Callable[[], Sequence[Port]], user: str, password: str) -> None:
        self._read = read
        self._login = f"{user}\n{password}".encode()

    def Capabilities(self, _request: Any, context: Any) -> Any:
        self._admit(context)
        models = [
            gnmi_pb2.ModelData(name=f"openconfig-{name}", organization="OpenConfig working group")
            for name in ("interfaces", "if-ethernet", "lldp")
        ]
        return gnmi_pb2.CapabilityResponse(
            supported_models=models, supported_encodings=ENCODINGS, gNMI_version="0.8.0"
        )

    def Get(self, _request: Any, context: Any) -> None:
        context.abort(grpc.StatusCode.UNIMPLEMENTED, "this switch only takes subscriptions")

    Set = Get

    def Subscribe(self, requests: Iterator[Any], context: Any) -> Iterator[Any]:
        self._admit(context)
        wanted = next(requests, gnmi_pb2.SubscribeRequest()).subscribe
        if wanted.encoding not in ENCODINGS or wanted.mode == wanted.POLL:
            context.abort(grpc.StatusCode.UNIMPLEMENTED, "no such encoding or mode")
        intervals_ns = [
            each.sample_interval or SHORTEST_INTERVAL_NS for each in wanted.subscription
        ]
        if min(intervals_ns, default=0) < SHORTEST_INTERVAL_NS:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, "sample something, at 100ms or more")
        ended = threading.Event()
        context.add_callback(ended.set)
        due_ns = [time.monotonic_ns() + each for each in intervals_ns]
        yield from self._sample(wanted, wanted.subscription)
        yield gnmi_pb2.SubscribeResponse(sync_response=True)
        while wanted.mode == wanted.STREAM:
            if ended.wait((min(due_ns) - time.monotonic_ns()) / SECOND):
                return
            now_ns = time.monotonic_ns()
            due = [index for index, at_ns in enumerate(due_ns) if at_ns <= now_ns]
            for index in due:  # a turn that was missed is not made up
                due_ns[index] = now_ns + (due_ns[index] - now_ns - 1) % intervals_ns[index] + 1
            yield from self._sample(wanted, [wanted.subscription[index] for index in due])

    def _admit(self, context: Any) -> None:
        given = dict(context.invocation_metadata())
        login = f"{given.get('username')}\n{given.get('password')}".encode()
        if not hmac.compare_digest(login, self._login):
            context.abort(grpc.StatusCode.UNAUTHENTICATED, "wrong user or password")

    def _sample(self, wanted: Any, subscriptions: Sequence[Any]) -> Iterator[Any]:
        patterns = [[*wanted.prefix.elem, *each.path.elem] for each in subscriptions]
        timestamp = time.time_ns()
        for port in self._read():
            for container, leaves in containers(port):
                prefix = gnmi_path_generator(container)
                updates = [
                    gnmi_pb2.Update(path=path, val=_typed(name, value, wanted.encoding))
                    for name, value in leaves.items()
                    for path in [gnmi_path_generator(name)]
                    if value is not None
                    and any(_covers(each, [*prefix.elem, *path.elem]) for each in patterns)
                ]
                if updates:
                    notice = {"timestamp": timestamp, "prefix": prefix, "update": updates}
                    yield gnmi_pb2.SubscribeResponse(update=notice)


def _covers(pattern: Sequence[Any], path: Sequence[Any]) -> bool:
    return len(pattern) <= len(path) and all(
        want.name in (have.name, "*")
        and all(value in ("*", have.key.get(key)) for key, value in want.key.items())
        for want, have in zip(pattern, path, strict=False)
    )


def _typed(name: str, value: int | str, encoding: int) -> Any:
    if encoding == gnmi_pb2.JSON:
        return gnmi_pb2.TypedValue(json_val=json.dumps(value).encode())
    if encoding == gnmi_pb2.JSON_IETF:  # RFC 7951 quotes numbers of 64 bits
        text = json.dumps(value if name == "ifindex" else str(value))
        return gnmi_pb2.TypedValue(json_ietf_val=text.encode())
    return gnmi_pb2.TypedValue(**{"uint_val" if isinstance(value, int) else "string_val": value})


def serve(
    target: Target, where: str, certificate: Path, key: Path, clients_ca: Path
) -> tuple[Any, int]:
    """The started server, which stops once nothing refers to it, and its port."""
    server = grpc.server(ThreadPoolExecutor(MAX_CLIENTS), maximum_concurrent_rpcs=MAX_CLIENTS)
    gnmi_pb2_grpc.add_gNMIServicer_to_server(target, server)
    identity = key.read_bytes(), certificate.read_bytes()
    tls = grpc.ssl_server_credentials([identity], clients_ca.read_bytes(), require_client_auth=True)
    port = server.add_secure_port(where, tls)
    server.start()
    return server, port
