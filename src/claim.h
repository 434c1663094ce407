#ifndef CPOOL__CLAIM_H
#define CPOOL__CLAIM_H
#include "release.h"
/* Taking a connection out of line but still without the lock. A claim tries the lane's hot entry,
 * then its ring, then the shelves, and makes the checks that the hit leaves out. */

/* A caller that can probe on its own thread stops looking for a fresh connection after these. */
#define CPOOL__STALE_SEEN 16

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

#endif
