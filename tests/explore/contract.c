/* The pool's promises, as checks on what its users and its server see. */
#include "world.h"

#include <inttypes.h>

/* How long the pool may leave something undone while all its threads sleep. */
#define PROMPTLY (2 * MS)
/* The same while it may be counting on a probe, a busy loop or a system that has just refused. */
#define EVENTUALLY (400 * MS)
/* How long the result of an open or probe stays good for a caller, whatever the window. */
#define VOUCHER_MS 500

struct world world;

static bool is_longer(int64_t duration, int64_t limit_ms) {
    return limit_ms != CPOOL_FOREVER && duration > limit_ms * MS;
}

struct attempt begin_attempt(int64_t timeout_ms) {
    return (struct attempt){
        timeout_ms,     now,          idle_time,     world.refreshes,  world.shutdowns,
        world.policies, world.pauses, world.resumes, stale_loads[self]};
}

static void check_against_policy(const struct attempt *attempt,
                                 const struct connection *connection) {
    const cpool_policy *policy = &world.policy;
    REQUIRE(!policy->max_lifetime_ms ||
                !is_longer(attempt->start_idle - connection->born_idle, policy->max_lifetime_ms),
            "a connection is lent past its lifetime");
    REQUIRE(!policy->maximum_uses || connection->uses < policy->maximum_uses,
            "a connection is lent more than maximum_uses times");
    int64_t silence = attempt->start_idle - connection->alive_idle - COARSE_STEP;
    REQUIRE(!is_longer(silence, policy->alive_bypass_window_ms) ||
                (connection->vouched && !is_longer(silence, VOUCHER_MS)),
            "a connection is lent unprobed after its bypass window");
}

void check_loan(const struct attempt *attempt, const cpool_lease *lease) {
    struct connection *connection = lease->conn;
    REQUIRE(connection, "a lease has no connection");
    TRACE("borrows connection %d", (int)(connection - world.connections));
    REQUIRE(!connection->lent, "a connection has two borrowers");
    REQUIRE(connection->state == OPEN, "a closed connection is lent");
    REQUIRE(!connection->in_call, "a connection is lent during an adapter call");
    REQUIRE(!connection->dirty && !connection->pending, "a connection is lent before its reset");
    REQUIRE(!connection->refused, "a connection is lent though it is known to be broken");
    /* Nothing orders the acquire after a change on another thread, unless every load was current.
     */
    if (attempt->stale_loads == stale_loads[self]) {
        REQUIRE(connection->refreshes >= attempt->refreshes.ended,
                "a connection is lent after a refresh");
        REQUIRE(!attempt->shutdowns.ended, "a connection is lent after shutdown");
        REQUIRE(attempt->pauses.ended <= world.resumes.begun, "a paused pool lends");
        if (attempt->policies.ended == world.policies.begun)
            check_against_policy(attempt, connection);
    }
    touch(&connection->session, 1, true);
    connection->lent = true;
    connection->vouched = false;
    connection->uses++;
    world.acquired++;
    world.neglect = world.excused_neglect = 0;
}

void check_failure(const struct attempt *attempt, cpool_status status, const cpool_error *error) {
    TRACE("gets %s: %s", cpool_status_name(status), error->message);
    REQUIRE(error->status == status && *error->message, "a failure has no message");
    REQUIRE(status != CPOOL_SYSTEM || strstr(error->message, "no memory") ||
                strstr(error->message, "no thread") || strstr(error->message, "no descriptor"),
            "a shortage is not named: %s", error->message);
    bool late = attempt->timeout_ms && is_longer(now - attempt->start + 1, attempt->timeout_ms);
    const bool justified[CPOOL_QUEUED + 1] = {[CPOOL_EXHAUSTED] = late,
                                              [CPOOL_UNUSABLE] = late,
                                              [CPOOL_CONNECT_FAILED] = late || world.denied,
                                              [CPOOL_WOULD_BLOCK] = !attempt->timeout_ms,
                                              [CPOOL_OVERLOADED] = world.policy.maximum_pending,
                                              [CPOOL_CLOSED] = world.shutdowns.begun,
                                              [CPOOL_SYSTEM] = was_short};
    REQUIRE(justified[status], "a caller gets \"%s\" without cause", cpool_status_name(status));
    world.timeouts += status == CPOOL_EXHAUSTED || status == CPOOL_UNUSABLE ||
                      (status == CPOOL_CONNECT_FAILED && !world.denied);
}

void check_deadline(const struct attempt *attempt) {
    REQUIRE(!is_longer(idle_time - attempt->start_idle, attempt->timeout_ms),
            "a caller waits past its deadline");
}

static unsigned count_in_state(unsigned state) {
    unsigned count = 0;
    for (unsigned index = 0; index < world.connection_count; index++)
        count += world.connections[index].state == state;
    return count;
}

void check_ceiling(void) {
    REQUIRE(world.connection_count - count_in_state(GONE) <= world.top_ceiling,
            "there are more connections than the ceiling allows");
}

static bool is_in_check(const struct connection *connection) {
    return connection->state == OPEN &&
           (connection->in_call ||
            (connection->pending && !descriptor_is_ready(connection->descriptor)));
}

/* What the pool should be doing about an unused connection, in the idle time up to `end`. */
static const char *duty_to(const struct connection *connection, bool wanted, int64_t end) {
    const cpool_policy *policy = &world.policy;
    if (wanted)
        return "a caller waits while a connection is idle";
    if (world.shutdowns.ended || connection->refreshes < world.refreshes.ended)
        return "an idle connection stays open after a refresh or shutdown";
    if (count_in_state(OPEN) > policy->maximum_pool_size)
        return "an idle connection stays open above the ceiling";
    int64_t lateness = 2 * policy->housekeeping_interval_ms * MS + PROMPTLY;
    if (world.policies.begun || world.troubled || was_short || world.uncollected)
        return NULL;
    REQUIRE(!policy->max_lifetime_ms ||
                !is_longer(end - connection->born_idle - lateness, policy->max_lifetime_ms),
            "an idle connection stays open past its lifetime");
    /* A connection that was offered to a caller in vain may count as used. */
    int64_t unused_since =
        connection->released_idle > world.asked_idle ? connection->released_idle : world.asked_idle;
    REQUIRE(!policy->idle_timeout_ms || policy->minimum_idle ||
                !is_longer(end - unused_since - lateness, policy->idle_timeout_ms),
            "a connection stays open past its idle timeout");
    return NULL;
}

/* Every thread is about to sleep for `length`. A lost wake-up shows as work left undone. */
void check_idleness(int64_t length) {
    if (world.policies.begun == world.policies.ended && !was_short)
        world.top_ceiling = world.policy.maximum_pool_size;
    if (outage || is_any_frozen())
        return;
    bool wanted = world.waiting && world.pauses.begun <= world.resumes.ended;
    bool excused = world.uncollected || was_short;
    const char *undone = NULL;
    if (world.waiting && world.shutdowns.ended)
        undone = "a caller waits after shutdown";
    if (wanted && !world.troubled && !count_in_state(OPENING) &&
        world.connection_count - count_in_state(GONE) < world.policy.maximum_pool_size)
        undone = "a caller waits while there is room for a connection";
    for (unsigned index = 0; index < world.connection_count; index++) {
        const struct connection *connection = &world.connections[index];
        if (is_in_check(connection))
            excused = true;
        else if (connection->state == OPEN && !connection->lent && !undone)
            undone = duty_to(connection, wanted, idle_time + length);
    }
    if (!undone)
        world.neglect = world.excused_neglect = 0;
    else
        *(excused ? &world.excused_neglect : &world.neglect) += length;
    REQUIRE(world.neglect <= PROMPTLY && world.excused_neglect <= EVENTUALLY, "%s", undone);
}

void check_running_stats(const cpool_stats *stats) {
    REQUIRE(stats->idle <= stats->total && stats->active <= stats->total &&
                stats->total == stats->idle + stats->active + stats->checking + stats->closing &&
                stats->total == stats->created - stats->closed,
            "the statistics do not add up");
}

static void check_count(const char *name, uint64_t reported, uint64_t least, uint64_t most) {
    REQUIRE(reported >= least && reported <= most,
            "the statistics give %s as %" PRIu64 ", not %" PRIu64, name, reported, least);
}

void check_final_stats(const cpool_stats *stats) {
    check_running_stats(stats);
    check_count("active", stats->active, 0, 0);
    check_count("pending", stats->pending, 0, 0);
    check_count("acquired", stats->acquired, world.acquired, world.acquired);
    check_count("created", stats->created, world.created, world.created);
    check_count("closed", stats->closed, world.closed, world.closed);
    /* A request may have timed out before its cancel, and a denial looks like a timeout. */
    check_count("timeouts", stats->timeouts, world.timeouts,
                world.denied ? UINT64_MAX : world.timeouts + world.cancelled);
    if (!was_short)
        check_count("leaks", stats->leaks, world.events[CPOOL_EVENT_LEAK],
                    world.events[CPOOL_EVENT_LEAK]);
}

void check_destroyed(void) {
    REQUIRE(world.freed, "free_ctx was never called");
    REQUIRE(count_in_state(GONE) == world.connection_count, "a connection was never closed");
    REQUIRE(was_short || world.events[CPOOL_EVENT_LEAK_RETURNED] == world.events[CPOOL_EVENT_LEAK],
            "the reports of leaks and of their return do not pair up");
}
