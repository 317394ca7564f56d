/* SPDX-License-Identifier: MIT */
/*
 * The usual packet, handled in registers: untagged RoCEv2 data or TCP, with no IP
 * options and no congestion mark, on a host that is steering nothing.
 *
 * Each function does just what the general path would, or returns false having
 * changed nothing. A fuzz test holds the two paths together.
 */
#pragma once

#include "sentry.h"

struct usual {
	__u8 *transport;
	__u32 offset;	/* of the transport header */
	__u32 length;	/* of the frame, by its IP header */
	__u32 source;	/* a digest */
	enum rg_signal signal;
};

#define USUAL_HEADER	20	/* TCP's, or UDP's and the BTH */
#define UDP_MARK	(sizeof(struct udphdr) + offsetof(struct bth, congestion))

_Static_assert(UDP_MARK == TCP_MARK_OFFSET, "the mark lies as far into either transport");

static __always_inline bool is_usual_transport(struct usual *u, __u8 protocol, __u32 family)
{
	struct udphdr *udp = (void *)u->transport;
	__u8 opcode = ((struct bth *)(udp + 1))->opcode;

	if (protocol == IPPROTO_TCP) {
		u->signal = RG_SIGNAL_TCP;
		return u->transport[TCP_MARK_OFFSET] >> 4 >= 5;
	}
	u->signal = RG_SIGNAL_ROCE_IPV4 + family;
	return protocol == IPPROTO_UDP && udp->dest == bpf_htons(RG_ROCE_PORT) &&
	       bpf_ntohs(udp->len) >= USUAL_HEADER && opcode != OPCODE_RC_ACK &&
	       opcode != OPCODE_XRC_ACK && opcode != OPCODE_CNP;
}

static __always_inline bool is_usual(void *data, void *end, struct usual *u)
{
	struct ipv6hdr *ipv6 = data + ETH_HLEN;
	struct iphdr *ip = data + ETH_HLEN;
	struct ethhdr *eth = data;

	if ((void *)(ip + 1) + USUAL_HEADER > end)
		return false;
	if (eth->h_proto == bpf_htons(ETH_P_IP)) {
		*u = (struct usual){ (void *)(ip + 1), ETH_HLEN + sizeof(*ip),
				     ETH_HLEN + bpf_ntohs(ip->tot_len), ip->saddr, 0 };
		return *(__u8 *)ip == 0x45 && (ip->tos & ECN_MASK) != ECN_CE &&
		       !(ip->frag_off & bpf_htons(IP_FRAGMENT)) &&
		       is_usual_transport(u, ip->protocol, RG_IPV4);
	}
	if (eth->h_proto != bpf_htons(ETH_P_IPV6) || (void *)(ipv6 + 1) + USUAL_HEADER > end)
		return false;
	*u = (struct usual){ (void *)(ipv6 + 1), ETH_HLEN + sizeof(*ipv6),
			     ETH_HLEN + sizeof(*ipv6) + bpf_ntohs(ipv6->payload_len),
			     digest_of_ipv6(ipv6->saddr.in6_u.u6_addr32), 0 };
	return ipv6->version == 6 && (ipv6->flow_lbl[0] >> 4 & ECN_MASK) != ECN_CE &&
	       is_usual_transport(u, ipv6->nexthdr, RG_IPV6);
}

/* Returns a slot, or -1 if the hint is of no use. */
static __always_inline int hinted_slot(struct rg_host *self, __u32 ifindex)
{
	__u32 slot = self->slot_hint[ifindex & (RG_SLOT_HINTS - 1)] & (RG_MAX_RAILS - 1);

	return features.shortcut && self->rails[slot].ifindex == ifindex ? slot : -1;
}

static __always_inline void count_usual(__u32 slot, enum rg_direction direction,
					const struct usual *u, __u32 segments)
{
	struct rg_signals *rail = element(&signals, slot);
	__u64 *opcode;

	if (rail)
		rail->packets[direction][u->signal & 3] += segments;
	if (u->signal == RG_SIGNAL_TCP)
		return;
	opcode = element(&opcodes, direction * 256 + u->transport[sizeof(struct udphdr)]);
	if (opcode)
		*opcode += 1;
}

static __always_inline __u32 checksum_place(const struct usual *u)
{
	return u->signal == RG_SIGNAL_TCP ? offsetof(struct tcphdr, check) :
					    offsetof(struct udphdr, check);
}

static __always_inline __u32 mark_shift(const struct usual *u)
{
	return u->signal == RG_SIGNAL_TCP;
}

static __always_inline __be16 usual_word_with_mark(const struct usual *u, __be16 word, __u8 mark)
{
	__u32 shift = 8 + mark_shift(u);

	return bpf_htons((bpf_ntohs(word) & ~(RG_MARK_MASK << shift)) | mark << shift);
}

static __always_inline bool shortcut_transmit(struct __sk_buff *skb)
{
	struct rg_host *self = element(&host, 0);
	__u32 segments = 1, payload;
	struct rg_sentry *sentry;
	__be16 *word, before;
	struct usual u;
	bool has_checksum;
	__u8 mark;
	int slot;

	if (!self || may_steer(self) || (slot = hinted_slot(self, skb->ifindex)) < 0)
		return false;
	mark = rail_at(self, slot)->mark;
	sentry = element(&sentries, slot);
	if (!mark || !sentry || sentry->wants_probe || is_clone() ||
	    !is_usual((void *)(long)skb->data, (void *)(long)skb->data_end, &u) ||
	    u.length > skb->len)
		return false;
	if (u.signal == RG_SIGNAL_TCP) {
		payload = u.offset + (u.transport[TCP_MARK_OFFSET] >> 4) * 4;
		if (skb->gso_size && skb->len > payload)
			segments = (skb->len - payload + skb->gso_size - 1) / skb->gso_size;
	}
	has_checksum = u.signal == RG_SIGNAL_TCP || ((struct udphdr *)u.transport)->check;
	count_usual(slot, RG_TX, &u, segments);
	count_colour(slot, RG_TX, mark, segments);
	note(RG_REASON_MARKED);
	word = (void *)u.transport + TCP_MARK_OFFSET;
	before = *word;
	*word = usual_word_with_mark(&u, before, mark);
	if (has_checksum)	/* it cannot fail: the header is writable by now */
		bpf_l4_csum_replace(skb, u.offset + checksum_place(&u), before, *word,
				    sizeof(*word) | (mark_shift(&u) ? 0 : BPF_F_MARK_MANGLED_0));
	return true;
}

static __always_inline bool shortcut_receive(struct xdp_md *xdp)
{
	void *data = (void *)(long)xdp->data, *end = (void *)(long)xdp->data_end;
	struct rg_host *self = element(&host, 0);
	struct rg_sentry *sentry;
	__be16 *word, before;
	__u16 *checksum, sum;
	struct usual u;
	__u8 mark;
	int slot;

	if (!self || (slot = hinted_slot(self, xdp->ingress_ifindex)) < 0 || !is_usual(data, end, &u))
		return false;
	word = (void *)u.transport + TCP_MARK_OFFSET;
	before = *word;
	mark = bpf_ntohs(before) >> (8 + mark_shift(&u)) & RG_MARK_MASK;
	sentry = element(&sentries, slot);
	if (!sentry || !(mark & RG_MARKED) ||
	    (u.length > end - data && u.length > bpf_xdp_get_buff_len(xdp)))
		return false;
	count_usual(slot, RG_RX, &u, 1);
	count_colour(slot, RG_RX, mark, 1);
	note_data(sentry, u.source);
	note(RG_REASON_COUNTED);
	*word = usual_word_with_mark(&u, before, 0);
	checksum = (void *)u.transport + checksum_place(&u);
	if (u.signal == RG_SIGNAL_TCP || *checksum) {
		sum = checksum_after(*checksum, before, *word);
		*checksum = sum || u.signal == RG_SIGNAL_TCP ? sum : 0xffff;
	}
	return true;
}

/* True for a packet that XDP has dealt with, and that needs nothing more. */
static __always_inline bool shortcut_deliver(struct __sk_buff *skb)
{
	struct rg_host *self = element(&host, 0);
	struct usual u;
	int slot;

	return self && (slot = hinted_slot(self, skb->ifindex)) >= 0 &&
	       !rail_at(self, slot)->receive_in_tc &&
	       is_usual((void *)(long)skb->data, (void *)(long)skb->data_end, &u) &&
	       !(u.transport[TCP_MARK_OFFSET] >> mark_shift(&u) & RG_MARKED);
}
