/* The work that the libuv and io_uring examples do: ask PostgreSQL for many squares at once,
 * through a few connections, and add them up. */
#ifndef EXAMPLES_SQUARES_H
#define EXAMPLES_SQUARES_H
#include "cpool_postgres.h"
#include "query.h"

#include <err.h>
#include <stdlib.h>

enum {
    SQUARES = 100,
    CONNECTIONS = 4
};

static long sum;
static int unfinished = SQUARES;

static cpool *squares_open_pool(int count, char **arguments) {
    if (count != 2)
        errx(2, "usage: %s postgresql://...", arguments[0]);
    cpool_policy policy = cpool_policy_default();
    policy.maximum_pool_size = CONNECTIONS;
    cpool_error error;
    cpool *pool =
        cpool_postgres_create(&(cpool_postgres_options){.url = arguments[1]}, &policy, &error);
    if (!pool)
        errx(2, "%s", error.message);
    return pool;
}

static unsigned square_start(struct query *query, PGconn *conn, int number) {
    char text[16];
    snprintf(text, sizeof text, "%d", number);
    return query_start(query, conn, "SELECT $1::int * $1::int", text);
}

static void square_add(struct query *query) {
    if (!query_value(query))
        errx(1, "%s", PQresultErrorMessage(query->result));
    sum += strtol(query_value(query), NULL, 10);
    unfinished--;
    PQclear(query->result);
}

/* Returns the program's exit status. */
static int squares_close_pool(cpool *pool) {
    printf("%d squares add up to %ld, through %u connections\n", SQUARES, sum,
           cpool_get_stats(pool).total);
    return cpool_destroy(pool, 5000) != CPOOL_OK;
}

#endif
