#ifndef CPOOL__CLOCK_H
#define CPOOL__CLOCK_H
#include "hit.h"
#include "syscall.h"
/* Reading the time and waiting for it, in nanoseconds of CLOCK_MONOTONIC. A test replaces this
 * section by defining its guard. */

#include <linux/futex.h>
#include <poll.h>

static int64_t cpool__now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return cpool__nanoseconds(&time);
}

/* The function through which the coarse clock is read. */
static cpool__clock_reader cpool__coarse_reader(void) {
    return clock_gettime;
}

static int64_t cpool__coarse_step(void) {
    struct timespec step;
    clock_getres(CPOOL__COARSE_CLOCK, &step);
    return cpool__nanoseconds(&step);
}

/* The timespec of the raw system calls. */
struct cpool__kernel_time {
    long seconds, nanoseconds;
};

static struct cpool__kernel_time cpool__kernel_time(int64_t time) {
    return (struct cpool__kernel_time){(long)(time / 1000000000), (long)(time % 1000000000)};
}

/* Sleeps while *word is `expected`, until `deadline` at most. It may return early for no reason. */
static void cpool__sleep(uint32_t *word, uint32_t expected, int64_t deadline) {
    struct cpool__kernel_time until = cpool__kernel_time(deadline);
    cpool__syscall(SYS_futex, (long)word, FUTEX_WAIT_BITSET_PRIVATE, (long)expected,
                   deadline == CPOOL_FOREVER ? 0 : (long)&until, 0, (long)FUTEX_BITSET_MATCH_ANY);
}

/* Wakes all who sleep on `word`. The memory is not touched, so it may be gone. */
static void cpool__wake(uint32_t *word) {
    cpool__syscall(SYS_futex, (long)word, FUTEX_WAKE_PRIVATE, INT32_MAX, 0, 0, 0);
}

/* Waits for input. False once `deadline` has passed; true may be early, for no reason. */
static bool cpool__await_input(int descriptor, int64_t deadline) {
    int64_t left = deadline - cpool__now();
    if (left <= 0)
        return false;
    struct pollfd watched = {.fd = descriptor, .events = POLLIN};
    struct cpool__kernel_time limit = cpool__kernel_time(left);
    return cpool__syscall(SYS_ppoll, (long)&watched, 1, (long)&limit, 0, 0, 0) != 0;
}

#endif
