/* cpool's loops, for the function that the including file names as END_LOAN. */
#include "cpool.h"
#include "select_one.h"

struct loan {
    cpool_lease lease;
};

static inline __attribute__((always_inline)) void *take(void *pool, struct loan *loan) {
    cpool_error error;
    if (cpool_acquire(pool, &loan->lease, &error))
        errx(1, "cpool: %s", error.message);
    return loan->lease.conn;
}

static inline __attribute__((always_inline)) void give(void *pool, struct loan *loan) {
    (void)pool;
    if (END_LOAN(&loan->lease))
        errx(1, "cpool refused to take a connection back");
}

#include "loops.h"
