/* The policy's table, and every bad argument and setting. */
#include "fixture.h"

#include <math.h>

typedef struct duration {
    const char *name;
    int64_t *value, standard;
    bool may_be_zero;
} duration;

#define DURATION(field, standard, may_be_zero)                                                     \
    { #field, &policy.field, standard, may_be_zero }
static const duration durations[] = {
    DURATION(connection_timeout_ms, 15000, false), DURATION(max_lifetime_ms, 1800000, true),
    DURATION(alive_bypass_window_ms, 500, true),   DURATION(housekeeping_interval_ms, 30000, false),
    DURATION(keepalive_time_ms, 120000, true),     DURATION(idle_timeout_ms, 600000, true),
    DURATION(validation_timeout_ms, 3000, false),  DURATION(open_timeout_ms, 10000, false),
    DURATION(leak_detection_threshold_ms, 0, true)};
enum {
    DURATIONS = sizeof durations / sizeof *durations
};

static void expect_defaults(void) {
    for (int i = 0; i < DURATIONS; i++)
        expect_equal(*durations[i].value, durations[i].standard);
    expect_equal(policy.maximum_pool_size, 10);
    expect_equal(policy.maximum_opening, 4);
    expect(!policy.minimum_idle && !policy.maximum_pending && !policy.maximum_uses);
    expect(policy.max_lifetime_jitter == 0.1);
}

SIMULATED(settings, the_defaults_are_as_documented_and_null_means_them) {
    expect_defaults();
    pool = cpool_create(&adapter, NULL, NULL);
    policy = cpool_get_policy(pool);
    expect_defaults();
    expect(!policy.observer && !policy.thread_start);
}

SIMULATED(settings, the_pool_keeps_its_own_copies) {
    start(3);
    memset(&policy, 0xff, sizeof policy);
    adapter.create = NULL;
    fill(3);
    expect_equal(cpool_get_policy(pool).maximum_pool_size, 3);
}

/* Checks each way in, and puts `policy` right again. */
static void expect_refused(const char *field) {
    expect_error(cpool_policy_check(&policy, &error), CPOOL_INVALID, field);
    expect_error(cpool_set_policy(pool, &policy, &error), CPOOL_INVALID, field);
    expect_error(cpool_create(&adapter, &policy, &error) ? CPOOL_OK : error.status, CPOOL_INVALID,
                 field);
    expect(!cpool_create(&adapter, &policy, NULL));
    expect_status(cpool_set_policy(pool, &policy, NULL), CPOOL_INVALID);
    expect_equal(server.freed, 0);
    policy = cpool_get_policy(pool);
    expect_defaults();
}

SIMULATED(settings, a_bad_duration_is_refused_by_name) {
    static const int64_t bad[] = {INT64_MIN, -1, 0};
    start(10);
    for (int i = 0; i < DURATIONS; i++)
        for (int j = 0; j < (durations[i].may_be_zero ? 2 : 3); j++) {
            *durations[i].value = bad[j];
            expect_refused(durations[i].name);
        }
}

SIMULATED(settings, a_bad_count_share_or_name_is_refused_by_name) {
    static const uint32_t sizes[] = {0, 65537, UINT32_MAX};
    static const double shares[] = {-0.001, 1, 1.5, NAN, -NAN, INFINITY, -INFINITY};
    start(10);
    for (int i = 0; i < 3; i++) {
        policy.maximum_pool_size = sizes[i];
        expect_refused("maximum_pool_size");
        policy.minimum_idle = sizes[i] ? sizes[i] : 11;
        expect_refused("minimum_idle");
    }
    for (int i = 0; i < 7; i++) {
        policy.max_lifetime_jitter = shares[i];
        expect_refused("max_lifetime_jitter");
    }
    policy.maximum_opening = 0;
    expect_refused("maximum_opening");
    memset(policy.name, 'x', sizeof policy.name);
    expect_refused("name");
    policy = (cpool_policy){0};
    expect_refused("maximum_pool_size");
}

SIMULATED(settings, every_duration_works_at_its_extremes) {
    static const int64_t values[] = {0, 1, INT64_MAX / MILLISECOND, CPOOL_FOREVER - 1,
                                     CPOOL_FOREVER};
    cpool_policy standard = policy;
    for (int i = 0; i < DURATIONS; i++)
        for (int j = !durations[i].may_be_zero; j < 5; j++) {
            policy = standard;
            *durations[i].value = values[j];
            use((i + j) % 3);
            start(2);
            fill(2);
            clock_sleep(values[j] == 1 ? 10 : 1000);
            cpool_lease lease;
            expect_ok(cpool_acquire(pool, &lease, &error));
            expect_ok(cpool_release(&lease));
            if (j > 1)
                expect(server.created == 2 && !stats().closed && !stats().stuck && !stats().leaks);
            stop();
        }
}

SIMULATED(settings, every_count_works_at_its_largest) {
    policy.maximum_opening = policy.maximum_pending = policy.maximum_uses = UINT32_MAX;
    policy.max_lifetime_jitter = 0x1.fffffffffffffp-1;
    policy.max_lifetime_ms = INT64_MAX / MILLISECOND / 2;
    start(2);
    fill(2);
    fill(2);
    expect_equal(server.created, 2);
}

SIMULATED(settings, a_keepalive_that_could_never_fire_reads_as_zero_and_is_reported) {
    static const struct {
        int64_t keepalive, idle, lifetime, floor, effective;
    } cases[] = {{999, 0, 1000, 0, 999}, {1000, 0, 1000, 0, 0}, {1000, 0, 1000, 1, 0},
                 {999, 1000, 0, 0, 999}, {1000, 1000, 0, 0, 0}, {1000, 1000, 0, 1, 1000},
                 {5000, 0, 0, 0, 5000},  {0, 1000, 1000, 0, 0}, {CPOOL_FOREVER, 0, 1000, 0, 0}};
    int adjustments = 0;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        policy.keepalive_time_ms = cases[i].keepalive;
        policy.idle_timeout_ms = cases[i].idle;
        policy.max_lifetime_ms = cases[i].lifetime;
        policy.minimum_idle = (uint32_t)cases[i].floor;
        for (int live = 0; live < 2; live++) {
            live ? apply() : start(1);
            adjustments += cases[i].effective != cases[i].keepalive;
            expect_equal(cpool_get_policy(pool).keepalive_time_ms, cases[i].effective);
            expect_equal(reported(CPOOL_EVENT_ADJUSTED)->count, adjustments);
        }
        stop();
    }
    expect_text(reported(CPOOL_EVENT_ADJUSTED)->message, "keepalive_time_ms");
}

static void expect_bad_adapter(const cpool_adapter *bad, const char *named) {
    expect_error(cpool_create(bad, NULL, &error) ? CPOOL_OK : error.status, CPOOL_INVALID, named);
    expect_equal(server.freed, 0);
    use(MOCK_NONBLOCKING);
}

SIMULATED(arguments, an_incomplete_adapter_is_refused_by_name) {
    expect_bad_adapter(NULL, "adapter");
    adapter.create = NULL;
    expect_bad_adapter(&adapter, "create");
    adapter.validate = NULL;
    expect_bad_adapter(&adapter, "validate");
    adapter.close = NULL;
    expect_bad_adapter(&adapter, "close");
    adapter.on_acquire = NULL;
    expect_bad_adapter(&adapter, "on_acquire");
}

SIMULATED(arguments, a_null_pool_is_refused_or_ignored) {
    cpool_lease lease = {.conn = &server};
    expect_error(cpool_acquire(NULL, &lease, &error), CPOOL_INVALID, "pool");
    expect(!lease.conn);
    expect_error(cpool_acquire_within(NULL, 1, &lease, &error), CPOOL_INVALID, "pool");
    expect_error(cpool_warm(NULL, 1, &error), CPOOL_INVALID, "pool");
    expect_error(cpool_set_policy(NULL, &policy, &error), CPOOL_INVALID, "pool");
    expect_error(cpool_loop_open(NULL, NULL, NULL, &error) ? CPOOL_OK : error.status, CPOOL_INVALID,
                 "pool");
    expect_status(cpool_destroy(NULL, 1), CPOOL_INVALID);
    cpool_shutdown(NULL);
    cpool_refresh(NULL);
    cpool_pause(NULL);
    cpool_resume(NULL);
    cpool_get_policy(NULL);
    expect_equal(cpool_get_stats(NULL).maximum, 0);
    expect_equal(cpool_get_metrics(NULL).uptime_ns, 0);
}

SIMULATED(arguments, other_null_arguments_are_refused) {
    start(1);
    cycle();
    expect_error(cpool_acquire(pool, NULL, &error), CPOOL_INVALID, "lease");
    expect_error(cpool_acquire_within(pool, 0, NULL, &error), CPOOL_INVALID, "lease");
    expect_error(cpool_set_policy(pool, NULL, &error), CPOOL_INVALID, "policy");
    expect_status(cpool_release(NULL), CPOOL_INVALID);
    expect_status(cpool_release_unchanged(NULL), CPOOL_INVALID);
    expect_status(cpool_evict(NULL), CPOOL_INVALID);
    expect(!cpool_detach(NULL));
    expect_equal(stats().idle, 1);
}

SIMULATED(arguments, a_negative_timeout_is_refused_even_with_a_connection_ready) {
    start(1);
    cycle();
    expect_error(attempt(-1), CPOOL_INVALID, "timeout_ms");
    expect_error(attempt(INT64_MIN), CPOOL_INVALID, "timeout_ms");
    expect_error(cpool_warm(pool, -1, &error), CPOOL_INVALID, "timeout_ms");
    expect_status(destroy(-1), CPOOL_INVALID);
    expect_ok(attempt(0));
}

SIMULATED(arguments, the_loop_functions_refuse_bad_ones) {
    start(1);
    cycle();
    cpool_loop *loop = cpool_loop_open(pool, NULL, NULL, NULL);
    cpool_request request;
    expect_error(cpool_loop_acquire(NULL, &request, &error), CPOOL_INVALID, "loop");
    expect_error(cpool_loop_acquire(loop, NULL, &error), CPOOL_INVALID, "request");
    expect_error(cpool_loop_acquire_within(loop, -1, &request, &error), CPOOL_INVALID,
                 "timeout_ms");
    expect_status(cpool_loop_cancel(NULL, &request), CPOOL_INVALID);
    expect_status(cpool_loop_cancel(loop, NULL), CPOOL_INVALID);
    expect_equal(cpool_loop_descriptor(NULL), -1);
    expect(!cpool_loop_collect(NULL, NULL));
    cpool_loop_close(NULL);
    cpool_loop_close(loop);
}

SIMULATED(arguments, each_macro_is_also_a_function) {
    start(1);
    cpool_lease lease;
    cpool_request request;
    cpool_loop *loop = cpool_loop_open(pool, NULL, NULL, NULL);
    expect_ok((cpool_acquire)(pool, &lease, NULL));
    expect_error((cpool_acquire_within)(pool, 1, &request.lease, &error), CPOOL_EXHAUSTED, "");
    expect_status((cpool_loop_acquire_within)(loop, 0, &request, NULL), CPOOL_WOULD_BLOCK);
    expect_ok((cpool_release)(&lease));
    expect_ok((cpool_loop_acquire)(loop, &request, NULL));
    expect_ok((cpool_release_unchanged)(&request.lease));
    cpool_loop_close(loop);
}

SIMULATED(arguments, every_status_has_a_name) {
    expect_text(cpool_status_name(CPOOL_OK), "ok");
    expect_text(cpool_status_name(CPOOL_CONNECT_FAILED), "connect_failed");
    expect_text(cpool_status_name(CPOOL_QUEUED), "queued");
    expect_text(cpool_status_name((cpool_status)(CPOOL_QUEUED + 1)), "unknown");
}
