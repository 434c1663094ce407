#include "locked_stack.h"
#include "../stub.h"
#include "../support.h"

struct locked_stack {
    pthread_mutex_t mutex;
    pthread_cond_t returned;
    size_t idle_count;
    uint64_t loans;

    _Alignas(APART) const struct workload *workload;
    int64_t timeout_ns, lifetime_ns, bypass_ns;
    bool coarse;
    _Alignas(APART) struct stacked *idle[];
};

static int64_t stack_time(const struct locked_stack *stack) {
    return read_clock(stack->coarse ? CLOCK_MONOTONIC_COARSE : CLOCK_MONOTONIC);
}

static void connect_entry(struct locked_stack *stack, struct stacked *entry) {
    entry->conn = stub_open(stack->workload);
    entry->opened_at = entry->used_at = stack_time(stack);
}

static void reconnect(struct locked_stack *stack, struct stacked *entry) {
    stub_close(entry->conn);
    connect_entry(stack, entry);
}

struct locked_stack *locked_stack_open(const struct workload *workload, const cpool_policy *policy,
                                       bool coarse) {
    size_t size = policy->maximum_pool_size;
    struct locked_stack *stack = allocate(1, sizeof *stack + size * sizeof(struct stacked *));
    pthread_mutex_init(&stack->mutex, NULL);
    pthread_cond_init(&stack->returned, NULL);
    stack->workload = workload;
    stack->timeout_ns = policy->connection_timeout_ms * MILLISECOND;
    stack->lifetime_ns = policy->max_lifetime_ms * MILLISECOND;
    stack->bypass_ns = policy->alive_bypass_window_ms * MILLISECOND;
    stack->coarse = coarse;
    while (stack->idle_count < size) {
        struct stacked *entry = allocate(1, sizeof *entry);
        connect_entry(stack, entry);
        stack->idle[stack->idle_count++] = entry;
    }
    return stack;
}

void locked_stack_close(struct locked_stack *stack) {
    for (size_t i = 0; i < stack->idle_count; i++) {
        stub_close(stack->idle[i]->conn);
        free(stack->idle[i]);
    }
    pthread_cond_destroy(&stack->returned);
    pthread_mutex_destroy(&stack->mutex);
    free(stack);
}

static struct stacked *pop(struct locked_stack *stack) {
    struct stacked *entry = NULL;
    pthread_mutex_lock(&stack->mutex);
    if (!stack->idle_count) {
        struct timespec deadline = to_timespec(now_ns() + stack->timeout_ns);
        while (!stack->idle_count && !pthread_cond_clockwait(&stack->returned, &stack->mutex,
                                                             CLOCK_MONOTONIC, &deadline)) {
        }
    }
    if (stack->idle_count) {
        entry = stack->idle[--stack->idle_count];
        stack->loans++;
    }
    pthread_mutex_unlock(&stack->mutex);
    return entry;
}

struct stacked *locked_stack_acquire(struct locked_stack *stack) {
    struct stacked *entry = pop(stack);
    if (!entry)
        return NULL;
    int64_t now = stack_time(stack);
    if (now - entry->opened_at >= stack->lifetime_ns ||
        (now - entry->used_at >= stack->bypass_ns && !stub_exchange(entry->conn)))
        reconnect(stack, entry);
    entry->used_at = now;
    return entry;
}

void locked_stack_release(struct locked_stack *stack, struct stacked *entry) {
    if (stack->workload->reset && !stub_exchange(entry->conn))
        reconnect(stack, entry);
    if (!stack->coarse)
        entry->used_at = stack_time(stack);
    pthread_mutex_lock(&stack->mutex);
    stack->idle[stack->idle_count++] = entry;
    pthread_mutex_unlock(&stack->mutex);
    pthread_cond_signal(&stack->returned);
}

uint64_t locked_stack_loans(struct locked_stack *stack) {
    pthread_mutex_lock(&stack->mutex);
    uint64_t loans = stack->loans;
    pthread_mutex_unlock(&stack->mutex);
    return loans;
}
