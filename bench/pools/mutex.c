/* The mutex pool of locked_stack.c, with either clock. */
#include "pools.h"
#include "locked_stack.h"

struct loan {
    struct stacked *entry;
};

static inline void *take(void *pool, struct loan *loan) {
    loan->entry = locked_stack_acquire(pool);
    if (!loan->entry)
        errx(1, "the mutex pool timed out");
    return loan->entry->conn;
}

static inline void give(void *pool, struct loan *loan) {
    locked_stack_release(pool, loan->entry);
}

#include "loops.h"

static void *open_precise(const struct plan *plan) {
    cpool_policy policy = policy_for(&plan->workload);
    return locked_stack_open(&plan->workload, &policy, false);
}

static void *open_coarse(const struct plan *plan) {
    cpool_policy policy = policy_for(&plan->workload);
    return locked_stack_open(&plan->workload, &policy, true);
}

static void close_stack(void *pool) {
    locked_stack_close(pool);
}

static uint64_t count_loans(void *pool) {
    return locked_stack_loans(pool);
}

const struct contender mutex_pool = {"mutex",     open_precise, close_stack,
                                     count_loans, &loops,       .shapes = true};
const struct contender coarse_mutex_pool = {"mutex-coarse", open_coarse, close_stack,
                                            count_loans,    &loops,      .shapes = true};
