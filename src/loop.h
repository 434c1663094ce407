#ifndef CPOOL__LOOP_H
#define CPOOL__LOOP_H
#include "acquire.h"
/* Event loops. A request is in the pool's heap from the moment it queues until it is collected or
 * cancelled, and in exactly one list: the pool's queue, or its loop's `parked` or `ended`.
 *
 * A doorbell is rung after the lock is released, so a ring can land after its result was collected.
 * The loop therefore counts the rings that it is owed, and answers until it has had them all. */

static cpool_request *cpool__request_of(struct cpool__waiter *waiter) {
    return CPOOL__ITEM(&waiter->link, cpool_request, private_waiter.link);
}

cpool_loop *cpool_loop_open(cpool *pool, void (*wake)(void *ctx), void *wake_ctx,
                            cpool_error *error) {
    if (!pool) {
        cpool_fail(error, CPOOL_INVALID, "pool is NULL");
        return NULL;
    }
    cpool_loop *loop = cpool__allocate(sizeof *loop);
    int doorbell = loop && !wake ? cpool__doorbell_open() : -1;
    if (!loop || (!wake && doorbell < 0)) {
        cpool_fail(error, CPOOL_SYSTEM, "no %s for a loop", loop ? "descriptor" : "memory");
        cpool__free(loop);
        return NULL;
    }
    *loop = (cpool_loop){.pool = pool,
                         .wake = wake,
                         .wake_ctx = wake_ctx,
                         .doorbell = doorbell,
                         .thread = -1,
                         .patience = CPOOL__LOOP_PATIENCE};
    cpool__lock(pool);
    cpool__list_insert(&pool->loops, &loop->link, NULL);
    cpool__unlock(pool);
    return loop;
}

int cpool_loop_descriptor(const cpool_loop *loop) {
    return loop ? loop->doorbell : -1;
}

/* Under the lock: the loop's thread is here. If it had stalled, its requests regain their ranks. */
static void cpool__attend(cpool *pool, cpool_loop *loop) {
    loop->thread = cpool__table.thread ? cpool__table.thread : -1;
    if (!loop->stalled)
        return;
    loop->stalled = false;
    struct cpool__link *rank = pool->queue.first;
    for (struct cpool__link *link; (link = cpool__list_pop(&loop->parked)); rank = link->next) {
        pool->parked--;
        cpool__enqueue(pool, cpool__waiter_of(link), rank);
    }
    int64_t now = cpool__now();
    cpool__dispatch(pool, now);
    cpool__expire_requests(pool, now);
    cpool__dispatch(pool, now); /* for what was taken back from other loops */
    /* A stalled loop holds no grant that could be overdue, and so stall it again unheard. */
    CPOOL__ASSERT(!loop->stalled);
}

/* Under the lock: takes an outstanding request out of its list. */
static void cpool__unlist_request(cpool *pool, struct cpool__waiter *waiter) {
    cpool_loop *loop = waiter->loop;
    if (waiter->state == CPOOL__QUEUED) {
        cpool__dequeue(pool, waiter);
    } else if (waiter->state == CPOOL__PARKED) {
        cpool__list_remove(&loop->parked, &waiter->link);
        pool->parked--;
    } else {
        cpool__list_remove(&loop->ended, &waiter->link);
    }
}

/* Finishes a request that has ended, or lets it queue again if its connection has gone bad. It
 * starts with the lock, and returns without it. */
static cpool_status cpool__finish_request(cpool *pool, struct cpool__waiter *waiter,
                                          cpool_error *error) {
    cpool_request *request = cpool__request_of(waiter);
    while (waiter->state == CPOOL__ENDED) {
        cpool__unlist_request(pool, waiter);
        cpool__heap_remove(&pool->requests, waiter);
        if (waiter->outcome != CPOOL_OK) {
            cpool__explain(pool, waiter, waiter->outcome, error);
            cpool__unlock(pool);
            return request->status = waiter->outcome;
        }
        cpool__unlock(pool);
        struct cpool__lane *lane = cpool__need_lane(pool); /* the loop may have changed threads */
        if (lane && cpool__lend_granted(pool, lane, waiter, &request->lease))
            return request->status = CPOOL_OK;
        cpool__lock(pool);
        int64_t now = cpool__now();
        if (!lane)
            cpool__offer(pool, waiter->entry, now);
        if (!lane || !cpool__heap_add(&pool->requests, waiter)) {
            cpool__dispatch_and_unlock(pool, now);
            return request->status = cpool_fail(error, CPOOL_SYSTEM, "no memory for a request");
        }
        cpool__enqueue(pool, waiter, pool->queue.first);
        if (cpool__suffer_setback(waiter, now))
            cpool__conclude(pool, waiter, cpool__count_timeout(pool, waiter->since, now), now);
        cpool__dispatch(pool, now);
    }
    cpool__unlock(pool);
    return request->status = CPOOL_QUEUED;
}

static cpool_status cpool__queue_request(const char *site, cpool_loop *loop,
                                         const int64_t *timeout_ms, struct cpool__attempt attempt,
                                         cpool_request *request, cpool_error *error) {
    cpool *pool = loop->pool;
    if (timeout_ms && !*timeout_ms) /* it cannot wait, so the blocking path does not block */
        return cpool__acquire_queued(site, pool, timeout_ms, attempt, &request->lease, error);
    struct cpool__waiter *waiter = &request->private_waiter;
    *waiter = (struct cpool__waiter){.loop = loop, .site = site};
    cpool__lock(pool);
    cpool__attend(pool, loop);
    cpool_status status = cpool__admit_waiter(pool, waiter, timeout_ms, attempt);
    if (status == CPOOL_OK && !cpool__heap_add(&pool->requests, waiter)) {
        pool->shortage = "memory for a request";
        status = CPOOL_SYSTEM;
    }
    if (status != CPOOL_OK) {
        cpool__explain(pool, waiter, status, error);
        cpool__unlock(pool);
        return status;
    }
    cpool__enqueue(pool, waiter, NULL);
    cpool__dispatch(pool, waiter->since);
    return cpool__finish_request(pool, waiter, error);
}

cpool_status cpool__request_slowly(const char *site, cpool_loop *loop, const int64_t *timeout_ms,
                                   cpool_request *request, cpool_error *error) {
    if (!request)
        return cpool_fail(error, CPOOL_INVALID, "request is NULL");
    if (!loop) {
        request->lease = (cpool_lease){0};
        return request->status = cpool_fail(error, CPOOL_INVALID, "loop is NULL");
    }
    struct cpool__attempt attempt = {0};
    cpool_status status =
        cpool__try_at_once(site, loop->pool, timeout_ms, false, &request->lease, &attempt, error);
    if (status == CPOOL_QUEUED)
        status = cpool__queue_request(site, loop, timeout_ms, attempt, request, error);
    return request->status = status;
}

cpool_status(cpool_loop_acquire)(cpool_loop *loop, cpool_request *request, cpool_error *error) {
    return cpool__request(NULL, NULL, loop, request, error);
}

cpool_status(cpool_loop_acquire_within)(cpool_loop *loop, int64_t timeout_ms,
                                        cpool_request *request, cpool_error *error) {
    return cpool__request_within(NULL, loop, timeout_ms, request, error);
}

/* The next result; or NULL, and then the loop may be rung again. */
static cpool_request *cpool__next_result(cpool_loop *loop, cpool_error *error) {
    cpool *pool = loop->pool;
    for (;;) {
        cpool__lock(pool);
        bool punctual = !loop->stalled;
        cpool__attend(pool, loop);
        struct cpool__waiter *waiter = cpool__waiter_of(loop->ended.first);
        if (!waiter)
            break;
        if (punctual && waiter->entry && loop->patience > CPOOL__LOOP_PATIENCE &&
            waiter->alarm - cpool__now() > loop->patience / 4 * 3)
            loop->patience /= 2;
        if (cpool__finish_request(pool, waiter, error) != CPOOL_QUEUED)
            return cpool__request_of(waiter);
    }
    loop->owed += loop->rung && !loop->wake;
    loop->rung = false;
    CPOOL__STORE(&loop->news, false, RELAXED); /* only this thread reads it without the lock */
    cpool__unlock(pool);
    return NULL;
}

cpool_request *cpool_loop_collect(cpool_loop *loop, cpool_error *error) {
    if (!loop) {
        cpool_fail(error, CPOOL_INVALID, "loop is NULL");
        return NULL;
    }
    for (;;) {
        if (CPOOL__LOAD(&loop->news, SEQ_CST)) {
            cpool_request *request = cpool__next_result(loop, error);
            if (request)
                return request;
        }
        int64_t rings = loop->owed > 0 ? cpool__doorbell_answer(loop->doorbell) : 0;
        if (!rings)
            return NULL;
        loop->owed -= rings; /* one of them may be for a newer result, so look again */
    }
}

static void cpool__cancel(cpool *pool, struct cpool__waiter *waiter, int64_t now) {
    cpool__unlist_request(pool, waiter);
    cpool__heap_remove(&pool->requests, waiter);
    if (waiter->entry)
        cpool__offer(pool, waiter->entry, now);
}

cpool_status cpool_loop_cancel(cpool_loop *loop, cpool_request *request) {
    if (!loop || !request || request->status != CPOOL_QUEUED)
        return CPOOL_INVALID;
    cpool *pool = loop->pool;
    struct cpool__waiter *waiter = &request->private_waiter;
    cpool__lock(pool);
    int64_t now = cpool__now();
    bool outstanding = cpool__heap_has(&pool->requests, waiter) && waiter->loop == loop;
    if (outstanding)
        cpool__cancel(pool, waiter, now);
    cpool__dispatch_and_unlock(pool, now);
    return outstanding ? CPOOL_OK : CPOOL_INVALID;
}

void cpool_loop_close(cpool_loop *loop) {
    if (!loop)
        return;
    cpool *pool = loop->pool;
    cpool__lock(pool);
    int64_t now = cpool__now();
    CPOOL__EACH (waiter, &pool->queue, struct cpool__waiter, link)
        if (waiter->loop == loop)
            cpool__cancel(pool, waiter, now);
    CPOOL__EACH (waiter, &loop->parked, struct cpool__waiter, link)
        cpool__cancel(pool, waiter, now);
    CPOOL__EACH (waiter, &loop->ended, struct cpool__waiter, link)
        cpool__cancel(pool, waiter, now);
    cpool__list_remove(&pool->loops, &loop->link);
    cpool__dispatch_and_unlock(pool, now);

    CPOOL__OR(&loop->ringers, CPOOL__LOOP_CLOSING, RELAXED);
    /* Pairs with the last step of cpool__send. */
    for (uint32_t ringers; (ringers = CPOOL__LOAD(&loop->ringers, ACQUIRE)) != CPOOL__LOOP_CLOSING;)
        cpool__sleep(&loop->ringers, ringers, CPOOL_FOREVER);
    if (loop->doorbell >= 0)
        cpool__doorbell_close(loop->doorbell);
    cpool__free(loop);
}

#endif
