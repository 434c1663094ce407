/* The statistics and their histograms. */
#include "fixture.h"

static uint64_t count_of(const cpool_histogram *histogram) {
    uint64_t count = 0;
    for (int i = 0; i < CPOOL_BUCKETS; i++)
        count += histogram->buckets[i];
    return count;
}

static size_t bucket_of(int64_t milliseconds) {
    size_t bucket = 0;
    while (cpool_bucket_bound_ns(bucket) < milliseconds * MILLISECOND)
        bucket++;
    return bucket;
}

SIMULATED(statistics, gauges_follow_each_connection_and_caller) {
    use(MOCK_RESETTING);
    start(5);
    cpool_lease *closing = take(), *resetting = take(), *idle = take();
    take();
    server.create.hold = server.reset.hold = server.close.hold = 1;
    evict(closing);
    release(resetting);
    expect_status(attempt(100), CPOOL_CONNECT_FAILED);
    release_unchanged(idle);
    cpool_stats now = stats();
    expect(now.idle == 1 && now.active == 1 && now.checking == 1 && now.closing == 1);
    expect(now.total == 4 && now.opening == 1 && now.maximum == 5 && !now.pending && !now.stuck);
    expect(now.acquired == 4 && now.created == 4 && now.timeouts == 1);
    take();
    ask(1000);
    expect_equal(stats().pending, 1);
}

static void borrow_often(task *self) {
    for (int i = 0; i < 1000; i++) {
        expect_ok(cpool_acquire(pool, &self->lease, NULL));
        expect_ok(cpool_release(&self->lease));
    }
}

SIMULATED(statistics, the_loans_of_exited_threads_still_count) {
    start(2);
    for (int i = 1; i <= 10; i++) {
        join(spawn(borrow_often, NULL));
        expect_equal(stats().acquired, 1000 * i);
    }
    expect_equal(stats().idle, 1);
}

SIMULATED(statistics, a_pool_that_shrank_keeps_its_counts) {
    start(3);
    fill(3);
    cpool_metrics before = cpool_get_metrics(pool);
    cpool_refresh(pool);
    cpool_stats now = stats();
    expect(!now.total && now.acquired == 3 && now.created == 3 && now.closed == 3);
    cpool_metrics metrics = cpool_get_metrics(pool);
    expect(count_of(&before.hold) > 0);
    expect_equal(count_of(&metrics.hold), count_of(&before.hold));
}

SIMULATED(histograms, bounds_rise_from_ten_microseconds_to_forever) {
    expect_equal(cpool_bucket_bound_ns(0), 10000);
    for (size_t i = 1; i < CPOOL_BUCKETS; i++)
        expect(cpool_bucket_bound_ns(i) > cpool_bucket_bound_ns(i - 1));
    expect_equal(cpool_bucket_bound_ns(CPOOL_BUCKETS - 1), CPOOL_FOREVER);
    expect_equal(cpool_bucket_bound_ns(SIZE_MAX), CPOOL_FOREVER);
}

SIMULATED(histograms, wait_has_every_successful_acquire_and_open_every_successful_create) {
    server.create.delay_ms = 70;
    start(1);
    for (int i = 0; i < 100; i++)
        cycle();
    cpool_lease *lease = take();
    expect_status(attempt(5), CPOOL_EXHAUSTED);
    task *waiter = ask(10000);
    clock_sleep(700);
    release(lease);
    expect_ok(join(waiter));
    cpool_metrics metrics = cpool_get_metrics(pool);
    expect_equal(count_of(&metrics.wait), 102);
    expect_equal(metrics.wait.buckets[0], 100);
    expect_equal(metrics.wait.buckets[bucket_of(70)], 1);
    expect_equal(metrics.wait.buckets[bucket_of(700)], 1);
    expect_between(metrics.wait.sum_ns / MILLISECOND, 770, 772);
    expect_equal(metrics.stats.waited, 2);
    expect_equal(count_of(&metrics.open), 1);
    expect_equal(metrics.open.buckets[bucket_of(70)], 1);
    expect_equal(metrics.open.sum_ns / MILLISECOND, 70);
    expect_equal(metrics.uptime_ns / MILLISECOND, elapsed());
    expect_equal(metrics.policy.maximum_pool_size, 1);
}

static void hold_for(int64_t nanoseconds, int loans) {
    for (int i = 0; i < loans; i++) {
        cpool_lease *lease = take();
        if (nanoseconds)
            clock_sleep_until(clock_now() + nanoseconds);
        release(lease);
    }
}

SIMULATED(histograms, hold_measures_loans_and_not_the_time_between) {
    start(1);
    for (int i = 0; i < 20; i++) {
        hold_for(70 * MILLISECOND, 1);
        clock_sleep(200);
    }
    cpool_histogram hold = cpool_get_metrics(pool).hold;
    expect_equal(count_of(&hold), 20);
    expect_equal(hold.buckets[bucket_of(70)], 20);
    expect_between(hold.sum_ns / MILLISECOND, 1400 - 20 * tick(), 1401 + 20 * tick());
}

SIMULATED(histograms, hold_estimates_frequent_loans) {
    start(1);
    hold_for(200000, 600);
    cpool_histogram hold = cpool_get_metrics(pool).hold;
    expect_between(count_of(&hold), 480, 720);
    expect_between(hold.sum_ns / count_of(&hold), 200000, 202000);
}

SIMULATED(histograms, hold_does_not_charge_brief_loans_with_the_time_of_later_long_ones) {
    start(1);
    for (int i = 0; i < 20; i++) {
        hold_for(0, 1000);
        clock_sleep(1);
    }
    hold_for(700000, 300);
    cpool_histogram hold = cpool_get_metrics(pool).hold;
    expect_between(count_of(&hold), 18000, 22500);
    expect_between(hold.sum_ns / MILLISECOND, 210 / 2, 210 * 2);
}
