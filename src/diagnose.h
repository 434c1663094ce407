#ifndef CPOOL__DIAGNOSE_H
#define CPOOL__DIAGNOSE_H
#include "events.h"
#include "queue.h"
#include "shelves.h"
/* Why a caller got no connection. All under the lock. */

#define CPOOL__HOLDERS_NAMED 3

static bool cpool__opening_fails(const cpool *pool) {
    return pool->backoff.failures &&
           (pool->places < pool->ceiling || pool->live > pool->open || pool->trial);
}

/* The cause for a caller that has waited since `since`, and now gives up. */
static cpool_status cpool__cause(const cpool *pool, int64_t since, int64_t now) {
    if (pool->paused)
        return CPOOL_EXHAUSTED;
    if (cpool__opening_fails(pool))
        return pool->opens_dead ? CPOOL_UNUSABLE : CPOOL_CONNECT_FAILED;
    if (pool->live > pool->open)
        return CPOOL_CONNECT_FAILED;
    const struct cpool__entry *oldest = CPOOL__ITEM(pool->checks.first, struct cpool__entry, watch);
    bool silent = oldest && now - oldest->started >= cpool__min(CPOOL__RELIANCE, (now - since) / 2);
    bool failing = pool->dead_at >= since && pool->dead_at >= pool->healthy_at;
    bool all_overran = pool->open && pool->checking == pool->open && !oldest;
    return silent || failing || all_overran ? CPOOL_UNUSABLE : CPOOL_EXHAUSTED;
}

static cpool_status cpool__count_timeout(cpool *pool, int64_t since, int64_t now) {
    cpool_status cause = cpool__cause(pool, since, now);
    pool->counters.timeouts++;
    pool->counters.timeouts_exhausted += cause == CPOOL_EXHAUSTED;
    pool->counters.timeouts_paused += pool->paused;
    pool->counters.timeouts_unusable += cause == CPOOL_UNUSABLE;
    pool->counters.timeouts_connect_failed += cause == CPOOL_CONNECT_FAILED;
    return cause;
}

__attribute__((format(printf, 2, 3))) static void cpool__append(cpool_error *error,
                                                                const char *format, ...) {
    size_t length = strlen(error->message);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->message + length, sizeof error->message - length, format, arguments);
    va_end(arguments);
}

static bool cpool__is_lent(const struct cpool__entry *entry) {
    return cpool__state(entry) == CPOOL__LENT;
}

static uint32_t cpool__loans_of(const cpool *pool, int32_t thread) {
    uint32_t loans = 0;
    for (uint32_t index = 0; index < pool->entry_count; index++) {
        const struct cpool__entry *entry = cpool__entry_at(pool, index);
        loans += cpool__is_lent(entry) && CPOOL__LOAD(&entry->latch.thread, RELAXED) == thread;
    }
    return loans;
}

/* `failed` is a blocking waiter that has just left the queue. */
static void cpool__name_deadlock(const cpool *pool, const struct cpool__waiter *failed,
                                 cpool_error *error) {
    uint32_t most = cpool__loans_of(pool, failed->thread), held = most, threads = 1;
    if (!held)
        return;
    CPOOL__EACH (waiter, &pool->queue, struct cpool__waiter, link) {
        uint32_t loans = waiter->loop ? 0 : cpool__loans_of(pool, waiter->thread);
        held += loans;
        threads += loans > 0;
        most = loans > most ? loans : most;
    }
    if (held == pool->open)
        cpool__append(error,
                      "; nested-acquire deadlock: every holder is waiting for another connection. "
                      "For %u thread%s needing %u each, the safe maximum_pool_size is %llu",
                      threads, threads == 1 ? "" : "s", most + 1,
                      (unsigned long long)threads * most + 1);
}

static void cpool__name_holders(const cpool *pool, int64_t now, cpool_error *error) {
    struct {
        const struct cpool__entry *entry;
        int64_t start;
    } longest[CPOOL__HOLDERS_NAMED + 1];
    uint32_t count = 0;
    for (uint32_t index = 0; index < pool->entry_count; index++) {
        const struct cpool__entry *entry = cpool__entry_at(pool, index);
        if (!cpool__is_lent(entry))
            continue;
        int64_t start = cpool__loan_start(pool, entry);
        uint32_t rank = count;
        for (; rank && longest[rank - 1].start > start; rank--)
            longest[rank] = longest[rank - 1];
        longest[rank].entry = entry;
        longest[rank].start = start;
        count += count < CPOOL__HOLDERS_NAMED;
    }
    for (uint32_t rank = 0; rank < count; rank++) {
        cpool_event loan =
            cpool__loan_event(CPOOL_EVENT_LEAK, longest[rank].entry, now - longest[rank].start);
        cpool__append(error, "%s%s (thread %d, %s%lld ms)", rank ? ", " : "; held longest by ",
                      loan.site, loan.thread, pool->rules->terms.untimed ? "at most " : "",
                      (long long)loan.age_ms);
    }
}

/* This looks at every entry, and timeouts come in crowds. So the text is repeated for nine times as
 * long as it took to make, which bounds its share of the lock's time. */
static const char *cpool__describe_holders(cpool *pool, const struct cpool__waiter *waiter,
                                           int64_t now) {
    if (now >= pool->holders_until || pool->entry_count <= CPOOL__SHELF_SIZE) {
        pool->holders.message[0] = 0;
        if (!waiter->loop && waiter->thread)
            cpool__name_deadlock(pool, waiter, &pool->holders);
        cpool__name_holders(pool, now, &pool->holders);
        pool->holders_until = now + 10 * (cpool__now() - now);
    }
    return pool->holders.message;
}

/* Fills `error` for a waiter that is out of the queue, and returns `status`. */
static cpool_status cpool__explain(cpool *pool, struct cpool__waiter *waiter, cpool_status status,
                                   cpool_error *error) {
    if (!error)
        return status;
    int64_t now = cpool__now();
    if (waiter->state != CPOOL__ENDED || waiter->outcome == CPOOL_OK)
        cpool__note_circumstances(pool, waiter);
    long long waited = (cpool__min(now, waiter->deadline) - waiter->since) / CPOOL__MS;
    cpool_fail(error, status, "pool \"%s\" ", pool->policy.name);
    if (status == CPOOL_CLOSED) {
        cpool__append(error, "is shut down");
        return status;
    }
    if (status == CPOOL_SYSTEM)
        cpool__append(error, "got no %s from the system", pool->shortage);
    else if (status == CPOOL_OVERLOADED)
        cpool__append(error, "is overloaded: maximum_pending (%u) callers already wait",
                      pool->policy.maximum_pending);
    else if (waiter->paused)
        cpool__append(error, "is paused, and lent nothing in %lld ms", waited);
    else if (status == CPOOL_WOULD_BLOCK)
        cpool__append(error, "has no connection ready");
    else if (status == CPOOL_EXHAUSTED)
        cpool__append(error, "is exhausted: every connection stayed busy for %lld ms", waited);
    else if (status == CPOOL_UNUSABLE)
        cpool__append(error, "found only dead or silent connections in %lld ms: %llu failed",
                      waited, (unsigned long long)(pool->dead - waiter->dead_before));
    else if (waiter->open_failures)
        cpool__append(error, "could not open a connection in %lld ms: %u failure%s in a row",
                      waited, waiter->open_failures, waiter->open_failures == 1 ? "" : "s");
    else
        cpool__append(error, "could not open a connection in %lld ms: opening has not finished",
                      waited);
    cpool__append(error, " (%u of %u open, %u being checked, %u opening, %u closing, %u waiting)",
                  pool->open, pool->ceiling, pool->checking, pool->live - pool->open,
                  pool->places - pool->live, pool->pending + pool->parked);
    if (status == CPOOL_EXHAUSTED && !waiter->paused) {
        cpool__append(error, "%s", cpool__describe_holders(pool, waiter, now));
    } else if (status == CPOOL_UNUSABLE && pool->dead > waiter->dead_before) {
        cpool__append(error, ": %s", pool->check_failure);
    } else if (status == CPOOL_CONNECT_FAILED ? waiter->open_failures
                                              : cpool__opening_fails(pool)) {
        cpool__append(error, ": %s", pool->open_failure);
    }
    return status;
}

static cpool_status cpool__check_timeout(int64_t timeout_ms, cpool_error *error) {
    if (timeout_ms < 0)
        return cpool_fail(error, CPOOL_INVALID, "timeout_ms is %lld; it must be at least 0",
                          (long long)timeout_ms);
    return CPOOL_OK;
}

#endif
