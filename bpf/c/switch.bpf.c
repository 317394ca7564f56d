// SPDX-License-Identifier: MIT
/*
 * A top-of-rack switch's pipeline, under an ASIC's rules: one small record a
 * port, nothing per flow or packet, no division and no data-dependent loop.
 *
 * A port is three interfaces, so that packets are counted after the queue:
 *
 *   host --- wire   >-- rg_from_host -->   routed (addresses, egress queue)
 *                   <-- rg_to_host ----<   mac    (the routed one's veth peer)
 *
 * Every packet here is one frame on the wire: the lab turns GRO and TSO off.
 */
#include "mark.h"
#include "switch_layout.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

enum role { WIRE, MAC, ROUTED };

/* In heartbeats. A live host probes more often than QUIET_LIMIT even when idle. */
#define UNANSWERED_LIMIT 4
#define QUIET_LIMIT	10

/*
 * The agent's sequential test for 0.1% against 0.01% loss, scaled so that a
 * delivered packet weighs 1: a lost one weighs ln(10) / (0.001 - 0.0001).
 */
#define LOSS_WEIGHT	2560
#define ALARM_LOSSES	7
#define ALARM_SCORE	(ALARM_LOSSES * LOSS_WEIGHT)
#define ALARM_EVENTS	6
#define CLEAN_PACKETS	8192	/* in a row, to lower the flag again */

const volatile struct rg_switch config SEC(".rodata.config");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__type(key, __u32);
	__type(value, struct rg_port);
	__uint(max_entries, 1);	/* the loader sets the number of ports */
} ports SEC(".maps");

static __always_inline __u32 port_number(const struct __sk_buff *skb)
{
	return ((skb->ifindex - RG_FIRST_LINK) >> RG_LINK_SHIFT) - config.first_link;
}

static __always_inline struct rg_port *port_of(const struct __sk_buff *skb)
{
	__u32 number = port_number(skb);

	return config.smart ? bpf_map_lookup_elem(&ports, &number) : NULL;
}

static __always_inline int send_to(struct __sk_buff *skb, enum role role, __u64 flags)
{
	/* One queue a CPU: a frame never waits for a CPU that is busy elsewhere. */
	skb->queue_mapping = bpf_get_smp_processor_id() + 1;
	return bpf_redirect((skb->ifindex >> RG_LINK_SHIFT << RG_LINK_SHIFT) + role, flags);
}

static __always_inline void set_flags(struct rg_port *port, __u32 raise, __u32 lower)
{
	if (port->flags & lower)
		__sync_fetch_and_and(&port->flags, ~lower);
	if (~port->flags & raise)
		__sync_fetch_and_or(&port->flags, raise);
}

static __always_inline void weigh_loss(struct rg_port *port, enum rg_direction direction,
				       __s32 lost, __u32 packets)
{
	__u32 flag = direction == RG_TX ? RG_PORT_TX_LOSSY : RG_PORT_RX_LOSSY;
	__s64 gain = (__s64)lost * LOSS_WEIGHT - packets;
	__s64 score = port->score[direction] + (gain < ALARM_SCORE ? gain : ALARM_SCORE);

	if (!packets)
		return;
	/* However many a colour lost, it is one event: a single burst raises no flag. */
	if (lost > 0 && port->events[direction] < ALARM_EVENTS)
		port->events[direction]++;
	if (lost < 0 && port->events[direction])	/* they were only late */
		port->events[direction]--;
	if (score >= ALARM_SCORE && port->events[direction] >= ALARM_EVENTS)
		set_flags(port, flag, 0);
	if (lost > 0 && port->flags & flag)
		score = CLEAN_PACKETS;
	if (score <= 0) {
		score = port->events[direction] = 0;
		set_flags(port, 0, flag);
	}
	port->score[direction] = score < 2 * ALARM_SCORE ? score : 2 * ALARM_SCORE;
}

/* A probe repeats a tally until it is echoed, so each is weighed only once. */
static __always_inline void take_tally(struct rg_port *port, const struct rg_probe *probe)
{
	const struct rg_tally *tx = &probe->tally[RG_TX], *rx = &probe->tally[RG_RX];
	__u32 colour = colour_of(probe->tally_colour);

	if (!probe->tally_id || probe->tally_id == port->tally_id)
		return;
	port->tally_id = probe->tally_id;
	weigh_loss(port, RG_TX, bpf_ntohl(tx->count) - port->count[RG_TX][colour],
		   bpf_ntohl(tx->packets));
	weigh_loss(port, RG_RX, port->count[RG_RX][colour] - bpf_ntohl(rx->count),
		   bpf_ntohl(rx->packets));
}

static __always_inline void heartbeat_arrived(struct rg_port *port)
{
	port->unanswered = 0;
	set_flags(port, RG_PORT_MANAGED, RG_PORT_RX_DEAD);
}

/* Whatever comes from the host shows that tx works, so unanswered heartbeats died in rx. */
static __always_inline void host_was_heard(struct rg_port *port)
{
	if (port->flags & RG_PORT_TX_DEAD) {
		port->unanswered = 0;	/* their echoes had no way back */
		set_flags(port, 0, RG_PORT_TX_DEAD);
	}
	if ((port->flags & (RG_PORT_MANAGED | RG_PORT_RX_DEAD)) == RG_PORT_MANAGED &&
	    port->unanswered > UNANSWERED_LIMIT) {
		set_flags(port, RG_PORT_RX_DEAD, 0);
		/* Or its goodbye was lost, and nothing clears marks. A probe turns them back on. */
		port->mark = 0;
	}
	port->quiet = 0;
}

static __always_inline void echo_probe(struct __sk_buff *skb, struct rg_port *port,
				       struct rg_link *link, struct rg_probe *probe)
{
	if (!link->sentry) {	/* a sentry's probe only asks */
		if (probe->heartbeats != port->heartbeats)
			heartbeat_arrived(port);
		port->heartbeats = probe->heartbeats;
		take_tally(port, probe);
	}
	if (link->mark & RG_MARKED)
		port->mark = link->mark & RG_MARK_MASK;

	link->type = RG_ECHO;
	probe->switch_id = bpf_htonl(config.id);
	probe->boot = bpf_htonl(config.boot);
	probe->port = bpf_htonl(port_number(skb));
#pragma unroll
	for (int colour = 0; colour < RG_COLOURS; colour++) {
		probe->count[RG_TX][colour] = bpf_htonl(port->count[RG_TX][colour]);
		probe->count[RG_RX][colour] = bpf_htonl(port->count[RG_RX][colour]);
	}
}

static __always_inline int malformed(struct rg_port *port, int verdict)
{
	__sync_fetch_and_add(&port->malformed, 1);
	return verdict;
}

/* Link frames end here or go straight back. */
static __always_inline int on_link_frame(struct __sk_buff *skb, struct rg_port *port,
					 const struct packet *p)
{
	void *data = (void *)(long)skb->data, *end = (void *)(long)skb->data_end;
	struct rg_link *link = data + (p->l3_offset & 0xff);
	struct rg_probe *probe = (void *)(link + 1);
	const __u8 *own_mac = (const __u8 *)config.mac;

	if (data + ETH_HLEN > end || (void *)probe > end)
		return malformed(port, TC_ACT_SHOT);
	switch (link->type) {
	case RG_GOODBYE:
		port->mark = 0;
		set_flags(port, 0, ~0);
		return TC_ACT_STOLEN;
	case RG_TEST:
		turn_around(data, own_mac);
		return send_to(skb, ROUTED, 0);	/* through the queue and the counters, like data */
	case RG_HEARTBEAT_ECHO:
		if (link->nonce[0] == port->nonce) {
			port->nonce = bpf_get_prandom_u32();
			heartbeat_arrived(port);
		}
		if (!link->sentry)
			return TC_ACT_STOLEN;
		__attribute__((fallthrough));
	case RG_PROBE:
		if ((void *)(probe + 1) > end)
			return malformed(port, TC_ACT_SHOT);
		echo_probe(skb, port, link, probe);
		turn_around(data, own_mac);
		return send_to(skb, WIRE, 0);	/* ahead of the queue: the top priority */
	}
	return malformed(port, TC_ACT_SHOT);
}

SEC("tc")
int rg_from_host(struct __sk_buff *skb)
{
	struct rg_port *port = port_of(skb);
	struct packet p = {};
	int verdict;

	if (!port)
		return send_to(skb, ROUTED, BPF_F_INGRESS);
	parse_skb(skb, &p);
	if (p.kind == RG_KIND_MALFORMED)
		malformed(port, 0);
	if (carries_mark(&p) && mark_of(&p) & RG_MARKED) {
		__sync_fetch_and_add(&port->count[RG_TX][colour_of(mark_of(&p))], 1);
		write_mark_skb(skb, &p, 0);
	}
	if (p.kind == RG_KIND_LINK || p.kind == RG_KIND_TEST)
		verdict = on_link_frame(skb, port, &p);
	else
		verdict = send_to(skb, ROUTED, BPF_F_INGRESS);
	host_was_heard(port);
	return verdict;
}

/* The control process stands for the packet generator: it sends blank heartbeats. */
static __always_inline void stamp_heartbeat(struct __sk_buff *skb, struct rg_port *port,
					    const struct packet *p)
{
	bpf_skb_store_bytes(skb, p->l3_offset + offsetof(struct rg_link, nonce), &port->nonce,
			    sizeof(port->nonce), 0);
	if (port->unanswered <= UNANSWERED_LIMIT)
		port->unanswered++;
	if (port->quiet <= QUIET_LIMIT)
		port->quiet++;
	else if (port->flags & RG_PORT_MANAGED)	/* and nothing can be known of rx */
		set_flags(port, RG_PORT_TX_DEAD, RG_PORT_RX_DEAD);
}

SEC("tc")
int rg_to_host(struct __sk_buff *skb)
{
	struct rg_port *port = port_of(skb);
	struct packet p = {};
	__u8 mark;

	if (!port)
		return send_to(skb, WIRE, 0);
	parse_skb(skb, &p);
	mark = port->mark;
	if (p.kind == RG_KIND_LINK && p.link_type == RG_HEARTBEAT)
		stamp_heartbeat(skb, port, &p);
	else if (mark && carries_mark(&p) && !write_mark_skb(skb, &p, mark))
		__sync_fetch_and_add(&port->count[RG_RX][colour_of(mark)], 1);
	return send_to(skb, WIRE, 0);
}
