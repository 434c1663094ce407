#ifndef CPOOL__POOL_H
#define CPOOL__POOL_H
#include "backoff.h"
#include "heap.h"
#include "hit.h"
#include "kit.h"
#include "list.h"
#include "os.h"
#include "sampling.h"
/* The pool's data, and who may write each part. */

/* Invariants are checked only where CPOOL_DEBUG is defined: a library must not abort its host. */
#ifdef CPOOL_DEBUG
#include <assert.h>
#define CPOOL__ASSERT(invariant) assert(invariant)
#else
#define CPOOL__ASSERT(invariant) ((void)0)
#endif

/* What the pool is doing with an entry. In all but CIRCULATING, its word says KEPT. */
enum cpool__duty {
    CPOOL__VACANT,      /* no connection */
    CPOOL__CIRCULATING, /* idle, lent or held: the word says which */
    CPOOL__RESTING,     /* idle for too long to be lent unprobed */
    /* Jobs for a worker: */
    CPOOL__OPENING,
    CPOOL__PROBING,
    CPOOL__PINGING,
    CPOOL__CLEANING, /* a reset, or the wait for its answer */
    CPOOL__CLOSING
};

/* The place of one connection. It lives as long as the pool, so a stale lease is safe to check. */
struct cpool__entry {
    _Alignas(64) struct cpool__latch latch;

    /* Atomic and relaxed: would-be borrowers read these between loading and swapping the word. */
    int64_t used;    /* by the owner: when the last loan began, or the peer last answered */
    int64_t expires; /* under the lock */
    uint64_t first;  /* under the lock: the generation of the connection's first loan */
    bool vouched;    /* by the owner: opened or probed for a caller, and not yet lent */

    /* The owner's. */
    bool unchanged;        /* how the last loan ended */
    bool spent;            /* this loan is its last */
    bool probe_sent;       /* by start_validate */
    cpool_verdict verdict; /* the adapter's last word on it */
    int descriptor;        /* to wait on while that is CPOOL_PENDING */
    void *state;
    uint32_t weight;     /* for how many loans this one stands in `hold`, or 0; */
    int64_t sampled;     /* and if any, when it began */
    uint64_t lap;        /* the generation at which it last began to count loans, */
    int64_t lap_start;   /* and when */
    int64_t brisk_until; /* while its hits are BIASED */

    /* Fixed. */
    cpool *pool;
    struct cpool__shelf *shelf;
    uint64_t bit;

    /* Under the lock. */
    struct cpool__link link;  /* in the backlog, or among the vacant */
    struct cpool__link watch; /* among the opens or checks, until its job ends or overruns */
    enum cpool__duty duty;
    cpool_close_reason reason; /* once doomed or closing */
    int64_t started, deadline; /* of its job */
    uint32_t round;            /* of the back-off, when it began to open */
    bool overran;
    bool trial;   /* it began to open while opening was in doubt */
    bool newborn; /* in the probe that completes its opening */
    int64_t born;
    double chance;
    uint64_t seen;     /* its generation, and whether it was lent, at the last sweep */
    int64_t seen_from; /* the first sweep that saw it so */
    int64_t checked;   /* when its last probe, ping or reset ended */

    cpool_histogram hold; /* here, so that a release writes no shared line */
};

#define CPOOL__SHELF_SIZE 64

/* 64 entries, with a bit for each. */
struct cpool__shelf {
    uint64_t listed;               /* atomic: those that may be idle */
    _Alignas(64) uint64_t resting; /* under the lock */
    /* Each is written once, before its bit is first set. */
    struct cpool__entry *entries[CPOOL__SHELF_SIZE];
};

/* What an acquire reads without the lock. Never changed, only replaced. */
struct cpool__rules {
    struct cpool__grace grace; /* these three serve its retirement, under the lock */
    struct cpool__link link;
    int graces_left;
    struct cpool__terms terms;
    uint32_t shelf_count;
    struct cpool__shelf *shelves[];
};

/* Written only by its thread. When that exits, the lane waits for another. */
struct cpool__lane {
    struct cpool__lane_head head;
    uint32_t shelf;  /* where its next search starts */
    uint32_t sweeps; /* the pool's, when that was chosen */
    struct cpool__sampler sampler;
    int64_t turn_start;      /* when the queue last served this thread; 0 once it hands over */
    uint64_t turn_first;     /* head.acquired at that time */
    struct cpool__ring ring; /* hints: what it released besides the hot one */

    /* Under the registry's lock. */
    struct cpool__lane *older; /* among all the pool's lanes; never changes */
    struct cpool__link spare;
    struct cpool__guest *guest;

    cpool__reader reader;
};

struct cpool_loop {
    /* Fixed. */
    cpool *pool;
    void (*wake)(void *ctx);
    void *wake_ctx;
    int doorbell;

    /* Atomic. */
    bool news;        /* written under the lock: collect has work to do there */
    uint32_t ringers; /* threads that are about to wake it, or doing so */

    /* Its thread's: rings that were promised and not yet answered. */
    int64_t owed;

    /* Under the lock. */
    struct cpool__link link;
    struct cpool__list ended;  /* requests to collect */
    struct cpool__list parked; /* requests out of the queue while it is stalled */
    int32_t thread;            /* the one that last used it, or -1 */
    int64_t patience;          /* how long a connection waits to be collected */
    bool rung;                 /* once since `ended` was last found empty */
    bool stalled;
};

/* Wake-ups that wait for the lock to be released. */
struct cpool__wakes {
    uint32_t count;
    struct cpool__wakeup {
        uint32_t *word; /* a futex, or */
        cpool_loop *loop;
    } items[8];
};

struct cpool {
    /* Read by every acquire, and rarely written. */
    struct cpool__head head;
    uint32_t index; /* head.slot while it lends */
    cpool_adapter adapter;
    bool hooked;                /* the adapter has work to do at acquire or release */
    struct cpool__rules *rules; /* atomic; written under the lock, as are the next two */
    uint32_t ceiling;
    uint32_t sweeps;

    /* Fixed. A worker's body is a pointer because it calls the code that starts workers. */
    void *(*worker_main)(void *pool);
    struct cpool__cpus cpus;

    /* Under the registry's lock; `lanes` is also read atomically. */
    struct cpool__lane *lanes;
    struct cpool__list spare_lanes;
    cpool__epoch epoch;

    /* Under the lock, and inherited by a forked child. */
    cpool__reader writer;
    cpool_policy asked, policy; /* before and after adjustment */
    int64_t server_idle_limit_ms;
    int64_t timed_since; /* when the terms last stopped being untimed */
    uint32_t entry_count;
    struct cpool__list loops;
    bool paused, closed;
    bool refuses; /* it was forked while it had connections of a driver that cannot bear that */
    _Alignas(64) cpool__mutex mutex;

    /* From here on, everything starts as zero, in a forked child too. */

    /* Atomic, and read by out-of-line acquires and releases. */
    _Alignas(64) uint32_t pending; /* under the lock: the length of the queue */
    uint32_t live;                 /* under the lock: connections that are opening or open */
    int64_t overdue_at;            /* under the lock: when the oldest waiter's patience ends */
    uint32_t patrol;               /* rounds that the reaper has yet to make */
    bool dormant;                  /* the reaper has stopped looking for traffic */
    uint32_t bias;                 /* enum cpool__bias, as flags */
    /* Atomic futex words. */
    _Alignas(64) uint32_t bell; /* the reaper's */
    uint32_t changes;           /* for warm and destroy */

    /* The rest is under the lock. */
    struct cpool__wakes wakes;

    struct cpool__list queue;
    struct cpool__waiter
        *present;                /* awake and dispatching: it and its elders are served outright */
    struct cpool__heap requests; /* of all loops, from queueing to collection */
    uint32_t parked;
    uint32_t leaving;     /* blocking callers that were failed and have yet to notice */
    uint32_t onlookers;   /* callers in warm or destroy */
    uint32_t warming;     /* those in warm */
    bool search_all;      /* an entry that is not WATCHED may be idle, or may not know of waiters */
    bool tried;           /* a caller with a zero timeout will be back for the next result */
    uint32_t refusals;    /* times that all waiters were failed at once, */
    cpool_status refusal; /* and the last reason */
    const char *shortage; /* what was lacking, for CPOOL_SYSTEM */

    uint32_t places; /* opening, open and closing: the ceiling limits this */
    uint32_t open, resting;
    uint32_t checking;
    uint32_t opens_on_time, opens_doomed; /* the second are among the first */
    uint32_t newborns, newborns_overrun;  /* likewise; all count as open */
    struct cpool__list vacant;
    struct cpool__list opens, checks; /* oldest first */
    struct cpool__entry *trial, *ping;
    struct cpool__backoff backoff;
    uint64_t random;

    struct cpool__list backlog, idle_workers;
    uint32_t backlog_length;
    uint32_t workers;
    uint32_t available;     /* workers that will look at the backlog before they sleep */
    uint32_t starting;      /* threads that have yet to return from the start hook */
    int64_t understaffed;   /* since when jobs have waited for a worker, or 0 */
    cpool__thread departed; /* the worker that exited last; the next to exit joins it */
    bool has_departed;

    cpool__thread reaper;
    bool has_reaper, reaping, finished;
    int64_t alarm; /* when the reaper will wake */
    int64_t sweep_at, patrol_at;
    bool dozing;           /* it set `dormant` and has not seen that cleared */
    uint32_t ping_cursor;  /* pings go round the entries, so that none is starved */
    uint32_t ping_chances; /* entries still to be looked at since the last sweep */
    struct cpool__list retired_rules;

    struct cpool__list reports;
    uint32_t report_count;
    uint64_t reports_dropped;
    bool reporting;

    int64_t counting_since;
    cpool_stats counters; /* the running totals only */
    cpool_histogram waits, open_times;
    uint64_t dead; /* connections that failed a check */
    int64_t dead_at,
        healthy_at;  /* the last check that failed; the last open or probe that did not */
    bool opens_dead; /* opening fails at the probe, not in create */
    char open_failure[256], check_failure[256];
    cpool_error holders;   /* what the last exhaustion said of them, */
    int64_t holders_until; /* and for how long that is repeated */
};

static inline struct cpool__entry *cpool__entry_of(struct cpool__latch *latch) {
    return (struct cpool__entry *)(void *)latch;
}

/* What `word` stands for: a BIASED loan that has ended still says LENT there. */
static inline uint64_t cpool__meaning(const struct cpool__entry *entry, uint64_t word) {
    const uint64_t lasting = CPOOL__WATCHED | CPOOL__COLD | CPOOL__DOOMED;
    if (CPOOL__LIKELY(!(word & CPOOL__BIASED)) ||
        CPOOL__LOAD(&entry->latch.ended, SEQ_CST) != (word & ~lasting))
        return word;
    return cpool__idle_after(word) | (word & lasting);
}

/* The entry's state, for a caller that only looks. */
static inline uint64_t cpool__state(const struct cpool__entry *entry) {
    return cpool__meaning(entry, CPOOL__LOAD(&entry->latch.word, SEQ_CST)) & CPOOL__STATE;
}

/* The entry's word, made to say what it means. */
static inline uint64_t cpool__word(struct cpool__entry *entry) {
    uint64_t word = CPOOL__LOAD(&entry->latch.word, SEQ_CST), meaning;
    while ((meaning = cpool__meaning(entry, word)) != word &&
           !CPOOL__CAS(&entry->latch.word, &word, meaning))
        continue;
    return meaning;
}

static inline bool cpool__is_idle(uint64_t word) {
    return (word & CPOOL__STATE) == CPOOL__IDLE;
}

/* For an entry's owner. Others may set flags meanwhile. Returns the new word. */
static uint64_t cpool__change_word(struct cpool__entry *entry, uint64_t clear, uint64_t set) {
    uint64_t word = cpool__word(entry);
    while (!CPOOL__CAS(&entry->latch.word, &word, (word & ~clear) | set))
        continue;
    return (word & ~clear) | set;
}

/* Loans that the connection has completed. */
static inline uint64_t cpool__uses(const struct cpool__entry *entry, uint64_t word) {
    return (word - CPOOL__LOAD(&entry->first, RELAXED)) / CPOOL__GENERATION;
}

enum cpool__condition {
    CPOOL__FRESH,
    CPOOL__STALE,
    CPOOL__AGED,
    CPOOL__WORN
};

/* Whether a connection may be lent. The true time is between `now` and `latest`. */
static inline enum cpool__condition cpool__condition(const struct cpool__entry *entry,
                                                     uint64_t word,
                                                     const struct cpool__terms *terms, int64_t now,
                                                     int64_t latest) {
    if (latest >= CPOOL__LOAD(&entry->expires, RELAXED))
        return CPOOL__AGED;
    if (terms->maximum_uses && cpool__uses(entry, word) >= terms->maximum_uses)
        return CPOOL__WORN;
    return cpool__is_recent(terms, CPOOL__LOAD(&entry->used, RELAXED),
                            CPOOL__LOAD(&entry->vouched, RELAXED), now)
               ? CPOOL__FRESH
               : CPOOL__STALE;
}

static inline bool cpool__is_lending(const cpool *pool) {
    return CPOOL__LOAD(&pool->head.slot, RELAXED) == pool->index;
}

/* Pairs with set_policy, which stores the ceiling and then flags every word. */
static inline bool cpool__has_surplus(const cpool *pool) {
    return CPOOL__LOAD(&pool->live, SEQ_CST) > CPOOL__LOAD(&pool->ceiling, SEQ_CST);
}

#endif
