#ifndef CPOOL__FORK_H
#define CPOOL__FORK_H
#include "hooks.h"
/* A fork happens with every lock held, so the child inherits whole structures. There only the
 * forking thread lives on, and each pool starts afresh without closing what it inherited. */

/* What a new pool and a forked one both start with. */
static void cpool__start_afresh(cpool *pool) {
    size_t start = offsetof(cpool, pending);
    memset((char *)pool + start, 0, sizeof *pool - start);
    pool->counting_since = cpool__now();
    pool->random = (uint64_t)pool->counting_since ^ (uint64_t)cpool__thread_id() << 40;
    cpool__epoch_init(&pool->epoch);
    cpool__epoch_join(&pool->epoch, &pool->writer);
}

static void cpool__forget_connections(cpool *pool) {
    for (uint32_t index = 0; pool->adapter.forget && index < pool->entry_count; index++) {
        struct cpool__entry *entry = cpool__entry_at(pool, index);
        /* Any other may be in the middle of a driver's call, or still in its borrower's hands. */
        if (entry->duty == CPOOL__RESTING || cpool__is_idle(cpool__word(entry))) {
            cpool_call call;
            cpool__begin_call(&call, entry, 0);
            pool->adapter.forget(pool->adapter.ctx, entry->latch.conn, &call);
        }
    }
}

static void cpool__reset_in_child(cpool *pool) {
    cpool__forget_connections(pool);
    pool->refuses |= pool->adapter.fork_refusal && pool->places;
    cpool__free_reports(pool);
    cpool__free_retired_rules(pool);
    cpool__free(pool->requests.items);
    cpool__start_afresh(pool);
    for (uint32_t index = pool->entry_count; index--;) {
        struct cpool__entry *entry = cpool__entry_at(pool, index);
        entry->shelf->resting = 0;
        entry->hold = (cpool_histogram){0};
        cpool__vacate(pool, entry);
    }
    for (struct cpool__lane *lane = pool->lanes; lane; lane = lane->older) {
        lane->head.acquired = 0;
        lane->sampler = (struct cpool__sampler){0};
        cpool__ring_init(&lane->ring);
        cpool__epoch_join(&pool->epoch, &lane->reader); /* its thread may have been in a section */
    }
    CPOOL__EACH (loop, &pool->loops, cpool_loop, link) {
        *loop = (cpool_loop){.pool = pool,
                             .wake = loop->wake,
                             .wake_ctx = loop->wake_ctx,
                             .doorbell = loop->wake ? -1 : cpool__doorbell_renew(loop->doorbell),
                             .link = loop->link,
                             .thread = -1,
                             .patience = loop->patience};
    }
}

static void cpool__for_each_pool(void (*visit)(cpool *)) {
    for (uint32_t index = 0; index < cpool__registry.capacity; index++)
        if (cpool__registry.pools[index])
            visit(cpool__registry.pools[index]);
}

static void cpool__before_fork(void) {
    cpool__mutex_lock(&cpool__registry.mutex);
    cpool__for_each_pool(cpool__lock);
}

static void cpool__after_fork(void) {
    cpool__for_each_pool(cpool__unlock);
    cpool__mutex_unlock(&cpool__registry.mutex);
}

static void cpool__after_fork_in_child(void) {
    int saved = errno;
    CPOOL__EACH (guest, &cpool__registry.guests, struct cpool__guest, link) {
        if (guest == &cpool__guest)
            cpool__table.thread = cpool__thread_id();
        else
            cpool__dismiss_guest(guest);
    }
    cpool__for_each_pool(cpool__reset_in_child);
    cpool__after_fork();
    errno = saved;
}

static bool cpool__watching_forks;

static void cpool__install_fork_handlers(void) {
    cpool__watching_forks =
        cpool__at_fork(cpool__before_fork, cpool__after_fork, cpool__after_fork_in_child);
}

/* Before the registry's lock is first taken, or a child could inherit it locked. False without
 * memory. */
static bool cpool__watch_forks(void) {
    cpool__once(cpool__install_fork_handlers);
    return cpool__watching_forks;
}

#endif
