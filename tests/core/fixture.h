#ifndef TESTS_FIXTURE_H
#define TESTS_FIXTURE_H
/* What every test of the core shares. Each runs in a process of its own, and ends with the same
 * audit: the pool can be destroyed, its statistics add up, the ceiling held, every connection was
 * closed once, and no thread or memory is left. */

#include "cpool.h"
#include "support/census.h"
#include "support/clock.h"
#include "support/mock.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#define CORE_TEST(suite, name, simulated)                                                          \
    static void suite##_##name##_body(void);                                                       \
    Test(suite, name) {                                                                            \
        run_test(suite##_##name##_body, simulated);                                                \
    }                                                                                              \
    static void suite##_##name##_body(void)
#define SIMULATED(suite, name) CORE_TEST(suite, name, true)
#define REAL_TIME(suite, name) CORE_TEST(suite, name, false)
void run_test(void (*body)(void), bool simulated);

/* Unlike Criterion's assertions, these work on any thread and in a forked child. */
#define HERE __FILE__, __LINE__
#define expect(condition) ((condition) ? (void)0 : fail_test(HERE, "%s", #condition))
#define expect_between(value, least, most)                                                         \
    check_range(HERE, #value, (int64_t)(value), (int64_t)(least), (int64_t)(most))
#define expect_equal(value, wanted) check_equal(HERE, #value, (int64_t)(value), (int64_t)(wanted))
#define expect_status(call, wanted) check_status(HERE, #call, call, wanted)
#define expect_ok(call) expect_status(call, CPOOL_OK)
#define expect_text(text, part) check_text(HERE, text, part)
/* The call fails with this status, and fills `error` with it and a message that contains `part`. */
#define expect_error(call, wanted, part)                                                           \
    (error = (cpool_error){0}, expect_status(call, wanted), expect_status(error.status, wanted),   \
     expect_text(error.message, part))
__attribute__((noreturn, format(printf, 3, 4))) void fail_test(const char *file, int line,
                                                               const char *format, ...);
void check_range(const char *file, int line, const char *what, int64_t value, int64_t least,
                 int64_t most);
void check_equal(const char *file, int line, const char *what, int64_t value, int64_t wanted);
void check_status(const char *file, int line, const char *what, cpool_status status,
                  cpool_status wanted);
void check_text(const char *file, int line, const char *text, const char *part);

/* ---- The pool under test ---- */

extern mock server;
extern cpool_adapter adapter; /* a plain mock, until `use` says otherwise */
extern cpool_policy policy;   /* the defaults, with an observer that records */
extern cpool *pool;
extern cpool_error error;

void use(mock_kind kind);
/* Creates the pool with this ceiling. */
void start(uint32_t maximum_pool_size);
/* Gives `policy` to the running pool. */
void apply(void);
/* Audits and destroys the pool, and resets the mock for another. */
void stop(void);
/* For a test that destroys the pool itself. */
cpool_status destroy(int64_t timeout_ms);
/* Once the pool has done all that it can without time passing. */
cpool_stats stats(void);
mock_conn *conn(int id);

/* ---- Loans: what a test leaves out is released for it ---- */

cpool_lease *take(void);
cpool_lease *take_within(int64_t timeout_ms);
/* An acquire that should fail, and fills `error`. */
cpool_status attempt(int64_t timeout_ms);
mock_conn *held(const cpool_lease *lease);
void release(cpool_lease *lease);
void release_unchanged(cpool_lease *lease);
void evict(cpool_lease *lease);
/* One acquire and release. Returns the connection's id. */
int cycle(void);
/* Cycles one connection so briskly that the pool puts it on its fastest path. That path
 * needs a pool that has been used and has settled, which `heat` sees to first. */
void cycle_briskly(void);
void heat(void);
/* Holds this many loans at once, then releases them all. */
void fill(int count);

/* ---- Other threads and processes ---- */

typedef struct task {
    pthread_t thread;
    void (*run)(struct task *self);
    void *argument;
    _Atomic uint32_t done;
    bool joined;
    /* Of `ask`: */
    int64_t timeout_ms, waited_ms;
    cpool_status status;
    cpool_lease lease;
    cpool_error error;
} task;

task *spawn(void (*run)(task *self), void *argument);
/* Acquires on a new thread. Returns once that has been answered or sleeps in the queue. */
task *ask(int64_t timeout_ms);
/* Waits for the thread to end, and gives the status of its acquire. */
cpool_status join(task *other);
/* Runs `body` in a forked child, and gives its wait status: 0 if all went well. */
int in_child(void (*body)(void));

/* ---- Time and reports ---- */

/* Whole milliseconds since the test began, or since `mark`. */
int64_t elapsed(void);
void mark(void);
int64_t milliseconds_between(int64_t earlier, int64_t later);
/* The most that the coarse clock can lag, in whole milliseconds. */
int64_t tick(void);

typedef struct report {
    atomic_int count;
    char pool_name[64], message[1024], site[256];
    int32_t thread;
    int64_t age_ms;
} report;

/* The latest event of this kind, once the pool is quiet. */
const report *reported(cpool_event_kind kind);
void record(void *ctx, const cpool_event *event);

#endif
