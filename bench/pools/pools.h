/* The pools that run in this process. */
#ifndef BENCH_POOLS_H
#define BENCH_POOLS_H
#include "../trial.h"
#include "cpool.h"

extern const struct contender default_cpool, unchecked_cpool, unchanged_cpool, no_pool, mutex_pool,
    coarse_mutex_pool, shared_ring, apr_reslist, libzdb;

/* cpool's defaults, but for what the workload changes. The other pools take their limits from it.
 */
cpool_policy policy_for(const struct workload *workload);

void *open_cpool(const struct plan *plan);
void close_cpool(void *pool);
uint64_t count_cpool_loans(void *pool);

#endif
