/* SPDX-License-Identifier: MIT */
/*
 * HMAC-SHA-256 (RFC 2104, FIPS 180-4) over part of a packet. The kernel offers BPF no hash.
 *
 * It is unrolled no further because a socket filter is charged to net.core.optmem_max, which
 * on Linux 6.1 has room for about 2,500 instructions.
 */
#pragma once

#include <stdbool.h>
#include <linux/bpf.h>
#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#define BLOCK_BYTES	64
#define BLOCK_WORDS	16
#define DIGEST_WORDS	8
#define INNER_PAD	0x36363636
#define OUTER_PAD	0x5c5c5c5c
#define END_OF_DATA	0x80000000

/* Words are in the host's byte order. */
struct sha256 {
	__u32 state[DIGEST_WORDS];
	__u32 block[BLOCK_WORDS];
};

/* Padded with zeros, and hashed first if it is longer than a block. */
struct rg_secret {
	__be32 word[BLOCK_WORDS];
};

static const __u32 round_constants[64] = {
	0x428a2f98, 0x71374491, 0xb5c0fbcf, 0xe9b5dba5,
	0x3956c25b, 0x59f111f1, 0x923f82a4, 0xab1c5ed5,
	0xd807aa98, 0x12835b01, 0x243185be, 0x550c7dc3,
	0x72be5d74, 0x80deb1fe, 0x9bdc06a7, 0xc19bf174,
	0xe49b69c1, 0xefbe4786, 0x0fc19dc6, 0x240ca1cc,
	0x2de92c6f, 0x4a7484aa, 0x5cb0a9dc, 0x76f988da,
	0x983e5152, 0xa831c66d, 0xb00327c8, 0xbf597fc7,
	0xc6e00bf3, 0xd5a79147, 0x06ca6351, 0x14292967,
	0x27b70a85, 0x2e1b2138, 0x4d2c6dfc, 0x53380d13,
	0x650a7354, 0x766a0abb, 0x81c2c92e, 0x92722c85,
	0xa2bfe8a1, 0xa81a664b, 0xc24b8b70, 0xc76c51a3,
	0xd192e819, 0xd6990624, 0xf40e3585, 0x106aa070,
	0x19a4c116, 0x1e376c08, 0x2748774c, 0x34b0bcb5,
	0x391c0cb3, 0x4ed8aa4a, 0x5b9cca4f, 0x682e6ff3,
	0x748f82ee, 0x78a5636f, 0x84c87814, 0x8cc70208,
	0x90befffa, 0xa4506ceb, 0xbef9a3f7, 0xc67178f2,
};

/* Else clang keeps copies of words on the stack, and all frames together have 512 bytes. */
#define forget_memory() asm volatile("" ::: "memory")

/* BPF cannot rotate. A word written twice over is rotated by one shift. */
static __always_inline __u64 twice(__u32 x)
{
	__u64 both = (__u64)x << 32 | x;

	asm("" : "+r"(both));
	return both;
}

static __always_inline __u32 big_sigma(__u32 x, int first, int second, int third)
{
	__u64 both = twice(x);

	return both >> first ^ both >> second ^ both >> third;
}

static __always_inline __u32 small_sigma(__u32 x, int first, int second, int shift)
{
	__u64 both = twice(x);

	return both >> first ^ both >> second ^ x >> shift;
}

/* The eight working words stay in place, and each round calls the next one `a`. */
static __always_inline void one_round(__u32 *v, int turn, __u32 input)
{
	__u32 a = v[-turn & 7], b = v[(1 - turn) & 7], c = v[(2 - turn) & 7];
	__u32 e = v[(4 - turn) & 7], f = v[(5 - turn) & 7], g = v[(6 - turn) & 7];
	__u32 sum = v[(7 - turn) & 7] + big_sigma(e, 6, 11, 25) + (g ^ (e & (f ^ g))) + input;

	v[(3 - turn) & 7] += sum;
	v[(7 - turn) & 7] = sum + big_sigma(a, 2, 13, 22) + ((a & b) | (c & (a | b)));
}

static __always_inline void next_sixteen_words(__u32 *w)
{
#pragma unroll
	for (int i = 0; i < BLOCK_WORDS; i++) {
		forget_memory();
		w[i] += small_sigma(w[(i + 1) & 15], 7, 18, 3) + w[(i + 9) & 15] +
			small_sigma(w[(i + 14) & 15], 17, 19, 10);
	}
}

/* Uses the block up. Global, as are those below, so that the verifier walks it once. */
__noinline int rg_compress(struct sha256 *hash)
{
	__u32 v[DIGEST_WORDS];

	if (!hash)
		return 0;
	__builtin_memcpy(v, hash->state, sizeof(v));
#pragma nounroll
	for (__u64 round = 0; round < 64; round += 8) {
		const __u32 *constants = &round_constants[round], *words = &hash->block[round & 8];

#pragma unroll
		for (int turn = 0; turn < 8; turn++)
			one_round(v, turn, constants[turn] + words[turn]);
		if (round & 8 && round < 48)
			next_sixteen_words(hash->block);
	}
	forget_memory();
#pragma unroll
	for (int i = 0; i < DIGEST_WORDS; i++)
		hash->state[i] += v[i];
	return 0;
}

__noinline int rg_hash_secret(struct sha256 *hash, const struct rg_secret *secret, __u32 pad)
{
	__u32 initial_state[DIGEST_WORDS] = {
		0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a,
		0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19,
	};

	if (!hash || !secret)
		return 0;
#pragma unroll
	for (int i = 0; i < DIGEST_WORDS; i++)
		hash->state[i] = initial_state[i];
#pragma unroll
	for (int i = 0; i < BLOCK_WORDS; i++)
		hash->block[i] = bpf_ntohl(secret->word[i]) ^ pad;
	return rg_compress(hash);
}

/* Changes no such number, but Linux 6.1's verifier learns its bounds from no comparison. */
static __always_inline __u64 one_to_64(__u64 count)
{
	count -= 1;
	asm volatile("" : "+r"(count));
	return (count & 63) + 1;
}

/* Hashes the block that begins `done` bytes into the data, with its part of the padding. */
__noinline int rg_hash_block(struct __sk_buff *skb, struct sha256 *hash, __u32 start, __u32 length,
			     __u32 done)
{
	__u64 left = done < length ? length - done : 0;

	if (!hash)
		return -1;
	__builtin_memset(hash->block, 0, BLOCK_BYTES);
	if (left > BLOCK_BYTES)
		left = BLOCK_BYTES;
	if (left && bpf_skb_load_bytes(skb, start + done, hash->block, one_to_64(left)))
		return -1;
	if (done <= length && left < BLOCK_BYTES)
		((__u8 *)hash->block)[one_to_64(left + 1) - 1] = END_OF_DATA >> 24;
#pragma unroll
	for (int i = 0; i < BLOCK_WORDS; i++)
		hash->block[i] = bpf_ntohl(hash->block[i]);
	if (left < BLOCK_BYTES - sizeof(__u64))
		hash->block[BLOCK_WORDS - 1] = (BLOCK_BYTES + length) * 8;
	return rg_compress(hash);
}

/* Leaves the result in hash->state. `longest` bounds `length`, and must be a constant. */
static __always_inline bool hmac_sha256(struct __sk_buff *skb, __u32 start, __u32 length,
					__u32 longest, const struct rg_secret *secret,
					struct sha256 *hash)
{
	__u32 inner[DIGEST_WORDS];

	rg_hash_secret(hash, secret, INNER_PAD);
#pragma nounroll
	for (__u32 done = 0; done <= longest + sizeof(__u64); done += BLOCK_BYTES) {
		if (done > length + sizeof(__u64))
			break;
		if (rg_hash_block(skb, hash, start, length, done))
			return false;
	}
	__builtin_memcpy(inner, hash->state, sizeof(inner));
	rg_hash_secret(hash, secret, OUTER_PAD);
	__builtin_memset(hash->block, 0, BLOCK_BYTES);
	__builtin_memcpy(hash->block, inner, sizeof(inner));
	hash->block[DIGEST_WORDS] = END_OF_DATA;
	hash->block[BLOCK_WORDS - 1] = (BLOCK_BYTES + sizeof(inner)) * 8;
	rg_compress(hash);
	return true;
}
