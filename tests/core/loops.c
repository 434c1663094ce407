/* An event loop never has to block. */
#include "fixture.h"

#include <signal.h>
#include <sys/mman.h>

static atomic_int wakes;

static void count_wake(void *ctx) {
    expect(ctx == &wakes);
    wakes++;
}

static cpool_loop *open_loop(void (*wake)(void *)) {
    cpool_loop *loop = cpool_loop_open(pool, wake, &wakes, &error);
    expect(loop);
    return loop;
}

static void enqueue(cpool_loop *loop, int64_t timeout_ms, cpool_request *request) {
    expect_status(cpool_loop_acquire_within(loop, timeout_ms, request, &error), CPOOL_QUEUED);
}

static bool is_readable(const cpool_loop *loop) {
    clock_settle();
    return clock_await_input(cpool_loop_descriptor(loop), 0);
}

/* Runs the loop as the manual says, with no timer of its own. */
static cpool_request *next_result(cpool_loop *loop, cpool_error *failure) {
    cpool_request *request;
    while (!(request = cpool_loop_collect(loop, failure)))
        clock_await_input(cpool_loop_descriptor(loop), INT64_MAX);
    return request;
}

static void expect_result(cpool_loop *loop, const cpool_request *request, cpool_status status) {
    expect(next_result(loop, &error) == request);
    expect_status(request->status, status);
    expect_equal(request->lease.conn != NULL, status == CPOOL_OK);
    if (status != CPOOL_OK)
        expect_status(error.status, status);
}

static void release_here(task *self) {
    release(self->argument);
}

SIMULATED(loops, a_request_is_queued_for_an_open_and_the_next_is_a_hit) {
    server.create.delay_ms = 20;
    start(1);
    cpool_loop *loop = open_loop(NULL);
    cpool_request request;
    memset(&request, 0xa5, sizeof request);
    request.user = &server;
    expect_status(cpool_loop_acquire(loop, &request, &error), CPOOL_QUEUED);
    expect(!is_readable(loop) && !cpool_loop_collect(loop, NULL));
    expect_equal(elapsed(), 0);
    expect_result(loop, &request, CPOOL_OK);
    expect_between(elapsed(), 20, 21);
    expect(!cpool_loop_collect(loop, NULL) && !is_readable(loop));
    expect_ok(cpool_release(&request.lease));
    expect_ok(cpool_loop_acquire(loop, &request, &error));
    expect(request.status == CPOOL_OK && request.user == &server);
    cpool_loop_close(loop);
    expect_ok(cpool_release(&request.lease));
    expect_equal(stats().acquired, 2);
}

SIMULATED(loops, refusals_come_at_once_and_are_never_collected) {
    policy.maximum_pending = 1;
    start(1);
    take();
    cpool_loop *loop = open_loop(NULL);
    cpool_request request;
    expect_error(cpool_loop_acquire_within(loop, 0, &request, &error), CPOOL_WOULD_BLOCK, "");
    ask(1000);
    expect_error(cpool_loop_acquire(loop, &request, &error), CPOOL_OVERLOADED, "maximum_pending");
    cpool_shutdown(pool);
    expect_error(cpool_loop_acquire(loop, &request, &error), CPOOL_CLOSED, "");
    expect(request.status == CPOOL_CLOSED && !request.lease.conn);
    expect(!cpool_loop_collect(loop, NULL));
    expect_status(cpool_loop_cancel(loop, &request), CPOOL_INVALID);
    cpool_loop_close(loop);
}

SIMULATED(loops, deadlines_fire_unaided_with_the_causes_of_blocking_callers) {
    policy.connection_timeout_ms = 100;
    start(1);
    cpool_loop *loop = open_loop(NULL);
    cpool_request request;
    server.create.fail = MOCK_ALWAYS;
    expect_status(cpool_loop_acquire(loop, &request, &error), CPOOL_QUEUED);
    expect_result(loop, &request, CPOOL_CONNECT_FAILED);
    expect_text(error.message, MOCK_REFUSED);
    expect_between(elapsed(), 100, 101);
    server.create.fail = 0;
    cpool_lease *lease = take();
    enqueue(loop, 30, &request);
    expect_result(loop, &request, CPOOL_EXHAUSTED);
    release(lease);
    clock_sleep(1000);
    server.validate.hold = 1;
    enqueue(loop, 200, &request);
    expect_result(loop, &request, CPOOL_UNUSABLE);
    expect_equal(stats().timeouts, 3);
    cpool_loop_close(loop);
}

SIMULATED(loops, a_permanent_failure_ends_queued_requests_and_refuses_new_ones) {
    server.create.fail = MOCK_ALWAYS;
    server.create.delay_ms = 1;
    server.permanent = true;
    start(1);
    cpool_loop *loop = open_loop(NULL);
    cpool_request request;
    enqueue(loop, 10000, &request);
    expect_result(loop, &request, CPOOL_CONNECT_FAILED);
    expect_text(error.message, MOCK_DENIED);
    expect_error(cpool_loop_acquire(loop, &request, &error), CPOOL_CONNECT_FAILED, MOCK_DENIED);
    cpool_loop_close(loop);
}

SIMULATED(loops, no_call_waits_for_a_probe_or_an_answer) {
    use(MOCK_NONBLOCKING);
    server.answers_held = true;
    server.validate.hold = 1;
    start(1);
    cycle();
    cpool_loop *loop = open_loop(NULL);
    cpool_request request;
    for (int probes = 0; probes < 2; probes++) {
        int64_t before = clock_now();
        enqueue(loop, 1000, &request);
        expect(!cpool_loop_collect(loop, NULL));
        expect_equal(clock_now(), before);
        expect(!is_readable(loop));
        if (conn(1)->awaiting)
            mock_answer(conn(1));
        else
            mock_open_gate(&server.validate);
        expect_result(loop, &request, CPOOL_OK);
        expect_equal(mock_borrow(&request.lease)->probes, probes);
        release_unchanged(&request.lease);
        clock_sleep(1000);
    }
    cpool_loop_close(loop);
}

SIMULATED(loops, blocking_callers_and_loops_share_one_queue) {
    start(1);
    cpool_lease *lease = take();
    cpool_loop *loop = open_loop(NULL);
    cpool_request requests[2];
    task *first = ask(1000);
    enqueue(loop, 1000, &requests[0]);
    task *third = ask(1000);
    enqueue(loop, 1000, &requests[1]);
    expect_equal(stats().pending, 4);
    clock_sleep(10);
    release(lease);
    expect_ok(join(first));
    release(&first->lease);
    expect_result(loop, &requests[0], CPOOL_OK);
    clock_sleep(10);
    expect_ok(cpool_release(&requests[0].lease));
    expect_ok(join(third));
    release(&third->lease);
    expect_result(loop, &requests[1], CPOOL_OK);
    expect_ok(cpool_release(&requests[1].lease));
    cpool_loop_close(loop);
}

SIMULATED(loops, wake_ups_are_coalesced) {
    cpool_request requests[50];
    start(1);
    take();
    cpool_loop *loop = open_loop(count_wake);
    expect_equal(cpool_loop_descriptor(loop), -1);
    for (int round = 1; round <= 2; round++) {
        for (int i = 0; i < 50; i++)
            enqueue(loop, 10 + i % 5, &requests[i]);
        clock_sleep(20);
        expect_equal(wakes, round);
        for (int i = 0; i < 50; i++)
            expect(cpool_loop_collect(loop, NULL));
        expect(!cpool_loop_collect(loop, NULL));
    }
    cpool_loop_close(loop);
}

SIMULATED(loops, a_hand_over_inside_one_loop_needs_no_wake_up) {
    cpool_request requests[20];
    start(1);
    cycle();
    cpool_loop *loop = open_loop(count_wake);
    expect_ok(cpool_loop_acquire(loop, &requests[0], &error));
    for (int i = 1; i < 20; i++)
        enqueue(loop, 1000, &requests[i]);
    for (int i = 1; i < 20; i++) {
        expect(!cpool_loop_collect(loop, NULL));
        clock_sleep(i % 2);
        expect_ok(cpool_release(&requests[i - 1].lease));
        expect(cpool_loop_collect(loop, NULL) == &requests[i]);
    }
    expect_equal(wakes, 0);
    expect_ok(cpool_release(&requests[19].lease));
    cpool_loop_close(loop);
}

SIMULATED(loops, a_cancel_ends_a_request_once_and_its_memory_may_go) {
    start(1);
    cpool_lease *lease = take();
    cpool_loop *loop = open_loop(NULL), *other = open_loop(NULL);
    cpool_request *request = malloc(sizeof *request);
    expect(request);
    enqueue(loop, 50, request);
    expect_status(cpool_loop_cancel(other, request), CPOOL_INVALID);
    expect_ok(cpool_loop_cancel(loop, request));
    expect_status(cpool_loop_cancel(loop, request), CPOOL_INVALID);
    free(request);
    release(lease);
    clock_sleep(100);
    expect(!is_readable(loop) && !cpool_loop_collect(loop, NULL));
    expect(stats().idle == 1 && !stats().timeouts);
    cpool_loop_close(loop);
    cpool_loop_close(other);
}

SIMULATED(loops, a_connection_granted_to_a_cancelled_request_goes_to_the_next_waiter) {
    for (int closing = 0; closing < 2; closing++) {
        start(1);
        cpool_lease *lease = take();
        cpool_loop *loop = open_loop(NULL);
        cpool_request request;
        enqueue(loop, 1000, &request);
        task *waiter = ask(1000);
        clock_sleep(10);
        join(spawn(release_here, lease));
        expect(is_readable(loop));
        if (closing)
            cpool_loop_close(loop);
        else
            expect_ok(cpool_loop_cancel(loop, &request));
        expect_ok(join(waiter));
        expect_between(waiter->waited_ms, 10, 11);
        expect_equal(stats().acquired, 2);
        if (!closing) {
            expect(!cpool_loop_collect(loop, NULL) && !is_readable(loop));
            cpool_loop_close(loop);
        }
        stop();
    }
}

SIMULATED(loops, an_expired_request_can_be_cancelled_and_a_collected_one_cannot) {
    start(1);
    take();
    cpool_loop *loop = open_loop(NULL);
    cpool_request cancelled, collected;
    enqueue(loop, 1, &cancelled);
    enqueue(loop, 2, &collected);
    clock_sleep(5);
    expect_ok(cpool_loop_cancel(loop, &cancelled));
    expect_result(loop, &collected, CPOOL_EXHAUSTED);
    expect_status(cpool_loop_cancel(loop, &collected), CPOOL_INVALID);
    cpool_loop_close(loop);
}

SIMULATED(loops, a_closed_loop_is_never_woken) {
    start(1);
    cpool_lease *lease = take();
    cpool_loop *loop = open_loop(count_wake);
    cpool_request requests[2];
    enqueue(loop, 10, &requests[0]);
    enqueue(loop, 1000, &requests[1]);
    cpool_loop_close(loop);
    memset(requests, 0xa5, sizeof requests);
    expect_equal(stats().pending, 0);
    join(spawn(release_here, lease));
    clock_sleep(2000);
    expect_equal(wakes, 0);
}

SIMULATED(loops, a_stalled_loop_holds_no_connection_back_for_long_and_loses_no_request) {
    start(1);
    cpool_lease *lease = take();
    cpool_loop *stalled = open_loop(NULL);
    cpool_request requests[30];
    for (int i = 0; i < 30; i++)
        enqueue(stalled, 10000, &requests[i]);
    task *waiter = ask(10000);
    release(lease);
    expect_ok(join(waiter));
    expect_between(waiter->waited_ms, 0, 50);
    release(&waiter->lease);
    clock_sleep(100);
    for (int i = 0; i < 30; i++) {
        expect_result(stalled, &requests[i], CPOOL_OK);
        expect_ok(cpool_release(&requests[i].lease));
    }
    cpool_loop_close(stalled);
}

SIMULATED(loops, a_stalled_loops_requests_still_expire) {
    start(1);
    cpool_lease *lease = take();
    cpool_loop *stalled = open_loop(NULL);
    cpool_request request;
    enqueue(stalled, 200, &request);
    task *waiter = ask(10000);
    release(lease);
    expect_ok(join(waiter));
    clock_sleep(300);
    expect(cpool_loop_collect(stalled, &error) == &request);
    expect_status(request.status, CPOOL_EXHAUSTED);
    cpool_loop_close(stalled);
}

SIMULATED(loops, a_grant_that_went_bad_before_its_collection_is_not_lent) {
    for (int refresh = 0; refresh < 2; refresh++) {
        start(1);
        cpool_lease *lease = take();
        cpool_loop *loop = open_loop(NULL);
        cpool_request request;
        enqueue(loop, 10000, &request);
        release(lease);
        if (refresh) {
            cpool_refresh(pool);
        } else {
            conn(1)->health = MOCK_DEAD;
            clock_jump(1000);
        }
        expect_result(loop, &request, CPOOL_OK);
        expect_equal(held(&request.lease)->id, 2);
        expect_ok(cpool_release(&request.lease));
        cpool_loop_close(loop);
        stop();
    }
}

SIMULATED(loops, a_shutdown_during_a_connect_ends_requests_at_once) {
    server.create.hold = 1;
    start(1);
    cpool_loop *loop = open_loop(NULL);
    cpool_request requests[2];
    enqueue(loop, CPOOL_FOREVER, &requests[0]);
    enqueue(loop, 1000, &requests[1]);
    clock_settle();
    cpool_shutdown(pool);
    expect_result(loop, &requests[0], CPOOL_CLOSED);
    expect_result(loop, &requests[1], CPOOL_CLOSED);
    expect_equal(elapsed(), 0);
    mock_open_gate(&server.create);
    expect_status(destroy(100), CPOOL_BUSY);
    cpool_loop_close(loop);
    expect_ok(destroy(1));
}

enum {
    OWN = 8
};

static void reuse_own(task *self) {
    cpool_loop *loop = open_loop(NULL);
    cpool_request requests[OWN];
    uint64_t own = 0;
    for (int round = 0; round < 20; round++) {
        for (int i = 0; i < OWN; i++) {
            if (cpool_loop_acquire(loop, &requests[i], &self->error) != CPOOL_OK)
                expect(next_result(loop, NULL)->status == CPOOL_OK && !round);
            uint64_t bit = UINT64_C(1) << held(&requests[i].lease)->id;
            expect(!round || own & bit);
            own |= bit;
        }
        clock_sleep(round ? 1 : 10);
        for (int i = 0; i < OWN; i++)
            expect_ok(cpool_release(&requests[i].lease));
        clock_sleep(3);
    }
    cpool_loop_close(loop);
}

SIMULATED(loops, one_that_holds_many_loans_reuses_its_own_connections) {
    start(2 * OWN);
    task *first = spawn(reuse_own, NULL);
    clock_sleep(1);
    join(spawn(reuse_own, NULL));
    join(first);
}

typedef struct traffic {
    int depth, served; /* requests kept outstanding, and loans made */
    int64_t longest_wait;
} traffic;

static atomic_bool finished;

static void submit(cpool_loop *loop, cpool_request *request, int64_t *since, traffic *load) {
    cpool_status status;
    do {
        *since = clock_now();
        request->user = since;
        status = finished ? CPOOL_CLOSED : cpool_loop_acquire(loop, request, NULL);
        if (status == CPOOL_OK) {
            load->served++;
            clock_sleep(1);
            expect_ok(cpool_release(&request->lease));
        }
    } while (status == CPOOL_OK);
}

/* Holds each loan for a millisecond, and asks again at once. */
static void serve(task *self) {
    traffic *load = self->argument;
    cpool_loop *loop = open_loop(NULL);
    cpool_request requests[8];
    int64_t since[8];
    for (int i = 0; i < load->depth; i++)
        submit(loop, &requests[i], &since[i], load);
    while (!finished) {
        cpool_request *request = next_result(loop, NULL);
        expect_ok(request->status);
        int64_t wait = milliseconds_between(*(int64_t *)request->user, clock_now());
        load->longest_wait = wait > load->longest_wait ? wait : load->longest_wait;
        load->served++;
        clock_sleep(1);
        expect_ok(cpool_release(&request->lease));
        submit(loop, request, request->user, load);
    }
    cpool_loop_close(loop);
}

static void run_loops(traffic *loads, int count, int64_t milliseconds) {
    task *threads[16];
    for (int i = 0; i < count; i++) {
        threads[i] = spawn(serve, &loads[i]);
        clock_settle();
    }
    clock_sleep(milliseconds);
    finished = true;
    for (int i = 0; i < count; i++)
        join(threads[i]);
}

SIMULATED(loops, sixteen_share_four_connections_and_none_starves) {
    traffic loads[16];
    for (int i = 0; i < 16; i++)
        loads[i] = (traffic){.depth = 1};
    start(4);
    run_loops(loads, 16, 80);
    for (int i = 0; i < 16; i++) {
        expect_between(loads[i].served, 17, 24);
        expect_between(loads[i].longest_wait, 0, 8);
    }
}

SIMULATED(loops, a_busy_one_cannot_starve_a_quiet_one) {
    traffic loads[] = {{.depth = 8}, {.depth = 1}};
    start(1);
    run_loops(loads, 2, 100);
    expect(loads[1].served >= 8);
    expect_between(loads[1].longest_wait, 0, 12);
}

/* The cost of an operation is the number of pages of requests that it touches. */
enum {
    CROWD = 100000,
    LOGARITHMIC = 5 * 17
};
static cpool_request *crowd;
static atomic_int pages_touched;

static void touch_page(int number, siginfo_t *fault, void *context) {
    (void)context;
    size_t page = (size_t)getpagesize(), offset = (size_t)((char *)fault->si_addr - (char *)crowd);
    if (offset >= CROWD * sizeof *crowd)
        signal(number, SIG_DFL);
    else
        mprotect((char *)crowd + offset / page * page, page, PROT_READ | PROT_WRITE);
    pages_touched++;
}

static void allow_faults(void *ctx) {
    (void)ctx;
    sigset_t faults;
    sigemptyset(&faults);
    sigaddset(&faults, SIGSEGV);
    pthread_sigmask(SIG_UNBLOCK, &faults, NULL);
}

static void expect_cheap(void) {
    clock_settle();
    expect_between(pages_touched, 1, LOGARITHMIC);
    pages_touched = 0;
    mprotect(crowd, CROWD * sizeof *crowd, PROT_NONE);
}

SIMULATED(loops, a_hundred_thousand_requests_queue_cancel_and_expire_in_logarithmic_time) {
    policy.thread_start = allow_faults;
    start(1);
    cpool_lease *lease = take();
    cpool_loop *loop = open_loop(NULL);
    crowd = mmap(NULL, CROWD * sizeof *crowd, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
                 -1, 0);
    /* Distinct deadlines, in an order unrelated to arrival. */
    for (int64_t i = 0; i < CROWD; i++)
        enqueue(loop, 1000 + 10 * (i * 7919 % CROWD), &crowd[i]);
    expect_equal(stats().pending, CROWD);
    clock_sleep(995);

    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = touch_page, .sa_flags = SA_SIGINFO},
              NULL);
    mprotect(crowd, CROWD * sizeof *crowd, PROT_NONE);
    for (int i = 1; i <= 10; i++) {
        cpool_request *request = &crowd[(size_t)i * 9001];
        expect_ok(cpool_loop_cancel(loop, request));
        expect_cheap();
        enqueue(loop, 5000 + i, request);
        expect_cheap();
        clock_sleep(10);
        expect_status(next_result(loop, &error)->status, CPOOL_EXHAUSTED);
        expect_cheap();
    }
    release(lease);
    expect_result(loop, &crowd[1], CPOOL_OK);
    expect_cheap();
    mprotect(crowd, CROWD * sizeof *crowd, PROT_READ | PROT_WRITE);

    clock_jump(10 * CROWD + 1000);
    clock_settle();
    for (int left = CROWD - 11; left; left--)
        expect_status(next_result(loop, NULL)->status, CPOOL_EXHAUSTED);
    expect(!cpool_loop_collect(loop, NULL));
    expect_ok(cpool_release(&crowd[1].lease));
    cpool_loop_close(loop);
}

SIMULATED(loops, a_failure_is_explained_as_it_was_however_late_it_is_collected) {
    server.create.fail = 1;
    server.permanent = true;
    start(1);
    cpool_loop *loop = open_loop(NULL);
    cpool_request request;
    enqueue(loop, 1000, &request);
    clock_sleep(100);
    cycle();
    cpool_pause(pool);
    expect_result(loop, &request, CPOOL_CONNECT_FAILED);
    expect_text(error.message, "could not open");
    expect_text(error.message, MOCK_DENIED);
    cpool_loop_close(loop);
}
