// SPDX-License-Identifier: MIT
/*
 * Gives a program the same packet on every run. The kernel's repeat would feed
 * it what the last run had rewritten.
 */
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

char LICENSE[] SEC("license") = "Dual MIT/GPL";

struct transport {
	__u32 word[5];	/* they hold the mark and the checksum */
};

const volatile struct {
	__u32 offset;
	struct transport original;
} config SEC(".rodata.config");

#define JUMP_TABLE(name)				\
	struct {					\
		__uint(type, BPF_MAP_TYPE_PROG_ARRAY);	\
		__type(key, __u32);			\
		__type(value, __u32);			\
		__uint(max_entries, 1);			\
	} name SEC(".maps")

JUMP_TABLE(tc_target);
JUMP_TABLE(xdp_target);

#define MISSED_TARGET 99

static __always_inline int restore_and_run(void *context, void *data, void *end, void *table)
{
	struct transport *header = data + (config.offset & 0xff);

	if ((void *)(header + 1) > end)
		return MISSED_TARGET;
#pragma unroll
	for (int i = 0; i < 5; i++)
		header->word[i] = config.original.word[i];
	bpf_tail_call(context, table, 0);
	return MISSED_TARGET;
}

SEC("tc")
int tc_harness(struct __sk_buff *skb)
{
	return restore_and_run(skb, (void *)(long)skb->data, (void *)(long)skb->data_end, &tc_target);
}

SEC("xdp.frags")
int xdp_harness(struct xdp_md *xdp)
{
	return restore_and_run(xdp, (void *)(long)xdp->data, (void *)(long)xdp->data_end, &xdp_target);
}

SEC("tc")
int tc_empty(void)
{
	return -1;
}

SEC("xdp.frags")
int xdp_empty(void)
{
	return XDP_PASS;
}
