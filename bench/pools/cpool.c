/* cpool, ending each loan with cpool_release. */
#include "pools.h"
#include "../stub.h"
#include "cpool_postgres.h"

#define END_LOAN cpool_release
#include "cpool_loops.h"

cpool_policy policy_for(const struct workload *workload) {
    cpool_policy policy = cpool_policy_default();
    policy.maximum_pool_size = (uint32_t)workload->size;
    if (workload->leak_detection)
        policy.leak_detection_threshold_ms = 60000;
    if (workload->probing != PROBE_BY_DEFAULT)
        policy.alive_bypass_window_ms = workload->probing == PROBE_ALWAYS ? 0 : 1;
    return policy;
}

static void *open_with(const struct plan *plan, const cpool_policy *policy) {
    cpool_error error;
    cpool_adapter adapter = stub_adapter(&plan->workload);
    cpool_postgres_options options = {.url = plan->url};
    cpool *pool = plan->workload.postgres ? cpool_postgres_create(&options, policy, &error)
                                          : cpool_create(&adapter, policy, &error);
    if (!pool)
        errx(1, "cpool: %s", error.message);
    return pool;
}

void *open_cpool(const struct plan *plan) {
    cpool_policy policy = policy_for(&plan->workload);
    return open_with(plan, &policy);
}

static void *open_unchecked(const struct plan *plan) {
    cpool_policy policy = policy_for(&plan->workload);
    policy.max_lifetime_ms = 0;
    policy.alive_bypass_window_ms = CPOOL_FOREVER;
    return open_with(plan, &policy);
}

void close_cpool(void *pool) {
    if (cpool_destroy(pool, 10000))
        errx(1, "cpool is still busy after every loan has ended");
}

uint64_t count_cpool_loans(void *pool) {
    return cpool_get_stats(pool).acquired;
}

const struct contender default_cpool = {"cpool", open_cpool,       close_cpool,   count_cpool_loans,
                                        &loops,  .postgres = true, .shapes = true};
const struct contender unchecked_cpool = {"cpool-unchecked", open_unchecked, close_cpool,
                                          count_cpool_loans, &loops,         .postgres = true,
                                          .shapes = true};
