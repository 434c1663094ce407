#ifndef CPOOL__SWEEP_H
#define CPOOL__SWEEP_H
#include "bias.h"
/* Housekeeping: lifetimes, idleness, pings and leaks. All under the lock.
 *
 * A release reads no clock. Instead each sweep notes every generation, and a connection counts as
 * idle from the first sweep that saw its present one: never early, and late by one period at most.
 *
 * Each sweep also flags every entry COLD, which breaks the threads' habits: their next acquire
 * searches from the lowest entry. So the traffic uses as many connections as it needs at once, and
 * not one for each thread. */

/* Sweeps for due jobs are spaced by this for each entry, to bound their share of a CPU. */
#define CPOOL__SWEEP_SPACING (2 * CPOOL__US)

static uint64_t cpool__sighting(uint64_t word) {
    uint64_t state = word & CPOOL__STATE;
    return (word & ~CPOOL__MARKS) | (state == CPOOL__LENT || state == CPOOL__HELD);
}

static bool cpool__was_busy(const struct cpool__entry *entry) {
    return entry->seen & 1;
}

/* When each job falls due for an open connection, going by the last sweep. */
struct cpool__agenda {
    int64_t expire, close, ping, leak;
};

static struct cpool__agenda cpool__agenda(const cpool *pool, const struct cpool__entry *entry) {
    const cpool_policy *policy = &pool->policy;
    struct cpool__agenda due = {entry->expires, CPOOL_FOREVER, CPOOL_FOREVER, CPOOL_FOREVER};
    if (cpool__was_busy(entry)) {
        /* A borrower stores its start time just after its swap. The second term covers that gap. */
        int64_t threshold = policy->leak_detection_threshold_ms;
        int64_t lag = pool->rules->terms.precise ? 0 : pool->rules->terms.lag / 2;
        due.leak = cpool__max(cpool__after_if_set(cpool__loan_start(pool, entry) + lag, threshold),
                              cpool__after(entry->seen_from, threshold / 2));
    } else {
        if (pool->open > policy->minimum_idle)
            due.close = cpool__after_if_set(entry->seen_from, policy->idle_timeout_ms);
        due.ping = cpool__after_if_set(cpool__max(entry->seen_from, entry->checked),
                                       policy->keepalive_time_ms);
    }
    return due;
}

static void cpool__sweep_by(cpool *pool, int64_t when) {
    pool->sweep_at = cpool__min(pool->sweep_at, when);
    cpool__remind(pool, pool->sweep_at);
}

/* For a connection back from a worker, which sweeps have passed over. */
static void cpool__schedule(cpool *pool, const struct cpool__entry *entry) {
    struct cpool__agenda due = cpool__agenda(pool, entry);
    cpool__sweep_by(pool, cpool__min(due.expire, cpool__min(due.close, due.ping)));
}

/* Starts the next ping that is due, unless one is running. */
static void cpool__ping_next(cpool *pool, int64_t now) {
    for (; !pool->ping && pool->ping_chances; pool->ping_chances--) {
        pool->ping_cursor %= pool->entry_count;
        struct cpool__entry *entry = cpool__entry_at(pool, pool->ping_cursor++);
        uint64_t word = cpool__word(entry);
        if (cpool__sighting(word) == entry->seen && cpool__agenda(pool, entry).ping <= now &&
            cpool__seize(pool, entry, word)) {
            pool->ping = entry;
            cpool__start_check(pool, entry, CPOOL__PINGING, now);
        }
    }
}

static void cpool__report_leak(cpool *pool, struct cpool__entry *entry, uint64_t word,
                               int64_t now) {
    if ((word & (CPOOL__STATE | CPOOL__LEAKED)) != CPOOL__LENT)
        return;
    if (word & CPOOL__BIASED) { /* its release could miss the flag, and report no return */
        if (!cpool__unbias(entry, word))
            return;
        word = (word | CPOOL__WATCHED) & ~CPOOL__BIASED;
    }
    cpool_event loan =
        cpool__loan_event(CPOOL_EVENT_LEAK, entry, now - cpool__loan_start(pool, entry));
    if (!CPOOL__CAS(&entry->latch.word, &word, word | CPOOL__LEAKED))
        return;
    pool->counters.leaks++;
    cpool__post(pool, loan, "possible leak: the loan from %s (thread %d) has been held for %lld ms",
                loan.site, loan.thread, (long long)loan.age_ms);
}

/* Does what is due for one open connection, and returns when it next needs a look. */
static int64_t cpool__tend(cpool *pool, struct cpool__entry *entry, uint64_t word, int64_t now) {
    struct cpool__agenda due = cpool__agenda(pool, entry);
    if (due.leak <= now)
        cpool__report_leak(pool, entry, word, now);
    if (due.expire <= now) {
        cpool__condemn(pool, entry, CPOOL_CLOSE_LIFETIME);
    } else if (due.close <= now && entry->duty <= CPOOL__RESTING) {
        if (!cpool__seize(pool, entry, word))
            return now;
        cpool__retire(pool, entry, CPOOL_CLOSE_IDLE);
    }
    if (entry->duty == CPOOL__CLOSING)
        return CPOOL_FOREVER;
    const int64_t times[] = {due.expire, due.close, due.ping, due.leak};
    int64_t next = CPOOL_FOREVER;
    for (size_t i = 0; i < sizeof times / sizeof *times; i++)
        if (times[i] > now)
            next = cpool__min(next, times[i]);
    return next;
}

static bool cpool__is_open(const struct cpool__entry *entry) {
    return entry->duty != CPOOL__VACANT && entry->duty != CPOOL__OPENING &&
           entry->duty != CPOOL__CLOSING;
}

/* Stops the periodic sweeps of a pool without traffic. Every entry is COLD, so the next loan starts
 * out of line, and loads `dormant` after its swap; this stores it and then looks at each word. */
static bool cpool__fall_dormant(cpool *pool) {
    CPOOL__STORE(&pool->dormant, true, SEQ_CST);
    for (uint32_t index = 0; index < pool->entry_count; index++) {
        struct cpool__entry *entry = cpool__entry_at(pool, index);
        if (cpool__is_open(entry) && cpool__sighting(cpool__word(entry)) != entry->seen)
            return false;
    }
    return true;
}

static void cpool__sweep(cpool *pool, int64_t now) {
    int64_t next = CPOOL_FOREVER;
    bool traffic = false;
    CPOOL__STORE(&pool->sweeps, pool->sweeps + 1, RELAXED); /* it only steers searches */
    for (uint32_t index = pool->entry_count; index--;) {
        struct cpool__entry *entry = cpool__entry_at(pool, index);
        if (!cpool__is_open(entry))
            continue;
        uint64_t word = cpool__word(entry);
        if (!(word & CPOOL__COLD))
            word = CPOOL__OR(&entry->latch.word, CPOOL__COLD, SEQ_CST) | CPOOL__COLD;
        if (cpool__sighting(word) != entry->seen) {
            entry->seen = cpool__sighting(word);
            entry->seen_from = cpool__now(); /* after the look, so never before the release */
            traffic = true;
        }
        traffic |= cpool__was_busy(entry);
        next = cpool__min(next, cpool__tend(pool, entry, word, now));
    }
    int64_t period = cpool__sweep_period(&pool->policy);
    next = cpool__max(next, now + cpool__min(period, pool->entry_count * CPOOL__SWEEP_SPACING));
    pool->dozing = !traffic && cpool__fall_dormant(pool);
    if (!pool->dozing) {
        CPOOL__STORE(&pool->dormant, false, SEQ_CST);
        next = cpool__min(next, now + period);
    }
    pool->sweep_at = next;
    pool->ping_chances = pool->entry_count;
    cpool__reclaim_rules(pool);
}

#endif
