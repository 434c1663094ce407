/* The clock, pauses, and giving up: a benchmark that met an error has no figure to report. */
#ifndef BENCH_SUPPORT_H
#define BENCH_SUPPORT_H
#include <err.h>
#include <errno.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define MICROSECOND INT64_C(1000)
#define MILLISECOND INT64_C(1000000)
#define SECOND INT64_C(1000000000)
#define COUNT(array) (sizeof(array) / sizeof *(array))
/* Two cache lines, since processors fetch them in pairs. */
#define APART 128

static inline int64_t read_clock(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

static inline int64_t now_ns(void) {
    return read_clock(CLOCK_MONOTONIC);
}

static inline struct timespec to_timespec(int64_t ns) {
    return (struct timespec){ns / SECOND, ns % SECOND};
}

static inline void sleep_ns(int64_t ns) {
    struct timespec left = to_timespec(ns);
    while (nanosleep(&left, &left) && errno == EINTR) {
    }
}

/* Zeroed, and sharing no cache line with another block. */
static inline void *allocate(size_t count, size_t size) {
    size_t bytes = (count * size / APART + 1) * APART;
    void *block = aligned_alloc(APART, bytes);
    if (!block)
        errx(1, "out of memory");
    return memset(block, 0, bytes);
}

static inline pthread_t start_thread(void *(*body)(void *), void *argument) {
    pthread_t thread;
    int failure = pthread_create(&thread, NULL, body, argument);
    if (failure)
        errx(1, "cannot start a thread: %s", strerror(failure));
    return thread;
}

#endif
