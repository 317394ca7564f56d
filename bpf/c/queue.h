/* SPDX-License-Identifier: MIT */
/* A lab link's egress queue (switchsim/shaping.py): its two classes, and its depth. */
#pragma once

#include <bpf/bpf_core_read.h>

#include "packet.h"
#include "switch_layout.h"

#define CONTROL_CLASS	0x10010
#define DATA_CLASS	0x10020
#define DSCP_CS6	48

struct qdisc_skb_head {
	__u32 qlen;
} __attribute__((preserve_access_index));

struct Qdisc {
	struct qdisc_skb_head q;
} __attribute__((preserve_access_index));

struct net_device {
	struct Qdisc *qdisc;
} __attribute__((preserve_access_index));

struct sk_buff {
	struct net_device *dev;
} __attribute__((preserve_access_index));

/* In packets, by the kernel's own count. A kernel in lockdown refuses a program that asks. */
static __always_inline __u32 queue_depth(struct __sk_buff *skb)
{
	return BPF_CORE_READ((struct sk_buff *)skb, dev, qdisc, q.qlen);
}

static __always_inline __u32 link_of(__u32 ifindex)
{
	return (ifindex - RG_FIRST_LINK) >> RG_LINK_SHIFT;
}

static __always_inline bool is_uplink(__u32 ifindex)
{
	return ifindex == RG_FIRST_LINK + (link_of(ifindex) << RG_LINK_SHIFT) + RG_UPLINK;
}

static __always_inline bool is_control(struct __sk_buff *skb)
{
	__u8 start[8];

	if (skb->protocol == bpf_htons(ETH_P_ARP))
		return true;
	if (bpf_skb_load_bytes(skb, ETH_HLEN, start, sizeof(start)))
		return false;
	/* By content: a probe that was made from a data packet still has that one's protocol. */
	if ((start[0] << 8 | start[1]) == RG_LINK_MAGIC && start[2] == RG_WIRE_VERSION)
		return start[3] != RG_TEST;
	if (skb->protocol == bpf_htons(ETH_P_IP))
		return start[1] >> 2 == DSCP_CS6;
	if (skb->protocol != bpf_htons(ETH_P_IPV6))
		return false;
	/* Neighbour discovery is ICMPv6 with the full hop limit. */
	return ((start[0] & 0xf) << 2 | start[1] >> 6) == DSCP_CS6 ||
	       (start[6] == IPPROTO_ICMPV6 && start[7] == 255);
}

/*
 * A shaper sends from whichever CPU runs it, and that CPU then has to empty the ring. Were it
 * another CPU's own ring, that one's probes would wait. So builder.py keeps a veth queue for
 * each class, from `first_ring` on.
 */
static __always_inline int classify(struct __sk_buff *skb, __u32 first_ring)
{
	if (is_control(skb)) {
		skb->queue_mapping = first_ring;
		return CONTROL_CLASS;
	}
	skb->queue_mapping = first_ring + 1;
	return DATA_CLASS;
}
