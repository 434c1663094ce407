/* Pools in other languages run as child processes, which live for one case. A request is a line of
 * numbers on standard input:
 *
 *     THREADS SIZE HOLD_SPIN_US HOLD_SLEEP_US THINK_SPIN_US THINK_SLEEP_US WARM_NS TIME_NS COUNT_NS
 *
 * and its answer is a line on standard output, with the meanings of trial.h and waits.h:
 *
 *     ELAPSED_NS CPU_NS LONGEST_WAIT_NS CYCLES_OF_EACH_THREAD... WAIT_BUCKETS... */
#ifndef BENCH_PEER_H
#define BENCH_PEER_H
#include "trial.h"

struct peer;

/* Returns once the peer has run the case often enough to have compiled it. */
struct peer *peer_start(const char *folder, const struct contender *contender,
                        const struct plan *plan);
void peer_run(struct peer *peer, const struct plan *plan, struct outcome *outcome);
void peer_stop(struct peer *peer);

#endif
