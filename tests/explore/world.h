#ifndef EXPLORE_WORLD_H
#define EXPLORE_WORLD_H
/* What the pool's users and its server know, kept apart from the pool's own books. The contract is
 * checked against this. Times that end in `_idle` are readings of idle_time. */

#include "cpool.h"
#include "machine.h"

/* Stalls can outlast any lifetime, so a run may go through many. */
#define CONNECTIONS 1000

enum adapter_kind {
    PLAIN,     /* create, validate and close */
    RESETTING, /* and a blocking reset */
    HOOKED,    /* and the non-blocking hooks */
    ADAPTER_KINDS
};

struct connection {
    enum {
        OPENING,
        OPEN,
        CLOSING,
        GONE
    } state;
    bool lent, in_call;
    bool dirty;   /* a borrower has used it since the last reset */
    bool pending; /* an answer is on the wire, or waits to be collected */
    bool probing; /* that answer is to a probe */
    bool vouched; /* it was opened or probed, and not lent since */
    bool dead;    /* its peer has gone */
    bool refused; /* and the pool has been told */
    int descriptor;
    unsigned uses;
    unsigned refreshes; /* that had begun when it began to open */
    int64_t born_idle, alive_idle, released_idle;
    char
        session; /* all who use the connection write this, so each must be ordered after the last */
};

/* A call that changes the pool takes effect somewhere between these two counts. */
struct change {
    unsigned begun, ended;
};

extern struct world {
    cpool *pool;
    enum adapter_kind adapter;
    bool may_share; /* a stale lease is safe to end only while the pool lives */
    bool may_freeze;
    cpool_policy policy;  /* the last that was set */
    uint32_t top_ceiling; /* the highest since the pool was last idle */
    struct change refreshes, shutdowns, policies, pauses, resumes;

    unsigned connection_count;
    int64_t latency;
    unsigned failing_opens, hanging_calls;
    bool denied;   /* a create has failed for good */
    bool troubled; /* the server has misbehaved, so opening may be backing off */
    bool freed;

    unsigned waiting;     /* callers that the pool has to wake */
    unsigned uncollected; /* requests of loops that are busy elsewhere */
    int64_t asked_idle;   /* when a caller last stopped asking */
    int64_t neglect, excused_neglect;

    uint64_t acquired, timeouts, cancelled, created, closed, leaks;
    uint64_t events[CPOOL_EVENT_DROPPED + 1];

    struct connection connections[CONNECTIONS]; /* last: each is cleared as it opens */
} world;

/* ---- server.c -------------------------------------------------------------------------------- */

cpool_adapter server_adapter(enum adapter_kind kind);

/* ---- contract.c ------------------------------------------------------------------------------ */

/* What was certain when an acquire began. */
struct attempt {
    int64_t timeout_ms, start, start_idle;
    struct change refreshes, shutdowns, policies, pauses, resumes;
    uint64_t stale_loads;
};

struct attempt begin_attempt(int64_t timeout_ms);
void check_loan(const struct attempt *attempt, const cpool_lease *lease);
void check_failure(const struct attempt *attempt, cpool_status status, const cpool_error *error);
void check_deadline(const struct attempt *attempt);
void check_ceiling(void);
void check_idleness(int64_t length);
void check_running_stats(const cpool_stats *stats);
/* Once no loan, request or adapter call is out. */
void check_final_stats(const cpool_stats *stats);
void check_destroyed(void);

#endif
