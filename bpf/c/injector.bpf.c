// SPDX-License-Identifier: MIT
/*
 * The lab's faulty wire. It sits at the upper end of each link, outside the
 * switch's pipeline, and shares no map with any detector.
 */
#include "injector_layout.h"
#include "mark.h"
#include "queue.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__type(key, __u32);
	__type(value, struct rg_fault);
	__uint(max_entries, 1);	/* the loader sets two for each link */
} faults SEC(".maps");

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
	__u32 key = link_of(skb->ifindex) * RG_DIRECTIONS + direction;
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

/* A host's shaper's classifier. A switch's does more: see buffer.bpf.c. */
SEC("tc")
int rg_classify(struct __sk_buff *skb)
{
	return classify(skb, shaper_queue);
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
