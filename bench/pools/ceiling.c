/* No pool at all: each thread keeps a connection of its own. */
#include "pools.h"
#include "select_one.h"

struct loan {
    void *conn;
};

static inline void *take(void *own, struct loan *loan) {
    return loan->conn = own;
}

static inline void give(void *own, struct loan *loan) {
    (void)own, (void)loan;
}

#include "loops.h"

static void *open_own(const struct plan *plan) {
    if (!plan->workload.postgres)
        return NULL;
    PGconn *conn = PQconnectdb(plan->url);
    if (PQstatus(conn) != CONNECTION_OK)
        errx(1, "%s", PQerrorMessage(conn));
    return conn;
}

static void close_own(void *conn) {
    PQfinish(conn);
}

const struct contender no_pool = {"ceiling",       open_own,         close_own,
                                  .loops = &loops, .unshared = true, .postgres = true};
