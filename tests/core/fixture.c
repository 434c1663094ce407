#include "fixture.h"

#include <sys/wait.h>
#ifdef SANITIZED
#include <sanitizer/lsan_interface.h>

/* Criterion passes a test that leaks at exit, so each test ends with a check of its own. */
const char *__asan_default_options(void);
const char *__asan_default_options(void) {
    return "leak_check_at_exit=0:abort_on_error=1";
}
#endif

enum {
    MOST_LEASES = 4096,
    MOST_TASKS = 1024,
    HANG_SECONDS = 120
};

mock server;
cpool_adapter adapter;
cpool_policy policy;
cpool *pool;
cpool_error error;

static cpool_lease leases[MOST_LEASES];
static task tasks[MOST_TASKS];
static int lease_count, task_count;
static uint32_t highest_ceiling;
static int64_t marked;
static pid_t test_thread;
static report reports[CPOOL_EVENT_DROPPED + 1];
static atomic_flag recording = ATOMIC_FLAG_INIT;

void fail_test(const char *file, int line, const char *format, ...) {
    char text[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (gettid() == test_thread)
        cr_assert_fail("%s:%d: %s", file, line, text);
    dprintf(STDOUT_FILENO, "%s:%d: %s\n", file, line, text);
    abort();
}

void check_range(const char *file, int line, const char *what, int64_t value, int64_t least,
                 int64_t most) {
    if (value < least || value > most)
        fail_test(file, line, "%s is %lld, not from %lld to %lld", what, (long long)value,
                  (long long)least, (long long)most);
}

void check_equal(const char *file, int line, const char *what, int64_t value, int64_t wanted) {
    if (value != wanted)
        fail_test(file, line, "%s is %lld, not %lld", what, (long long)value, (long long)wanted);
}

void check_status(const char *file, int line, const char *what, cpool_status status,
                  cpool_status wanted) {
    if (status != wanted)
        fail_test(file, line, "%s is %s, not %s (last error: %s)", what, cpool_status_name(status),
                  cpool_status_name(wanted), error.message);
}

void check_text(const char *file, int line, const char *text, const char *part) {
    if (!text[0] || !strstr(text, part))
        fail_test(file, line, "\"%s\" lacks \"%s\"", text, part);
}

void run_test(void (*body)(void), bool simulated) {
    /* Criterion's own timeouts cancel each other when tests run in parallel. */
    alarm(HANG_SECONDS);
    test_thread = gettid();
    if (simulated)
        clock_simulate();
    int threads = census_threads();
    use(MOCK_PLAIN);
    policy = cpool_policy_default();
    policy.observer = record;
    mark();
    body();
    stop();
    clock_settle();
    expect_equal(census_threads(), threads);
#ifdef SANITIZED
    expect(!__lsan_do_recoverable_leak_check());
#endif
}

void use(mock_kind kind) {
    adapter = mock_adapter(&server, kind);
}

void start(uint32_t maximum_pool_size) {
    highest_ceiling = policy.maximum_pool_size = maximum_pool_size;
    pool = cpool_create(&adapter, &policy, &error);
    if (!pool)
        fail_test(HERE, "cpool_create: %s", error.message);
}

void apply(void) {
    if (highest_ceiling < policy.maximum_pool_size)
        highest_ceiling = policy.maximum_pool_size;
    expect_ok(cpool_set_policy(pool, &policy, &error));
}

cpool_status destroy(int64_t timeout_ms) {
    cpool_status status = cpool_destroy(pool, timeout_ms);
    if (status == CPOOL_OK)
        pool = NULL;
    expect_equal(server.freed, adapter.free_ctx && !pool);
    return status;
}

static void audit_statistics(void) {
    cpool_stats now = stats();
    uint64_t closed = 0;
    for (int reason = 0; reason < CPOOL_CLOSE_REASONS; reason++)
        closed += now.closed_for[reason];
    expect_equal(now.closed, closed);
    expect_equal(now.timeouts,
                 now.timeouts_exhausted + now.timeouts_unusable + now.timeouts_connect_failed);
    expect_equal(now.total, now.idle + now.active + now.checking + now.closing);
    expect_equal(now.active, 0);
    expect_equal(now.pending, 0);
}

void stop(void) {
    mock_hook *hooks[] = {&server.create, &server.validate, &server.reset, &server.close};
    if (pool)
        cpool_shutdown(pool);
    for (size_t i = 0; i < sizeof hooks / sizeof(mock_hook *); i++)
        mock_open_gate(hooks[i]);
    for (int i = 0; i < task_count; i++) {
        join(&tasks[i]);
        if (tasks[i].lease.conn)
            release(&tasks[i].lease);
    }
    for (int i = 0; i < lease_count; i++)
        if (leases[i].conn)
            release(&leases[i]);
    if (pool) {
        audit_statistics();
        expect_ok(destroy(60000));
    }
    expect_between(server.peak_places, 0, highest_ceiling);
    mock_free(&server);
    /* A stale lease would hide a leak of what it points to. */
    memset(leases, 0, sizeof leases);
    memset(tasks, 0, sizeof tasks);
    memset(&server, 0, sizeof server);
    lease_count = task_count = 0;
}

cpool_stats stats(void) {
    clock_settle();
    return cpool_get_stats(pool);
}

mock_conn *conn(int id) {
    mock_conn *found = mock_find(&server, id);
    if (!found)
        fail_test(HERE, "connection %d was never opened", id);
    return found;
}

cpool_lease *take_within(int64_t timeout_ms) {
    while (lease_count && !leases[lease_count - 1].conn)
        lease_count--;
    expect(lease_count < MOST_LEASES);
    cpool_lease *lease = &leases[lease_count++];
    expect_ok(cpool_acquire_within(pool, timeout_ms, lease, &error));
    mock_borrow(lease);
    return lease;
}

cpool_lease *take(void) {
    return take_within(60000);
}

cpool_status attempt(int64_t timeout_ms) {
    cpool_lease lease;
    cpool_status status = cpool_acquire_within(pool, timeout_ms, &lease, &error);
    expect_equal(lease.conn != NULL, status == CPOOL_OK);
    if (lease.conn)
        expect_ok(cpool_release_unchanged(&lease));
    return status;
}

mock_conn *held(const cpool_lease *lease) {
    expect(lease->conn);
    return lease->conn;
}

static void end_loan(cpool_status (*end)(cpool_lease *), cpool_lease *lease) {
    mock_return(lease);
    expect_ok(end(lease));
    expect(!lease->conn);
}

void release(cpool_lease *lease) {
    end_loan(cpool_release, lease);
}

void release_unchanged(cpool_lease *lease) {
    end_loan(cpool_release_unchanged, lease);
}

void evict(cpool_lease *lease) {
    end_loan(cpool_evict, lease);
}

int cycle(void) {
    cpool_lease *lease = take();
    int id = held(lease)->id;
    release(lease);
    return id;
}

void cycle_briskly(void) {
    for (int i = 0; i < 10000; i++)
        cycle();
}

void heat(void) {
    fill(1);
    cycle_briskly();
}

void fill(int count) {
    cpool_lease *first = take();
    for (int i = 1; i < count; i++)
        take();
    for (int i = 0; i < count; i++)
        release(first + i);
    clock_settle();
}

static void *run_task(void *argument) {
    task *self = argument;
    self->run(self);
    self->done = true;
    clock_wake(&self->done, 1);
    return NULL;
}

task *spawn(void (*run)(task *self), void *argument) {
    expect(task_count < MOST_TASKS);
    task *other = &tasks[task_count++];
    other->run = run;
    other->argument = argument;
    expect(!pthread_create(&other->thread, NULL, run_task, other));
    return other;
}

static void acquire(task *self) {
    int64_t since = clock_now();
    self->status = cpool_acquire_within(pool, self->timeout_ms, &self->lease, &self->error);
    self->waited_ms = milliseconds_between(since, clock_now());
    if (self->status == CPOOL_OK)
        mock_borrow(&self->lease);
}

task *ask(int64_t timeout_ms) {
    expect(task_count < MOST_TASKS);
    tasks[task_count].timeout_ms = timeout_ms;
    task *other = spawn(acquire, NULL);
    clock_settle();
    return other;
}

cpool_status join(task *other) {
    while (!other->done)
        clock_wait(&other->done, false, INT64_MAX);
    if (!other->joined)
        pthread_join(other->thread, NULL);
    other->joined = true;
    return other->status;
}

/* Exit handlers belong to the parent, but for the one that writes coverage counts. */
static void leave_child(void) {
#ifdef COVERAGE
    extern void __gcov_dump(void);
    __gcov_dump();
#endif
    _exit(0);
}

int in_child(void (*body)(void)) {
    pid_t child = fork();
    expect(child >= 0);
    if (!child) {
        alarm(HANG_SECONDS);
        lease_count = task_count = 0;
        server.places = server.peak_places = 0;
        body();
        leave_child();
    }
    int status;
    expect_equal(waitpid(child, &status, 0), child);
    return status;
}

int64_t milliseconds_between(int64_t earlier, int64_t later) {
    return (later - earlier) / MILLISECOND;
}

int64_t elapsed(void) {
    return milliseconds_between(marked, clock_now());
}

void mark(void) {
    marked = clock_now();
}

int64_t tick(void) {
    struct timespec step;
    clock_getres(CLOCK_MONOTONIC_COARSE, &step);
    return (step.tv_nsec + MILLISECOND - 1) / MILLISECOND;
}

void record(void *ctx, const cpool_event *event) {
    (void)ctx;
    report *latest = &reports[event->kind];
    while (atomic_flag_test_and_set(&recording))
        sched_yield();
    snprintf(latest->pool_name, sizeof latest->pool_name, "%s", event->pool_name);
    snprintf(latest->message, sizeof latest->message, "%s", event->message);
    snprintf(latest->site, sizeof latest->site, "%s", event->site ? event->site : "");
    latest->thread = event->thread;
    latest->age_ms = event->age_ms;
    latest->count++;
    atomic_flag_clear(&recording);
}

const report *reported(cpool_event_kind kind) {
    clock_settle();
    return &reports[kind];
}
