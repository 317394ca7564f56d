/* SPDX-License-Identifier: MIT */
/* What the host's maps hold. bpf/structs.py mirrors it. */
#pragma once

#include "terms.h"

#define RG_MAX_RAILS	16
#define RG_MAX_PEERS	16384
#define RG_BUCKETS	64
#define RG_TALKERS	128
#define RG_OPEN_PROBES	8
#define RG_ACCOUNTS	8	/* a rail counts marked packets for its link, */
#define RG_LINK_ACCOUNT	0	/* or behind a plain switch for each of a few partners, */
#define RG_NO_ACCOUNT	7	/* and for the rest */
#define RG_SLOT_HINTS	256
#define RG_PATHS	16	/* through the fabric, from one rail; numbered from 1 */
#define RG_FLOWS	1024
#define RG_FAR_HINTS	4096
#define RG_MAX_LOCATORS	64
#define RG_MAX_BEHIND	4	/* prefixes, for each rail of a gateway */
#define RG_FLOW_IDLE_NS	100000000	/* a flow that resumes after this long calls the agent */

/* Who keeps a probe's nonce. */
enum rg_asker { RG_ASKER_DATA, RG_ASKER_HEARTBEAT, RG_ASKER_AGENT, RG_ASKER_SIZES, RG_ASKERS };

/* Fixed when the programs are loaded. */
struct rg_features {
	__u8 shortcut;	/* tests turn it off, to compare it with the general path */
	__u8 carrier;	/* the kernel lets us read its own record of a NIC */
	__u8 checksums;	/* and of a packet's checksum */
	__u8 drills;	/* the config allows them */
	__u16 cpus;
	__u8 srv6;	/* the config asks for it */
	__u8 reserved;
};

/* See drill.h. */
struct rg_drill {
	__u32 ifindex;	/* 0: there is none */
	__u32 in_tc;	/* that rail receives in tc */
	__u64 until_ns;
	__u64 threshold[RG_DIRECTIONS];	/* the share to drop, out of 2^32 */
};

/* A pair of addresses whose packets are counted end to end. Digests; zeros: none. */
struct rg_partner {
	__u32 own;
	__u32 peer;
	__u32 mark;		/* 0 until the peer is known to count */
};

struct rg_rail {
	__u32 ifindex;
	__u32 mtu;
	__u8 mark;		/* 0 until a switch that clears marks has answered */
	__u8 receive_in_tc;	/* the driver refused XDP */
	__u8 handback;		/* the rail on which this one's unwrapped packets arrive */
	__u8 plain;		/* its switch only routes */
	__u8 reserved[2];
	__u8 mac[6];
	__u8 gateway_mac[RG_FAMILIES][6];
	struct rg_address address[RG_FAMILIES];
	struct rg_partner partners[RG_ACCOUNTS];
};

struct rg_host {
	/* While these three are 0 every flow is direct, and the lookups are skipped. */
	__u32 steering;		/* some row avoids a rail */
	__u32 detour;		/* the one rail of ours, as a set, that is avoided for now */
	__u32 flared;		/* some peer's is */
	__u32 rail_count;
	__u8 slot_hint[RG_SLOT_HINTS];	/* by the low bits of an interface's index */
	struct rg_rail rails[RG_MAX_RAILS];
};

/* What the sentries share. */
struct rg_clock {
	__u64 tick_ns;		/* while a rail only receives */
	__u64 busy_tick_ns;	/* with other traffic */
	__u64 idle_tick_ns;
	__u64 probe_within_ns;	/* of the last echo */
	__u64 late_ns;		/* with no echo and no data, before the agent probes */
	__u64 quiet_ns;		/* with no echo, before the agent takes over */
	__u64 busy_until_ns;
	__u64 ticked_ns;
	__u64 ticks;
};

/* One rail's sentry. See sentry.h. */
struct rg_sentry {
	__u8 wants_probe;	/* set by a tick, cleared by an echo */
	__u8 heard;		/* data has arrived since the last tick */
	__u8 posted;		/* the switch answers, so probe it */
	__u8 counting;		/* the sentry turns the colours, not the agent */
	__u8 may_detour;	/* good for one */
	__u8 was_heard;		/* in the tick before */
	__u8 density;		/* rises in a tick with data, and falls faster in one without */
	__u8 misses;
	__u32 detours;
	__u32 probes;		/* made from data; also picks a place among the nonces */
	__u64 retry_ns;
	__u64 due_ns;
	__u64 resume_ns;
	__u64 echoed_ns;
	__u64 sending_until_ns;	/* it has sent more than acknowledgements of late */
	__u64 calls_until_ns[2];	/* used up by calls: for stopped data, and for late echoes */
	__u64 opened_ns;
	__u64 closed_opened_ns;
	__u64 missing_since_ns;
	__u32 missing[RG_DIRECTIONS];
	__u32 origin[3];	/* the switch, its boot and the port that the counts belong to */
	__u32 answered;		/* heartbeats turned into probes */
	__u32 returned;		/* loops made from data that came back, or never left */
	__u32 strays;		/* loops that came back on another rail */
	__u32 test_nonce;
	__u32 largest_loop;	/* the agent's note of the size that last returned, or 0 */
	__u32 nonces[RG_ASKERS][RG_OPEN_PROBES];
	/* When each colour was last seen whole: packets sent, and how many of them never arrived. */
	__u32 sent[RG_DIRECTIONS][RG_COLOURS];
	__u32 deficit[RG_DIRECTIONS][RG_COLOURS];
	__u32 talkers[RG_TALKERS];	/* digests of the addresses that send to this rail */
};

#define RG_OWN_RAIL	0xffff
#define RG_LOOPED	0xfffe
#define RG_STRAYED	0xfffd

/* Wakes the agent: a sentry calls, the agent's loop is back, or a peer's flare has come. */
struct rg_call {
	__u16 peer;	/* or one of the three above */
	__u8 rail;
	__u8 place;	/* of the loop's nonce */
};

/* One address of one rail of one peer. */
struct rg_endpoint {
	__u16 peer;
	__u8 rail;
	__u8 family;
};

struct rg_path {
	__u8 local_rail;
	__u8 peer_rail;
};

/* Peers with the same usable rails share a row, so failover does not grow with their number. */
struct rg_paths {
	__u32 avoid_local;	/* a flow from a rail in this set is steered, */
	__u32 avoid_peer;	/* and so is one to a rail in this set */
	__u32 choices;		/* the buckets repeat after this many; 0: never steer */
	__u32 reserved;		/* an array map lays its entries out in multiples of 8 bytes */
	struct rg_path bucket[RG_BUCKETS];
};

struct rg_peer_rows {
	__u16 row[RG_MAX_PEERS];
	__u16 flared[RG_MAX_PEERS];	/* the rails that are avoided on a flare's word */
};

/* The compressed SID of the leaf above each rail of a host; 0: the rail has no SRv6. */
struct rg_leaves {
	__u16 leaf[RG_MAX_RAILS];
};

struct rg_srv6 {
	struct rg_address sid[RG_MAX_RAILS];
	struct rg_address sid_mask;	/* the block and one compressed SID */
	struct rg_leaves leaves;
	__u32 cookie;
	__u32 gateways;			/* some host has others behind it */
	__u16 far[RG_FAR_HINTS];	/* by destination: the rails from which it may lie across the fabric */
};

struct rg_prefix {
	__u32 bits;
	struct rg_address address;
};

/* From one of our rails to a peer's. Its key is peer << 16 | our rail << 8 | the peer's. */
struct rg_pair {
	__u16 usable;	/* bit 0 is path 1 */
	__u8 choices;
	__u8 whole;	/* all its paths are usable, so plain routing should work too */
	__u8 choice[RG_PATHS];	/* the usable paths' numbers */
	struct rg_address segments[RG_PATHS];
};

#define RG_NO_PAIR	0xffffffff

/* See flows.h. */
struct rg_flow {
	__u64 tag;	/* 0: never used */
	__u64 seen_ns;
	__u64 bytes;
	__u64 cnp_ns;
	__u64 moved_ns;
	__u32 cnps;
	__u32 pair;
	__u8 path;	/* 0: plain routing */
	__u8 wanted;	/* the agent writes this, after the two times below */
	__u8 too_big;
	__u8 tcp;
	__u32 gap_ns;
	__u64 move_by_ns;
	struct rg_address source;
	struct rg_address destination;
	__u32 ports;
	__u32 reserved[7];	/* whole cache lines, since flows are sent from different CPUs */
};

struct rg_path_echo {
	__u32 nonce;
	__u32 round_trip_ns;
	__u32 spare_kbit;
	__u32 load_kbit;
	__u32 marks;
};

enum rg_signal {
	RG_SIGNAL_ROCE_IPV4,
	RG_SIGNAL_ROCE_IPV6,
	RG_SIGNAL_TCP,
	RG_SIGNAL_CNP,
	RG_SIGNAL_NAK,
	RG_SIGNAL_RNR_NAK,
	RG_SIGNAL_ECN_CE,
	RG_SIGNAL_TRUNCATED,
	RG_SIGNALS,
};

enum rg_reason {
	RG_REASON_OTHER,
	RG_REASON_MALFORMED,
	RG_REASON_UNKNOWN_INTERFACE,
	RG_REASON_MARKED,
	RG_REASON_UNMARKED,
	RG_REASON_COUNTED,
	RG_REASON_REWRITE_FAILED,
	RG_REASON_HEARTBEAT,
	RG_REASON_TEST,
	RG_REASON_STEERED,
	RG_REASON_STEER_TOO_BIG,
	RG_REASON_STEER_NO_PATH,
	RG_REASON_STEER_FAILED,
	RG_REASON_UNWRAPPED,
	RG_REASON_UNWRAP_STRANGER,
	RG_REASON_UNWRAP_FAILED,
	RG_REASON_PROBE,
	RG_REASON_ECHO,
	RG_REASON_ECHO_REFUSED,
	RG_REASON_FLARE,
	RG_REASON_FLARE_REFUSED,
	RG_REASON_ECHO_STRAYED,
	RG_REASON_DRILLED,
	RG_REASON_SEGMENTS_PUSHED,
	RG_REASON_SEGMENTS_TOO_BIG,
	RG_REASON_SEGMENTS_POPPED,
	RG_REASON_SEGMENTS_STRANGER,
	RG_REASON_SEGMENTS_REFUSED,
	RG_REASON_PATH_PROBE,
	RG_REASON_PATH_ECHO,
	RG_REASON_FLOW_UNTRACKED,
	RG_REASONS,
};

/* Counts only ever rise. */
struct rg_counts {
	__u64 heartbeats;
	__u64 reserved[7];
	__u64 packets[RG_ACCOUNTS][RG_DIRECTIONS][RG_COLOURS];
	__u64 signals[RG_DIRECTIONS][RG_SIGNALS];
};

/* All that one CPU counts, in whole cache lines. No other CPU writes here. */
struct rg_cpu {
	struct rg_counts rails[RG_MAX_RAILS];
	__u64 opcodes[RG_DIRECTIONS][256];
	__u64 reasons[RG_REASONS];
	__u64 cloning;	/* the clone comes through rg_transmit before the call that makes it returns */
};
