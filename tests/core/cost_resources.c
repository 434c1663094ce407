/* A warm cycle allocates nothing and makes no system call, and threads leave no memory behind. */
#include "fixture.h"

#include <jemalloc/jemalloc.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

/* Threads' caches would blur the count of live bytes. */
const char *malloc_conf = "tcache:false";

static uint64_t read_counter(const char *name) {
    uint64_t value, epoch = 1;
    size_t size = sizeof value;
    expect(!mallctl("epoch", NULL, NULL, &epoch, sizeof epoch));
    expect(!mallctl(name, &value, &size, NULL, 0));
    return value;
}

static cpool_loop *loop;

/* Every way of cycling, for long enough to cross several steps of the coarse clock. */
static void cycle_warmly(void) {
    for (mark(); elapsed() < 5 * tick();)
        for (int i = 0; i < 1000; i++) {
            cpool_lease outer, inner;
            cpool_request request;
            expect_ok(cpool_acquire(pool, &outer, NULL));
            expect_ok(cpool_release(&outer));
            expect_ok(cpool_loop_acquire(loop, &request, NULL));
            expect_ok(cpool_release_unchanged(&request.lease));
            if (i % 100)
                continue;
            expect_ok(cpool_acquire_within(pool, 0, &outer, NULL));
            expect_ok(cpool_acquire_within(pool, 0, &inner, NULL));
            expect_ok(cpool_release(&outer));
            expect_ok(cpool_release(&inner));
        }
}

static void warm_up(void) {
    /* However long the machine stalls this process, nothing falls due. */
    policy.alive_bypass_window_ms = policy.leak_detection_threshold_ms = 100000;
    start(2);
    fill(2);
    fill(2);
    loop = cpool_loop_open(pool, NULL, NULL, NULL);
}

REAL_TIME(cost, a_warm_cycle_allocates_nothing) {
    uint64_t cold = read_counter("thread.allocated");
    warm_up();
    uint64_t warm = read_counter("thread.allocated");
    expect(warm > cold);
    cycle_warmly();
    expect_equal(read_counter("thread.allocated"), warm);
    cpool_loop_close(loop);
}

enum {
    NO_FILTER = 77
};

/* From here on a system call kills the process. Whether reading the clock is one is up to the
 * machine. */
static void forbid_system_calls(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 3, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_clock_gettime, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_clock_getres, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    struct sock_fprog program = {sizeof rules / sizeof *rules, rules};
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program))
        _exit(NO_FILTER);
}

static void cycle_in_silence(void) {
    warm_up();
    clock_settle();
    forbid_system_calls();
    cycle_warmly();
}

static void break_the_silence(void) {
    forbid_system_calls();
    getppid();
}

REAL_TIME(cost, a_warm_cycle_makes_no_system_call) {
    int control = in_child(break_the_silence);
    if (WIFEXITED(control) && WEXITSTATUS(control) == NO_FILTER)
        cr_skip_test("seccomp filters are not available here");
    expect(WIFSIGNALED(control) && WTERMSIG(control) == SIGSYS);
    expect_equal(in_child(cycle_in_silence), 0);
}

static void *borrow_once(void *unused) {
    cpool_lease lease;
    expect_ok(cpool_acquire(pool, &lease, NULL));
    expect_ok(cpool_release(&lease));
    return unused;
}

static void churn_threads(int count) {
    for (int i = 0; i < count; i += 4) {
        pthread_t threads[4];
        for (int j = 0; j < 4; j++)
            expect(!pthread_create(&threads[j], NULL, borrow_once, NULL));
        for (int j = 0; j < 4; j++)
            pthread_join(threads[j], NULL);
    }
}

SIMULATED(cost, threads_come_and_go_without_memory_growing) {
    start(4);
    fill(4);
    churn_threads(100);
    uint64_t before = read_counter("stats.allocated");
    churn_threads(2000);
    /* At most four lanes are ever in use, and even 8 bytes a thread would show. */
    expect_between(read_counter("stats.allocated"), 0, before + 8000);
}

SIMULATED(cost, policy_changes_and_evictions_leave_no_memory_behind) {
    start(4);
    fill(4);
    uint64_t before = read_counter("stats.allocated");
    for (int i = 0; i < 500; i++) {
        apply();
        evict(take());
        clock_settle();
    }
    uint64_t mocks = (uint64_t)server.created * nallocx(sizeof(mock_conn), 0);
    expect_between(read_counter("stats.allocated") - mocks, 0, before + 4000);
}
