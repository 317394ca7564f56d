/* SPDX-License-Identifier: MIT */
/*
 * The lab's RoCEv2 stream: RC SEND Only packets through ordinary UDP sockets.
 *
 * The ICRC covers the IPv4 ID. Linux leaves that zero in packets from an
 * unconnected socket with DF set, so both ends know it without raw sockets.
 */
#pragma once

#define _GNU_SOURCE
#include <netinet/in.h>
#include <stddef.h>
#include <stdint.h>

#define ROCE_PORT	4791
#define BTH_BYTES	12
#define ICRC_BYTES	4
#define MAX_PAYLOAD	4096
#define MAX_DATAGRAM	(BTH_BYTES + MAX_PAYLOAD + ICRC_BYTES)
#define MAX_FLOWS	256
#define NS_PER_S	1000000000ULL

union endpoint {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

struct stream {
	union endpoint source;
	union endpoint destination;
	uint64_t rate;		/* packets a second, over all flows */
	uint64_t count;
	uint32_t payload;
	uint32_t flows;
};

/* Opens every payload. The rest is a pattern that depends on the number. */
struct stamp {
	uint64_t number;
	uint64_t sent_ns;
	uint64_t previous_sent_ns;	/* so the sink learns when the last packet of a gap was sent */
};

size_t datagram_bytes(const struct stream *stream);
void build_datagram(uint8_t *datagram, const struct stream *stream, const union endpoint *from,
		    struct stamp stamp);
uint64_t now_ns(void);
void nap(uint64_t ns);
void require(int ok, const char *what);
void set_option(int fd, int level, int name, int value);
int run_source(const struct stream *stream);
int run_sink(const struct stream *stream);
