"""The kernel's gate in front of the message sockets: see bpf/c/gate.bpf.c."""

import contextlib
import ctypes
import hashlib
import socket
import struct
from collections import Counter
from collections.abc import Iterable, Mapping

from railguard.bpf.loader import BpfObject
from railguard.bpf.wire.channel import Channel, Refusal, Standing
from railguard.common.errors import UnsupportedHostError

# enum rg_outcome, after RG_OUTCOME_PASSED.
REFUSALS = (
    Refusal.MALFORMED,
    Refusal.VERSION,
    Refusal.UNKNOWN_KEY,
    Refusal.FORGED,
    Refusal.REPEATED,
    Refusal.THROTTLED,
)

_SO_ATTACH_BPF = 50
_BLOCK_BYTES = _NAME_BYTES = 64
_STANDING = struct.Struct("=4Q8s")  # struct rg_standing


class Gate:
    """It follows the channel's standings. Change the channel's keys only through `set_keys`.

    The channel needs no gate to be right, so one that the kernel refuses is only a `problem`.
    """

    def __init__(self, channel: Channel, sockets: Iterable[socket.socket]) -> None:
        self.object: BpfObject | None = None
        self.problem: str | None = None
        self._channel = channel
        try:
            self._open(sockets)
        except (UnsupportedHostError, OSError) as error:
            self.problem = (
                "messages are not filtered in the kernel, so a flood of them can delay a "
                f"failover: {error}"
            )

    def _open(self, sockets: Iterable[socket.socket]) -> None:
        self.object = BpfObject("gate")
        self._standings = self.object.map("standings")
        self._channel.on_standing = self._set_standing
        self.set_keys(self._channel.keys)
        for sock in sockets:
            try:
                sock.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_BPF, self.object.program("rg_gate"))
            except OSError as error:
                raise UnsupportedHostError(
                    f"cannot attach the filter ({error.strerror}); raise net.core.optmem_max"
                ) from error

    def set_keys(self, keys: Mapping[int, bytes]) -> None:
        """From any one thread. A key that stays is never missing meanwhile. Raises OSError."""
        if self.object:
            secrets = self.object.map("secrets")
            for key_id, secret in keys.items():
                short = hashlib.sha256(secret).digest() if len(secret) > _BLOCK_BYTES else secret
                secrets.update(bytes([key_id]), short.ljust(_BLOCK_BYTES, b"\0"))
            for key_id in self._channel.keys.keys() - keys.keys():
                secrets.discard(bytes([key_id]))
        self._channel.keys = keys

    def refused(self) -> Counter[Refusal]:
        """By the gate and the channel together. Each message is counted by one of them."""
        totals = Counter({why: self._channel.refused[why] for why in Refusal})
        if self.object:
            outcomes = self.object.map("outcomes")
            for index, why in enumerate(REFUSALS, 1):
                totals[why] += sum(outcomes.per_cpu(index, ctypes.c_uint64))  # type: ignore[arg-type]
        return totals

    def _set_standing(self, sender: str, held: Standing) -> None:
        value = _STANDING.pack(*held.position, held.expiry_ns, held.top_epoch, held.nonce)
        with contextlib.suppress(OSError):  # out of memory: the sender is rationed until the next
            self._standings.update(sender.encode().ljust(_NAME_BYTES, b"\0"), value)
