#ifndef CPOOL__CLAIM_H
#define CPOOL__CLAIM_H
#include "release.h"
/* Taking a connection out of line but still without the lock, and turning it into a loan. A claim
 * tries the lane's hot entry, then its ring, then the shelves. It makes the checks that the hit
 * leaves out, and records in the latch for how long hits may rely on them. */

/* How long a blocking caller itself waits for an answer on the wire, before a worker does. */
#define CPOOL__OWN_WAIT (1000 * CPOOL__US)
/* A caller that can probe on its own thread stops looking for a fresh connection after these. */
#define CPOOL__STALE_SEEN 16
/* After this many connections that it could not use, a caller goes on through the queue. */
#define CPOOL__SETBACKS 2

struct cpool__claim {
    struct cpool__lane *lane;
    struct cpool__terms terms;
    int64_t now, latest; /* the true time is between these */
    int64_t tick;        /* the coarse clock, read no later */
    uint64_t word;       /* of the entry, as taken */
    bool coarse;         /* `now` is a reading of the coarse clock */
    bool contended;      /* there are waiters */
    bool timed_return;   /* the gap since the thread's last release was just measured */
    bool outdated;       /* the policy changed during the claim */
    bool stale;          /* the entry needs a probe */
};

/* What a caller did before it came to queue. */
struct cpool__attempt {
    uint32_t setbacks; /* connections that it took and could not use */
    int64_t since;     /* when it began to wait on the wire, or 0 */
    bool probed;       /* in vain; from now on the queue decides what else to probe */
};

/* Takes an idle entry. The new word keeps WATCHED, which only a release may clear. */
static inline bool cpool__take(struct cpool__claim *claim, struct cpool__entry *entry,
                               uint64_t word) {
    claim->word = (word & ~CPOOL__COLD) | CPOOL__LENT;
    return CPOOL__CAS(&entry->latch.word, &word, claim->word);
}

static inline enum cpool__condition cpool__judge(const struct cpool__claim *claim,
                                                 const struct cpool__entry *entry, uint64_t word) {
    return word & CPOOL__DOOMED
               ? CPOOL__AGED
               : cpool__condition(entry, word, &claim->terms, claim->now, claim->latest);
}

static inline bool cpool__take_hinted(struct cpool__claim *claim, struct cpool__entry *entry,
                                      bool or_stale) {
    uint64_t word = cpool__word(entry);
    if (word & (CPOOL__STATE | CPOOL__COLD))
        return false;
    enum cpool__condition condition = cpool__judge(claim, entry, word);
    if ((condition != CPOOL__FRESH && (condition != CPOOL__STALE || !or_stale)) ||
        !cpool__take(claim, entry, word))
        return false;
    claim->stale = condition == CPOOL__STALE;
    return true;
}

/* A fresh entry; failing that, and if `or_stale`, the lowest stale one. */
static struct cpool__entry *cpool__take_shelved(cpool *pool, struct cpool__claim *claim,
                                                const struct cpool__rules *rules, bool or_stale) {
    struct cpool__lane *lane = claim->lane;
    uint32_t sweeps = CPOOL__LOAD(&pool->sweeps, RELAXED);
    if (lane->sweeps != sweeps) {
        lane->sweeps = sweeps;
        lane->shelf = 0;
    }
    struct cpool__search search = cpool__search_from(rules, lane->shelf, !claim->contended);
    struct cpool__entry *entry, *stale = NULL;
    uint64_t word, stale_word = 0;
    int patience = CPOOL__STALE_SEEN;
    while (patience && (entry = cpool__search_next(pool, &search, &word))) {
        enum cpool__condition condition = cpool__judge(claim, entry, word);
        if (condition == CPOOL__FRESH) {
            if (cpool__take(claim, entry, word)) {
                lane->shelf = search.shelf;
                return entry;
            }
            cpool__search_again(&search, entry);
        } else if (condition == CPOOL__STALE && or_stale && patience-- == CPOOL__STALE_SEEN) {
            stale = entry;
            stale_word = word;
        }
    }
    claim->stale = stale && cpool__take(claim, stale, stale_word);
    return claim->stale ? stale : NULL;
}

/* Takes an idle entry, if there is one and the caller need not queue behind others. */
static inline struct cpool__entry *cpool__claim(cpool *pool, struct cpool__lane *lane,
                                                bool or_stale, struct cpool__claim *claim) {
    claim->lane = lane;
    claim->stale = claim->timed_return = false;
    /* Relaxed: missing a waiter that has just come is the same as having come before it. */
    claim->contended = CPOOL__LOAD(&pool->pending, RELAXED);
    claim->tick = cpool__tick(&pool->head);
    if (claim->contended) {
        claim->now = cpool__now();
        claim->timed_return = cpool__note_return(claim->now);
        if (!cpool__may_overtake(pool, lane, claim->now))
            return NULL;
    }
    if (!cpool__is_lending(pool))
        return NULL;

    cpool__section_begin(&lane->reader);
    const struct cpool__rules *rules = cpool__current_rules(pool);
    claim->terms = rules->terms;
    claim->coarse = !claim->contended && !claim->terms.precise;
    if (!claim->contended)
        claim->now = claim->coarse ? claim->tick : cpool__now();
    claim->latest = claim->now + (claim->coarse ? claim->terms.lag : 0);
    struct cpool__entry *entry = cpool__entry_of(lane->head.hot);
    bool none_fresher = claim->contended || !claim->terms.window;
    if (!entry || !cpool__take_hinted(claim, entry, or_stale && none_fresher)) {
        while ((entry = cpool__ring_pop(&lane->ring)) && !cpool__take_hinted(claim, entry, false))
            continue;
        if (!entry)
            entry = cpool__take_shelved(pool, claim, rules, or_stale);
    }
    /* A change of policy flags each entry COLD, and our swap may just have cleared that. */
    claim->outdated = cpool__current_rules(pool) != rules;
    cpool__section_end(&lane->reader);
    return entry;
}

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
    claim->lane->head.hot = latch;
    cpool__write_lease(site, &claim->lane->head, latch,
                       generation | CPOOL__LENT | (tended ? CPOOL__TENDED : 0), lease);
}

/* Gives back an entry that was taken and not lent. */
static void cpool__unclaim(cpool *pool, struct cpool__entry *entry, struct cpool__lane *lane) {
    cpool__put_back(pool, entry, lane,
                    cpool__change_word(entry, CPOOL__WATCHED | CPOOL__LEAKED, 0));
}

/* Lets the adapter finish with a taken entry on this thread, waiting for an answer on the wire
 * until `until`. `call` is its last. False if the entry has gone to the pool instead. */
static bool cpool__conclude_hooks(cpool *pool, struct cpool__entry *entry, bool stale,
                                  int64_t until, cpool_call *call) {
    const cpool_adapter *adapter = &pool->adapter;
    cpool__await_answer(pool, entry, until, call);
    if (stale && entry->verdict == CPOOL_READY) {
        entry->probe_sent = true;
        cpool__ask(pool, entry, adapter->start_validate, call);
        if (entry->verdict == CPOOL_READY)
            cpool__ask(pool, entry, adapter->on_acquire, call);
        cpool__await_answer(pool, entry, until, call);
        entry->probe_sent = entry->verdict == CPOOL_PENDING;
    }
    if (entry->verdict == CPOOL_READY)
        return true;
    cpool__set_aside(pool, entry, stale ? CPOOL__PROBING : CPOOL__CLEANING, call);
    return false;
}

/* As cpool__claim, for an adapter with on_acquire. While one connection's answer is still on the
 * wire, a second one is tried. */
static struct cpool__entry *cpool__claim_hooked(cpool *pool, struct cpool__lane *lane,
                                                bool may_wait, struct cpool__claim *claim,
                                                struct cpool__attempt *attempt) {
    struct cpool__entry *entry;
    cpool_call call;
    while ((entry = cpool__claim(pool, lane, may_wait && pool->adapter.start_validate, claim))) {
        if (!claim->stale || entry->verdict != CPOOL_READY)
            cpool__ask(pool, entry, pool->adapter.on_acquire, &call);
        if (entry->verdict == CPOOL_READY && !claim->stale)
            return entry;
        struct cpool__claim second;
        struct cpool__entry *other = entry->verdict == CPOOL_PENDING && !claim->stale
                                         ? cpool__claim(pool, lane, false, &second)
                                         : NULL;
        if (other) {
            cpool__ask(pool, other, pool->adapter.on_acquire, &call);
            bool ready = other->verdict == CPOOL_READY;
            struct cpool__entry *spare = ready ? entry : other;
            if (spare->verdict == CPOOL_PENDING) {
                cpool__ring_push(&lane->ring, spare);
                cpool__unclaim(pool, spare, lane);
            } else {
                cpool__set_aside(pool, spare, CPOOL__CLEANING, &call);
            }
            if (ready) {
                *claim = second;
                return other;
            }
        }
        if (!attempt->since)
            attempt->since = cpool__now();
        if (cpool__conclude_hooks(pool, entry, claim->stale,
                                  may_wait ? attempt->since + CPOOL__OWN_WAIT : 0, &call))
            return entry;
        attempt->probed = claim->stale;
        if (++attempt->setbacks == CPOOL__SETBACKS || attempt->probed)
            break;
    }
    return NULL;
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
