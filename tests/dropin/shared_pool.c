/* Files that were compiled differently share one pool. */
#include "part.h"

#include <pthread.h>

#define THREADS 4
#define ROUNDS 2000

extern const part first, second;

static void *borrow(void *pool) {
    for (int round = 0; round < ROUNDS; round++) {
        first.cycle(pool);
        second.cycle(pool);
        cpool_lease lease;
        CHECK(cpool_acquire(pool, &lease, NULL) == CPOOL_OK);
        ++*(int *)lease.conn;
        cpool_lease copy = lease;
        CHECK(second.release(&lease) == CPOOL_OK && cpool_release(&copy) == CPOOL_INVALID);
    }
    return NULL;
}

int main(void) {
    cpool *pool = first.create(1);
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        CHECK(pthread_create(&threads[i], NULL, borrow, pool) == 0);
    for (int i = 0; i < THREADS; i++)
        CHECK(pthread_join(threads[i], NULL) == 0);
    CHECK(cpool_get_stats(pool).acquired == (uint64_t)THREADS * ROUNDS * 3);
    CHECK(tally_cycle(pool) == THREADS * ROUNDS * 3 + 1);
    CHECK(second.destroy(pool, PATIENCE_MS) == CPOOL_OK);
    return 0;
}
