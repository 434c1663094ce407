#ifndef EXPLORE_MACHINE_H
#define EXPLORE_MACHINE_H
/* A simulated computer in one real thread. Its threads are coroutines, its clock is a number, and
 * choices.h decides all that a kernel or a CPU would. */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define THREADS 16
#define US INT64_C(1000)
#define MS INT64_C(1000000)
#define NEVER INT64_MAX
#define COARSE_STEP (4 * MS)

/* ---- report.c -------------------------------------------------------------------------------- */

extern bool tracing;
extern const char *scenario_name;

/* Ends the program, saying how to replay the run. */
__attribute__((noreturn, format(printf, 1, 2))) void fail(const char *format, ...);
__attribute__((format(printf, 1, 2))) void print_trace(const char *format, ...);
void print_code_address(const void *address);
/* Makes a crash or a failed assertion name its schedule too. */
void report_crashes(void);

#define REQUIRE(condition, ...) ((condition) ? (void)0 : fail(__VA_ARGS__))
#define TRACE(...) (tracing ? print_trace(__VA_ARGS__) : (void)0)

/* ---- threads.c ------------------------------------------------------------------------------- */

extern int self; /* the running thread; the program's own is 0 */
extern int64_t now;
/* The part of the time in which every thread was blocked. The scheduler cannot be blamed for it, so
 * all upper limits on time are checked against this. */
extern int64_t idle_time;

/* `on_idle` is told of each stretch of idle time before it passes. */
void threads_begin(void (*on_idle)(int64_t length));
void threads_end(void);

/* A point at which another thread may run. */
void step(void);
/* Blocks until `channel` is woken or the deadline comes. */
void block(const void *channel, int64_t deadline);
void wake(const void *channel);
/* Runs the others until all are blocked. No idle time passes. */
void settle(void);

int thread_start(void *(*run)(void *), void *argument);
void thread_join(int thread);
int32_t thread_id(void);
void thread_set_name(const char *name);
const char *thread_name(void);
/* Has the calling thread run `*hook` as it exits, unless that is NULL by then. */
void thread_at_exit(void (**hook)(void *), void *argument);

/* Whether the calling thread may be frozen at its next steps. One thread at a time is. */
void allow_freezing(bool allowed);
bool is_any_frozen(void);
void thaw(void);

/* ---- memory.c -------------------------------------------------------------------------------- */

extern uint64_t stale_loads[THREADS];

void memory_begin(void);
void memory_end(void);
void *heap_allocate(size_t size);
void heap_free(void *memory);

/* What a thread did before publish(key) happens before what follows a later observe(key). */
void publish(const void *key);
void observe(const void *key);
/* What the calling thread has done happens before all that `thread` will do. */
void bequeath(int thread);

/* Makes every store so far visible to every thread, as membarrier does. */
void fence_all(void);

/* Fails the run if this access races with another, or the memory is freed. */
void touch(const void *place, size_t size, bool writes);

enum update {
    EXCHANGE,
    ADD,
    OR,
    AND
};

/* Each is a step. An order is one of the compiler's __ATOMIC_ constants. */
uint64_t simulate_load(const char *site, const void *place, size_t size, int order);
void simulate_store(const char *site, void *place, size_t size, uint64_t value, int order);
uint64_t simulate_update(const char *site, void *place, size_t size, enum update update,
                         uint64_t operand, int order);
bool simulate_swap(const char *site, void *place, size_t size, void *expected, uint64_t value);

/* ---- kernel.c -------------------------------------------------------------------------------- */

extern bool was_short; /* the system has refused a request in this run */
extern bool outage;    /* and refuses them all, until this is cleared */
/* Locks, allocations and system calls that the pool has made on each thread. */
extern uint64_t kernel_calls[THREADS];

void kernel_begin(void);
void kernel_end(void);
/* Counts a call that is not lock-free. */
void enter_kernel(void);
/* Whether the system grants the request that the pool is making. */
bool is_granted(const char *what);

void mutex_lock(bool *locked);
void mutex_unlock(bool *locked);
void futex_wait(const uint32_t *word, uint32_t expected, int64_t deadline);
void futex_wake(const uint32_t *word);

/* There is one thread key. */
void key_create(void (*destructor)(void *));
void key_set(void *value);
void key_delete(void);

/* A descriptor is readable from a set time, or from a ring until that is answered. */
int descriptor_open(void);
void descriptor_close(int descriptor);
void descriptor_ready_at(int descriptor, int64_t time);
bool descriptor_is_ready(int descriptor);
void descriptor_ring(int descriptor);
int64_t descriptor_answer(int descriptor);
/* False once the deadline has passed; true may be early. */
bool descriptor_await(int descriptor, int64_t deadline);

#endif
