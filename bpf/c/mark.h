/* SPDX-License-Identifier: MIT */
/* Reading and writing the mark (RFC 9341), with the transport checksum kept right. */
#pragma once

#include "packet.h"

static __always_inline bool carries_mark(const struct packet *p)
{
	return p->kind >= RG_KIND_ROCE;
}

static __always_inline __u8 mark_of(const struct packet *p)
{
	return bpf_ntohs(p->mark_word) >> (8 + p->mark_shift) & RG_MARK_MASK;
}

static __always_inline __u32 colour_of(__u8 mark)
{
	return mark & (RG_COLOURS - 1);
}

static __always_inline __be16 word_with_mark(const struct packet *p, __u8 mark)
{
	__u32 shift = 8 + p->mark_shift;

	return bpf_htons((bpf_ntohs(p->mark_word) & ~(RG_MARK_MASK << shift)) | mark << shift);
}

static __always_inline __u16 fold(__u32 sum)
{
	sum = (sum & 0xffff) + (sum >> 16);
	return sum + (sum >> 16);
}

/* RFC 1624, equation 3. */
static __always_inline __u16 checksum_after(__u16 checksum, __be16 before, __be16 after)
{
	return ~fold((__u16)~checksum + (__u16)~before + after);
}

/* The helper knows to leave alone a checksum that the NIC has yet to finish. */
static __always_inline long write_mark_skb(struct __sk_buff *skb, const struct packet *p, __u8 mark)
{
	__be16 word = word_with_mark(p, mark);
	__u64 flags = sizeof(word) | (p->kind == RG_KIND_TCP ? 0 : BPF_F_MARK_MANGLED_0);

	if (p->checksum_offset &&
	    bpf_l4_csum_replace(skb, p->checksum_offset, p->mark_word, word, flags))
		return -1;
	/* With a checksum the two changes cancel out in a NIC's sum over the whole packet. */
	return bpf_skb_store_bytes(skb, p->mark_offset, &word, sizeof(word),
				   p->checksum_offset ? 0 : BPF_F_RECOMPUTE_CSUM);
}

static __always_inline void *xdp_at(struct xdp_md *xdp, __u32 offset, __u32 size)
{
	void *at = (void *)(long)xdp->data + (offset & 0xff);

	return at + size > (void *)(long)xdp->data_end ? NULL : at;
}

static __always_inline long clear_mark_xdp(struct xdp_md *xdp, const struct packet *p)
{
	__be16 *word = xdp_at(xdp, p->mark_offset, sizeof(*word));
	__u16 *checksum = xdp_at(xdp, p->checksum_offset, sizeof(*checksum));
	__u16 sum;

	if (!word || !checksum)
		return -1;
	*word = word_with_mark(p, 0);
	if (p->checksum_offset) {
		/* To UDP a checksum of zero would mean "none". */
		sum = checksum_after(*checksum, p->mark_word, *word);
		*checksum = sum || p->kind == RG_KIND_TCP ? sum : 0xffff;
	}
	return 0;
}
