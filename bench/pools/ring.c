/* The obvious lock-free pool: one ring that every thread shares. It checks nothing, and a thread
 * that finds it empty yields. */
#include "pools.h"
#include <ck_pr.h>
#include <sched.h>

/* A releaser spins until those before it have finished, and a queue of them behind a preempted one
 * takes seconds to clear. Once the trial is over, they yield instead. */
#define ck_pr_stall() (phase_now() == DONE ? (void)sched_yield() : ck_pr_stall())
#include <ck_ring.h>

struct ring {
    ck_ring_t ring;
    _Alignas(APART) ck_ring_buffer_t slots[];
};

struct loan {
    void *conn;
};

static inline void *take(void *pool, struct loan *loan) {
    struct ring *ring = pool;
    while (!ck_ring_dequeue_mpmc(&ring->ring, ring->slots, &loan->conn))
        sched_yield();
    return loan->conn;
}

static inline void give(void *pool, struct loan *loan) {
    struct ring *ring = pool;
    if (!ck_ring_enqueue_mpmc(&ring->ring, ring->slots, loan->conn))
        errx(1, "the shared ring is full");
}

#include "loops.h"

static void *open_ring(const struct plan *plan) {
    unsigned slots = ring_slots(plan->workload.size);
    struct ring *ring = allocate(1, sizeof *ring + slots * sizeof(ck_ring_buffer_t));
    ck_ring_init(&ring->ring, slots);
    for (int i = 0; i < plan->workload.size; i++)
        give(ring, &(struct loan){ring});
    return ring;
}

const struct contender shared_ring = {"ring", open_ring, free, .loops = &loops};
