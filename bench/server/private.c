/* A name in parentheses is cpool's own function, and not private.h's stand-in for it. */
#include "private.h"

#include <err.h>
#include <stdatomic.h>
#include <stdlib.h>

enum {
    MOST = 1024 /* connections, and waiting requests, of one loop */
};

static char *url;
/* With OPEN_EARLY=COUNT the main thread opens the connections, and not each loop for itself. On
 * loopback that changes which CPU the kernel gives each database process. */
static PGconn *early[MOST];
static atomic_long early_count;

static _Thread_local struct {
    PGconn *idle[MOST];
    cpool_request *waiting[MOST]; /* a ring, oldest first; NULL where one was cancelled */
    unsigned idle_count, first, end;
} own;

static PGconn *open_one(void) {
    PGconn *conn = PQconnectdb(url);
    if (PQstatus(conn) != CONNECTION_OK)
        errx(1, "%s", PQerrorMessage(conn));
    return conn;
}

cpool *private_create(const cpool_postgres_options *options, const cpool_policy *policy,
                      cpool_error *error) {
    url = strdup(options->url);
    const char *setting = getenv("OPEN_EARLY");
    long count = setting ? strtol(setting, NULL, 10) : 0;
    if (!url || policy->maximum_pool_size > MOST || count > MOST)
        errx(1, "no room for that many private connections");
    while (early_count < count)
        early[early_count++] = open_one();
    return (cpool_postgres_create)(options, policy, error);
}

cpool_loop *private_open(cpool *pool, void (*wake)(void *), void *wake_ctx, cpool_error *error) {
    while (own.idle_count < cpool_get_policy(pool).maximum_pool_size) {
        long index = --early_count;
        own.idle[own.idle_count++] = index < 0 ? open_one() : early[index];
    }
    return (cpool_loop_open)(pool, wake, wake_ctx, error);
}

static cpool_request *grant(cpool_request *request) {
    request->lease.conn = own.idle[--own.idle_count];
    request->status = CPOOL_OK;
    return request;
}

cpool_status private_acquire(cpool_loop *loop, cpool_request *request, cpool_error *error) {
    (void)loop;
    if (own.idle_count && own.first == own.end)
        return grant(request)->status;
    if (own.end - own.first == MOST)
        return request->status = cpool_fail(error, CPOOL_OVERLOADED, "the queue is full");
    own.waiting[own.end++ % MOST] = request;
    return request->status = CPOOL_QUEUED;
}

cpool_request *private_collect(cpool_loop *loop, cpool_error *error) {
    (void)loop, (void)error;
    while (own.idle_count && own.first != own.end) {
        cpool_request *request = own.waiting[own.first++ % MOST];
        if (request)
            return grant(request);
    }
    return NULL;
}

void private_cancel(cpool_loop *loop, const cpool_request *request) {
    (void)loop;
    for (unsigned i = own.first; i != own.end; i++)
        if (own.waiting[i % MOST] == request)
            own.waiting[i % MOST] = NULL;
}

void private_release(const cpool_lease *lease) {
    /* This blocks only when a client has left in the middle of a query, at the end of a run. */
    for (PGresult *unread; (unread = PQgetResult(lease->conn));)
        PQclear(unread);
    own.idle[own.idle_count++] = lease->conn;
}

void private_evict(const cpool_lease *lease) {
    errx(1, "a private connection broke: %s", PQerrorMessage(lease->conn));
}

void private_close(cpool_loop *loop) {
    while (own.idle_count)
        PQfinish(own.idle[--own.idle_count]);
    (cpool_loop_close)(loop);
}
