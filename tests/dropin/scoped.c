/* CPOOL_SCOPED_LEASE releases on every way out of a block. */
#include "site.h"

static uint32_t lent(cpool *pool) {
    return cpool_get_stats(pool).active;
}

enum way_out {
    FALL,
    RETURN,
    BREAK,
    CONTINUE,
    GOTO,
    WAYS_OUT
};

static void leave_by(cpool *pool, enum way_out way) {
    for (int round = 0; round < 2; round++) {
        CPOOL_SCOPED_LEASE(lease);
        CHECK(cpool_acquire(pool, &lease, NULL) == CPOOL_OK && lent(pool) == 1);
        if (way == RETURN)
            return;
        if (way == BREAK)
            break;
        if (way == CONTINUE)
            continue;
        if (way == GOTO)
            goto out;
        CHECK(lease.conn);
    }
out:
    CHECK(lent(pool) == 0);
}

static void an_empty_lease_ends_no_other_loan(cpool *pool) {
    cpool_lease other;
    {
        CPOOL_SCOPED_LEASE(unused);
        CHECK(!unused.conn);
        CPOOL_SCOPED_LEASE(refused);
        CPOOL_SCOPED_LEASE(ended);
        CHECK(cpool_acquire(pool, &ended, NULL) == CPOOL_OK);
        CHECK(cpool_acquire_within(pool, 0, &refused, NULL) == CPOOL_WOULD_BLOCK);
        CHECK(cpool_release_unchanged(&ended) == CPOOL_OK);
        CHECK(cpool_acquire(pool, &other, NULL) == CPOOL_OK);
    }
    CHECK(cpool_release(&other) == CPOOL_OK);
}

static cpool_lease pass_on(cpool *pool) {
    CPOOL_SCOPED_LEASE(lease);
    CHECK(cpool_acquire(pool, &lease, NULL) == CPOOL_OK);
    cpool_lease passed = lease;
    lease = (cpool_lease){0};
    return passed;
}

int main(void) {
    cpool *pool = tally_pool(1);
    for (enum way_out way = FALL; way < WAYS_OUT; way++) {
        leave_by(pool, way);
        CHECK(lent(pool) == 0);
    }
    an_empty_lease_ends_no_other_loan(pool);
    cpool_lease passed = pass_on(pool);
    CHECK(cpool_release(&passed) == CPOOL_OK);

    static leak_watch watch;
    watch_leaks(pool, &watch);
    CPOOL_SCOPED_LEASE(outlives_the_pool);
    CHECK(cpool_acquire(pool, &outlives_the_pool, NULL) == CPOOL_OK);
    CHECK(next_leak_is_at(&watch, __FILE__, __LINE__ - 1));
    CHECK(cpool_evict(&outlives_the_pool) == CPOOL_OK);
    CHECK(cpool_destroy(pool, PATIENCE_MS) == CPOOL_OK);
    return 0;
}
