// SPDX-License-Identifier: MIT
/*
 * Takes a lab link's frames aside (switchsim/diversions.py): into a tap that holds them for a
 * delay, and then into a patch cord to another port. What comes out of a tap or a cord enters
 * the port's filters from the top, with a mark that says how far it has come.
 */
#include "injector_layout.h"
#include "queue.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

enum stage { TAP, CORD };

/* A tap's or a cord's index is FIRST_ASIDE + 4 * its port's + 2 * direction + stage. */
#define FIRST_ASIDE	(1 << 20)

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__type(key, __u32);
	__type(value, struct rg_diversion);
	__uint(max_entries, 1);	/* the loader sets two for each link */
} diversions SEC(".maps");

static __always_inline void count(struct rg_diversion *diversion, __s64 frames, __u32 len)
{
	__sync_fetch_and_add(&diversion->frames, frames);
	__sync_fetch_and_add(&diversion->bytes, frames * len);
}

static __always_inline int divert(struct __sk_buff *skb, enum rg_direction direction)
{
	__u32 key = link_of(skb->ifindex) * RG_DIRECTIONS + direction;
	__u32 aside = FIRST_ASIDE + 4 * skb->ifindex + 2 * direction;
	struct rg_diversion *diversion = bpf_map_lookup_elem(&diversions, &key);

	if (!diversion)
		return TC_ACT_UNSPEC;
	if (skb->mark == aside + CORD) {
		count(diversion, 1, skb->len);
		skb->mark = 0;
		return TC_ACT_UNSPEC;
	}
	if (skb->mark == aside + TAP)
		skb->mark = 0;
	else if (diversion->delayed)
		return bpf_redirect(aside + TAP, 0);
	if (!diversion->patched)
		return TC_ACT_UNSPEC;
	count(diversion, -1, skb->len);
	return bpf_redirect(aside + CORD, 0);	/* with no cord there, it is lost */
}

SEC("tc")
int rg_divert_up(struct __sk_buff *skb)
{
	return divert(skb, RG_TX);
}

SEC("tc")
int rg_divert_down(struct __sk_buff *skb)
{
	return divert(skb, RG_RX);
}

/* A cord takes one direction's frames from its port, and brings the other direction's. */
SEC("tc")
int rg_rejoin(struct __sk_buff *skb)
{
	__u32 aside = skb->ifindex ^ (skb->ifindex & CORD) << 1;
	__u32 port = (aside - FIRST_ASIDE) / 4;
	bool arrives = (aside >> 1 & 1) == RG_TX || is_uplink(port);

	skb->mark = aside;
	skb->queue_mapping = bpf_get_smp_processor_id() + 1;
	return bpf_redirect(port, arrives ? BPF_F_INGRESS : 0);
}
