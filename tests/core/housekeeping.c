/* Housekeeping, and the limits on a connection's age and uses. */
#include "fixture.h"

static void start_warm(uint32_t floor, uint32_t ceiling) {
    policy.minimum_idle = floor;
    start(ceiling);
    expect_ok(cpool_warm(pool, 10000, &error));
}

static int64_t age_at_close(int id) {
    expect(conn(id)->closed);
    return milliseconds_between(conn(id)->opened_at, conn(id)->closed_at);
}

SIMULATED(housekeeping, nothing_starts_before_the_first_acquire) {
    int threads = census_threads();
    policy.minimum_idle = 3;
    start(5);
    apply();
    cpool_refresh(pool);
    cpool_pause(pool);
    cpool_resume(pool);
    clock_sleep(100000);
    expect_equal(stats().total, 0);
    expect_equal(census_threads(), threads);
    expect_equal(server.create.calls, 0);
    take();
    expect_equal(stats().total, 3);
}

SIMULATED(housekeeping, the_floor_is_refilled_after_an_eviction) {
    start_warm(3, 3);
    evict(take());
    clock_sleep(policy.housekeeping_interval_ms);
    expect_equal(stats().idle, 3);
    expect_equal(server.created, 4);
}

SIMULATED(lifetime, the_reaper_retires_an_aged_connection_and_refills_the_floor) {
    policy.max_lifetime_ms = 1000;
    policy.max_lifetime_jitter = 0;
    policy.housekeeping_interval_ms = 20;
    start_warm(1, 1);
    clock_sleep(1500);
    expect_between(age_at_close(1), 1000 - tick(), 1020);
    expect_equal(stats().closed_for[CPOOL_CLOSE_LIFETIME], 1);
    expect_equal(stats().idle, 1);
}

SIMULATED(lifetime, an_aged_connection_is_not_lent_even_before_the_reaper_runs) {
    policy.max_lifetime_ms = 100;
    start(1);
    cycle();
    cycle();
    clock_jump(101 + tick());
    expect_equal(cycle(), 2);
}

SIMULATED(lifetime, constant_use_does_not_prolong_it) {
    static const int64_t lifetimes[] = {1, 3, 50};
    policy.max_lifetime_jitter = 0;
    for (int i = 0; i < 3; i++) {
        policy.max_lifetime_ms = lifetimes[i];
        start(1);
        for (int loans = 0; loans < 120; loans++) {
            cpool_lease *lease = take();
            int64_t slack = lifetimes[i] > 10 ? tick() : 0;
            expect(clock_now() - held(lease)->opened_at <= (lifetimes[i] + slack) * MILLISECOND);
            clock_sleep_until(clock_now() + lifetimes[i] * MILLISECOND / 7);
            release(lease);
        }
        expect_between(server.created, 15, 21);
        stop();
    }
}

SIMULATED(lifetime, a_connection_that_ages_while_lent_is_not_handed_to_a_waiter) {
    policy.max_lifetime_ms = 100;
    start(1);
    cpool_lease *lease = take();
    task *waiter = ask(1000);
    clock_sleep(200);
    release(lease);
    expect_ok(join(waiter));
    expect_equal(held(&waiter->lease)->id, 2);
}

SIMULATED(lifetime, a_connection_that_ages_while_lent_is_closed_after_its_release) {
    policy.max_lifetime_ms = 100;
    policy.housekeeping_interval_ms = 50;
    start(1);
    cpool_lease *lease = take();
    clock_sleep(200);
    release(lease);
    clock_sleep(51);
    expect(conn(1)->closed);
}

SIMULATED(lifetime, a_connection_that_ages_during_its_probe_is_not_lent) {
    policy.max_lifetime_ms = 1000;
    policy.max_lifetime_jitter = 0;
    start(1);
    cycle();
    clock_sleep(980);
    server.validate.delay_ms = 40;
    expect_equal(cycle(), 2);
}

static void watch_twenty_expire(int64_t *ages) {
    policy.max_lifetime_ms = 100000;
    policy.max_lifetime_jitter = 0.5;
    policy.housekeeping_interval_ms = 1000;
    policy.idle_timeout_ms = 0;
    if (!pool)
        start(20);
    int before = server.created;
    fill(20);
    clock_sleep(102000);
    for (int i = 0; i < 20; i++)
        ages[i] = age_at_close(before + i + 1);
}

SIMULATED(lifetime, jitter_only_shortens_it_and_spreads_the_closes) {
    int64_t ages[20], least = INT64_MAX, most = 0;
    watch_twenty_expire(ages);
    for (int i = 0; i < 20; i++) {
        expect_between(ages[i], 50000 - tick(), 101000);
        least = ages[i] < least ? ages[i] : least;
        most = ages[i] > most ? ages[i] : most;
    }
    expect(most - least > 15000);
}

static int channel[2];

static void send_ages(void) {
    int64_t ages[20];
    watch_twenty_expire(ages);
    expect_equal(write(channel[1], ages, sizeof ages), sizeof ages);
}

SIMULATED(lifetime, jitter_differs_between_forked_processes) {
    int64_t ages[2][20], difference = 0;
    watch_twenty_expire(ages[0]);
    expect(!pipe(channel));
    for (int child = 0; child < 2; child++) {
        expect_equal(in_child(send_ages), 0);
        expect_equal(read(channel[0], ages[child], sizeof ages[0]), sizeof ages[0]);
    }
    for (int i = 0; i < 20; i++)
        difference += llabs(ages[0][i] - ages[1][i]);
    expect(difference > 50000);
}

SIMULATED(lifetime, few_of_twenty_opened_together_are_ever_missing) {
    policy.keepalive_time_ms = 0;
    policy.maximum_opening = 20;
    server.create.delay_ms = 2000;
    start_warm(20, 20);
    while (elapsed() < 3 * policy.max_lifetime_ms + 10000) {
        clock_sleep(1900);
        expect_between(cpool_get_stats(pool).total, 14, 20);
    }
    expect(server.created >= 80);
}

SIMULATED(lifetime, zero_means_no_limit_and_turns_off_pings_and_idle_closes) {
    policy.max_lifetime_ms = policy.keepalive_time_ms = policy.idle_timeout_ms = 0;
    start(1);
    cycle();
    clock_jump(INT64_C(400) * 24 * 3600 * 1000);
    expect_equal(stats().idle, 1);
    expect_equal(conn(1)->probes, 0);
    expect_equal(cycle(), 1);
}

SIMULATED(uses, a_connection_is_closed_after_maximum_uses_loans) {
    for (mock_kind kind = MOCK_PLAIN; kind <= MOCK_NONBLOCKING; kind++)
        for (uint32_t uses = 1; uses <= 3; uses += 2) {
            use(kind);
            policy.maximum_uses = uses;
            start(1);
            for (uint32_t i = 0; i < 4 * uses; i++)
                expect_equal(cycle(), 1 + i / uses);
            expect_equal(stats().closed_for[CPOOL_CLOSE_USES], 4);
            stop();
        }
}

SIMULATED(uses, pings_and_probes_are_not_uses) {
    policy.maximum_uses = 3;
    policy.keepalive_time_ms = 1000;
    start(1);
    for (int i = 0; i < 3; i++) {
        expect_equal(cycle(), 1);
        clock_sleep(65000);
    }
    expect(conn(1)->closed);
}

SIMULATED(keepalive, pings_after_each_silence_and_no_sooner) {
    for (mock_kind kind = MOCK_PLAIN; kind <= MOCK_NONBLOCKING; kind++) {
        use(kind);
        policy.keepalive_time_ms = 1000;
        policy.housekeeping_interval_ms = 20;
        start(1);
        release_unchanged(take());
        for (int pings = 0; pings < 3; pings++) {
            int64_t since = pings ? conn(1)->probed_at : clock_now();
            clock_sleep_until(since + (999 - tick()) * MILLISECOND);
            expect_equal(conn(1)->probes, pings);
            clock_sleep(25 + 2 * tick());
            expect_equal(conn(1)->probes, pings + 1);
        }
        stop();
    }
}

SIMULATED(keepalive, a_connection_in_use_is_not_pinged) {
    policy.keepalive_time_ms = 300;
    policy.housekeeping_interval_ms = 50;
    start(1);
    for (int i = 0; i < 15; i++) {
        cycle();
        clock_sleep(200);
    }
    expect_equal(conn(1)->probes, 0);
}

static void start_pinging(void) {
    policy.keepalive_time_ms = 1000;
    policy.housekeeping_interval_ms = 20;
    policy.alive_bypass_window_ms = CPOOL_FOREVER;
    policy.validation_timeout_ms = 200;
    start_warm(4, 4);
}

SIMULATED(keepalive, pings_go_one_at_a_time) {
    server.validate.delay_ms = 30;
    start_pinging();
    clock_sleep(1300);
    expect_equal(server.validate.calls, 4);
    expect_equal(server.validate.peak, 1);
}

SIMULATED(keepalive, the_others_stay_available_during_a_ping) {
    server.validate.hold = MOCK_ALWAYS;
    start_pinging();
    clock_sleep(1100);
    expect_equal(stats().checking, 1);
    for (int i = 0; i < 3; i++)
        take_within(0);
}

SIMULATED(keepalive, a_ping_that_overran_delays_no_other) {
    server.validate.hold = 1;
    start_pinging();
    clock_sleep(1300);
    expect_equal(server.validate.calls, 4);
    expect_equal(stats().stuck, 1);
}

SIMULATED(keepalive, a_failed_ping_closes_and_the_floor_replaces) {
    start_pinging();
    conn(2)->health = MOCK_DEAD;
    conn(3)->health = MOCK_SILENT;
    clock_sleep(1400);
    expect(conn(2)->closed && conn(3)->closed);
    expect_equal(stats().closed_for[CPOOL_CLOSE_DEAD], 2);
    expect_equal(stats().idle, 4);
}

SIMULATED(keepalive, a_ping_is_not_use) {
    policy.keepalive_time_ms = 300;
    policy.idle_timeout_ms = 1000;
    policy.housekeeping_interval_ms = 20;
    start(1);
    cycle();
    clock_sleep(1100);
    expect_equal(conn(1)->probes, 3);
    expect_between(age_at_close(1), 1000, 1021 + tick());
}

SIMULATED(keepalive, comes_down_to_half_of_the_servers_idle_limit) {
    server.idle_limit_ms = 2000;
    policy.housekeeping_interval_ms = 100;
    start(2);
    fill(2);
    expect_equal(cpool_get_policy(pool).keepalive_time_ms, 1000);
    expect_equal(reported(CPOOL_EVENT_ADJUSTED)->count, 1);
    expect_text(reported(CPOOL_EVENT_ADJUSTED)->message, "keepalive_time_ms");
    clock_sleep(1200);
    expect_equal(server.validate.calls, 2);
    apply();
    expect_equal(cpool_get_policy(pool).keepalive_time_ms, 1000);
}

SIMULATED(keepalive, beats_the_servers_idle_limit_under_the_default_interval) {
    server.idle_limit_ms = 2000;
    start(1);
    for (int i = 0; i < 3; i++) {
        clock_sleep(1900);
        cycle();
        int probes = conn(1)->probes;
        clock_sleep(1999);
        expect(conn(1)->probes > probes);
    }
}

SIMULATED(idleness, connections_close_down_to_the_floor_with_lent_ones_counted) {
    policy.idle_timeout_ms = 1000;
    policy.housekeeping_interval_ms = 50;
    start_warm(3, 8);
    fill(8);
    take();
    clock_sleep(990);
    expect_equal(stats().total, 8);
    clock_sleep(65 + tick());
    expect_equal(stats().total, 3);
    clock_sleep(3000);
    expect_equal(stats().closed_for[CPOOL_CLOSE_IDLE], 5);
    expect_equal(server.created, 8);
}

SIMULATED(idleness, counts_from_the_release) {
    static const int64_t holds[] = {0, 30, 900, 1000, 2500};
    policy.idle_timeout_ms = 1000;
    policy.housekeeping_interval_ms = 100;
    start(1);
    for (int i = 0; i < 5; i++) {
        cycle();
        cpool_lease *lease = take();
        clock_sleep(holds[i]);
        int64_t released = clock_now();
        release(lease);
        clock_sleep(1200);
        expect(conn(i + 1)->closed);
        expect_between(milliseconds_between(released, conn(i + 1)->closed_at), 1000, 1101);
    }
}

SIMULATED(idleness, one_millisecond_is_honoured) {
    policy.idle_timeout_ms = policy.housekeeping_interval_ms = 1;
    start(1);
    cycle();
    clock_sleep(3);
    expect(conn(1)->closed);
}

static void trickle(task *self) {
    for (int i = 0; i < 12; i++) {
        expect_ok(cpool_acquire(pool, &self->lease, NULL));
        clock_sleep(1);
        expect_ok(cpool_release(&self->lease));
        clock_sleep(199);
    }
}

static void start_shrinking(void) {
    policy.idle_timeout_ms = 1000;
    policy.housekeeping_interval_ms = 100;
    start(20);
}

SIMULATED(idleness, the_pool_shrinks_after_a_burst_under_steady_traffic) {
    for (mock_kind kind = MOCK_PLAIN; kind <= MOCK_NONBLOCKING; kind++)
        for (int need = 1; need <= 3; need += 2) {
            use(kind);
            start_shrinking();
            fill(20);
            for (int i = 0; i < 100; i++) {
                fill(need);
                clock_sleep(20);
            }
            expect_between(stats().total, need, need + 2);
            expect_equal(server.created, 20);
            stop();
        }
}

static void join_the_burst_then_trickle(task *self) {
    expect_ok(cpool_acquire(pool, &self->lease, NULL));
    clock_sleep(200);
    expect_ok(cpool_release(&self->lease));
    clock_sleep(100);
    trickle(self);
}

SIMULATED(idleness, the_pool_shrinks_when_many_threads_take_turns) {
    task *threads[10];
    start_shrinking();
    for (int i = 0; i < 10; i++) {
        threads[i] = spawn(join_the_burst_then_trickle, NULL);
        clock_sleep(15);
    }
    expect_equal(stats().total, 10);
    clock_sleep(2400);
    expect_between(stats().total, 1, 3);
    for (int i = 0; i < 10; i++)
        join(threads[i]);
}

SIMULATED(housekeeping, an_idle_pool_with_nothing_due_never_wakes) {
    policy.max_lifetime_ms = policy.keepalive_time_ms = policy.idle_timeout_ms = 0;
    start_warm(4, 4);
    fill(4);
    clock_sleep(120000);
    uint64_t before = clock_wakeups();
    clock_sleep(3600000);
    expect_equal(clock_wakeups() - before, 0);
}

SIMULATED(housekeeping, an_empty_pool_never_wakes) {
    policy.leak_detection_threshold_ms = 1000;
    start(4);
    evict(take());
    clock_sleep(120000);
    uint64_t before = clock_wakeups();
    clock_sleep(3600000);
    expect_equal(clock_wakeups() - before, 0);
}

SIMULATED(housekeeping, an_idle_pool_sleeps_until_its_next_job) {
    policy.keepalive_time_ms = 500000;
    policy.housekeeping_interval_ms = 1000;
    start(4);
    fill(4);
    clock_sleep(120000);
    uint64_t before = clock_wakeups();
    clock_sleep(370000);
    expect_equal(clock_wakeups() - before, 0);
    clock_sleep(12000);
    expect_equal(server.validate.calls, 4);
}

SIMULATED(housekeeping, workers_leave_when_there_is_no_work) {
    int threads = census_threads();
    policy.maximum_opening = 8;
    server.create.delay_ms = 10;
    start_warm(8, 8);
    expect_between(census_threads() - threads, 8, 10);
    clock_sleep(100000);
    expect_between(census_threads() - threads, 0, 1);
    evict(take());
    fill(8);
}

SIMULATED(housekeeping, slow_pings_still_reach_every_connection) {
    policy.keepalive_time_ms = 100;
    policy.minimum_idle = 20;
    server.validate.delay_ms = 10;
    start(20);
    expect_ok(cpool_warm(pool, 100, &error));
    clock_sleep(1000);
    for (int id = 1; id <= 20; id++)
        expect_between(conn(id)->probes, 3, 6);
}
