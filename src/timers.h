#ifndef CPOOL__TIMERS_H
#define CPOOL__TIMERS_H
#include "diagnose.h"
#include "dispatch.h"
#include "failures.h"
/* What happens when a loop's request or an adapter call runs out of time. Under the lock. */

/* How long a granted connection waits for its loop. It doubles each time the loop is too slow, so
 * that a loop with long iterations is still served. */
#define CPOOL__LOOP_PATIENCE (10 * CPOOL__MS)
#define CPOOL__LONGEST_LOOP_PATIENCE (64 * CPOOL__LOOP_PATIENCE)
/* Alarms handled in one hold of the lock. */
#define CPOOL__ALARM_BATCH 256
/* An adapter that keeps its deadline returns just after it, with the better explanation. */
#define CPOOL__OVERRUN_MARGIN (2 * CPOOL__MS)

/* A result was not collected in time. If it is a connection, all that the loop was granted go back,
 * and their requests keep their ranks. */
static void cpool__chase_loop(cpool *pool, struct cpool__waiter *overdue, int64_t now) {
    cpool_loop *loop = overdue->loop;
    cpool__ring_loop(pool, loop);
    if (!overdue->entry) {
        cpool__set_alarm(pool, overdue, CPOOL_FOREVER);
        return;
    }
    loop->patience = cpool__min(2 * loop->patience, CPOOL__LONGEST_LOOP_PATIENCE);
    loop->stalled = true;
    for (struct cpool__link *link = loop->ended.last; link;) {
        struct cpool__waiter *waiter = cpool__waiter_of(link);
        struct cpool__entry *entry = waiter->entry;
        link = link->previous;
        if (entry) {
            cpool__list_remove(&loop->ended, &waiter->link);
            cpool__park(pool, waiter, true);
            cpool__offer(pool, entry, now);
        }
    }
}

static void cpool__expire_requests(cpool *pool, int64_t now) {
    for (int left = CPOOL__ALARM_BATCH; pool->requests.count; left--) {
        struct cpool__waiter *waiter = pool->requests.items[0];
        if (waiter->alarm > now || !left) {
            cpool__remind(pool, waiter->alarm);
            return;
        }
        if (waiter->state == CPOOL__ENDED)
            cpool__chase_loop(pool, waiter, now);
        else
            cpool__conclude(pool, waiter, cpool__count_timeout(pool, waiter->since, now), now);
    }
}

/* Has the reaper look when a running job overruns, if that would free others to start. */
static void cpool__remind_of_overrun(cpool *pool, const struct cpool__entry *entry) {
    if (entry->duty == CPOOL__OPENING || entry->duty == CPOOL__PINGING || entry->newborn)
        cpool__remind(pool, cpool__min(entry->deadline, CPOOL_FOREVER - CPOOL__OVERRUN_MARGIN) +
                                CPOOL__OVERRUN_MARGIN);
}

static void cpool__notice_overruns(cpool *pool, struct cpool__list *jobs, int64_t now) {
    CPOOL__EACH (entry, jobs, struct cpool__entry, watch) {
        if (now - CPOOL__OVERRUN_MARGIN < entry->deadline) {
            cpool__remind_of_overrun(pool, entry);
            continue;
        }
        if (entry->duty == CPOOL__OPENING)
            cpool__open_failed(pool, entry, "no answer within open_timeout_ms", false, now);
        else
            cpool__check_failed(pool, entry, "no answer within validation_timeout_ms", now);
        cpool__unwatch(pool, entry);
        entry->overran = true;
        pool->newborns_overrun += entry->newborn;
    }
}

#endif
