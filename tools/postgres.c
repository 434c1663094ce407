#include "database.h"

#include "cpool_postgres.h"

static cpool *create(const char *url, const cpool_policy *policy, cpool_error *error) {
    return cpool_postgres_create(&(cpool_postgres_options){.url = url}, policy, error);
}

/* The result for the caller to clear, or NULL. */
static PGresult *ask(PGconn *conn, const char *query, cpool_error *error) {
    PGresult *result = PQexec(conn, query);
    ExecStatusType status = PQresultStatus(result);
    if (status == PGRES_TUPLES_OK || status == PGRES_COMMAND_OK)
        return result;
    const char *cause = *PQerrorMessage(conn) ? PQerrorMessage(conn) : PQresStatus(status);
    cpool_fail(error, CPOOL_INVALID, "%.*s", (int)strcspn(cause, "\n"), cause);
    PQclear(result);
    return NULL;
}

static cpool_status run(void *conn, const char *query, cpool_error *error) {
    PGresult *result = ask(conn, query, error);
    PQclear(result);
    return result ? CPOOL_OK : CPOOL_INVALID;
}

static int64_t number_at(const PGresult *result, int row, int column) {
    return strtoll(PQgetvalue(result, row, column), NULL, 10);
}

/* In pg_settings, a setting that this version lacks is no error. Superusers are exempt from the
 * limits of roles and databases. */
static cpool_status read_limits(void *conn, server_limits *limits, cpool_error *error) {
    PGresult *result =
        ask(conn,
            "SELECT current_setting('max_connections'),"
            " (SELECT sum(setting::int) FROM pg_settings WHERE name LIKE '%reserved_connections'),"
            " (SELECT least(nullif(rolconnlimit, -1), nullif(datconnlimit, -1))"
            "  FROM pg_roles, pg_database"
            "  WHERE rolname = session_user AND NOT rolsuper AND datname = current_database()),"
            " (SELECT sum(numbackends) - 1 FROM pg_stat_database),"
            " (SELECT setting FROM pg_settings WHERE name = 'idle_session_timeout')",
            error);
    if (!result)
        return CPOOL_INVALID;
    *limits =
        (server_limits){number_at(result, 0, 0), number_at(result, 0, 1), number_at(result, 0, 2),
                        number_at(result, 0, 3), number_at(result, 0, 4)};
    PQclear(result);
    return CPOOL_OK;
}

static void count_one(json_t *counts, const char *key) {
    json_int_t count = json_integer_value(json_object_get(counts, key));
    json_object_set_new(counts, key, json_integer(count + 1));
}

static cpool_status count_sessions(void *conn, json_t *states, json_t *waits, cpool_error *error) {
    PGresult *result =
        ask(conn,
            "SELECT state, coalesce(wait_event_type || ':' || wait_event, 'CPU')"
            " FROM pg_stat_activity WHERE pid <> pg_backend_pid() AND state IS NOT NULL"
            " AND backend_type = 'client backend' AND datname = current_database()"
            " AND application_name = current_setting('application_name')",
            error);
    if (!result)
        return CPOOL_INVALID;
    for (int row = 0; row < PQntuples(result); row++) {
        count_one(states, PQgetvalue(result, row, 0));
        if (!strcmp(PQgetvalue(result, row, 0), "active"))
            count_one(waits, PQgetvalue(result, row, 1));
    }
    PQclear(result);
    return CPOOL_OK;
}

const database postgres_database = {"PostgreSQL", create, run, read_limits, count_sessions};
