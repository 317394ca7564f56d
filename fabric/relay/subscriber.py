"""One switch's gNMI subscription, over verified TLS, renewed for as long as the relay runs.

The messages are pygnmi's and the transport is grpcio's. pygnmi's own client is not used: given no
CA it trusts whatever certificate it meets, it cannot say why a handshake failed, its queue has no
bound, and one message that does not parse ends its stream.

Nothing else in the package may import this file, but for the running relay.
"""

import asyncio
import logging
import random
import re
from collections.abc import Callable
from typing import Any

import grpc
from google.protobuf.message import DecodeError
from pygnmi.create_gnmi_path import gnmi_path_generator
from pygnmi.spec.v080 import gnmi_pb2

from railguard.common.errors import ConfigError
from railguard.common.units import SECOND
from railguard.fabric.openconfig import LLDP_PATH
from railguard.fabric.relay.config import GnmiConfig
from railguard.fabric.relay.credentials import Credentials, read_credentials
from railguard.fabric.relay.judge import STALE_INTERVALS

log = logging.getLogger(__name__)

MAX_MESSAGE_BYTES = 4 << 20
FIRST_WAIT_S, LONGEST_WAIT_S = 0.5, 60.0
LEAST_PATIENCE_S = 10.0

_CODE = grpc.StatusCode
_ADVICE = {
    _CODE.UNAUTHENTICATED: "it refused the login; check username and password_file",
    _CODE.PERMISSION_DENIED: "it does not let this user subscribe; check username and its role",
    _CODE.RESOURCE_EXHAUSTED: "it is overloaded, or sent a message of over 4 MiB; narrow the paths",
    **dict.fromkeys(
        (_CODE.INVALID_ARGUMENT, _CODE.UNIMPLEMENTED, _CODE.NOT_FOUND),
        "it refused the subscription; check interval, encoding, paths, lldp and target",
    ),
}
# gRPC has one code for all of these.
_UNAVAILABLE = {
    r"hostname verification|not in peer certificate": (
        "its certificate is for another name; set server_name to one that it has"
    ),
    r"certificate.verify.failed|certificate signature failure": (
        "its certificate has expired, or ca_file did not sign it"
    ),
    r"wrong.version.number": "it does not speak TLS on this port",
    r"alert|handshake|socket closed|reset by peer|broken pipe": (
        "it closed the connection; if it wants a client's certificate, check cert_file"
    ),
}


def request(config: GnmiConfig) -> Any:
    intervals = dict.fromkeys(config.paths, config.interval_ns)
    if config.lldp:
        intervals[LLDP_PATH] = config.lldp_interval_ns
    subscriptions = [
        gnmi_pb2.Subscription(path=gnmi_path_generator(path), mode="SAMPLE", sample_interval=each)
        for path, each in intervals.items()
    ]
    return gnmi_pb2.SubscribeRequest(
        subscribe=gnmi_pb2.SubscriptionList(
            prefix=gnmi_pb2.Path(target=config.target),
            subscription=subscriptions,
            mode="STREAM",
            encoding=config.encoding.upper(),
        )
    )


class Subscriber:
    def __init__(
        self, name: str, config: GnmiConfig, deliver: Callable[[Any | None], None]
    ) -> None:
        """`deliver` takes each gnmi.Notification, or None for a message that did not parse."""
        self.failures = 0
        self.problem: str | None = None
        self._name = name
        self._config = config
        self._deliver = deliver
        self._patience_s = max(STALE_INTERVALS * config.interval_ns / SECOND, LEAST_PATIENCE_S)

    async def run_forever(self) -> None:
        """The files are read for each attempt, so a new password needs no restart."""
        clock, wait_s = asyncio.get_running_loop().time, FIRST_WAIT_S
        while True:
            began_s = clock()
            problem, detail = await self._attempt()
            self.failures += 1
            if problem != self.problem:
                where = f"{self._name} at {self._config.address}"
                log.warning("gNMI of %s: %s%s", where, problem, detail and f" ({detail})")
            if self.problem is None and clock() - began_s > self._patience_s:
                wait_s = FIRST_WAIT_S  # that one worked, and for a while
            self.problem = problem
            await asyncio.sleep(wait_s * random.uniform(0.5, 1))
            wait_s = min(2 * wait_s, LONGEST_WAIT_S)

    async def _attempt(self) -> tuple[str, str]:
        """Returns why it ended: our words, and the other side's."""
        try:
            credentials = await asyncio.to_thread(read_credentials, self._config)
        except ConfigError as error:
            return str(error), ""
        try:
            async with self._channel(credentials) as channel:
                await self._listen(channel, credentials)
        except TimeoutError:
            return f"it has sent no update for {self._patience_s:g}s", ""
        except grpc.aio.AioRpcError as error:
            if error.code() == _CODE.INTERNAL and "from Core" in (error.details() or ""):
                # grpc loses the status of a call that ends while our request is being written.
                return self.problem or "it ended the call at once, and may refuse the login", ""
            return _explain(error.code(), error.details() or "", credentials.password)
        return "it ended the subscription", ""

    def _channel(self, credentials: Credentials) -> Any:
        options: dict[str, int | str] = {
            "grpc.max_receive_message_length": MAX_MESSAGE_BYTES,
            "grpc.enable_http_proxy": 0,
            "grpc.use_local_subchannel_pool": 1,  # or gRPC's own back-off would outlive a channel
            "grpc.service_config_disable_resolution": 1,
        }
        if self._config.server_name:
            options["grpc.ssl_target_name_override"] = self._config.server_name
        tls = grpc.ssl_channel_credentials(
            credentials.authorities, credentials.key, credentials.certificate
        )
        return grpc.aio.secure_channel(f"dns:///{self._config.address}", tls, [*options.items()])

    async def _listen(self, channel: Any, credentials: Credentials) -> None:
        login = self._config.login
        metadata = [("username", login[0]), ("password", credentials.password)] if login else []
        ended = asyncio.Event()

        async def requests() -> Any:
            yield request(self._config).SerializeToString()
            await ended.wait()  # some switches take the end of the requests for a cancellation

        call = channel.stream_stream("/gnmi.gNMI/Subscribe")(requests(), metadata=metadata)
        clock = asyncio.get_running_loop().time
        try:
            async with asyncio.timeout(self._patience_s) as watchdog:
                async for data in call:
                    if self._take(data):
                        watchdog.reschedule(clock() + self._patience_s)
        finally:
            ended.set()

    def _take(self, data: bytes) -> bool:
        try:
            response = gnmi_pb2.SubscribeResponse.FromString(data)
        except DecodeError:
            self._deliver(None)
            return False
        if not (response.update.update or response.update.delete):  # a mere sign of life
            return False
        self.problem = None
        self._deliver(response.update)
        return True


def _explain(code: Any, details: str, password: str | None) -> tuple[str, str]:
    """A switch may quote the password that it refuses."""
    advice = _ADVICE.get(code, "the subscription failed")
    if code == _CODE.UNAVAILABLE:
        found = (
            text for pattern, text in _UNAVAILABLE.items() if re.search(pattern, details, re.I)
        )
        advice = next(found, "it cannot be reached")
    if code in (_CODE.UNAUTHENTICATED, _CODE.PERMISSION_DENIED):
        return advice, code.name
    if password:
        details = details.replace(password, "...")
    return advice, f"{code.name}: {details[:400]!a}"
