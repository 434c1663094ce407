/* The adapter, and the server behind it. Each call checks that the pool may make it. */
#include "world.h"

/* Longer than any scenario's limit for one call. */
#define HANG (80 * MS)

static int64_t answer_time(void) {
    if (!world.hanging_calls)
        return now + world.latency;
    world.hanging_calls--;
    return now + HANG;
}

/* It ignores the call's deadline, as a driver may. */
static void round_trip(void) {
    REQUIRE(!strcmp(thread_name(), "cpool-worker"), "a blocking call on the %s", thread_name());
    int64_t answer = answer_time();
    step();
    if (answer > now)
        block(NULL, answer);
}

static struct connection *enter(const char *hook, void *conn, const cpool_call *call) {
    struct connection *connection = conn;
    TRACE("%s of connection %d", hook, (int)(connection - world.connections));
    REQUIRE(!world.freed, "%s after free_ctx", hook);
    REQUIRE(connection->state == OPEN, "%s of a closed connection", hook);
    REQUIRE(!connection->lent, "%s of a lent connection", hook);
    REQUIRE(!connection->in_call, "%s during another call about the connection", hook);
    REQUIRE(call->state == &connection->session, "%s got the wrong state", hook);
    touch(&connection->session, 1, true);
    connection->in_call = true;
    step();
    return connection;
}

/* Returns whether the peer is there. */
static bool leave(struct connection *connection, cpool_call *call) {
    connection->in_call = false;
    connection->refused = connection->dead;
    if (connection->dead)
        strcpy(call->message, "the peer has gone");
    return !connection->dead;
}

static void vouch_for(struct connection *connection) {
    connection->alive_idle = idle_time;
    connection->vouched = true;
}

static void *create(void *ctx, cpool_call *call) {
    (void)ctx;
    REQUIRE(world.connection_count < CONNECTIONS, "the pool opens connections without end");
    TRACE("create of connection %u", world.connection_count);
    struct connection *connection = &world.connections[world.connection_count++];
    *connection = (struct connection){.in_call = true, .refreshes = world.refreshes.begun};
    check_ceiling();
    round_trip();
    connection->in_call = false;
    if (world.failing_opens) {
        world.failing_opens--;
        connection->state = GONE;
        call->permanent = world.denied;
        strcpy(call->message, "refused");
        return NULL;
    }
    touch(&connection->session, 1, true);
    connection->state = OPEN;
    connection->descriptor = descriptor_open();
    connection->born_idle = connection->released_idle = idle_time;
    vouch_for(connection);
    call->state = &connection->session;
    world.created++;
    return connection;
}

static struct connection *exchange(const char *hook, void *conn, const cpool_call *call) {
    struct connection *connection = enter(hook, conn, call);
    REQUIRE(!connection->pending, "%s while an answer is pending", hook);
    round_trip();
    connection->alive_idle = idle_time;
    return connection;
}

static bool validate(void *ctx, void *conn, cpool_call *call) {
    (void)ctx;
    struct connection *connection = exchange("validate", conn, call);
    vouch_for(connection);
    return leave(connection, call);
}

static bool reset(void *ctx, void *conn, cpool_call *call) {
    (void)ctx;
    struct connection *connection = exchange("reset", conn, call);
    connection->dirty = false;
    return leave(connection, call);
}

static void drop(struct connection *connection) {
    descriptor_close(connection->descriptor);
    connection->state = GONE;
    connection->in_call = false;
    world.closed++;
}

static void close_connection(void *ctx, void *conn, cpool_call *call) {
    (void)ctx;
    struct connection *connection = enter("close", conn, call);
    connection->state = CLOSING;
    round_trip();
    drop(connection);
}

static void detach(void *ctx, void *conn, cpool_call *call) {
    (void)ctx;
    drop(enter("detach", conn, call));
}

static cpool_verdict conclude(struct connection *connection, cpool_call *call) {
    call->descriptor = connection->descriptor;
    return !leave(connection, call) ? CPOOL_BROKEN
           : connection->pending    ? CPOOL_PENDING
           : connection->dirty      ? CPOOL_NEEDS_RESET
                                    : CPOOL_READY;
}

static void send_request(struct connection *connection) {
    REQUIRE(!connection->pending, "a second request while an answer is pending");
    connection->pending = true;
    descriptor_ready_at(connection->descriptor, answer_time());
}

/* Every third loan leaves a transaction open, which only the blocking reset can undo. */
static cpool_verdict on_release(void *ctx, void *conn, cpool_call *call) {
    (void)ctx;
    struct connection *connection = enter("on_release", conn, call);
    call->rolled_back = connection->dirty && connection->uses % 3 == 0;
    if (connection->dirty && !call->rolled_back) {
        send_request(connection);
        connection->dirty = false;
    }
    return conclude(connection, call);
}

static cpool_verdict on_acquire(void *ctx, void *conn, cpool_call *call) {
    (void)ctx;
    struct connection *connection = enter("on_acquire", conn, call);
    if (connection->pending && descriptor_is_ready(connection->descriptor)) {
        if (connection->probing)
            vouch_for(connection);
        connection->pending = connection->probing = false;
        descriptor_ready_at(connection->descriptor, NEVER);
    }
    return conclude(connection, call);
}

static cpool_verdict start_validate(void *ctx, void *conn, cpool_call *call) {
    (void)ctx;
    struct connection *connection = enter("start_validate", conn, call);
    send_request(connection);
    connection->probing = true;
    return conclude(connection, call);
}

static void free_ctx(void *ctx) {
    (void)ctx;
    REQUIRE(!world.freed, "free_ctx is called twice");
    world.freed = true;
}

cpool_adapter server_adapter(enum adapter_kind kind) {
    cpool_adapter adapter = {.create = create,
                             .validate = validate,
                             .close = close_connection,
                             .reset = kind == PLAIN ? NULL : reset,
                             .detach = detach,
                             .free_ctx = free_ctx};
    if (kind == HOOKED) {
        adapter.on_release = on_release;
        adapter.on_acquire = on_acquire;
        adapter.start_validate = start_validate;
    }
    return adapter;
}
