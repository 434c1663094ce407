#ifndef CPOOL__LIFECYCLE_H
#define CPOOL__LIFECYCLE_H
#include "control.h"
#include "fork.h"
#include "worker.h"
/* Creating and destroying a pool. */

static cpool_status cpool__check_adapter(const cpool_adapter *adapter, cpool_error *error) {
    if (!adapter)
        return cpool_fail(error, CPOOL_INVALID, "adapter is NULL");
    const char *missing = !adapter->create                                  ? "create"
                          : !adapter->validate                              ? "validate"
                          : !adapter->close                                 ? "close"
                          : adapter->start_validate && !adapter->on_acquire ? "on_acquire"
                                                                            : NULL;
    return missing ? cpool_fail(error, CPOOL_INVALID, "adapter has no %s function", missing)
                   : CPOOL_OK;
}

/* When no thread can reach the pool any longer. */
static void cpool__free_pool(cpool *pool) {
    for (uint32_t index = 0; index < pool->entry_count; index++)
        cpool__free(cpool__entry_at(pool, index));
    for (uint32_t index = 0; pool->rules && index < pool->rules->shelf_count; index++)
        cpool__free(pool->rules->shelves[index]);
    cpool__free(pool->rules);
    cpool__free_retired_rules(pool);
    cpool__free(pool->requests.items);
    cpool__free(pool);
}

cpool *cpool_create(const cpool_adapter *adapter, const cpool_policy *policy, cpool_error *error) {
    cpool_policy defaults = cpool_policy_default();
    if (!policy)
        policy = &defaults;
    if (cpool__check_adapter(adapter, error) || cpool_policy_check(policy, error))
        return NULL;
    cpool *pool = cpool__watch_forks() ? cpool__allocate(sizeof *pool) : NULL;
    if (!pool) {
        cpool_fail(error, CPOOL_SYSTEM, "no memory for a pool");
        return NULL;
    }
    pool->head.read_clock = cpool__coarse_reader();
    pool->adapter = *adapter;
    pool->hooked = adapter->reset || adapter->on_release || adapter->on_acquire;
    pool->worker_main = cpool__worker_main;
    pool->mutex = (cpool__mutex)CPOOL__MUTEX_INITIALIZER;
    cpool__read_cpus(&pool->cpus);
    cpool__start_afresh(pool);
    if (cpool_set_policy(pool, policy, error) == CPOOL_OK) {
        cpool__mutex_lock(&cpool__registry.mutex);
        const char *lacking = cpool__register(pool);
        cpool__mutex_unlock(&cpool__registry.mutex);
        if (!lacking)
            return pool;
        cpool_fail(error, CPOOL_SYSTEM, "no %s for a pool", lacking);
    }
    cpool__free_pool(pool);
    return NULL;
}

/* Under the lock: nothing is out, and no thread of the pool's is in its user's code. */
static bool cpool__is_drained(const cpool *pool) {
    return !pool->places && !pool->loops.first && !pool->leaving && !pool->warming &&
           !pool->starting && !pool->reporting && !cpool__needs_reporter(pool);
}

cpool_status cpool_destroy(cpool *pool, int64_t timeout_ms) {
    if (!pool || timeout_ms < 0)
        return CPOOL_INVALID;
    int64_t deadline = cpool__after(cpool__now(), timeout_ms);
    cpool_shutdown(pool);
    cpool__lock(pool);
    pool->onlookers++;
    while (!cpool__is_drained(pool)) {
        if (cpool__now() >= deadline) {
            pool->onlookers--;
            cpool__unlock(pool);
            return CPOOL_BUSY;
        }
        cpool__await_change(pool, deadline);
    }
    pool->finished = true;
    cpool__remind(pool, INT64_MIN);
    while (pool->idle_workers.first)
        cpool__summon(pool);
    while (pool->workers)
        cpool__await_change(pool, CPOOL_FOREVER);
    cpool__unlock(pool);
    if (pool->has_reaper)
        cpool__thread_join(pool->reaper);
    if (pool->has_departed)
        cpool__thread_join(pool->departed);

    cpool__unregister(pool);
    if (pool->adapter.free_ctx) {
        int saved = errno;
        pool->adapter.free_ctx(pool->adapter.ctx);
        errno = saved;
    }
    cpool__free_pool(pool);
    return CPOOL_OK;
}

#endif
