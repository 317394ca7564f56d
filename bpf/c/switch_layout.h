/* SPDX-License-Identifier: MIT */
/* What the maps of the lab's switches hold. bpf/structs.py mirrors it. */
#pragma once

#include "terms.h"

/* In the lab a link owns four consecutive interface indexes on its switch. */
#define RG_LINK_SHIFT	2
#define RG_FIRST_LINK	1024
#define RG_UPLINK	3	/* the one of them that a ToR's end of a fabric link has */
#define RG_LAB_LINKS	1024

enum rg_port_flag {
	RG_PORT_MANAGED		= 1 << 0,	/* the host runs our data path */
	RG_PORT_TX_DEAD		= 1 << 1,
	RG_PORT_RX_DEAD		= 1 << 2,
	RG_PORT_TX_LOSSY	= 1 << 3,
	RG_PORT_RX_LOSSY	= 1 << 4,
};

/* All that the pipeline knows of a port. */
struct rg_port {
	__u32 count[RG_DIRECTIONS][RG_COLOURS];
	__u32 flags;
	__u32 nonce;
	__u16 score[RG_DIRECTIONS];
	__u8 events[RG_DIRECTIONS];
	__u8 mark;
	__u8 tally_id;
	__u8 heartbeats;	/* the host's count, from its last probe */
	__u8 unanswered;	/* heartbeats sent since one was known to arrive */
	__u8 quiet;		/* heartbeats sent since anything came from the host */
	__u8 reserved;
	__u32 malformed;
};

struct rg_switch {
	__u32 boot;
	__u16 id;
	__u16 first_link;
	__u16 smart;
	__u8 mac[6];	/* the source of its link frames */
};

/* LOCAL: on an access port, for which only hosts under the same ToR have data waiting. */
enum rg_alarm { RG_ALARM_NONE, RG_ALARM_LOCAL, RG_ALARM_URGENT, RG_ALARMS };

/* What it knows of a port's egress queue. See egress.bpf.c. */
struct rg_watch {
	__u16 danger;	/* the depth at which the queue pauses or drops; 0: there is none */
	__u16 trail;	/* its depth of late, in quarters of a packet */
	__u16 tick;
	__u8 raised;	/* since the control process last cleared this */
	__u8 known;	/* to the control process, which need not be woken for as much again */
};

/* And besides, of a fabric port. */
struct rg_meter {
	__u32 speed_kbit;
	__u32 paused;
	__u32 tick;
	__u32 bytes;	/* in that tick */
	__u32 fast_kbit;
	__u32 slow_kbit;
};

struct rg_egress {
	__u32 access_ports;
	__u32 horizon_ticks;	/* 0: never warn */
	__u8 port_of_link[RG_LAB_LINKS];
};
