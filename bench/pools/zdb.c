/* libzdb. It takes no stub, so it lends connections to an empty SQLite file in their place. It
 * cannot wait either, so a semaphore stands in front of it where threads outnumber connections. */
#include "pools.h"
#include <semaphore.h>
#include <unistd.h>
#include <zdb.h>

struct zdb {
    ConnectionPool_T pool;
    URL_T url;
    bool scarce;
    char file[32];
    _Alignas(APART) sem_t places;
};

struct loan {
    void *conn;
};

static inline void *take(void *pool, struct loan *loan) {
    struct zdb *zdb = pool;
    if (zdb->scarce)
        sem_wait(&zdb->places);
    loan->conn = ConnectionPool_getConnection(zdb->pool);
    if (!loan->conn)
        errx(1, "libzdb had no connection to lend");
    return loan->conn;
}

static inline void give(void *pool, struct loan *loan) {
    struct zdb *zdb = pool;
    ConnectionPool_returnConnection(zdb->pool, loan->conn);
    if (zdb->scarce)
        sem_post(&zdb->places);
}

#define HAS_QUERY

static void query(void *conn) {
    Connection_executeQuery(conn, "SELECT 1");
}

#include "loops.h"

static void give_up(const char *message) {
    errx(1, "libzdb: %s", message);
}

static URL_T sqlite_url(struct zdb *zdb) {
    snprintf(zdb->file, sizeof zdb->file, "/tmp/cpool-bench-XXXXXX");
    int descriptor = mkstemp(zdb->file);
    if (descriptor < 0)
        err(1, "%s", zdb->file);
    close(descriptor);
    return URL_create("sqlite://%s", zdb->file);
}

static void *open_zdb(const struct plan *plan) {
    const struct workload *workload = &plan->workload;
    struct zdb *zdb = allocate(1, sizeof *zdb);
    zdb->url = workload->postgres ? URL_new(plan->url) : sqlite_url(zdb);
    if (!zdb->url)
        errx(1, "libzdb needs a URL like postgresql://user:password@host:port/database");
    zdb->scarce = workload->threads > workload->size;
    sem_init(&zdb->places, 0, (unsigned)workload->size);
    zdb->pool = ConnectionPool_new(zdb->url);
    ConnectionPool_setAbortHandler(zdb->pool, give_up);
    ConnectionPool_setInitialConnections(zdb->pool, 0);
    ConnectionPool_setMaxConnections(zdb->pool, workload->size);
    ConnectionPool_setInitialConnections(zdb->pool, workload->size);
    ConnectionPool_start(zdb->pool);
    return zdb;
}

static void close_zdb(void *pool) {
    struct zdb *zdb = pool;
    ConnectionPool_free(&zdb->pool);
    URL_free(&zdb->url);
    sem_destroy(&zdb->places);
    if (*zdb->file)
        unlink(zdb->file);
    free(zdb);
}

const struct contender libzdb = {"libzdb", open_zdb, close_zdb, .loops = &loops, .postgres = true};
