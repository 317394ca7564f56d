/* SPDX-License-Identifier: MIT */
/* The terms that the wire formats and all the maps are written in. */
#pragma once

#include <linux/types.h>

#define RG_COLOURS	4

enum rg_family { RG_IPV4, RG_IPV6, RG_FAMILIES };
enum rg_direction { RG_TX, RG_RX, RG_DIRECTIONS };	/* as the host sees them */

/* IPv4 addresses are stored IPv4-mapped. All zeros: none. */
struct rg_address {
	__be32 word[4];
};

enum rg_kind {
	RG_KIND_OTHER,
	RG_KIND_MALFORMED,
	RG_KIND_LINK,
	RG_KIND_ROCE,	/* this kind and those below carry a mark */
	RG_KIND_TCP,
	RG_KIND_STEERED,
	RG_KIND_TEST,
	RG_KINDS,
};
