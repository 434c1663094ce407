/* A stand-in for a connection. With a round trip, a timerfd plays the socket: one system call sends
 * a request, and the descriptor turns readable when the answer is due. */
#ifndef BENCH_STUB_H
#define BENCH_STUB_H
#include "cpool.h"
#include "workload.h"

void *stub_open(const struct workload *workload);
void stub_close(void *stub);

/* A probe or a reset: sends a request and blocks for the answer. */
bool stub_exchange(void *stub);

/* Requests sent by all stubs that have been closed. */
uint64_t stub_exchanges(void);

/* The workload must outlive the pool. */
cpool_adapter stub_adapter(const struct workload *workload);

#endif
