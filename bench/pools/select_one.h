/* The query of loops.h, for pools that lend a PGconn. */
#include <err.h>
#include <libpq-fe.h>

#define HAS_QUERY

static void query(void *conn) {
    PGresult *result = PQexec(conn, "SELECT 1");
    if (PQresultStatus(result) != PGRES_TUPLES_OK)
        errx(1, "SELECT 1 failed: %s", PQerrorMessage(conn));
    PQclear(result);
}
