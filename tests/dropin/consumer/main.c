/* Usage: consumer DATABASE
 * Four threads insert 1 to 100 through a pool of two. Prints cpool's version and the rows' sum. */
#include "cpool_sqlite.h"

#include <pthread.h>
#include <stdlib.h>

static cpool *pool;

static int print_row(void *unused, int columns, char **values, char **names) {
    (void)unused, (void)columns, (void)names;
    return printf("%s %s\n", CPOOL_VERSION, values[0]) < 0;
}

static void fail(const char *why) {
    fprintf(stderr, "consumer: %s\n", why);
    exit(1);
}

static void query(const char *sql) {
    cpool_error error;
    CPOOL_SCOPED_LEASE(lease);
    if (cpool_acquire(pool, &lease, &error))
        fail(error.message);
    if (sqlite3_exec(lease.conn, sql, print_row, NULL, NULL))
        fail(sqlite3_errmsg(lease.conn));
}

static void *insert(void *first) {
    for (int number = *(int *)first; number <= 100; number += 4) {
        char sql[64];
        snprintf(sql, sizeof sql, "INSERT INTO numbers VALUES (%d)", number);
        query(sql);
    }
    return NULL;
}

int main(int argc, char **argv) {
    if (argc != 2)
        fail("name a database file");
    cpool_policy policy = cpool_policy_default();
    policy.maximum_pool_size = 2;
    cpool_sqlite_options options = {.path = argv[1], .setup_sql = "PRAGMA synchronous=OFF"};
    cpool_error error;
    if (!(pool = cpool_sqlite_create(&options, &policy, &error)))
        fail(error.message);

    query("DROP TABLE IF EXISTS numbers; CREATE TABLE numbers (number)");
    pthread_t threads[4];
    int firsts[4] = {1, 2, 3, 4};
    for (int i = 0; i < 4; i++)
        if (pthread_create(&threads[i], NULL, insert, &firsts[i]))
            fail("no thread");
    for (int i = 0; i < 4; i++)
        pthread_join(threads[i], NULL);
    query("SELECT sum(number) FROM numbers");
    return cpool_destroy(pool, 60000);
}
