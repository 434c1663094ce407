#ifndef CPOOL__HOOKS_H
#define CPOOL__HOOKS_H
#include "dispatch.h"
#include "failures.h"
/* Calling the adapter about a connection that the caller owns. All without the lock. */

typedef cpool_verdict (*cpool__hook)(void *ctx, void *conn, cpool_call *call);

/* Field by field: clearing the whole message would cost more than a hit. */
static inline void cpool__begin_call(cpool_call *call, const struct cpool__entry *entry,
                                     int64_t deadline) {
    call->deadline_ns = deadline;
    call->permanent = false;
    call->message[0] = 0;
    call->state = entry->state;
    call->idle_limit_ms = 0;
    call->descriptor = 0;
    call->unchanged = entry->unchanged;
    call->rolled_back = false;
}

static inline void cpool__end_call(cpool *pool, struct cpool__entry *entry,
                                   const cpool_call *call) {
    entry->state = call->state;
    if (CPOOL__UNLIKELY(call->rolled_back)) {
        cpool__lock(pool);
        cpool__post_rollback(pool, entry);
        cpool__dispatch_and_unlock(pool, cpool__now());
    }
}

/* Runs a non-blocking hook, and keeps its verdict in the entry. */
static inline void cpool__ask(cpool *pool, struct cpool__entry *entry, cpool__hook hook,
                              cpool_call *call) {
    int saved = errno;
    cpool__begin_call(call, entry, 0);
    cpool_verdict verdict = hook(pool->adapter.ctx, entry->latch.conn, call);
    errno = saved;
    bool possible = verdict == CPOOL_READY ||
                    (verdict == CPOOL_PENDING && pool->adapter.on_acquire) ||
                    (verdict == CPOOL_NEEDS_RESET && pool->adapter.reset);
    entry->verdict = possible ? verdict : CPOOL_BROKEN;
    entry->descriptor = call->descriptor;
    cpool__end_call(pool, entry, call);
}

/* Waits for a pending answer, until `deadline` at most. */
static void cpool__await_answer(cpool *pool, struct cpool__entry *entry, int64_t deadline,
                                cpool_call *call) {
    while (entry->verdict == CPOOL_PENDING && cpool__await_input(entry->descriptor, deadline))
        cpool__ask(pool, entry, pool->adapter.on_acquire, call);
}

/* Hands over a connection that cannot be lent as it is: to be closed if the verdict says so, and
 * otherwise for a worker to finish `duty`. `call` is the one that gave the verdict. */
static void cpool__set_aside(cpool *pool, struct cpool__entry *entry, enum cpool__duty duty,
                             const cpool_call *call) {
    cpool__lock(pool);
    int64_t now = cpool__now();
    if (entry->verdict == CPOOL_BROKEN) {
        /* A server that hangs up on every new connection must not be met by a tight loop. */
        entry->newborn =
            !cpool__uses(entry, cpool__word(entry)) && now - entry->born < CPOOL__VOUCHER;
        entry->overran = false;
        cpool__check_failed(pool, entry, call->message, now);
        entry->newborn = false;
        cpool__retire(pool, entry, CPOOL_CLOSE_DEAD);
    } else if (!cpool__retire_if_due(pool, entry, now)) {
        cpool__start_check(pool, entry, duty, now);
    }
    cpool__dispatch_and_unlock(pool, now);
}

#endif
