#ifndef CPOOL__RELEASE_H
#define CPOOL__RELEASE_H
#include "bias.h"
#include "histogram.h"
#include "hooks.h"
#include "turns.h"
/* Ending a loan out of line.
 *
 * One swap, from LENT to HELD, decides which of two ends wins. The winner does all its work while
 * it still owns the entry, which keeps the pool alive. To put it back it clears WATCHED, lists it,
 * looks for waiters, and swaps it to IDLE. A waiter that came later than that look finds the entry
 * listed and sets WATCHED, so the swap fails and the release looks again. */

/* A prompt thread's turn is over, and the oldest waiter's begins. Any other thread leaves the
 * connection to whoever runs first. */
static void cpool__hand_over(cpool *pool, struct cpool__entry *entry, struct cpool__lane *lane) {
    bool prompt = cpool__is_prompt();
    if (lane && prompt)
        lane->turn_start = 0;
    cpool__lock(pool);
    int64_t now = cpool__now();
    if (!cpool__retire_if_due(pool, entry, now)) {
        struct cpool__waiter *own = cpool__own_request(pool);
        if (own && cpool__suits(pool, own, entry, now))
            cpool__grant(pool, own, entry, now);
        else if (prompt)
            cpool__offer(pool, entry, now);
        else
            cpool__shelve(entry);
    }
    cpool__dispatch_and_unlock(pool, now);
    cpool__pace.left_at = cpool__now(); /* after the wake-up, which may have preempted us */
}

/* Returns a clean entry of the caller's, whose word was `word`, to circulation. */
static inline void cpool__put_back(cpool *pool, struct cpool__entry *entry,
                                   struct cpool__lane *lane, uint64_t word) {
    for (;;) {
        if (word & CPOOL__WATCHED)
            word = cpool__change_word(entry, CPOOL__WATCHED, 0);
        cpool__enlist(entry);
        if (word & CPOOL__DOOMED || cpool__has_surplus(pool))
            break;
        if (CPOOL__LOAD(&pool->pending, SEQ_CST)) {
            if (!cpool__is_prompt())
                break;
            int64_t now = cpool__now();
            if (!cpool__may_keep(lane, now))
                break;
            cpool__renew_patrol(pool);
            cpool__pace.left_at = now;
            CPOOL__STORE(&entry->latch.checkpoint, 0, RELAXED); /* the next acquire times the gap */
        }
        if (CPOOL__CAS(&entry->latch.word, &word, word & ~CPOOL__STATE))
            return;
    }
    cpool__hand_over(pool, entry, lane);
}

static void cpool__report_return(cpool *pool, const struct cpool__entry *entry) {
    cpool__lock(pool);
    int64_t now = cpool__now();
    cpool_event loan =
        cpool__loan_event(CPOOL_EVENT_LEAK_RETURNED, entry, now - cpool__loan_start(pool, entry));
    cpool__post(pool, loan, "the loan from %s (thread %d) came back after %lld ms", loan.site,
                loan.thread, (long long)loan.age_ms);
    cpool__dispatch_and_unlock(pool, now);
}

static void cpool__discard(cpool *pool, struct cpool__entry *entry, cpool_close_reason reason) {
    if (reason == CPOOL_CLOSE_DETACHED && pool->adapter.detach) {
        int saved = errno;
        cpool_call call;
        cpool__begin_call(&call, entry, 0);
        pool->adapter.detach(pool->adapter.ctx, entry->latch.conn, &call);
        errno = saved;
    }
    cpool__lock(pool);
    if (reason == CPOOL_CLOSE_DETACHED) {
        cpool__withdraw(pool);
        cpool__count_closed(pool, entry, reason);
    } else {
        if (reason == CPOOL_CLOSE_EVICTED && cpool__uses(entry, cpool__word(entry)) == 1)
            pool->backoff.suspicious = true;
        cpool__retire(pool, entry, reason);
    }
    cpool__dispatch_and_unlock(pool, cpool__now());
}

/* Starts the reset, if there is one. False if the entry has gone to the pool for it. */
static bool cpool__start_reset(cpool *pool, struct cpool__entry *entry, bool unchanged) {
    cpool_call call;
    entry->unchanged = unchanged;
    if (pool->adapter.on_release)
        cpool__ask(pool, entry, pool->adapter.on_release, &call);
    else if (pool->adapter.reset && !unchanged)
        entry->verdict = CPOOL_NEEDS_RESET;
    if (entry->verdict == CPOOL_READY)
        return true;
    if (entry->verdict == CPOOL_BROKEN) {
        cpool__discard(pool, entry, CPOOL_CLOSE_RESET_FAILED);
        return false;
    }
    /* It is not lent until the reset is answered, which then counts as a probe made now. */
    CPOOL__STORE(&entry->used, cpool__max(entry->used, cpool__tick(&pool->head)), RELAXED);
    if (entry->verdict == CPOOL_PENDING)
        return true;
    cpool__set_aside(pool, entry, CPOOL__CLEANING, &call);
    return false;
}

cpool_status cpool__end_slowly(enum cpool__ending ending, struct cpool__latch *latch,
                               uint64_t ticket) {
    struct cpool__entry *entry = cpool__entry_of(latch);
    cpool *pool = entry->pool;
    struct cpool__lane *lane = cpool__own_lane(pool);
    uint64_t word = cpool__word(entry);
    const uint64_t loan = ~CPOOL__MARKS | CPOOL__STATE;
    if (CPOOL__UNLIKELY(ticket & CPOOL__BIASED) && (word & loan) == (ticket & loan) &&
        CPOOL__LOAD(&latch->thread, RELAXED) != cpool__table.thread) {
        if (!cpool__intrude(pool, entry, word))
            return CPOOL_INVALID;
        word = cpool__word(entry);
    }
    if (ending <= CPOOL__UNCHANGED) {
        if (lane && lane->head.hot != latch)
            cpool__ring_push(&lane->ring, entry);
        if (word == ticket && cpool__swap_to_idle(latch, ticket))
            return CPOOL_OK;
    }

    uint64_t held;
    do {
        if ((word & loan) != (ticket & loan))
            return CPOOL_INVALID;
        held = cpool__idle_after(word) | (word & (CPOOL__COLD | CPOOL__DOOMED)) | CPOOL__HELD;
    } while (!CPOOL__CAS(&latch->word, &word, held));

    if (ticket & CPOOL__BIASED) /* the next loan decides afresh; see cpool__intrude */
        CPOOL__STORE(&latch->checkpoint, 0, RELAXED);
    if (entry->weight) {
        cpool__histogram_record(&entry->hold, cpool__now() - entry->sampled, entry->weight);
        entry->weight = 0;
    }
    if (word & CPOOL__LEAKED)
        cpool__report_return(pool, entry);
    if (ending > CPOOL__UNCHANGED)
        cpool__discard(pool, entry,
                       ending == CPOOL__EVICT ? CPOOL_CLOSE_EVICTED : CPOOL_CLOSE_DETACHED);
    else if (pool->hooked && !cpool__start_reset(pool, entry, ending == CPOOL__UNCHANGED))
        return CPOOL_OK;
    else if (entry->spent)
        cpool__discard(pool, entry, CPOOL_CLOSE_USES);
    else
        cpool__put_back(pool, entry, lane, held);
    return CPOOL_OK;
}

cpool_status(cpool_release)(cpool_lease *lease) {
    return cpool_release(lease);
}

cpool_status(cpool_release_unchanged)(cpool_lease *lease) {
    return cpool_release_unchanged(lease);
}

cpool_status cpool_evict(cpool_lease *lease) {
    return cpool__end(CPOOL__EVICT, lease);
}

void *cpool_detach(cpool_lease *lease) {
    void *conn = lease ? lease->conn : NULL;
    return cpool__end(CPOOL__DETACH, lease) == CPOOL_OK ? conn : NULL;
}

#endif
