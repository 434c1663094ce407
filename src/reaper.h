#ifndef CPOOL__REAPER_H
#define CPOOL__REAPER_H
#include "bias.h"
#include "sweep.h"
#include "timers.h"
/* The reaper keeps time for the pool and queues jobs. It never calls the adapter, and it sleeps
 * until something is due. */

/* While threads take turns past waiters, the reaper searches this often for a connection whose
 * thread did not come back. Its search also flags every loan, so that no turn outlasts its time. */
#define CPOOL__PATROL (750 * CPOOL__US)

static void cpool__patrol(cpool *pool, int64_t now) {
    if (!CPOOL__LOAD(&pool->patrol, SEQ_CST))
        return;
    if (!pool->patrol_at) {
        pool->patrol_at = now + CPOOL__PATROL;
    } else if (now >= pool->patrol_at) {
        pool->search_all = true;
        bool last = CPOOL__ADD(&pool->patrol, UINT32_MAX, SEQ_CST) == 1;
        pool->patrol_at = last ? 0 : now + CPOOL__PATROL;
        cpool__chase_biased_loans(pool);
        if (last)
            return;
    }
    cpool__remind(pool, pool->patrol_at);
}

static void cpool__keep_house(cpool *pool, int64_t now) {
    if (pool->dozing && !CPOOL__LOAD(&pool->dormant, SEQ_CST)) {
        pool->dozing = false;
        cpool__sweep_by(pool, now + cpool__sweep_period(&pool->policy));
    }
    if (now >= pool->sweep_at)
        cpool__sweep(pool, now);
    cpool__ping_next(pool, now);
    cpool__remind(pool, pool->sweep_at);
}

static void *cpool__reaper_main(void *argument) {
    cpool *pool = argument;
    cpool__begin_thread(pool, "cpool-reaper");
    while (!pool->finished) {
        uint32_t bell = CPOOL__LOAD(&pool->bell, SEQ_CST);
        int64_t now = cpool__now();
        pool->reaping = true;
        pool->alarm = CPOOL_FOREVER;
        cpool__notice_overruns(pool, &pool->opens, now);
        cpool__notice_overruns(pool, &pool->checks, now);
        cpool__keep_house(pool, now);
        cpool__patrol(pool, now);
        cpool__expire_requests(pool, now);
        cpool__dispatch(pool, now);
        pool->reaping = false;
        cpool__sleep_unlocked(pool, &pool->bell, bell, pool->alarm);
    }
    cpool__unlock(pool);
    return NULL;
}

/* Under the lock: what a caller must pass before it may wait. Starts the reaper on first use. Until
 * its first pass the alarm is 0, which no reminder undercuts. */
static cpool_status cpool__ensure_running(cpool *pool) {
    if (pool->closed)
        return CPOOL_CLOSED;
    if (pool->has_reaper)
        return CPOOL_OK;
    if (!cpool__thread_start(&pool->reaper, cpool__reaper_main, pool, &pool->cpus)) {
        pool->shortage = "thread for the reaper";
        return CPOOL_SYSTEM;
    }
    pool->has_reaper = true;
    pool->starting++;
    return CPOOL_OK;
}

#endif
