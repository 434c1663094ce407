/* What the adapter tests share. Criterion gives each test its own process, so all of this is the
 * test's own; what it opens here is closed when it ends. */
#ifndef FIXTURE_H
#define FIXTURE_H
#include "drivers.h"
#include "relay.h"
#include <criterion/criterion.h>
#include <stdatomic.h>

#define PATIENCE_MS 20000
#define MARKER "xyzzy" /* in every password that must not be shown */

/* Waits for something that another thread or the server brings about. */
#define EVENTUALLY(condition)                                                                      \
    for (int64_t limit = now_ms() + PATIENCE_MS; !(condition); pause_ms(2))                        \
    require(now_ms() < limit, #condition, __FILE__, __LINE__)

/* Criterion's own assertions expand to so much code that they would double the build's time. */
#define CHECK(condition) require(condition, #condition, __FILE__, __LINE__)
#define CHECK_TEXT(actual, expected) require_text(actual, expected, true, __FILE__, __LINE__)
#define CHECK_CONTAINS(actual, part) require_text(actual, part, false, __FILE__, __LINE__)
#define CHECK_NUMBER(actual, expected) require_number(actual, expected, #actual, __FILE__, __LINE__)

_Noreturn void fail(const char *file, int line, const char *format, ...);
static inline void require(bool holds, const char *what, const char *file, int line) {
    if (!holds)
        fail(file, line, "false: %s", what);
}
void require_text(const char *actual, const char *expected, bool whole, const char *file, int line);
void require_number(int64_t actual, int64_t expected, const char *what, const char *file, int line);

extern const driver *subject; /* the suite's driver */
extern const dialect *says;   /* and its dialect */
extern cpool_policy policy;   /* for the next pool: one connection, events counted */
extern atomic_int events[CPOOL_EVENT_DROPPED + 1];
extern relay *wire;          /* after through_relay */
extern cpool_call call;      /* of the connection from open_directly */
extern cpool_adapter direct; /* and its adapter */

#define ASK(conn, ...) ask(subject, conn, __VA_ARGS__)

cpool *pool_for(target to);
cpool *keep(cpool *pool);        /* checks a pool made elsewhere, and destroys it at the end */
target through_relay(target to); /* the same, by way of `wire` */
cpool_lease borrow(cpool *pool);
void give_back(cpool_lease *lease, bool unchanged);
void *outsider(void); /* a session outside the pool under test */
void install(void);   /* an empty set of numbers */
/* Has the outsider send this when the test ends, even if it fails. */
void undo_later(const char *request);

/* Why an acquire from such a pool fails, once an open has. */
const char *failure_of(cpool *pool);
/* Why such an adapter is refused with CPOOL_INVALID. */
const char *refusal_of(target to);

/* For calling the adapter's hooks without a pool. */
void *open_directly(target to, int64_t limit_ms);
cpool_call *call_within(int64_t limit_ms);
int refusing_port(void);
void await_input(int descriptor);
void await_hang_up(int descriptor);

#endif
