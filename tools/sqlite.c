#include "database.h"

#include "cpool_sqlite.h"

#include <errno.h>
#include <unistd.h>

static cpool *create(const char *url, const cpool_policy *policy, cpool_error *error) {
    const char *path = strchr(url, ':') + 1;
    path += strncmp(path, "//", 2) ? 0 : 2;
    /* The adapter would create a mistyped path as a new database. */
    if (access(path, F_OK)) {
        cpool_fail(error, CPOOL_INVALID, "cannot open %s: %s", path, strerror(errno));
        return NULL;
    }
    return cpool_sqlite_create(&(cpool_sqlite_options){.path = path}, policy, error);
}

static cpool_status run(void *conn, const char *query, cpool_error *error) {
    if (sqlite3_exec(conn, query, NULL, NULL, NULL))
        return cpool_fail(error, CPOOL_INVALID, "%s", sqlite3_errmsg(conn));
    return CPOOL_OK;
}

const database sqlite_database = {"SQLite", create, run, NULL, NULL};
