/* The real pool, with its atomics, clock and OS sections replaced by the simulated machine.
 * Concurrency Kit is real too; each call into it is one step. */
#include "machine.h"
#include "subject.h"

#include <errno.h>
#include <time.h>

#define CPOOL__ATOMICS_H
#define QUOTE(text) #text
#define LINE_OF(line) QUOTE(line)
#define AT(place) __FILE__ ":" LINE_OF(__LINE__) " " #place, place, sizeof(__typeof__(*(place)))
#define AS(place, value) ((__typeof__(*(place)))(value))
#define UPDATE(place, update, value, order)                                                        \
    ({ AS(place, simulate_update(AT(place), update, (uint64_t)(value), __ATOMIC_##order)); })
/* NOLINTBEGIN(performance-no-int-to-ptr): the machine keeps every value as an integer */
#define CPOOL__LOAD(place, order) AS(place, simulate_load(AT(place), __ATOMIC_##order))
#define CPOOL__STORE(place, value, order)                                                          \
    simulate_store(AT(place), (uint64_t)(value), __ATOMIC_##order)
#define CPOOL__EXCHANGE(place, value, order) UPDATE(place, EXCHANGE, value, order)
#define CPOOL__ADD(place, value, order) UPDATE(place, ADD, value, order)
#define CPOOL__OR(place, value, order) UPDATE(place, OR, value, order)
#define CPOOL__AND(place, value, order) UPDATE(place, AND, value, order)
#define CPOOL__CAS(place, expected, value) simulate_swap(AT(place), expected, value)
/* NOLINTEND(performance-no-int-to-ptr) */

#define CPOOL__SYSCALL_H
#define CPOOL__CLOCK_H
#define cpool__coarse_reader() read_coarse_clock
#define cpool__coarse_step() COARSE_STEP
#define cpool__sleep futex_wait
#define cpool__wake futex_wake
#define cpool__await_input descriptor_await

static int64_t cpool__now(void) {
    step();
    return now;
}

static int read_coarse_clock(int clock, struct timespec *time) {
    (void)clock;
    int64_t tick = cpool__now() / COARSE_STEP * COARSE_STEP;
    *time = (struct timespec){tick / (1000 * MS), tick % (1000 * MS)};
    return 0;
}

#define CPOOL__OS_H
typedef bool cpool__mutex;
typedef int cpool__thread;
typedef int cpool__exit_hook;
struct cpool__cpus {
    char unused;
};
#define CPOOL__MUTEX_INITIALIZER false
#define cpool__allocate(size) (is_granted("memory") ? heap_allocate(size) : NULL)
#define cpool__free heap_free
#define cpool__mutex_lock mutex_lock
#define cpool__mutex_unlock mutex_unlock
#define cpool__thread_id thread_id
#define cpool__read_cpus(cpus) ((void)(cpus))
#define cpool__thread_start(thread, run, argument, cpus)                                           \
    (is_granted("thread") && (*(thread) = thread_start(run, argument)))
#define cpool__thread_self() running_thread()
#define cpool__thread_join thread_join
#define cpool__thread_name thread_set_name
#define cpool__fence_all_prepare() biased
#define cpool__fence_all fence_all
#define cpool__exit_hook_create(hook, run) (is_granted("thread key") && (key_create(run), true))
#define cpool__exit_hook_arm(hook, argument) (is_granted("memory") && (key_set(argument), true))
#define cpool__exit_hook_delete(hook) key_delete()
#define cpool__at_fork(before, parent, child) ((void)(before), (void)(parent), (void)(child), true)
#define cpool__once(run) (cpool__watching_forks ? (void)0 : (run)())
#define cpool__doorbell_open() (is_granted("descriptor") ? descriptor_open() : -1)
#define cpool__doorbell_close descriptor_close
#define cpool__doorbell_ring descriptor_ring
#define cpool__doorbell_answer descriptor_answer
#define cpool__doorbell_renew(doorbell) (doorbell)

bool biased;

static int running_thread(void) {
    return self;
}

#include <ck_epoch.h>
#include <ck_ring.h>

static void init_ring_near_wrap(ck_ring_t *ring, unsigned size) {
    ck_ring_init(ring, size);
    ring->c_head = ring->p_tail = ring->p_head = UINT32_MAX - 1;
}

#define ck_ring_init init_ring_near_wrap
#define ck_ring_enqueue_spsc(...) (step(), ck_ring_enqueue_spsc(__VA_ARGS__))
#define ck_ring_dequeue_spsc(...) (step(), ck_ring_dequeue_spsc(__VA_ARGS__))
#define ck_epoch_begin(...) (step(), ck_epoch_begin(__VA_ARGS__))
#define ck_epoch_end(...) (step(), ck_epoch_end(__VA_ARGS__))
#define ck_epoch_call(...) (step(), ck_epoch_call(__VA_ARGS__))
#define ck_epoch_poll(...) (step(), ck_epoch_poll(__VA_ARGS__))

#define CPOOL__ALWAYS_BRISK
#define CPOOL_DEBUG
#define CPOOL_IMPLEMENTATION
#include "cpool.h"

void start_near_wrap(cpool *pool) {
    while (pool->entry_count < pool->ceiling && cpool__take_vacant(pool))
        continue;
    for (uint32_t index = pool->entry_count; index--;) {
        struct cpool__entry *entry = cpool__entry_at(pool, index);
        entry->latch.word -= (2 + 9 * index) * CPOOL__GENERATION;
        cpool__vacate(pool, entry);
    }
    pool->epoch.epoch = pool->bell = pool->changes = pool->sweeps = UINT32_MAX;
    pool->refusals = pool->backoff.round = UINT32_MAX;
}

/* It only looks, and outside the simulation. */
__attribute__((no_sanitize("thread"))) bool has_hits_ahead(const cpool *pool, unsigned hits) {
    uint32_t index = pool->index;
    const struct cpool__lane_head *lane =
        index < cpool__table.size ? cpool__table.lanes[index] : NULL;
    const struct cpool__latch *latch = lane ? lane->hot : NULL;
    return latch && latch->checkpoint > latch->word + hits * CPOOL__GENERATION &&
           !(latch->word & CPOOL__COLD) && (bool)(latch->lent & CPOOL__BIASED) == biased;
}
