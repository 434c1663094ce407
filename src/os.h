#ifndef CPOOL__OS_H
#define CPOOL__OS_H
#include "status.h"
#include "syscall.h"
/* Memory, locks, threads and descriptors. Nothing here changes errno. A test replaces this section
 * by defining its guard. */

#include <linux/membarrier.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>

/* Zeroed memory that shares no cache line with any other, or NULL. */
static void *cpool__allocate(size_t size) {
    int saved = errno;
    size = (size + 63) & ~(size_t)63;
    void *memory = aligned_alloc(64, size);
    errno = saved;
    return memory ? memset(memory, 0, size) : NULL;
}

static void cpool__free(void *memory) {
    int saved = errno;
    free(memory);
    errno = saved;
}

typedef pthread_mutex_t cpool__mutex;
#define CPOOL__MUTEX_INITIALIZER PTHREAD_MUTEX_INITIALIZER

static void cpool__mutex_lock(cpool__mutex *mutex) {
    pthread_mutex_lock(mutex);
}

static void cpool__mutex_unlock(cpool__mutex *mutex) {
    pthread_mutex_unlock(mutex);
}

static int32_t cpool__thread_id(void) {
    return (int32_t)cpool__syscall(SYS_gettid, 0, 0, 0, 0, 0, 0);
}

typedef pthread_t cpool__thread;

struct cpool__cpus {
    long size; /* in bytes; negative if unknown */
    unsigned long mask[64];
};

extern int cpool__libc_set_affinity(pthread_t thread, size_t size,
                                    const void *mask) __asm__("pthread_setaffinity_np");

static void cpool__read_cpus(struct cpool__cpus *cpus) {
    cpus->size =
        cpool__syscall(SYS_sched_getaffinity, 0, sizeof cpus->mask, (long)cpus->mask, 0, 0, 0);
}

/* Starts a thread on `cpus`, with all signals blocked and normal scheduling. */
static bool cpool__thread_start(cpool__thread *thread, void *(*run)(void *), void *argument,
                                const struct cpool__cpus *cpus) {
    int saved = errno;
    pthread_attr_t normal;
    pthread_attr_init(&normal);
    pthread_attr_setinheritsched(&normal, PTHREAD_EXPLICIT_SCHED);
    pthread_attr_setschedpolicy(&normal, SCHED_OTHER);
    pthread_attr_setschedparam(&normal, &(struct sched_param){.sched_priority = 0});
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int failure = pthread_create(thread, &normal, run, argument);
    if (failure == EPERM) /* a sandbox, or a caller that may not leave SCHED_IDLE */
        failure = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&normal);
    /* From here, not by the thread: it may never run on the CPU of a pinned, spinning caller. */
    if (!failure && cpus->size > 0)
        cpool__libc_set_affinity(*thread, (size_t)cpus->size, cpus->mask);
    errno = saved;
    return !failure;
}

static cpool__thread cpool__thread_self(void) {
    return pthread_self();
}

static void cpool__thread_join(cpool__thread thread) {
    pthread_join(thread, NULL);
}

static void cpool__thread_name(const char *name) {
    cpool__syscall(SYS_prctl, PR_SET_NAME, (long)name, 0, 0, 0, 0);
}

/* Whether cpool__fence_all is available. The first call in a process can take milliseconds. */
static bool cpool__fence_all_prepare(void) {
    return !cpool__syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0, 0, 0,
                           0);
}

/* Has every running thread of the process pass a full memory fence. */
static void cpool__fence_all(void) {
    /* Once prepared, only a sandbox entered since can refuse. No store stays buffered for 10 ms. */
    if (cpool__syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0, 0, 0, 0))
        for (long left[2] = {0, 10000000};
             cpool__syscall(SYS_nanosleep, (long)left, (long)left, 0, 0, 0, 0) == -EINTR;)
            continue;
}

/* An exit hook runs its function when a thread that armed it exits. */
typedef pthread_key_t cpool__exit_hook;

static bool cpool__exit_hook_create(cpool__exit_hook *hook, void (*run)(void *)) {
    return pthread_key_create(hook, run) == 0;
}

static bool cpool__exit_hook_arm(cpool__exit_hook hook, void *argument) {
    int saved = errno;
    bool armed = pthread_setspecific(hook, argument) == 0;
    errno = saved;
    return armed;
}

static void cpool__exit_hook_delete(cpool__exit_hook hook) {
    pthread_key_delete(hook);
}

static bool cpool__at_fork(void (*before)(void), void (*parent)(void), void (*child)(void)) {
    return pthread_atfork(before, parent, child) == 0;
}

/* Runs `run` once in the process, even if another thread forks meanwhile. It has one caller. */
static void cpool__once(void (*run)(void)) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, run);
}

/* A doorbell is a descriptor that is readable while it has unanswered rings. Negative: failure. */
static int cpool__doorbell_open(void) {
    return (int)cpool__syscall(SYS_eventfd2, 0, EFD_CLOEXEC | EFD_NONBLOCK, 0, 0, 0, 0);
}

static void cpool__doorbell_close(int doorbell) {
    cpool__syscall(SYS_close, doorbell, 0, 0, 0, 0, 0);
}

static void cpool__doorbell_ring(int doorbell) {
    uint64_t one = 1;
    cpool__syscall(SYS_write, doorbell, (long)&one, sizeof one, 0, 0, 0);
}

/* Returns how many rings there were. */
static int64_t cpool__doorbell_answer(int doorbell) {
    int64_t rings = 0;
    cpool__syscall(SYS_read, doorbell, (long)&rings, sizeof rings, 0, 0, 0);
    return rings;
}

/* Swaps an inherited doorbell for a new one of the same number. Negative: it is closed instead. */
static int cpool__doorbell_renew(int doorbell) {
    int fresh = cpool__doorbell_open();
    int renewed = (int)cpool__syscall(SYS_dup3, fresh, doorbell, EFD_CLOEXEC, 0, 0, 0);
    cpool__doorbell_close(fresh);
    if (renewed < 0)
        cpool__doorbell_close(doorbell);
    return renewed;
}

#endif
