/* One owner, and a hard ceiling. */
#include "fixture.h"

static cpool_status detach(cpool_lease *lease) {
    return cpool_detach(lease) ? CPOOL_OK : CPOOL_INVALID;
}

static cpool_status (*const endings[])(cpool_lease *) = {cpool_release, cpool_release_unchanged,
                                                         cpool_evict, detach};
enum {
    ENDINGS = sizeof endings / sizeof *endings
};

static void expect_stale(cpool_lease lease) {
    for (int i = 0; i < ENDINGS; i++) {
        cpool_lease copy = lease;
        expect_status(endings[i](&copy), CPOOL_INVALID);
    }
}

SIMULATED(ownership, a_stale_copy_cannot_end_the_next_borrowers_loan) {
    for (mock_kind kind = MOCK_PLAIN; kind <= MOCK_NONBLOCKING; kind++) {
        use(kind);
        start(1);
        for (int i = 0; i < ENDINGS; i++) {
            cpool_lease lease;
            expect_ok(cpool_acquire(pool, &lease, &error));
            cpool_lease copy = lease;
            expect_ok(endings[i](&lease));
            expect(!lease.conn);
            expect_stale(lease);
            expect_stale(copy);
            cpool_lease *next = take();
            expect_stale(copy);
            expect_equal(stats().active, 1);
            expect_status(attempt(0), CPOOL_WOULD_BLOCK);
            release(next);
        }
        stop();
    }
}

SIMULATED(ownership, a_copy_stays_stale_through_many_later_loans) {
    start(1);
    cpool_lease *first = take(), copy = *first;
    release(first);
    for (int i = 0; i < 70000; i++) {
        cpool_lease *later = take(), again = copy;
        expect_status(cpool_release(&again), CPOOL_INVALID);
        release(later);
    }
}

SIMULATED(ownership, a_zeroed_lease_is_stale) {
    expect_stale((cpool_lease){0});
}

SIMULATED(ownership, a_failed_acquire_overwrites_the_lease) {
    start(1);
    cpool_lease live = *take();
    for (int64_t timeout = -1; timeout <= 1; timeout++) {
        cpool_lease copy = live;
        expect(cpool_acquire_within(pool, timeout, &copy, NULL) != CPOOL_OK);
        expect(!copy.conn);
        expect_stale(copy);
    }
    expect_equal(stats().active, 1);
}

SIMULATED(ownership, a_loan_outlives_its_thread_and_ends_on_another) {
    start(1);
    task *borrower = ask(1000);
    expect_ok(join(borrower));
    release(&borrower->lease);
    expect_equal(held(take_within(0))->id, 1);
}

static void end_and_find_stale(task *self) {
    cpool_lease copy = *(cpool_lease *)self->argument;
    self->status = cpool_release(&copy);
    expect_stale(*(cpool_lease *)self->argument);
}

SIMULATED(ownership, a_brisk_loan_ends_once_whichever_thread_is_first) {
    for (int borrower_first = 0; borrower_first < 2; borrower_first++) {
        start(1);
        for (int round = 0; round < 2; round++) {
            heat();
            cpool_lease lease;
            expect_ok(cpool_acquire(pool, &lease, &error));
            cpool_lease copy = lease;
            if (borrower_first)
                expect_ok(cpool_release(&lease));
            expect_status(join(spawn(end_and_find_stale, &copy)),
                          borrower_first ? CPOOL_INVALID : CPOOL_OK);
            expect_stale(lease);
            expect_equal(stats().idle, 1);
            cpool_lease *next = take();
            expect_stale(copy);
            expect_equal(stats().active, 1);
            release(next);
        }
        stop();
    }
}

SIMULATED(ownership, the_pool_never_touches_a_lent_connection) {
    use(MOCK_RESETTING);
    policy.max_lifetime_ms = 300;
    policy.idle_timeout_ms = 200;
    policy.keepalive_time_ms = 100;
    policy.leak_detection_threshold_ms = 100;
    start(2);
    mock_conn *lent = held(take());
    clock_sleep(60000);
    cpool_refresh(pool);
    cpool_shutdown(pool);
    expect_status(destroy(1000), CPOOL_BUSY);
    expect(!lent->closed && !lent->probes && !lent->resets);
}

enum {
    RACES = 2000
};
static pthread_barrier_t together;
static cpool_lease contested;
static atomic_int winners;

static void end_together(int ending) {
    pthread_barrier_wait(&together);
    cpool_lease copy = contested;
    winners += endings[ending % ENDINGS](&copy) == CPOOL_OK;
    pthread_barrier_wait(&together);
}

static void rival(task *self) {
    (void)self;
    for (int i = 0; i < RACES; i++)
        end_together(i / ENDINGS);
}

REAL_TIME(ownership, exactly_one_of_two_simultaneous_ends_succeeds) {
    use(MOCK_NONBLOCKING);
    start(1);
    pthread_barrier_init(&together, NULL, 2);
    spawn(rival, NULL);
    for (int i = 0; i < RACES; i++) {
        expect_ok(cpool_acquire(pool, &contested, &error));
        end_together(i);
        expect_equal(winners, i + 1);
    }
}

SIMULATED(ownership, a_detached_connection_is_the_callers_and_its_place_is_free) {
    start(1);
    cpool_lease *lease = take();
    task *waiter = ask(1000);
    mock_return(lease);
    expect(cpool_detach(lease) == conn(1));
    expect_ok(join(waiter));
    expect_between(waiter->waited_ms, 0, 1);
    expect_equal(server.detached, 1);
    expect_equal(server.close.calls, 0);
    expect_equal(stats().closed_for[CPOOL_CLOSE_DETACHED], 1);
    expect_equal(stats().total, 1);
}

SIMULATED(ownership, detaching_needs_no_hook) {
    cpool_adapter full = adapter;
    adapter.detach = NULL;
    start(1);
    cpool_lease lease;
    expect_ok(cpool_acquire(pool, &lease, &error));
    mock_conn *mine = cpool_detach(&lease);
    expect(mine);
    expect_equal(stats().total, 0);
    expect(!mine->closed);
    full.detach(&server, mine, &(cpool_call){.state = &mine->id});
}

SIMULATED(ceiling, opening_connections_count) {
    server.create.hold = MOCK_ALWAYS;
    start(2);
    for (int i = 0; i < 5; i++)
        ask(CPOOL_FOREVER);
    clock_sleep(60000);
    expect_equal(server.create.calls, 2);
    expect_equal(stats().opening, 2);
}

SIMULATED(ceiling, a_closing_connection_keeps_its_place_until_close_returns) {
    server.close.hold = 1;
    start(1);
    evict(take());
    task *waiter = ask(CPOOL_FOREVER);
    expect_equal(stats().closing, 1);
    expect_equal(stats().stuck, 0);
    clock_sleep(60000);
    expect_equal(server.create.calls, 1);
    expect_equal(stats().stuck, 1);
    mock_open_gate(&server.close);
    expect_ok(join(waiter));
    expect_equal(stats().stuck, 0);
    expect_equal(stats().closing, 0);
}

SIMULATED(ceiling, calls_that_never_return_keep_their_places_and_are_counted) {
    use(MOCK_RESETTING);
    start(3);
    fill(2);
    server.reset.hold = server.validate.hold = server.create.hold = MOCK_ALWAYS;
    cycle();
    clock_sleep(1000);
    expect(attempt(60000) != CPOOL_OK);
    expect_equal(stats().stuck, 3);
    expect_equal(server.create.calls, 3);
    mock_open_gate(&server.reset);
    mock_open_gate(&server.validate);
    mock_open_gate(&server.create);
    expect_equal(stats().stuck, 0);
    fill(3);
}

SIMULATED(ceiling, a_large_pool_lends_every_connection_once_and_no_more) {
    start(1000);
    fill(1000);
    for (int i = 0; i < 1000; i++)
        take_within(0);
    expect_status(attempt(10), CPOOL_EXHAUSTED);
    expect_equal(server.created, 1000);
}

SIMULATED(ceiling, the_largest_ceiling_works) {
    start(CPOOL_SIZE_LIMIT);
    fill(3);
    expect_equal(stats().maximum, 65536);
    expect_equal(stats().total, 3);
}
