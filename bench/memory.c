/* Prints, as JSON, how many bytes jemalloc has handed cpool for each connection, and for each pair
 * of a thread and a pool, at two sizes. The connections themselves take none. */
#include "cpool.h"
#include "support.h"
#include <jansson.h>
#include <jemalloc/jemalloc.h>

/* jemalloc counts what lies in a thread's cache as allocated. */
const char *malloc_conf = "tcache:false";

static double allocated(void) {
    uint64_t epoch = 1;
    size_t bytes = 0, length = sizeof bytes;
    if (mallctl("epoch", NULL, NULL, &epoch, sizeof epoch) ||
        mallctl("stats.allocated", &bytes, &length, NULL, 0))
        errx(1, "this jemalloc keeps no statistics");
    return (double)bytes;
}

static void *create_hook(void *ctx, cpool_call *call) {
    (void)ctx, (void)call;
    static char conn;
    return &conn;
}

static bool validate_hook(void *ctx, void *conn, cpool_call *call) {
    (void)ctx, (void)conn, (void)call;
    return true;
}

static void close_hook(void *ctx, void *conn, cpool_call *call) {
    (void)ctx, (void)conn, (void)call;
}

static cpool *open_pool(int size) {
    cpool_adapter adapter = {.create = create_hook, .validate = validate_hook, .close = close_hook};
    cpool_policy policy = cpool_policy_default();
    policy.maximum_pool_size = (uint32_t)size;
    cpool_error error;
    cpool *pool = cpool_create(&adapter, &policy, &error);
    if (!pool)
        errx(1, "%s", error.message);
    return pool;
}

static void close_pool(cpool *pool) {
    if (cpool_destroy(pool, 10000))
        errx(1, "cpool is still busy after every loan has ended");
}

static void borrow(cpool *pool, cpool_lease *leases, int count) {
    cpool_error error;
    for (int i = 0; i < count; i++)
        if (cpool_acquire(pool, &leases[i], &error))
            errx(1, "%s", error.message);
    for (int i = 0; i < count; i++)
        cpool_release(&leases[i]);
}

/* All that the pool has allocated, its fixed part included, once every connection has been lent. */
static double bytes_per_connection(int size) {
    cpool_lease *leases = allocate((size_t)size, sizeof *leases);
    double before = allocated();
    cpool *pool = open_pool(size);
    borrow(pool, leases, size);
    double bytes = allocated() - before;
    close_pool(pool);
    free(leases);
    return bytes / size;
}

#define POOLS 4

struct crowd {
    cpool *pools[POOLS];
    pthread_barrier_t step;
};

/* Stands still before and after its loans, for the main thread to count. */
static void *visit_pools(void *argument) {
    struct crowd *crowd = argument;
    cpool_lease lease;
    pthread_barrier_wait(&crowd->step);
    pthread_barrier_wait(&crowd->step);
    for (size_t i = 0; i < POOLS; i++)
        borrow(crowd->pools[i], &lease, 1);
    pthread_barrier_wait(&crowd->step);
    pthread_barrier_wait(&crowd->step);
    return NULL;
}

static double count_while_still(struct crowd *crowd) {
    pthread_barrier_wait(&crowd->step);
    double bytes = allocated();
    pthread_barrier_wait(&crowd->step);
    return bytes;
}

static double bytes_per_thread_and_pool(int count) {
    struct crowd crowd;
    cpool_lease leases[10];
    for (size_t i = 0; i < POOLS; i++) {
        crowd.pools[i] = open_pool(COUNT(leases));
        borrow(crowd.pools[i], leases, COUNT(leases));
    }
    pthread_barrier_init(&crowd.step, NULL, (unsigned)count + 1);
    pthread_t *threads = allocate((size_t)count, sizeof *threads);
    for (int i = 0; i < count; i++)
        threads[i] = start_thread(visit_pools, &crowd);
    double before = count_while_still(&crowd), bytes = count_while_still(&crowd) - before;
    for (int i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
    free(threads);
    pthread_barrier_destroy(&crowd.step);
    for (size_t i = 0; i < POOLS; i++)
        close_pool(crowd.pools[i]);
    return bytes / count / POOLS;
}

static json_t *at_two_sizes(const char *name, const char *about, double (*bytes_each)(int),
                            int small) {
    double first = bytes_each(small), second = bytes_each(small * 10);
    return json_pack("{ss ss ss si sf si sf}", "name", name, "group", "memory", "about", about,
                     "small", small, "small_bytes_each", first, "large", small * 10,
                     "large_bytes_each", second);
}

int main(void) {
    json_t *rows = json_array();
    json_array_append_new(
        rows, at_two_sizes("memory-connections", "connection", bytes_per_connection, 1000));
    json_array_append_new(rows, at_two_sizes("memory-threads", "thread, in each pool that it uses",
                                             bytes_per_thread_and_pool, 100));
    int failure = json_dumpf(rows, stdout, 0);
    json_decref(rows);
    return failure != 0;
}
