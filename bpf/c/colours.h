/* SPDX-License-Identifier: MIT */
/*
 * Turning the colours in the kernel, for as long as no packet is missing.
 *
 * One colour is open and the one before it closed. The next opens only when the
 * closed one is whole in both directions. Telling loss from delay or from a local
 * drop is the agent's work (agent/core/audit.py), so any doubt goes back to it.
 */
#pragma once

#include "host_maps.h"

#define COLOUR_NS	1500000
#define STUCK_NS	700000	/* with the same number missing; a draining queue is not stuck */

/* Global, so that the verifier walks the loop once. */
__noinline __u32 rg_own_count(__u32 slot, __u32 direction, __u32 colour)
{
	struct rg_cpu *cpu;
	__u32 total = 0;

	for (__u32 number = 0; number < features.cpus; number++) {
		cpu = element(&cpus, number);
		if (!cpu)
			break;
		total += cpu->rails[slot & (RG_MAX_RAILS - 1)]
				 .packets[RG_LINK_ACCOUNT][direction & 1][colour_of(colour)];
	}
	return total;
}

static __always_inline bool same_origin(const struct rg_sentry *sentry, const struct rg_probe *echo)
{
	return sentry->origin[0] == bpf_ntohl(echo->switch_id) &&
	       sentry->origin[1] == bpf_ntohl(echo->boot) &&
	       sentry->origin[2] == bpf_ntohl(echo->port);
}

/* `asked` is the mark that the echo's probe carried. False: the agent must take over. */
static __always_inline bool turn_colours(struct rg_sentry *sentry, struct rg_rail *rail, __u32 slot,
					 __u8 asked, const struct rg_probe *echo)
{
	__u32 closed = colour_of(asked - 1), sent[RG_DIRECTIONS], missing[RG_DIRECTIONS];
	__u64 now = sentry->echoed_ns;

	if (!same_origin(sentry, echo))
		return false;
	if (!asked || asked != rail->mark)	/* the switch was still using the closed colour */
		return true;
	sent[RG_TX] = rg_own_count(slot, RG_TX, closed);
	sent[RG_RX] = bpf_ntohl(echo->count[RG_RX][closed]);
	missing[RG_TX] = sent[RG_TX] - bpf_ntohl(echo->count[RG_TX][closed]) -
			 sentry->deficit[RG_TX][closed];
	missing[RG_RX] = sent[RG_RX] - rg_own_count(slot, RG_RX, closed) -
			 sentry->deficit[RG_RX][closed];
	if (missing[RG_TX] != sentry->missing[RG_TX] || missing[RG_RX] != sentry->missing[RG_RX]) {
		sentry->missing[RG_TX] = missing[RG_TX];
		sentry->missing[RG_RX] = missing[RG_RX];
		sentry->missing_since_ns = now;
	}
	if (missing[RG_TX] | missing[RG_RX])
		return (__s64)(now - sentry->missing_since_ns) < STUCK_NS;
	sentry->sent[RG_TX][closed] = sent[RG_TX];
	sentry->sent[RG_RX][closed] = sent[RG_RX];
	if ((__s64)(now - sentry->opened_ns) >= COLOUR_NS) {
		sentry->closed_opened_ns = sentry->opened_ns;
		sentry->opened_ns = now;
		rail->mark = RG_MARKED | colour_of(asked + 1);
	}
	return true;
}
