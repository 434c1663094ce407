/* A good guest. */
#include "fixture.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>

static void exercise(void) {
    fill(2);
    clock_sleep(1000);
    evict(take());
    cycle();
    clock_settle();
}

SIMULATED(guest, signal_handlers_and_the_callers_mask_are_left_alone) {
    struct sigaction before[SIGSYS + 1], after;
    for (int number = 1; number <= SIGSYS; number++)
        sigaction(number, NULL, &before[number]);
    sigset_t mask;
    sigemptyset(&mask);
    sigaddset(&mask, SIGUSR2);
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
    start(2);
    exercise();
    pthread_sigmask(SIG_SETMASK, NULL, &mask);
    for (int number = 1; number <= SIGSYS; number++) {
        sigaction(number, NULL, &after);
        expect(after.sa_handler == before[number].sa_handler);
        expect_equal(sigismember(&mask, number), number == SIGUSR2);
    }
}

static void clobber_errno(void *ctx) {
    (void)ctx;
    errno = EIO;
}

#define expect_errno_kept(call) (errno = EDOM, (void)(call), expect_equal(errno, EDOM))

REAL_TIME(guest, errno_survives_every_success) {
    /* The mock's on_acquire sets errno while its answer is pending. */
    use(MOCK_NONBLOCKING);
    server.create.delay_ms = 2;
    cpool_lease lease, other;
    expect_errno_kept(start(2));
    expect_errno_kept(cpool_warm(pool, 60000, NULL));
    server.answers_held = true;
    expect_errno_kept(cpool_acquire(pool, &lease, NULL));
    expect_errno_kept(cpool_release(&lease));
    expect_errno_kept(cpool_acquire(pool, &lease, NULL));
    mock_answer(conn(1));
    server.answers_held = false;
    expect_errno_kept(cpool_acquire(pool, &other, NULL));
    cpool_loop *loop;
    cpool_request request;
    expect_errno_kept(loop = cpool_loop_open(pool, clobber_errno, NULL, NULL));
    expect_errno_kept(cpool_loop_acquire(loop, &request, NULL));
    expect_errno_kept(cpool_release_unchanged(&other));
    expect_errno_kept(cpool_loop_cancel(loop, &request));
    expect_errno_kept(cpool_loop_collect(loop, NULL));
    expect_errno_kept(cpool_loop_close(loop));
    expect_errno_kept(cpool_evict(&lease));
    expect_errno_kept(apply());
    expect_errno_kept(cpool_refresh(pool));
    expect_errno_kept(cpool_get_metrics(pool));
    expect_errno_kept(expect_ok(destroy(60000)));
}

SIMULATED(guest, an_error_is_written_only_on_failure) {
    cpool_error untouched = error = (cpool_error){CPOOL_BUSY, "as it was"};
    start(2);
    expect_ok(cpool_warm(pool, 100, &error));
    exercise();
    apply();
    cpool_loop_close(cpool_loop_open(pool, NULL, NULL, &error));
    expect(!memcmp(&error, &untouched, sizeof error));
}

static cpu_set_t creators_cpus;
static _Thread_local bool started;
static atomic_int examined;

static void examine_thread(void) {
    char name[16];
    pthread_getname_np(pthread_self(), name, sizeof name);
    expect_text(name, "cpool");
    sigset_t mask;
    pthread_sigmask(SIG_SETMASK, NULL, &mask);
    for (int number = 1; number <= SIGSYS; number++)
        expect(number == SIGKILL || number == SIGSTOP || sigismember(&mask, number));
    cpu_set_t cpus;
    sched_getaffinity(0, sizeof cpus, &cpus);
    expect(CPU_EQUAL(&cpus, &creators_cpus));
    expect_equal(sched_getscheduler(0), SCHED_OTHER);
    examined++;
}

static void at_start(void *ctx) {
    expect(ctx == &server);
    expect(!started);
    started = true;
    examine_thread();
}

static void in_hook(cpool_call *call) {
    (void)call;
    expect(started);
    examine_thread();
}

static void pin(void) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    expect(!sched_setaffinity(0, sizeof one, &one));
}

SIMULATED(guest, its_threads_take_nothing_from_a_pinned_batch_caller) {
    use(MOCK_RESETTING);
    policy.thread_start = at_start;
    policy.thread_start_ctx = &server;
    server.create.during = server.validate.during = in_hook;
    server.reset.during = server.close.during = in_hook;
    sched_getaffinity(0, sizeof creators_cpus, &creators_cpus);
    start(2);
    pin();
    expect(!sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0}));
    exercise();
    expect(examined >= 8);
}

static void move_to_batch(void *ctx) {
    (void)ctx;
    pin();
    sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0});
}

static void expect_moved(cpool_call *call) {
    (void)call;
    clock_sleep(1);
    cpu_set_t cpus;
    sched_getaffinity(0, sizeof cpus, &cpus);
    expect_equal(CPU_COUNT(&cpus), 1);
    expect_equal(sched_getscheduler(0), SCHED_BATCH);
}

SIMULATED(guest, the_start_hook_has_the_last_word) {
    policy.thread_start = move_to_batch;
    policy.maximum_opening = policy.minimum_idle = 30;
    server.create.during = expect_moved;
    start(30);
    expect_ok(cpool_warm(pool, 100, &error));
}

static int lowest_free_descriptor(void) {
    int descriptor = dup(STDERR_FILENO);
    expect(descriptor >= 0);
    close(descriptor);
    return descriptor;
}

SIMULATED(guest, descriptors_are_close_on_exec_and_given_back) {
    int lowest = lowest_free_descriptor();
    start(2);
    exercise();
    cpool_loop *loop = cpool_loop_open(pool, NULL, NULL, &error);
    expect(lowest_free_descriptor() > lowest);
    for (int descriptor = lowest; descriptor < lowest_free_descriptor(); descriptor++)
        expect(fcntl(descriptor, F_GETFD) & FD_CLOEXEC);
    cpool_loop_close(loop);
    stop();
    expect_equal(lowest_free_descriptor(), lowest);
}

SIMULATED(guest, a_lack_of_descriptors_is_an_error_that_passes) {
    start(1);
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, limit.rlim_max});
    cpool_loop *loop = cpool_loop_open(pool, NULL, NULL, &error);
    setrlimit(RLIMIT_NOFILE, &limit);
    expect(!loop);
    expect_status(error.status, CPOOL_SYSTEM);
    expect_text(error.message, "descriptor");
    cycle();
}

static pthread_key_t late_key;

static void borrow_while_exiting(void *argument) {
    task *self = argument;
    expect_ok(cpool_release(&self->lease));
    expect_ok(cpool_acquire_within(pool, 0, &self->lease, NULL));
    expect_ok(cpool_release(&self->lease));
}

static void borrow_until_exit(task *self) {
    expect_ok(cpool_acquire(pool, &self->lease, NULL));
    pthread_setspecific(late_key, self);
}

SIMULATED(guest, a_thread_local_destructor_may_use_the_pool) {
    start(1);
    cycle();
    pthread_key_create(&late_key, borrow_while_exiting);
    for (int i = 0; i < 3; i++)
        join(spawn(borrow_until_exit, NULL));
    expect_equal(stats().acquired, 7);
    expect_equal(stats().idle, 1);
}

SIMULATED(guest, a_real_time_caller_gets_threads_with_normal_scheduling) {
    policy.thread_start = at_start;
    policy.thread_start_ctx = &server;
    sched_getaffinity(0, sizeof creators_cpus, &creators_cpus);
    start(1);
    if (pthread_setschedparam(pthread_self(), SCHED_FIFO, &(struct sched_param){1}))
        cr_skip_test("real-time scheduling is not allowed");
    cpool_status status = cpool_warm(pool, 0, &error);
    pthread_setschedparam(pthread_self(), SCHED_OTHER, &(struct sched_param){0});
    expect(status == CPOOL_WOULD_BLOCK);
    cycle();
    expect(examined >= 1);
}
