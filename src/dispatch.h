#ifndef CPOOL__DISPATCH_H
#define CPOOL__DISPATCH_H
#include "jobs.h"
#include "queue.h"
/* The one place that matches waiters with connections and decides what to probe or open. Whoever
 * changes the pool under the lock calls cpool__dispatch before unlocking.
 *
 * No wake-up is lost. When it returns with waiters left, each connection is either WATCHED and
 * busy, so that its release will see them; or idle, with a waiter woken for it; or in some thread's
 * turn, and then the reaper patrols.
 */

/* Stale connections probed at once, beyond one a waiter, when a probe has stayed silent. */
#define CPOOL__PARALLEL_PROBES 32

/* Waiters that may be awake at once to compete for idle connections. */
#define CPOOL__NUDGES 4

static enum cpool__condition cpool__condition_now(const cpool *pool, struct cpool__entry *entry,
                                                  int64_t now) {
    return cpool__condition(entry, cpool__word(entry), &pool->rules->terms, now, now);
}

/* Retires an entry of the caller's if it must not be lent again. */
static bool cpool__retire_if_due(cpool *pool, struct cpool__entry *entry, int64_t now) {
    enum cpool__condition condition = cpool__condition_now(pool, entry, now);
    if (cpool__word(entry) & CPOOL__DOOMED)
        cpool__retire(pool, entry, entry->reason);
    else if (condition == CPOOL__AGED)
        cpool__retire(pool, entry, CPOOL_CLOSE_LIFETIME);
    else if (condition == CPOOL__WORN)
        cpool__retire(pool, entry, CPOOL_CLOSE_USES);
    else if (cpool__has_surplus(pool))
        cpool__retire(pool, entry, CPOOL_CLOSE_SURPLUS);
    else
        return false;
    return true;
}

/* Whether the waiter can use the entry as it is, or will probe it on its own thread. */
static bool cpool__suits(const cpool *pool, const struct cpool__waiter *waiter,
                         struct cpool__entry *entry, int64_t now) {
    enum cpool__condition condition = cpool__condition_now(pool, entry, now);
    return condition == CPOOL__FRESH || (condition == CPOOL__STALE && waiter->may_probe);
}

/* Decides the fate of a clean entry of the caller's: closed, lent, probed or idle. */
static void cpool__offer(cpool *pool, struct cpool__entry *entry, int64_t now) {
    if (cpool__retire_if_due(pool, entry, now))
        return;
    struct cpool__waiter *waiter = pool->paused ? NULL : cpool__oldest(pool);
    if (!waiter)
        cpool__shelve(entry);
    else if (cpool__suits(pool, waiter, entry, now))
        cpool__grant(pool, waiter, entry, now);
    else
        cpool__rest(pool, entry);
}

/* Whether an idle entry is better left there, for `waiter` to come and get. A connection reserved
 * for a thread that has yet to be scheduled is lost to those that run, and they then queue up
 * behind it. But a waiter that has lost that race, and its patience, gets one reserved. */
static bool cpool__may_leave(cpool *pool, const struct cpool__waiter *waiter,
                             struct cpool__entry *entry, uint64_t word, int64_t now) {
    const struct cpool__waiter *oldest = cpool__oldest(pool);
    return !pool->present && !waiter->loop &&
           !(oldest->passed_over && now >= oldest->since + CPOOL__PATIENCE) &&
           (word & (CPOOL__WATCHED | CPOOL__DOOMED)) == CPOOL__WATCHED &&
           cpool__suits(pool, waiter, entry, now);
}

/* For an entry of the caller's. A waiter that has found answers still on the wire would hand every
 * such connection to a worker in turn. Once each waiter has a check under way, it relies on those.
 */
static bool cpool__awaits_enough(cpool *pool, const struct cpool__entry *entry, int64_t now) {
    const struct cpool__waiter *oldest = cpool__oldest(pool);
    if (entry->verdict != CPOOL_PENDING || !oldest->setbacks || pool->checking <= pool->pending ||
        now >= oldest->since + CPOOL__RELIANCE)
        return false;
    cpool__remind(pool, oldest->since + CPOOL__RELIANCE);
    return true;
}

/* Finds the waiters idle connections, and closes those that are more than allowed. Returns for how
 * many waiters one was left idle. */
static uint32_t cpool__serve(cpool *pool, int64_t now) {
    while (pool->resting && cpool__has_surplus(pool))
        cpool__retire(pool, cpool__seize_resting(pool), CPOOL_CLOSE_SURPLUS);
    struct cpool__search search =
        cpool__search_from(pool->rules, 0, pool->search_all || cpool__has_surplus(pool));
    struct cpool__search first_left = search;
    struct cpool__waiter *waiter = NULL; /* the next to be provided for */
    uint32_t left = 0;
    for (;;) {
        if (!left) {
            waiter = pool->paused ? NULL : cpool__oldest(pool);
            first_left = search;
        }
        bool surplus = cpool__has_surplus(pool);
        if (!waiter && !surplus)
            break;
        uint64_t word;
        struct cpool__entry *entry = cpool__search_next(pool, &search, &word);
        if (!entry) {
            pool->search_all = false;
            break;
        }
        if (!surplus && left < CPOOL__NUDGES && cpool__may_leave(pool, waiter, entry, word, now)) {
            left++;
            waiter = cpool__waiter_of(waiter->link.next);
        } else if (!cpool__seize(pool, entry, word)) {
            cpool__search_again(&search, entry);
        } else if (!surplus && cpool__awaits_enough(pool, entry, now)) {
            cpool__shelve(entry);
            break;
        } else {
            cpool__offer(pool, entry, now);
            if (left) /* the queue may have moved up, so count again */
                search = first_left;
            left = 0;
        }
    }
    waiter = cpool__waiter_of(pool->queue.first);
    for (uint32_t rank = 0; rank < left; rank++, waiter = cpool__waiter_of(waiter->link.next))
        if (waiter->state == CPOOL__QUEUED)
            cpool__notify(pool, waiter, CPOOL__NUDGED);
    return left;
}

/* Probes resting connections for this many waiters. Returns how many of them a probe or reset that
 * is under way can be trusted to serve. */
static uint32_t cpool__probe_for(cpool *pool, uint32_t callers, int64_t now) {
    if (!callers)
        return 0;
    const struct cpool__waiter *oldest = cpool__waiter_of(pool->queue.first);
    bool impatient = now >= oldest->since + CPOOL__RELIANCE;
    uint32_t wanted = callers + (impatient && pool->checking ? CPOOL__PARALLEL_PROBES : 0);
    uint32_t young = 0, newborn = 0;
    int64_t first_start = now;
    for (struct cpool__link *link = pool->checks.last; link && young < wanted;
         link = link->previous) {
        struct cpool__entry *entry = CPOOL__ITEM(link, struct cpool__entry, watch);
        if (now >= entry->started + CPOOL__RELIANCE)
            break;
        young++;
        newborn += entry->newborn;
        first_start = entry->started;
    }
    for (; young < wanted && pool->resting; young++)
        cpool__start_check(pool, cpool__seize_resting(pool), CPOOL__PROBING, now);
    /* With nothing else to try, the end of the reliance changes nothing. */
    if (young && (pool->resting || pool->places < pool->ceiling))
        cpool__remind(pool, (impatient ? first_start : cpool__min(first_start, oldest->since)) +
                                CPOOL__RELIANCE);
    return impatient ? newborn : young;
}

/* Opens connections for the callers that nothing else will serve, and for the floor. False without
 * memory. */
static bool cpool__open_for(cpool *pool, uint32_t callers, int64_t now) {
    uint32_t floor = pool->backoff.permanent && !pool->warming ? 0 : pool->policy.minimum_idle;
    if (pool->warming && !floor)
        floor = 1;
    uint32_t open = pool->open - pool->newborns_overrun;
    for (uint32_t coming = pool->opens_on_time - pool->opens_doomed;
         (coming < callers || open + coming < floor) && pool->places < pool->ceiling &&
         pool->opens_on_time < pool->policy.maximum_opening && !pool->trial;
         coming++) {
        if (now < pool->backoff.until) {
            cpool__remind(pool, pool->backoff.until);
            break;
        }
        if (!cpool__start_open(pool)) {
            cpool__remind(pool, now + CPOOL__RETRY);
            return false;
        }
    }
    return true;
}

static void cpool__run_short(cpool *pool, const char *what, int64_t now) {
    pool->shortage = what;
    cpool__refuse_all(pool, CPOOL_SYSTEM, now);
}

static void cpool__supply(cpool *pool, uint32_t callers, int64_t now) {
    if (pool->backoff.permanent && !pool->open && now < pool->backoff.until) {
        cpool__refuse_all(pool, CPOOL_CONNECT_FAILED, now);
        return;
    }
    uint32_t covered = cpool__probe_for(pool, callers, now);
    if (!cpool__open_for(pool, callers > covered ? callers - covered : 0, now) && !pool->live)
        cpool__run_short(pool, "memory for a connection", now);
}

static void cpool__dispatch(cpool *pool, int64_t now) {
    if (pool->closed) {
        cpool__refuse_all(pool, CPOOL_CLOSED, now);
    } else if (pool->has_reaper) {
        uint32_t provided = cpool__serve(pool, now);
        if (!pool->paused)
            cpool__supply(pool, pool->pending - provided, now);
    }
    if (!cpool__staff(pool, now) && pool->backlog_length)
        cpool__run_short(pool, "thread for the adapter's calls", now);
    cpool__announce(pool);
}

/* How most changes end. */
static void cpool__dispatch_and_unlock(cpool *pool, int64_t now) {
    cpool__dispatch(pool, now);
    cpool__unlock(pool);
}

#endif
