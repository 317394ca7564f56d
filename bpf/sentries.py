"""The agent's side of the sentries (bpf/c/sentry.h). Only flares' tokens take a system call."""

import ctypes
from collections.abc import Sequence

from railguard.bpf import libbpf, structs
from railguard.bpf.loader import BpfObject
from railguard.bpf.ring import Ring
from railguard.bpf.wire.link import Colours, Watch


def _words(array: "ctypes.Array[ctypes.c_uint32]") -> memoryview:
    return memoryview(array).cast("B").cast("I")


class Sentries:
    def __init__(self, loaded: BpfObject, host: structs.Host) -> None:
        self.clock = loaded.map(".data.clock").view(structs.Clock)[0]
        self.rails = list(loaded.map(".data.sentries").view(structs.Sentry))
        self.ring = Ring(loaded.map("calls"))
        self._loaded = loaded
        self._host = host
        self._marks = list(host.rails)
        self._sent = [_words(sentry.sent) for sentry in self.rails]
        self._talkers = [_words(sentry.talkers) for sentry in self.rails]
        self._flared = loaded.map("peer_rows").view(structs.PeerRows)[0].flared
        self._token_map = loaded.map("tokens")
        self._tokens: dict[int, Sequence[bytes]] = {}
        self._detoured_peers: set[int] = set()

    def set_times(self, tick_ns: int, probe_ns: int, heartbeat_ns: int, quiet_ns: int) -> None:
        clock = self.clock
        clock.tick_ns, clock.idle_tick_ns = tick_ns, max(tick_ns, heartbeat_ns)
        clock.late_ns, clock.quiet_ns = heartbeat_ns * 11 // 8, quiet_ns
        clock.busy_tick_ns = max(tick_ns, min(probe_ns, heartbeat_ns))
        clock.probe_within_ns = probe_ns + tick_ns

    def start(self) -> None:
        """The timer runs for as long as this process lives, stopped or not."""
        libbpf.check(self._loaded.run("rg_start").retval)

    def post(self, slot: int, posted: bool, may_detour: bool, retry_ns: int) -> None:
        sentry = self.rails[slot]
        sentry.retry_ns, sentry.may_detour, sentry.posted = retry_ns, may_detour, posted
        if not posted:
            sentry.wants_probe = sentry.misses = sentry.density = sentry.counting = 0

    def hand_over(
        self,
        slot: int,
        colours: Colours,
        deficit: Sequence[Sequence[int]],
        origin: tuple[int, int, int],
    ) -> None:
        sentry = self.rails[slot]
        for way in (structs.TX, structs.RX):  # ctypes keeps the low 32 bits
            sentry.sent[way][:], sentry.deficit[way][:] = colours.sent[way], deficit[way]
        sentry.origin[:], sentry.missing[:] = origin, (0, 0)
        sentry.opened_ns, sentry.closed_opened_ns = colours.opened_ns, colours.closed_opened_ns
        sentry.counting = 1

    def recall(self, slot: int) -> None:
        self.rails[slot].counting = 0

    def watch(self, slot: int) -> Watch:
        sentry = self.rails[slot]
        counting = bool(sentry.counting)  # first: once it is false, the colours hold still
        detours = sentry.detours  # before the detour itself, which the kernel sets first
        sent = tuple(self._sent[slot])
        colours = Colours(
            self._marks[slot].mark % structs.COLOURS,
            sentry.opened_ns,
            sentry.closed_opened_ns,
            (sent[: structs.COLOURS], sent[structs.COLOURS :]),
        )
        talkers = tuple(filter(None, self._talkers[slot]))
        detoured = self._host.detour == 1 << slot
        unanswered = ctypes.c_int32(sentry.probes - sentry.returned).value
        return Watch(sentry.echoed_ns, counting, colours, detoured, detours, talkers, unanswered)

    def is_hearing(self, slot: int) -> bool:
        return bool(self.rails[slot].heard)

    def forget_talkers(self, slot: int) -> None:
        """Those that still send are back with their next packet."""
        talkers = self.rails[slot].talkers
        ctypes.memset(talkers, 0, ctypes.sizeof(talkers))

    def set_detour(self, slot: int, active: bool) -> None:
        if active or self._host.detour == 1 << slot:
            self._host.detour = active << slot

    def calls(self) -> list[structs.Call]:
        calls = [structs.Call.from_buffer_copy(record) for record in self.ring.read()]
        self._detoured_peers.update(call.peer for call in calls if call.peer < structs.MAX_PEERS)
        if self._detoured_peers:  # we may have cleared this just as the kernel set it
            self._host.flared = 1
        return calls

    def expect_flares(self, peer: int, tokens: Sequence[bytes]) -> None:
        """One token for each of the peer's rails."""
        for token in self._tokens.pop(peer, ()):
            self._token_map.discard(token)
        self.end_peer_detour(peer)
        if tokens:
            self._tokens[peer] = tokens
        for rail, token in enumerate(tokens):
            self._token_map.update(token, bytes(structs.Call(peer, rail)))

    def end_peer_detour(self, peer: int) -> None:
        self._flared[peer] = 0
        if peer in self._detoured_peers:
            self._detoured_peers.remove(peer)
            self._host.flared = bool(self._detoured_peers)
