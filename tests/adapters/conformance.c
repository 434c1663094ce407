/* What every adapter promises, tried on each one that the promise can reach. */
#define _GNU_SOURCE
#include "fixture.h"
#include <dlfcn.h>
#include <fcntl.h>
#include <netdb.h>
#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

/* clang-format off */
#define ON(suite, name) Test(suite, name) { name(); }
#ifdef CPOOL_REDIS_TLS
#define ON_REDIS_TLS(name) ON(redis_tls, name)
#else
#define ON_REDIS_TLS(name)
#endif
#define SERVERS(name) ON(postgres, name) ON(redis, name) ON(mariadb, name)
#define DATABASES(name) SERVERS(name) ON(sqlite, name)
#define NETWORKS(name) SERVERS(name) ON(postgres_tls, name) ON_REDIS_TLS(name) ON(mariadb_tls, name) ON(tcp, name) ON(tls, name)
#define EVERYTHING(name) NETWORKS(name) ON(sqlite, name)
#define FOR(group, name) static void name(void); group(name) static void name(void)
/* clang-format on */

static void check_echo(void *conn, long value) {
    CHECK_NUMBER(number(ASK(conn, says->echo, value)), value);
}

static void borrow_and_echo(cpool *pool, long value) {
    cpool_lease lease = borrow(pool);
    check_echo(lease.conn, value);
    give_back(&lease, false);
}

/* Leaves `count` connections idle and just used. */
static cpool *filled(target to, int count, int *descriptors) {
    cpool_lease leases[20];
    policy.maximum_pool_size = count;
    cpool *pool = pool_for(to);
    for (int i = 0; i < count; i++) {
        leases[i] = borrow(pool);
        check_echo(leases[i].conn, i);
        descriptors[i] = subject->descriptor(leases[i].conn);
    }
    for (int i = 0; i < count; i++)
        give_back(&leases[i], true);
    return pool;
}

/* ---- Loans ---- */

FOR(EVERYTHING, one_connection_serves_probed_and_reset_loans) {
    policy.alive_bypass_window_ms = 0;
    cpool *pool = pool_for((target){0});
    for (long i = 0; i < 20; i++) {
        cpool_lease lease = borrow(pool);
        check_echo(lease.conn, i);
        give_back(&lease, i % 2);
    }
    CHECK_NUMBER(cpool_get_stats(pool).created, 1);
    CHECK_NUMBER(cpool_get_stats(pool).rollbacks, 0);
}

FOR(EVERYTHING, a_detached_connection_outlives_its_pool) {
    target to = {0};
    cpool_adapter adapter;
    CHECK(!adapter_for(subject, &to, &adapter, NULL));
    cpool *pool = cpool_create(&adapter, &policy, NULL);
    cpool_lease lease = borrow(pool);
    void *conn = cpool_detach(&lease);
    CHECK(!cpool_destroy(pool, PATIENCE_MS));
    check_echo(conn, 4);
    subject->close(conn);
}

static void send_and_release(cpool *pool, bool unchanged, bool held) {
    char request[64];
    cpool_lease lease = borrow(pool);
    check_echo(lease.conn, 0);
    snprintf(request, sizeof request, says->echo, 111L);
    relay_command(wire, held ? RELAY_HOLD_REPLIES : RELAY_FORWARD);
    CHECK(subject->send(lease.conn, request));
    if (!held)
        await_input(subject->descriptor(lease.conn));
    give_back(&lease, unchanged);
}

FOR(NETWORKS, a_reply_on_its_way_never_reaches_the_next_borrower) {
    cpool *pool = pool_for(through_relay((target){0}));
    send_and_release(pool, false, true);
    cpool_lease lease;
    if (!cpool_acquire_within(pool, 30, &lease, NULL))
        fail(__FILE__, __LINE__, "lent while the reply was held");
    relay_command(wire, RELAY_FORWARD);
    borrow_and_echo(pool, 222);
}

FOR(NETWORKS, an_unread_reply_is_caught_even_when_released_unchanged) {
    cpool *pool = pool_for(through_relay((target){0}));
    send_and_release(pool, true, false);
    borrow_and_echo(pool, 222);
}

/* ---- Sessions ---- */

FOR(DATABASES, an_open_transaction_is_rolled_back_and_reported) {
    install();
    cpool *pool = pool_for((target){0});
    /* hiredis cannot see a MULTI. */
    int rounds = subject == &redis ? 1 : 2;
    for (long round = 0; round < rounds; round++) {
        cpool_lease lease = borrow(pool);
        CHECK(ASK(lease.conn, "%s", says->begin) && ASK(lease.conn, says->put, 10 + round));
        give_back(&lease, round);
        lease = borrow(pool);
        CHECK(ASK(lease.conn, says->put, 20 + round));
        CHECK_TEXT(ASK(outsider(), says->has, 10 + round), "0");
        CHECK_TEXT(ASK(outsider(), says->has, 20 + round), "1");
        give_back(&lease, false);
    }
    EVENTUALLY(events[CPOOL_EVENT_ROLLBACK] == rounds);
    CHECK_NUMBER(cpool_get_stats(pool).rollbacks, rounds);
    CHECK_NUMBER(cpool_get_stats(pool).created, 1);
}

static const char *seen(void *conn, const char *request) {
    const char *answer = ASK(conn, "%s", request);
    return answer ? answer : "(refused)";
}

/* Each change on its own, so that one which forces a deeper reset hides no other. */
static void check_isolation(target to) {
    install();
    CHECK(ASK(outsider(), says->put, 1L));
    cpool *pool = pool_for(to);
    for (int i = 0; says->soil[i]; i++) {
        char first[512];
        cpool_lease lease = borrow(pool);
        snprintf(first, sizeof first, "%s", seen(lease.conn, says->observe[i]));
        if (!ASK(lease.conn, "%s", says->soil[i]) ||
            !strcmp(first, seen(lease.conn, says->observe[i])))
            fail(__FILE__, __LINE__, "no effect: %s", says->soil[i]);
        give_back(&lease, false);
        lease = borrow(pool);
        CHECK_TEXT(seen(lease.conn, says->observe[i]), first);
        give_back(&lease, true);
    }
    if (subject != &sqlite)
        CHECK_NUMBER(cpool_get_stats(pool).created, 1);
}

FOR(DATABASES, no_borrower_sees_anothers_session_state) {
    check_isolation((target){0});
}

static const char *mark_request(void) {
    static char request[64];
    snprintf(request, sizeof request, says->set_mark, 42L);
    return request;
}

FOR(DATABASES, setup_does_not_weaken_the_reset) {
    check_isolation((target){.setup_text = mark_request()});
}

FOR(DATABASES, setup_holds_for_every_borrower) {
    target ways[] = {{.setup_text = mark_request()}, {.setup_request = mark_request()}};
    for (int way = 0; way < 2; way++) {
        cpool *pool = pool_for(ways[way]);
        for (long i = 0; i < 3; i++) {
            cpool_lease lease = borrow(pool);
            CHECK_TEXT(ASK(lease.conn, "%s", says->get_mark), "42");
            CHECK(ASK(lease.conn, says->set_mark, i));
            give_back(&lease, false);
        }
    }
}

FOR(DATABASES, a_failed_setup_is_a_failed_open) {
    CHECK_CONTAINS(failure_of(pool_for((target){.setup_text = "nonsense"})), "nonsense");
    CHECK_CONTAINS(failure_of(pool_for((target){.setup_request = "nonsense"})),
                   "the setup callback failed: refused nonsense");
}

FOR(SERVERS, a_session_killed_in_a_transaction_gives_one_error_and_commits_nothing) {
    signal(SIGPIPE, SIG_IGN); /* the borrower's own writes */
    install();
    cpool *pool = pool_for((target){0});
    cpool_lease lease = borrow(pool);
    long session = number(ASK(lease.conn, "%s", says->identity));
    CHECK(ASK(lease.conn, "%s", says->begin) && ASK(lease.conn, says->put, 1L));
    CHECK(ASK(outsider(), says->kill, session));
    await_hang_up(subject->descriptor(lease.conn));
    CHECK(!ASK(lease.conn, says->put, 2L));
    give_back(&lease, false);
    lease = borrow(pool);
    CHECK_TEXT(ASK(lease.conn, says->has, 1L), "0");
    CHECK_TEXT(ASK(lease.conn, says->has, 2L), "0");
    give_back(&lease, false);
}

/* ---- Dead and silent peers ---- */

static void check_all_serve(cpool *pool, const int *descriptors) {
    cpool_lease leases[10];
    for (int i = 0; i < 10; i++)
        await_hang_up(descriptors[i]);
    for (int i = 0; i < 10; i++) {
        leases[i] = borrow(pool);
        check_echo(leases[i].conn, i);
    }
    for (int i = 0; i < 10; i++)
        give_back(&leases[i], false);
    CHECK_NUMBER(cpool_get_stats(pool).created, 20);
}

FOR(NETWORKS, no_request_fails_after_a_restart_even_with_probes_off) {
    int descriptors[10];
    policy.alive_bypass_window_ms = CPOOL_FOREVER;
    cpool *pool = filled((target){0}, 10, descriptors);
    server_control("restart", subject->server);
    check_all_serve(pool, descriptors);
}

FOR(NETWORKS, a_hang_up_behind_an_answered_reset_is_noticed) {
    policy.alive_bypass_window_ms = CPOOL_FOREVER;
    cpool *pool = pool_for(through_relay((target){0}));
    cpool_lease lease = borrow(pool);
    int descriptor = dup(subject->descriptor(lease.conn));
    give_back(&lease, false);
    /* The answer now waits in the socket, unless the pool has taken it. */
    poll(&(struct pollfd){descriptor, POLLIN, 0}, 1, 50);
    relay_command(wire, RELAY_HANG_UP);
    await_hang_up(descriptor);
    borrow_and_echo(pool, 5);
}

FOR(NETWORKS, a_pool_of_silent_connections_serves_without_a_timeout_for_each) {
    int descriptors[20];
    cpool *pool = filled(through_relay((target){0}), 20, descriptors);
    policy.alive_bypass_window_ms = 1;
    policy.validation_timeout_ms = 250;
    CHECK(!cpool_set_policy(pool, &policy, NULL));
    relay_command(wire, RELAY_SWALLOW_OPEN);
    pause_ms(20); /* past the window */
    int64_t start = now_ms();
    borrow_and_echo(pool, 6);
    CHECK(now_ms() - start < 15 * policy.validation_timeout_ms);
}

/* Drivers count in whole seconds; these limits would be missed by that much. */
static void check_gave_up_on_time(bool succeeded) {
    int64_t late = now_ms() - call.deadline_ns / 1000000;
    CHECK(!succeeded && *call.message && !call.permanent);
    CHECK(late >= 0 && late < 900);
}

FOR(NETWORKS, blocking_hooks_keep_their_deadline_against_a_silent_peer) {
    for (int hook = 0; hook < 2; hook++) {
        void *conn = open_directly(through_relay((target){0}), PATIENCE_MS);
        CHECK(conn);
        relay_command(wire, RELAY_SWALLOW_OPEN);
        check_gave_up_on_time(
            (hook ? direct.reset : direct.validate)(direct.ctx, conn, call_within(30)));
        direct.close(direct.ctx, conn, call_within(30));
    }
    relay_command(wire, RELAY_SWALLOW_ALL);
    CHECK(!open_directly(through_relay((target){0}), 60));
    CHECK(!call.permanent && now_ms() - call.deadline_ns / 1000000 < 900);
}

FOR(NETWORKS, no_hook_raises_sigpipe) {
    void *conn = open_directly(through_relay((target){0}), PATIENCE_MS);
    CHECK(conn);
    struct sigaction handling;
    sigaction(SIGPIPE, NULL, &handling);
    CHECK(handling.sa_handler == SIG_DFL);
    relay_command(wire, RELAY_ABORT);
    await_hang_up(subject->descriptor(conn));
    /* The first write only collects the reset; it is the second that would raise the signal. */
    CHECK(send(subject->descriptor(conn), "", 1, MSG_NOSIGNAL) < 0);
    cpool_call hook = {.state = call.state};
    direct.on_release(direct.ctx, conn, &hook);
    CHECK_NUMBER(direct.on_acquire(direct.ctx, conn, &hook), CPOOL_BROKEN);
    /* The pool's threads block all signals. */
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    direct.close(direct.ctx, conn, call_within(100));
}

FOR(NETWORKS, a_refused_port_is_transient_and_named) {
    CHECK(!open_directly((target){.port = refusing_port(), .password = MARKER}, PATIENCE_MS));
    CHECK(!call.permanent && !strstr(call.message, MARKER));
    CHECK_CONTAINS(call.message, subject->says == mariadb.says ? "Can't connect" : "refused");
}

/* Gives the name "twice.test" the addresses 127.0.0.2 and 127.0.0.1, for the drivers too. */
int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints,
                struct addrinfo **found) {
    __typeof__(&getaddrinfo) real = dlsym(RTLD_NEXT, "getaddrinfo");
    if (!name || strcmp(name, "twice.test") != 0)
        return real(name, service, hints, found);
    int failure = real("127.0.0.2", service, hints, found);
    return failure ? failure : real("127.0.0.1", service, hints, &(*found)->ai_next);
}

#define PLAIN_NETWORKS(name) SERVERS(name) ON(tcp, name)
FOR(PLAIN_NETWORKS, a_silent_first_address_does_not_hide_the_second) {
    target to = through_relay((target){.host = "twice.test"});
    /* With its queue full, a listener ignores further dials. */
    CHECK(!listen(loopback_bind(2, &to.port), 0));
    while (poll(&(struct pollfd){loopback_connect(2, to.port, SOCK_NONBLOCK), POLLOUT, 0}, 1, 50))
        continue;
    void *conn = NULL;
    for (int64_t limit = 300; !conn && limit < PATIENCE_MS; limit *= 4)
        conn = open_directly(to, limit);
    CHECK(conn);
    check_echo(conn, 7);
    direct.close(direct.ctx, conn, call_within(100));
}

/* ---- The process ---- */

FOR(NETWORKS, a_forked_child_gets_its_own_connection_and_spares_the_parents) {
    int descriptor;
    cpool *pool = filled(through_relay((target){0}), 1, &descriptor);
    CHECK(fcntl(descriptor, F_GETFD) & FD_CLOEXEC);
    pid_t child = fork();
    if (!child) {
        cpool_lease lease;
        _exit(fcntl(descriptor, F_GETFD) != -1 || cpool_acquire(pool, &lease, NULL) ||
              number(ASK(lease.conn, says->echo, 8L)) != 8 || cpool_release(&lease) ||
              cpool_destroy(pool, PATIENCE_MS));
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child);
    CHECK_NUMBER(status, 0);
    borrow_and_echo(pool, 9);
    CHECK_NUMBER(relay_accepted(wire), 2);
}

/* ---- Logging in ---- */

FOR(SERVERS, a_wrong_password_or_database_fails_at_once_with_the_servers_words) {
    const char *words = subject == &postgres ? "password authentication failed"
                        : subject == &redis  ? "WRONGPASS"
                                             : "Access denied";
    cpool_lease lease;
    cpool_error error;
    CHECK_NUMBER(
        cpool_acquire_within(pool_for((target){.password = MARKER}), CPOOL_FOREVER, &lease, &error),
        CPOOL_CONNECT_FAILED);
    CHECK_CONTAINS(error.message, words);
    CHECK(!strstr(error.message, MARKER) && !strchr(error.message, '\n'));
    CHECK(!open_directly((target){.database = says->unknown_database}, PATIENCE_MS));
    CHECK(call.permanent);
}

static void add_guest(const char *password) {
    CHECK(run_lines(subject, outsider(), says->add_user) &&
          ASK(outsider(), says->set_password, password));
}

FOR(SERVERS, a_full_server_is_transient) {
    add_guest("plain");
    target to = {.user = "guest", .password = "plain"};
    cpool_lease only = borrow(pool_for(to));
    undo_later(says->uncrowd);
    CHECK(ASK(outsider(), "%s", says->crowd));
    CHECK(!open_directly(to, PATIENCE_MS));
    CHECK(!call.permanent);
    give_back(&only, false);
}

FOR(SERVERS, a_password_may_be_percent_encoded) {
    add_guest("p@/:?#&+=$w");
    borrow_and_echo(pool_for((target){.user = "guest", .password = "p%40%2F%3A%3F%23&+=$w"}), 1);
}

static _Atomic(const char *) current_password;

static bool fetch_credentials(void *ctx, cpool_credentials *credentials, cpool_call *open) {
    (void)ctx;
    const char *password = current_password;
    snprintf(credentials->user, sizeof credentials->user, "guest");
    if (password)
        snprintf(credentials->password, sizeof credentials->password, "%s", password);
    else
        snprintf(open->message, sizeof open->message, "the vault is sealed");
    return password;
}

FOR(SERVERS, rotated_credentials_are_used_for_new_connections) {
    cpool *pool = pool_for((target){.password = "stale", .credentials = fetch_credentials});
    CHECK_CONTAINS(failure_of(pool), "the vault is sealed");
    for (long round = 0; round < 2; round++) {
        add_guest(round ? "second" : "first");
        current_password = round ? "second" : "first";
        borrow_and_echo(pool, round);
        cpool_refresh(pool);
    }
    CHECK_NUMBER(cpool_get_stats(pool).created, 2);
}

FOR(SERVERS, a_malformed_url_is_refused_without_showing_the_password) {
    static const char *const tails[] = {"://u:" MARKER "@127.0.0.1:99999/1",
                                        "://u:" MARKER "@127.0.0.1:port/1",
                                        "://u:" MARKER "@[::1/1",
                                        "://u:" MARKER "%zz@127.0.0.1/1",
                                        "://u:" MARKER "%00@127.0.0.1/1",
                                        "://u:a@" MARKER "@127.0.0.1/1",
                                        "://u:12/" MARKER "@127.0.0.1/1",
                                        "://u:" MARKER "/a@127.0.0.1/1",
                                        "://u:" MARKER "@127.0.0.1/1?x=y",
                                        "://u:" MARKER,
                                        "x://u:" MARKER "@127.0.0.1/1",
                                        ":u:" MARKER "@127.0.0.1"};
    for (size_t i = 0; i < sizeof tails / sizeof *tails; i++) {
        char url[128];
        snprintf(url, sizeof url, "%s%s", subject->name, tails[i]);
        CHECK_CONTAINS(refusal_of((target){.url = url}), "url ");
    }
}

FOR(SERVERS, a_url_from_a_file_and_an_ipv6_literal_are_ordinary) {
    char url[256];
    snprintf(url, sizeof url, "\xEF\xBB\xBF %s://%s:%s@127.0.0.1:%d/\r\n", subject->name,
             subject == &redis ? "" : "cpool", environment("CPOOL_SERVER_PASSWORD"),
             server_port(subject));
    borrow_and_echo(pool_for((target){.url = url}), 1);
    /* Never opened: the default port is not ours. */
    snprintf(url, sizeof url, "%s://[::1]/", subject->name);
    pool_for((target){.url = url});
}

/* ---- The server's settings ---- */

FOR(SERVERS, the_servers_idle_limit_brings_the_keepalive_down) {
    undo_later(says->unlimit_idle);
    CHECK(ASK(outsider(), "%s", says->limit_idle));
    cpool *pool = pool_for((target){0});
    cpool_lease lease = borrow(pool);
    give_back(&lease, true);
    EVENTUALLY(events[CPOOL_EVENT_ADJUSTED]);
    CHECK_NUMBER(cpool_get_policy(pool).keepalive_time_ms, 50000);
}

static bool stays_in_service(cpool *pool, bool unchanged) {
    cpool_lease lease;
    if (cpool_acquire_within(pool, 100, &lease, NULL))
        return !cpool_get_stats(pool).open_failures;
    give_back(&lease, unchanged);
    return true;
}

FOR(SERVERS, a_demoted_primary_is_dead_to_a_pool_that_requires_writes) {
    undo_later(says->promote);
    policy.alive_bypass_window_ms = CPOOL_FOREVER;
    cpool *busy = pool_for((target){.require_writable = true});
    policy.alive_bypass_window_ms = 0;
    cpool *probed = pool_for((target){.require_writable = true}), *tolerant = pool_for((target){0});
    cpool *all[] = {busy, probed, tolerant};
    for (int i = 0; i < 3; i++)
        borrow_and_echo(all[i], i);
    CHECK(ASK(outsider(), says->demote, (long)refusing_port()));
    EVENTUALLY(!stays_in_service(busy, false));
    EVENTUALLY(!stays_in_service(probed, true));
    CHECK_CONTAINS(failure_of(busy), "read-only");
    borrow_and_echo(tolerant, 3);
    CHECK(ASK(outsider(), "%s", says->promote));
    borrow_and_echo(busy, 4);
}
