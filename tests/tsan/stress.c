/* Real threads make every kind of call on short-lived pools, two at a time, under a rain of
 * signals. Usage: stress SECONDS */
#include "toy.h"

#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <time.h>

#define BORROWERS 5
#define ACTIONS 400
#define MS 1000000

struct round {
    cpool *pool;
    bool hands_off; /* a loan that ends on another thread stops all biased loans in its pool */
    atomic_uint seeds, finished;
    atomic_ulong acquired;
    _Atomic(cpool_lease *) mailbox;
};

static int64_t stop_at;
static atomic_ulong all_rounds, all_loans;

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000 * MS + time.tv_nsec;
}

/* Returns whether there is a loan, and if so uses its connection. */
static bool received(struct round *round, cpool_status status, const cpool_lease *lease,
                     int64_t deadline) {
    if (status == CPOOL_OK) {
        ((struct toy *)lease->conn)->uses++;
        COUNT(&round->acquired);
    } else if (status != CPOOL_WOULD_BLOCK) {
        REQUIRE(status == CPOOL_EXHAUSTED || status == CPOOL_UNUSABLE ||
                status == CPOOL_CONNECT_FAILED);
        REQUIRE(now() >= deadline); /* no signal cuts a wait short */
    }
    return status == CPOOL_OK;
}

static bool borrow(struct round *round, int64_t timeout_ms, cpool_lease *lease) {
    int64_t deadline = now() + timeout_ms * MS;
    cpool_error error;
    return received(round, cpool_acquire_within(round->pool, timeout_ms, lease, &error), lease,
                    deadline);
}

static bool borrow_by_loop(struct round *round, cpool_loop *loop, bool cancels,
                           cpool_lease *lease) {
    int64_t deadline = now() + MS;
    cpool_request request;
    cpool_error error;
    if (cpool_loop_acquire_within(loop, 1, &request, &error) == CPOOL_QUEUED) {
        if (cancels) {
            sched_yield();
            REQUIRE(cpool_loop_cancel(loop, &request) == CPOOL_OK);
            return false;
        }
        struct pollfd doorbell = {.fd = cpool_loop_descriptor(loop), .events = POLLIN};
        while (!cpool_loop_collect(loop, &error))
            poll(&doorbell, 1, -1);
    }
    *lease = request.lease;
    return received(round, request.status, lease, deadline);
}

/* Leaves a copy of the lease for another thread to end, and races that thread for it. */
static void end_twice(struct round *round, cpool_lease *lease) {
    cpool_lease *copy = malloc(sizeof *copy);
    REQUIRE(copy);
    *copy = *lease;
    copy = atomic_exchange(&round->mailbox, copy);
    cpool_release(copy);
    free(copy);
    sched_yield();
    cpool_release(lease);
}

static void act(struct round *round, cpool_loop *loop, unsigned *seed) {
    cpool_lease lease;
    int how = rand_r(seed) % 16, ending = rand_r(seed) % 64;
    if (how < 2 ? !borrow_by_loop(round, loop, how, &lease) : !borrow(round, how % 3, &lease))
        return;
    if (rand_r(seed) % 16 == 0)
        sched_yield();
    if (ending == 0)
        REQUIRE(cpool_evict(&lease) == CPOOL_OK);
    else if (ending < 8 && round->hands_off)
        end_twice(round, &lease);
    else
        REQUIRE((ending % 2 ? cpool_release(&lease) : cpool_release_unchanged(&lease)) == CPOOL_OK);
}

/* Its last release, the closing of its loop and its exit all race with cpool_destroy. */
static void *run_borrower(void *argument) {
    struct round *round = argument;
    unsigned seed = COUNT(&round->seeds);
    cpool_loop *loop = cpool_loop_open(round->pool, NULL, NULL, NULL);
    REQUIRE(loop);
    for (int left = ACTIONS; left; left--)
        act(round, loop, &seed);
    cpool_lease last;
    bool holds = seed % 2 && borrow(round, 0, &last);
    atomic_fetch_add(&round->finished, 1);
    sched_yield();
    if (holds)
        REQUIRE(cpool_release(&last) == CPOOL_OK);
    cpool_loop_close(loop);
    return NULL;
}

static void ignore_event(void *ctx, const cpool_event *event) {
    (void)ctx;
    REQUIRE(*event->message);
}

static cpool_policy random_policy(unsigned *seed) {
    cpool_policy policy = cpool_policy_default();
    policy.observer = ignore_event;
    policy.maximum_pool_size = 2 + rand_r(seed) % 5;
    policy.minimum_idle = rand_r(seed) % 2;
    policy.housekeeping_interval_ms = 1;
    policy.idle_timeout_ms = rand_r(seed) % 4;
    policy.keepalive_time_ms = rand_r(seed) % 2;
    if (rand_r(seed) % 3 == 0) { /* durations this short rule out hits */
        policy.alive_bypass_window_ms = rand_r(seed) % 2;
        policy.max_lifetime_ms = 5;
        policy.leak_detection_threshold_ms = 1;
    }
    return policy;
}

static void meddle(cpool *pool, unsigned *seed) {
    cpool_policy policy = random_policy(seed);
    switch (rand_r(seed) % 8) {
    case 0:
        cpool_refresh(pool);
        break;
    case 1:
        cpool_pause(pool);
        sched_yield();
        cpool_resume(pool);
        break;
    case 2:
        REQUIRE(cpool_set_policy(pool, &policy, NULL) == CPOOL_OK);
        break;
    case 3:
        cpool_warm(pool, 0, NULL);
        break;
    default: {
        cpool_stats stats = cpool_get_metrics(pool).stats;
        REQUIRE(stats.idle <= stats.total && stats.total == stats.created - stats.closed);
    }
    }
}

static void play_round(int readable, unsigned *seed) {
    struct toy_server server = {.readable = readable};
    cpool_adapter adapter = toy_adapter(&server, rand_r(seed) % TOY_KINDS);
    cpool_policy policy = random_policy(seed);
    struct round round = {.pool = cpool_create(&adapter, &policy, NULL),
                          .hands_off = rand_r(seed) % 2,
                          .seeds = rand_r(seed)};
    REQUIRE(round.pool);
    pthread_t borrowers[BORROWERS];
    for (int i = 0; i < BORROWERS; i++)
        REQUIRE(!pthread_create(&borrowers[i], NULL, run_borrower, &round));
    while (atomic_load(&round.finished) < BORROWERS) {
        meddle(round.pool, seed);
        pthread_kill(borrowers[rand_r(seed) % BORROWERS], SIGUSR1);
        nanosleep(&(struct timespec){.tv_nsec = MS / 4}, NULL);
    }
    free(round.mailbox);
    REQUIRE(cpool_get_stats(round.pool).acquired == PEEK(&round.acquired));
    REQUIRE(cpool_destroy(round.pool, 60000) == CPOOL_OK);
    REQUIRE(PEEK(&server.created) == PEEK(&server.closed));
    for (int i = 0; i < BORROWERS; i++)
        pthread_join(borrowers[i], NULL);
    COUNT(&all_rounds);
    atomic_fetch_add(&all_loans, PEEK(&round.acquired));
}

static void *play_rounds(void *seed) {
    int readable = eventfd(1, EFD_CLOEXEC);
    REQUIRE(readable >= 0);
    do
        play_round(readable, seed);
    while (now() < stop_at);
    return NULL;
}

static void on_signal(int signal) {
    (void)signal;
}

int main(int count, char **arguments) {
    REQUIRE(count == 2);
    stop_at = now() + strtol(arguments[1], NULL, 10) * 1000 * MS;
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_signal}, NULL);
    unsigned seeds[] = {1, 2};
    pthread_t other;
    REQUIRE(!pthread_create(&other, NULL, play_rounds, &seeds[0]));
    play_rounds(&seeds[1]);
    pthread_join(other, NULL);
    printf("%s: %lu loans from %lu pools\n", arguments[0], PEEK(&all_loans), PEEK(&all_rounds));
    REQUIRE(PEEK(&all_loans));
    return 0;
}
