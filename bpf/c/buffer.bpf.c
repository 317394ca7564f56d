// SPDX-License-Identifier: MIT
/*
 * What any switch's buffer does when an egress queue fills: it marks ECN, and in a lossless
 * fabric asks for pauses (switchsim/buffers.py). This is the shaper's classifier, so it runs
 * only on a port that has a queue, under that queue's lock. It shares no map with any detector.
 */
#include "injector_layout.h"
#include "queue.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

/* PFC charges a buffer to the port that filled it, so one that adds only a probe is not paused. */
#define PACKETS_PER_PAUSE 4

const volatile struct rg_thresholds config SEC(".rodata.config");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__type(key, __u32);
	__type(value, struct rg_buffer);
	__uint(max_entries, 1);	/* the loader sets two for each link */
} buffers SEC(".maps");

/* Each record is two senders: the one whose queue is full, and the one that is filling it. */
struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 1 << 16);
} pauses SEC(".maps");

/* A link's number and direction, for the end that sends from this interface. */
static __always_inline __u32 sender_at(__u32 ifindex)
{
	return link_of(ifindex) * RG_DIRECTIONS + (is_uplink(ifindex) ? RG_TX : RG_RX);
}

/* Where the outermost header's ECN field lies in its first 16 bits; -1 if there is none. */
static __always_inline int ecn_shift(const struct __sk_buff *skb)
{
	if (skb->protocol == bpf_htons(ETH_P_IP))
		return 0;
	return skb->protocol == bpf_htons(ETH_P_IPV6) ? 4 : -1;
}

/* RED on the instantaneous depth, as DCQCN has it. */
static __always_inline bool is_drawn(__u32 depth)
{
	if (depth <= config.ecn_min)
		return false;
	return depth > config.ecn_max ||
	       bpf_get_prandom_u32() < (depth - config.ecn_min) * config.ecn_step;
}

static __always_inline void mark(struct __sk_buff *skb, struct rg_buffer *buffer)
{
	int shift = ecn_shift(skb);
	__be16 before, after;
	__u32 ecn, depth;

	if (shift < 0 || bpf_skb_load_bytes(skb, ETH_HLEN, &before, sizeof(before)))
		return;
	ecn = bpf_ntohs(before) >> shift & ECN_MASK;
	if (!ecn || ecn == ECN_CE)
		return;
	depth = queue_depth(skb);
	if (depth >= buffer->limit || !is_drawn(depth))
		return;
	after = before | bpf_htons(ECN_CE << shift);
	if (!shift && bpf_l3_csum_replace(skb, ETH_HLEN + offsetof(struct iphdr, check), before,
					  after, sizeof(after)))
		return;
	if (!bpf_skb_store_bytes(skb, ETH_HLEN, &after, sizeof(after), 0))
		buffer->marks++;
}

/* The request is repeated for as long as the port goes on sending, so a lost one does no harm. */
static __always_inline void ask_for_pause(struct __sk_buff *skb, struct rg_buffer *buffer)
{
	__u32 from = skb->ingress_ifindex;
	__u32 pause[] = { sender_at(skb->ifindex), sender_at(from) ^ 1 };
	__u32 place = link_of(from) % (RG_FEEDERS / 2) * 2 + is_uplink(from);

	if (from < RG_FIRST_LINK || place >= RG_FEEDERS)	/* the switch's own */
		return;
	buffer->is_fed = 1;
	if (++buffer->fed[place] % PACKETS_PER_PAUSE == 0)
		bpf_ringbuf_output(&pauses, pause, sizeof(pause), 0);
}

static __always_inline void control_flow(struct __sk_buff *skb, struct rg_buffer *buffer)
{
	__u32 depth = queue_depth(skb);

	if (depth >= config.xoff) {
		ask_for_pause(skb, buffer);
	} else if (buffer->is_fed && depth <= config.xon) {
		buffer->is_fed = 0;
		__builtin_memset(buffer->fed, 0, sizeof(buffer->fed));
	}
}

SEC("tc")
int rg_enqueue(struct __sk_buff *skb)
{
	__u32 sender = sender_at(skb->ifindex);
	struct rg_buffer *buffer = bpf_map_lookup_elem(&buffers, &sender);
	int class = classify(skb, config.first_ring);

	if (!buffer || class != DATA_CLASS)
		return class;
	mark(skb, buffer);
	if (config.xoff)
		control_flow(skb, buffer);
	return class;
}

/* Only ever run by hand. Netlink would wait for the routing lock, and tell every listener. */
SEC("tc")
int rg_depth(struct __sk_buff *skb)
{
	return queue_depth(skb);
}
