/* No borrower inherits another's state, by a blocking reset or the non-blocking hooks. */
#include "fixture.h"

static void start_as(mock_kind kind, uint32_t size) {
    use(kind);
    start(size);
}

static void soil_and_release(cpool_lease *lease) {
    held(lease)->dirty = true;
    release(lease);
}

SIMULATED(reset, starts_at_the_release_and_does_not_delay_it) {
    server.reset.hold = 1;
    start_as(MOCK_RESETTING, 1);
    soil_and_release(take());
    expect_equal(stats().checking, 1);
    expect_equal(server.reset.running, 1);
    expect_equal(elapsed(), 0);
}

SIMULATED(reset, ends_before_the_next_loan) {
    server.reset.delay_ms = 200;
    start_as(MOCK_RESETTING, 1);
    cpool_lease *lease = take();
    task *waiter = ask(1000);
    soil_and_release(lease);
    expect_status(attempt(0), CPOOL_WOULD_BLOCK);
    expect_ok(join(waiter));
    expect_between(waiter->waited_ms, 200, 201);
}

SIMULATED(reset, follows_every_release_and_no_other_ending) {
    start_as(MOCK_RESETTING, 1);
    for (int i = 1; i <= 20; i++) {
        soil_and_release(take());
        release_unchanged(take());
        release_unchanged(take_within(0));
        expect_equal(server.reset.calls, i);
    }
    evict(take());
    expect_equal(stats().closed_for[CPOOL_CLOSE_EVICTED], 1);
    expect_equal(server.reset.calls, 20);
}

SIMULATED(reset, a_failure_closes_the_connection) {
    server.reset.fail = 1;
    start_as(MOCK_RESETTING, 1);
    soil_and_release(take());
    expect_equal(held(take())->id, 2);
    expect_equal(stats().closed_for[CPOOL_CLOSE_RESET_FAILED], 1);
}

SIMULATED(reset, an_answered_one_counts_as_a_probe) {
    for (mock_kind kind = MOCK_RESETTING; kind <= MOCK_NONBLOCKING; kind++) {
        start_as(kind, 1);
        cpool_lease *lease = take();
        clock_sleep(1000);
        release(lease);
        clock_sleep(400);
        cycle();
        expect_equal(conn(1)->probes, 0);
        clock_sleep(600);
        expect_equal(held(take())->probes, 1);
        stop();
    }
}

SIMULATED(reset, a_rollback_is_counted_and_reported_with_its_loan) {
    for (int way = 0; way < 3; way++) {
        server.resets_block = way == 2;
        start_as(way ? MOCK_NONBLOCKING : MOCK_RESETTING, 1);
        cpool_lease lease;
        expect_ok(cpool_acquire(pool, &lease, &error));
        held(&lease)->in_transaction = true;
        expect_ok(way ? cpool_release_unchanged(&lease) : cpool_release(&lease));
        cycle();
        expect_equal(stats().rollbacks, 1);
        const report *rollback = reported(CPOOL_EVENT_ROLLBACK);
        expect_equal(rollback->count, way + 1);
        expect_text(rollback->site, __FILE__ ":");
        expect_text(rollback->message, rollback->site);
        expect_equal(rollback->thread, gettid());
        stop();
    }
}

SIMULATED(hooks, a_prompt_answer_needs_no_other_thread) {
    start_as(MOCK_NONBLOCKING, 1);
    cycle();
    cycle();
    clock_settle();
    uint64_t wakeups = clock_wakeups();
    for (int i = 0; i < 100; i++)
        soil_and_release(take_within(0));
    clock_settle();
    expect_equal(clock_wakeups() - wakeups, 0);
    expect_equal(server.reset.calls, 0);
    expect_equal(server.on_releases, 102);
    expect(server.on_acquires >= 102);
}

SIMULATED(hooks, on_release_learns_that_a_loan_was_unchanged) {
    start_as(MOCK_NONBLOCKING, 1);
    for (int i = 0; i < 3; i++)
        release_unchanged(take());
    expect_equal(server.on_releases, 3);
    expect_equal(conn(1)->resets, 0);
}

SIMULATED(hooks, a_late_answer_goes_to_the_waiter_and_to_nobody_before) {
    server.answers_held = true;
    start_as(MOCK_NONBLOCKING, 1);
    soil_and_release(take());
    expect_status(attempt(0), CPOOL_WOULD_BLOCK);
    task *waiter = ask(1000);
    clock_sleep(200);
    expect(!waiter->done);
    expect(server.on_acquires < 20);
    mock_answer(conn(1));
    expect_ok(join(waiter));
    expect_between(waiter->waited_ms, 200, 201);
}

SIMULATED(hooks, a_release_with_a_waiter_still_awaits_the_answer) {
    server.answers_held = true;
    start_as(MOCK_NONBLOCKING, 1);
    cpool_lease *lease = take();
    task *waiter = ask(1000);
    soil_and_release(lease);
    clock_sleep(10);
    mock_answer(conn(1));
    expect_ok(join(waiter));
    expect_between(waiter->waited_ms, 10, 11);
}

SIMULATED(hooks, an_answer_that_never_comes_closes_the_connection_at_the_limit) {
    policy.validation_timeout_ms = 300;
    server.answers_held = true;
    start_as(MOCK_NONBLOCKING, 1);
    cycle();
    mark();
    expect_error(attempt(100), CPOOL_UNUSABLE, "");
    expect_between(elapsed(), 100, 101);
    expect_equal(held(take())->id, 2);
    expect_between(elapsed(), 300 - tick(), 302);
}

SIMULATED(hooks, after_the_grace_an_unanswered_reset_is_bypassed_by_an_open) {
    server.answers_held = true;
    start_as(MOCK_NONBLOCKING, 2);
    cycle();
    expect_equal(held(take())->id, 2);
    expect_between(elapsed(), 30, 70);
}

SIMULATED(hooks, a_ready_connection_is_preferred_to_an_unanswered_one) {
    server.answers_held = true;
    start_as(MOCK_NONBLOCKING, 2);
    cpool_lease *ready = take(), *unanswered = take();
    release_unchanged(ready);
    release(unanswered);
    expect_equal(held(take())->id, 1);
    expect_between(elapsed(), 0, 1);
}

SIMULATED(hooks, an_answer_that_says_failure_closes_the_connection) {
    start_as(MOCK_NONBLOCKING, 1);
    cpool_lease *lease = take();
    held(lease)->health = MOCK_DEAD;
    release(lease);
    expect_equal(held(take())->id, 2);
}

SIMULATED(hooks, a_hang_up_is_noticed_inside_the_window) {
    start_as(MOCK_NONBLOCKING, 10);
    fill(10);
    mock_afflict(&server, MOCK_HUNG_UP);
    for (int i = 0; i < 10; i++)
        expect_equal(held(take())->health, MOCK_ALIVE);
    expect_between(elapsed(), 0, 5);
    expect_equal(stats().closed, 10);
}

SIMULATED(hooks, a_connection_broken_at_release_is_closed) {
    start_as(MOCK_NONBLOCKING, 1);
    cpool_lease *lease = take();
    held(lease)->health = MOCK_HUNG_UP;
    release_unchanged(lease);
    expect_equal(stats().closed, 1);
}

SIMULATED(hooks, new_connections_that_hang_up_at_once_cause_no_storm_of_opens) {
    server.born = MOCK_HUNG_UP;
    server.create.delay_ms = 1;
    start_as(MOCK_NONBLOCKING, 4);
    expect_between(attempt(1000), CPOOL_UNUSABLE, CPOOL_CONNECT_FAILED);
    expect_between(server.create.calls, 5, 10);
}

SIMULATED(hooks, on_release_can_ask_for_the_blocking_reset) {
    server.resets_block = true;
    start_as(MOCK_NONBLOCKING, 1);
    soil_and_release(take());
    clock_settle();
    expect_equal(server.reset.calls, 1);
    expect_equal(cycle(), 1);
}

SIMULATED(hooks, asking_for_a_reset_that_the_adapter_lacks_closes_the_connection) {
    server.resets_block = true;
    use(MOCK_NONBLOCKING);
    adapter.reset = NULL;
    start(1);
    soil_and_release(take());
    expect_equal(cycle(), 2);
}

SIMULATED(hooks, a_blocking_probe_or_ping_first_collects_the_pending_answer) {
    use(MOCK_NONBLOCKING);
    adapter.start_validate = NULL;
    policy.keepalive_time_ms = 2000;
    start(1);
    cycle();
    clock_sleep(1000);
    cycle();
    expect_equal(server.validate.calls, 1);
    clock_sleep(3500);
    expect_equal(server.validate.calls, 2);
    expect_equal(cycle(), 1);
}

SIMULATED(hooks, on_acquire_works_alone) {
    use(MOCK_NONBLOCKING);
    adapter.on_release = adapter.start_validate = NULL;
    start(1);
    soil_and_release(take());
    release_unchanged(take());
    conn(1)->health = MOCK_HUNG_UP;
    expect_equal(cycle(), 2);
}

SIMULATED(hooks, a_pending_answer_delays_no_destroy_beyond_its_limit) {
    server.answers_held = true;
    start_as(MOCK_NONBLOCKING, 2);
    fill(2);
    expect_status(attempt(10), CPOOL_UNUSABLE);
    expect_ok(destroy(policy.validation_timeout_ms));
}

SIMULATED(reset, one_caller_hands_only_a_few_unanswered_resets_to_workers) {
    use(MOCK_NONBLOCKING);
    start(40);
    server.answers_held = true;
    fill(40);
    expect_status(attempt(0), CPOOL_WOULD_BLOCK);
    expect_between(stats().checking, 1, 4);
    for (int id = 1; id <= 40; id++)
        mock_answer(conn(id));
    server.answers_held = false;
    cycle();
}
