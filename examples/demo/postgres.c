#include "cpool_postgres.h"
#include "database.h"

#include <stdlib.h>

static cpool *create_pool(const char *url, const cpool_policy *policy, cpool_error *error) {
    return cpool_postgres_create(&(cpool_postgres_options){.url = url}, policy, error);
}

static bool run(void *conn, const char *sql, long *value, cpool_error *error) {
    PGresult *result = PQexec(conn, sql);
    ExecStatusType status = PQresultStatus(result);
    bool done = status == PGRES_COMMAND_OK || status == PGRES_TUPLES_OK;
    if (!done) {
        const char *text = PQerrorMessage(conn);
        snprintf(error->message, sizeof error->message, "%.*s", (int)strcspn(text, "\n"), text);
    } else if (PQntuples(result)) {
        *value = strtol(PQgetvalue(result, 0, 0), NULL, 10);
    }
    PQclear(result);
    return done;
}

const struct database postgres_database = {"PostgreSQL", create_pool, run};
