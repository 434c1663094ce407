/* A borrower writes to its connection after releasing it, and then another borrows it. With the
 * argument "fixed", the write comes before the release. */
#include "toy.h"

#include <pthread.h>
#include <sched.h>

static cpool *pool;
static atomic_int handed_over;

static __attribute__((noinline)) void query(struct toy *toy) {
    toy->uses++;
}

static void *borrow_next(void *unused) {
    while (!PEEK(&handed_over))
        sched_yield();
    cpool_lease lease;
    REQUIRE(cpool_acquire(pool, &lease, NULL) == CPOOL_OK);
    query(lease.conn);
    cpool_release(&lease);
    return unused;
}

int main(int count, char **arguments) {
    bool fixed = count > 1 && !strcmp(arguments[1], "fixed");
    struct toy_server server = {0};
    cpool_adapter adapter = toy_adapter(&server, TOY_PLAIN);
    cpool_policy policy = cpool_policy_default();
    policy.maximum_pool_size = 1;
    policy.alive_bypass_window_ms = CPOOL_FOREVER;
    pool = cpool_create(&adapter, &policy, NULL);
    pthread_t next;
    REQUIRE(pool && !pthread_create(&next, NULL, borrow_next, NULL));

    cpool_lease lease;
    REQUIRE(cpool_acquire(pool, &lease, NULL) == CPOOL_OK);
    struct toy *toy = lease.conn;
    if (fixed)
        query(toy);
    cpool_release(&lease);
    if (!fixed)
        query(toy);
    COUNT(&handed_over);

    pthread_join(next, NULL);
    return cpool_destroy(pool, CPOOL_FOREVER);
}
