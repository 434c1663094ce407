#define _GNU_SOURCE
#include "plain_pool.h"

#include <locale.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

TestSuite(advice, .timeout = 120);

/* A minute of steady traffic, with one loan in ten timed. */
static cpool_metrics minute_of(uint32_t maximum, uint64_t rate, double hold_ms, double wait_ms) {
    uint64_t loans = rate * 60, timed = loans / 10;
    return (cpool_metrics){.stats = {.maximum = maximum, .total = maximum, .acquired = loans},
                           .wait = {{loans}, (uint64_t)((double)loans * wait_ms * 1e6)},
                           .hold = {{0, timed}, (uint64_t)((double)timed * hold_ms * 1e6)},
                           .uptime_ns = 60000000000};
}

static cpool_advice expect(cpool_advice advice, const char *verdict, const char *words) {
    cr_assert_str_eq(cpool_finding_name(advice.verdict), verdict, "%s", advice.message);
    cr_assert(strstr(advice.message, words), "%s", advice.message);
    return advice;
}

static cpool_advice judge(cpool_metrics metrics) {
    return cpool_advise_between(NULL, &metrics);
}

Test(advice, demand_is_the_rate_of_all_loans_times_the_mean_of_the_sample) {
    cr_assert(setlocale(LC_ALL, "tr_TR.ISO-8859-9"), "run this through make, which sets LOCPATH");
    cpool_advice advice = expect(judge(minute_of(10, 200, 22.5, 0)), "right",
                                 "200 loans a second, held 22.5 ms each, keep 4.5 of 10 ");
    cr_assert_float_eq(advice.rate, 200, 1e-9);
    cr_assert_float_eq(advice.hold_seconds, 0.0225, 1e-9);
    cr_assert_float_eq(advice.demand, 4.5, 1e-9);
    cr_assert_eq(advice.suggested, 10);
}

Test(advice, a_pool_far_above_its_demand_is_too_large) {
    cr_assert_eq(expect(judge(minute_of(200, 200, 20, 0)), "too_large", ": 8 would").suggested, 8);
    expect(judge(minute_of(15, 200, 20, 0)), "right", "right");
}

Test(advice, waiting_for_probes_or_opens_is_not_queueing) {
    expect(judge(minute_of(200, 2, 0.3, 0.3)), "too_large", "too large");
    cpool_metrics cold = minute_of(10, 2, 1, 5);
    cold.open.sum_ns = cold.wait.sum_ns;
    expect(judge(cold), "too_large", "too large");
}

Test(advice, a_pool_that_bursts_fill_is_not_shrunk) {
    expect(judge(minute_of(10, 20, 10, 8)), "right", "Bursts");
}

Test(advice, connections_that_stay_lent_are_not_advised_away) {
    cpool_metrics metrics = minute_of(10, 20, 1, 0);
    metrics.stats.active = 6;
    expect(judge(metrics), "right", "right");
}

Test(advice, short_loans_that_queue_need_a_larger_pool) {
    cr_assert_eq(expect(judge(minute_of(4, 390, 10, 30)), "too_small", "try 8").suggested, 8);
    expect(judge(minute_of(4, 390, 10, 0)), "right", "right");
    cpool_metrics refusing = minute_of(4, 400, 10, 0);
    refusing.stats.overloads = refusing.stats.acquired * 3;
    cr_assert_eq(expect(judge(refusing), "too_small", "72000 were").suggested, 24);
}

Test(advice, long_loans_that_queue_need_faster_borrowers) {
    cpool_metrics metrics = minute_of(10, 5, 2000, 9000);
    metrics.stats.active = 10;
    metrics.stats.timeouts_exhausted = 40;
    cr_assert_eq(expect(judge(metrics), "slow_borrowers", "background jobs").suggested, 10);
}

Test(advice, leaks_are_seen_with_or_without_leak_detection) {
    cpool_metrics reported = minute_of(10, 100, 1, 0), starved = reported;
    reported.stats.leaks = 2;
    expect(judge(reported), "leaking", "2 loans passed");
    starved.stats.active = 9;
    starved.stats.timeouts_exhausted = 5;
    expect(judge(starved), "leaking", "9 stay lent");
}

Test(advice, a_failing_server_or_a_pause_is_not_a_matter_of_size) {
    cpool_metrics failing = minute_of(4, 390, 10, 30), paused = failing;
    failing.stats.timeouts_connect_failed = 3;
    expect(judge(failing), "unavailable", "3 callers");
    paused.stats.paused = true;
    expect(judge(paused), "unavailable", "paused");
    cpool_metrics resumed = minute_of(4, 390, 10, 0);
    resumed.stats.timeouts_exhausted = resumed.stats.timeouts_paused = 7;
    expect(judge(resumed), "unavailable", "7 callers");
}

Test(advice, too_little_traffic_gives_no_verdict) {
    expect(judge(minute_of(10, 1, 5, 0)), "unknown", "Too few");
    expect(judge((cpool_metrics){.stats.maximum = 1}), "unknown", "Too few");
    expect(cpool_advise(NULL, NULL), "unknown", "no pool");
    expect(cpool_advise_between(NULL, NULL), "unknown", "no pool");
}

Test(advice, only_the_time_between_snapshots_counts) {
    cpool_metrics before = minute_of(10, 900, 10, 30), after = minute_of(10, 50, 2, 0);
    before.stats.leaks = after.stats.leaks = 1;
    after.uptime_ns += before.uptime_ns;
    after.stats.acquired += before.stats.acquired;
    after.hold.buckets[1] += before.hold.buckets[1];
    after.hold.sum_ns += before.hold.sum_ns;
    after.wait.sum_ns += before.wait.sum_ns;
    expect(cpool_advise_between(&before, &after), "too_large", "50 loans a second, held 2 ms");
    cpool_metrics forked = minute_of(10, 70, 2, 0);
    expect(cpool_advise_between(&after, &forked), "too_large", "70 loans a second");
}

static atomic_bool stopping;

static void *borrow(void *pool) {
    for (cpool_lease lease; !stopping && !cpool_acquire(pool, &lease, NULL); cpool_release(&lease))
        usleep(2000);
    return NULL;
}

/* Asks again until the pool has timed enough loans to judge. */
static cpool_advice advice_under_load(uint32_t size, size_t threads) {
    cpool *pool = plain_pool("live", size);
    pthread_t borrowers[8];
    for (size_t i = 0; i < threads; i++)
        cr_assert(!pthread_create(&borrowers[i], NULL, borrow, pool));
    while (cpool_get_stats(pool).acquired < 50)
        usleep(1000);
    cpool_metrics start = {0}, since;
    cpool_advise(pool, &start);
    cpool_advice advice;
    do {
        usleep(300000);
        since = start;
        advice = cpool_advise(pool, &since);
    } while (advice.verdict == CPOOL_ADVICE_UNKNOWN);
    cr_assert_gt(since.stats.acquired, start.stats.acquired);
    stopping = true;
    for (size_t i = 0; i < threads; i++)
        pthread_join(borrowers[i], NULL);
    cr_assert_eq(cpool_destroy(pool, CPOOL_FOREVER), CPOOL_OK);
    cr_assert_geq(advice.hold_seconds, 0.001, "%s", advice.message);
    return advice;
}

Test(advice, a_live_pool_of_200_for_two_threads_is_too_large) {
    cr_assert_leq(expect(advice_under_load(200, 2), "too_large", "of 200").suggested, 16);
}

Test(advice, a_live_pool_of_2_for_eight_threads_is_too_small) {
    cr_assert_gt(expect(advice_under_load(2, 8), "too_small", "of 2 ").suggested, 2);
}

Test(advice, a_live_pool_whose_loans_never_end_is_leaking) {
    cpool *pool = plain_pool("live", 2);
    cpool_lease leases[3];
    for (size_t i = 0; i < 2; i++)
        cr_assert_eq(cpool_acquire(pool, &leases[i], NULL), CPOOL_OK);
    cr_assert_eq(cpool_acquire_within(pool, 20, &leases[2], NULL), CPOOL_EXHAUSTED);
    expect(cpool_advise(pool, NULL), "leaking", "2 stay lent");
    for (size_t i = 0; i < 2; i++)
        cpool_release(&leases[i]);
    cr_assert_eq(cpool_destroy(pool, CPOOL_FOREVER), CPOOL_OK);
}
