// SPDX-License-Identifier: MIT
/* Sends the stream at its rate until it is complete or standard input closes. */
#include "roce.h"

#include <inttypes.h>
#include <netinet/udp.h>
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>
#include <time.h>

#define TRAFFIC_CLASS	(26 << 2 | 2)	/* RoCE's usual DSCP, and ECN-capable */
#define SHORTEST_NAP_NS	100000
#define LARGEST_BURST	32

/* `from` gains the port that the kernel picked. */
static int open_flow(union endpoint *from)
{
	int fd = socket(from->any.sa_family, SOCK_DGRAM | SOCK_NONBLOCK, 0);
	socklen_t length = sizeof(*from);

	require(fd >= 0, "socket");
	if (from->any.sa_family == AF_INET) {
		set_option(fd, IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO);
		set_option(fd, IPPROTO_IP, IP_TOS, TRAFFIC_CLASS);
		set_option(fd, SOL_SOCKET, SO_NO_CHECK, 1);
	} else {
		set_option(fd, IPPROTO_IPV6, IPV6_DONTFRAG, 1);
		set_option(fd, IPPROTO_IPV6, IPV6_TCLASS, TRAFFIC_CLASS);
		set_option(fd, IPPROTO_UDP, UDP_NO_CHECK6_TX, 1);
	}
	set_option(fd, SOL_SOCKET, SO_SNDBUFFORCE, 4 << 20);
	require(!bind(fd, &from->any, length), "bind");
	require(!getsockname(fd, &from->any, &length), "getsockname");
	return fd;
}

static int told_to_stop(uint64_t wait_ns)
{
	struct timespec wait = { wait_ns / NS_PER_S, wait_ns % NS_PER_S };
	struct pollfd input = { .fd = 0, .events = POLLIN };

	return ppoll(&input, 1, &wait, NULL) > 0;
}

int run_source(const struct stream *stream)
{
	union endpoint from[MAX_FLOWS];
	uint8_t datagram[MAX_DATAGRAM];
	uint64_t sent = 0, refused = 0, start, now, previous, due, wait = 0;
	int fds[MAX_FLOWS];

	for (uint32_t flow = 0; flow < stream->flows; flow++) {
		from[flow] = stream->source;
		fds[flow] = open_flow(&from[flow]);
	}
	previous = start = now_ns();
	while (sent < stream->count && !told_to_stop(wait)) {
		wait = 0;
		for (int burst = 0; burst < LARGEST_BURST && sent < stream->count; burst++) {
			uint32_t flow = sent % stream->flows;

			now = now_ns();
			due = start + sent * NS_PER_S / stream->rate;
			if (due > now) {
				wait = due - now > SHORTEST_NAP_NS ? due - now : SHORTEST_NAP_NS;
				break;
			}
			/* A packet that the kernel refuses keeps its number, and so counts as lost. */
			build_datagram(datagram, stream, &from[flow],
				       (struct stamp){ sent++, now, previous });
			previous = now;
			refused += sendto(fds[flow], datagram, datagram_bytes(stream), 0,
					  &stream->destination.any, sizeof(stream->destination)) < 0;
		}
	}
	printf("%" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64 "\n", sent, refused, start, previous);
	return 0;
}
