/* One run of one case on one pool. The same threads warm up, time each acquire, and then count
 * cycles without reading a clock. */
#ifndef BENCH_TRIAL_H
#define BENCH_TRIAL_H
#include "support.h"
#include "waits.h"
#include "workload.h"
#include <stdatomic.h>

struct plan {
    struct workload workload;
    int64_t warm_ns, time_ns, count_ns;
    bool pin;
    const char *url; /* of PostgreSQL */
};

struct outcome {
    int64_t elapsed_ns, cpu_ns;    /* of the counting phase */
    uint64_t cycles, fewest, most; /* in it: by all threads, the slowest and the fastest */
    double exchanges_per_loan;     /* probes and resets that the stub answered */
    struct waits waits;
};

enum phase {
    WARMING,
    TIMING,
    COUNTING,
    DONE
};

/* Of the one trial that runs at a time. Every cycle reads it, so it has its cache lines to itself.
 */
extern struct phase_flag { _Alignas(APART) atomic_int now; } trial_phase;

/* Relaxed: the phase publishes nothing, and results are read after a join. */
static inline int phase_now(void) {
    return atomic_load_explicit(&trial_phase.now, memory_order_relaxed);
}

struct worker {
    _Alignas(APART) const struct workload *workload;
    void *const *pools;
    void *mailbox;            /* HAND_OFF: shared with the other of the pair */
    bool receives;            /* HAND_OFF: this one releases */
    uint64_t loans[DONE + 1]; /* by the phase in which they ended */
    struct waits waits;
};

/* What pools/loops.h builds around a pool's acquire and release. */
struct loops {
    void (*fill)(void *pool, int size);
    void *(*open_mailbox)(int size);
    void (*work)(struct worker *worker);
};

/* A pool under test. It either runs here, or is `program` in the folder of peers. */
struct contender {
    const char *name;
    void *(*open)(const struct plan *plan);
    void (*close)(void *pool);
    uint64_t (*count_loans)(void *pool); /* from its statistics, if it keeps any */
    const struct loops *loops;
    bool unshared; /* no pool: each thread opens a connection of its own */
    const char *program;
    int warm_runs; /* that the program needs before it is at full speed */
    /* What it can do beyond lending stubs. */
    bool postgres, shapes;
};

void trial_run(const struct contender *contender, const struct plan *plan, struct outcome *outcome);

/* Adds one thread's cycles to a zeroed outcome. */
void outcome_add_thread(struct outcome *outcome, uint64_t cycles, bool first);

#endif
