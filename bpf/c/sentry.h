/* SPDX-License-Identifier: MIT */
/*
 * Each rail's sentry, which watches it so that the agent can sleep.
 *
 * It makes probes out of the switch's heartbeats and out of departing data;
 * behind a plain switch they are loops, and there are no heartbeats. A
 * timer, which cannot send, says when the next is due and notices when arriving
 * data stops. A sentry gives no verdict: it calls the agent, and if its probes
 * go unanswered it also starts a detour, which the next echo ends.
 *
 * CPUs share a sentry without a lock. A lost update costs a probe or a call.
 */
#pragma once

#include "colours.h"
#include "kernel.h"
#include "loop.h"

#define DETOUR_MISSES	3
#define STREAM_DENSITY	4		/* below it, data is too sparse for a gap to mean anything */
#define BUSY_FOR_NS	1000000000	/* training traffic comes in bursts */
#define SENDING_FOR_NS	10000000
#define LONGEST_ACK	160		/* TCP's, over IPv6, with every option */
#define INTERCEPTED_NS	10000000000	/* with no probes from data, once a clone has gone astray */
#define AGENT_GONE_NS	1000000000	/* without a tick: the timer ends with its process */
#define CALL_GAP_NS	250000000ULL	/* on average, so that fitful traffic costs little */
#define CALL_BURST	8
#define CLOCK_MONOTONIC	1
#define CONTROL_PRIORITY 7

struct ticker {
	struct bpf_timer timer;
};

struct token {
	__u8 bytes[sizeof(((struct rg_flare *)0)->token)];
};

struct echo {
	struct rg_link link;
	struct rg_probe probe;
};

/* The kernel stops the timer when the agent's last descriptor of this map closes. */
ARRAY_MAP(ticker, BPF_MAP_TYPE_ARRAY, 0, struct ticker, 1);

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, struct token);
	__type(value, struct rg_call);
	__uint(max_entries, RG_MAX_PEERS * RG_MAX_RAILS);
} tokens SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 1 << 18);
} calls SEC(".maps");

static __always_inline void call_agent(__u32 slot)
{
	struct rg_call call = { RG_OWN_RAIL, slot, 0 };

	bpf_ringbuf_output(&calls, &call, sizeof(call), 0);
}

/* ---- Arriving data ---- */

/* It writes only what has changed, so that CPUs can share the cache lines. */
static __always_inline void note_data(struct rg_sentry *sentry, __u32 source)
{
	__u32 *talker = &sentry->talkers[(source * 0x9e3779b1) >> 25 & (RG_TALKERS - 1)];

	if (!sentry->heard)
		sentry->heard = 1;
	if (*talker != source)
		*talker = source;
}

static __always_inline void note_packet(__u32 slot, const struct packet *p)
{
	struct rg_sentry *sentry = sentry_at(slot);

	if (p->kind != RG_KIND_TEST)
		note_data(sentry, digest_of(&p->source, p->family));
}

/* ---- The timer ---- */

static __always_inline bool may_call(__u64 *used_until, __u64 now)
{
	__u64 used = *used_until > now ? *used_until : now;

	if (used - now >= CALL_BURST * CALL_GAP_NS)
		return false;
	*used_until = used + CALL_GAP_NS;
	return true;
}

/* Probes from data test both directions. Without them, only a gap in arrivals shows a dead rx. */
static __always_inline bool only_receives(const struct rg_sentry *sentry, __u64 now)
{
	return sentry->posted && (sentry->heard || sentry->density) && now >= sentry->sending_until_ns;
}

static __always_inline __u64 until_next_tick(__u64 now)
{
	for (__u32 slot = 0; slot < RG_MAX_RAILS && slot < host.rail_count; slot++)
		if (only_receives(&sentries[slot], now))
			return clock.tick_ns;
	return now < clock.busy_until_ns ? clock.busy_tick_ns : clock.idle_tick_ns;
}

__noinline int rg_watch_rail(__u32 slot, __u64 now, __u64 next_tick_in)
{
	struct rg_sentry *sentry = sentry_at(slot);
	bool stopped, late;
	__s64 silence;
	__u64 late_at;

	if (!sentry->posted)
		return 0;
	silence = now - sentry->echoed_ns;
	if (silence + (__s64)next_tick_in >= (__s64)clock.probe_within_ns &&
	    !sentry->wants_probe && now >= sentry->resume_ns)
		sentry->wants_probe = 1;
	if (sentry->counting && silence >= (__s64)clock.quiet_ns) {
		sentry->counting = 0;
		call_agent(slot);
	}
	if (sentry->heard) {
		sentry->heard = 0;
		sentry->was_heard = 1;
		sentry->density += sentry->density < 2 * STREAM_DENSITY;
		clock.busy_until_ns = now + BUSY_FOR_NS;
		return 0;
	}
	/* Either the senders have paused or rx is dead. Only a probe can tell, and we cannot send. */
	stopped = sentry->was_heard && sentry->density >= STREAM_DENSITY;
	late_at = sentry->echoed_ns + clock.late_ns;
	late = clock.ticked_ns < late_at && late_at <= now && now < clock.busy_until_ns &&
	       !rail_at(slot)->plain;
	if (sentry->may_detour && (late || stopped) && may_call(&sentry->calls_until_ns[late], now))
		call_agent(slot);
	sentry->was_heard = 0;
	sentry->density -= sentry->density < 2 ? sentry->density : 2;
	return 0;
}

static int tick(void *map __attribute__((unused)), __u32 *key __attribute__((unused)),
		struct ticker *own)
{
	__u64 now = bpf_ktime_get_ns(), next_tick_in = until_next_tick(now);

	for (__u32 slot = 0; slot < RG_MAX_RAILS && slot < host.rail_count; slot++)
		rg_watch_rail(slot, now, next_tick_in);
	clock.ticked_ns = now;
	clock.ticks++;
	bpf_timer_start(&own->timer, next_tick_in, 0);
	return 0;
}

static __always_inline int start_timer(void)
{
	struct ticker *own = element(&ticker, 0);

	if (!own)
		return -1;
	return bpf_timer_init(&own->timer, &ticker, CLOCK_MONOTONIC) ?:
	       bpf_timer_set_callback(&own->timer, tick) ?: bpf_timer_start(&own->timer, 0, 0);
}

/* ---- Probes ---- */

static __always_inline __u32 new_nonce(struct rg_sentry *sentry, enum rg_asker asker, __u32 place)
{
	return sentry->nonces[asker][place] = bpf_get_prandom_u32() ?: 1;
}

/* `sentry` in the frame says where its nonce is kept, from 1 up. */
static __always_inline void ask(struct rg_link *link, struct rg_sentry *sentry,
				const struct rg_rail *rail, enum rg_asker source, __u32 number)
{
	__u32 place = number & (RG_OPEN_PROBES - 1);

	link->nonce[1] = new_nonce(sentry, source, place);
	link->sentry = 1 + source * RG_OPEN_PROBES + place;
	link->mark = sentry->counting ? rail->mark : 0;
}

static __always_inline void ask_with_heartbeat(struct rg_link *link, __u32 slot,
					       const struct rg_rail *rail)
{
	struct rg_sentry *sentry = sentry_at(slot);

	if (sentry->posted)
		ask(link, sentry, rail, RG_ASKER_HEARTBEAT, sentry->answered++);
}

/* True once for each. */
static __always_inline bool is_clone(void)
{
	struct rg_cpu *cpu = this_cpu();

	if (!cpu || !cpu->cloning)
		return false;
	cpu->cloning = 0;
	return true;
}

/*
 * The clone may still have a checksum to be filled in, but that lands past the
 * link header, in bytes that the switch does not read. Global, so that its stack
 * is not added to rg_write_loop's: Linux 6.1 would find the sum too large.
 */
__noinline int rg_write_probe(struct __sk_buff *skb, __u32 slot, __u32 number)
{
	struct rg_sentry *sentry = sentry_at(slot);
	struct ethhdr eth = { .h_proto = bpf_htons(RG_ETH_P_LINK) };
	struct echo body = {
		.link = { bpf_htons(RG_LINK_MAGIC), RG_WIRE_VERSION, RG_PROBE, 0, 0, {}, {} },
	};

	__builtin_memset(eth.h_dest, 0xff, ETH_ALEN);
	__builtin_memcpy(eth.h_source, rail_at(slot)->mac, ETH_ALEN);
	ask(&body.link, sentry, rail_at(slot), RG_ASKER_DATA, number);
	return bpf_skb_change_tail(skb, sizeof(eth) + sizeof(body), 0) ||
	       bpf_skb_store_bytes(skb, 0, &eth, sizeof(eth), 0) ||
	       bpf_skb_store_bytes(skb, sizeof(eth), &body, sizeof(body), 0);
}

/* Rewrites the clone. */
__noinline int rg_make_probe(struct __sk_buff *skb, __u32 slot)
{
	struct rg_sentry *sentry = sentry_at(slot);
	__u32 place = sentry->probes++ & (RG_OPEN_PROBES - 1);

	if (rail_at(slot)->plain ?
		    rg_write_loop(skb, slot, place, new_nonce(sentry, RG_ASKER_DATA, place)) :
		    rg_write_probe(skb, slot, place))
		return finish(TC_ACT_SHOT, RG_REASON_REWRITE_FAILED);
	skb->priority = CONTROL_PRIORITY;
	return finish(TC_ACT_UNSPEC, RG_REASON_PROBE);
}

/* One rail at a time: when several fall silent together, the cause may well be this host. */
static __always_inline void start_detour(struct rg_sentry *sentry, __u32 slot)
{
	if (sentry->may_detour && !__sync_val_compare_and_swap(&host.detour, 0, 1 << slot)) {
		sentry->may_detour = 0;
		sentry->detours++;
	}
}

__noinline int rg_probe_rail(struct __sk_buff *skb, __u32 slot)
{
	struct rg_sentry *sentry = sentry_at(slot);
	struct rg_cpu *cpu = this_cpu();
	__u64 due, now = bpf_ktime_get_ns();
	__u32 ifindex;

	if (!cpu)
		return 0;
	due = sentry->due_ns;
	/* Whichever CPU moves the deadline sends the probe, however long that takes. */
	if (now < due || __sync_val_compare_and_swap(&sentry->due_ns, due, now + clock.quiet_ns) != due)
		return 0;
	clock.busy_until_ns = now + BUSY_FOR_NS;
	if (skb->len > LONGEST_ACK)
		sentry->sending_until_ns = now + SENDING_FOR_NS;
	ifindex = rail_at(slot)->ifindex;
	if (sentry->misses >= DETOUR_MISSES || (ifindex == skb->ifindex && has_lost_carrier(skb))) {
		sentry->misses = sentry->wants_probe = 0;
		start_detour(sentry, slot);
		call_agent(slot);
		return 0;
	}
	sentry->misses++;	/* until its echo comes */
	cpu->cloning = 1;
	if (bpf_clone_redirect(skb, ifindex, 0)) {	/* a full queue says nothing of the link */
		sentry->misses = sentry->wants_probe = 0;
		sentry->returned += !cpu->cloning;
	}
	sentry->due_ns = bpf_ktime_get_ns() + sentry->retry_ns;
	if (cpu->cloning) {	/* a filter ahead of ours has taken it, as a duplicate of the data */
		cpu->cloning = sentry->misses = sentry->wants_probe = 0;
		sentry->resume_ns = now + INTERCEPTED_NS;
	}
	return 0;
}

static __always_inline void probe_if_due(struct __sk_buff *skb, const struct packet *p, __u32 slot)
{
	struct rg_sentry *sentry = sentry_at(slot);
	const struct rg_rail *rail = rail_at(slot);

	if (!sentry->wants_probe || !sentry->posted || skb->vlan_present)
		return;
	if (rail->plain && !(knows_gateway(rail, p->family) && can_become_loop(p)))
		sentry->wants_probe = 0;	/* or no packet would take the shortcut */
	else
		rg_probe_rail(skb, slot);
}

/* ---- Echoes, loops and flares ---- */

/* True once for each nonce. */
static __always_inline bool take_nonce(struct rg_sentry *sentry, __u32 place, __u32 nonce)
{
	__u32 *kept = &sentry->nonces[place / RG_OPEN_PROBES & (RG_ASKERS - 1)]
				     [place & (RG_OPEN_PROBES - 1)];

	if (!nonce || *kept != nonce)
		return false;
	*kept = 0;
	return true;
}

static __always_inline void note_echo(struct rg_sentry *sentry, __u32 slot)
{
	sentry->misses = sentry->wants_probe = 0;
	sentry->due_ns = 0;
	sentry->echoed_ns = bpf_ktime_get_ns();
	if (host.detour == 1u << slot && __sync_val_compare_and_swap(&host.detour, 1 << slot, 0))
		call_agent(slot);
}

__noinline int rg_take_echo(__u32 slot, const struct echo *echo)
{
	struct rg_sentry *sentry = sentry_at(slot);

	if (!echo || !take_nonce(sentry, (echo->link.sentry - 1) & (2 * RG_OPEN_PROBES - 1),
				 echo->link.nonce[1]))
		return RG_REASON_ECHO_REFUSED;
	note_echo(sentry, slot);
	if (sentry->counting &&
	    !turn_colours(sentry, rail_at(slot), slot, echo->link.mark, &echo->probe)) {
		sentry->counting = 0;
		call_agent(slot);
	}
	return RG_REASON_ECHO;
}

/*
 * One that returns on another rail shows that the gateway has the wrong MAC
 * address for us. It proves nothing of its own rail, and is no miss either.
 */
__noinline int rg_take_loop(__u32 slot, const struct packet *p, __u32 place, __u32 nonce)
{
	int sender = p ? rg_rail_of_address(&p->destination, p->family) : -1;
	struct rg_sentry *sentry = sentry_at(sender);
	bool strayed = (__u32)sender != slot;
	struct rg_call call = { strayed ? RG_STRAYED : RG_LOOPED, sender, place & (RG_OPEN_PROBES - 1) };

	if (sender < 0 || !nonce)
		return RG_REASON_ECHO_REFUSED;
	if (place & RG_LOOP_TEST) {
		if (nonce != sentry->test_nonce)
			return RG_REASON_ECHO_REFUSED;
		count_colour(sender, RG_LINK_ACCOUNT, RG_RX, place, 1);
		return RG_REASON_TEST;
	}
	if (!take_nonce(sentry, place, nonce))
		return RG_REASON_ECHO_REFUSED;
	if (place / RG_OPEN_PROBES == RG_ASKER_DATA) {
		sentry->returned++;
		note_echo(sentry, sender & (RG_MAX_RAILS - 1));
	} else if (place / RG_OPEN_PROBES == RG_ASKER_AGENT) {
		bpf_ringbuf_output(&calls, &call, sizeof(call), 0);
	}
	if (!strayed)
		return RG_REASON_ECHO;
	sentry->strays++;
	return RG_REASON_ECHO_STRAYED;
}

/* A token works once. It counts only if the agent is told, since the agent ends the detour. */
__noinline int rg_take_flare(const struct token *token)
{
	struct rg_peer_rows *rows = element(&peer_rows, 0);
	struct rg_call *known, *call, from;
	struct token key;	/* Linux 6.1 takes no key from a global function's argument */

	if (!rows || !token)
		return RG_REASON_FLARE_REFUSED;
	key = *token;
	if (!(known = bpf_map_lookup_elem(&tokens, &key)))
		return RG_REASON_FLARE_REFUSED;
	if (clock.ticked_ns && (__s64)(bpf_ktime_get_ns() - clock.ticked_ns) > AGENT_GONE_NS)
		return RG_REASON_FLARE_REFUSED;
	from = *known;
	if (bpf_map_delete_elem(&tokens, &key) ||
	    !(call = bpf_ringbuf_reserve(&calls, sizeof(*call), 0)))
		return RG_REASON_FLARE_REFUSED;
	rows->flared[from.peer & (RG_MAX_PEERS - 1)] |= 1 << (from.rail & (RG_MAX_RAILS - 1));
	host.flared = 1;
	*call = from;
	bpf_ringbuf_submit(call, 0);
	return RG_REASON_FLARE;
}

/* Takes a packet that is `for_sentry`. The caller drops it. */
static __always_inline enum rg_reason tell_sentry(void *data, void *end, const struct packet *p,
						  __u32 slot)
{
	struct rg_flare *flare = data + (p->payload_offset & 0xff);
	struct rg_loop *loop = (void *)flare;
	struct echo *frame = data + (p->l3_offset & 0xff);
	union {
		struct token token;
		struct echo echo;
	} copy;

	if (p->kind == RG_KIND_LINK) {
		if ((void *)(frame + 1) > end)
			return RG_REASON_ECHO_REFUSED;
		copy.echo = *frame;
		return rg_take_echo(slot, &copy.echo);
	}
	if ((void *)(flare + 1) > end)
		return RG_REASON_FLARE_REFUSED;
	if (loop->magic == bpf_htonl(RG_LOOP_MAGIC))
		return rg_take_loop(slot, p, loop->place, loop->nonce);
	__builtin_memcpy(&copy.token, flare->token, sizeof(copy.token));
	return rg_take_flare(&copy.token);
}
