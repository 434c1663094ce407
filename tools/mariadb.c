#include "database.h"

#include "cpool_mariadb.h"

static cpool *create(const char *url, const cpool_policy *policy, cpool_error *error) {
    return cpool_mariadb_create(&(cpool_mariadb_options){.url = url}, policy, error);
}

static cpool_status failure(MYSQL *conn, cpool_error *error) {
    return cpool_fail(error, CPOOL_INVALID, "%s", mysql_error(conn));
}

static cpool_status run(void *conn, const char *query, cpool_error *error) {
    int next = mysql_query(conn, query) ? 1 : 0;
    for (; !next; next = mysql_next_result(conn)) {
        MYSQL_RES *result = mysql_store_result(conn);
        if (!result && mysql_field_count(conn))
            return failure(conn, error);
        mysql_free_result(result);
    }
    return next > 0 ? failure(conn, error) : CPOOL_OK;
}

/* Reads the last column of the first row. */
static bool read_number(MYSQL *conn, const char *query, int64_t *number) {
    MYSQL_RES *result = mysql_query(conn, query) ? NULL : mysql_store_result(conn);
    MYSQL_ROW row = result ? mysql_fetch_row(result) : NULL;
    const char *text = row ? row[mysql_num_fields(result) - 1] : NULL;
    *number = text ? strtoll(text, NULL, 10) : 0;
    mysql_free_result(result);
    return result;
}

static cpool_status read_limits(void *conn, server_limits *limits, cpool_error *error) {
    if (!read_number(conn, "SELECT @@max_connections", &limits->connections) ||
        !read_number(conn, "SELECT @@max_user_connections", &limits->account_connections) ||
        !read_number(conn, "SELECT @@wait_timeout * 1000", &limits->idle_ms) ||
        !read_number(conn, "SHOW GLOBAL STATUS LIKE 'Threads_connected'", &limits->in_use))
        return failure(conn, error);
    limits->in_use--;
    return CPOOL_OK;
}

const database mariadb_database = {"MariaDB", create, run, read_limits, NULL};
