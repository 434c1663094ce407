/* The usual hand-written pool: a stack of idle connections under a mutex, and a condition variable
 * to wait on. It makes cpool's time checks, and probes and resets on the borrower's thread. */
#ifndef BENCH_LOCKED_STACK_H
#define BENCH_LOCKED_STACK_H
#include "../workload.h"
#include "cpool.h"

struct locked_stack;

struct stacked {
    void *conn;
    int64_t opened_at, used_at;
};

/* It reads CLOCK_MONOTONIC at acquire and at release or, if `coarse`, CLOCK_MONOTONIC_COARSE at
 * acquire alone, as cpool does. */
struct locked_stack *locked_stack_open(const struct workload *workload, const cpool_policy *policy,
                                       bool coarse);
void locked_stack_close(struct locked_stack *stack);

/* NULL at the deadline. */
struct stacked *locked_stack_acquire(struct locked_stack *stack);
void locked_stack_release(struct locked_stack *stack, struct stacked *entry);
uint64_t locked_stack_loans(struct locked_stack *stack);

#endif
