/* The scheduler. Left alone, it runs a thread until that blocks, and then the one woken last. So a
 * preempted thread stays off the CPU for as long as any other can use it. */
#undef _FORTIFY_SOURCE /* which forbids a jump to another stack */
#include "choices.h"
#include "machine.h"

#include <errno.h>
#include <setjmp.h>
#include <ucontext.h>

#define STEP_TIME 20
#define STEP_LIMIT 1000000
#define STACK_SIZE 65536
#define LOCALS_SIZE 256

int self;
int64_t now, idle_time;

static struct thread {
    enum {
        VACANT,
        RUNNABLE,
        BLOCKED,
        EXITED
    } state;
    const void *channel;
    int64_t deadline;
    void *(*run)(void *);
    void *argument;
    void (**exit_hook)(void *);
    void *exit_argument;
    char *locals;
    const char *name;
    int32_t id;
    bool freezable;
} threads[THREADS];

static jmp_buf contexts[THREADS];
static ucontext_t creator;
static int slots_used;
static int ready[THREADS], ready_count; /* runnable and not running, next first */
static int64_t next_timer;
static int32_t last_id;
static unsigned steps;
static bool frozen;
static void (*watch_idleness)(int64_t length);

/* Unlike swapcontext, these two make no system call. */
static void switch_to(int thread) {
    int saved = errno, from = self;
    self = thread;
    if (from != thread && !_setjmp(contexts[from]))
        _longjmp(contexts[thread], 1);
    errno = saved;
}

static int take_ready(unsigned rank) {
    int thread = ready[rank];
    for (ready_count--; (int)rank < ready_count; rank++)
        ready[rank] = ready[rank + 1];
    return thread;
}

static void make_ready(int thread) {
    threads[thread].state = RUNNABLE;
    for (int rank = ready_count++; rank; rank--)
        ready[rank] = ready[rank - 1];
    ready[0] = thread;
}

/* Readies those who wait for `channel`, if it is not NULL, and those whose time has come. */
void wake(const void *channel) {
    next_timer = NEVER;
    for (int index = 0; index < slots_used; index++) {
        const struct thread *thread = &threads[index];
        if (thread->state != BLOCKED)
            continue;
        if ((channel && thread->channel == channel) || thread->deadline <= now)
            make_ready(index);
        else if (thread->deadline < next_timer)
            next_timer = thread->deadline;
    }
}

static void yield_to(unsigned rank) {
    int thread = take_ready(rank);
    ready[ready_count++] = self;
    switch_to(thread);
}

static void run_another(void) {
    while (!ready_count) {
        REQUIRE(next_timer != NEVER, "every thread is blocked for good");
        if (next_timer > now) {
            TRACE("(all are idle for %.3f us)", (double)(next_timer - now) / US);
            watch_idleness(next_timer - now);
            idle_time += next_timer - now;
            now = next_timer;
        }
        wake(NULL);
    }
    switch_to(take_ready(choose(SUCCESSOR, (unsigned)ready_count)));
}

void block(const void *channel, int64_t deadline) {
    threads[self].state = BLOCKED;
    threads[self].channel = channel;
    threads[self].deadline = deadline;
    if (deadline < next_timer)
        next_timer = deadline;
    run_another();
}

void step(void) {
    REQUIRE(++steps < STEP_LIMIT, "the run does not end");
    now += STEP_TIME;
    if (now >= next_timer)
        wake(NULL);
    unsigned rank;
    if (threads[self].freezable && !frozen && choose(FREEZE, 2)) {
        TRACE("(frozen)");
        frozen = true;
        block(&frozen, NEVER);
    } else if (next_timer != NEVER && choose(TIMER, 2)) {
        TRACE("(stalls until the next timer)");
        now = next_timer;
        wake(NULL);
        yield_to(0);
    } else if ((rank = choose(PREEMPT, (unsigned)ready_count + 1))) {
        TRACE("(preempted)");
        yield_to(rank - 1);
    }
}

void settle(void) {
    while (ready_count)
        yield_to(0);
}

void allow_freezing(bool allowed) {
    threads[self].freezable = allowed;
}

bool is_any_frozen(void) {
    return frozen;
}

void thaw(void) {
    frozen = false;
    wake(&frozen);
}

/* A coroutine outlives its threads: it waits in run_another for the slot's next one. */
static void coroutine(int slot) {
    if (!_setjmp(contexts[slot]))
        setcontext(&creator);
    for (;;) {
        struct thread *thread = &threads[self];
        thread->run(thread->argument);
        step();
        if (thread->exit_hook && *thread->exit_hook)
            (*thread->exit_hook)(thread->exit_argument);
        else if (thread->exit_hook)
            observe(thread->exit_hook);
        TRACE("exits");
        heap_free(thread->locals);
        publish(thread);
        thread->state = EXITED;
        wake(thread);
        run_another();
    }
}

static void create_coroutines(void) {
    static _Alignas(64) char stacks[THREADS][STACK_SIZE];
    for (int slot = 1; slot < THREADS; slot++) {
        ucontext_t there;
        getcontext(&there);
        there.uc_stack = (stack_t){.ss_sp = stacks[slot], .ss_size = STACK_SIZE};
        there.uc_link = NULL;
        makecontext(&there, (void (*)(void))coroutine, 1, slot);
        swapcontext(&creator, &there);
    }
}

static void occupy(int slot, const char *name) {
    threads[slot] = (struct thread){
        .state = RUNNABLE, .locals = heap_allocate(LOCALS_SIZE), .name = name, .id = ++last_id};
    if (slot >= slots_used)
        slots_used = slot + 1;
}

int thread_start(void *(*run)(void *), void *argument) {
    int slot = 1;
    while (threads[slot].state != VACANT)
        REQUIRE(++slot < THREADS, "more than %d threads", THREADS);
    occupy(slot, "new");
    threads[slot].run = run;
    threads[slot].argument = argument;
    bequeath(slot);
    make_ready(slot);
    return slot;
}

void thread_join(int thread) {
    step();
    REQUIRE(thread != self && threads[thread].state != VACANT, "thread %d cannot be joined",
            thread);
    while (threads[thread].state != EXITED)
        block(&threads[thread], NEVER);
    observe(&threads[thread]);
    threads[thread].state = VACANT;
}

int32_t thread_id(void) {
    return threads[self].id;
}

void thread_set_name(const char *name) {
    threads[self].name = name;
}

const char *thread_name(void) {
    return threads[self].name;
}

void thread_at_exit(void (**hook)(void *), void *argument) {
    threads[self].exit_hook = hook;
    threads[self].exit_argument = argument;
}

/* Under -femulated-tls, the compiler asks this function for each thread-local variable. */
struct local_variable {
    size_t size, alignment, end;
    const void *initial;
};

void *__emutls_get_address(struct local_variable *variable) {
    static size_t used;
    if (!variable->end) {
        variable->end = used = (used + 15) / 16 * 16 + variable->size;
        REQUIRE(used <= LOCALS_SIZE && !variable->initial, "a thread-local variable does not fit");
    }
    return threads[self].locals + variable->end - variable->size;
}

void threads_begin(void (*on_idle)(int64_t length)) {
    if (!watch_idleness)
        create_coroutines();
    watch_idleness = on_idle;
    now = 1000 * MS;
    next_timer = NEVER;
    idle_time = steps = 0;
    last_id = slots_used = 0;
    occupy(0, "main");
}

void threads_end(void) {
    for (int slot = 1; slot < slots_used; slot++)
        REQUIRE(threads[slot].state == VACANT, "a %s was never joined", threads[slot].name);
    heap_free(threads[0].locals);
}
