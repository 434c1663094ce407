#define _GNU_SOURCE
#include "mock.h"
#include "clock.h"

#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

static void forbid(bool happened, const char *fault) {
    if (happened) {
        fprintf(stderr, "mock adapter: %s\n", fault);
        abort();
    }
}

static void count_up(atomic_int *count, atomic_int *peak) {
    int now = ++*count, seen = *peak;
    while (seen < now && !atomic_compare_exchange_weak(peak, &seen, now))
        continue;
}

static bool spend(atomic_int *budget) {
    int left = *budget;
    while (left && left != MOCK_ALWAYS && !atomic_compare_exchange_weak(budget, &left, left - 1))
        continue;
    return left;
}

/* Returns whether the script lets this call succeed. */
static bool play(mock_hook *hook, cpool_call *call) {
    forbid(call->deadline_ns <= 0, "a blocking hook has no deadline");
    uint32_t openings = hook->openings;
    bool held = spend(&hook->hold);
    int64_t delay_ms = hook->delay_ms;
    hook->deadline = call->deadline_ns;
    count_up(&hook->running, &hook->peak);
    int index = hook->calls++;
    if (index < MOCK_REMEMBERED)
        hook->started_at[index] = clock_now();
    void (*during)(cpool_call *) = hook->during;
    if (during)
        during(call);
    while (held && hook->openings == openings)
        clock_wait(&hook->openings, openings, INT64_MAX);
    if (delay_ms)
        clock_sleep(delay_ms);
    hook->running--;
    return !spend(&hook->fail);
}

static void check_call(const mock *server, const cpool_call *call) {
    forbid(server->freed, "a hook ran after free_ctx");
    forbid(call->permanent || call->message[0] || call->rolled_back || call->idle_limit_ms,
           "a call's outputs did not start as zero");
}

static mock_conn *enter(const mock *server, mock_conn *conn, const cpool_call *call) {
    check_call(server, call);
    forbid(call->state != &conn->id, "a call lost its connection's state");
    forbid(conn->process != getpid(), "a hook ran on an inherited connection");
    forbid(conn->closed, "a hook ran on a closed connection");
    forbid(conn->lent, "a hook ran on a lent connection");
    forbid(atomic_exchange(&conn->in_hook, true), "two hooks ran at once on one connection");
    return conn;
}

static void *create(void *ctx, cpool_call *call) {
    mock *server = ctx;
    check_call(server, call);
    forbid(call->state, "create was given a state");
    count_up(&server->places, &server->peak_places);
    if (!play(&server->create, call)) {
        call->permanent = server->permanent;
        snprintf(call->message, sizeof call->message, "%s",
                 call->permanent ? MOCK_DENIED : MOCK_REFUSED);
        server->places--;
        return NULL;
    }
    mock_conn *conn = calloc(1, sizeof *conn);
    forbid(!conn, "out of memory");
    conn->id = ++server->created;
    conn->health = server->born;
    conn->opened_at = clock_now();
    conn->answers = -1;
    conn->process = getpid();
    conn->next = server->newest;
    while (!atomic_compare_exchange_weak(&server->newest, &conn->next, conn))
        continue;
    call->state = &conn->id;
    call->idle_limit_ms = server->idle_limit_ms;
    return conn;
}

static bool round_trip(mock_hook *hook, mock_conn *conn, cpool_call *call) {
    forbid(conn->awaiting, "validate or reset ran while an answer was pending");
    bool works = play(hook, call) && conn->health == MOCK_ALIVE;
    if (conn->health == MOCK_SILENT)
        clock_sleep_until(call->deadline_ns);
    if (!works)
        snprintf(call->message, sizeof call->message, "the mock did not answer");
    return works;
}

static void count_probe(mock_conn *conn) {
    conn->probes++;
    conn->probed_at = clock_now();
}

static bool validate(void *ctx, void *handle, cpool_call *call) {
    mock *server = ctx;
    mock_conn *conn = enter(server, handle, call);
    count_probe(conn);
    bool works = round_trip(&server->validate, conn, call);
    conn->in_hook = false;
    return works;
}

static void clean(mock_conn *conn, cpool_call *call) {
    conn->resets++;
    conn->dirty = false;
    call->rolled_back = atomic_exchange(&conn->in_transaction, false);
}

static bool reset(void *ctx, void *handle, cpool_call *call) {
    mock *server = ctx;
    mock_conn *conn = enter(server, handle, call);
    bool works = round_trip(&server->reset, conn, call);
    if (works)
        clean(conn, call);
    conn->in_hook = false;
    return works;
}

static void retire(mock *server, mock_conn *conn) {
    if (conn->answers >= 0)
        close(conn->answers);
    conn->closed_at = clock_now();
    conn->closed = true;
    conn->in_hook = false;
    server->places--;
}

static void close_conn(void *ctx, void *handle, cpool_call *call) {
    mock *server = ctx;
    mock_conn *conn = enter(server, handle, call);
    play(&server->close, call);
    retire(server, conn);
}

static void detach(void *ctx, void *handle, cpool_call *call) {
    mock *server = ctx;
    retire(server, enter(server, handle, call));
    server->detached++;
}

static void forget(void *ctx, void *handle, cpool_call *call) {
    mock *server = ctx;
    mock_conn *conn = handle;
    forbid(call->state != &conn->id, "forget lost its connection's state");
    forbid(conn->process == getpid(), "forget ran in the parent");
    forbid(atomic_exchange(&conn->forgotten, true), "forget ran twice");
    server->forgotten++;
}

static void free_ctx(void *ctx) {
    mock *server = ctx;
    forbid(server->freed++, "free_ctx ran twice");
}

void mock_answer(mock_conn *conn) {
    forbid(eventfd_write(conn->answers, 1), "no request awaits an answer");
}

static cpool_verdict send_request(const mock *server, mock_conn *conn, cpool_call *call) {
    forbid(atomic_exchange(&conn->awaiting, true), "a request was sent before the last answer");
    if (conn->answers < 0)
        conn->answers = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (!server->answers_held && conn->health != MOCK_SILENT)
        mock_answer(conn);
    call->descriptor = conn->answers;
    return CPOOL_PENDING;
}

static mock_conn *enter_nonblocking(const mock *server, mock_conn *conn, const cpool_call *call) {
    forbid(call->deadline_ns, "a non-blocking hook has a deadline");
    return enter(server, conn, call);
}

static cpool_verdict leave(mock_conn *conn, cpool_verdict verdict) {
    conn->in_hook = false;
    return verdict;
}

static cpool_verdict on_release(void *ctx, void *handle, cpool_call *call) {
    mock *server = ctx;
    mock_conn *conn = enter_nonblocking(server, handle, call);
    server->on_releases++;
    if (conn->health == MOCK_HUNG_UP)
        return leave(conn, CPOOL_BROKEN);
    if (call->unchanged && !conn->in_transaction)
        return leave(conn, CPOOL_READY);
    if (server->resets_block)
        return leave(conn, CPOOL_NEEDS_RESET);
    clean(conn, call);
    return leave(conn, send_request(server, conn, call));
}

static cpool_verdict on_acquire(void *ctx, void *handle, cpool_call *call) {
    mock *server = ctx;
    mock_conn *conn = enter_nonblocking(server, handle, call);
    server->on_acquires++;
    if (conn->health == MOCK_HUNG_UP)
        return leave(conn, CPOOL_BROKEN);
    if (!conn->awaiting)
        return leave(conn, CPOOL_READY);
    eventfd_t answer;
    if (eventfd_read(conn->answers, &answer)) {
        call->descriptor = conn->answers;
        return leave(conn, CPOOL_PENDING);
    }
    conn->awaiting = false;
    return leave(conn, conn->health == MOCK_DEAD ? CPOOL_BROKEN : CPOOL_READY);
}

static cpool_verdict start_validate(void *ctx, void *handle, cpool_call *call) {
    mock_conn *conn = enter_nonblocking(ctx, handle, call);
    count_probe(conn);
    return leave(conn, conn->health == MOCK_HUNG_UP ? CPOOL_BROKEN : send_request(ctx, conn, call));
}

cpool_adapter mock_adapter(mock *server, mock_kind kind) {
    cpool_adapter adapter = {.ctx = server,
                             .create = create,
                             .validate = validate,
                             .close = close_conn,
                             .detach = detach,
                             .forget = forget,
                             .free_ctx = free_ctx};
    if (kind != MOCK_PLAIN)
        adapter.reset = reset;
    if (kind == MOCK_NONBLOCKING) {
        adapter.on_release = on_release;
        adapter.on_acquire = on_acquire;
        adapter.start_validate = start_validate;
    }
    return adapter;
}

void mock_free(mock *server) {
    for (mock_conn *conn = atomic_exchange(&server->newest, NULL), *next; conn; conn = next) {
        next = conn->next;
        forbid(!conn->closed && conn->process == getpid(), "a connection was never closed");
        free(conn);
    }
}

void mock_open_gate(mock_hook *hook) {
    hook->hold = 0;
    hook->openings++;
    clock_wake(&hook->openings, INT_MAX);
}

mock_conn *mock_find(mock *server, int id) {
    mock_conn *conn = server->newest;
    while (conn && conn->id != id)
        conn = conn->next;
    return conn;
}

void mock_afflict(mock *server, mock_health health) {
    for (mock_conn *conn = server->newest; conn; conn = conn->next)
        conn->health = health;
}

mock_conn *mock_borrow(const cpool_lease *lease) {
    mock_conn *conn = lease->conn;
    forbid(atomic_exchange(&conn->lent, true), "a connection has two borrowers");
    forbid(conn->closed, "a closed connection was lent");
    forbid(conn->process != getpid(), "an inherited connection was lent");
    forbid(conn->in_hook || conn->awaiting, "a connection was lent in mid-request");
    forbid(conn->dirty || conn->in_transaction, "a borrower inherited another's state");
    conn->loans++;
    return conn;
}

void mock_return(const cpool_lease *lease) {
    mock_conn *conn = lease->conn;
    forbid(!atomic_exchange(&conn->lent, false), "a loan ended twice");
}
