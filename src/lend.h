#ifndef CPOOL__LEND_H
#define CPOOL__LEND_H
#include "inspect.h"
/* Turning a claimed or granted entry into a loan, and recording in its latch for how long hits may
 * rely on the checks just made. */

/* How many hits may follow this loan, which it may decide must end out of line. */
static inline int64_t cpool__stride(const cpool *pool, struct cpool__entry *entry,
                                    const struct cpool__claim *claim, bool *tended) {
    struct cpool__lane *lane = claim->lane;
    entry->weight = cpool__sample_weight(&lane->sampler, lane->head.acquired, claim->now);
    if (entry->weight) {
        entry->sampled = claim->coarse ? cpool__now() : claim->now;
        *tended = true;
    }
    int64_t stride = (int64_t)(lane->sampler.due - lane->head.acquired) - 1;
    if (claim->contended) {
        int64_t turn = claim->timed_return ? cpool__turn_stride(lane, claim->now) : 0;
        *tended |= !turn;
        stride = cpool__min(stride, turn);
    }
    if (claim->terms.maximum_uses) {
        int64_t left = claim->terms.maximum_uses - (int64_t)cpool__uses(entry, claim->word) - 1;
        entry->spent = left <= 0;
        *tended |= entry->spent;
        stride = cpool__min(stride, left - 1);
    }
    return pool->hooked || claim->terms.precise || claim->outdated ? 0 : stride;
}

/* A loan that the new one displaces leaves its hint when it ends. But a biased one ends inline, so
 * that hint is left now. Relaxed loads are enough for a hint. */
static inline void cpool__make_hot(struct cpool__lane *lane, struct cpool__latch *latch) {
    struct cpool__latch *displaced = lane->head.hot;
    if (displaced && displaced != latch && CPOOL__LOAD(&displaced->word, RELAXED) & CPOOL__BIASED &&
        CPOOL__LOAD(&displaced->thread, RELAXED) == cpool__table.thread)
        cpool__ring_push(&lane->ring, displaced);
    lane->head.hot = latch;
}

static inline void cpool__lend(const char *site, cpool *pool, struct cpool__entry *entry,
                               const struct cpool__claim *claim, cpool_lease *lease) {
    struct cpool__latch *latch = &entry->latch;
    uint64_t generation = claim->word & ~CPOOL__MARKS;
    bool tended = pool->hooked || claim->word & CPOOL__WATCHED;
    int64_t stride = cpool__stride(pool, entry, claim, &tended);
    uint64_t checkpoint = 0;
    if (stride > 0) {
        /* If this wraps, it only sends the next loans out of line. */
        checkpoint = generation + (uint64_t)(stride + 1) * CPOOL__GENERATION;
        int64_t tick = claim->terms.untimed ? CPOOL__UNTIMED : claim->tick;
        CPOOL__STORE(&latch->tick, tick, RELAXED);
        bool biased = cpool__deserves_bias(pool, entry, generation, claim->now);
        CPOOL__STORE(&latch->lent, (uint32_t)(CPOOL__LENT | (biased ? CPOOL__BIASED : 0)), RELAXED);
    }
    CPOOL__STORE(&latch->checkpoint, checkpoint, RELAXED);
    CPOOL__STORE(&entry->used, cpool__max(entry->used, claim->now), RELAXED);
    CPOOL__STORE(&entry->vouched, false, RELAXED);
    if (CPOOL__UNLIKELY(CPOOL__LOAD(&pool->dormant, SEQ_CST)) &&
        CPOOL__EXCHANGE(&pool->dormant, false, SEQ_CST))
        cpool__rouse_reaper(pool);
    cpool__make_hot(claim->lane, latch);
    cpool__write_lease(site, &claim->lane->head, latch,
                       generation | CPOOL__LENT | (tended ? CPOOL__TENDED : 0), lease);
}

/* Everything that an acquire can do without queueing. */
static inline bool cpool__lend_at_once(const char *site, cpool *pool, struct cpool__lane *lane,
                                       bool may_wait, cpool_lease *lease,
                                       struct cpool__attempt *attempt) {
    struct cpool__claim claim;
    struct cpool__entry *entry = pool->adapter.on_acquire
                                     ? cpool__claim_hooked(pool, lane, may_wait, &claim, attempt)
                                     : cpool__claim(pool, lane, false, &claim);
    if (entry)
        cpool__lend(site, pool, entry, &claim, lease);
    return entry;
}

/* Lends the entry that a waiter was granted. Time has passed, so all checks are made again. False
 * if they fail: the entry has gone back, and the waiter should queue once more. */
static bool cpool__lend_granted(cpool *pool, struct cpool__lane *lane,
                                const struct cpool__waiter *waiter, cpool_lease *lease) {
    struct cpool__entry *entry = waiter->entry;
    struct cpool__claim claim = {.lane = lane, .contended = true};
    claim.word = cpool__change_word(entry, CPOOL__STATE | CPOOL__COLD, CPOOL__LENT);
    cpool__section_begin(&lane->reader);
    claim.terms = cpool__current_rules(pool)->terms;
    cpool__section_end(&lane->reader);
    claim.now = claim.latest = cpool__now();
    enum cpool__condition condition = cpool__judge(&claim, entry, claim.word);
    claim.stale = condition == CPOOL__STALE && waiter->may_probe;
    if ((condition != CPOOL__FRESH && !claim.stale) || !cpool__is_lending(pool)) {
        cpool__unclaim(pool, entry);
        cpool__lock(pool);
        int64_t now = cpool__now();
        cpool__offer(pool, entry, now);
        cpool__dispatch_and_unlock(pool, now);
        return false;
    }
    if (pool->adapter.on_acquire) {
        cpool_call call;
        cpool__ask(pool, entry, pool->adapter.on_acquire, &call);
        int64_t until =
            waiter->loop ? 0 : cpool__min(waiter->deadline, claim.now + CPOOL__OWN_WAIT);
        if (!cpool__conclude_hooks(pool, entry, claim.stale, until, &call))
            return false;
    }
    if (!waiter->loop)
        cpool__begin_turn(lane, claim.now);
    cpool__lend(waiter->site, pool, entry, &claim, lease);
    cpool__histogram_record(&pool->waits, claim.now - waiter->since, 1);
    return true;
}

#endif
