/* The measuring loops, compiled once for each pool so that they call it directly. The including
 * file first defines:
 *
 *     struct loan
 *     void *take(void *pool, struct loan *loan)   returns the connection; all three exit on failure
 *     void give(void *pool, struct loan *loan)
 *     void query(void *conn)                      SELECT 1; only if it defines HAS_QUERY
 *
 * A loop runs until the phase changes, and returns its rounds, the one that overran included. */
#include "../trial.h"
#include <ck_ring.h>
#include <sched.h>

#define EXPANDED static inline __attribute__((always_inline))

/* Makes the compiler produce the connection, at no further cost. */
EXPANDED void touch(void *conn) {
    __asm__ volatile("" : : "r"(conn));
}

EXPANDED bool is_pause(struct pause pause) {
    return pause.spin_us || pause.sleep_us;
}

EXPANDED void spend(struct pause pause) {
    if (pause.spin_us)
        for (int64_t end = now_ns() + pause.spin_us * MICROSECOND; now_ns() < end;) {
        }
    if (pause.sleep_us)
        sleep_ns(pause.sleep_us * MICROSECOND);
}

EXPANDED void use(const struct workload *workload, void *conn) {
#ifdef HAS_QUERY
    if (workload->postgres)
        query(conn);
#endif
    touch(conn);
    spend(workload->hold);
}

/* Warming is timed too, so as not to miss a thread that starves from then on. */
EXPANDED void record_since(struct waits *waits, int64_t began) {
    int64_t ended = now_ns();
    if (phase_now() != WARMING)
        waits_record(waits, ended - began);
}

/* `waits` is NULL in the counting phase. */
EXPANDED void *take_timed(void *pool, struct loan *loan, struct waits *waits) {
    int64_t began = waits ? now_ns() : 0;
    void *conn = take(pool, loan);
    if (waits)
        record_since(waits, began);
    return conn;
}

__attribute__((noinline)) static uint64_t bare_loop(void *pool, int mine) {
    uint64_t rounds = 0;
    do {
        struct loan loan;
        touch(take(pool, &loan));
        give(pool, &loan);
        rounds++;
    } while (phase_now() == mine);
    return rounds;
}

EXPANDED uint64_t general_loop(struct worker *worker, int mine, struct waits *acquires,
                               struct waits *whole_loans) {
    const struct workload workload = *worker->workload;
    struct loan *loans = allocate((size_t)workload.held, sizeof *loans);
    uint64_t rounds = 0;
    int next = 0;
    do {
        void *pool = worker->pools[next];
        next = next + 1 < workload.pools ? next + 1 : 0;
        int64_t began = whole_loans ? now_ns() : 0;
        void *conn = NULL;
        for (int i = 0; i < workload.held; i++)
            conn = take_timed(pool, &loans[i], acquires);
        use(&workload, conn);
        for (int i = 0; i < workload.held; i++)
            give(pool, &loans[i]);
        if (whole_loans)
            record_since(whole_loans, began);
        spend(workload.think);
        rounds++;
    } while (phase_now() == mine);
    free(loans);
    return rounds;
}

struct request {
    struct worker *worker;
    struct waits *waits;
};

static void *serve_request(void *argument) {
    struct request *request = argument;
    struct loan loan;
    use(request->worker->workload, take_timed(request->worker->pools[0], &loan, request->waits));
    give(request->worker->pools[0], &loan);
    return NULL;
}

static uint64_t spawning_loop(struct worker *worker, int mine, struct waits *waits) {
    struct request request = {worker, waits};
    uint64_t rounds = 0;
    do {
        pthread_join(start_thread(serve_request, &request), NULL);
        spend(worker->workload->think);
        rounds++;
    } while (phase_now() == mine);
    return rounds;
}

/* It has room for all of the pool's connections, so a sender never finds it full. */
struct mailbox {
    ck_ring_t ring;
    _Alignas(APART) atomic_bool closed;
    _Alignas(APART) struct loan slots[];
};
CK_RING_PROTOTYPE(loan, loan)

/* A ck_ring has a power of two of slots, and leaves one empty. */
static unsigned ring_slots(int items) {
    unsigned slots = 4;
    while (slots <= (unsigned)items)
        slots *= 2;
    return slots;
}

static void *open_mailbox(int size) {
    unsigned slots = ring_slots(size);
    struct mailbox *mailbox = allocate(1, sizeof *mailbox + slots * sizeof(struct loan));
    ck_ring_init(&mailbox->ring, slots);
    return mailbox;
}

static uint64_t sending_loop(struct worker *worker, int mine, struct waits *waits) {
    struct mailbox *mailbox = worker->mailbox;
    uint64_t rounds = 0;
    do {
        struct loan loan;
        use(worker->workload, take_timed(worker->pools[0], &loan, waits));
        if (!ck_ring_enqueue_spsc_loan(&mailbox->ring, mailbox->slots, &loan))
            errx(1, "a pool lent more connections than it may have");
        spend(worker->workload->think);
        rounds++;
    } while (phase_now() == mine);
    return rounds;
}

static void receive(struct worker *worker) {
    struct mailbox *mailbox = worker->mailbox;
    for (;;) {
        bool closed = mailbox->closed;
        struct loan loan;
        while (ck_ring_dequeue_spsc_loan(&mailbox->ring, mailbox->slots, &loan))
            give(worker->pools[0], &loan);
        if (closed)
            return;
        sched_yield();
    }
}

static uint64_t run_phase(struct worker *worker, int phase) {
    const struct workload *workload = worker->workload;
    struct waits *waits = phase == COUNTING ? NULL : &worker->waits;
    if (workload->pattern == HAND_OFF)
        return sending_loop(worker, phase, waits);
    if (workload->pattern == THREAD_PER_LOAN)
        return spawning_loop(worker, phase, waits);
    if (waits)
        return general_loop(worker, phase, workload->time_whole_loan ? NULL : waits,
                            workload->time_whole_loan ? waits : NULL);
    if (workload->held > 1 || workload->pools > 1 || workload->postgres ||
        is_pause(workload->hold) || is_pause(workload->think))
        return general_loop(worker, phase, NULL, NULL);
    return bare_loop(worker->pools[0], phase);
}

static void work(struct worker *worker) {
    if (worker->receives) {
        receive(worker);
        return;
    }
    uint64_t held = (uint64_t)worker->workload->held;
    for (int phase = WARMING; phase != DONE;) {
        worker->loans[phase] += (run_phase(worker, phase) - 1) * held;
        phase = phase_now();
        worker->loans[phase] += held;
    }
    if (worker->mailbox)
        ((struct mailbox *)worker->mailbox)->closed = true;
}

/* Borrows everything once, so that no pool opens a connection while it is measured. */
static void fill(void *pool, int size) {
    struct loan *loans = allocate((size_t)size, sizeof *loans);
    for (int i = 0; i < size; i++)
        take(pool, &loans[i]);
    for (int i = 0; i < size; i++)
        give(pool, &loans[i]);
    free(loans);
}

static const struct loops loops = {fill, open_mailbox, work};
