/* The names in parentheses are the pool's real functions. They contain the same inlined hit as its
 * macros, and were compiled for the simulated machine. */
#include "actors.h"
#include "choices.h"
#include "subject.h"

#include <inttypes.h>

#define LOANS 1024
/* Loans within which a thread is past its first hold-time samples, and so gets a run of hits. */
#define PRIMING_LOANS 24
#define PRIMED_HITS 4

static struct loan loans[LOANS];
static unsigned loans_used;
static struct loan *shared;

/* ---- Loans ----------------------------------------------------------------------------------- */

static void conclude_attempt(struct actor *actor, const struct attempt *attempt,
                             cpool_status status, const cpool_lease *lease,
                             const cpool_error *error) {
    if (status != CPOOL_OK) {
        REQUIRE(!lease->conn, "a failed acquire leaves a connection in its lease");
        check_failure(attempt, status, error);
        return;
    }
    check_loan(attempt, lease);
    REQUIRE(loans_used < LOANS, "more than %d loans", LOANS);
    loans[loans_used] = (struct loan){.lease = *lease, .copies = 1, .start_idle = idle_time};
    actor->loans[actor->loan_count++] = &loans[loans_used++];
}

static bool has_hands_full(const struct actor *actor) {
    return actor->loan_count + actor->request_count == HOLDINGS;
}

static void acquire(struct actor *actor, int64_t timeout_ms) {
    if (has_hands_full(actor))
        return;
    struct attempt attempt = begin_attempt(timeout_ms);
    cpool_lease lease;
    cpool_error error;
    world.waiting++;
    cpool_status status = (cpool_acquire_within)(world.pool, timeout_ms, &lease, &error);
    world.waiting--;
    world.asked_idle = idle_time;
    check_deadline(&attempt);
    conclude_attempt(actor, &attempt, status, &lease, &error);
}

static void check_leak_was_reported(const struct loan *loan) {
    int64_t threshold = world.policy.leak_detection_threshold_ms * MS;
    if (!threshold || was_short || idle_time - loan->start_idle < 2 * threshold + COARSE_STEP)
        return;
    REQUIRE(++world.leaks <= world.events[CPOOL_EVENT_LEAK], "a leak went unreported");
}

static void end_loan(struct loan *loan, cpool_status (*end)(cpool_lease *)) {
    struct connection *connection = loan->lease.conn;
    if (!loan->ending) {
        check_leak_was_reported(loan);
        loan->ending = true;
        connection->lent = false;
        connection->alive_idle = connection->released_idle = idle_time;
    }
    /* With a copy about, another end may win, and then this one says nothing of the connection. */
    if (!loan->was_shared) {
        connection->dirty = end == cpool_release && world.adapter != PLAIN;
        connection->refused = end == cpool_evict;
        touch(&connection->session, 1, true);
    }
    cpool_lease lease = loan->lease;
    int64_t start_idle = idle_time;
    cpool_status status = end(&lease);
    REQUIRE(idle_time == start_idle || world.may_freeze, "ending a loan waits");
    REQUIRE(!lease.conn, "an ended lease keeps its connection");
    REQUIRE(status == CPOOL_INVALID || !loan->ended, "a loan is ended twice");
    loan->ended |= status == CPOOL_OK;
    REQUIRE(--loan->copies || loan->ended, "a loan cannot be ended");
}

static void end_latest(struct actor *actor, cpool_status (*end)(cpool_lease *)) {
    if (actor->loan_count)
        end_loan(actor->loans[--actor->loan_count], end);
}

static void release(struct actor *actor, int64_t unused) {
    (void)unused;
    end_latest(actor, cpool_release);
}

static void release_unchanged(struct actor *actor, int64_t unused) {
    (void)unused;
    end_latest(actor, cpool_release_unchanged);
}

static void evict(struct actor *actor, int64_t unused) {
    (void)unused;
    end_latest(actor, cpool_evict);
}

static cpool_status detach_lease(cpool_lease *lease) {
    return cpool_detach(lease) ? CPOOL_OK : CPOOL_INVALID;
}

static void detach(struct actor *actor, int64_t unused) {
    (void)unused;
    end_latest(actor, detach_lease);
}

/* Leaves a copy of the latest lease for any actor to adopt, and end a second time. */
static void share(struct actor *actor, int64_t unused) {
    (void)unused;
    if (shared || !actor->loan_count || !world.may_share)
        return;
    shared = actor->loans[actor->loan_count - 1];
    shared->was_shared = true;
    publish(&shared);
}

static void adopt(struct actor *actor, int64_t unused) {
    (void)unused;
    if (!shared || has_hands_full(actor))
        return;
    observe(&shared);
    shared->copies++;
    actor->loans[actor->loan_count++] = shared;
    shared = NULL;
}

/* Borrows and returns a connection, keeping the CPU for `work` in between. */
static void cycle(struct actor *actor, int64_t timeout_ms, int64_t work) {
    unsigned before = actor->loan_count;
    acquire(actor, timeout_ms);
    now += work;
    if (actor->loan_count > before)
        release_unchanged(actor, 0);
}

static void use(struct actor *actor, int64_t timeout_ms) {
    cycle(actor, timeout_ms, 0);
}

/* In a prelude, the pause lets a new pool's threads finish starting. */
static void prime(struct actor *actor, int64_t unused) {
    (void)unused;
    cycle(actor, 1, 0);
    if (!actor->racing)
        block(NULL, now + 10 * US);
    for (int left = PRIMING_LOANS; left && !has_hits_ahead(world.pool, PRIMED_HITS); left--)
        cycle(actor, 1, 0);
    REQUIRE(open_choices || has_hits_ahead(world.pool, PRIMED_HITS), "a prelude leads to no hits");
}

/* Comes straight back after each loan, which earns turns. */
static void sprint(struct actor *actor, int64_t cycles) {
    while (cycles--)
        cycle(actor, 10, 15 * US);
}

/* A cycle in which the thread may be frozen at any step before it takes a lock. */
static void use_freezably(struct actor *actor, int64_t unused) {
    (void)unused;
    allow_freezing(true);
    acquire(actor, CPOOL_FOREVER);
    allow_freezing(true);
    release_unchanged(actor, 0);
    allow_freezing(false);
}

static void use_lock_free(struct actor *actor, int64_t unused) {
    (void)unused;
    uint64_t before = kernel_calls[self];
    for (int left = PRIMING_LOANS; left; left--)
        cycle(actor, 1, 0);
    REQUIRE(kernel_calls[self] == before, "a warm cycle locks, allocates or calls the kernel");
}

static void expect_loans(struct actor *actor, int64_t count) {
    (void)actor;
    REQUIRE(world.acquired == (uint64_t)count, "waiters are served out of order");
}

/* ---- Event loops ----------------------------------------------------------------------------- */

static void wake_loop(void *actor) {
    descriptor_ring(((struct actor *)actor)->doorbell);
}

static void open_loop(struct actor *actor, int64_t with_function) {
    if (actor->loop)
        return;
    cpool_error error;
    actor->loop = cpool_loop_open(world.pool, with_function ? wake_loop : NULL, actor, &error);
    actor->doorbell = actor->loop && with_function ? descriptor_open() : -1;
    if (!actor->loop)
        check_failure(&(struct attempt){0}, error.status, &error);
}

static void request(struct actor *actor, int64_t timeout_ms) {
    open_loop(actor, thread_id() % 2);
    if (!actor->loop || has_hands_full(actor))
        return;
    struct attempt attempt = begin_attempt(timeout_ms);
    cpool_request *request = heap_allocate(sizeof *request);
    cpool_error error;
    cpool_status status = (cpool_loop_acquire_within)(actor->loop, timeout_ms, request, &error);
    REQUIRE(idle_time == attempt.start_idle, "a loop waits in the pool");
    if (status == CPOOL_QUEUED) {
        actor->requests[actor->request_count].request = request;
        actor->requests[actor->request_count++].attempt = attempt;
        world.uncollected++;
        return;
    }
    conclude_attempt(actor, &attempt, status, &request->lease, &error);
    heap_free(request);
}

static void forget_request(struct actor *actor, unsigned index) {
    heap_free(actor->requests[index].request);
    actor->requests[index] = actor->requests[--actor->request_count];
    world.uncollected--;
    world.asked_idle = idle_time;
}

static void sleep_in_poll(struct actor *actor) {
    int64_t start_idle = idle_time;
    world.uncollected -= actor->request_count;
    world.waiting++;
    descriptor_await(actor->doorbell >= 0 ? actor->doorbell : cpool_loop_descriptor(actor->loop),
                     NEVER);
    world.waiting--;
    world.uncollected += actor->request_count;
    for (unsigned index = 0; idle_time > start_idle && index < actor->request_count; index++)
        check_deadline(&actor->requests[index].attempt);
    if (actor->doorbell >= 0)
        descriptor_answer(actor->doorbell);
}

/* Runs the loop until one request has ended. */
static void collect(struct actor *actor, int64_t unused) {
    (void)unused;
    if (!actor->request_count)
        return;
    cpool_error error;
    cpool_request *ended;
    while (!(ended = cpool_loop_collect(actor->loop, &error)))
        sleep_in_poll(actor);
    unsigned index = 0;
    while (actor->requests[index].request != ended)
        REQUIRE(++index < actor->request_count, "a request ends twice");
    conclude_attempt(actor, &actor->requests[index].attempt, ended->status, &ended->lease, &error);
    forget_request(actor, index);
}

static void cancel(struct actor *actor, int64_t unused) {
    (void)unused;
    if (!actor->request_count)
        return;
    REQUIRE(cpool_loop_cancel(actor->loop, actor->requests[0].request) == CPOOL_OK,
            "an outstanding request cannot be cancelled");
    world.cancelled++;
    forget_request(actor, 0);
}

static void close_loop(struct actor *actor, int64_t unused) {
    (void)unused;
    if (!actor->loop)
        return;
    cpool_loop_close(actor->loop);
    actor->loop = NULL;
    if (actor->doorbell >= 0)
        descriptor_close(actor->doorbell);
    world.cancelled += actor->request_count;
    while (actor->request_count)
        forget_request(actor, 0);
}

/* ---- Control --------------------------------------------------------------------------------- */

static void change_pool(struct change *change, void (*call)(cpool *)) {
    unsigned number = ++change->begun;
    call(world.pool);
    if (number > change->ended)
        change->ended = number;
}

static void refresh(struct actor *actor, int64_t unused) {
    (void)actor, (void)unused;
    change_pool(&world.refreshes, cpool_refresh);
}

static void shut_down(struct actor *actor, int64_t unused) {
    (void)actor, (void)unused;
    change_pool(&world.shutdowns, cpool_shutdown);
}

static void pause_pool(struct actor *actor, int64_t unused) {
    (void)actor, (void)unused;
    if (world.pauses.begun == world.resumes.begun)
        change_pool(&world.pauses, cpool_pause);
}

static void resume_pool(struct actor *actor, int64_t unused) {
    (void)actor, (void)unused;
    if (world.pauses.begun > world.resumes.begun)
        change_pool(&world.resumes, cpool_resume);
}

static void set_policy(const cpool_policy *policy) {
    cpool_error error;
    world.policies.begun++;
    if (policy->maximum_pool_size > world.top_ceiling)
        world.top_ceiling = policy->maximum_pool_size;
    if (cpool_set_policy(world.pool, policy, &error) == CPOOL_OK)
        world.policy = *policy;
    else
        check_failure(&(struct attempt){0}, error.status, &error);
    world.policies.ended++;
}

static void resize(struct actor *actor, int64_t size) {
    (void)actor;
    cpool_policy policy = world.policy;
    policy.maximum_pool_size = (uint32_t)size;
    if (policy.minimum_idle > size)
        policy.minimum_idle = (uint32_t)size;
    set_policy(&policy);
}

static void set_lifetime(struct actor *actor, int64_t lifetime_ms) {
    (void)actor;
    cpool_policy policy = world.policy;
    policy.max_lifetime_ms = lifetime_ms;
    set_policy(&policy);
}

static void set_window(struct actor *actor, int64_t window_ms) {
    (void)actor;
    cpool_policy policy = world.policy;
    policy.alive_bypass_window_ms = window_ms;
    set_policy(&policy);
}

static void set_uses(struct actor *actor, int64_t uses) {
    (void)actor;
    cpool_policy policy = world.policy;
    policy.maximum_uses = (uint32_t)uses;
    set_policy(&policy);
}

static void warm(struct actor *actor, int64_t timeout_ms) {
    (void)actor;
    struct attempt attempt = begin_attempt(timeout_ms);
    cpool_error error;
    cpool_status status = cpool_warm(world.pool, timeout_ms, &error);
    check_deadline(&attempt);
    if (status != CPOOL_OK)
        check_failure(&attempt, status, &error);
}

static void read_stats(struct actor *actor, int64_t unused) {
    (void)actor, (void)unused;
    cpool_stats stats = cpool_get_stats(world.pool);
    check_running_stats(&stats);
}

/* ---- Time and the server --------------------------------------------------------------------- */

static void sleep_for(struct actor *actor, int64_t microseconds) {
    (void)actor;
    block(NULL, now + microseconds * US);
}

static void kill_connections(struct actor *actor, int64_t unused) {
    (void)actor, (void)unused;
    world.troubled = true;
    for (unsigned index = 0; index < world.connection_count; index++)
        world.connections[index].dead = true;
}

static void refuse_opens(struct actor *actor, int64_t count) {
    (void)actor;
    world.troubled = true;
    world.failing_opens = (unsigned)count;
}

static void deny_opens(struct actor *actor, int64_t count) {
    world.denied = true;
    refuse_opens(actor, count);
}

static void hang_calls(struct actor *actor, int64_t count) {
    (void)actor;
    world.troubled = true;
    world.hanging_calls = (unsigned)count;
}

/* Timeouts and settings are in milliseconds, sleeps in microseconds. An argument that a script
 * leaves out is CPOOL_FOREVER. */
const struct verb verbs[] = {{"acquire", acquire, 24, {0, 1, 30, 200}, false},
                             {"use", use, 12, {0, 3, 30, 200}, false},
                             {"release", release, 18, {0}, false},
                             {"unchanged", release_unchanged, 6, {0}, false},
                             {"evict", evict, 4, {0}, false},
                             {"detach", detach, 1, {0}, false},
                             {"share", share, 3, {0}, false},
                             {"adopt", adopt, 3, {0}, false},
                             {"prime", prime, 1, {0}, false},
                             {"sprint", sprint, 2, {3, 12, 16, 40}, false},
                             {"freezable", use_freezably, 0, {0}, false},
                             {"lock-free", use_lock_free, 0, {0}, false},
                             {"nth", expect_loans, 0, {0}, false},
                             {"open", open_loop, 0, {0}, false},
                             {"request", request, 10, {0, 1, 30, 200}, false},
                             {"collect", collect, 10, {0}, false},
                             {"cancel", cancel, 3, {0}, false},
                             {"close", close_loop, 1, {0}, false},
                             {"refresh", refresh, 3, {0}, false},
                             {"shutdown", shut_down, 1, {0}, true},
                             {"pause", pause_pool, 3, {0}, true},
                             {"resume", resume_pool, 6, {0}, true},
                             {"resize", resize, 8, {1, 1, 2, 3}, true},
                             {"lifetime", set_lifetime, 2, {0, 10, 70, 1000}, true},
                             {"window", set_window, 2, {0, 2, 70, CPOOL_FOREVER}, true},
                             {"uses", set_uses, 1, {0, 2, 8, 16}, true},
                             {"warm", warm, 2, {0, 1, 30, 200}, false},
                             {"stats", read_stats, 2, {0}, false},
                             {"sleep", sleep_for, 12, {100, 1500, 12000, 90000}, false},
                             {"kill", kill_connections, 1, {0}, false},
                             {"refuse", refuse_opens, 2, {1, 1, 2, 3}, true},
                             {"deny", deny_opens, 1, {1, 1, 1, 2}, true},
                             {"hang", hang_calls, 1, {1, 1, 1, 2}, false},
                             {NULL, NULL, 0, {0}, false}};

void actors_begin(void) {
    loans_used = 0;
    shared = NULL;
}

void perform(struct actor *actor, struct action action) {
    TRACE("== %s %" PRId64, action.verb->name, action.argument);
    action.verb->perform(actor, action.argument);
}

void wind_up(struct actor *actor) {
    TRACE("== winds up");
    while (actor->loan_count)
        release(actor, 0);
    close_loop(actor, 0);
}

void borrow_all(struct actor *actor) {
    resume_pool(actor, 0);
    while (actor->loan_count < world.policy.maximum_pool_size) {
        unsigned before = actor->loan_count;
        acquire(actor, CPOOL_FOREVER);
        if (actor->loan_count > before)
            continue;
        REQUIRE(world.denied, "the pool is left unusable");
        sleep_for(actor, 20000);
    }
    while (actor->loan_count)
        release_unchanged(actor, 0);
}
