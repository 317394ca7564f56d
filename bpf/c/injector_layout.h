/* SPDX-License-Identifier: MIT */
/* What the maps of the lab's faults and buffers hold. bpf/structs.py mirrors it. */
#pragma once

#include "terms.h"

#define RG_FEEDERS	512

/* In packets. See buffer.bpf.c. */
struct rg_thresholds {
	__u32 first_ring;
	__u32 ecn_min;
	__u32 ecn_max;
	__u32 ecn_step;	/* what each packet above ecn_min adds to the chance, out of 2^32 */
	__u32 xoff;	/* 0: never pause */
	__u32 xon;
};

struct rg_buffer {
	__u64 marks;
	__u32 limit;
	__u32 is_fed;
	__u8 fed[RG_FEEDERS];	/* by ingress port: packets added above xoff, since it was at xon */
};

struct rg_fault {
	__u64 threshold;	/* the share to drop, out of 2^32; 0: no fault */
	__u64 seed;
	__u64 position[2];	/* packets seen: without a mark's place, and with one */
	__u32 burst;
	__u32 corrupt;
	__u64 crc_errors;
	__u64 dropped[RG_KINDS];
};

struct rg_diversion {
	__u32 delayed;
	__u32 patched;
	__s64 frames;	/* that cords have brought, less those that they have taken */
	__s64 bytes;
};
