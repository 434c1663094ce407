#ifndef CPOOL__STATS_H
#define CPOOL__STATS_H
#include "histogram.h"
#include "shelves.h"
/* Statistics are gathered on request from the lanes and entries, so that the hit shares no counter.
 */

/* Under the lock. */
static cpool_stats cpool__gather(const cpool *pool) {
    cpool_stats stats = pool->counters;
    stats.maximum = pool->ceiling;
    stats.paused = pool->paused;
    stats.pending = pool->pending + pool->parked;
    stats.checking = pool->checking;
    stats.opening = pool->live - pool->open;
    stats.closing = pool->places - pool->live;
    stats.total = pool->open + stats.closing;
    int64_t now = stats.checking + stats.opening + stats.closing ? cpool__now() : 0;
    for (uint32_t index = 0; index < pool->entry_count; index++) {
        const struct cpool__entry *entry = cpool__entry_at(pool, index);
        uint64_t state = cpool__state(entry);
        if (state == CPOOL__KEPT)
            stats.stuck += entry->duty >= CPOOL__OPENING && now > entry->deadline;
        else
            stats.active += state != CPOOL__IDLE;
    }
    stats.idle = pool->open - stats.checking - stats.active;
    for (size_t bucket = 0; bucket < CPOOL_BUCKETS; bucket++)
        stats.waited += CPOOL__LOAD(&pool->waits.buckets[bucket], RELAXED);
    /* Pairs with the store that adds a lane. */
    for (struct cpool__lane *lane = CPOOL__LOAD(&pool->lanes, ACQUIRE); lane; lane = lane->older)
        stats.acquired += CPOOL__LOAD(&lane->head.acquired, RELAXED);
    return stats;
}

cpool_stats cpool_get_stats(cpool *pool) {
    if (!pool)
        return (cpool_stats){0};
    cpool__lock(pool);
    cpool_stats stats = cpool__gather(pool);
    cpool__unlock(pool);
    return stats;
}

cpool_metrics cpool_get_metrics(cpool *pool) {
    cpool_metrics metrics = {0};
    if (!pool)
        return metrics;
    cpool__lock(pool);
    uint64_t waited = cpool__histogram_merge(&metrics.wait, &pool->waits);
    metrics.stats = cpool__gather(pool);
    if (metrics.stats.acquired > waited)
        metrics.wait.buckets[0] += metrics.stats.acquired - waited;
    cpool__histogram_merge(&metrics.open, &pool->open_times);
    for (uint32_t index = 0; index < pool->entry_count; index++)
        cpool__histogram_merge(&metrics.hold, &cpool__entry_at(pool, index)->hold);
    metrics.uptime_ns = cpool__now() - pool->counting_since;
    metrics.policy = pool->policy;
    cpool__unlock(pool);
    return metrics;
}

#endif
