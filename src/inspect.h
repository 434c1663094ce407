#ifndef CPOOL__INSPECT_H
#define CPOOL__INSPECT_H
#include "claim.h"
/* The adapter's non-blocking hooks at acquire, on the caller's thread: they collect a reset's
 * answer, notice a hang-up, and probe a stale connection. What takes longer goes to a worker. */

/* How long a blocking caller itself waits for an answer on the wire, before a worker does. */
#define CPOOL__OWN_WAIT (1000 * CPOOL__US)
/* After this many connections that it could not use, a caller goes on through the queue. */
#define CPOOL__SETBACKS 2

/* What a caller did before it came to queue. */
struct cpool__attempt {
    uint32_t setbacks; /* connections that it took and could not use */
    int64_t since;     /* when it began to wait on the wire, or 0 */
    bool probed;       /* in vain; from now on the queue decides what else to probe */
};

/* For an entry that was taken and will not be lent. A sweep cannot tell a claim from a loan, and
 * may have reported a stalled one as a leak. Returns the word, which now says HELD. */
static uint64_t cpool__unclaim(cpool *pool, struct cpool__entry *entry) {
    uint64_t word = cpool__change_word(entry, CPOOL__STATE, CPOOL__HELD);
    if (!(word & CPOOL__LEAKED))
        return word;
    cpool__report_return(pool, entry);
    return cpool__change_word(entry, CPOOL__LEAKED, 0);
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
    cpool__unclaim(pool, entry);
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
            uint64_t word = cpool__unclaim(pool, spare);
            if (spare->verdict == CPOOL_PENDING) {
                cpool__ring_push(&lane->ring, spare);
                cpool__put_back(pool, spare, lane, word);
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

#endif
