/* SPDX-License-Identifier: MIT */
/* What we read of the kernel's own records. Each has a slower stand-in where that is refused. */
#pragma once

#include <bpf/bpf_core_read.h>

#include "host_maps.h"

#define NO_CARRIER	(1 << 2)	/* __LINK_STATE_NOCARRIER */
#define CHECKSUM_PARTIAL 3

struct net_device {
	unsigned long state;
} __attribute__((preserve_access_index));

struct sk_buff {
	struct net_device *dev;
	__u8 ip_summed : 2;
} __attribute__((preserve_access_index));

/* Linux 6.2. The verifier turns the call into a move. */
extern void *bpf_cast_to_kern_ctx(void *context) __ksym __weak;

static __always_inline bool has_lost_carrier(struct __sk_buff *skb)
{
	return features.carrier && BPF_CORE_READ((struct sk_buff *)skb, dev, state) & NO_CARRIER;
}

/* Whether the NIC has yet to sum the packet. Ask only with `features.checksums`. */
static __always_inline bool is_checksum_pending(struct __sk_buff *skb)
{
	struct sk_buff *own = bpf_cast_to_kern_ctx(skb);

	return BPF_CORE_READ_BITFIELD(own, ip_summed) == CHECKSUM_PARTIAL;
}
