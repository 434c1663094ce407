/* Nothing fails silently; and what errors say about the holders. */
#include "fixture.h"

#include <sys/mman.h>

#define QUOTE(text) #text
#define QUOTE_VALUE(macro) QUOTE(macro)
/* Gives the "file:line" of its acquire. */
#define ACQUIRE(lease)                                                                             \
    (expect_ok(cpool_acquire(pool, lease, NULL)), __FILE__ ":" QUOTE_VALUE(__LINE__))

static void start_watching(uint32_t size) {
    policy.leak_detection_threshold_ms = 1000;
    policy.housekeeping_interval_ms = 100;
    snprintf(policy.name, sizeof policy.name, "orders %%s");
    start(size);
}

SIMULATED(leaks, are_reported_once_with_site_thread_and_age_and_again_on_return) {
    for (mock_kind kind = MOCK_PLAIN; kind <= MOCK_NONBLOCKING; kind++) {
        use(kind);
        start_watching(1);
        cycle();
        cpool_lease lease;
        const char *site = ACQUIRE(&lease);
        clock_sleep(999 - tick());
        expect_equal(stats().leaks, 0);
        clock_sleep(5001 + tick());
        const report *leak = reported(CPOOL_EVENT_LEAK);
        expect_equal(leak->count, kind + 1);
        expect(!strcmp(leak->site, site) && !strcmp(leak->pool_name, "orders %s"));
        expect_text(leak->message, site);
        expect_equal(leak->thread, gettid());
        expect_between(leak->age_ms, 1000, 1100 + tick());
        expect_equal(stats().leaks, 1);
        expect_equal(stats().active, 1);
        expect_equal(reported(CPOOL_EVENT_LEAK_RETURNED)->count, kind);

        expect_ok(cpool_release(&lease));
        const report *returned = reported(CPOOL_EVENT_LEAK_RETURNED);
        expect_equal(returned->count, kind + 1);
        expect(!strcmp(returned->site, site));
        expect_between(returned->age_ms, 6000 - tick(), 6001 + tick());
        expect_equal(cycle(), 1);
        stop();
    }
}

SIMULATED(leaks, count_once_for_each_loan_however_it_ends) {
    start_watching(1);
    void (*const endings[])(cpool_lease *) = {release, release_unchanged, evict};
    for (int i = 0; i < 3; i++) {
        cpool_lease *lease = take();
        clock_sleep(1200);
        endings[i](lease);
        expect_equal(stats().leaks, i + 1);
        expect_equal(reported(CPOOL_EVENT_LEAK_RETURNED)->count, i + 1);
    }
}

SIMULATED(leaks, short_loans_back_to_back_and_time_in_the_queue_are_none) {
    start_watching(1);
    for (int i = 0; i < 4; i++) {
        cpool_lease *lease = take();
        clock_sleep(900);
        release(lease);
    }
    cpool_lease *lease = take();
    task *waiter = ask(5000);
    clock_sleep(900);
    release(lease);
    expect_ok(join(waiter));
    clock_sleep(900);
    expect_equal(stats().leaks, 0);
}

SIMULATED(leaks, a_loan_from_a_long_idle_pool_is_watched) {
    policy.alive_bypass_window_ms = CPOOL_FOREVER;
    start_watching(1);
    cycle();
    clock_sleep(50000);
    take();
    clock_sleep(1101 + tick());
    expect_equal(stats().leaks, 1);
}

SIMULATED(leaks, are_not_looked_for_by_default) {
    start(1);
    take();
    clock_sleep(3600000);
    expect_equal(stats().leaks, 0);
}

SIMULATED(leaks, a_threshold_of_one_millisecond_is_honoured) {
    policy.leak_detection_threshold_ms = policy.housekeeping_interval_ms = 1;
    start(1);
    take();
    clock_sleep(3);
    expect_equal(stats().leaks, 1);
}

SIMULATED(holders, exhaustion_names_the_longest_first) {
    cpool_lease leases[6];
    start(6);
    fill(6);
    const char *oldest = ACQUIRE(&leases[0]);
    clock_sleep(100);
    const char *second = ACQUIRE(&leases[1]);
    clock_sleep(100);
    for (int i = 2; i < 6; i++)
        (void)ACQUIRE(&leases[i]);
    task *waiter = ask(100);
    expect_status(join(waiter), CPOOL_EXHAUSTED);
    const char *message = waiter->error.message;
    char thread[16];
    snprintf(thread, sizeof thread, "%d", gettid());
    expect_text(message, thread);
    expect_text(message, oldest);
    expect_text(strstr(message, oldest), second);
    expect(!strstr(message, "deadlock"));
    for (int i = 0; i < 6; i++)
        expect_ok(cpool_release(&leases[i]));
}

/* Takes as many as its argument says, then asks for one more. */
static void nest(task *self) {
    cpool_lease leases[2];
    int count = *(const int *)self->argument;
    for (int i = 0; i < count; i++)
        (void)ACQUIRE(&leases[i]);
    clock_sleep(10);
    self->status = cpool_acquire_within(pool, 100, &self->lease, &self->error);
    clock_sleep(10);
    for (int i = 0; i < count; i++)
        expect_ok(cpool_release(&leases[i]));
}

static const char *deadlock_message(int threads, int each, int bystanders) {
    start((uint32_t)(threads * each + bystanders));
    for (int i = 0; i < bystanders; i++)
        take();
    task *first = spawn(nest, &each), *last = first;
    for (int i = 1; i < threads; i++) {
        clock_sleep(1);
        last = spawn(nest, &each);
    }
    join(last);
    expect_status(join(first), CPOOL_EXHAUSTED);
    error = first->error;
    stop();
    expect_text(error.message, __FILE__);
    return error.message;
}

SIMULATED(holders, a_nested_acquire_deadlock_is_named_with_the_safe_size) {
    expect_text(deadlock_message(2, 1, 0), "deadlock");
    expect_text(error.message, "maximum_pool_size is 3");
    expect_text(deadlock_message(4, 2, 0), "maximum_pool_size is 9");
    expect_text(deadlock_message(1, 1, 0), "maximum_pool_size is 2");
}

SIMULATED(holders, it_is_no_deadlock_while_one_holder_runs) {
    expect(!strstr(deadlock_message(2, 1, 1), "deadlock"));
}

static void *fail_oddly(void *ctx, cpool_call *call) {
    if (ctx)
        memset(call->message, '%', sizeof call->message);
    return NULL;
}

SIMULATED(reports, a_drivers_text_may_be_empty_or_fill_its_buffer) {
    for (int full = 0; full < 2; full++) {
        adapter = (cpool_adapter){.ctx = full ? &server : NULL,
                                  .create = fail_oddly,
                                  .validate = adapter.validate,
                                  .close = adapter.close};
        start(1);
        expect_error(attempt(5), CPOOL_CONNECT_FAILED, full ? "%%%%%%%%" : "");
        expect(error.message[strlen(error.message) - 1] != ' ');
        stop();
    }
}

SIMULATED(reports, each_failed_open_carries_the_drivers_text) {
    server.create.fail = 3;
    start(1);
    take();
    const report *failure = reported(CPOOL_EVENT_OPEN_FAILED);
    expect_equal(failure->count, 3);
    expect_text(failure->message, MOCK_REFUSED);
    expect(!failure->site[0]);
}

static void call_back(void *ctx, const cpool_event *event) {
    expect(ctx == &server);
    cpool_lease lease;
    expect_ok(cpool_acquire(pool, &lease, NULL));
    expect_ok(cpool_release(&lease));
    cpool_policy now = cpool_get_metrics(pool).policy;
    expect_ok(cpool_set_policy(pool, &now, NULL));
    cpool_shutdown(pool);
    record(ctx, event);
}

SIMULATED(reports, the_observer_may_call_the_pool) {
    policy.observer = call_back;
    policy.observer_ctx = &server;
    start_watching(2);
    take();
    clock_sleep(1200);
    expect_equal(reported(CPOOL_EVENT_LEAK)->count, 1);
    expect_status(attempt(0), CPOOL_CLOSED);
    /* The report of the loan's return would find the pool shut. */
    policy.observer = record;
    apply();
}

static void record_slowly(void *ctx, const cpool_event *event) {
    static atomic_bool stalled;
    if (!atomic_exchange(&stalled, true))
        clock_sleep(60000);
    record(ctx, event);
}

static void forget_commits(int count) {
    for (int i = 0; i < count; i++) {
        cpool_lease *lease = take();
        held(lease)->in_transaction = true;
        release(lease);
    }
}

SIMULATED(reports, a_stalled_observer_delays_nobody_and_hears_of_what_it_lost) {
    use(MOCK_NONBLOCKING);
    policy.observer = record_slowly;
    start(1);
    forget_commits(3000);
    evict(take());
    cycle();
    expect_equal(elapsed(), 0);
    expect_equal(stats().rollbacks, 3000);
    clock_sleep(60001);
    long dropped = strtol(reported(CPOOL_EVENT_DROPPED)->message, NULL, 10);
    expect(dropped > 0);
    expect_equal(reported(CPOOL_EVENT_ROLLBACK)->count + dropped, 3000);
}

SIMULATED(reports, a_destroy_loses_none) {
    use(MOCK_NONBLOCKING);
    policy.observer = record_slowly;
    start(1);
    forget_commits(5);
    expect_status(destroy(100), CPOOL_BUSY);
    expect_ok(destroy(CPOOL_FOREVER));
    expect_equal(reported(CPOOL_EVENT_ROLLBACK)->count, 5);
}

static char printed[1 << 16];

/* Returns how many lines went to standard error. */
static int capture(void (*body)(void)) {
    int file = memfd_create("stderr", 0), saved = dup(STDERR_FILENO), lines = 0;
    expect(file >= 0 && saved >= 0);
    dup2(file, STDERR_FILENO);
    body();
    clock_settle();
    fflush(stderr);
    dup2(saved, STDERR_FILENO);
    ssize_t length = pread(file, printed, sizeof printed - 1, 0);
    expect(length >= 0);
    printed[length] = 0;
    for (ssize_t i = 0; i < length; i++)
        lines += printed[i] == '\n';
    close(file);
    close(saved);
    return lines;
}

static void misbehave(void) {
    use(MOCK_NONBLOCKING);
    policy.idle_timeout_ms = 100000;
    server.create.fail = 1;
    start_watching(1);
    forget_commits(500);
    take();
    clock_sleep(1200);
}

SIMULATED(reports, without_an_observer_they_go_to_standard_error_at_a_limited_rate) {
    policy.observer = NULL;
    expect_between(capture(misbehave), 4, 30);
    expect_text(printed, "orders %s");
    expect_text(printed, "keepalive_time_ms");
    expect_text(printed, MOCK_REFUSED);
    expect_text(printed, "transaction");
    expect_text(printed, "leak");
    capture(stop);
    clock_sleep(60000);
    capture(misbehave);
    expect_text(printed, "transaction");
    capture(stop);
}

SIMULATED(reports, with_an_observer_nothing_is_printed) {
    expect_equal(capture(misbehave), 0);
    expect_equal(reported(CPOOL_EVENT_ROLLBACK)->count, 500);
}
