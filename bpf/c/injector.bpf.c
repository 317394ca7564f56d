// SPDX-License-Identifier: MIT
/*
 * The lab's faulty wire. It sits at the upper end of each link, outside the
 * switch's pipeline, and shares no map with any detector.
 */
#include "mark.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__type(key, __u32);
	__type(value, struct rg_fault);
	__uint(max_entries, 1);	/* the loader sets two for each link */
} faults SEC(".maps");

/* The classes of switchsim/shaping.py, and the veth queues that builder.py keeps for them. */
#define CONTROL_CLASS	0x10010
#define DATA_CLASS	0x10020
#define CONTROL_QUEUE	(shaper_queue)
#define DATA_QUEUE	(shaper_queue + 1)
#define DSCP_CS6	48

#define SIDING		(RG_FIRST_LINK - 1)
#define BEEN_ASIDE	0x80000000	/* in skb->mark, with the index to go back to */

const volatile __u32 shaper_queue SEC(".rodata.config");

/* SplitMix64's output for one position, so that a seed always drops the same packets. */
static __always_inline __u32 draw(__u64 seed, __u64 position)
{
	__u64 x = seed + (position + 1) * 0x9e3779b97f4a7c15;

	x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
	x = (x ^ x >> 27) * 0x94d049bb133111eb;
	return (x ^ x >> 31) >> 32;
}

static __always_inline int cross(struct __sk_buff *skb, enum rg_direction direction)
{
	__u32 key = ((skb->ifindex - RG_FIRST_LINK) >> RG_LINK_SHIFT) * RG_DIRECTIONS + direction;
	struct rg_fault *fault = bpf_map_lookup_elem(&faults, &key);
	struct packet p = {};
	__u64 position;
	__u32 kind;

	if (!fault || !fault->threshold)
		return TC_ACT_UNSPEC;
	parse_skb(skb, &p);
	/*
	 * Data has a sequence of its own, so the timing of probes does not change which
	 * data is lost. Only data is lost in bursts: ten probes span far more time.
	 */
	if (carries_mark(&p))
		position = __sync_fetch_and_add(&fault->position[1], 1) / (fault->burst ?: 1);
	else
		position = ~__sync_fetch_and_add(&fault->position[0], 1);
	if (draw(fault->seed, position) >= fault->threshold)
		return TC_ACT_UNSPEC;

	kind = p.kind;
	if (kind < RG_KINDS)
		__sync_fetch_and_add(&fault->dropped[kind], 1);
	if (fault->corrupt)
		__sync_fetch_and_add(&fault->crc_errors, 1);
	return TC_ACT_STOLEN;	/* unlike TC_ACT_SHOT, this tells the sender nothing */
}

SEC("tc")
int rg_wire_up(struct __sk_buff *skb)
{
	return cross(skb, RG_TX);
}

SEC("tc")
int rg_wire_down(struct __sk_buff *skb)
{
	return cross(skb, RG_RX);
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
 * A shaper's classifier. A shaper sends from whichever CPU runs it, and that CPU then
 * has to empty the ring. Were it another CPU's own ring, that one's probes would wait.
 */
SEC("tc")
int rg_classify(struct __sk_buff *skb)
{
	if (is_control(skb)) {
		skb->queue_mapping = CONTROL_QUEUE;
		return CONTROL_CLASS;
	}
	skb->queue_mapping = DATA_QUEUE;
	return DATA_CLASS;
}

/* See switchsim/siding.py. */
SEC("tc")
int rg_to_siding(struct __sk_buff *skb)
{
	/* The mark stays, so that a clone of which the agent is making a probe passes too. */
	if (skb->mark == (BEEN_ASIDE | skb->ifindex) || is_control(skb))
		return TC_ACT_UNSPEC;
	skb->mark = BEEN_ASIDE | skb->ifindex;
	return bpf_redirect(SIDING, 0);
}

SEC("tc")
int rg_from_siding(struct __sk_buff *skb)
{
	return skb->mark & BEEN_ASIDE ? bpf_redirect(skb->mark & ~BEEN_ASIDE, 0) : TC_ACT_SHOT;
}

/* A veth takes XDP_TX frames only if it runs XDP itself, which also turns its peer's TSO off. */
SEC("xdp.frags")
int rg_wire_end(struct xdp_md *xdp __attribute__((unused)))
{
	return XDP_PASS;
}
