// SPDX-License-Identifier: MIT
/*
 * Receives the stream and checks every byte. When the source's closing line
 * arrives on standard input, prints what was lost as one JSON object.
 */
#include "roce.h"

#include <inttypes.h>
#include <netinet/udp.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#define NAP_NS		1000000		/* reading in batches saves a wake-up for each packet */
#define LINGER_NS	100000000	/* of silence, for packets still in a shaper's queue */

struct tally {
	uint8_t *arrived;	/* by packet number */
	uint64_t *sent_ns;
	uint64_t next[MAX_FLOWS];
	uint64_t duplicated, reordered, damaged, longest_delay_ns;
};

static int open_sink(const union endpoint *address)
{
	int fd = socket(address->any.sa_family, SOCK_DGRAM | SOCK_NONBLOCK, 0);

	require(fd >= 0, "socket");
	if (address->any.sa_family == AF_INET6)
		set_option(fd, IPPROTO_UDP, UDP_NO_CHECK6_RX, 1);
	set_option(fd, SOL_SOCKET, SO_RCVBUFFORCE, 256 << 20);
	require(!bind(fd, &address->any, sizeof(*address)), "bind to the RoCEv2 port");
	return fd;
}

static void check(struct tally *tally, const struct stream *stream, const union endpoint *from,
		  const uint8_t *datagram, size_t bytes)
{
	uint8_t expected[MAX_DATAGRAM];
	struct stamp stamp;
	uint64_t *next, delay_ns;

	memcpy(&stamp, datagram + BTH_BYTES, sizeof(stamp));
	build_datagram(expected, stream, from, stamp);
	if (bytes != datagram_bytes(stream) || stamp.number >= stream->count ||
	    memcmp(datagram, expected, bytes)) {
		tally->damaged++;
		return;
	}
	delay_ns = now_ns() - stamp.sent_ns;
	if (delay_ns > tally->longest_delay_ns)
		tally->longest_delay_ns = delay_ns;
	next = &tally->next[stamp.number % stream->flows];
	if (tally->arrived[stamp.number])
		tally->duplicated++;
	else if (stamp.number < *next)
		tally->reordered++;
	else
		*next = stamp.number + 1;
	tally->arrived[stamp.number] = 1;
	tally->sent_ns[stamp.number] = stamp.sent_ns;
	if (stamp.number)
		tally->sent_ns[stamp.number - 1] = stamp.previous_sent_ns;
}

static int drain(int fd, struct tally *tally, const struct stream *stream)
{
	static uint8_t datagram[MAX_DATAGRAM + 1];
	union endpoint from;
	socklen_t length = sizeof(from);
	ssize_t bytes;
	int received = 0;

	while ((bytes = recvfrom(fd, datagram, sizeof(datagram), 0, &from.any, &length)) >= 0) {
		check(tally, stream, &from, datagram, bytes);
		received = 1;
	}
	return received;
}

/* A gap is a run of lost packets, with when the packet before it and its own last were sent. */
static void print_gaps(const struct tally *tally, uint64_t sent, uint64_t start_ns, uint64_t end_ns)
{
	const uint64_t *sent_ns = tally->sent_ns;
	const char *separator = "";

	for (uint64_t first = 0, last; first < sent; first = last + 1) {
		for (last = first; last < sent && !tally->arrived[last]; last++)
			;
		if (last == first)
			continue;
		printf("%s[%" PRIu64 ",%" PRIu64 ",%" PRIu64 ",%" PRIu64 "]", separator, first,
		       last - first, first ? sent_ns[first - 1] : start_ns,
		       last < sent ? sent_ns[last - 1] : end_ns);
		separator = ",";
	}
}

int run_sink(const struct stream *stream)
{
	struct tally tally = {
		.arrived = calloc(stream->count, 1),
		.sent_ns = calloc(stream->count, sizeof(uint64_t)),
	};
	struct pollfd input = { .fd = 0, .events = POLLIN };
	int fd = open_sink(&stream->destination);
	uint64_t sent, refused, start_ns, end_ns;

	require(tally.arrived && tally.sent_ns, "calloc");
	puts("ready");
	fflush(stdout);
	while (poll(&input, 1, NAP_NS / 1000000) <= 0)
		drain(fd, &tally, stream);
	if (scanf("%" SCNu64 "%" SCNu64 "%" SCNu64 "%" SCNu64, &sent, &refused, &start_ns,
		  &end_ns) != 4 || sent > stream->count)
		return 1;
	drain(fd, &tally, stream);
	do
		nap(LINGER_NS);
	while (drain(fd, &tally, stream));

	printf("{\"sent\":%" PRIu64 ",\"refused\":%" PRIu64 ",\"start_ns\":%" PRIu64
	       ",\"end_ns\":%" PRIu64 ",\"duplicated\":%" PRIu64 ",\"reordered\":%" PRIu64
	       ",\"damaged\":%" PRIu64 ",\"longest_delay_ns\":%" PRIu64 ",\"gaps\":[",
	       sent, refused, start_ns, end_ns, tally.duplicated, tally.reordered, tally.damaged,
	       tally.longest_delay_ns);
	print_gaps(&tally, sent, start_ns, end_ns);
	puts("]}");
	return 0;
}
