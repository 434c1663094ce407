#ifndef CPOOL__QUEUE_H
#define CPOOL__QUEUE_H
#include "lanes.h"
#include "signals.h"
/* The queue of waiters, oldest first, under the lock. A blocking caller and a loop's request are
 * the same waiter. The first sleeps on its own state and keeps its own deadline; the second is in a
 * heap, where the reaper keeps it. */

/* Until the oldest waiter has waited this long, any running thread may overtake it. */
#define CPOOL__PATIENCE (1000 * CPOOL__US)

enum cpool__waiter_state {
    CPOOL__QUEUED,
    CPOOL__NUDGED, /* queued, and woken to look for an idle connection */
    CPOOL__PARKED, /* its loop has stalled */
    CPOOL__ENDED   /* with an outcome and, if that is CPOOL_OK, a held entry */
};

static struct cpool__waiter *cpool__waiter_of(struct cpool__link *link) {
    return CPOOL__ITEM(link, struct cpool__waiter, link);
}

/* Only for a loop's request. */
static void cpool__set_alarm(cpool *pool, struct cpool__waiter *waiter, int64_t when) {
    waiter->alarm = when;
    cpool__heap_sift(&pool->requests, waiter);
    cpool__remind(pool, when);
}

/* The store to `pending` pairs with a release, which lists its entry and then loads `pending`; a
 * waiter stores it and then searches. So one of the two sees the other. */
static void cpool__queue_changed(cpool *pool, int change) {
    if (pool->queue.first)
        CPOOL__STORE(&pool->overdue_at,
                     cpool__waiter_of(pool->queue.first)->since + CPOOL__PATIENCE, RELAXED);
    CPOOL__STORE(&pool->pending, pool->pending + (uint32_t)change, SEQ_CST);
}

/* Inserts before the first waiter from `next` on that is younger; NULL is the end of the queue. */
static void cpool__enqueue(cpool *pool, struct cpool__waiter *waiter, struct cpool__link *next) {
    while (next && cpool__waiter_of(next)->since < waiter->since)
        next = next->next;
    pool->search_all |= !pool->pending;
    CPOOL__STORE(&waiter->state, CPOOL__QUEUED, RELAXED); /* its own thread, or a loop's request */
    waiter->entry = NULL;
    cpool__list_insert(&pool->queue, &waiter->link, next);
    cpool__queue_changed(pool, 1);
    if (waiter->loop)
        cpool__set_alarm(pool, waiter, waiter->deadline);
}

static void cpool__dequeue(cpool *pool, struct cpool__waiter *waiter) {
    if (pool->present == waiter)
        pool->present = NULL;
    cpool__list_remove(&pool->queue, &waiter->link);
    cpool__queue_changed(pool, -1);
}

/* Sets aside a request that is in no list, until its loop shows life. Nobody could observe its
 * deadline before then. */
static void cpool__park(cpool *pool, struct cpool__waiter *waiter, bool in_front) {
    struct cpool__list *parked = &waiter->loop->parked;
    waiter->state = CPOOL__PARKED;
    waiter->entry = NULL;
    cpool__list_insert(parked, &waiter->link, in_front ? parked->first : NULL);
    pool->parked++;
    cpool__set_alarm(pool, waiter, CPOOL_FOREVER);
}

/* The oldest waiter that could use a connection now, or NULL. */
static struct cpool__waiter *cpool__oldest(cpool *pool) {
    struct cpool__waiter *waiter;
    while ((waiter = cpool__waiter_of(pool->queue.first)) && waiter->loop &&
           waiter->loop->stalled) {
        cpool__dequeue(pool, waiter);
        cpool__park(pool, waiter, false);
    }
    return waiter;
}

/* Changes a blocking waiter's state, and wakes it unless it is the caller. */
static void cpool__notify(cpool *pool, struct cpool__waiter *waiter,
                          enum cpool__waiter_state state) {
    if (waiter->thread == cpool__table.thread || waiter->state == CPOOL__NUDGED)
        CPOOL__STORE(&waiter->state, state, RELEASE); /* as in cpool__signal */
    else
        cpool__signal(pool, &waiter->state, state);
}

/* What a failure's message must know of this moment: a loop may collect it much later. */
static void cpool__note_circumstances(const cpool *pool, struct cpool__waiter *waiter) {
    waiter->paused = pool->paused;
    waiter->open_failures = pool->backoff.failures;
}

/* Ends a queued waiter's wait. A blocking one may be gone as soon as this returns. */
static void cpool__conclude(cpool *pool, struct cpool__waiter *waiter, cpool_status outcome,
                            int64_t now) {
    cpool_loop *loop = waiter->loop;
    cpool__dequeue(pool, waiter);
    waiter->outcome = outcome;
    cpool__note_circumstances(pool, waiter);
    if (!loop) {
        pool->leaving += outcome != CPOOL_OK;
        cpool__notify(pool, waiter, CPOOL__ENDED);
        return;
    }
    waiter->state = CPOOL__ENDED;
    cpool__list_insert(&loop->ended, &waiter->link, NULL);
    cpool__set_alarm(pool, waiter, now + loop->patience);
    CPOOL__STORE(&loop->news, true, SEQ_CST); /* before the ring; pairs with collect */
    if (loop->thread != cpool__table.thread)
        cpool__ring_loop(pool, loop);
}

/* Gives an entry of the caller's to a queued waiter. */
static void cpool__grant(cpool *pool, struct cpool__waiter *waiter, struct cpool__entry *entry,
                         int64_t now) {
    entry->duty = CPOOL__CIRCULATING;
    cpool__change_word(entry, CPOOL__STATE, CPOOL__HELD);
    waiter->entry = entry;
    cpool__conclude(pool, waiter, CPOOL_OK, now);
}

/* Fails every waiter, and every caller of warm. */
static void cpool__refuse_all(cpool *pool, cpool_status reason, int64_t now) {
    while (pool->queue.first)
        cpool__conclude(pool, cpool__waiter_of(pool->queue.first), reason, now);
    pool->refusal = reason;
    pool->refusals++;
}

#endif
