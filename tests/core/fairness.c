/* Fair and work-conserving. */
#include "fixture.h"

SIMULATED(fairness, waiters_are_served_oldest_first) {
    task *waiters[8];
    start(1);
    cpool_lease *lease = take();
    for (int i = 0; i < 8; i++)
        waiters[i] = ask(i == 0 || i == 4 ? 5 : 10000 - i);
    clock_sleep(10);
    for (int i = 0; i < 8; i++) {
        if (i == 0 || i == 4)
            continue;
        mark();
        release(lease);
        expect_ok(join(waiters[i]));
        expect_between(elapsed(), 0, 1);
        lease = &waiters[i]->lease;
    }
}

SIMULATED(fairness, a_newcomer_does_not_overtake_an_overdue_waiter) {
    start(1);
    cpool_lease *lease = take();
    task *waiter = ask(1000);
    clock_sleep(10);
    release(lease);
    expect_status(attempt(0), CPOOL_WOULD_BLOCK);
    expect_ok(join(waiter));
}

SIMULATED(fairness, a_brisk_connection_reaches_a_waiter_whether_lent_or_idle) {
    enum {
        IDLE,
        BRIEFLY_LENT,
        LONG_LENT
    };
    for (int state = IDLE; state <= LONG_LENT; state++) {
        start(1);
        heat();
        cpool_lease *lease = take();
        if (state == IDLE)
            release(lease);
        task *waiter = ask(1000);
        if (state == LONG_LENT)
            clock_sleep(10);
        if (state != IDLE)
            release(lease);
        mark();
        expect_ok(join(waiter));
        expect_between(elapsed(), 0, 1);
        stop();
    }
}

static _Atomic uint32_t cue;

static void release_on_cue(task *self) {
    if (self->argument)
        cycle_briskly();
    cpool_lease *lease = take();
    while (!cue)
        clock_wait(&cue, false, INT64_MAX);
    release(lease);
}

static int64_t cued_at;

static void give_cue(void) {
    cued_at = clock_now();
    cue = true;
    clock_wake(&cue, 1);
    clock_settle();
}

/* Another thread releases as the caller reads the clock for the nth time. False if the caller had
 * gone to sleep by then. */
static bool release_at_reading(int nth, bool brisk) {
    start(1);
    fill(1);
    cue = false;
    spawn(release_on_cue, brisk ? &server : NULL);
    clock_settle();
    int64_t before = clock_now();
    clock_interrupt_reading(nth, give_cue);
    cpool_status status = attempt(100);
    bool in_time = cued_at == before;
    if (in_time) {
        expect_ok(status);
        expect_between(clock_now() - before, 0, MILLISECOND / 10);
    }
    stop();
    return in_time;
}

SIMULATED(fairness, a_release_between_the_search_and_the_queue_is_not_missed) {
    for (int brisk = 0; brisk < 2; brisk++) {
        int nth = 1;
        while (release_at_reading(nth, brisk))
            nth++;
        /* A caller reads the clock before its search, and again as it joins the queue. */
        expect(nth > 2);
    }
}

static void freeze(void) {
    clock_sleep(1000);
}

static void freeze_in_a_hit(task *self) {
    (void)self;
    cycle_briskly();
    clock_interrupt_reading(1, freeze);
    cycle();
}

SIMULATED(fairness, a_thread_frozen_in_a_hit_delays_nobody) {
    start(1);
    fill(1);
    task *frozen = spawn(freeze_in_a_hit, NULL);
    clock_settle();
    fill(1);
    expect(!frozen->done && !elapsed());
    expect_equal(stats().acquired, 10002);
    join(frozen);
}

static atomic_bool finished;

/* Holds each loan for the given nanoseconds, and asks again at once. */
static void hog(task *self) {
    const _Atomic int64_t *hold_ns = self->argument;
    while (!finished) {
        expect_ok(cpool_acquire(pool, &self->lease, NULL));
        clock_sleep_until(clock_now() + *hold_ns);
        expect_ok(cpool_release(&self->lease));
    }
}

SIMULATED(fairness, a_running_thread_overtakes_for_a_few_milliseconds_at_most) {
    static _Atomic int64_t hold_ns = 50000;
    start(1);
    task *running = spawn(hog, &hold_ns);
    for (int i = 0; i < 5; i++) {
        clock_sleep(1);
        mark();
        cycle();
        expect_between(elapsed(), 0, 4);
    }
    finished = true;
    join(running);
}

SIMULATED(fairness, loans_that_suddenly_grow_long_cannot_stretch_a_turn) {
    static _Atomic int64_t hold_ns = 1000;
    start(1);
    cpool_lease *lease = take();
    task *running = spawn(hog, &hold_ns);
    clock_settle();
    task *waiter = ask(10000);
    release(lease);
    clock_sleep_until(clock_now() + 140000);
    hold_ns = 20 * MILLISECOND;
    expect_ok(join(waiter));
    expect_between(waiter->waited_ms, 0, 24);
    finished = true;
    release(&waiter->lease);
    join(running);
}

static void borrow_once_and_linger(task *self) {
    expect_ok(cpool_acquire(pool, &self->lease, NULL));
    expect_ok(cpool_release(&self->lease));
    if (self->argument)
        clock_sleep(1000);
}

SIMULATED(fairness, a_turn_that_its_thread_abandons_delays_nobody) {
    for (int lingers = 0; lingers < 2; lingers++) {
        start(1);
        cpool_lease *lease = take();
        for (int i = 0; i < 3; i++) {
            spawn(borrow_once_and_linger, lingers ? &server : NULL);
            clock_settle();
        }
        task *last = ask(10000);
        clock_sleep(100);
        mark();
        release(lease);
        expect_ok(join(last));
        expect_between(elapsed(), 0, 4);
        stop();
    }
}

static void release_all(task *self) {
    cpool_lease *leases = self->argument;
    for (int i = 0; i < 300; i++)
        release(&leases[i]);
}

SIMULATED(fairness, connections_released_by_another_thread_are_all_found) {
    start(600);
    cpool_lease *leases = take();
    for (int i = 1; i < 300; i++)
        take();
    join(spawn(release_all, leases));
    for (int i = 0; i < 300; i++)
        take_within(0);
    expect_equal(server.create.calls, 300);
}

SIMULATED(fairness, a_sleeping_threads_connection_is_taken_and_none_is_opened) {
    start(10);
    for (int i = 0; i < 20; i++) {
        spawn(borrow_once_and_linger, &server);
        clock_settle();
    }
    take_within(0);
    expect_equal(server.create.calls, 1);
}

SIMULATED(fairness, several_releases_at_once_serve_as_many_waiters) {
    task *waiters[4];
    start(4);
    cpool_lease *leases[] = {take(), take(), take(), take()};
    for (int i = 0; i < 4; i++)
        waiters[i] = ask(1000);
    for (int i = 0; i < 4; i++)
        release(leases[i]);
    for (int i = 0; i < 4; i++)
        expect_ok(join(waiters[i]));
    expect_between(elapsed(), 0, 1);
}

SIMULATED(fairness, an_eviction_opens_a_replacement_only_for_a_waiter) {
    start(1);
    evict(take());
    clock_sleep(1000);
    expect_equal(server.create.calls, 1);
    cpool_lease *lease = take();
    task *waiter = ask(1000);
    evict(lease);
    expect_ok(join(waiter));
    expect_between(waiter->waited_ms, 0, 1);
}

SIMULATED(fairness, one_connection_is_opened_for_each_caller) {
    policy.maximum_opening = 10;
    server.create.delay_ms = 500;
    start(10);
    for (int i = 0; i < 3; i++)
        ask(1000);
    clock_sleep(1000);
    expect_equal(server.create.calls, 3);
}

SIMULATED(fairness, a_waiter_relies_on_a_prompt_reset) {
    use(MOCK_RESETTING);
    server.reset.delay_ms = 20;
    start(10);
    for (int i = 0; i < 5; i++)
        expect_equal(cycle(), 1);
    expect_equal(server.create.calls, 1);
}

SIMULATED(fairness, after_the_grace_a_slow_reset_is_bypassed_by_an_open) {
    use(MOCK_RESETTING);
    server.reset.hold = 1;
    start(10);
    cycle();
    expect_equal(held(take())->id, 2);
    expect_between(elapsed(), 30, 70);
    expect_equal(server.create.calls, 2);
}

SIMULATED(fairness, a_waiter_relies_on_one_prompt_probe) {
    start(10);
    fill(5);
    clock_sleep(1000);
    server.validate.delay_ms = 20;
    take();
    expect_equal(server.validate.calls, 1);
    expect_equal(server.create.calls, 5);
}

SIMULATED(fairness, after_the_grace_the_others_are_probed_in_parallel_and_one_is_opened) {
    start(10);
    fill(5);
    clock_sleep(1000);
    server.validate.hold = MOCK_ALWAYS;
    server.create.delay_ms = 5;
    mark();
    expect_equal(held(take())->id, 6);
    expect_between(elapsed(), 30, 125);
    expect_equal(server.validate.running, 5);
    expect_equal(server.create.calls, 6);
}

SIMULATED(fairness, parked_waiters_do_not_keep_waking) {
    start(1);
    take();
    for (int i = 0; i < 100; i++)
        ask(CPOOL_FOREVER);
    clock_sleep(100);
    uint64_t before = clock_wakeups();
    clock_sleep(1000);
    expect_between(clock_wakeups() - before, 0, 5);
    expect_equal(stats().pending, 100);
}
