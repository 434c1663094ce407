#ifndef CPOOL__HIT_H
#define CPOOL__HIT_H
#include "api.h"
#include "atomics.h"

/* ==== Private from here on
 * ========================================================================
 *
 * The hit, inlined into its caller: a thread takes the connection that it used last with one
 * compare-and-swap, and returns it with another or, if the loan is BIASED, with none.
 *
 * Each connection has one word, which alone decides who owns it: a state, flags, and a generation
 * that advances when a loan ends. The hit expects a word without flags. So whoever needs a
 * connection's next acquire or release to do more, sets a flag in its word; the swap then fails and
 * the out-of-line code takes over. A release touches nothing after its last step, so the pool may
 * be freed at that instant. */

#include <time.h>

#ifdef __cplusplus
extern "C" {
#endif

#define CPOOL__IDLE UINT64_C(0)     /* anyone may take it */
#define CPOOL__LENT UINT64_C(1)     /* a borrower owns it */
#define CPOOL__HELD UINT64_C(2)     /* one releasing thread, or one waiter, owns it */
#define CPOOL__KEPT UINT64_C(3)     /* the pool owns it, under its lock */
#define CPOOL__STATE UINT64_C(3)    /* the mask of those four */
#define CPOOL__WATCHED UINT64_C(4)  /* its release must list it and look for waiters */
#define CPOOL__COLD UINT64_C(8)     /* no lane's hint may lead to it */
#define CPOOL__DOOMED UINT64_C(16)  /* never to be lent again */
#define CPOOL__LEAKED UINT64_C(32)  /* this loan has been reported */
#define CPOOL__TENDED UINT64_C(64)  /* in tickets only: this loan must end out of line */
#define CPOOL__BIASED UINT64_C(128) /* this loan may end by a plain store to `ended` */
#define CPOOL__GENERATION UINT64_C(256)
#define CPOOL__MARKS (CPOOL__GENERATION - 1)

#define CPOOL__COARSE_CLOCK 6 /* CLOCK_MONOTONIC_COARSE, which strict C11 hides */
#define CPOOL__UNTIMED 0      /* as a tick: the policy has no check that needs a clock */

typedef int (*cpool__clock_reader)(int clock, struct timespec *time);

/* The start of a connection's entry. All but the word is written by its owner of the moment, and
 * published by that owner's last swap of the word. */
struct cpool__latch {
    uint64_t word;
    uint64_t ended; /* the ticket of a BIASED loan that has ended; with TENDED, that is ending */
    uint64_t checkpoint; /* hits are allowed while the word is below this */
    int64_t tick;        /* and while the coarse clock reads this: the time checks passed then */
    uint32_t lent;       /* what a hit adds to the word: LENT, and perhaps BIASED */
    void *conn;
    const char *site; /* of the latest loan; relaxed, since the lease carries the order */
    int32_t thread;
};

/* The start of a lane: what one thread has in one pool. Only that thread writes it. */
struct cpool__lane_head {
    struct cpool__latch *hot;
    uint64_t acquired; /* statistics read it, relaxed */
};

/* The start of a pool. */
struct cpool__head {
    uint32_t slot; /* its place in each thread's table; out of range while it must not lend */
    bool timed;    /* hits are possible, and need the clock */
    cpool__clock_reader read_clock;
};

struct cpool__table {
    struct cpool__lane_head **lanes;
    uint32_t size;
    int32_t thread;            /* its kernel id; 0 while it has no lanes */
    struct cpool__latch *last; /* its latest ordinary loan, to which its lane already points */
};

CPOOL_API __thread struct cpool__table cpool__table;

enum cpool__ending {
    CPOOL__RELEASE,
    CPOOL__UNCHANGED,
    CPOOL__EVICT,
    CPOOL__DETACH
};

/* A NULL timeout stands for connection_timeout_ms. */
CPOOL_API cpool_status cpool__acquire_slowly(const char *site, cpool *pool,
                                             const int64_t *timeout_ms, cpool_lease *lease,
                                             cpool_error *error);
CPOOL_API cpool_status cpool__request_slowly(const char *site, cpool_loop *loop,
                                             const int64_t *timeout_ms, cpool_request *request,
                                             cpool_error *error);
CPOOL_API cpool_status cpool__end_slowly(enum cpool__ending ending, struct cpool__latch *latch,
                                         uint64_t ticket);

#define CPOOL__INLINE static inline __attribute__((always_inline, unused))
#define CPOOL__LIKELY(condition) __builtin_expect(!!(condition), 1)
#define CPOOL__UNLIKELY(condition) __builtin_expect(!!(condition), 0)

CPOOL__INLINE int64_t cpool__nanoseconds(const struct timespec *time) {
    return (int64_t)time->tv_sec * 1000000000 + time->tv_nsec;
}

CPOOL__INLINE int64_t cpool__tick(const struct cpool__head *head) {
    struct timespec time;
    head->read_clock(CPOOL__COARSE_CLOCK, &time);
    return cpool__nanoseconds(&time);
}

CPOOL__INLINE struct cpool__lane_head *cpool__lane_at(uint32_t slot) {
    return CPOOL__LIKELY(slot < cpool__table.size) ? cpool__table.lanes[slot] : NULL;
}

/* The word, without flags, that follows a loan. */
CPOOL__INLINE uint64_t cpool__idle_after(uint64_t ticket) {
    return (ticket | CPOOL__MARKS) + 1;
}

CPOOL__INLINE void cpool__write_lease(const char *site, struct cpool__lane_head *lane,
                                      struct cpool__latch *latch, uint64_t ticket,
                                      cpool_lease *lease) {
    CPOOL__STORE(&lane->acquired, lane->acquired + 1, RELAXED);
    /* Each store saved is one less for the next swap to wait for. */
    if (CPOOL__UNLIKELY(CPOOL__LOAD(&latch->site, RELAXED) != site ||
                        CPOOL__LOAD(&latch->thread, RELAXED) != cpool__table.thread)) {
        CPOOL__STORE(&latch->site, site, RELAXED);
        CPOOL__STORE(&latch->thread, cpool__table.thread, RELAXED);
    }
    if (CPOOL__UNLIKELY(!(ticket & CPOOL__BIASED)))
        cpool__table.last = latch;
    lease->conn = latch->conn;
    lease->private_latch = latch;
    lease->private_ticket = ticket;
}

CPOOL__INLINE bool cpool__hit(const char *site, const void *pool, cpool_lease *lease) {
    if (CPOOL__UNLIKELY(!pool || !lease))
        return false;
    const struct cpool__head *head = (const struct cpool__head *)pool;
    /* The clock comes first, so that nothing has to be saved across the call. If `timed` is out of
     * date, the tick matches no latch's. */
    int64_t tick = CPOOL__LOAD(&head->timed, RELAXED) ? cpool__tick(head) : CPOOL__UNTIMED;
    /* Relaxed: an acquire that starts after a pause returns is ordered after it by the caller. */
    struct cpool__lane_head *lane = cpool__lane_at(CPOOL__LOAD(&head->slot, RELAXED));
    if (CPOOL__UNLIKELY(!lane || !lane->hot))
        return false;
    struct cpool__latch *latch = lane->hot;
    /* These two pair with the last borrower's swap or store. If our swap succeeds, nobody has had a
     * loan since, so the relaxed loads below were current. */
    uint64_t word = CPOOL__LOAD(&latch->word, ACQUIRE);
    uint64_t idle = word;
    if (CPOOL__LIKELY(word == CPOOL__LOAD(&latch->ended, ACQUIRE)))
        idle = cpool__idle_after(word);
    else if (CPOOL__UNLIKELY(word & CPOOL__MARKS))
        return false;
    if (CPOOL__UNLIKELY(idle >= CPOOL__LOAD(&latch->checkpoint, RELAXED) ||
                        tick != CPOOL__LOAD(&latch->tick, RELAXED)))
        return false;
    uint64_t ticket = idle | CPOOL__LOAD(&latch->lent, RELAXED);
    if (CPOOL__UNLIKELY(!CPOOL__CAS(&latch->word, &word, ticket)))
        return false;
    cpool__write_lease(site, lane, latch, ticket, lease);
    return true;
}

CPOOL__INLINE bool cpool__swap_to_idle(struct cpool__latch *latch, uint64_t ticket) {
    return CPOOL__CAS(&latch->word, &ticket, cpool__idle_after(ticket));
}

/* Announce, look, commit: the section on biased loans has the other side. */
CPOOL__INLINE bool cpool__store_to_idle(struct cpool__latch *latch, uint64_t ticket) {
    /* Only the borrowing thread may announce, and only while its loan lasts. If `ended` has moved
     * on from this ticket, the acquire makes sure that the word has too. */
    if (CPOOL__UNLIKELY(CPOOL__LOAD(&latch->ended, ACQUIRE) == ticket ||
                        CPOOL__LOAD(&latch->word, RELAXED) != ticket ||
                        CPOOL__LOAD(&latch->thread, RELAXED) != cpool__table.thread))
        return false;
    CPOOL__STORE(&latch->ended, ticket | CPOOL__TENDED, RELEASE);
    __atomic_signal_fence(__ATOMIC_SEQ_CST); /* pairs with cpool__fence_all */
    if (CPOOL__UNLIKELY(CPOOL__LOAD(&latch->word, RELAXED) != ticket))
        return false;
    CPOOL__STORE(&latch->ended, ticket, RELEASE);
    return true;
}

CPOOL__INLINE cpool_status cpool__end(enum cpool__ending ending, cpool_lease *lease) {
    if (CPOOL__UNLIKELY(!lease))
        return CPOOL_INVALID;
    struct cpool__latch *latch = lease->private_latch;
    uint64_t ticket = lease->private_ticket;
    lease->conn = NULL;
    lease->private_latch = NULL;
    if (CPOOL__UNLIKELY(!latch))
        return CPOOL_INVALID;
    if (CPOOL__LIKELY(ending <= CPOOL__UNCHANGED &&
                      (CPOOL__LIKELY(ticket & CPOOL__BIASED)
                           ? cpool__store_to_idle(latch, ticket)
                           : latch == cpool__table.last && !(ticket & CPOOL__TENDED) &&
                                 cpool__swap_to_idle(latch, ticket))))
        return CPOOL_OK;
    return cpool__end_slowly(ending, latch, ticket);
}

CPOOL__INLINE cpool_status cpool__acquire(const char *site, cpool *pool, cpool_lease *lease,
                                          cpool_error *error) {
    if (CPOOL__LIKELY(cpool__hit(site, pool, lease)))
        return CPOOL_OK;
    return cpool__acquire_slowly(site, pool, NULL, lease, error);
}

CPOOL__INLINE cpool_status cpool__acquire_within(const char *site, cpool *pool, int64_t timeout_ms,
                                                 cpool_lease *lease, cpool_error *error) {
    if (CPOOL__LIKELY(timeout_ms >= 0 && cpool__hit(site, pool, lease)))
        return CPOOL_OK;
    return cpool__acquire_slowly(site, pool, &timeout_ms, lease, error);
}

CPOOL__INLINE cpool_status cpool__request(const char *site, const int64_t *timeout_ms,
                                          cpool_loop *loop, cpool_request *request,
                                          cpool_error *error) {
    /* A loop starts with a pointer to its pool. */
    if (CPOOL__LIKELY(loop && request && (!timeout_ms || *timeout_ms >= 0) &&
                      cpool__hit(site, *(cpool **)(void *)loop, &request->lease)))
        return request->status = CPOOL_OK;
    return cpool__request_slowly(site, loop, timeout_ms, request, error);
}

CPOOL__INLINE cpool_status cpool__request_within(const char *site, cpool_loop *loop,
                                                 int64_t timeout_ms, cpool_request *request,
                                                 cpool_error *error) {
    return cpool__request(site, &timeout_ms, loop, request, error);
}

#define CPOOL__QUOTE(text) #text
#define CPOOL__LINE(line) CPOOL__QUOTE(line)
#define CPOOL__SITE __FILE__ ":" CPOOL__LINE(__LINE__)

/* Each of these is also a real function, whose address can be taken. */
#define cpool_acquire(...) cpool__acquire(CPOOL__SITE, __VA_ARGS__)
#define cpool_acquire_within(...) cpool__acquire_within(CPOOL__SITE, __VA_ARGS__)
#define cpool_loop_acquire(...) cpool__request(CPOOL__SITE, NULL, __VA_ARGS__)
#define cpool_loop_acquire_within(...) cpool__request_within(CPOOL__SITE, __VA_ARGS__)
#define cpool_release(...) cpool__end(CPOOL__RELEASE, __VA_ARGS__)
#define cpool_release_unchanged(...) cpool__end(CPOOL__UNCHANGED, __VA_ARGS__)

#ifdef __cplusplus
}
#endif

#endif
