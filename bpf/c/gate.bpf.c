// SPDX-License-Identifier: MIT
/*
 * The socket filter in front of the message sockets. It keeps a flood out of their queues and
 * away from the detection thread. bpf/wire/channel.py still checks all that passes, so a
 * mistake here can cost time, but cannot make a message believed.
 *
 * Without the key, one can send only forgeries, which are dropped, and recordings:
 *
 *   news     the next word of a sender that the channel believes, or the answer to its
 *            challenge. No recording is news twice, so news always passes.
 *   rising   any other that is beyond all else from its sender: first contact, a recording
 *            played in order, or a reply that a recording with our address drew from a third
 *            host. It is rationed.
 *   stale    the rest: most likely a recording, but maybe from a sender whose epoch fell
 *            back. Its ration is smaller and separate, so it cannot crowd out first contact.
 *
 * A socket filter may take no lock. A race between CPUs at worst passes a few more messages,
 * or makes one stale.
 */
#include <linux/udp.h>

#include "hmac.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

#define MAGIC		0x5247
#define VERSION		1
#define CHALLENGE	1
#define MAX_BYTES	2048	/* before the tag */
#define MAX_SENDERS	32768
#define TAG_WORDS	4
#define TAG_BYTES	(TAG_WORDS * 4)
#define START		sizeof(struct udphdr)	/* a UDP socket's filter sees the header too */
#define SECOND		1000000000ULL

enum rg_outcome {
	RG_OUTCOME_PASSED,
	RG_OUTCOME_MALFORMED,
	RG_OUTCOME_VERSION,
	RG_OUTCOME_UNKNOWN_KEY,
	RG_OUTCOME_FORGED,
	RG_OUTCOME_REPEATED,
	RG_OUTCOME_THROTTLED,
	RG_OUTCOMES,
};

enum lane { RISING, STALE, LANES };

struct envelope {
	__be16 magic;
	__u8 version;
	__u8 kind;
	__u8 key_id;
	__u8 reserved;
	__be64 epoch;
	__be64 sequence;
	__be32 lifetime_ms;
	__u64 nonce;	/* opaque */
	__u8 name_length;
} __attribute__((packed));

struct name {
	char text[64];
};

struct position {
	__u64 epoch;
	__u64 sequence;
};

/* The channel's Standing. Only Python writes it. */
struct rg_standing {
	struct position believed;
	__u64 expiry_ns;
	__u64 top_epoch;
	__u64 nonce;
};

/* Only the gate writes this. It runs ahead of the standing while messages are queued. */
struct seen {
	struct position highest;	/* of all messages */
	struct position news;
	__u64 answered;			/* the last nonce that came back */
	__u64 due_ns[LANES];
};

/* A rate, and how many may come at once. A burst is what news may have to queue behind. */
struct ration {
	__u64 gap_ns;
	__u64 burst;
};

static const struct ration each_sender[LANES] = {
	[RISING] = { SECOND / 50, 16 },
	[STALE] = { SECOND / 10, 4 },
};

static const struct ration all_senders[LANES] = {
	[RISING] = { SECOND / 400, 64 },
	[STALE] = { SECOND / 100, 16 },
};

#define MAP(name, kind, flags, key_type, value_type, entries)	\
	struct {						\
		__uint(type, kind);				\
		__uint(map_flags, flags);			\
		__type(key, key_type);				\
		__type(value, value_type);			\
		__uint(max_entries, entries);			\
	} name SEC(".maps")

MAP(secrets, BPF_MAP_TYPE_HASH, BPF_F_NO_PREALLOC, __u8, struct rg_secret, 256);
MAP(standings, BPF_MAP_TYPE_HASH, BPF_F_NO_PREALLOC, struct name, struct rg_standing, MAX_SENDERS);
MAP(senders, BPF_MAP_TYPE_HASH, BPF_F_NO_PREALLOC, struct name, struct seen, MAX_SENDERS);
MAP(lanes_due_ns, BPF_MAP_TYPE_ARRAY, 0, __u32, __u64, LANES);
MAP(outcomes, BPF_MAP_TYPE_PERCPU_ARRAY, 0, __u32, __u64, RG_OUTCOMES);

/* The global functions are so in order that their stack frames do not add up. */
__noinline int rg_authenticate(struct __sk_buff *skb)
{
	__u32 length = skb->len - START - TAG_BYTES, difference = 0;
	struct rg_secret *secret;
	struct sha256 hash = {};
	struct envelope head;
	__be32 tag[TAG_WORDS];

	if (length < sizeof(head) || length > MAX_BYTES ||
	    bpf_skb_load_bytes(skb, START, &head, sizeof(head)) || head.magic != bpf_htons(MAGIC))
		return RG_OUTCOME_MALFORMED;
	if (head.version != VERSION)
		return RG_OUTCOME_VERSION;
	secret = bpf_map_lookup_elem(&secrets, &head.key_id);
	if (!secret)
		return RG_OUTCOME_UNKNOWN_KEY;
	if (!hmac_sha256(skb, START, length, MAX_BYTES, secret, &hash) ||
	    bpf_skb_load_bytes(skb, START + length, tag, sizeof(tag)))
		return RG_OUTCOME_MALFORMED;
#pragma unroll
	for (int i = 0; i < TAG_WORDS; i++)
		difference |= bpf_ntohl(tag[i]) ^ hash.state[i];
	asm("" : "+r"(difference));	/* or the compiler could stop at the first wrong word */
	return difference ? RG_OUTCOME_FORGED : RG_OUTCOME_PASSED;
}

static __always_inline bool beyond(const struct position *a, const struct position *b)
{
	return a->epoch != b->epoch ? a->epoch > b->epoch : a->sequence > b->sequence;
}

static __always_inline bool advance(struct position *mark, const struct position *to)
{
	if (!beyond(to, mark))
		return false;
	*mark = *to;
	return true;
}

/* A token bucket in one word: `due_ns` is when it will be full again. */
static __always_inline bool has_room(__u64 due_ns, const struct ration *ration, __u64 now_ns)
{
	return due_ns <= now_ns + (ration->burst - 1) * ration->gap_ns;
}

static __always_inline void spend(__u64 *due_ns, const struct ration *ration, __u64 now_ns)
{
	*due_ns = (*due_ns > now_ns ? *due_ns : now_ns) + ration->gap_ns;
}

static __always_inline bool within_ration(struct seen *seen, const enum lane lane, __u64 now_ns)
{
	__u32 index = lane;
	__u64 *all_due_ns = bpf_map_lookup_elem(&lanes_due_ns, &index);

	if (!all_due_ns || !has_room(seen->due_ns[lane], &each_sender[lane], now_ns) ||
	    !has_room(*all_due_ns, &all_senders[lane], now_ns))
		return false;
	spend(&seen->due_ns[lane], &each_sender[lane], now_ns);
	spend(all_due_ns, &all_senders[lane], now_ns);
	return true;
}

static __always_inline enum rg_outcome sort(const struct envelope *head, struct seen *seen,
					    const struct rg_standing *standing)
{
	struct position at = { bpf_be64_to_cpu(head->epoch), bpf_be64_to_cpu(head->sequence) };
	__u64 now_ns = bpf_ktime_get_ns();
	bool rising = advance(&seen->highest, &at);
	bool believed = standing->expiry_ns > now_ns &&
			!(standing->believed.epoch < at.epoch && at.epoch <= standing->top_epoch);
	bool challenge = head->kind == CHALLENGE;
	bool answer = !challenge && !believed && head->nonce && head->nonce == standing->nonce;
	bool unasked = !challenge && believed && !head->nonce;

	if (!challenge && believed && !beyond(&at, &standing->believed))
		return RG_OUTCOME_REPEATED;
	if (answer && seen->answered != head->nonce) {
		/* This is where the sender is now, wherever its recordings have been. */
		seen->answered = head->nonce;
		seen->news = seen->highest = at;
		return RG_OUTCOME_PASSED;
	}
	if ((answer || unasked) && advance(&seen->news, &at))
		return RG_OUTCOME_PASSED;
	if (rising ? within_ration(seen, RISING, now_ns) : within_ration(seen, STALE, now_ns))
		return RG_OUTCOME_PASSED;
	/* An unasked one is a copy of news that the channel has yet to read. */
	return unasked ? RG_OUTCOME_REPEATED : RG_OUTCOME_THROTTLED;
}

/* For an authentic message. Those whose name cannot be read share the empty one. */
__noinline int rg_admit(struct __sk_buff *skb)
{
	struct rg_standing *standing, stranger = {};
	struct seen *seen, unseen = {};
	struct name name = {};
	struct envelope head;

	if (bpf_skb_load_bytes(skb, START, &head, sizeof(head)))
		return RG_OUTCOME_MALFORMED;
	if (head.name_length && head.name_length < sizeof(name))
		bpf_skb_load_bytes(skb, START + sizeof(head), &name, one_to_64(head.name_length));
	standing = bpf_map_lookup_elem(&standings, &name);
	seen = bpf_map_lookup_elem(&senders, &name);
	if (!seen && !bpf_map_update_elem(&senders, &name, &unseen, BPF_NOEXIST))
		seen = bpf_map_lookup_elem(&senders, &name);
	return sort(&head, seen ?: &unseen, standing ?: &stranger);
}

SEC("socket")
int rg_gate(struct __sk_buff *skb)
{
	__u32 outcome = rg_authenticate(skb) ?: rg_admit(skb), index = outcome;
	__u64 *count = bpf_map_lookup_elem(&outcomes, &index);

	if (count)
		*count += 1;
	return outcome == RG_OUTCOME_PASSED ? skb->len : 0;
}
