#define _GNU_SOURCE
#include "clock.h"
#include "census.h"

#include <errno.h>
#include <linux/futex.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/queue.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define SECOND (1000 * MILLISECOND)
/* No timer is punctual, and code that polls an expired deadline must see time move. */
#define LATENESS 1000

typedef struct sleeper {
    TAILQ_ENTRY(sleeper) link;
    const void *word;
    struct pollfd *input;
    int64_t deadline;
    bool timed_out;
    sem_t woken;
} sleeper;

static bool simulated;
static pthread_t driver;
static int64_t coarse_step;
static _Atomic int64_t simulated_now;
static _Atomic uint64_t wakeups;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static TAILQ_HEAD(, sleeper) sleepers = TAILQ_HEAD_INITIALIZER(sleepers);

static _Thread_local int readings_left;
static _Thread_local void (*interruption)(void);

static int64_t ask(int (*query)(clockid_t, struct timespec *), clockid_t clock) {
    struct timespec time;
    query(clock, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

static struct timespec as_timespec(int64_t time) {
    return (struct timespec){time / SECOND, time % SECOND};
}

static void forget_sleepers(void) {
    pthread_mutex_init(&lock, NULL);
    TAILQ_INIT(&sleepers);
}

void clock_simulate(void) {
    simulated = true;
    driver = pthread_self();
    coarse_step = ask(clock_getres, CLOCK_MONOTONIC_COARSE);
    simulated_now = 1000 * SECOND;
    pthread_atfork(NULL, NULL, forget_sleepers);
}

bool clock_is_simulated(void) {
    return simulated;
}

void clock_interrupt_reading(int nth, void (*interrupt)(void)) {
    readings_left = nth;
    interruption = interrupt;
}

static int64_t read_simulated(void) {
    if (readings_left && !--readings_left)
        interruption();
    return simulated_now;
}

int64_t clock_now(void) {
    return simulated ? read_simulated() : ask(clock_gettime, CLOCK_MONOTONIC);
}

int clock_read_coarse(int clock, struct timespec *time) {
    (void)clock;
    *time = as_timespec(read_simulated() / coarse_step * coarse_step);
    return 0;
}

int64_t clock_after(int64_t milliseconds) {
    return clock_now() + milliseconds * MILLISECOND;
}

static void rouse(sleeper *one, bool timed_out) {
    TAILQ_REMOVE(&sleepers, one, link);
    one->timed_out = timed_out;
    sem_post(&one->woken);
}

/* Wakes one sleeper whose descriptor is ready, or else the earliest if it is due by `horizon`. The
 * driver goes last among equals, so that it sees all that was due. */
static bool step(int64_t horizon, const sleeper *own) {
    sleeper *each, *chosen = NULL;
    pthread_mutex_lock(&lock);
    TAILQ_FOREACH(each, &sleepers, link) {
        if (each->input && poll(each->input, 1, 0) > 0)
            break;
        if (each->deadline <= horizon && (!chosen || each->deadline < chosen->deadline ||
                                          (chosen == own && each->deadline == own->deadline)))
            chosen = each;
    }
    if (each) {
        rouse(each, false);
    } else if (chosen) {
        if (simulated_now <= chosen->deadline)
            simulated_now = chosen->deadline + LATENESS;
        rouse(chosen, true);
    }
    pthread_mutex_unlock(&lock);
    return each || chosen;
}

static void nap(void) {
    nanosleep(&(struct timespec){0, 10000}, NULL);
}

static void drive(sleeper *own) {
    for (;;) {
        bool quiet = census_others_asleep();
        if (!sem_trywait(&own->woken))
            return;
        if (!quiet) {
            nap();
        } else if (!step(INT64_MAX - 1, own)) {
            fputs("deadlock: every thread sleeps with no deadline\n", stderr);
            abort();
        }
    }
}

static bool simulate_wait(sleeper wait, uint32_t expected) {
    sleeper *own = &wait;
    int saved = errno;
    pthread_mutex_lock(&lock);
    if (own->word && atomic_load((const _Atomic uint32_t *)own->word) != expected) {
        pthread_mutex_unlock(&lock);
        return true;
    }
    if (own->deadline <= simulated_now)
        own->deadline = simulated_now;
    sem_init(&own->woken, 0, 0);
    TAILQ_INSERT_TAIL(&sleepers, own, link);
    pthread_mutex_unlock(&lock);
    if (pthread_equal(pthread_self(), driver)) {
        drive(own);
    } else {
        while (sem_wait(&own->woken))
            continue;
        wakeups++;
    }
    errno = saved;
    /* NOLINTNEXTLINE(clang-analyzer-core.StackAddressEscape): its waker took it off the list */
    return !own->timed_out;
}

bool clock_wait(const void *word, uint32_t expected, int64_t deadline) {
    if (simulated)
        return simulate_wait((sleeper){.word = word, .deadline = deadline}, expected);
    struct timespec limit = as_timespec(deadline);
    return !syscall(SYS_futex, word, FUTEX_WAIT_BITSET_PRIVATE, expected, &limit, NULL,
                    FUTEX_BITSET_MATCH_ANY) ||
           errno != ETIMEDOUT;
}

void clock_wake(const void *word, int count) {
    if (!simulated) {
        syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, count);
        return;
    }
    pthread_mutex_lock(&lock);
    for (sleeper *each = TAILQ_FIRST(&sleepers), *next; each && count; each = next) {
        next = TAILQ_NEXT(each, link);
        if (each->word == word) {
            rouse(each, false);
            count--;
        }
    }
    pthread_mutex_unlock(&lock);
}

bool clock_await_input(int descriptor, int64_t deadline) {
    struct pollfd input = {.fd = descriptor, .events = POLLIN};
    if (simulated)
        return poll(&input, 1, 0) > 0 ||
               (deadline > simulated_now &&
                simulate_wait((sleeper){.input = &input, .deadline = deadline}, 0));
    int64_t left = deadline - clock_now();
    struct timespec limit = as_timespec(left > 0 ? left : 0);
    return ppoll(&input, 1, &limit, NULL) > 0;
}

void clock_sleep_until(int64_t deadline) {
    uint32_t never = 0;
    while (clock_wait(&never, 0, deadline))
        continue;
}

void clock_sleep(int64_t milliseconds) {
    clock_sleep_until(clock_after(milliseconds));
}

void clock_settle(void) {
    do {
        while (!census_others_asleep())
            nap();
    } while (simulated && step(simulated_now, NULL));
}

void clock_jump(int64_t milliseconds) {
    clock_settle();
    simulated_now += milliseconds * MILLISECOND;
}

uint64_t clock_wakeups(void) {
    return wakeups;
}
