/* Real threads on the real clock. The mock and the closing audit judge most of what happens. */
#include "fixture.h"

#include <signal.h>
#include <sys/wait.h>

enum {
    STORM_MS = 150,
    SLOTS = 8
};
static atomic_bool finished;
static _Atomic uint64_t loans;

static void end_somehow(cpool_lease *lease, unsigned *seed) {
    mock_conn *lent = mock_borrow(lease);
    loans++;
    int chance = rand_r(seed) % 512;
    if (chance % 16 == 1)
        sched_yield();
    lent->dirty = adapter.reset && chance % 4 == 2;
    (lent->dirty ? release : chance ? release_unchanged : evict)(lease);
}

static void expect_timeout_or_ok(cpool_status status) {
    expect_between(status, CPOOL_OK, CPOOL_WOULD_BLOCK);
}

static void block(task *self) {
    unsigned seed = (unsigned)gettid();
    static const int64_t timeouts[] = {0, 1, CPOOL_FOREVER};
    while (!finished) {
        int64_t timeout = timeouts[rand_r(&seed) % 3];
        cpool_status status = cpool_acquire_within(pool, timeout, &self->lease, &self->error);
        if (status == CPOOL_OK)
            end_somehow(&self->lease, &seed);
        expect_timeout_or_ok(status);
    }
}

/* Requests live on the heap, so that a touch after the end of one is a sanitizer's report. */
static void finish(cpool_request **slot, unsigned *seed) {
    expect(*slot);
    if ((*slot)->status == CPOOL_OK)
        end_somehow(&(*slot)->lease, seed);
    expect_timeout_or_ok((*slot)->status);
    free(*slot);
    *slot = NULL;
}

static void loop_and_cancel(task *self) {
    unsigned seed = (unsigned)gettid();
    cpool_loop *loop = cpool_loop_open(pool, NULL, NULL, NULL);
    cpool_request *slots[SLOTS] = {0};
    int outstanding = 0;
    while (!finished || outstanding) {
        cpool_request **slot = &slots[rand_r(&seed) % SLOTS];
        if (*slot && !finished && rand_r(&seed) % 2) {
            expect_ok(cpool_loop_cancel(loop, *slot));
            free(*slot);
            *slot = NULL;
            outstanding--;
        } else if (!*slot && !finished) {
            expect((*slot = malloc(sizeof **slot)));
            (*slot)->user = slot;
            if (cpool_loop_acquire_within(loop, rand_r(&seed) % 3, *slot, NULL) == CPOOL_QUEUED)
                outstanding++;
            else
                finish(slot, &seed);
        } else {
            for (cpool_request *done; (done = cpool_loop_collect(loop, &self->error));) {
                finish(done->user, &seed);
                outstanding--;
            }
            if (outstanding && (finished || rand_r(&seed) % 8 == 0))
                expect(clock_await_input(cpool_loop_descriptor(loop), clock_after(30000)));
        }
    }
    cpool_loop_close(loop);
}

static void meddle(unsigned *seed) {
    switch (rand_r(seed) % 5) {
    case 0:
        cpool_refresh(pool);
        break;
    case 1:
        cpool_pause(pool);
        sched_yield();
        cpool_resume(pool);
        break;
    case 2:
        server.newest->health = MOCK_DEAD;
        break;
    default:
        policy.maximum_pool_size = 1 + (uint32_t)rand_r(seed) % 4;
        policy.minimum_idle = (uint32_t)rand_r(seed) % 2;
        policy.alive_bypass_window_ms = (int64_t)(rand_r(seed) % 3) * 250;
        policy.max_lifetime_ms = (int64_t)(rand_r(seed) % 2) * 40;
        policy.idle_timeout_ms = rand_r(seed) % 3;
        policy.leak_detection_threshold_ms = rand_r(seed) % 2;
        apply();
    }
}

static void storm(mock_kind kind, int blockers, int loops, bool meddling) {
    task *threads[16];
    unsigned seed = 1;
    cpool_policy calm = policy;
    use(kind);
    start(4);
    cycle();
    finished = false;
    loans = 1;
    for (int i = 0; i < blockers + loops; i++)
        threads[i] = spawn(i < blockers ? block : loop_and_cancel, NULL);
    uint64_t acquired = 0;
    for (mark(); elapsed() < STORM_MS || loans < 200; clock_sleep(1)) {
        cpool_stats now = cpool_get_stats(pool);
        expect(now.idle <= 4 && now.active <= 4 && now.total <= 4 && now.acquired >= acquired);
        acquired = now.acquired;
        if (meddling)
            meddle(&seed);
    }
    finished = true;
    for (int i = 0; i < blockers + loops; i++)
        join(threads[i]);
    expect_equal(cpool_get_stats(pool).acquired, loans);
    policy = calm;
    policy.maximum_pool_size = 4;
    apply();
    for (int i = 0; i < 4; i++)
        take();
    stop();
}

REAL_TIME(stress, blocking_callers_lose_no_connection) {
    for (mock_kind kind = MOCK_PLAIN; kind <= MOCK_NONBLOCKING; kind++)
        storm(kind, 12, 0, false);
}

REAL_TIME(stress, cancels_and_timeouts_race_with_grants) {
    for (mock_kind kind = MOCK_PLAIN; kind <= MOCK_NONBLOCKING; kind++)
        storm(kind, 3, 8, false);
}

REAL_TIME(stress, refreshes_pauses_deaths_and_policy_changes_race_with_loans) {
    for (mock_kind kind = MOCK_PLAIN; kind <= MOCK_NONBLOCKING; kind++)
        storm(kind, 4, 4, true);
}

enum {
    SPRINTERS = 8
};
static atomic_int laps;

static void sprint(task *self) {
    for (int64_t count = 1; !finished; count++) {
        expect_ok(cpool_acquire_within(pool, 60000, &self->lease, NULL));
        mock_borrow(&self->lease);
        release(&self->lease);
        laps += count == 20000;
    }
}

REAL_TIME(stress, every_one_of_many_greedy_threads_gets_on) {
    task *threads[SPRINTERS];
    start(2);
    for (int i = 0; i < SPRINTERS; i++)
        threads[i] = spawn(sprint, NULL);
    while (laps < SPRINTERS)
        clock_sleep(1);
    finished = true;
    for (int i = 0; i < SPRINTERS; i++)
        join(threads[i]);
}

static int stops[2];

static void stop_between_loans(void) {
    cycle();
    cycle();
    int probes = server.newest->probes;
    pid_t self = getpid();
    expect_equal(write(stops[1], &self, sizeof self), sizeof self);
    raise(SIGSTOP);
    expect_equal(held(take())->probes, probes + 1);
}

static void continue_later(task *self) {
    (void)self;
    pid_t child;
    siginfo_t stopped;
    expect_equal(read(stops[0], &child, sizeof child), sizeof child);
    expect(!waitid(P_PID, (id_t)child, &stopped, WSTOPPED));
    clock_sleep(policy.alive_bypass_window_ms + 50);
    kill(child, SIGCONT);
}

REAL_TIME(stress, a_process_that_was_stopped_probes_when_it_continues) {
    policy.alive_bypass_window_ms = 200;
    start(1);
    expect(!pipe(stops));
    spawn(continue_later, NULL);
    clock_settle();
    expect_equal(in_child(stop_between_loans), 0);
}
