#ifndef CPOOL__TURNS_H
#define CPOOL__TURNS_H
#include "queue.h"
/* When a running thread may go ahead of waiters. Handing every connection to a sleeper would cost a
 * context switch a loan, so a thread that the queue has served gets a turn.
 *
 * A thread that comes straight back after each release keeps its connection for CPOOL__TURN, waking
 * nobody, and then hands over to the oldest waiter. A thread that does other work between loans
 * wakes a waiter at each release, and may take an idle connection for CPOOL__LONG_TURN. Any other
 * thread may do so only until the oldest waiter has waited for CPOOL__PATIENCE. */

#define CPOOL__TURN (500 * CPOOL__US)
#define CPOOL__LONG_TURN (2000 * CPOOL__US)
/* "Straight back" is this soon, this many times in a row. */
#define CPOOL__PROMPT_GAP (3 * CPOOL__US)
#define CPOOL__PROMPT_STREAK 8
/* How far down the queue a loop looks for a request of its own. */
#define CPOOL__OWN_REQUEST_SEARCH 256

/* Not in the lane: a release notes the time after the pool may have been freed. */
static __thread struct {
    int64_t left_at; /* when this thread last released past waiters; 0 once it is back */
    uint32_t streak;
} cpool__pace;

static bool cpool__is_prompt(void) {
    return cpool__pace.streak >= CPOOL__PROMPT_STREAK;
}

/* At an acquire that finds waiters. Returns whether the release before it was timed. */
static bool cpool__note_return(int64_t now) {
    if (!cpool__pace.left_at)
        return false;
    if (now - cpool__pace.left_at > CPOOL__PROMPT_GAP)
        cpool__pace.streak = 0;
    else if (!cpool__is_prompt())
        cpool__pace.streak++;
    cpool__pace.left_at = 0;
    return true;
}

static void cpool__begin_turn(struct cpool__lane *lane, int64_t now) {
    lane->turn_start = now;
    lane->turn_first = lane->head.acquired;
}

/* For a thread about to queue: what it kept for its turn, and cannot use, is for the waiters now.
 */
static void cpool__leave_turn(struct cpool__lane *lane) {
    if (lane->turn_start && lane->head.hot)
        CPOOL__OR(&lane->head.hot->word, CPOOL__WATCHED, SEQ_CST);
    lane->turn_start = 0;
}

static bool cpool__in_turn(const struct cpool__lane *lane, int64_t length, int64_t now) {
    return lane && lane->turn_start && now < lane->turn_start + length;
}

/* `overdue_at` is only advice, and a moment's lag is harmless. */
static bool cpool__may_overtake(const cpool *pool, const struct cpool__lane *lane, int64_t now) {
    return cpool__in_turn(lane, CPOOL__LONG_TURN, now) ||
           now < CPOOL__LOAD(&pool->overdue_at, RELAXED);
}

static bool cpool__may_keep(const struct cpool__lane *lane, int64_t now) {
    return cpool__is_prompt() && cpool__in_turn(lane, CPOOL__TURN, now);
}

/* Under the lock: the request of the calling thread's own loop that may have a connection which
 * that thread has released, or NULL. Another loop would leave it idle until woken, so its requests
 * are passed over, but only for one that came less than CPOOL__LONG_TURN after them. */
static struct cpool__waiter *cpool__own_request(cpool *pool) {
    struct cpool__waiter *waiter = pool->paused ? NULL : cpool__oldest(pool);
    int64_t latest = waiter ? waiter->since + CPOOL__LONG_TURN : 0;
    for (int left = CPOOL__OWN_REQUEST_SEARCH;
         left && waiter && waiter->loop && waiter->since < latest; left--) {
        if (waiter->loop->thread == cpool__table.thread && !waiter->loop->stalled)
            return waiter;
        waiter = cpool__waiter_of(waiter->link.next);
    }
    return NULL;
}

/* How many loans may pass before the turn's clock is read again: a few times those so far, and no
 * more than should fit. The patrol catches loans that suddenly grow long. */
static int64_t cpool__turn_stride(const struct cpool__lane *lane, int64_t now) {
    if (!cpool__may_keep(lane, now))
        return 0;
    int64_t loans = (int64_t)(lane->head.acquired - lane->turn_first);
    int64_t elapsed = now - lane->turn_start + 1;
    return cpool__min(8 * loans, loans * (CPOOL__TURN - elapsed) / elapsed);
}

#endif
