#define _GNU_SOURCE
#include "fixture.h"
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

const driver *subject;
const dialect *says;
cpool_policy policy;
atomic_int events[CPOOL_EVENT_DROPPED + 1];
relay *wire;
cpool_call call;
cpool_adapter direct;

enum {
    MOST = 64
};
static target targets[MOST];
static cpool *pools[MOST];
static int target_count, pool_count;
static cpool_lease outside;
static const char *undo;
static bool failed;

void fail(const char *file, int line, const char *format, ...) {
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    failed = true;
    cr_assert_fail("%s:%d: %s", file, line, text);
    abort();
}

void require_text(const char *actual, const char *expected, bool whole, const char *file,
                  int line) {
    if (!actual || (whole ? strcmp(actual, expected) != 0 : !strstr(actual, expected)))
        fail(file, line, "got \"%s\", wanted \"%s\"", actual ? actual : "(failure)", expected);
}

void require_number(int64_t actual, int64_t expected, const char *what, const char *file,
                    int line) {
    if (actual != expected)
        fail(file, line, "%s is %lld, not %lld", what, (long long)actual, (long long)expected);
}

static void observe(void *ctx, const cpool_event *event) {
    (void)ctx;
    events[event->kind]++;
}

static void begin(const driver *self) {
    subject = self;
    says = self->says;
    policy = cpool_policy_default();
    policy.maximum_pool_size = 1;
    policy.connection_timeout_ms = policy.validation_timeout_ms = PATIENCE_MS;
    policy.observer = observe;
    signal(SIGPIPE, SIG_DFL);
}

static void end(void) {
    if (undo)
        ASK(outside.conn, "%s", undo);
    if (failed) /* leases may still be out */
        _exit(1);
    if (outside.conn)
        cpool_release(&outside);
    if (wire)
        relay_command(wire, RELAY_FORWARD);
    while (pool_count)
        if (cpool_destroy(pools[--pool_count], PATIENCE_MS))
            abort();
    if (direct.free_ctx)
        direct.free_ctx(direct.ctx);
    if (wire)
        relay_close(wire);
    /* So that LeakSanitizer sees whatever these still point to. */
    memset(pools, 0, sizeof pools);
    direct = (cpool_adapter){0};
    call = (cpool_call){0};
}

#define SUITE(name)                                                                                \
    static void begin_##name(void) {                                                               \
        begin(&(name));                                                                            \
    }                                                                                              \
    TestSuite(name, .init = begin_##name, .fini = end, .timeout = 60)
SUITE(postgres);
SUITE(postgres_tls);
SUITE(redis);
SUITE(redis_tls);
SUITE(mariadb);
SUITE(mariadb_tls);
SUITE(sqlite);
SUITE(tcp);
SUITE(tls);

static cpool_adapter adapter_to(target to) {
    CHECK(target_count < MOST);
    cpool_adapter adapter;
    cpool_error error = {0};
    targets[target_count] = to;
    adapter_for(subject, &targets[target_count++], &adapter, &error);
    CHECK_TEXT(error.message, "");
    return adapter;
}

cpool *keep(cpool *pool) {
    CHECK(pool && pool_count < MOST);
    return pools[pool_count++] = pool;
}

cpool *pool_for(target to) {
    cpool_adapter adapter = adapter_to(to);
    return keep(cpool_create(&adapter, &policy, NULL));
}

target through_relay(target to) {
    if (!wire)
        wire = relay_open(server_port(subject));
    to.port = relay_port(wire);
    return to;
}

cpool_lease borrow(cpool *pool) {
    cpool_lease lease;
    cpool_error error = {0};
    cpool_acquire(pool, &lease, &error);
    CHECK_TEXT(error.message, "");
    return lease;
}

void give_back(cpool_lease *lease, bool unchanged) {
    CHECK_NUMBER(unchanged ? cpool_release_unchanged(lease) : cpool_release(lease), CPOOL_OK);
}

void *outsider(void) {
    if (!outside.conn)
        outside = borrow(pool_for((target){0}));
    return outside.conn;
}

void install(void) {
    CHECK(run_lines(subject, outsider(), says->install));
}

void undo_later(const char *request) {
    outsider();
    undo = request;
}

const char *failure_of(cpool *pool) {
    static cpool_error error;
    cpool_lease lease;
    bool known;
    do {
        known = cpool_get_stats(pool).open_failures;
        CHECK_NUMBER(cpool_acquire_within(pool, 10, &lease, &error), CPOOL_CONNECT_FAILED);
    } while (!known);
    return error.message;
}

const char *refusal_of(target to) {
    static cpool_error error;
    cpool_adapter adapter;
    if (adapter_for(subject, &to, &adapter, &error) != CPOOL_INVALID)
        fail(__FILE__, __LINE__, "accepted %s", to.url ? to.url : to.host);
    if (strstr(error.message, MARKER))
        fail(__FILE__, __LINE__, "showed the password: %s", error.message);
    return error.message;
}

cpool_call *call_within(int64_t limit_ms) {
    call = (cpool_call){.deadline_ns = (now_ms() + 1 + limit_ms) * 1000000, .state = call.state};
    return &call;
}

void *open_directly(target to, int64_t limit_ms) {
    if (direct.free_ctx)
        direct.free_ctx(direct.ctx);
    direct = adapter_to(to);
    call.state = NULL;
    return direct.create(direct.ctx, call_within(limit_ms));
}

/* Bound, so that it is ours, but not listening. */
int refusing_port(void) {
    int port = 0;
    loopback_bind(1, &port);
    return port;
}

void await_input(int descriptor) {
    CHECK(poll(&(struct pollfd){descriptor, POLLIN, 0}, 1, PATIENCE_MS) == 1);
}

void await_hang_up(int descriptor) {
    CHECK(poll(&(struct pollfd){descriptor, POLLRDHUP, 0}, 1, PATIENCE_MS) == 1);
}
