#define _GNU_SOURCE
#include "plain_pool.h"

#include <locale.h>

static char *page;

static void free_page(void) {
    free(page);
}

TestSuite(prometheus, .fini = free_page, .timeout = 60);

static void expect_line(const char *line) {
    char whole[512];
    snprintf(whole, sizeof whole, "\n%s\n", line);
    cr_assert(strstr(page, whole), "no line %s in:\n%s", line, page);
}

static cpool_metrics named(const char *name) {
    cpool_metrics metrics = {.policy = cpool_policy_default()};
    memset(metrics.policy.name, 0, sizeof metrics.policy.name);
    memcpy(metrics.policy.name, name, strnlen(name, sizeof metrics.policy.name));
    return metrics;
}

Test(prometheus, each_statistic_has_its_own_series) {
    cpool_metrics metrics = named("a");
    metrics.policy.minimum_idle = 1;
    metrics.stats = (cpool_stats){.idle = 2,
                                  .active = 3,
                                  .checking = 4,
                                  .opening = 5,
                                  .closing = 6,
                                  .maximum = 7,
                                  .pending = 8,
                                  .stuck = 9,
                                  .paused = true,
                                  .acquired = UINT64_MAX,
                                  .waited = 10,
                                  .timeouts_exhausted = 11,
                                  .timeouts_unusable = 12,
                                  .timeouts_connect_failed = 13,
                                  .overloads = 14,
                                  .created = 15,
                                  .open_failures = 16,
                                  .leaks = 17,
                                  .rollbacks = 18,
                                  .closed_for = {20, 21, 22, 23, 24, 25, 26, 27, 28, 29}};
    page = cpool_prometheus_of(&metrics, 1, NULL);
    static const char *const lines[] = {
        "cpool_minimum_connections{pool=\"a\"} 1",
        "cpool_connections{pool=\"a\",state=\"idle\"} 2",
        "cpool_connections{pool=\"a\",state=\"active\"} 3",
        "cpool_connections{pool=\"a\",state=\"checking\"} 4",
        "cpool_connections{pool=\"a\",state=\"opening\"} 5",
        "cpool_connections{pool=\"a\",state=\"closing\"} 6",
        "cpool_maximum_connections{pool=\"a\"} 7",
        "cpool_pending_callers{pool=\"a\"} 8",
        "cpool_stuck_calls{pool=\"a\"} 9",
        "cpool_paused{pool=\"a\"} 1",
        "cpool_acquired_total{pool=\"a\"} 18446744073709551615",
        "cpool_waited_total{pool=\"a\"} 10",
        "cpool_timeouts_total{pool=\"a\",cause=\"exhausted\"} 11",
        "cpool_timeouts_total{pool=\"a\",cause=\"unusable\"} 12",
        "cpool_timeouts_total{pool=\"a\",cause=\"connect_failed\"} 13",
        "cpool_overloads_total{pool=\"a\"} 14",
        "cpool_opened_total{pool=\"a\"} 15",
        "cpool_open_failures_total{pool=\"a\"} 16",
        "cpool_leaks_total{pool=\"a\"} 17",
        "cpool_rollbacks_total{pool=\"a\"} 18",
        "# TYPE cpool_connections gauge",
        "# TYPE cpool_closed_total counter",
        "# TYPE cpool_open_seconds histogram"};
    for (size_t i = 0; i < sizeof lines / sizeof *lines; i++)
        expect_line(lines[i]);
    static const char *const reasons[] = {"lifetime", "idle",      "dead",    "reset_failed",
                                          "evicted",  "refreshed", "surplus", "uses",
                                          "detached", "shutdown"};
    for (size_t i = 0; i < CPOOL_CLOSE_REASONS; i++) {
        char line[128];
        snprintf(line, sizeof line, "cpool_closed_total{pool=\"a\",reason=\"%s\"} %zu", reasons[i],
                 20 + i);
        expect_line(line);
    }
}

Test(prometheus, histograms_are_cumulative_seconds_in_any_locale) {
    cr_assert(setlocale(LC_ALL, "tr_TR.ISO-8859-9"), "run this through make, which sets LOCPATH");
    cpool_metrics metrics = named("a");
    metrics.wait = (cpool_histogram){{[0] = 5, [3] = 2, [CPOOL_BUCKETS - 1] = 1}, 61000000050};
    metrics.hold.sum_ns = 2000000000;
    page = cpool_prometheus_of(&metrics, 1, NULL);
    expect_line("cpool_wait_seconds_bucket{pool=\"a\",le=\"0.00001\"} 5");
    cr_assert(strstr(page, "\"} 7\ncpool_wait_seconds_bucket{pool=\"a\",le=\"+Inf\"} 8\n"));
    expect_line("cpool_wait_seconds_sum{pool=\"a\"} 61.00000005");
    expect_line("cpool_wait_seconds_count{pool=\"a\"} 8");
    expect_line("cpool_hold_seconds_sum{pool=\"a\"} 2");
    expect_line("cpool_open_seconds_sum{pool=\"a\"} 0");
}

#define BAD "\xef\xbf\xbd"

/* The page is also left in CPOOL_METRICS_PAGE, for promtool. */
Test(prometheus, any_name_stays_one_distinct_label) {
    static const char *const cases[][2] = {
        {"a\"} 1\nb\\", "a\\\"} 1\\nb\\\\\""},
        {"", "\""},
        {"caf\xc3\xa9 \xe2\x82\xac \xf0\x9f\x90\x98",
         "caf\xc3\xa9 \xe2\x82\xac \xf0\x9f\x90\x98\""},
        {"caf\xe9", "caf" BAD "\""},
        {"caf\xc3", "caf" BAD "\",duplicate=\"1\""},
        {"\xc0\x80\xe0\x80\x80", BAD BAD BAD BAD BAD "\""},
        {"\xed\xa0\x80\xf4\x90\x80\x80", BAD BAD BAD BAD BAD BAD BAD "\""},
        {"default", "default\""},
        {"default", "default\",duplicate=\"1\""},
        {"default", "default\",duplicate=\"2\""}};
    enum {
        COUNT = sizeof cases / sizeof *cases
    };
    cpool_metrics all[COUNT + 1];
    for (size_t i = 0; i < COUNT; i++) {
        all[i] = named(cases[i][0]);
        all[i].stats.pending = (uint32_t)i;
    }
    all[COUNT] = named("");
    memset(all[COUNT].policy.name, 0xf0, sizeof all[COUNT].policy.name);
    page = cpool_prometheus_of(all, COUNT + 1, NULL);
    for (size_t i = 0; i < COUNT; i++) {
        char line[128];
        snprintf(line, sizeof line, "cpool_pending_callers{pool=\"%s} %zu", cases[i][1], i);
        expect_line(line);
    }
    const char *path = getenv("CPOOL_METRICS_PAGE");
    if (path) {
        FILE *copy = fopen(path, "w");
        cr_assert(copy && fputs(page, copy) >= 0 && !fclose(copy));
    }
}

Test(prometheus, live_pools_are_one_call) {
    cpool *pools[] = {plain_pool("orders", 3), plain_pool("jobs", 1)};
    cpool_lease lease;
    cr_assert_eq(cpool_acquire(pools[0], &lease, NULL), CPOOL_OK);
    page = cpool_prometheus(pools, 2, NULL);
    expect_line("cpool_connections{pool=\"orders\",state=\"active\"} 1");
    expect_line("cpool_wait_seconds_count{pool=\"orders\"} 1");
    expect_line("cpool_open_seconds_count{pool=\"orders\"} 1");
    expect_line("cpool_maximum_connections{pool=\"jobs\"} 1");
    expect_line("cpool_acquired_total{pool=\"jobs\"} 0");
    cpool_release(&lease);
    for (size_t i = 0; i < 2; i++)
        cr_assert_eq(cpool_destroy(pools[i], CPOOL_FOREVER), CPOOL_OK);
}

Test(prometheus, no_pools_is_a_page_and_a_null_pool_is_an_error) {
    cpool_error error;
    cr_assert_null(cpool_prometheus((cpool *[]){NULL}, 1, &error));
    cr_assert_eq(error.status, CPOOL_INVALID);
    cr_assert_null(cpool_prometheus_of(NULL, 1, NULL));
    page = cpool_prometheus(NULL, 0, NULL);
    cr_assert(page && !strchr(page, '{'));
}
