#ifndef CPOOL__SIGNALS_H
#define CPOOL__SIGNALS_H
#include "clock.h"
#include "pool.h"
/* The pool's lock, and how threads wake one another. A wake-up decided under the lock is sent after
 * the unlock, so that the woken thread cannot preempt the lock's holder. By then the pool may be
 * freed: a futex wake needs only the address, and a loop is not freed while it has ringers. */

#define CPOOL__LOOP_CLOSING UINT32_C(0x80000000) /* in `ringers`: close waits for the last */
#define CPOOL__PATROL_ROUNDS 2

static void cpool__send(struct cpool__wakeup wakeup) {
    cpool_loop *loop = wakeup.loop;
    if (!loop) {
        cpool__wake(wakeup.word);
        return;
    }
    if (loop->wake) {
        int saved = errno;
        loop->wake(loop->wake_ctx);
        errno = saved;
    } else {
        cpool__doorbell_ring(loop->doorbell);
    }
    uint32_t *ringers = &loop->ringers;
    /* Pairs with the load in cpool_loop_close, which then frees the loop. */
    if (CPOOL__ADD(ringers, UINT32_MAX, RELEASE) == (CPOOL__LOOP_CLOSING | 1))
        cpool__wake(ringers);
}

static void cpool__lock(cpool *pool) {
    cpool__mutex_lock(&pool->mutex);
}

static void cpool__unlock(cpool *pool) {
    struct cpool__wakes wakes = pool->wakes;
    pool->wakes.count = 0;
    cpool__mutex_unlock(&pool->mutex);
    for (uint32_t i = 0; i < wakes.count; i++)
        cpool__send(wakes.items[i]);
}

/* Under the lock: sleeps without it, as cpool__sleep does. */
static void cpool__sleep_unlocked(cpool *pool, uint32_t *word, uint32_t expected, int64_t until) {
    cpool__unlock(pool);
    cpool__sleep(word, expected, until);
    cpool__lock(pool);
}

static void cpool__defer(cpool *pool, struct cpool__wakeup wakeup) {
    if (pool->wakes.count < sizeof pool->wakes.items / sizeof *pool->wakes.items)
        pool->wakes.items[pool->wakes.count++] = wakeup;
    else
        cpool__send(wakeup);
}

/* Under the lock: changes a futex word and wakes its sleepers. The store pairs with the load of a
 * waiter, which may then leave without taking the lock. */
static void cpool__signal(cpool *pool, uint32_t *word, uint32_t value) {
    CPOOL__STORE(word, value, RELEASE);
    cpool__defer(pool, (struct cpool__wakeup){.word = word});
}

/* Under the lock: wakes a loop, unless it has been woken and has not yet collected everything. */
static void cpool__ring_loop(cpool *pool, cpool_loop *loop) {
    if (loop->rung)
        return;
    loop->rung = true;
    CPOOL__ADD(&loop->ringers, 1, RELAXED); /* close takes the lock before it looks */
    cpool__defer(pool, (struct cpool__wakeup){.loop = loop});
}

/* Under the lock: lets warm and destroy look again. */
static void cpool__announce(cpool *pool) {
    if (pool->onlookers)
        cpool__signal(pool, &pool->changes, pool->changes + 1);
}

/* Under the lock: waits for an announcement. The caller counts among the onlookers. */
static void cpool__await_change(cpool *pool, int64_t until) {
    cpool__sleep_unlocked(pool, &pool->changes, pool->changes, until);
}

/* Under the lock: has the reaper make a pass by `when`. Each pass forgets all reminders, so
 * whatever still needs one must ask again during the pass. */
static void cpool__remind(cpool *pool, int64_t when) {
    if (when >= pool->alarm)
        return;
    pool->alarm = when;
    if (!pool->reaping) {
        CPOOL__ADD(&pool->bell, 1, RELAXED); /* the lock orders the alarm */
        cpool__defer(pool, (struct cpool__wakeup){.word = &pool->bell});
    }
}

/* Without the lock. The reaper reads the bell before `patrol` and `dormant`, and those are changed
 * before the bell: it sees the change, or does not sleep. */
static void cpool__rouse_reaper(cpool *pool) {
    CPOOL__ADD(&pool->bell, 1, SEQ_CST);
    cpool__wake(&pool->bell);
}

/* Without the lock: has the reaper search for idle connections on the waiters' behalf. It stays for
 * a further round, so that steady renewals need no system call. */
static void cpool__renew_patrol(cpool *pool) {
    if (CPOOL__LOAD(&pool->patrol, SEQ_CST) != CPOOL__PATROL_ROUNDS &&
        CPOOL__EXCHANGE(&pool->patrol, CPOOL__PATROL_ROUNDS, SEQ_CST) == 0)
        cpool__rouse_reaper(pool);
}

#endif
