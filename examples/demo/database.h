/* All that the demo needs to know about a kind of database. */
#ifndef DEMO_DATABASE_H
#define DEMO_DATABASE_H
#include "cpool.h"

struct database {
    const char *name;
    cpool *(*create_pool)(const char *place, const cpool_policy *policy, cpool_error *error);
    /* Runs `sql` on a lease's conn. If it returns a row, `*value` gets the first column. */
    bool (*run)(void *conn, const char *sql, long *value, cpool_error *error);
};

extern const struct database sqlite_database, postgres_database;

#endif
