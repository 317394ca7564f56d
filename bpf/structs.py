"""Python's view of bpf/c/*_layout.h. A test compares it with the objects' BTF."""

import ctypes
from ctypes import c_uint8, c_uint16, c_uint32, c_uint64
from enum import IntEnum, IntFlag, auto

MAX_RAILS = 16
MAX_PEERS = 16384
COLOURS = 4
BUCKETS = 64
TALKERS = 128
OPEN_PROBES = 8
SLOT_HINTS = 256
ACCOUNTS = 8
PATHS = 16
FLOWS = 1024
FAR_HINTS = 4096
MAX_LOCATORS = 64
MAX_BEHIND = 4
FLOW_IDLE_NS = 100_000_000
FLOW_FORGOTTEN_NS = 10_000_000_000
NO_PAIR = 0xFFFFFFFF
PARTNER_ACCOUNTS = range(1, ACCOUNTS - 1)
OWN_RAIL, LOOPED, STRAYED = 0xFFFF, 0xFFFE, 0xFFFD
LOOP_TEST = 0x80
MARKED = 0x4
TX, RX = 0, 1
IPV4, IPV6 = 0, 1
# Outer IP header, UDP header and shim, by family.
STEER_OVERHEAD = (32, 52)
SEGMENTS_OVERHEAD = 40
HEADROOM = tuple(max(each, SEGMENTS_OVERHEAD) for each in STEER_OVERHEAD)
FIRST_LINK_IFINDEX = 1024
IFINDEXES_PER_LINK = 4
UPLINK = 3
LAB_LINKS = 1024
FEEDERS = 512


class Signal(IntEnum):
    ROCE_IPV4 = 0
    ROCE_IPV6 = auto()
    TCP = auto()
    CNP = auto()
    NAK = auto()
    RNR_NAK = auto()
    ECN_CE = auto()
    TRUNCATED = auto()


class Reason(IntEnum):
    OTHER = 0
    MALFORMED = auto()
    UNKNOWN_INTERFACE = auto()
    MARKED = auto()
    UNMARKED = auto()
    COUNTED = auto()
    REWRITE_FAILED = auto()
    HEARTBEAT = auto()
    TEST = auto()
    STEERED = auto()
    STEER_TOO_BIG = auto()
    STEER_NO_PATH = auto()
    STEER_FAILED = auto()
    UNWRAPPED = auto()
    UNWRAP_STRANGER = auto()
    UNWRAP_FAILED = auto()
    PROBE = auto()
    ECHO = auto()
    ECHO_REFUSED = auto()
    FLARE = auto()
    FLARE_REFUSED = auto()
    ECHO_STRAYED = auto()
    DRILLED = auto()
    SEGMENTS_PUSHED = auto()
    SEGMENTS_TOO_BIG = auto()
    SEGMENTS_POPPED = auto()
    SEGMENTS_STRANGER = auto()
    SEGMENTS_REFUSED = auto()
    PATH_PROBE = auto()
    PATH_ECHO = auto()
    FLOW_UNTRACKED = auto()


class Asker(IntEnum):
    DATA = 0
    HEARTBEAT = auto()
    AGENT = auto()
    SIZES = auto()


class Kind(IntEnum):
    OTHER = 0
    MALFORMED = auto()
    LINK = auto()
    ROCE = auto()
    TCP = auto()
    STEERED = auto()
    TEST = auto()


class PortFlag(IntFlag):
    MANAGED = auto()
    TX_DEAD = auto()
    RX_DEAD = auto()
    TX_LOSSY = auto()
    RX_LOSSY = auto()


class Alarm(IntEnum):
    NONE = 0
    LOCAL = auto()
    URGENT = auto()


class Features(ctypes.Structure):
    _fields_ = [
        ("shortcut", c_uint8),
        ("carrier", c_uint8),
        ("checksums", c_uint8),
        ("drills", c_uint8),
        ("cpus", c_uint16),
        ("srv6", c_uint8),
        ("reserved", c_uint8),
    ]


class Drill(ctypes.Structure):
    _fields_ = [
        ("ifindex", c_uint32),
        ("in_tc", c_uint32),
        ("until_ns", c_uint64),
        ("threshold", c_uint64 * 2),
    ]


class Partner(ctypes.Structure):
    _fields_ = [("own", c_uint32), ("peer", c_uint32), ("mark", c_uint32)]


class Rail(ctypes.Structure):
    _fields_ = [
        ("ifindex", c_uint32),
        ("mtu", c_uint32),
        ("mark", c_uint8),
        ("receive_in_tc", c_uint8),
        ("handback", c_uint8),
        ("plain", c_uint8),
        ("reserved", c_uint8 * 2),
        ("mac", c_uint8 * 6),
        ("gateway_mac", c_uint8 * 6 * 2),
        ("address", c_uint8 * 16 * 2),
        ("partners", Partner * ACCOUNTS),
    ]


class Host(ctypes.Structure):
    _fields_ = [
        ("steering", c_uint32),
        ("detour", c_uint32),
        ("flared", c_uint32),
        ("rail_count", c_uint32),
        ("slot_hint", c_uint8 * SLOT_HINTS),
        ("rails", Rail * MAX_RAILS),
    ]


class Clock(ctypes.Structure):
    _fields_ = [
        ("tick_ns", c_uint64),
        ("busy_tick_ns", c_uint64),
        ("idle_tick_ns", c_uint64),
        ("probe_within_ns", c_uint64),
        ("late_ns", c_uint64),
        ("quiet_ns", c_uint64),
        ("busy_until_ns", c_uint64),
        ("ticked_ns", c_uint64),
        ("ticks", c_uint64),
    ]


class Sentry(ctypes.Structure):
    _fields_ = [
        ("wants_probe", c_uint8),
        ("heard", c_uint8),
        ("posted", c_uint8),
        ("counting", c_uint8),
        ("may_detour", c_uint8),
        ("was_heard", c_uint8),
        ("density", c_uint8),
        ("misses", c_uint8),
        ("detours", c_uint32),
        ("probes", c_uint32),
        ("retry_ns", c_uint64),
        ("due_ns", c_uint64),
        ("resume_ns", c_uint64),
        ("echoed_ns", c_uint64),
        ("sending_until_ns", c_uint64),
        ("calls_until_ns", c_uint64 * 2),
        ("opened_ns", c_uint64),
        ("closed_opened_ns", c_uint64),
        ("missing_since_ns", c_uint64),
        ("missing", c_uint32 * 2),
        ("origin", c_uint32 * 3),
        ("answered", c_uint32),
        ("returned", c_uint32),
        ("strays", c_uint32),
        ("test_nonce", c_uint32),
        ("largest_loop", c_uint32),
        ("nonces", c_uint32 * OPEN_PROBES * len(Asker)),
        ("sent", c_uint32 * COLOURS * 2),
        ("deficit", c_uint32 * COLOURS * 2),
        ("talkers", c_uint32 * TALKERS),
    ]


class Call(ctypes.Structure):
    _fields_ = [("peer", c_uint16), ("rail", c_uint8), ("place", c_uint8)]


class PeerRows(ctypes.Structure):
    _fields_ = [("row", c_uint16 * MAX_PEERS), ("flared", c_uint16 * MAX_PEERS)]


class Counts(ctypes.Structure):
    _fields_ = [
        ("heartbeats", c_uint64),
        ("reserved", c_uint64 * 7),
        ("packets", c_uint64 * COLOURS * 2 * ACCOUNTS),
        ("signals", c_uint64 * len(Signal) * 2),
    ]


class Cpu(ctypes.Structure):
    _fields_ = [
        ("rails", Counts * MAX_RAILS),
        ("opcodes", c_uint64 * 256 * 2),
        ("reasons", c_uint64 * len(Reason)),
        ("cloning", c_uint64),
    ]


class Endpoint(ctypes.Structure):
    _fields_ = [("peer", c_uint16), ("rail", c_uint8), ("family", c_uint8)]


class Paths(ctypes.Structure):
    _fields_ = [
        ("avoid_local", c_uint32),
        ("avoid_peer", c_uint32),
        ("choices", c_uint32),
        ("reserved", c_uint32),
        ("bucket", c_uint8 * (2 * BUCKETS)),
    ]


class Leaves(ctypes.Structure):
    _fields_ = [("leaf", c_uint16 * MAX_RAILS)]


class Srv6(ctypes.Structure):
    _fields_ = [
        ("sid", c_uint8 * 16 * MAX_RAILS),
        ("sid_mask", c_uint8 * 16),
        ("leaves", Leaves),
        ("cookie", c_uint32),
        ("gateways", c_uint32),
        ("far", c_uint16 * FAR_HINTS),
    ]


class Pair(ctypes.Structure):
    _fields_ = [
        ("usable", c_uint16),
        ("choices", c_uint8),
        ("whole", c_uint8),
        ("choice", c_uint8 * PATHS),
        ("segments", c_uint8 * 16 * PATHS),
    ]


class Flow(ctypes.Structure):
    _fields_ = [
        ("tag", c_uint64),
        ("seen_ns", c_uint64),
        ("bytes", c_uint64),
        ("cnp_ns", c_uint64),
        ("moved_ns", c_uint64),
        ("cnps", c_uint32),
        ("pair", c_uint32),
        ("path", c_uint8),
        ("wanted", c_uint8),
        ("too_big", c_uint8),
        ("tcp", c_uint8),
        ("gap_ns", c_uint32),
        ("move_by_ns", c_uint64),
        ("source", c_uint8 * 16),
        ("destination", c_uint8 * 16),
        ("ports", c_uint32),
        ("reserved", c_uint32 * 7),
    ]


class Port(ctypes.Structure):
    _fields_ = [
        ("count", c_uint32 * COLOURS * 2),
        ("flags", c_uint32),
        ("nonce", c_uint32),
        ("score", c_uint16 * 2),
        ("events", c_uint8 * 2),
        ("mark", c_uint8),
        ("tally_id", c_uint8),
        ("heartbeats", c_uint8),
        ("unanswered", c_uint8),
        ("quiet", c_uint8),
        ("reserved", c_uint8),
        ("malformed", c_uint32),
    ]


class Switch(ctypes.Structure):
    _fields_ = [
        ("boot", c_uint32),
        ("id", c_uint16),
        ("first_link", c_uint16),
        ("smart", c_uint16),
        ("mac", c_uint8 * 6),
    ]


class Watch(ctypes.Structure):
    _fields_ = [
        ("danger", c_uint16),
        ("trail", c_uint16),
        ("tick", c_uint16),
        ("raised", c_uint8),
        ("known", c_uint8),
    ]


class Meter(ctypes.Structure):
    _fields_ = [
        ("speed_kbit", c_uint32),
        ("paused", c_uint32),
        ("tick", c_uint32),
        ("bytes", c_uint32),
        ("fast_kbit", c_uint32),
        ("slow_kbit", c_uint32),
    ]


class Egress(ctypes.Structure):
    _fields_ = [
        ("access_ports", c_uint32),
        ("horizon_ticks", c_uint32),
        ("port_of_link", c_uint8 * LAB_LINKS),
    ]


class Thresholds(ctypes.Structure):
    _fields_ = [
        ("first_ring", c_uint32),
        ("ecn_min", c_uint32),
        ("ecn_max", c_uint32),
        ("ecn_step", c_uint32),
        ("xoff", c_uint32),
        ("xon", c_uint32),
    ]


class Buffer(ctypes.Structure):
    _fields_ = [
        ("marks", c_uint64),
        ("limit", c_uint32),
        ("is_fed", c_uint32),
        ("fed", c_uint8 * FEEDERS),
    ]


class Fault(ctypes.Structure):
    _fields_ = [
        ("threshold", c_uint64),
        ("seed", c_uint64),
        ("position", c_uint64 * 2),
        ("burst", c_uint32),
        ("corrupt", c_uint32),
        ("crc_errors", c_uint64),
        ("dropped", c_uint64 * len(Kind)),
    ]


class Diversion(ctypes.Structure):
    _fields_ = [
        ("delayed", c_uint32),
        ("patched", c_uint32),
        ("frames", ctypes.c_int64),
        ("bytes", ctypes.c_int64),
    ]
