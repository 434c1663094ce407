/* Probe only after idleness. */
#include "fixture.h"

/* Runs the test with a blocking probe and with a non-blocking one. */
#define EITHER_PROBE(name)                                                                         \
    static void name(void);                                                                        \
    SIMULATED(probing, name) {                                                                     \
        name();                                                                                    \
    }                                                                                              \
    SIMULATED(probing_without_blocking, name) {                                                    \
        use(MOCK_NONBLOCKING);                                                                     \
        name();                                                                                    \
    }                                                                                              \
    static void name(void)

static void use_after(int64_t milliseconds) {
    clock_sleep(milliseconds);
    release_unchanged(take());
}

EITHER_PROBE(there_is_no_probe_within_the_window) {
    start(1);
    for (int i = 0; i < 10; i++)
        use_after(499 - tick());
    expect_equal(conn(1)->probes, 0);
}

EITHER_PROBE(there_is_one_probe_beyond_the_window) {
    start(1);
    use_after(0);
    for (int i = 1; i <= 10; i++) {
        use_after(501 + tick());
        use_after(0);
        expect_equal(conn(1)->probes, i);
    }
}

EITHER_PROBE(a_connection_opened_for_the_floor_counts_as_just_used) {
    policy.minimum_idle = 2;
    server.create.delay_ms = 2000;
    start(2);
    expect_ok(cpool_warm(pool, 5000, &error));
    clock_sleep(400);
    expect_equal(held(take())->probes, 0);
    clock_sleep(200);
    expect_equal(held(take())->probes, 1);
}

EITHER_PROBE(a_stopped_process_probes_before_any_pool_thread_has_run) {
    start(1);
    use_after(0);
    use_after(0);
    clock_jump(600);
    expect_equal(held(take())->probes, 1);
}

EITHER_PROBE(a_window_of_zero_probes_on_every_acquire) {
    policy.alive_bypass_window_ms = 0;
    start(1);
    for (int i = 1; i <= 5; i++) {
        release_unchanged(take());
        expect_equal(conn(1)->probes, i);
    }
    cpool_lease *lease = take();
    task *waiter = ask(1000);
    release_unchanged(lease);
    expect_ok(join(waiter));
    expect_equal(conn(1)->probes, 7);
}

EITHER_PROBE(a_window_of_one_millisecond_is_honoured) {
    policy.alive_bypass_window_ms = 1;
    start(1);
    use_after(0);
    for (int i = 1; i <= 10; i++) {
        use_after(2);
        release_unchanged(take());
        expect_equal(conn(1)->probes, i);
    }
}

EITHER_PROBE(an_endless_window_never_probes) {
    policy.alive_bypass_window_ms = CPOOL_FOREVER;
    start(1);
    use_after(0);
    use_after(100000);
    expect_equal(conn(1)->probes, 0);
}

EITHER_PROBE(a_pool_of_dead_connections_serves_the_first_caller) {
    start(20);
    fill(20);
    use_after(1000);
    clock_sleep(1000);
    mock_afflict(&server, MOCK_DEAD);
    mark();
    expect_equal(held(take())->health, MOCK_ALIVE);
    expect_between(elapsed(), 0, 5);
    expect(stats().closed_for[CPOOL_CLOSE_DEAD] > 0);
}

EITHER_PROBE(a_pool_of_silent_connections_costs_about_one_validation_timeout) {
    policy.validation_timeout_ms = 100;
    start(20);
    fill(20);
    clock_sleep(1000);
    mock_afflict(&server, MOCK_SILENT);
    mark();
    expect_equal(held(take_within(1000))->health, MOCK_ALIVE);
    expect_between(elapsed(), 100, 170);
}

EITHER_PROBE(ten_callers_all_survive_a_restart) {
    task *callers[10];
    start(10);
    fill(10);
    clock_sleep(1000);
    mock_afflict(&server, MOCK_DEAD);
    server.validate.delay_ms = server.create.delay_ms = 2;
    for (int i = 0; i < 10; i++)
        callers[i] = ask(100);
    for (int i = 0; i < 10; i++) {
        expect_ok(join(callers[i]));
        expect_equal(held(&callers[i]->lease)->health, MOCK_ALIVE);
    }
}

EITHER_PROBE(a_recently_used_connection_is_preferred_to_a_probe) {
    start(2);
    cpool_lease *own = take();
    clock_sleep(1000);
    task *other = ask(1000);
    expect_ok(join(other));
    release_unchanged(&other->lease);
    release_unchanged(own);
    take();
    expect_equal(conn(1)->probes + conn(2)->probes, 0);
}
