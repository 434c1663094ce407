/* Opening backs off. */
#include "fixture.h"

/* From the start of the previous create to the start of this one, counting from 0. */
static int64_t gap_before(int index) {
    expect(index < server.create.calls);
    return milliseconds_between(server.create.started_at[index - 1],
                                server.create.started_at[index]);
}

static void expect_doubling(int calls) {
    for (int i = 1, pause = 10; i<calls; i++, pause = pause> 2500 ? 5000 : pause * 2)
        expect_between(gap_before(i), pause, pause + 1);
}

SIMULATED(backoff, doubles_from_10_ms_to_5_s_while_the_caller_waits) {
    server.create.fail = 13;
    start(4);
    take();
    expect_doubling(14);
    expect_equal(stats().open_failures, 13);
}

SIMULATED(backoff, stays_at_5_s_however_long_the_outage) {
    server.create.fail = 80;
    start(1);
    take_within(CPOOL_FOREVER);
    expect_between(elapsed(), 5110 + 71 * 5000, 5110 + 71 * 5001);
}

SIMULATED(backoff, a_new_connection_that_fails_its_probe_is_a_failure) {
    policy.alive_bypass_window_ms = 0;
    server.born = MOCK_DEAD;
    start(4);
    expect_error(attempt(200), CPOOL_UNUSABLE, "the mock did not answer");
    expect_equal(server.create.calls, 5);
    expect_doubling(5);
    expect_equal(reported(CPOOL_EVENT_OPEN_FAILED)->count, 5);
}

SIMULATED(backoff, a_trial_is_probed_even_if_nothing_else_ever_is) {
    for (mock_kind kind = MOCK_PLAIN; kind <= MOCK_NONBLOCKING; kind++) {
        use(kind);
        policy.alive_bypass_window_ms = CPOOL_FOREVER;
        server.create.fail = 1;
        server.born = MOCK_DEAD;
        start(4);
        expect_status(attempt(100), CPOOL_UNUSABLE);
        server.born = MOCK_ALIVE;
        expect_equal(held(take())->probes, 1);
        expect_doubling(5);
        expect_equal(held(take())->probes, 0);
        stop();
    }
}

SIMULATED(backoff, failures_together_count_once_and_trials_go_one_at_a_time) {
    task *last = NULL;
    server.create.hold = 4;
    server.create.fail = 6;
    start(8);
    for (int i = 0; i < 8; i++)
        last = ask(10000);
    expect_equal(server.create.running, 4);
    mock_open_gate(&server.create);
    clock_settle();
    server.create.delay_ms = 100;
    expect_ok(join(last));
    expect_between(gap_before(4), 10, 11);
    expect_between(gap_before(5), 120, 121);
    expect_between(gap_before(6), 140, 141);
    /* The first answer clears the pause, and the rest open side by side. */
    expect_between(gap_before(7), 100, 101);
    expect_equal(gap_before(8), 0);
}

SIMULATED(backoff, starts_from_10_ms_again_after_a_success) {
    server.create.fail = 5;
    start(2);
    take();
    server.create.fail = 1;
    mark();
    take();
    expect_between(elapsed(), 10, 11);
}

SIMULATED(backoff, impatient_callers_cannot_hurry_it) {
    server.create.fail = MOCK_ALWAYS;
    start(4);
    for (int i = 0; i < 100; i++) {
        expect(attempt(i % 2) != CPOOL_OK);
        clock_sleep(1);
    }
    expect_between(server.create.calls, 4, 5);
}

SIMULATED(backoff, open_connections_are_lent_during_the_pause) {
    start(2);
    cpool_lease *lease = take();
    server.create.fail = MOCK_ALWAYS;
    expect_status(attempt(200), CPOOL_CONNECT_FAILED);
    release(lease);
    take_within(0);
}

SIMULATED(backoff, an_overrun_is_a_failure_and_its_late_success_is_kept) {
    policy.open_timeout_ms = 100;
    server.create.hold = 2;
    start(3);
    take();
    expect_between(gap_before(1), 110, 115);
    expect_between(gap_before(2), 120, 125);
    expect_equal(stats().open_failures, 2);
    expect_equal(reported(CPOOL_EVENT_OPEN_FAILED)->count, 2);
    mock_open_gate(&server.create);
    expect_equal(stats().idle, 2);
    expect_equal(server.close.calls, 0);
}

SIMULATED(backoff, an_overrun_that_then_fails_counts_once) {
    policy.open_timeout_ms = 100;
    server.create.delay_ms = 150;
    server.create.fail = 1;
    start(1);
    expect_status(attempt(120), CPOOL_CONNECT_FAILED);
    clock_sleep(100);
    expect_equal(stats().open_failures, 1);
}

SIMULATED(backoff, a_trial_whose_probe_hangs_does_not_block_the_next) {
    policy.validation_timeout_ms = 100;
    server.create.fail = server.validate.hold = 1;
    start(2);
    expect_equal(held(take())->id, 2);
    expect_between(elapsed(), 110, 140);
}

SIMULATED(backoff, an_eviction_on_the_first_loan_makes_the_next_open_a_trial) {
    start(1);
    evict(take());
    cpool_lease *lease = take();
    expect_equal(held(lease)->probes, 1);
    release(lease);
    evict(take());
    expect_equal(held(take())->probes, 0);
}

SIMULATED(backoff, a_permanent_failure_fails_callers_at_once_until_the_pause_ends) {
    server.create.fail = MOCK_ALWAYS;
    server.permanent = true;
    start(4);
    for (int i = 0; i < 5; i++)
        expect_error(attempt(10000), CPOOL_CONNECT_FAILED, MOCK_DENIED);
    expect_error(attempt(0), CPOOL_CONNECT_FAILED, MOCK_DENIED);
    expect_equal(elapsed(), 0);
    expect_equal(server.create.calls, 1);
    clock_sleep(11);
    expect_error(attempt(10000), CPOOL_CONNECT_FAILED, MOCK_DENIED);
    expect_equal(server.create.calls, 2);
    server.create.fail = 0;
    clock_sleep(15);
    expect_status(attempt(10000), CPOOL_CONNECT_FAILED);
    clock_sleep(6);
    expect_ok(attempt(10000));
}

SIMULATED(backoff, a_permanent_failure_fails_everyone_who_waits) {
    server.create.fail = server.create.hold = MOCK_ALWAYS;
    server.permanent = true;
    start(1);
    task *waiters[] = {ask(10000), ask(10000), ask(CPOOL_FOREVER)};
    mock_open_gate(&server.create);
    for (int i = 0; i < 3; i++) {
        expect_status(join(waiters[i]), CPOOL_CONNECT_FAILED);
        expect_text(waiters[i]->error.message, MOCK_DENIED);
    }
    expect_equal(elapsed(), 0);
}

SIMULATED(backoff, a_permanent_failure_is_heard_beside_a_transient_one) {
    server.create.fail = MOCK_ALWAYS;
    server.create.hold = 1;
    start(2);
    task *waiters[] = {ask(10000), ask(10000)};
    server.permanent = true;
    mock_open_gate(&server.create);
    for (int i = 0; i < 2; i++) {
        expect_status(join(waiters[i]), CPOOL_CONNECT_FAILED);
        expect_text(waiters[i]->error.message, MOCK_DENIED);
    }
    expect_equal(elapsed(), 0);
}

SIMULATED(backoff, after_a_permanent_failure_callers_still_wait_for_an_open_connection) {
    start(2);
    cpool_lease *lease = take();
    server.create.fail = MOCK_ALWAYS;
    server.permanent = true;
    task *waiter = ask(1000);
    clock_sleep(100);
    release(lease);
    expect_ok(join(waiter));
}

SIMULATED(backoff, the_floor_retries_a_transient_failure_but_not_a_permanent_one) {
    policy.minimum_idle = 1;
    server.create.fail = MOCK_ALWAYS;
    start(2);
    expect_status(attempt(0), CPOOL_WOULD_BLOCK);
    clock_sleep(100);
    expect_doubling(4);
    server.permanent = true;
    clock_sleep(100000);
    expect_equal(server.create.calls, 5);
    server.create.fail = 0;
    take();
}

SIMULATED(backoff, warm_does_not_count_a_trial_whose_probe_hangs) {
    policy.validation_timeout_ms = 100;
    server.create.fail = 1;
    server.validate.hold = MOCK_ALWAYS;
    start(2);
    expect_status(cpool_warm(pool, 1000, &error), CPOOL_UNUSABLE);
    mock_open_gate(&server.validate);
}

SIMULATED(backoff, after_a_refresh_nobody_waits_for_an_open_to_the_old_server) {
    server.create.hold = 1;
    start(2);
    expect_status(attempt(0), CPOOL_WOULD_BLOCK);
    expect_equal(stats().opening, 1);
    cpool_refresh(pool);
    mark();
    cycle();
    expect_equal(elapsed(), 0);
    mock_open_gate(&server.create);
}
