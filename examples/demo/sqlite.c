#include "cpool_sqlite.h"
#include "database.h"

#include <stdlib.h>

static cpool *create_pool(const char *path, const cpool_policy *policy, cpool_error *error) {
    /* The data is thrown away, so no write waits for the disk. */
    cpool_sqlite_options options = {.path = path,
                                    .setup_sql = "PRAGMA journal_mode=WAL; PRAGMA synchronous=OFF"};
    return cpool_sqlite_create(&options, policy, error);
}

static int take_row(void *value, int columns, char **texts, char **names) {
    (void)columns, (void)names;
    if (texts[0])
        *(long *)value = strtol(texts[0], NULL, 10);
    return 0;
}

static bool run(void *conn, const char *sql, long *value, cpool_error *error) {
    if (sqlite3_exec(conn, sql, take_row, value, NULL) == SQLITE_OK)
        return true;
    snprintf(error->message, sizeof error->message, "%s", sqlite3_errmsg(conn));
    return false;
}

const struct database sqlite_database = {"SQLite", create_pool, run};
