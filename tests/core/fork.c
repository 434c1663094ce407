/* Fork is safe unasked. */
#include "fixture.h"

static cpool_lease inherited;

static void use_and_destroy(void) {
    int before = server.created;
    cpool_stats now = stats();
    expect(!now.total && !now.idle && !now.active && !now.pending && !now.opening && !now.closing);
    expect(!now.acquired && !now.created && !now.closed && !now.stuck);
    cpool_lease copy = inherited;
    expect_status(cpool_release(&copy), CPOOL_INVALID);
    for (uint32_t i = 0; i < policy.maximum_pool_size; i++)
        expect(held(take())->id > before);
    expect_status(cpool_evict(&inherited), CPOOL_INVALID);
    expect_status(attempt(1), CPOOL_EXHAUSTED);
    expect_equal(stats().acquired, policy.maximum_pool_size);
    stop();
}

SIMULATED(fork, the_child_starts_empty_and_the_parent_notices_nothing) {
    for (mock_kind kind = MOCK_PLAIN; kind <= MOCK_NONBLOCKING; kind++) {
        use(kind);
        start(3);
        fill(3);
        cpool_lease *lease = take();
        inherited = *lease;
        expect_equal(in_child(use_and_destroy), 0);
        expect_equal(stats().idle, 2);
        release(lease);
        fill(3);
        expect_equal(server.created, 3);
        expect_equal(server.close.calls + server.forgotten, 0);
        stop();
    }
}

SIMULATED(fork, a_pool_that_was_never_used_works_in_the_child) {
    adapter.fork_refusal = "this driver cannot cross a fork";
    start(2);
    expect_equal(in_child(use_and_destroy), 0);
}

static void open_gates_and_use(void) {
    server.create.hold = server.close.hold = server.reset.hold = 0;
    use_and_destroy();
}

SIMULATED(fork, the_parents_waiters_and_stuck_calls_are_not_the_childs) {
    use(MOCK_RESETTING);
    start(3);
    cpool_lease *closing = take(), *resetting = take();
    server.create.hold = server.close.hold = server.reset.hold = MOCK_ALWAYS;
    evict(closing);
    release(resetting);
    ask(CPOOL_FOREVER);
    task *waiter = ask(CPOOL_FOREVER);
    clock_sleep(20000);
    expect_equal(in_child(open_gates_and_use), 0);
    mock_open_gate(&server.create);
    mock_open_gate(&server.reset);
    expect_ok(join(waiter));
}

static void expect_two_forgotten(void) {
    expect_equal(server.forgotten, 2);
    expect(!held(&inherited)->forgotten);
    expect_ok(destroy(0));
}

SIMULATED(fork, idle_connections_are_forgotten_and_an_inherited_loan_blocks_no_destroy) {
    start(3);
    fill(3);
    inherited = *take();
    expect_equal(in_child(expect_two_forgotten), 0);
}

static void expect_refusal(void) {
    int calls = server.create.calls;
    mark();
    expect_error(attempt(1000), CPOOL_CONNECT_FAILED, adapter.fork_refusal);
    expect_error(cpool_warm(pool, 1000, &error), CPOOL_CONNECT_FAILED, adapter.fork_refusal);
    expect_equal(elapsed(), 0);
    expect_equal(server.create.calls, calls);
    stop();
}

SIMULATED(fork, an_adapter_can_refuse_with_its_reason) {
    adapter.fork_refusal = "this driver cannot cross a fork";
    start(2);
    cycle();
    expect_equal(in_child(expect_refusal), 0);
    cycle();
}

static void keep_house_and_fork_again(void) {
    clock_sleep(1000);
    expect_equal(stats().total, 0);
    fill(3);
    expect_equal(in_child(use_and_destroy), 0);
    clock_sleep(1000);
    expect_equal(stats().total, 2);
    stop();
}

SIMULATED(fork, the_child_gets_its_own_reaper_and_may_fork_too) {
    policy.minimum_idle = 2;
    policy.idle_timeout_ms = 500;
    policy.housekeeping_interval_ms = 100;
    start(3);
    fill(3);
    expect_equal(in_child(keep_house_and_fork_again), 0);
}

static void expect_closed(void) {
    expect_status(attempt(10), CPOOL_CLOSED);
    stop();
}

SIMULATED(fork, a_pool_that_was_shut_down_stays_so) {
    start(1);
    take();
    cpool_shutdown(pool);
    expect_equal(in_child(expect_closed), 0);
}

static cpool_loop *loop;

static void use_inherited_loop(void) {
    cpool_request request;
    expect(!cpool_loop_collect(loop, NULL));
    expect_status(cpool_loop_acquire(loop, &request, NULL), CPOOL_QUEUED);
    expect(clock_await_input(cpool_loop_descriptor(loop), clock_after(1000)));
    expect_equal(stats().pending, 0);
}

SIMULATED(fork, a_childs_loop_does_not_wake_the_parents) {
    start(1);
    take();
    loop = cpool_loop_open(pool, NULL, NULL, &error);
    cpool_request request;
    expect_status(cpool_loop_acquire(loop, &request, NULL), CPOOL_QUEUED);
    expect_equal(in_child(use_inherited_loop), 0);
    expect(!clock_await_input(cpool_loop_descriptor(loop), clock_after(100)));
    cpool_loop_close(loop);
}

/* The sanitizers' allocator can be inherited locked. */
#ifndef SANITIZED
static atomic_bool finished;

static void churn(task *self) {
    for (int i = 0; !finished; i++) {
        expect_ok(cpool_acquire_within(pool, CPOOL_FOREVER, &self->lease, NULL));
        expect_ok(i % 64 ? cpool_release(&self->lease) : cpool_evict(&self->lease));
    }
}

static void borrow_and_destroy(void) {
    fill(2);
    expect_ok(destroy(60000));
}

REAL_TIME(fork, works_in_the_midst_of_traffic) {
    use(MOCK_RESETTING);
    start(2);
    task *threads[] = {spawn(churn, NULL), spawn(churn, NULL), spawn(churn, NULL)};
    for (int i = 0; i < 20; i++) {
        cycle();
        expect_equal(in_child(borrow_and_destroy), 0);
    }
    finished = true;
    for (int i = 0; i < 3; i++)
        join(threads[i]);
}
#endif
