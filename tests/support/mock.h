#ifndef TESTS_MOCK_H
#define TESTS_MOCK_H
/* The scripted adapter. A test may change the script from any thread, at any time. The mock aborts
 * with a message when the pool breaks a promise to adapters or borrowers: two hooks at once on a
 * connection, a hook on a lent, closed or inherited one, two owners, a loan before its reset. */

#include "cpool.h"

#include <limits.h>
#include <stdatomic.h>
#include <sys/types.h>

#define MOCK_ALWAYS INT_MAX
#define MOCK_REMEMBERED 64
#define MOCK_REFUSED "connection refused by the mock"
#define MOCK_DENIED "the mock rejects that password"

typedef enum mock_health {
    MOCK_ALIVE,
    MOCK_DEAD,    /* any round trip fails */
    MOCK_HUNG_UP, /* dead, and the non-blocking hooks can tell at once */
    MOCK_SILENT   /* any round trip lasts until its deadline, and fails */
} mock_health;

/* It stays readable after its close, until mock_free. */
typedef struct mock_conn {
    int id; /* from 1, in the order that creates finish */
    _Atomic mock_health health;
    atomic_bool dirty, in_transaction; /* set by a borrower, cleared by a reset */
    atomic_bool closed, forgotten;
    atomic_int loans, probes, resets;
    _Atomic int64_t opened_at, probed_at, closed_at;

    atomic_bool lent, in_hook, awaiting;
    atomic_int answers; /* an eventfd, or -1 before the first request */
    pid_t process;
    struct mock_conn *next;
} mock_conn;

/* The script and the record of one blocking hook. */
typedef struct mock_hook {
    atomic_int hold; /* this many further calls wait at the gate, ignoring their deadlines */
    atomic_int fail; /* this many further calls fail, once past the gate and the delay */
    _Atomic int64_t delay_ms;
    void (*_Atomic during)(cpool_call *call); /* runs first in each call */

    atomic_int calls, running, peak;
    _Atomic int64_t started_at[MOCK_REMEMBERED], deadline;
    _Atomic uint32_t openings; /* of the gate */
} mock_hook;

/* Starts as zero. */
typedef struct mock {
    mock_hook create, validate, reset, close;
    atomic_bool permanent;         /* failed creates say so, with MOCK_DENIED for MOCK_REFUSED */
    _Atomic mock_health born;      /* the health of new connections */
    _Atomic int64_t idle_limit_ms; /* what create reports */
    atomic_bool resets_block;      /* on_release asks for reset, and sends nothing itself */
    atomic_bool answers_held;      /* requests of non-blocking hooks wait for mock_answer */

    atomic_int created, detached, forgotten, freed, on_releases, on_acquires;
    atomic_int places, peak_places; /* connections that are opening, open or closing */
    mock_conn *_Atomic newest;
} mock;

typedef enum mock_kind {
    MOCK_PLAIN,      /* no reset of any kind */
    MOCK_RESETTING,  /* a blocking reset */
    MOCK_NONBLOCKING /* that, and the three non-blocking hooks */
} mock_kind;

cpool_adapter mock_adapter(mock *server, mock_kind kind);
/* After the pool is destroyed. */
void mock_free(mock *server);

/* Lets the held calls go on, and holds no more. */
void mock_open_gate(mock_hook *hook);
/* Answers the request that a non-blocking hook sent. */
void mock_answer(mock_conn *conn);
/* NULL if there is none yet. */
mock_conn *mock_find(mock *server, int id);
/* Sets the health of every connection made so far. */
void mock_afflict(mock *server, mock_health health);

/* A borrower calls these just after acquiring and just before ending the loan. */
mock_conn *mock_borrow(const cpool_lease *lease);
void mock_return(const cpool_lease *lease);

#endif
