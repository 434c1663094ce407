/* The deadline is whole, and the pool's work outlives the caller. */
#include "fixture.h"

#include <signal.h>

static void expect_timeout(int64_t timeout_ms, cpool_status cause) {
    mark();
    expect_error(attempt(timeout_ms), cause, "");
    expect_between(elapsed(), timeout_ms, timeout_ms + 1);
    expect(strpbrk(error.message, "0123456789"));
}

static void start_stale(int size) {
    start((uint32_t)size);
    fill(size);
    clock_sleep(1000);
}

SIMULATED(deadline, a_full_pool_is_exhausted_and_the_message_counts) {
    start(7);
    for (int i = 0; i < 7; i++)
        take();
    expect_timeout(1, CPOOL_EXHAUSTED);
    expect_timeout(250, CPOOL_EXHAUSTED);
    expect_text(error.message, "7");
    expect_text(error.message, "250");
    expect_equal(stats().timeouts_exhausted, 2);
    expect_equal(stats().pending, 0);
}

SIMULATED(deadline, plain_acquire_takes_connection_timeout_ms) {
    policy.connection_timeout_ms = 1234;
    start(1);
    take();
    mark();
    cpool_lease lease;
    expect_error(cpool_acquire(pool, &lease, &error), CPOOL_EXHAUSTED, "");
    expect_between(elapsed(), 1234, 1235);
}

SIMULATED(deadline, holds_when_create_ignores_its_own) {
    server.create.hold = 1;
    start(1);
    expect_timeout(100, CPOOL_CONNECT_FAILED);
    expect_timeout(20000, CPOOL_CONNECT_FAILED);
    expect_equal(stats().timeouts_connect_failed, 2);
}

SIMULATED(deadline, holds_when_validate_ignores_its_own) {
    start_stale(1);
    server.validate.hold = 1;
    expect_timeout(100, CPOOL_UNUSABLE);
    expect_timeout(20000, CPOOL_UNUSABLE);
    expect_equal(stats().timeouts_unusable, 2);
}

static void expect_some_timeout(int64_t timeout_ms) {
    mark();
    expect_between(attempt(timeout_ms), CPOOL_EXHAUSTED, CPOOL_UNUSABLE);
    expect_between(elapsed(), timeout_ms, timeout_ms + 1);
}

SIMULATED(deadline, holds_when_reset_ignores_its_own) {
    use(MOCK_RESETTING);
    server.reset.hold = 1;
    start(1);
    cycle();
    expect_some_timeout(100);
    expect_some_timeout(20000);
}

SIMULATED(deadline, holds_when_close_ignores_its_own) {
    start_stale(1);
    mock_afflict(&server, MOCK_DEAD);
    server.close.hold = 1;
    expect_timeout(100, CPOOL_UNUSABLE);
    expect_some_timeout(20000);
}

static void release_after_40_ms(task *self) {
    clock_sleep(40);
    release(self->argument);
}

SIMULATED(deadline, waiting_discarding_and_opening_share_one_budget) {
    policy.alive_bypass_window_ms = 0;
    start(1);
    cpool_lease *lease = take();
    held(lease)->health = MOCK_DEAD;
    server.validate.delay_ms = server.create.delay_ms = 40;
    spawn(release_after_40_ms, lease);
    expect_timeout(100, CPOOL_CONNECT_FAILED);
    expect(conn(1)->closed);
}

SIMULATED(deadline, time_spent_on_dead_connections_is_unusable) {
    start_stale(3);
    mock_afflict(&server, MOCK_SILENT);
    expect_timeout(200, CPOOL_UNUSABLE);
}

SIMULATED(deadline, an_old_dead_connection_is_not_blamed) {
    start_stale(1);
    mock_afflict(&server, MOCK_DEAD);
    take();
    clock_sleep(1);
    expect_timeout(100, CPOOL_EXHAUSTED);
}

SIMULATED(deadline, failing_opens_outrank_dead_connections) {
    start_stale(2);
    mock_afflict(&server, MOCK_DEAD);
    server.create.fail = MOCK_ALWAYS;
    expect_timeout(200, CPOOL_CONNECT_FAILED);
    expect_text(error.message, MOCK_REFUSED);
}

SIMULATED(deadline, a_cleared_failure_leaves_no_stale_text) {
    server.create.fail = MOCK_ALWAYS;
    start(1);
    expect_error(attempt(50), CPOOL_CONNECT_FAILED, MOCK_REFUSED);
    server.create.fail = 0;
    take();
    expect_timeout(50, CPOOL_EXHAUSTED);
    expect(!strstr(error.message, MOCK_REFUSED));
}

SIMULATED(deadline, each_waiter_has_its_own) {
    static const int64_t timeouts[] = {300, 100, 500, 200, 400};
    task *waiters[5];
    start(1);
    take();
    for (int i = 0; i < 5; i++)
        waiters[i] = ask(timeouts[i]);
    for (int i = 0; i < 5; i++) {
        expect_status(join(waiters[i]), CPOOL_EXHAUSTED);
        expect_between(waiters[i]->waited_ms, timeouts[i], timeouts[i] + 1);
    }
}

SIMULATED(deadline, the_largest_timeouts_do_not_overflow) {
    static const int64_t timeouts[] = {CPOOL_FOREVER, CPOOL_FOREVER - 1, INT64_MAX / MILLISECOND,
                                       INT64_MAX / MILLISECOND + 1};
    start(1);
    cpool_lease *lease = take();
    for (int i = 0; i < 4; i++) {
        task *waiter = ask(timeouts[i]);
        clock_sleep(100000);
        expect(!waiter->done);
        release(lease);
        expect_ok(join(waiter));
        lease = &waiter->lease;
    }
}

static atomic_int signals;

static void count_signal(int number) {
    (void)number;
    signals++;
}

REAL_TIME(deadline, signals_neither_end_nor_restart_the_wait) {
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = count_signal}, NULL);
    start(1);
    take();
    task *waiter = ask(200);
    /* Were each signal to restart the wait, this would never end. */
    do {
        pthread_kill(waiter->thread, SIGUSR1);
        clock_sleep(1);
    } while (!waiter->done && elapsed() < 30000);
    expect(waiter->done);
    expect_status(join(waiter), CPOOL_EXHAUSTED);
    expect(waiter->waited_ms >= 200);
}

SIMULATED(deadline, a_zero_timeout_starts_the_open_for_the_next_try) {
    server.create.delay_ms = 20;
    start(4);
    for (int i = 0; i < 10; i++)
        expect_error(attempt(0), CPOOL_WOULD_BLOCK, "");
    expect_equal(elapsed(), 0);
    clock_sleep(400);
    expect_ok(attempt(0));
    expect_equal(server.created, 1);
    expect_equal(stats().timeouts, 0);
}

SIMULATED(deadline, a_zero_timeout_starts_the_probe_for_the_next_try) {
    start_stale(1);
    server.validate.delay_ms = 20;
    expect_status(attempt(0), CPOOL_WOULD_BLOCK);
    clock_sleep(400);
    expect_ok(attempt(0));
    expect_equal(server.validate.calls, 1);
}

SIMULATED(deadline, an_unlent_result_lasts_500_ms_whatever_the_window) {
    for (int64_t window = 0; window <= 10; window += 10) {
        policy.alive_bypass_window_ms = window;
        start(1);
        for (int round = 0; round < 3; round++) {
            expect_status(attempt(0), CPOOL_WOULD_BLOCK);
            clock_sleep(480);
            expect_ok(attempt(0));
            clock_sleep(50);
        }
        expect_status(attempt(0), CPOOL_WOULD_BLOCK);
        clock_sleep(520);
        expect_status(attempt(0), CPOOL_WOULD_BLOCK);
        stop();
    }
}

SIMULATED(deadline, zero_timeouts_alone_get_past_dead_connections) {
    start_stale(4);
    mock_afflict(&server, MOCK_DEAD);
    for (int tries = 0; attempt(0) != CPOOL_OK; tries++) {
        expect(tries < 10);
        clock_sleep(10);
    }
    expect_equal(server.created, 5);
}

SIMULATED(deadline, callers_beyond_maximum_pending_are_refused_at_once) {
    policy.maximum_pending = 2;
    start(1);
    take();
    task *brief = ask(100);
    ask(1000);
    expect_error(attempt(1000), CPOOL_OVERLOADED, "maximum_pending");
    expect_equal(elapsed(), 0);
    expect_equal(stats().overloads, 1);
    expect_equal(stats().pending, 2);
    join(brief);
    expect_status(attempt(10), CPOOL_EXHAUSTED);
}

SIMULATED(work, each_call_has_its_own_limit_and_not_the_callers) {
    use(MOCK_RESETTING);
    policy.open_timeout_ms = 7000;
    policy.validation_timeout_ms = 900;
    start(1);
    release(take_within(5));
    clock_sleep(1000);
    evict(take_within(5));
    clock_settle();
    mock_hook *hooks[] = {&server.create, &server.validate, &server.reset, &server.close};
    for (int i = 0; i < 4; i++) {
        int64_t limit = i ? 900 : 7000;
        expect_equal(hooks[i]->calls, 1);
        expect_between(milliseconds_between(hooks[i]->started_at[0], hooks[i]->deadline), limit - 1,
                       limit);
    }
}

SIMULATED(work, an_open_goes_to_whoever_waits_when_it_ends) {
    server.create.delay_ms = 100;
    start(4);
    expect_status(attempt(60), CPOOL_CONNECT_FAILED);
    take();
    expect_between(elapsed(), 100, 101);
    expect_equal(server.create.calls, 1);
}

SIMULATED(work, a_probe_goes_to_whoever_waits_when_it_ends) {
    start_stale(1);
    server.validate.delay_ms = 100;
    expect_timeout(60, CPOOL_UNUSABLE);
    take();
    expect_between(elapsed(), 100, 101);
    expect_equal(server.validate.calls, 1);
}

SIMULATED(work, a_waiter_takes_a_release_that_beats_its_open) {
    start(2);
    cpool_lease *lease = take();
    server.create.hold = 1;
    spawn(release_after_40_ms, lease);
    expect_equal(held(take())->id, 1);
    expect_between(elapsed(), 40, 42);
    mock_open_gate(&server.create);
    expect_equal(stats().idle, 1);
}

SIMULATED(work, stuck_calls_hold_up_no_other_connection) {
    use(MOCK_RESETTING);
    start_stale(20);
    server.validate.hold = server.reset.hold = server.close.hold = 5;
    cpool_lease *leases[15];
    for (int i = 0; i < 15; i++)
        leases[i] = take_within(1000);
    for (int i = 0; i < 15; i++)
        (i % 3 ? release : evict)(leases[i]);
    for (int i = 0; i < 5; i++)
        take_within(100);
    clock_sleep(100);
    expect_equal(server.validate.running + server.reset.running + server.close.running, 15);
}

SIMULATED(work, no_more_than_maximum_opening_creates_run_at_once) {
    policy.maximum_opening = 3;
    server.create.delay_ms = 100;
    start(9);
    task *last = NULL;
    for (int i = 0; i < 9; i++)
        last = ask(1000);
    expect_ok(join(last));
    expect_equal(server.create.peak, 3);
    expect_between(elapsed(), 300, 303);
}

SIMULATED(work, an_overrun_create_no_longer_counts_against_maximum_opening) {
    policy.maximum_opening = 1;
    policy.open_timeout_ms = 100;
    server.create.hold = 1;
    start(2);
    take();
    expect_between(elapsed(), 110, 130);
    expect_equal(stats().stuck, 1);
}

SIMULATED(warm, opens_one_without_a_floor_and_lends_nothing) {
    server.create.delay_ms = 30;
    start(5);
    expect_ok(cpool_warm(pool, 1000, &error));
    expect_between(elapsed(), 30, 31);
    expect_ok(cpool_warm(pool, 0, &error));
    expect_equal(stats().idle, 1);
    expect_equal(stats().acquired, 0);
}

SIMULATED(warm, waits_for_the_whole_floor_with_lent_connections_counted) {
    policy.minimum_idle = 6;
    server.create.delay_ms = 30;
    start(10);
    take();
    expect_ok(cpool_warm(pool, CPOOL_FOREVER, &error));
    expect_equal(cpool_get_stats(pool).total, 6);
    expect_between(elapsed(), 60, 62);
}

SIMULATED(warm, with_a_zero_timeout_only_starts_the_work) {
    server.create.delay_ms = 30;
    start(1);
    expect_error(cpool_warm(pool, 0, &error), CPOOL_WOULD_BLOCK, "");
    clock_sleep(31);
    expect_equal(stats().idle, 1);
}

SIMULATED(warm, fails_as_acquire_does) {
    server.create.fail = MOCK_ALWAYS;
    start(2);
    expect_error(cpool_warm(pool, 100, &error), CPOOL_CONNECT_FAILED, MOCK_REFUSED);
    expect_between(elapsed(), 100, 101);
    server.permanent = true;
    expect_error(cpool_warm(pool, 10000, &error), CPOOL_CONNECT_FAILED, MOCK_DENIED);
    expect_between(elapsed(), 100, 200);
    cpool_shutdown(pool);
    expect_error(cpool_warm(pool, 100, &error), CPOOL_CLOSED, "");
}

SIMULATED(warm, outlasts_transient_failures) {
    server.create.fail = 3;
    start(2);
    expect_ok(cpool_warm(pool, 1000, &error));
    expect_between(elapsed(), 70, 73);
}

SIMULATED(deadline, a_caller_without_time_discards_only_a_few_dead_connections) {
    use(MOCK_NONBLOCKING);
    start(40);
    fill(40);
    mock_afflict(&server, MOCK_HUNG_UP);
    expect_status(attempt(0), CPOOL_WOULD_BLOCK);
    expect_between(stats().closed, 1, 10);
    cycle();
}

SIMULATED(deadline, a_reset_that_has_just_begun_does_not_make_a_busy_pool_unusable) {
    use(MOCK_RESETTING);
    start(1);
    cpool_lease *lease = take();
    server.reset.delay_ms = 5;
    task *waiter = ask(100);
    clock_sleep(98);
    release(lease);
    expect_status(join(waiter), CPOOL_EXHAUSTED);
    clock_sleep(10);
}
