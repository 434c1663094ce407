/* Shutdown is orderly. */
#include "fixture.h"

SIMULATED(shutdown, waiters_and_later_callers_are_refused_at_once) {
    start(1);
    take();
    task *waiters[] = {ask(1000), ask(CPOOL_FOREVER)};
    cpool_shutdown(pool);
    cpool_shutdown(pool);
    for (int i = 0; i < 2; i++) {
        expect_status(join(waiters[i]), CPOOL_CLOSED);
        expect_status(waiters[i]->error.status, CPOOL_CLOSED);
        expect_error(attempt(i), CPOOL_CLOSED, "");
    }
    expect_equal(elapsed(), 0);
}

SIMULATED(shutdown, idle_connections_close_now_and_lent_ones_on_return) {
    for (mock_kind kind = MOCK_PLAIN; kind <= MOCK_NONBLOCKING; kind++) {
        use(kind);
        policy.minimum_idle = 4;
        start(4);
        fill(4);
        cpool_lease *first = take(), *second = take();
        cycle();
        cpool_shutdown(pool);
        expect_status(attempt(0), CPOOL_CLOSED);
        expect_equal(stats().closed, 2);
        release(second);
        release_unchanged(first);
        expect_equal(stats().closed_for[CPOOL_CLOSE_SHUTDOWN], 4);
        expect_equal(server.created, 4);
        stop();
    }
}

SIMULATED(shutdown, does_not_wait_for_a_close) {
    server.close.hold = MOCK_ALWAYS;
    start(2);
    fill(2);
    cpool_shutdown(pool);
    expect_equal(stats().closing, 2);
    expect_status(destroy(100), CPOOL_BUSY);
    expect_between(elapsed(), 100, 101);
}

static void shut_down(cpool_call *call) {
    (void)call;
    cpool_shutdown(pool);
}

SIMULATED(shutdown, any_blocking_hook_may_call_it) {
    mock_hook *hooks[] = {&server.create, &server.reset, &server.validate, &server.close};
    for (int i = 0; i < 4; i++) {
        use(MOCK_RESETTING);
        hooks[i]->during = shut_down;
        start(1);
        cpool_lease lease;
        if (cpool_acquire(pool, &lease, NULL) == CPOOL_OK)
            expect_ok(cpool_release(&lease));
        clock_sleep(1000);
        if (cpool_acquire(pool, &lease, NULL) == CPOOL_OK)
            expect_ok(cpool_evict(&lease));
        clock_settle();
        expect_status(attempt(0), CPOOL_CLOSED);
        stop();
    }
}

SIMULATED(shutdown, a_connection_that_opens_afterwards_is_closed) {
    server.create.hold = 1;
    start(1);
    task *waiter = ask(1000);
    cpool_shutdown(pool);
    expect_status(join(waiter), CPOOL_CLOSED);
    expect_status(destroy(20000), CPOOL_BUSY);
    mock_open_gate(&server.create);
    expect_ok(destroy(1));
    expect(conn(1)->closed);
}

static void warm(task *self) {
    self->status = cpool_warm(pool, CPOOL_FOREVER, NULL);
}

SIMULATED(shutdown, ends_a_warm_and_a_pause_in_opening) {
    server.create.fail = MOCK_ALWAYS;
    start(1);
    task *warmer = spawn(warm, NULL);
    clock_sleep(3000);
    cpool_shutdown(pool);
    expect_status(join(warmer), CPOOL_CLOSED);
    expect_ok(destroy(1));
}

SIMULATED(destroy, an_unused_pool_needs_no_time) {
    adapter.free_ctx = NULL;
    start(1);
    expect_ok(destroy(0));
}

SIMULATED(destroy, busy_frees_nothing_and_can_be_called_again) {
    start(1);
    cpool_lease *lease = take();
    expect_status(destroy(0), CPOOL_BUSY);
    expect_status(destroy(50), CPOOL_BUSY);
    expect_between(elapsed(), 50, 51);
    expect_status(attempt(10), CPOOL_CLOSED);
    expect_equal(stats().active, 1);
    release(lease);
    expect_ok(destroy(1));
}

static void release_later(task *self) {
    clock_sleep(100);
    release(self->argument);
}

SIMULATED(destroy, returns_as_soon_as_the_last_loan_ends) {
    start(1);
    heat();
    spawn(release_later, take());
    expect_ok(destroy(CPOOL_FOREVER));
    expect_between(elapsed(), 100, 101);
}

static void borrow_now_and_later(task *self) {
    for (int i = 0; i < 2; i++) {
        expect_ok(cpool_acquire(pool, &self->lease, NULL));
        mock_borrow(&self->lease);
        release(&self->lease);
        clock_sleep(100);
    }
}

SIMULATED(destroy, a_thread_may_outlive_one_pool_and_use_the_next) {
    start(1);
    task *survivor = spawn(borrow_now_and_later, NULL);
    clock_sleep(50);
    expect_ok(destroy(1));
    server.freed = 0;
    start(1);
    clock_sleep(100);
    expect_equal(conn(2)->loans, 1);
    expect_ok(destroy(1));
    join(survivor);
}

static pthread_barrier_t together;

static void borrow_and_race(task *self) {
    expect_ok(cpool_acquire(pool, &self->lease, NULL));
    pthread_barrier_wait(&together);
    expect_ok(self->argument ? cpool_evict(&self->lease) : cpool_release(&self->lease));
}

REAL_TIME(destroy, loans_may_end_and_threads_exit_while_it_runs) {
    pthread_barrier_init(&together, NULL, 4);
    for (int round = 0; round < 90; round++) {
        use(round % 3);
        start(3);
        for (int i = 0; i < 3; i++)
            spawn(borrow_and_race, i ? NULL : &server);
        pthread_barrier_wait(&together);
        expect_ok(cpool_destroy(pool, 60000));
        pool = NULL;
        stop();
    }
}

SIMULATED(destroy, many_pools_live_and_die_apart) {
    enum {
        POOLS = 70
    };
    static mock servers[POOLS];
    cpool *pools[POOLS];
    for (int i = 0; i < POOLS; i++) {
        cpool_adapter own = mock_adapter(&servers[i], MOCK_PLAIN);
        expect((pools[i] = cpool_create(&own, NULL, &error)));
    }
    for (int gone = 0; gone < POOLS; gone++) {
        for (int i = gone; i < POOLS; i++) {
            cpool_lease lease;
            expect_ok(cpool_acquire(pools[i], &lease, &error));
            expect(lease.conn == servers[i].newest);
            expect_ok(cpool_release(&lease));
        }
        expect_equal(cpool_get_stats(pools[gone]).acquired, gone + 1);
        expect_ok(cpool_destroy(pools[gone], 1));
        mock_free(&servers[gone]);
    }
}
