#ifndef TSAN_TOY_H
#define TSAN_TOY_H
/* An adapter that orders nothing between threads: it takes no lock, and its atomics are relaxed. So
 * ThreadSanitizer sees only the order that the pool itself gives. */

#include "cpool.h"

#include <stdatomic.h>
#include <stdlib.h>

#define REQUIRE(condition)                                                                         \
    ((condition) ? (void)0                                                                         \
                 : (fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition), abort()))
#define COUNT(counter) atomic_fetch_add_explicit(counter, 1, memory_order_relaxed)
#define PEEK(variable) atomic_load_explicit(variable, memory_order_relaxed)

enum toy_kind {
    TOY_PLAIN,
    TOY_RESETTING,
    TOY_HOOKED,
    TOY_KINDS
};

struct toy_server {
    int readable; /* a descriptor that always is; only TOY_HOOKED needs it */
    atomic_ulong created, closed;
};

struct toy {
    unsigned long uses; /* written by every borrower and every adapter call */
    int polls_left;     /* until the pending answer is in */
};

cpool_adapter toy_adapter(struct toy_server *server, enum toy_kind kind);

#endif
