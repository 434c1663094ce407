/* Many threads share a few connections, each reading and raising a counter of its own.
 *
 *     demo sqlite FILE
 *     demo postgres URL
 */
#include "database.h"

#include <err.h>
#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum {
    THREADS = 32,
    CONNECTIONS = 4,
    SECONDS = 2,
    WRITE_EVERY = 10,
    MOST_LOANS = 1 << 22
};

struct worker {
    pthread_t thread;
    int row;
    long loans, writes;
};

static const struct database *database;
static cpool *pool;
static char table[48];
static atomic_bool stopping, failed;
static double waits[MOST_LOANS + THREADS]; /* in seconds */
static atomic_size_t wait_count;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

/* Stops the demo. Only the first failure is shown, since the others follow from it. */
static bool fail(const char *message) {
    stopping = true;
    if (!atomic_exchange(&failed, true))
        warnx("%s", message);
    return false;
}

/* The whole use of a pool: acquire, use the driver's own handle, release. */
__attribute__((format(printf, 3, 4))) static bool query(long *value, double *wait,
                                                        const char *format, ...) {
    char sql[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(sql, sizeof sql, format, arguments);
    va_end(arguments);

    cpool_lease lease;
    cpool_error error;
    double asked = now();
    if (cpool_acquire(pool, &lease, &error) != CPOOL_OK)
        return fail(error.message);
    if (wait)
        *wait = now() - asked;
    bool done = database->run(lease.conn, sql, value, &error);
    cpool_release(&lease);
    return done || fail(error.message);
}

static void *work(void *argument) {
    struct worker *worker = argument;
    for (size_t loan = 0; !stopping && loan < MOST_LOANS; worker->loans++) {
        loan = wait_count++;
        long value = -1;
        if (worker->loans % WRITE_EVERY == 0)
            worker->writes += query(&value, &waits[loan], "UPDATE %s SET n = n + 1 WHERE id = %d",
                                    table, worker->row);
        else if (query(&value, &waits[loan], "SELECT n FROM %s WHERE id = %d", table,
                       worker->row) &&
                 value != worker->writes)
            fail("a thread did not read back what it had written");
    }
    return NULL;
}

static int compare(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static void print_wait(const char *name, double share) {
    double wait = waits[(size_t)(share * (double)(wait_count - 1))];
    printf(wait < 1e-3 ? "   %s %.1f us" : "   %s %.1f ms", name, wait * (wait < 1e-3 ? 1e6 : 1e3));
}

static void report(const struct worker *workers, long writes, double seconds) {
    long loans = 0, fewest = workers->loans, most = 0;
    for (int i = 0; i < THREADS; i++) {
        loans += workers[i].loans;
        fewest = workers[i].loans < fewest ? workers[i].loans : fewest;
        most = workers[i].loans > most ? workers[i].loans : most;
    }
    printf("\nThroughput   %.0f queries a second (%ld reads and %ld writes in %.1f s)\n",
           (double)loans / seconds, loans - writes, writes, seconds);
    qsort(waits, wait_count, sizeof *waits, compare);
    printf("Pool wait ");
    print_wait("p50", 0.5);
    print_wait("p90", 0.9);
    print_wait("p99", 0.99);
    print_wait("p99.9", 0.999);
    print_wait("max", 1);
    printf("\nFairness     each thread ran from %ld to %ld queries\n", fewest, most);
    cpool_stats stats = cpool_get_stats(pool);
    printf("Loans        %" PRIu64 " in all, %" PRIu64 " after queueing, %" PRIu64
           " timed out, %u still out\n",
           stats.acquired, stats.waited, stats.timeouts, stats.active);
    printf("Connections  %" PRIu64 " opened, %" PRIu64 " closed, %u open, of at most %u\n",
           stats.created, stats.closed, stats.total, stats.maximum);
}

static void run_workers(void) {
    struct worker workers[THREADS] = {0};
    int started = 0;
    double start = now();
    for (; started < THREADS; started++) {
        workers[started].row = started;
        if (pthread_create(&workers[started].thread, NULL, work, &workers[started])) {
            fail("cannot start a thread");
            break;
        }
    }
    while (!stopping && now() < start + SECONDS)
        usleep(10000);
    stopping = true;
    long writes = 0, stored = -1;
    for (int i = 0; i < started; i++) {
        pthread_join(workers[i].thread, NULL);
        writes += workers[i].writes;
    }
    double seconds = now() - start;
    if (failed || !wait_count || !query(&stored, NULL, "SELECT sum(n) FROM %s", table))
        return;
    report(workers, writes, seconds);
    printf("\nThe threads made %ld writes and the table holds %ld: %s.\n", writes, stored,
           stored == writes ? "no write was lost" : "THEY DIFFER");
    failed = stored != writes;
}

static void use_a_table(void) {
    long unused;
    snprintf(table, sizeof table, "cpool_demo_%lld_%d", (long long)time(NULL), getpid());
    if (!query(&unused, NULL, "CREATE TABLE %s (id integer PRIMARY KEY, n bigint)", table))
        return;
    if (query(&unused, NULL,
              "WITH RECURSIVE ids(id) AS (SELECT 0 UNION SELECT id + 1 FROM ids WHERE id < %d) "
              "INSERT INTO %s SELECT id, 0 FROM ids",
              THREADS - 1, table))
        run_workers();
    if (!query(&unused, NULL, "DROP TABLE %s", table))
        warnx("could not remove the table %s", table);
}

static void stop(int number) {
    (void)number;
    stopping = true;
}

int main(int count, char **arguments) {
    if (count == 3 && !strcmp(arguments[1], "sqlite"))
        database = &sqlite_database;
    else if (count == 3 && !strcmp(arguments[1], "postgres"))
        database = &postgres_database;
    else
        errx(2, "usage: demo sqlite FILE, or demo postgres URL");

    cpool_policy policy = cpool_policy_default();
    policy.maximum_pool_size = CONNECTIONS;
    cpool_error error;
    pool = database->create_pool(arguments[2], &policy, &error);
    if (!pool)
        errx(2, "%s", error.message);

    if (cpool_warm(pool, 5000, &error) == CPOOL_OK) {
        printf("cpool: %d threads share %d %s connections for %d seconds.\n", THREADS, CONNECTIONS,
               database->name, SECONDS);
        fflush(stdout);
        /* An interrupted demo still removes its table. */
        signal(SIGINT, stop);
        signal(SIGTERM, stop);
        signal(SIGPIPE, SIG_IGN);
        use_a_table();
    } else {
        fail(error.message);
    }
    if (cpool_destroy(pool, 5000) != CPOOL_OK)
        fail("a connection did not close in time");
    return failed;
}
