#ifndef CPOOL__ACQUIRE_H
#define CPOOL__ACQUIRE_H
#include "lend.h"
#include "reaper.h"
/* Acquiring when the hit has missed: a claim, and then the queue. */

/* The start of every slow acquire. CPOOL_QUEUED means that the caller has to queue. */
static inline cpool_status cpool__try_at_once(const char *site, cpool *pool,
                                              const int64_t *timeout_ms, bool may_block,
                                              cpool_lease *lease, struct cpool__attempt *attempt,
                                              cpool_error *error) {
    *lease = (cpool_lease){0};
    if (timeout_ms && cpool__check_timeout(*timeout_ms, error))
        return CPOOL_INVALID;
    struct cpool__lane *lane = cpool__need_lane(pool);
    if (!lane)
        return cpool_fail(error, CPOOL_SYSTEM, "no memory for this thread's first use of the pool");
    bool may_wait = may_block && (!timeout_ms || *timeout_ms);
    return cpool__lend_at_once(site, pool, lane, may_wait, lease, attempt) ? CPOOL_OK
                                                                           : CPOOL_QUEUED;
}

/* Under the lock: fills in a waiter that began at `since`, and says whether it may queue. */
static cpool_status cpool__admit_waiter(cpool *pool, struct cpool__waiter *waiter,
                                        const int64_t *timeout_ms, struct cpool__attempt attempt) {
    int64_t since = waiter->since = attempt.since ? attempt.since : cpool__now();
    waiter->setbacks = attempt.setbacks;
    waiter->deadline =
        cpool__after(since, timeout_ms ? *timeout_ms : pool->policy.connection_timeout_ms);
    waiter->dead_before = pool->dead;
    waiter->thread = cpool__table.thread;
    waiter->may_probe = pool->adapter.start_validate && !waiter->loop &&
                        waiter->deadline != since && !attempt.probed;
    cpool_status status = cpool__ensure_running(pool);
    uint32_t limit = pool->policy.maximum_pending;
    if (status || !limit || pool->pending + pool->parked < limit || waiter->deadline == since)
        return status;
    pool->counters.overloads++;
    return CPOOL_OVERLOADED;
}

/* Under the lock: the failure for a caller whose time is up. */
static cpool_status cpool__give_up(cpool *pool, const struct cpool__waiter *waiter, int64_t now) {
    if (waiter->deadline != waiter->since)
        return cpool__count_timeout(pool, waiter->since, now);
    pool->tried |= pool->opens_on_time || pool->checks.first;
    return CPOOL_WOULD_BLOCK;
}

/* Under the lock: a granted connection was of no use. True if the waiter must not try another. One
 * whose time is up still tries a few, since that takes microseconds. */
static bool cpool__suffer_setback(struct cpool__waiter *waiter, int64_t now) {
    waiter->may_probe = false;
    return ++waiter->setbacks >= 4 * CPOOL__SETBACKS && now >= waiter->deadline;
}

/* Sleeps until a queued, blocking waiter has a connection or a failure. It starts with the lock,
 * and returns with it only after a failure. */
static cpool_status cpool__wait(cpool *pool, struct cpool__waiter *waiter, int64_t now) {
    for (;;) {
        bool late = now >= waiter->deadline;
        bool present =
            waiter->state == CPOOL__NUDGED ||
            (waiter->state == CPOOL__QUEUED && (late || pool->queue.first == &waiter->link));
        pool->present = present ? waiter : NULL;
        cpool__dispatch(pool, now);
        pool->present = NULL;
        if (waiter->state != CPOOL__ENDED && late) {
            cpool__dequeue(pool, waiter);
            return cpool__give_up(pool, waiter, now);
        }
        if (waiter->state == CPOOL__NUDGED && present) {
            waiter->passed_over = true;
            CPOOL__STORE(&waiter->state, CPOOL__QUEUED, RELAXED); /* only we sleep on it */
        }
        cpool__unlock(pool);
        uint32_t state;
        /* Pairs with cpool__signal. */
        while ((state = CPOOL__LOAD(&waiter->state, ACQUIRE)) == CPOOL__QUEUED &&
               now < waiter->deadline) {
            cpool__sleep(&waiter->state, CPOOL__QUEUED, waiter->deadline);
            if (CPOOL__LOAD(&waiter->state, RELAXED) == CPOOL__QUEUED)
                now = cpool__now();
        }
        if (state == CPOOL__ENDED && waiter->outcome == CPOOL_OK)
            return CPOOL_OK;
        cpool__lock(pool);
        if (waiter->state == CPOOL__ENDED && waiter->outcome != CPOOL_OK) {
            pool->leaving--;
            cpool__announce(pool);
            return waiter->outcome;
        }
        now = cpool__now();
    }
}

static __attribute__((noinline)) cpool_status
cpool__acquire_queued(const char *site, cpool *pool, const int64_t *timeout_ms,
                      struct cpool__attempt attempt, cpool_lease *lease, cpool_error *error) {
    struct cpool__waiter waiter = {.site = site};
    cpool__leave_turn(cpool__own_lane(pool));
    cpool__lock(pool);
    cpool_status status = cpool__admit_waiter(pool, &waiter, timeout_ms, attempt);
    for (struct cpool__link *rank = NULL; status == CPOOL_OK; rank = pool->queue.first) {
        cpool__enqueue(pool, &waiter, rank);
        status = cpool__wait(pool, &waiter, cpool__now());
        if (status == CPOOL_OK) {
            if (cpool__lend_granted(pool, cpool__own_lane(pool), &waiter, lease))
                return CPOOL_OK;
            cpool__lock(pool);
            int64_t now = cpool__now();
            if (cpool__suffer_setback(&waiter, now))
                status = cpool__give_up(pool, &waiter, now);
        }
    }
    cpool__explain(pool, &waiter, status, error);
    cpool__unlock(pool);
    return status;
}

cpool_status cpool__acquire_slowly(const char *site, cpool *pool, const int64_t *timeout_ms,
                                   cpool_lease *lease, cpool_error *error) {
    if (CPOOL__UNLIKELY(!pool || !lease)) {
        if (lease)
            *lease = (cpool_lease){0};
        return cpool_fail(error, CPOOL_INVALID, "%s is NULL", pool ? "lease" : "pool");
    }
    struct cpool__attempt attempt = {0};
    cpool_status status = cpool__try_at_once(site, pool, timeout_ms, true, lease, &attempt, error);
    return status == CPOOL_QUEUED
               ? cpool__acquire_queued(site, pool, timeout_ms, attempt, lease, error)
               : status;
}

/* A call through a pointer has no site to report. */
cpool_status(cpool_acquire)(cpool *pool, cpool_lease *lease, cpool_error *error) {
    return cpool__acquire(NULL, pool, lease, error);
}

cpool_status(cpool_acquire_within)(cpool *pool, int64_t timeout_ms, cpool_lease *lease,
                                   cpool_error *error) {
    return cpool__acquire_within(NULL, pool, timeout_ms, lease, error);
}

/* A connection in the probe that completes its opening is not yet known to work. */
static bool cpool__is_warm(const cpool *pool) {
    uint32_t proven = pool->open - pool->newborns;
    return proven && proven >= pool->policy.minimum_idle;
}

cpool_status cpool_warm(cpool *pool, int64_t timeout_ms, cpool_error *error) {
    if (!pool)
        return cpool_fail(error, CPOOL_INVALID, "pool is NULL");
    if (cpool__check_timeout(timeout_ms, error))
        return CPOOL_INVALID;
    int64_t now = cpool__now();
    cpool__lock(pool);
    struct cpool__waiter self = {
        .since = now, .deadline = cpool__after(now, timeout_ms), .dead_before = pool->dead};
    cpool_status status = cpool__ensure_running(pool);
    if (status == CPOOL_OK) {
        uint32_t refusals = pool->refusals;
        pool->warming++;
        cpool__dispatch(pool, now);
        pool->onlookers++;
        while (!cpool__is_warm(pool) && pool->refusals == refusals && now < self.deadline) {
            cpool__await_change(pool, self.deadline);
            now = cpool__now();
        }
        pool->onlookers--;
        pool->warming--;
        cpool__announce(pool);
        if (pool->closed)
            status = CPOOL_CLOSED;
        else if (!cpool__is_warm(pool))
            status = pool->refusals == refusals ? cpool__give_up(pool, &self, now) : pool->refusal;
    }
    if (status != CPOOL_OK)
        cpool__explain(pool, &self, status, error);
    cpool__unlock(pool);
    return status;
}

#endif
