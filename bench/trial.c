#include "trial.h"
#include "stub.h"
#include <inttypes.h>
#include <sched.h>

struct phase_flag trial_phase;

struct trial {
    pthread_barrier_t start;
    const struct contender *contender;
    struct workload workload;
    void **pools;
    int pool_count;
};

struct seat {
    struct worker worker;
    struct trial *trial;
    pthread_t thread;
};

static void *run_worker(void *argument) {
    struct seat *seat = argument;
    pthread_barrier_wait(&seat->trial->start);
    seat->trial->contender->loops->work(&seat->worker);
    return NULL;
}

static void *poll_statistics(void *argument) {
    struct trial *trial = argument;
    while (phase_now() != DONE) {
        trial->contender->count_loans(trial->pools[0]);
        sleep_ns(trial->workload.poll_us * MICROSECOND);
    }
    return NULL;
}

/* Deals the threads round the CPUs that this process may use. */
static void pin(pthread_t thread, int index) {
    cpu_set_t allowed, chosen;
    if (sched_getaffinity(0, sizeof allowed, &allowed))
        err(1, "sched_getaffinity");
    int skip = index % CPU_COUNT(&allowed);
    CPU_ZERO(&chosen);
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &allowed) && skip-- == 0)
            CPU_SET(cpu, &chosen);
    int failure = pthread_setaffinity_np(thread, sizeof chosen, &chosen);
    if (failure)
        errx(1, "cannot pin a thread: %s", strerror(failure));
}

static void open_pools(struct trial *trial, const struct plan *plan) {
    const struct contender *contender = trial->contender;
    struct workload *workload = &trial->workload;
    /* No pool can beat one thread for each connection that never lets go of it. */
    if (contender->unshared && workload->threads > workload->size) {
        workload->threads = workload->size;
        workload->think = (struct pause){0, 0};
    }
    trial->pool_count = contender->unshared ? workload->threads : workload->pools;
    trial->pools = allocate((size_t)trial->pool_count, sizeof(void *));
    for (int i = 0; i < trial->pool_count; i++)
        trial->pools[i] = contender->open(plan);
    for (int i = 0; i < trial->pool_count; i++)
        contender->loops->fill(trial->pools[i], workload->size);
}

static uint64_t loans_so_far(const struct trial *trial) {
    uint64_t loans = 0;
    for (int i = 0; i < trial->pool_count && trial->contender->count_loans; i++)
        loans += trial->contender->count_loans(trial->pools[i]);
    return loans;
}

static struct seat *start_workers(struct trial *trial, bool pinned) {
    const struct workload *workload = &trial->workload;
    struct seat *seats = allocate((size_t)workload->threads, sizeof *seats);
    for (int i = 0; i < workload->threads; i++) {
        struct worker *worker = &seats[i].worker;
        worker->workload = workload;
        worker->pools = trial->pools + (trial->contender->unshared ? i : 0);
        if (workload->pattern == HAND_OFF) {
            worker->receives = i % 2;
            worker->mailbox = worker->receives
                                  ? seats[i - 1].worker.mailbox
                                  : trial->contender->loops->open_mailbox(workload->size);
        }
        seats[i].trial = trial;
        seats[i].thread = start_thread(run_worker, &seats[i]);
        if (pinned)
            pin(seats[i].thread, i);
    }
    return seats;
}

static void run_phases(struct trial *trial, const struct plan *plan, struct outcome *outcome) {
    pthread_barrier_wait(&trial->start);
    sleep_ns(plan->warm_ns);
    trial_phase.now = TIMING;
    sleep_ns(plan->time_ns);
    int64_t cpu = read_clock(CLOCK_PROCESS_CPUTIME_ID), began = now_ns();
    trial_phase.now = COUNTING;
    sleep_ns(plan->count_ns);
    trial_phase.now = DONE;
    outcome->elapsed_ns = now_ns() - began;
    outcome->cpu_ns = read_clock(CLOCK_PROCESS_CPUTIME_ID) - cpu;
}

void outcome_add_thread(struct outcome *outcome, uint64_t cycles, bool first) {
    outcome->cycles += cycles;
    if (first || cycles < outcome->fewest)
        outcome->fewest = cycles;
    if (cycles > outcome->most)
        outcome->most = cycles;
}

/* Returns the loans of all phases. */
static uint64_t join_workers(struct seat *seats, int threads, struct outcome *outcome) {
    uint64_t loans = 0;
    for (int i = 0; i < threads; i++) {
        struct worker *worker = &seats[i].worker;
        pthread_join(seats[i].thread, NULL);
        if (worker->receives) {
            free(worker->mailbox);
            continue;
        }
        outcome_add_thread(outcome, worker->loans[COUNTING], i == 0);
        waits_merge(&outcome->waits, &worker->waits);
        for (size_t phase = 0; phase < COUNT(worker->loans); phase++)
            loans += worker->loans[phase];
    }
    free(seats);
    return loans;
}

void trial_run(const struct contender *contender, const struct plan *plan,
               struct outcome *outcome) {
    struct trial trial = {.contender = contender, .workload = plan->workload};
    trial_phase.now = WARMING;
    open_pools(&trial, plan);
    uint64_t loans_before = loans_so_far(&trial), exchanges_before = stub_exchanges();

    pthread_barrier_init(&trial.start, NULL, (unsigned)trial.workload.threads + 1);
    struct seat *seats = start_workers(&trial, plan->pin);
    bool polled = trial.workload.poll_us;
    pthread_t poller = polled ? start_thread(poll_statistics, &trial) : 0;
    run_phases(&trial, plan, outcome);
    if (polled)
        pthread_join(poller, NULL);
    uint64_t loans = join_workers(seats, trial.workload.threads, outcome);
    pthread_barrier_destroy(&trial.start);

    uint64_t lent = loans_so_far(&trial) - loans_before;
    if (contender->count_loans && lent != loans)
        errx(1, "%s counted %" PRIu64 " loans, but its borrowers counted %" PRIu64, contender->name,
             lent, loans);
    for (int i = 0; i < trial.pool_count; i++)
        contender->close(trial.pools[i]);
    free(trial.pools);
    outcome->exchanges_per_loan = (double)(stub_exchanges() - exchanges_before) / (double)loans;
}
