/* One PostgreSQL query that never blocks, for any poller. Each step returns the poll events to wait
 * for on PQsocket(conn) before the next step, or 0 once the query has ended. */
#ifndef EXAMPLES_QUERY_H
#define EXAMPLES_QUERY_H
#include <libpq-fe.h>
#include <poll.h>
#include <stdbool.h>

struct query {
    PGconn *conn;
    PGresult *result; /* at the end: the rows or the error, for the caller to clear */
    bool broken;      /* at the end: the connection is of no more use */
};

static inline unsigned query_break(struct query *query) {
    if (!query->result)
        query->result = PQmakeEmptyPGresult(query->conn, PGRES_FATAL_ERROR);
    query->broken = true;
    return 0;
}

/* While libpq has more to send it must also read, or both sides could wait for each other. */
static inline unsigned query_flush(struct query *query) {
    int unsent = PQflush(query->conn);
    return unsent < 0 ? query_break(query) : unsent ? POLLIN | POLLOUT : POLLIN;
}

/* `sql` is one statement, with `parameter` as $1. */
static inline unsigned query_start(struct query *query, PGconn *conn, const char *sql,
                                   const char *parameter) {
    *query = (struct query){.conn = conn};
    /* The pool undoes this at each release, so blocking borrowers can share it. */
    if (PQsetnonblocking(conn, 1) ||
        !PQsendQueryParams(conn, sql, 1, NULL, &parameter, NULL, NULL, 0))
        return query_break(query);
    return query_flush(query);
}

static inline unsigned query_continue(struct query *query) {
    if (!PQconsumeInput(query->conn))
        return query_break(query);
    /* The connection is idle only after the NULL that follows the last result. */
    while (!PQisBusy(query->conn)) {
        PGresult *result = PQgetResult(query->conn);
        if (!result)
            return PQstatus(query->conn) == CONNECTION_OK ? 0 : query_break(query);
        PQclear(query->result);
        query->result = result;
    }
    return query_flush(query);
}

/* The first value of the result, or NULL if there is none. */
static inline const char *query_value(const struct query *query) {
    return PQntuples(query->result) ? PQgetvalue(query->result, 0, 0) : NULL;
}

#endif
