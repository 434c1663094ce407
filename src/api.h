#ifndef CPOOL__API_H
#define CPOOL__API_H
#include "policy.h"

#ifdef CPOOL_STATIC
#define CPOOL_API static __attribute__((unused))
#else
#define CPOOL_API extern
#endif

#ifdef __cplusplus
extern "C" {
#endif

typedef struct cpool cpool;

/* ---- Adapters --------------------------------------------------------------------------------
 * An adapter tells the pool how to open, probe and close one kind of connection. */

/* One call from the pool into the adapter. Outputs start as zero. */
typedef struct cpool_call {
    int64_t deadline_ns; /* in: give up at this CLOCK_MONOTONIC time; 0 in non-blocking hooks */
    bool permanent;      /* out, from create: retrying cannot help (such as a wrong password) */
    char message[256];   /* out: why it failed */
    void *state;         /* in and out: the adapter's pointer for this connection, NULL at create */
    int64_t idle_limit_ms; /* out, from create: the server ends sessions that idle this long */
    int descriptor;   /* out, with CPOOL_PENDING: turns readable when on_acquire can get further */
    bool unchanged;   /* in, to on_release and reset: the loan ended in cpool_release_unchanged */
    bool rolled_back; /* out: the last borrower left a transaction open; say so once */
} cpool_call;

/* What a non-blocking hook found. */
typedef enum cpool_verdict {
    CPOOL_READY = 0,   /* fit to lend */
    CPOOL_PENDING,     /* a request is on the wire; on_acquire will collect the answer */
    CPOOL_NEEDS_RESET, /* only blocking work can clean it: call reset on one of the pool's threads
                        */
    CPOOL_BROKEN       /* close it */
} cpool_verdict;

/* Hooks run concurrently for different connections, never for the same one. Unset hooks are zero.
 */
typedef struct cpool_adapter {
    void *ctx;

    /* These may block, and run on the pool's own threads with all signals blocked. The first three
     * are required. Validate and reset are never called while an answer is pending. */
    void *(*create)(void *ctx, cpool_call *call); /* the full handshake; NULL on failure */
    bool (*validate)(void *ctx, void *conn, cpool_call *call); /* would a request work now? */
    void (*close)(void *ctx, void *conn, cpool_call *call);
    bool (*reset)(void *ctx, void *conn, cpool_call *call); /* undo what a borrower left */

    /* These save a trip to another thread. They run on any thread, the borrower's included, so they
     * must never block or raise SIGPIPE.
     *   on_release      ends every loan, and decides in place of the pool whether reset is called.
     *                   It checks local state, and may send the reset without awaiting the answer.
     *   on_acquire      precedes every loan: it collects a pending answer and notices a hang-up.
     *                   While it says CPOOL_PENDING, the pool waits on call->descriptor and asks
     *                   again. Required if another hook can say CPOOL_PENDING.
     *   start_validate  sends the probe that validate would, for on_acquire to collect. */
    cpool_verdict (*on_release)(void *ctx, void *conn, cpool_call *call);
    cpool_verdict (*on_acquire)(void *ctx, void *conn, cpool_call *call);
    cpool_verdict (*start_validate)(void *ctx, void *conn, cpool_call *call);

    /* From cpool_detach, in place of close: free call->state and leave the connection open. */
    void (*detach)(void *ctx, void *conn, cpool_call *call);
    /* In a forked child, before fork returns, for each idle connection: drop its descriptor without
     * a word to the peer. Only async-signal-safe calls are allowed. */
    void (*forget)(void *ctx, void *conn, cpool_call *call);
    /* If set, a child forked while the pool had connections opens none, and gives this reason. */
    const char *fork_refusal;
    /* The last call, from a successful cpool_destroy. Not called when cpool_create fails. */
    void (*free_ctx)(void *ctx);
} cpool_adapter;

/* ---- A pool's life ---------------------------------------------------------------------------
 * Unless its comment says otherwise, any thread may call a function, and it does not block beyond
 * the pool's short internal lock. None may be called from a signal handler. */

/* Copies both arguments; a NULL policy means the defaults. Starts no thread and opens nothing: the
 * first acquire or cpool_warm does. Returns NULL on failure. */
CPOOL_API cpool *cpool_create(const cpool_adapter *adapter, const cpool_policy *policy,
                              cpool_error *error);

/* Blocks until max(1, minimum_idle) connections are open. Fails as acquire does. */
CPOOL_API cpool_status cpool_warm(cpool *pool, int64_t timeout_ms, cpool_error *error);

/* Waiters and later callers get CPOOL_CLOSED. Idle connections close now, lent ones on return.
 * Waits for neither, so an adapter or observer may call it. */
CPOOL_API void cpool_shutdown(cpool *pool);

/* Shuts down and blocks until everything is closed. CPOOL_OK: the pool's memory and threads are
 * gone. CPOOL_BUSY: leases, loops or adapter calls are still out; nothing is freed, so call again.
 * Only the ending of a loan, cpool_loop_close and thread exits may overlap this call. */
CPOOL_API cpool_status cpool_destroy(cpool *pool, int64_t timeout_ms);

/* ---- Loans ----------------------------------------------------------------------------------- */

/* A plain value. It may be copied, and ended from any thread, once. */
typedef struct cpool_lease {
    void *conn; /* what the adapter's create returned */
    struct cpool__latch *private_latch;
    uint64_t private_ticket;
} cpool_lease;

/* Blocks for at most connection_timeout_ms. On failure the lease is zeroed. */
CPOOL_API cpool_status cpool_acquire(cpool *pool, cpool_lease *lease, cpool_error *error);

/* Blocks for at most `timeout_ms`. With 0 it never waits, but starts the open or probe whose result
 * a later try will get. */
CPOOL_API cpool_status cpool_acquire_within(cpool *pool, int64_t timeout_ms, cpool_lease *lease,
                                            cpool_error *error);

/* Each of these ends a loan, sets lease->conn to NULL and never waits for the network. A loan that
 * has already ended, through any copy of its lease, gives CPOOL_INVALID and changes nothing. */
CPOOL_API cpool_status cpool_release(cpool_lease *lease); /* reset it for the next borrower */
CPOOL_API cpool_status cpool_release_unchanged(cpool_lease *lease); /* left as found: no reset */
CPOOL_API cpool_status cpool_evict(cpool_lease *lease);             /* broken: close it */

/* Ends a loan by taking the connection out of the pool for good: the caller must close it, and its
 * place is free at once. Returns the connection, or NULL if the loan has already ended. */
CPOOL_API void *cpool_detach(cpool_lease *lease);

/* ---- Event loops -----------------------------------------------------------------------------
 * A loop shares the queue, deadlines and failure causes of blocking callers, and never waits. One
 * thread at a time uses a loop and its requests. Before each sleep, that thread calls
 * cpool_loop_collect until it returns NULL: a result that it caused itself, by a release for
 * instance, comes without a wake-up. */

typedef struct cpool_loop cpool_loop;

struct cpool__link {
    struct cpool__link *next, *previous;
};

/* One acquire, in the caller's memory. It needs no initialising. From CPOOL_QUEUED until it is
 * collected or cancelled, it must not be moved, freed or used again. */
typedef struct cpool_request {
    void *user;          /* the caller's own; the pool never touches it */
    cpool_status status; /* the result */
    cpool_lease lease;   /* valid if the result is CPOOL_OK */
    struct cpool__waiter {
        struct cpool__link link;
        cpool_loop *loop;
        struct cpool__entry *entry;
        const char *site;
        int64_t since, deadline, alarm;
        uint64_t dead_before;
        size_t place;
        uint32_t state;
        uint32_t setbacks, open_failures;
        int32_t thread;
        cpool_status outcome;
        bool passed_over, may_probe, paused;
    } private_waiter;
} cpool_request;

/* With `wake` NULL, the loop is woken through cpool_loop_descriptor. Otherwise the pool calls
 * wake(wake_ctx), from any thread; it must not block or call cpool. Returns NULL on failure. */
CPOOL_API cpool_loop *cpool_loop_open(cpool *pool, void (*wake)(void *ctx), void *wake_ctx,
                                      cpool_error *error);

/* Readable while there is something to collect. Poll it; never read or close it. It is -1 for a
 * loop with a wake function. */
CPOOL_API int cpool_loop_descriptor(const cpool_loop *loop);

/* CPOOL_OK: request->lease is yours. CPOOL_QUEUED: the request will come out of cpool_loop_collect
 * exactly once, by its deadline. Anything else is a refusal. */
CPOOL_API cpool_status cpool_loop_acquire(cpool_loop *loop, cpool_request *request,
                                          cpool_error *error);
CPOOL_API cpool_status cpool_loop_acquire_within(cpool_loop *loop, int64_t timeout_ms,
                                                 cpool_request *request, cpool_error *error);

/* The next request that has ended, or NULL. If its status is a failure, `error` explains it. */
CPOOL_API cpool_request *cpool_loop_collect(cpool_loop *loop, cpool_error *error);

/* Ends a queued request, whose memory may then be freed; a connection just granted to it goes back.
 * CPOOL_INVALID if the request is not outstanding on this loop. */
CPOOL_API cpool_status cpool_loop_cancel(cpool_loop *loop, cpool_request *request);

/* Cancels what is outstanding and frees the loop, which is never woken again. Leases stay valid. */
CPOOL_API void cpool_loop_close(cpool_loop *loop);

/* ---- Control --------------------------------------------------------------------------------- */

/* Nothing that is open or opening now is lent again. */
CPOOL_API void cpool_refresh(cpool *pool);

/* While paused, the pool lends and opens nothing; callers wait, within their deadlines. For a
 * failover: pause, switch servers, refresh, resume. */
CPOOL_API void cpool_pause(cpool *pool);
CPOOL_API void cpool_resume(cpool *pool);

/* What the pool will really do, after cpool_policy_adjust. */
CPOOL_API cpool_policy cpool_get_policy(cpool *pool);

/* Applies at once, to existing connections too. On failure the old policy stays. */
CPOOL_API cpool_status cpool_set_policy(cpool *pool, const cpool_policy *policy,
                                        cpool_error *error);

/* ---- Watching -------------------------------------------------------------------------------- */

typedef enum cpool_event_kind {
    CPOOL_EVENT_LEAK,          /* a loan passed leak_detection_threshold_ms */
    CPOOL_EVENT_LEAK_RETURNED, /* and has now ended */
    CPOOL_EVENT_OPEN_FAILED,   /* a create failed or overran, or a new connection was dead */
    CPOOL_EVENT_ROLLBACK,      /* a borrower left a transaction open */
    CPOOL_EVENT_ADJUSTED,      /* the pool changed a setting */
    CPOOL_EVENT_DROPPED        /* events were lost, to a slow observer or a lack of memory */
} cpool_event_kind;

/* What the policy's observer receives. The pointers are valid during the call. */
typedef struct cpool_event {
    cpool_event_kind kind;
    const char *pool_name;
    const char *message; /* one line that says it all */
    /* For leaks and rollbacks, the loan: */
    const char *site; /* "file:line" of the acquire; NULL for other events */
    int32_t thread;   /* kernel id of the acquiring thread */
    int64_t age_ms;   /* leaks: how long it was held */
} cpool_event;

typedef enum cpool_close_reason {
    CPOOL_CLOSE_LIFETIME,
    CPOOL_CLOSE_IDLE,
    CPOOL_CLOSE_DEAD, /* it failed a probe or ping, or its peer hung up */
    CPOOL_CLOSE_RESET_FAILED,
    CPOOL_CLOSE_EVICTED,
    CPOOL_CLOSE_REFRESHED,
    CPOOL_CLOSE_SURPLUS, /* the ceiling was lowered */
    CPOOL_CLOSE_USES,
    CPOOL_CLOSE_DETACHED,
    CPOOL_CLOSE_SHUTDOWN,
    CPOOL_CLOSE_REASONS /* how many there are */
} cpool_close_reason;

typedef struct cpool_stats {
    /* Now; exact once the pool is quiet. */
    uint32_t total;   /* open connections: idle + active + checking + closing */
    uint32_t idle;    /* waiting for a borrower */
    uint32_t active;  /* lent */
    uint32_t pending; /* callers waiting */
    uint32_t maximum; /* the ceiling */
    /* Since creation, or since the fork in a child. */
    uint64_t acquired;
    uint64_t timeouts; /* the sum of the three causes below */
    uint64_t created;
    uint64_t closed; /* the sum of closed_for */
    uint64_t leaks;  /* once a loan */

    /* Now. */
    uint32_t checking; /* being probed, pinged or reset */
    uint32_t opening, closing;
    uint32_t stuck; /* adapter calls still running past their limit */
    bool paused;
    /* Since creation. */
    uint64_t timeouts_exhausted, timeouts_unusable, timeouts_connect_failed;
    uint64_t timeouts_paused; /* the part of timeouts_exhausted that a pause caused */
    uint64_t overloads;       /* callers refused with CPOOL_OVERLOADED */
    uint64_t waited;          /* acquires that succeeded after queueing */
    uint64_t open_failures, rollbacks;
    uint64_t closed_for[CPOOL_CLOSE_REASONS];
} cpool_stats;

/* Takes time in proportion to the pool's connections and threads. Zeroes for a NULL pool. */
CPOOL_API cpool_stats cpool_get_stats(cpool *pool);

#define CPOOL_BUCKETS 16

/* Durations. Bucket i counts those above bound i - 1, up to and including bound i. */
typedef struct cpool_histogram {
    uint64_t buckets[CPOOL_BUCKETS];
    uint64_t sum_ns;
} cpool_histogram;

/* A bucket's upper bound: 10 microseconds for the first, CPOOL_FOREVER for the last. */
CPOOL_API int64_t cpool_bucket_bound_ns(size_t bucket);

typedef struct cpool_metrics {
    cpool_stats stats;
    cpool_histogram wait; /* every successful acquire; one that did not queue counts as 0 */
    cpool_histogram hold; /* every loan, estimated from a sample where they are frequent */
    cpool_histogram open; /* every successful create */
    int64_t uptime_ns;    /* since the counters started */
    cpool_policy policy;
} cpool_metrics;

/* The statistics with their histograms. Zeroes for a NULL pool. */
CPOOL_API cpool_metrics cpool_get_metrics(cpool *pool);

#ifdef __cplusplus
}
#endif

#endif
