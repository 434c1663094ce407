#ifndef DROPIN_COMMON_H
#define DROPIN_COMMON_H
/* What the drop-in programs share. It is strict C11 and C++, and needs no library but cpool's. */
#include "cpool.h"

#include <stdio.h>
#include <stdlib.h>

/* Unlike assert, this holds under NDEBUG. */
#define CHECK(condition)                                                                           \
    ((condition)                                                                                   \
         ? (void)0                                                                                 \
         : (fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #condition), abort()))

#define PATIENCE_MS 60000

/* A connection is an int that counts its loans. */
static inline void *tally_create(void *ctx, cpool_call *call) {
    (void)ctx, (void)call;
    return calloc(1, sizeof(int));
}

static inline bool tally_validate(void *ctx, void *conn, cpool_call *call) {
    (void)ctx, (void)conn, (void)call;
    return true;
}

static inline void tally_close(void *ctx, void *conn, cpool_call *call) {
    (void)ctx, (void)call;
    free(conn);
}

static inline cpool_adapter tally_adapter(void) {
    cpool_adapter adapter;
    memset(&adapter, 0, sizeof adapter);
    adapter.create = tally_create;
    adapter.validate = tally_validate;
    adapter.close = tally_close;
    return adapter;
}

static inline cpool *tally_pool(uint32_t size) {
    cpool_adapter adapter = tally_adapter();
    cpool_policy policy = cpool_policy_default();
    policy.maximum_pool_size = size;
    policy.connection_timeout_ms = PATIENCE_MS;
    cpool *pool = cpool_create(&adapter, &policy, NULL);
    CHECK(pool);
    return pool;
}

/* One loan. Returns how many its connection has now had. */
static inline int tally_cycle(cpool *pool) {
    cpool_lease lease;
    CHECK(cpool_acquire(pool, &lease, NULL) == CPOOL_OK);
    int loans = ++*(int *)lease.conn;
    CHECK(cpool_release(&lease) == CPOOL_OK);
    return loans;
}

#endif
