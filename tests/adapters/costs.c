/* Prints what each adapter adds to a loan, as the table in docs/adapters.md. */
#define _GNU_SOURCE
#include "drivers.h"
#include <err.h>
#include <stdlib.h>
#include <time.h>

enum {
    SAMPLES = 301,
    THINK_US = 400
};

static double now_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

static int compare(const void *one, const void *other) {
    return (*(const double *)one > *(const double *)other) -
           (*(const double *)one < *(const double *)other);
}

static void print_median(double *samples) {
    qsort(samples, SAMPLES, sizeof *samples, compare);
    printf(samples[SAMPLES / 2] < 1 ? " %.2f |" : " %.1f |", samples[SAMPLES / 2]);
}

/* The time that a borrower spends inside release and the next acquire. */
static double time_loan(cpool *pool, cpool_lease *lease, bool unchanged, double think_us) {
    double start = now_us();
    unchanged ? cpool_release_unchanged(lease) : cpool_release(lease);
    double released = now_us(), resumed = released;
    while (resumed < released + think_us)
        resumed = now_us();
    if (cpool_acquire(pool, lease, NULL))
        errx(1, "no connection");
    return now_us() - resumed + released - start;
}

static void measure(const char *label, const driver *subject, target to) {
    cpool_policy policy = cpool_policy_default();
    policy.maximum_pool_size = 1;
    cpool_adapter adapter;
    cpool_error error;
    cpool_lease lease;
    cpool *pool = adapter_for(subject, &to, &adapter, &error)
                      ? NULL
                      : cpool_create(&adapter, &policy, &error);
    if (!pool || cpool_acquire(pool, &lease, &error))
        errx(1, "%s: %s", label, error.message);
    printf("| %s |", label);
    /* Interleaved, so that all columns meet the same placement of threads on cores. */
    double samples[4][SAMPLES];
    for (int i = 0; i < SAMPLES; i++) {
        double start = now_us();
        if (!ask(subject, lease.conn, subject->says->echo, 1L))
            errx(1, "%s: no answer", label);
        samples[0][i] = now_us() - start;
        samples[1][i] = time_loan(pool, &lease, true, 0);
        samples[2][i] = time_loan(pool, &lease, false, THINK_US);
        samples[3][i] = time_loan(pool, &lease, false, 0);
    }
    for (int column = 0; column < 4; column++)
        print_median(samples[column]);
    printf("\n");
    cpool_release(&lease);
    cpool_destroy(pool, CPOOL_FOREVER);
}

int main(void) {
    printf(
        "| Microseconds | One request | Unchanged | Reset, with a pause | Reset, back to back |\n"
        "|---|--:|--:|--:|--:|\n");
    measure("PostgreSQL", &postgres, (target){0});
    measure("PostgreSQL, TLS", &postgres_tls, (target){0});
    measure("PostgreSQL, one `SET` in setup", &postgres, (target){.setup_text = "SET app.x=1"});
    measure("PostgreSQL, one statement in setup", &postgres,
            (target){.setup_text = "PREPARE one AS SELECT 1"});
    measure("Redis", &redis, (target){0});
    measure("MariaDB", &mariadb, (target){0});
    measure("MariaDB, TLS", &mariadb_tls, (target){0});
    measure("SQLite", &sqlite, (target){0});
    measure("TCP, with a reset callback", &tcp, (target){0});
    measure("TLS, with a reset callback", &tls, (target){0});
    return 0;
}
