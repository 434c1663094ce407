/* A live policy change, refresh, pause and resume. */
#include "fixture.h"

static void resize(uint32_t size) {
    policy.maximum_pool_size = size;
    apply();
}

static void start_hot(void) {
    start(1);
    heat();
}

SIMULATED(live_policy, growing_serves_waiters) {
    start(1);
    take();
    task *waiters[] = {ask(1000), ask(1000), ask(1000)};
    resize(3);
    expect_ok(join(waiters[0]));
    expect_ok(join(waiters[1]));
    expect_equal(elapsed(), 0);
    expect_equal(stats().pending, 1);
    expect_equal(stats().maximum, 3);
}

SIMULATED(live_policy, shrinking_closes_the_surplus_as_it_becomes_idle) {
    start(6);
    fill(6);
    cpool_lease *leases[] = {take(), take(), take(), take()};
    resize(2);
    expect_equal(stats().total, 4);
    task *waiter = ask(1000);
    for (int i = 0; i < 2; i++) {
        release(leases[3 - i]);
        expect_equal(stats().total, 3 - i);
        expect(!waiter->done);
    }
    release(leases[0]);
    expect_ok(join(waiter));
    expect_equal(stats().closed_for[CPOOL_CLOSE_SURPLUS], 4);
    expect_equal(server.created, 6);
}

SIMULATED(live_policy, shrinking_closes_connections_that_have_long_been_idle) {
    start(70);
    fill(70);
    clock_sleep(100000);
    resize(2);
    expect_equal(stats().total, 2);
    fill(2);
    expect_equal(server.created, 70);
}

SIMULATED(live_policy, whichever_loans_end_first_are_the_surplus) {
    for (int first = 0; first < 2; first++) {
        start(2);
        cpool_lease *leases[] = {take(), take()};
        resize(1);
        release(leases[first]);
        expect_equal(stats().total, 1);
        release(leases[!first]);
        expect_equal(stats().idle, 1);
        stop();
    }
}

SIMULATED(live_policy, opens_under_way_obey_a_lower_ceiling) {
    policy.minimum_idle = 3;
    server.create.hold = 3;
    start(3);
    task *waiter = ask(1000);
    policy.minimum_idle = 0;
    resize(1);
    mock_open_gate(&server.create);
    expect_ok(join(waiter));
    expect_equal(stats().total, 1);
}

SIMULATED(live_policy, growing_again_spares_what_is_still_lent) {
    start(2);
    cpool_lease *leases[] = {take(), take()};
    resize(1);
    resize(2);
    release(leases[0]);
    release(leases[1]);
    expect_equal(stats().idle, 2);
}

SIMULATED(live_policy, a_higher_floor_is_filled) {
    start(4);
    cycle();
    policy.minimum_idle = 4;
    apply();
    expect_equal(stats().idle, 4);
}

SIMULATED(live_policy, a_shorter_lifetime_holds_for_existing_connections) {
    start_hot();
    clock_sleep(400);
    cycle();
    policy.max_lifetime_ms = 300;
    apply();
    expect_equal(cycle(), 2);
}

SIMULATED(live_policy, a_shorter_lifetime_holds_for_a_lent_connection) {
    start_hot();
    clock_sleep(400);
    cpool_lease *lease = take();
    policy.max_lifetime_ms = 300;
    apply();
    release(lease);
    expect_equal(cycle(), 2);
}

SIMULATED(live_policy, a_longer_lifetime_holds_too) {
    policy.max_lifetime_ms = 300;
    start_hot();
    policy.max_lifetime_ms = 100000;
    apply();
    clock_sleep(50000);
    expect_equal(cycle(), 1);
}

SIMULATED(live_policy, a_new_window_holds_for_existing_connections) {
    start_hot();
    policy.alive_bypass_window_ms = 0;
    apply();
    cycle();
    expect_equal(conn(1)->probes, 1);
    policy.alive_bypass_window_ms = 5000;
    apply();
    clock_sleep(4000);
    cycle();
    expect_equal(conn(1)->probes, 1);
}

SIMULATED(live_policy, checks_can_be_turned_on_in_a_pool_that_read_no_clock) {
    policy.alive_bypass_window_ms = CPOOL_FOREVER;
    policy.max_lifetime_ms = 0;
    start_hot();
    clock_sleep(5000);
    cpool_lease *lease = take();
    policy.alive_bypass_window_ms = 500;
    policy.leak_detection_threshold_ms = 1000;
    apply();
    clock_sleep(900);
    expect_equal(stats().leaks, 0);
    release(lease);
    clock_sleep(600);
    expect_equal(held(take())->probes, 1);
}

SIMULATED(live_policy, a_sleeping_reaper_hears_of_a_shorter_idle_timeout) {
    start_hot();
    clock_sleep(100000);
    policy.idle_timeout_ms = 1000;
    policy.housekeeping_interval_ms = 100;
    apply();
    clock_sleep(101);
    expect(conn(1)->closed);
}

SIMULATED(live_policy, a_new_limit_on_uses_holds_for_existing_connections) {
    start_hot();
    policy.maximum_uses = 100;
    apply();
    expect_equal(cycle(), 2);
}

SIMULATED(live_policy, the_acquire_timeout_changes) {
    start(1);
    take();
    policy.connection_timeout_ms = 70;
    apply();
    cpool_lease lease;
    expect_status(cpool_acquire(pool, &lease, NULL), CPOOL_EXHAUSTED);
    expect_between(elapsed(), 70, 71);
}

SIMULATED(refresh, nothing_idle_lent_checking_or_opening_is_lent_again) {
    use(MOCK_RESETTING);
    start(4);
    cpool_lease *lent = take(), *resetting = take(), *idle = take();
    server.create.hold = server.reset.hold = 1;
    expect_status(attempt(0), CPOOL_WOULD_BLOCK);
    release(resetting);
    release_unchanged(idle);
    clock_settle();
    cpool_refresh(pool);
    mock_open_gate(&server.create);
    mock_open_gate(&server.reset);
    release_unchanged(lent);
    expect_equal(stats().closed_for[CPOOL_CLOSE_REFRESHED], 4);
    for (int i = 0; i < 4; i++)
        expect(held(take())->id > 4);
}

SIMULATED(refresh, a_waiter_gets_neither_the_lent_nor_the_opening_connection) {
    start(2);
    cpool_lease *lease = take();
    server.create.hold = 1;
    task *waiters[] = {ask(1000), ask(1000)};
    cpool_refresh(pool);
    mock_open_gate(&server.create);
    clock_settle();
    release(lease);
    for (int i = 0; i < 2; i++) {
        expect_ok(join(waiters[i]));
        expect(held(&waiters[i]->lease)->id > 2);
    }
}

SIMULATED(refresh, reaches_a_connection_in_constant_use_and_the_floor_is_refilled) {
    policy.minimum_idle = 1;
    start_hot();
    cpool_refresh(pool);
    for (int i = 0; i < 3000; i++)
        expect_equal(cycle(), 2);
    cpool_lease *lease = take();
    cpool_refresh(pool);
    release(lease);
    clock_sleep(2);
    expect(conn(2)->closed && !conn(3)->closed);
}

SIMULATED(pause, nothing_is_lent_and_callers_keep_their_deadlines) {
    start_hot();
    cpool_pause(pool);
    expect(stats().paused);
    expect_status(attempt(0), CPOOL_WOULD_BLOCK);
    expect_error(attempt(100), CPOOL_EXHAUSTED, "paused");
    expect_between(elapsed(), 100, 101);
    cpool_resume(pool);
    expect(!stats().paused);
    expect_equal(held(take_within(0))->id, 1);
}

SIMULATED(pause, nothing_is_opened_even_for_the_floor) {
    policy.minimum_idle = 2;
    start(2);
    cpool_pause(pool);
    cpool_pause(pool);
    task *waiter = ask(CPOOL_FOREVER);
    clock_sleep(60000);
    expect_equal(server.create.calls, 0);
    cpool_resume(pool);
    expect_ok(join(waiter));
    expect_equal(stats().total, 2);
}

SIMULATED(pause, releases_and_finished_opens_wait_for_the_resume) {
    start(2);
    cpool_lease *lease = take();
    server.create.hold = 1;
    task *waiters[] = {ask(1000), ask(1000)};
    cpool_pause(pool);
    release(lease);
    mock_open_gate(&server.create);
    clock_sleep(100);
    uint64_t wakeups = clock_wakeups();
    clock_sleep(100);
    expect_between(clock_wakeups() - wakeups, 0, 2);
    expect_equal(stats().pending, 2);
    cpool_resume(pool);
    expect_ok(join(waiters[0]));
    expect_ok(join(waiters[1]));
    expect_between(elapsed(), 200, 201);
}

SIMULATED(pause, a_failover_lends_only_new_connections) {
    start(3);
    fill(3);
    cpool_pause(pool);
    task *waiter = ask(1000);
    cpool_refresh(pool);
    cpool_resume(pool);
    expect_ok(join(waiter));
    expect_equal(held(&waiter->lease)->id, 4);
}

SIMULATED(pause, a_shutdown_ends_it_and_a_resume_does_not_undo_that) {
    start_hot();
    cpool_pause(pool);
    task *waiter = ask(CPOOL_FOREVER);
    cpool_shutdown(pool);
    expect_status(join(waiter), CPOOL_CLOSED);
    cpool_resume(pool);
    expect_status(attempt(0), CPOOL_CLOSED);
}
