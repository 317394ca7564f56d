/* SPDX-License-Identifier: MIT */
/*
 * Keeping a packet that this host drops from ending a Soft-RoCE queue pair.
 *
 * Linux 6.12's rxe fails a queue pair on any result of ip_local_out() but success. A full
 * queue is enough, and so is a NIC that has just lost carrier: no check made here could come
 * late enough. But the sender of a redirected packet is always told of success. So rxe's packets
 * are redirected once to their own device, and a drop becomes a loss, which RC mends.
 */
#pragma once

#include "host_maps.h"

#define FAMILY_INET 2

__u64 hides_drops SEC(".data.softroce");	/* set in protect mode */

/* The second pass runs before the first one's dev_queue_xmit() returns, on the same CPU. */
ARRAY_MAP(redirected, BPF_MAP_TYPE_PERCPU_ARRAY, 0, __u32, 1);

/* rxe charges its packets, IPv6 too, to a UDP socket with no port. No process can send from one. */
static __always_inline bool is_from_soft_roce(struct __sk_buff *skb)
{
	struct bpf_sock *sk = skb->sk;

	if (!sk || sk->src_port || sk->family != FAMILY_INET)
		return false;
	sk = bpf_sk_fullsock(sk);
	return sk && sk->protocol == IPPROTO_UDP;
}

/* True every other time, so it cannot loop whatever other filters do to the packet. */
static __always_inline bool needs_second_pass(struct __sk_buff *skb)
{
	__u32 *is_redirected;

	if (!hides_drops || !is_from_soft_roce(skb) || !(is_redirected = element(&redirected, 0)))
		return false;
	return *is_redirected ^= 1;
}
