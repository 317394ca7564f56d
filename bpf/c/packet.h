/* SPDX-License-Identifier: MIT */
/*
 * The one parser. The host, the switch and the injector must agree on which
 * packets carry a mark, or their counts would differ with no packet lost.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <linux/pkt_cls.h>
#include <linux/tcp.h>
#include <linux/udp.h>
#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#include "wire.h"

#define MAX_VLAN_TAGS	2
#define MAX_HEADERS	192	/* two tags and a wrapped packet's headers, with IP options */
#define IP_FRAGMENT	0x3fff	/* "more fragments" and the offset */
#define IP_DONT_FRAGMENT 0x4000
#define ECN_MASK	0x3
#define ECN_CE		0x3
#define TCP_MARK_OFFSET	12	/* data offset, three reserved bits, AccECN's AE flag */
#define OPCODE_RC_ACK	0x11
#define OPCODE_XRC_ACK	0xb1
#define OPCODE_CNP	0x81

_Static_assert(sizeof(struct rg_loop) == sizeof(struct rg_flare), "one length check serves both");

struct vlan_tag {
	__be16 tci;
	__be16 protocol;
};

/* InfiniBand's base transport header. */
struct bth {
	__u8 opcode;
	__u8 flags;
	__be16 partition;
	__u8 congestion;	/* FECN, BECN and six reserved bits; the ICRC masks it */
	__u8 queue_pair[3];
	__be32 sequence;
};

struct cursor {
	void *start;
	void *at;
	void *end;
};

/*
 * Values and offsets only: pointers would not survive the helpers that rewrite a packet.
 * Where an IPv6 header carries another IP packet, as with SRv6, they are that one's.
 */
struct packet {
	struct rg_address source;
	struct rg_address destination;
	__u32 ports;
	__u32 queue_pair;
	__u32 l3_offset;
	__u32 l3_length;	/* as the IP header states it */
	__u32 payload_offset;
	__u32 mark_offset;	/* of the 16-bit word whose first byte holds the mark */
	__u32 checksum_offset;	/* 0: no checksum covers the mark */
	__be16 mark_word;
	__u8 mark_shift;
	__u8 kind;
	__u8 family;
	__u8 tos;
	__u8 opcode;
	__u8 syndrome;
	__u8 link_type;
	__u8 for_sentry;	/* a flare, a loop, or the echo of a sentry's probe */
	__u8 tunnelled;
	__u8 outer_tos;
};

static __always_inline void *take(struct cursor *c, __u32 size)
{
	void *header = c->at;

	if (header + size > c->end)
		return NULL;
	c->at = header + size;
	return header;
}

static __always_inline __u32 offset_of(const struct cursor *c, const void *field)
{
	return field - c->start;
}

static __always_inline void note_mark(const struct cursor *c, struct packet *p, const void *word)
{
	p->mark_offset = offset_of(c, word);
	p->mark_word = *(const __be16 *)word;
}

static __always_inline enum rg_kind parse_tcp(struct cursor *c, struct packet *p)
{
	struct tcphdr *tcp = take(c, sizeof(*tcp));

	if (!tcp || tcp->doff < 5)
		return RG_KIND_MALFORMED;
	p->ports = (__u32)tcp->source << 16 | tcp->dest;
	p->payload_offset = offset_of(c, tcp) + tcp->doff * 4;
	p->checksum_offset = offset_of(c, &tcp->check);
	p->mark_shift = 1;
	note_mark(c, p, (void *)tcp + TCP_MARK_OFFSET);
	return RG_KIND_TCP;
}

static __always_inline enum rg_kind parse_roce(struct cursor *c, struct packet *p)
{
	struct bth *bth = take(c, sizeof(*bth));
	__u8 *syndrome;

	if (!bth)
		return RG_KIND_MALFORMED;
	p->opcode = bth->opcode;
	p->queue_pair = bth->queue_pair[0] << 16 | bth->queue_pair[1] << 8 | bth->queue_pair[2];
	note_mark(c, p, &bth->congestion);
	if (p->opcode == OPCODE_RC_ACK || p->opcode == OPCODE_XRC_ACK) {
		syndrome = take(c, 1);
		if (!syndrome)
			return RG_KIND_MALFORMED;
		p->syndrome = *syndrome;
	}
	return RG_KIND_ROCE;
}

static __always_inline enum rg_kind parse_udp(struct cursor *c, struct packet *p)
{
	struct udphdr *udp = take(c, sizeof(*udp));
	struct rg_flare *flare;
	struct rg_shim *shim;

	if (!udp)
		return RG_KIND_MALFORMED;
	p->ports = (__u32)udp->source << 16 | udp->dest;
	p->payload_offset = offset_of(c, c->at);
	if (udp->check)
		p->checksum_offset = offset_of(c, &udp->check);
	if (udp->dest == bpf_htons(RG_ROCE_PORT)) {
		/* Else Ethernet padding would pass for a transport header. */
		if (bpf_ntohs(udp->len) < sizeof(*udp) + sizeof(struct bth))
			return RG_KIND_MALFORMED;
		return parse_roce(c, p);
	}
	if (p->tunnelled)	/* nothing of our own travels in one */
		return RG_KIND_OTHER;
	if (udp->dest == bpf_htons(RG_MESSAGE_PORT)) {
		flare = take(c, sizeof(*flare));
		/* In tc it may lie in a page: drivers copy just the headers out of a large frame. */
		if (!flare && bpf_ntohs(udp->len) >= sizeof(*udp) + sizeof(*flare))
			return RG_KIND_MALFORMED;
		p->for_sentry = flare && (flare->magic == bpf_htonl(RG_FLARE_MAGIC) ||
					  flare->magic == bpf_htonl(RG_LOOP_MAGIC));
		return RG_KIND_OTHER;
	}
	if (udp->dest != bpf_htons(RG_STEER_PORT))
		return RG_KIND_OTHER;
	shim = take(c, sizeof(*shim));
	if (!shim)
		return RG_KIND_MALFORMED;
	if (shim->version != RG_WIRE_VERSION)
		return RG_KIND_OTHER;
	p->payload_offset += sizeof(*shim);
	note_mark(c, p, &shim->mark);
	return RG_KIND_STEERED;
}

/* Returns the transport protocol, 0 for a fragment, or -1 for a broken header. */
static __always_inline int parse_ipv4(struct cursor *c, struct packet *p)
{
	struct iphdr *ip = take(c, sizeof(*ip));

	if (!ip || ip->version != 4 || ip->ihl < 5)
		return -1;
	c->at = (void *)ip + ip->ihl * 4;
	p->family = RG_IPV4;
	p->tos = ip->tos;
	p->l3_length = bpf_ntohs(ip->tot_len);
	p->source.word[2] = p->destination.word[2] = bpf_htonl(0xffff);
	p->source.word[3] = ip->saddr;
	p->destination.word[3] = ip->daddr;
	return ip->frag_off & bpf_htons(IP_FRAGMENT) ? 0 : ip->protocol;
}

static __always_inline int parse_ipv6(struct cursor *c, struct packet *p)
{
	struct ipv6hdr *ip = take(c, sizeof(*ip));

	if (!ip || ip->version != 6)
		return -1;
	p->family = RG_IPV6;
	p->tos = ip->priority << 4 | ip->flow_lbl[0] >> 4;
	p->l3_length = sizeof(*ip) + bpf_ntohs(ip->payload_len);
	__builtin_memcpy(&p->source, &ip->saddr, sizeof(p->source));
	__builtin_memcpy(&p->destination, &ip->daddr, sizeof(p->destination));
	return ip->nexthdr;
}

static __always_inline enum rg_kind parse_transport(struct cursor *c, struct packet *p, int protocol)
{
	if (protocol == IPPROTO_TCP)
		return parse_tcp(c, p);
	if (protocol == IPPROTO_UDP)
		return parse_udp(c, p);
	return protocol < 0 ? RG_KIND_MALFORMED : RG_KIND_OTHER;
}

static __always_inline int parse_ip(struct cursor *c, struct packet *p, bool ipv6)
{
	return ipv6 ? parse_ipv6(c, p) : parse_ipv4(c, p);
}

static __always_inline enum rg_kind parse_outermost(struct cursor *c, struct packet *p, bool ipv6)
{
	int protocol = parse_ip(c, p, ipv6);

	if (ipv6 && (protocol == IPPROTO_IPIP || protocol == IPPROTO_IPV6)) {
		p->tunnelled = 1;
		p->outer_tos = p->tos;
		p->l3_offset = offset_of(c, c->at);
		p->source = p->destination = (struct rg_address){};
		protocol = parse_ip(c, p, protocol == IPPROTO_IPV6);
	}
	return parse_transport(c, p, protocol);
}

static __always_inline enum rg_kind parse_link(struct cursor *c, struct packet *p)
{
	struct rg_link *link = take(c, sizeof(*link));

	if (!link)
		return RG_KIND_MALFORMED;
	/* The EtherType is experimental, so others may use it too. */
	if (link->magic != bpf_htons(RG_LINK_MAGIC) || link->version != RG_WIRE_VERSION)
		return RG_KIND_OTHER;
	p->link_type = link->type;
	p->for_sentry = link->type == RG_ECHO && link->sentry;
	p->payload_offset = offset_of(c, c->at);
	note_mark(c, p, &link->mark);
	return link->type == RG_TEST ? RG_KIND_TEST : RG_KIND_LINK;
}

static __always_inline enum rg_kind parse_ethernet(struct cursor *c, struct packet *p)
{
	struct ethhdr *eth = take(c, sizeof(*eth));
	struct vlan_tag *tag;
	__be16 protocol;

	if (!eth)
		return RG_KIND_MALFORMED;
	protocol = eth->h_proto;
#pragma unroll
	for (int i = 0; i < MAX_VLAN_TAGS; i++) {
		if (protocol != bpf_htons(ETH_P_8021Q) && protocol != bpf_htons(ETH_P_8021AD))
			break;
		tag = take(c, sizeof(*tag));
		if (!tag)
			return RG_KIND_MALFORMED;
		protocol = tag->protocol;
	}
	p->l3_offset = offset_of(c, c->at);
	if (protocol == bpf_htons(ETH_P_IP) || protocol == bpf_htons(ETH_P_IPV6))
		return parse_outermost(c, p, protocol == bpf_htons(ETH_P_IPV6));
	if (protocol == bpf_htons(RG_ETH_P_LINK))
		return parse_link(c, p);
	return RG_KIND_OTHER;
}

/*
 * The two functions below are global, so the verifier checks each once instead
 * of once for every path through its callers. It asks for the null checks.
 */
__noinline int rg_parse_xdp(struct xdp_md *xdp, struct packet *p)
{
	void *data = (void *)(long)xdp->data;
	struct cursor c = { data, data, (void *)(long)xdp->data_end };

	if (!p)
		return 0;
	__builtin_memset(p, 0, sizeof(*p));
	p->kind = parse_ethernet(&c, p);
	return 0;
}

/* With `inner` set, parses the IP packet of that family at that offset instead of the frame. */
__noinline int rg_parse_linear(struct __sk_buff *skb, struct packet *p, __u32 inner, __u32 family)
{
	void *data = (void *)(long)skb->data;
	struct cursor c = { data, data, (void *)(long)skb->data_end };

	if (!p)
		return 0;
	__builtin_memset(p, 0, sizeof(*p));
	if (!inner) {
		p->kind = parse_ethernet(&c, p);
	} else if (inner < MAX_HEADERS) {
		c.at += inner;
		p->l3_offset = inner;
		p->kind = parse_transport(&c, p, parse_ip(&c, p, family == RG_IPV6));
	}
	return 0;
}

static __always_inline void parse_skb_at(struct __sk_buff *skb, struct packet *p, __u32 inner,
					 __u32 family)
{
	rg_parse_linear(skb, p, inner, family);
	/* A large datagram keeps its BTH in a page fragment. */
	if (p->kind == RG_KIND_MALFORMED &&
	    !bpf_skb_pull_data(skb, skb->len < MAX_HEADERS ? skb->len : MAX_HEADERS))
		rg_parse_linear(skb, p, inner, family);
}

static __always_inline void parse_skb(struct __sk_buff *skb, struct packet *p)
{
	parse_skb_at(skb, p, 0, 0);
}

/*
 * The frames on the wire that will carry this packet's mark. Segmentation copies
 * a TCP header into every segment, but a BTH is payload and stays in the first.
 * gso_segs is not used because it is 0 in packets from a tap or a guest.
 */
static __always_inline __u32 wire_segments(const struct __sk_buff *skb, const struct packet *p)
{
	__u32 size = skb->gso_size;

	if (p->kind != RG_KIND_TCP || !size || skb->len <= p->payload_offset)
		return 1;
	return (skb->len - p->payload_offset + size - 1) / size;
}

/* Ethernet addresses for sending a frame back where it came from. */
static __always_inline void turn_around(struct ethhdr *eth, const __u8 *own_mac)
{
	__builtin_memcpy(eth->h_dest, eth->h_source, ETH_ALEN);
	__builtin_memcpy(eth->h_source, own_mac, ETH_ALEN);
}
