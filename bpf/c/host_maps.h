/* SPDX-License-Identifier: MIT */
/* The host's maps, and counting into them. */
#pragma once

#include "mark.h"

const volatile struct rg_features features SEC(".rodata.config");

#define ARRAY_MAP(name, kind, flags, value_type, entries)	\
	struct {						\
		__uint(type, kind);				\
		__uint(map_flags, flags);			\
		__type(key, __u32);				\
		__type(value, value_type);			\
		__uint(max_entries, entries);			\
	} name SEC(".maps")

/* The agent reads and writes these between probes, with no system call. */
ARRAY_MAP(host, BPF_MAP_TYPE_ARRAY, BPF_F_MMAPABLE, struct rg_host, 1);
ARRAY_MAP(counts, BPF_MAP_TYPE_ARRAY, BPF_F_MMAPABLE, struct rg_counts, RG_MAX_RAILS * RG_SHARDS);
ARRAY_MAP(peer_rows, BPF_MAP_TYPE_ARRAY, BPF_F_MMAPABLE, struct rg_peer_rows, 1);
ARRAY_MAP(clock, BPF_MAP_TYPE_ARRAY, BPF_F_MMAPABLE, struct rg_clock, 1);
ARRAY_MAP(sentries, BPF_MAP_TYPE_ARRAY, BPF_F_MMAPABLE, struct rg_sentry, RG_MAX_RAILS);
/* Row 0 is all direct; one more is spare while a peer changes rows. */
ARRAY_MAP(paths, BPF_MAP_TYPE_ARRAY, BPF_F_MMAPABLE, struct rg_paths, RG_MAX_PEERS + 2);

/* These are read only when someone asks. */
ARRAY_MAP(signals, BPF_MAP_TYPE_PERCPU_ARRAY, 0, struct rg_signals, RG_MAX_RAILS);
ARRAY_MAP(opcodes, BPF_MAP_TYPE_PERCPU_ARRAY, 0, __u64, RG_DIRECTIONS * 256);
ARRAY_MAP(reasons, BPF_MAP_TYPE_PERCPU_ARRAY, 0, __u64, RG_REASONS);

#define MAX_ENDPOINTS (RG_MAX_PEERS * RG_MAX_RAILS * RG_FAMILIES)

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, struct rg_address);
	__type(value, struct rg_endpoint);
	__uint(max_entries, MAX_ENDPOINTS);
} endpoints SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, struct rg_endpoint);
	__type(value, struct rg_address);
	__uint(max_entries, MAX_ENDPOINTS);
} addresses SEC(".maps");

static __always_inline void *element(void *map, __u32 index)
{
	return bpf_map_lookup_elem(map, &index);
}

static __always_inline void note(enum rg_reason reason)
{
	__u64 *count = element(&reasons, reason);

	if (count)
		*count += 1;
}

static __always_inline int finish(int verdict, enum rg_reason reason)
{
	note(reason);
	return verdict;
}

static __always_inline struct rg_rail *rail_at(struct rg_host *self, __u32 slot)
{
	return &self->rails[slot & (RG_MAX_RAILS - 1)];
}

static __always_inline bool may_steer(const struct rg_host *self)
{
	return self->steering | self->detour | self->flared;
}

/* Both searches return a slot or -1. Global, so that the verifier walks each loop once. */
__noinline int rg_rail_of_interface(__u32 ifindex)
{
	struct rg_host *self = element(&host, 0);

	for (__u32 slot = 0; self && slot < RG_MAX_RAILS && slot < self->rail_count; slot++)
		if (self->rails[slot].ifindex == ifindex)
			return slot;
	return -1;
}

__noinline int rg_rail_of_address(const struct rg_address *wanted, __u32 family)
{
	struct rg_host *self = element(&host, 0);
	const __be32 *own;

	if (!self || !wanted)
		return -1;
	for (__u32 slot = 0; slot < RG_MAX_RAILS && slot < self->rail_count; slot++) {
		own = self->rails[slot].address[family & 1].word;
		if (!((own[0] ^ wanted->word[0]) | (own[1] ^ wanted->word[1]) |
		      (own[2] ^ wanted->word[2]) | (own[3] ^ wanted->word[3])))
			return slot;
	}
	return -1;
}

static __always_inline struct rg_counts *counts_of(__u32 slot)
{
	return element(&counts, slot * RG_SHARDS + (bpf_get_smp_processor_id() & (RG_SHARDS - 1)));
}

static __always_inline void count_colour(__u32 slot, enum rg_direction direction, __u8 mark,
					 __u32 segments)
{
	struct rg_counts *shard = counts_of(slot);

	if (shard)
		__sync_fetch_and_add(&shard->packets[direction][colour_of(mark)], segments);
}

__noinline int rg_count_signals(__u32 slot, __u32 direction, const struct packet *p,
				__u32 frame_length, __u32 segments)
{
	struct rg_signals *rail = element(&signals, slot);
	__u64 *packets, *opcode;

	if (!rail || !p || (p->kind != RG_KIND_ROCE && p->kind != RG_KIND_TCP))
		return 0;
	packets = rail->packets[direction & 1];
	if ((p->tos & ECN_MASK) == ECN_CE)
		packets[RG_SIGNAL_ECN_CE] += segments;
	if (p->l3_offset + p->l3_length > frame_length)
		packets[RG_SIGNAL_TRUNCATED] += 1;
	if (p->kind == RG_KIND_TCP) {
		packets[RG_SIGNAL_TCP] += segments;
		return 0;
	}
	packets[RG_SIGNAL_ROCE_IPV4 + (p->family & 1)] += 1;
	/* Bits 6 and 5 of an acknowledgement's syndrome: 01 is "receiver not ready", 11 a NAK. */
	if (p->opcode == OPCODE_CNP)
		packets[RG_SIGNAL_CNP] += 1;
	else if ((p->syndrome & 0x60) == 0x60)
		packets[RG_SIGNAL_NAK] += 1;
	else if ((p->syndrome & 0x60) == 0x20)
		packets[RG_SIGNAL_RNR_NAK] += 1;
	opcode = element(&opcodes, direction * 256 + p->opcode);
	if (opcode)
		*opcode += 1;
	return 0;
}
