/* SPDX-License-Identifier: MIT */
/* What Railguard puts on the wire: docs/wire-formats.md. bpf/wire/ has the same in Python. */
#pragma once

#include "terms.h"

#define RG_ROCE_PORT	4791
#define RG_STEER_PORT	14791
#define RG_MESSAGE_PORT	14792
#define RG_ETH_P_LINK	0x88b5	/* IEEE 802 local experimental EtherType 1 */
#define RG_WIRE_VERSION	1

/* A mark is three bits: this one, and a colour in the two below it. */
#define RG_MARKED	0x4
#define RG_MARK_MASK	0x7

/* Between the outer UDP header and a steered packet. */
struct rg_shim {
	__u8 version;
	__u8 reserved0;
	__u8 mark;
	__u8 reserved1;
};

enum rg_link_type {
	RG_PROBE = 1,
	RG_ECHO,
	RG_HEARTBEAT,
	RG_HEARTBEAT_ECHO,
	RG_TEST,
	RG_GOODBYE,
};

/* Opens every frame of EtherType RG_ETH_P_LINK. */
struct rg_link {
	__be16 magic;
	__u8 version;
	__u8 type;
	__u8 mark;	/* a test frame's own; in a probe, the one for the switch, or 0 for no change */
	__u8 sentry;	/* not 0: a sentry asks for an echo, and its nonce is nonce[1] */
	__u8 reserved[2];
	__u32 nonce[2];	/* opaque */
};

#define RG_LINK_MAGIC	0x5247

/* The host's side of one closed colour. `count` is net of losses reported before. */
struct rg_tally {
	__be32 count;
	__be32 packets;	/* 0: no evidence from this colour */
};

/* Follows rg_link in a probe, and comes back filled in as its echo. */
struct rg_probe {
	__u8 heartbeats;	/* low byte of the number that the host has received */
	__u8 tally_id;		/* changes with each new tally; 0: none */
	__u8 tally_colour;
	__u8 reserved;
	struct rg_tally tally[RG_DIRECTIONS];
	__be32 switch_id;
	__be32 boot;		/* changes when the switch's counters restart */
	__be32 port;
	__be32 count[RG_DIRECTIONS][RG_COLOURS];
};

/* A datagram to RG_MESSAGE_PORT. Only the token's owner and its peers can compute it. */
struct rg_flare {
	__be32 magic;
	__u8 token[16];
};

#define RG_FLARE_MAGIC	0x52460100	/* "RF", and the version */

/* A datagram from and to the host's own address and RG_MESSAGE_PORT. See loop.h. */
struct rg_loop {
	__be32 magic;
	__u32 nonce;	/* opaque */
	__u8 spoilt[2];	/* by a NIC that finishes the checksum of the TCP packet that this was */
	__u8 place;	/* of its nonce; or RG_LOOP_TEST and a colour */
	__u8 reserved[9];
};

#define RG_LOOP_MAGIC	0x524c0100	/* "RL", and the version */
#define RG_LOOP_TEST	0x80

/*
 * A datagram from and to RG_MESSAGE_PORT, right after an IPv6 header whose destination holds
 * segments. It has no checksum, so switches can write to it. See segments.h.
 */
struct rg_path_probe {
	__be32 magic;
	__u32 cookie;		/* these three are opaque to all but the sender */
	__u32 nonce;
	__u32 sent_ns;
	__be32 spare_kbit;	/* a smart switch lowers it to what its fabric port has to spare, */
	__be32 load_kbit;	/* and then writes that port's load; neither in an echo */
	__be32 marks;		/* in the echo: packets from this source that came marked CE */
	__be32 back[4];		/* the echo's destination */
	__be32 recipient[4];	/* an address of the host that is to echo it */
};

#define RG_PATH_PROBE_MAGIC	0x52500101	/* "RP", the version, and which of the two */
#define RG_PATH_ECHO_MAGIC	0x52500102
#define RG_UNSTAMPED		0xffffffff
