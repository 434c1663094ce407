/* Apache's apr_reslist, at a fixed size and with no expiry, which is its fastest. */
#include "pools.h"
#include <apr_general.h>
#include <apr_reslist.h>

struct reslist {
    apr_reslist_t *list;
    apr_pool_t *memory;
};

struct loan {
    void *conn;
};

static inline void check(apr_status_t status) {
    char text[128];
    if (status != APR_SUCCESS)
        errx(1, "apr_reslist: %s", apr_strerror(status, text, sizeof text));
}

static inline void *take(void *pool, struct loan *loan) {
    check(apr_reslist_acquire(((struct reslist *)pool)->list, &loan->conn));
    return loan->conn;
}

static inline void give(void *pool, struct loan *loan) {
    check(apr_reslist_release(((struct reslist *)pool)->list, loan->conn));
}

#include "loops.h"

static apr_status_t construct(void **conn, void *context, apr_pool_t *memory) {
    (void)memory;
    *conn = context;
    return APR_SUCCESS;
}

static apr_status_t destruct(void *conn, void *context, apr_pool_t *memory) {
    (void)conn, (void)context, (void)memory;
    return APR_SUCCESS;
}

static void *open_reslist(const struct plan *plan) {
    int size = plan->workload.size;
    struct reslist *reslist = allocate(1, sizeof *reslist);
    check(apr_initialize());
    check(apr_pool_create(&reslist->memory, NULL));
    check(apr_reslist_create(&reslist->list, size, size, size, 0, construct, destruct, reslist,
                             reslist->memory));
    return reslist;
}

static void close_reslist(void *pool) {
    apr_pool_destroy(((struct reslist *)pool)->memory);
    apr_terminate();
    free(pool);
}

const struct contender apr_reslist = {"apr_reslist", open_reslist, close_reslist, .loops = &loops};
