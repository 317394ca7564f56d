/* SPDX-License-Identifier: MIT */
/* The host's maps, and counting into them. */
#pragma once

#include "host_layout.h"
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

#define PREFIX_MAP(name, value_type, entries)			\
	struct {						\
		__uint(type, BPF_MAP_TYPE_LPM_TRIE);		\
		__uint(map_flags, BPF_F_NO_PREALLOC);		\
		__type(key, struct rg_prefix);			\
		__type(value, value_type);			\
		__uint(max_entries, entries);			\
	} name SEC(".maps")

/*
 * The agent reads and writes all these with no system call. The first four are
 * maps of one entry too, which the programs reach with no lookup.
 */
struct rg_host host SEC(".data.host");
struct rg_clock clock SEC(".data.clock");
struct rg_sentry sentries[RG_MAX_RAILS] SEC(".data.sentries");
struct rg_srv6 srv6 SEC(".data.srv6");
/* Not a per-CPU map, which cannot be mapped. The loader sets the number of CPUs. */
ARRAY_MAP(cpus, BPF_MAP_TYPE_ARRAY, BPF_F_MMAPABLE, struct rg_cpu, 1);
ARRAY_MAP(peer_rows, BPF_MAP_TYPE_ARRAY, BPF_F_MMAPABLE, struct rg_peer_rows, 1);
/* Row 0 is all direct; one more is spare while a peer changes rows. */
ARRAY_MAP(paths, BPF_MAP_TYPE_ARRAY, BPF_F_MMAPABLE, struct rg_paths, RG_MAX_PEERS + 2);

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

/* The hosts behind gateways. Where the gateway is this host, `peer` is RG_OWN_RAIL. */
PREFIX_MAP(behind, struct rg_endpoint, RG_MAX_PEERS * RG_MAX_RAILS * RG_MAX_BEHIND);

static __always_inline void *element(void *map, __u32 index)
{
	return bpf_map_lookup_elem(map, &index);
}

static __always_inline struct rg_cpu *this_cpu(void)
{
	return element(&cpus, bpf_get_smp_processor_id());
}

static __always_inline struct rg_sentry *sentry_at(__u32 slot)
{
	return &sentries[slot & (RG_MAX_RAILS - 1)];
}

/* Global, to keep the programs small. */
__noinline int rg_note(__u32 reason)
{
	struct rg_cpu *cpu = this_cpu();

	if (cpu && reason < RG_REASONS)
		cpu->reasons[reason] += 1;
	return 0;
}

static __always_inline int finish(int verdict, enum rg_reason reason)
{
	rg_note(reason);
	return verdict;
}

static __always_inline struct rg_rail *rail_at(__u32 slot)
{
	return &host.rails[slot & (RG_MAX_RAILS - 1)];
}

static __always_inline bool may_steer(void)
{
	return host.steering | host.detour | host.flared;
}

/* Both searches return a slot or -1. Global, so that the verifier walks each loop once. */
__noinline int rg_rail_of_interface(__u32 ifindex)
{
	for (__u32 slot = 0; slot < RG_MAX_RAILS && slot < host.rail_count; slot++)
		if (host.rails[slot].ifindex == ifindex)
			return slot;
	return -1;
}

__noinline int rg_rail_of_address(const struct rg_address *wanted, __u32 family)
{
	const __be32 *own;

	if (!wanted)
		return -1;
	for (__u32 slot = 0; slot < RG_MAX_RAILS && slot < host.rail_count; slot++) {
		own = host.rails[slot].address[family & 1].word;
		if (!((own[0] ^ wanted->word[0]) | (own[1] ^ wanted->word[1]) |
		      (own[2] ^ wanted->word[2]) | (own[3] ^ wanted->word[3])))
			return slot;
	}
	return -1;
}

/* The gateway's number << 8 | its rail, or -1. Global, to keep the key off its callers' stacks. */
__noinline int rg_gateway_of(const struct rg_address *address)
{
	struct rg_prefix key = { .bits = 128 };
	struct rg_endpoint *gateway;

	if (!address)
		return -1;
	key.address = *address;
	gateway = bpf_map_lookup_elem(&behind, &key);
	return gateway ? gateway->peer << 8 | gateway->rail : -1;
}

static __always_inline int gateway_of(const struct rg_address *address)
{
	return features.srv6 && srv6.gateways ? rg_gateway_of(address) : -1;
}

/* Our rail that has this address, or has it behind; or -1. */
static __always_inline int rail_serving(const struct rg_address *address, __u32 family)
{
	int found = rg_rail_of_address(address, family);

	if (found >= 0)
		return found;
	found = gateway_of(address);
	return found >> 8 == RG_OWN_RAIL ? found & (RG_MAX_RAILS - 1) : -1;
}

/* Likewise a peer's: its number << 8 | its rail, or -1. */
static __always_inline int peer_serving(const struct rg_address *address)
{
	struct rg_endpoint *known = bpf_map_lookup_elem(&endpoints, address);
	int found = known ? known->peer << 8 | known->rail : gateway_of(address);

	return found >> 8 == RG_OWN_RAIL ? -1 : found;
}

static __always_inline struct rg_counts *counts_of(__u32 slot)
{
	struct rg_cpu *cpu = this_cpu();

	return cpu ? &cpu->rails[slot & (RG_MAX_RAILS - 1)] : NULL;
}

static __always_inline __u32 digest_of_ipv6(const __be32 *word)
{
	return ((word[0] * 0x9e3779b1 + word[1]) * 0x9e3779b1 + word[2]) * 0x9e3779b1 + word[3];
}

static __always_inline __u32 digest_of(const struct rg_address *address, __u32 family)
{
	return family == RG_IPV6 ? digest_of_ipv6(address->word) : address->word[3];
}

/* Global, to keep the programs small. */
__noinline __u32 rg_partner_account(__u32 slot, __u32 own, __u32 peer)
{
	const struct rg_partner *partners = rail_at(slot)->partners;

	for (__u32 account = RG_LINK_ACCOUNT + 1; account < RG_NO_ACCOUNT; account++)
		if (partners[account].peer == peer && partners[account].own == own)
			return account;
	return RG_NO_ACCOUNT;
}

/* A macro, so that the digests are worked out only behind a plain switch. */
#define ACCOUNT_OF(slot, own, peer) \
	(rail_at(slot)->plain ? rg_partner_account(slot, own, peer) & (RG_ACCOUNTS - 1) : RG_LINK_ACCOUNT)

static __always_inline __u32 account_of(__u32 slot, const struct rg_address *own,
					const struct rg_address *peer, __u32 family)
{
	return ACCOUNT_OF(slot, digest_of(own, family), digest_of(peer, family));
}

/* 0: the packet leaves unmarked. */
static __always_inline __u8 mark_for(__u32 slot, __u32 account)
{
	const struct rg_rail *rail = rail_at(slot);

	return (account ? rail->partners[account & (RG_ACCOUNTS - 1)].mark : rail->mark) & RG_MARK_MASK;
}

static __always_inline void count_colour(__u32 slot, __u32 account, enum rg_direction direction,
					 __u8 mark, __u32 segments)
{
	struct rg_counts *counts = counts_of(slot);

	if (counts)
		counts->packets[account & (RG_ACCOUNTS - 1)][direction][colour_of(mark)] += segments;
}
