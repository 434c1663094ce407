#ifndef CPOOL__CONTROL_H
#define CPOOL__CONTROL_H
#include "dispatch.h"
#include "sweep.h"
/* Changing a running pool. Each change reaches the hit through the entries' words, or by moving the
 * pool's slot out of range, so the hit checks nothing for them. */

/* Under the lock. */
static void cpool__set_lending(cpool *pool) {
    CPOOL__STORE(&pool->head.slot, pool->paused || pool->closed ? UINT32_MAX : pool->index,
                 SEQ_CST);
}

static void cpool__condemn_all(cpool *pool, cpool_close_reason reason) {
    for (uint32_t index = 0; index < pool->entry_count; index++)
        cpool__condemn(pool, cpool__entry_at(pool, index), reason);
}

void cpool_refresh(cpool *pool) {
    if (!pool)
        return;
    cpool__lock(pool);
    cpool__condemn_all(pool, CPOOL_CLOSE_REFRESHED);
    cpool__dispatch_and_unlock(pool, cpool__now());
}

void cpool_shutdown(cpool *pool) {
    if (!pool)
        return;
    cpool__lock(pool);
    pool->closed = true;
    cpool__set_lending(pool);
    cpool__condemn_all(pool, CPOOL_CLOSE_SHUTDOWN);
    cpool__dispatch_and_unlock(pool, cpool__now());
}

static void cpool__set_paused(cpool *pool, bool paused) {
    if (!pool)
        return;
    cpool__lock(pool);
    pool->paused = paused;
    pool->search_all = true;
    cpool__set_lending(pool);
    cpool__dispatch_and_unlock(pool, cpool__now());
}

void cpool_pause(cpool *pool) {
    cpool__set_paused(pool, true);
}

void cpool_resume(cpool *pool) {
    cpool__set_paused(pool, false);
}

cpool_policy cpool_get_policy(cpool *pool) {
    if (!pool)
        return (cpool_policy){0};
    cpool__lock(pool);
    cpool_policy policy = pool->policy;
    cpool__unlock(pool);
    return policy;
}

/* Under the lock, once the new rules are out: makes every connection face them. */
static void cpool__apply_policy(cpool *pool, int64_t now) {
    for (uint32_t index = 0; index < pool->entry_count; index++) {
        struct cpool__entry *entry = cpool__entry_at(pool, index);
        if (!cpool__is_open(entry))
            continue;
        CPOOL__STORE(&entry->expires, cpool__expiry(&pool->policy, entry->born, entry->chance),
                     RELAXED);
        CPOOL__OR(&entry->latch.word, CPOOL__COLD | CPOOL__WATCHED, SEQ_CST);
        if (entry->duty == CPOOL__RESTING && cpool__seize(pool, entry, CPOOL__KEPT))
            cpool__shelve(entry);
    }
    cpool__sweep_by(pool, now);
}

cpool_status cpool_set_policy(cpool *pool, const cpool_policy *policy, cpool_error *error) {
    if (!pool)
        return cpool_fail(error, CPOOL_INVALID, "pool is NULL");
    if (cpool_policy_check(policy, error))
        return CPOOL_INVALID;
    cpool_policy effective = *policy;
    char note[256];
    cpool__lock(pool);
    int64_t now = cpool__now();
    bool adjusted = cpool_policy_adjust(&effective, pool->server_idle_limit_ms, note, sizeof note);
    bool was_untimed = pool->rules && pool->rules->terms.untimed;
    if (!cpool__replace_rules(pool, cpool__terms_of(&effective, cpool__coarse_step()), NULL)) {
        cpool__unlock(pool);
        return cpool_fail(error, CPOOL_SYSTEM, "no memory for the policy");
    }
    if (was_untimed && !pool->rules->terms.untimed)
        pool->timed_since = now;
    const struct cpool__terms *terms = &pool->rules->terms;
    CPOOL__STORE(&pool->head.timed, !terms->untimed && !terms->precise && !pool->hooked, RELAXED);
    pool->asked = *policy;
    pool->policy = effective;
    CPOOL__STORE(&pool->ceiling, effective.maximum_pool_size, SEQ_CST);
    cpool__apply_policy(pool, now);
    cpool__dispatch_and_unlock(pool, now);
    if (adjusted)
        cpool__tell(&effective, (cpool_event){.kind = CPOOL_EVENT_ADJUSTED, .message = note});
    return CPOOL_OK;
}

#endif
