/* SPDX-License-Identifier: MIT */
/*
 * Loops: datagrams that a host addresses to itself and hands to its gateway,
 * which routes them straight back, as BFD echo does. They probe a plain switch.
 */
#pragma once

#include "host_maps.h"

#define LOOP_TTL	255
#define CONTROL_TOS	(48 << 2)	/* DSCP CS6 */

struct loop_udp {
	struct udphdr udp;
	struct rg_loop loop;
};

static __always_inline bool knows_gateway(const struct rg_rail *rail, __u32 family)
{
	const __u8 *mac = rail->gateway_mac[family & 1];

	return mac[0] | mac[1] | mac[2] | mac[3] | mac[4] | mac[5];
}

/* With tags or options, a checksum that the NIC has yet to fill in could land on the nonce. */
static __always_inline bool can_become_loop(const struct packet *p)
{
	return p->mark_offset == ETH_HLEN + TCP_MARK_OFFSET +
				 (p->family == RG_IPV6 ? sizeof(struct ipv6hdr) : sizeof(struct iphdr));
}

static __always_inline long write_ipv4_loop(struct __sk_buff *skb, const struct rg_rail *rail)
{
	struct iphdr ip = {
		.version = 4,
		.ihl = sizeof(ip) / 4,
		.tos = CONTROL_TOS,
		.tot_len = bpf_htons(sizeof(ip) + sizeof(struct loop_udp)),
		.frag_off = bpf_htons(IP_DONT_FRAGMENT),
		.ttl = LOOP_TTL,
		.protocol = IPPROTO_UDP,
	};

	ip.saddr = ip.daddr = rail->address[RG_IPV4].word[3];
	ip.check = ~fold(bpf_csum_diff(NULL, 0, (__be32 *)&ip, sizeof(ip), 0));
	return bpf_skb_store_bytes(skb, ETH_HLEN, &ip, sizeof(ip), 0);
}

static __always_inline long write_ipv6_loop(struct __sk_buff *skb, const struct rg_rail *rail)
{
	struct ipv6hdr ip = {
		.payload_len = bpf_htons(sizeof(struct loop_udp)),
		.nexthdr = IPPROTO_UDP,
		.hop_limit = LOOP_TTL,
	};

	*(__be32 *)&ip = bpf_htonl(6u << 28 | CONTROL_TOS << 20);
	__builtin_memcpy(&ip.saddr, &rail->address[RG_IPV6], sizeof(ip.saddr));
	ip.daddr = ip.saddr;
	return bpf_skb_store_bytes(skb, ETH_HLEN, &ip, sizeof(ip), 0);
}

/* Cuts a packet that `can_become_loop` down to one, of its own family. */
__noinline int rg_write_loop(struct __sk_buff *skb, __u32 slot, __u32 place, __u32 nonce)
{
	bool ipv6 = skb->protocol == bpf_htons(ETH_P_IPV6);
	__u32 transport = ETH_HLEN + (ipv6 ? sizeof(struct ipv6hdr) : sizeof(struct iphdr));
	const struct rg_rail *rail = rail_at(slot);
	struct loop_udp rest = {
		.udp.source = bpf_htons(RG_MESSAGE_PORT),
		.udp.dest = bpf_htons(RG_MESSAGE_PORT),
		.udp.len = bpf_htons(sizeof(rest)),
		.loop = { .magic = bpf_htonl(RG_LOOP_MAGIC), .nonce = nonce, .place = place },
	};

	return bpf_skb_change_tail(skb, transport + sizeof(rest), 0) ||
	       bpf_skb_store_bytes(skb, 0, rail->gateway_mac[ipv6], ETH_ALEN, 0) ||
	       bpf_skb_store_bytes(skb, ETH_ALEN, rail->mac, ETH_ALEN, 0) ||
	       (ipv6 ? write_ipv6_loop(skb, rail) : write_ipv4_loop(skb, rail)) ||
	       bpf_skb_store_bytes(skb, transport, &rest, sizeof(rest), 0);
}
