#define _GNU_SOURCE
#include "cpool_tls.h"
#include "fixture.h"
#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

static void check_serves(cpool *pool, uint64_t created) {
    cpool_lease lease = borrow(pool);
    CHECK_TEXT(ASK(lease.conn, "mine"), "mine");
    give_back(&lease, false);
    CHECK_NUMBER(cpool_get_stats(pool).created, created);
}

Test(tcp, a_host_and_a_port_are_enough) {
    cpool_tcp_options options = {.host = "localhost", .port = server_port(subject)};
    cpool *pool = keep(cpool_tcp_create(&options, &policy, NULL));
    check_serves(pool, 1);
    cpool_lease lease = borrow(pool);
    CHECK(subject->send(lease.conn, "unread"));
    await_input(*(int *)lease.conn);
    give_back(&lease, false);
    check_serves(pool, 2);
}

/* Ends a loan whose last request the relay leaves unanswered, and checks the next. */
static void check_abandoned(cpool *pool, cpool_lease *lease) {
    give_back(lease, false);
    if (cpool_acquire_within(pool, 0, lease, NULL) != CPOOL_OK) {
        relay_command(wire, RELAY_FORWARD); /* a new connection may need it for its handshake */
        *lease = borrow(pool);
    }
    relay_command(wire, RELAY_FORWARD);
    CHECK_TEXT(ASK(lease->conn, "mine"), "mine");
    give_back(lease, false);
}

static void check_giving_up_after(cpool *pool, cpool_lease *lease, int wait_ms) {
    relay_command(wire, RELAY_HOLD_REPLIES);
    CHECK(subject->send(lease->conn, "theirs"));
    pause_ms(wait_ms);
    check_abandoned(pool, lease);
}

/* The kernel's times are coarse, so what it shows depends on these pauses. */
static void check_no_reply_strays(cpool *pool) {
    const struct {
        int exchanges, before_ms, after_ms;
    } loans[] = {{0}, {1, 25, 0}, {3, 0, 0}, {1, 0, 25}, {3, 0, 100}};
    for (size_t i = 0; i < sizeof loans / sizeof *loans; i++) {
        cpool_lease lease = borrow(pool);
        for (int done = 0; done < loans[i].exchanges; done++)
            CHECK_TEXT(ASK(lease.conn, "earlier"), "earlier");
        pause_ms(loans[i].before_ms);
        check_giving_up_after(pool, &lease, loans[i].after_ms);
        check_serves(pool, i + 2);
    }
}

static cpool *relayed_pool(void) {
    through_relay((target){0});
    cpool_tcp_options options = {.host = "127.0.0.1", .port = relay_port(wire)};
    return keep(cpool_tcp_create(&options, &policy, NULL));
}

Test(tcp, without_a_reset_a_reply_on_its_way_still_reaches_no_other_borrower) {
    check_no_reply_strays(relayed_pool());
}

Test(tcp, an_earlier_reply_in_many_segments_hides_no_later_request) {
    static char bytes[30000];
    cpool *pool = relayed_pool();
    cpool_lease lease = borrow(pool);
    for (int i = 0; i < 3; i++) {
        CHECK_NUMBER(send(*(int *)lease.conn, bytes, sizeof bytes, 0), sizeof bytes);
        CHECK_NUMBER(recv(*(int *)lease.conn, bytes, sizeof bytes, MSG_WAITALL), sizeof bytes);
    }
    check_giving_up_after(pool, &lease, 100);
}

/* After a slow reply, the peer's kernel acknowledges the next request at once. */
Test(tcp, an_earlier_reply_that_was_slow_hides_no_later_request) {
    cpool *pool = relayed_pool();
    cpool_lease lease = borrow(pool);
    char answer[16];
    relay_command(wire, RELAY_HOLD_REPLIES);
    CHECK(subject->send(lease.conn, "earlier"));
    pause_ms(100);
    relay_command(wire, RELAY_FORWARD);
    CHECK(subject->receive(lease.conn, answer, sizeof answer));
    check_giving_up_after(pool, &lease, 25);
}

Test(tcp, bytes_that_a_borrower_left_corked_do_not_join_the_next_request) {
    cpool *pool = relayed_pool();
    cpool_lease lease = borrow(pool);
    CHECK_NUMBER(send(*(int *)lease.conn, "theirs", 6, MSG_MORE), 6);
    check_abandoned(pool, &lease);
}

Test(tcp, a_finished_exchange_keeps_its_connection_however_long_the_loan) {
    cpool *pool = relayed_pool();
    cpool_lease lease = borrow(pool);
    CHECK_TEXT(ASK(lease.conn, "first"), "first");
    CHECK_TEXT(ASK(lease.conn, "second"), "second");
    pause_ms(100);
    give_back(&lease, false);
    check_serves(pool, 1);
}

Test(tcp, a_bad_host_or_port_is_refused) {
    const char *const *host =
        LIST("", "tcp://localhost", "localhost:80", ("u:" MARKER "@localhost"));
    for (; *host; host++)
        CHECK_CONTAINS(refusal_of((target){.host = *host}), "host must be");
    CHECK_CONTAINS(refusal_of((target){.port = 65536}), "port is 65536");
    pool_for((target){.host = "[::1]"});
}

static bool log_in(void *word, void *conn, cpool_call *open) {
    setsockopt(*(int *)conn, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){.tv_sec = 77},
               sizeof(struct timeval));
    const char *answer = ASK(conn, "%s", (const char *)word);
    open->permanent = answer && strcmp(answer, "welcome") != 0;
    snprintf(open->message, sizeof open->message, "%s", answer ? answer : "no answer");
    return answer && !open->permanent;
}

Test(tcp, setup_is_the_handshake_and_its_socket_settings_hold) {
    cpool_tcp_options options = {"127.0.0.1", server_port(subject), log_in, .ctx = "welcome"};
    cpool *pool = keep(cpool_tcp_create(&options, &policy, NULL));
    for (int i = 0; i < 2; i++) {
        cpool_lease lease = borrow(pool);
        int descriptor = *(int *)lease.conn;
        struct timeval reading, writing;
        getsockopt(descriptor, SOL_SOCKET, SO_RCVTIMEO, &reading, &(socklen_t){sizeof reading});
        getsockopt(descriptor, SOL_SOCKET, SO_SNDTIMEO, &writing, &(socklen_t){sizeof writing});
        CHECK(reading.tv_sec == 77 && !writing.tv_sec &&
              !(fcntl(descriptor, F_GETFL) & O_NONBLOCK));
        setsockopt(descriptor, SOL_SOCKET, SO_SNDTIMEO, &reading, sizeof reading);
        fcntl(descriptor, F_SETFL, O_NONBLOCK);
        give_back(&lease, false);
    }
    options.ctx = "go away";
    CHECK_CONTAINS(failure_of(keep(cpool_tcp_create(&options, &policy, NULL))), "go away");
}

static cpool *secure_pool(cpool_tls_options options) {
    options.port = server_port(subject);
    return keep(cpool_tls_create(&options, &policy, NULL));
}

Test(tls, the_certificate_and_its_name_are_verified_unless_told_otherwise) {
    const char *authority = environment("CPOOL_TLS_CA");
    CHECK_CONTAINS(failure_of(secure_pool((cpool_tls_options){.host = "localhost"})), "self");
    CHECK_CONTAINS(failure_of(secure_pool((cpool_tls_options){"localhost", .ca_file = authority,
                                                              .server_name = "other.test"})),
                   "name mismatch");
    CHECK(!open_directly((target){.host = "127.0.0.1"}, PATIENCE_MS) && call.permanent);
    CHECK_CONTAINS(call.message, "IP address mismatch");
    check_serves(secure_pool((cpool_tls_options){"127.0.0.1", .ca_file = authority,
                                                 .server_name = "localhost"}),
                 1);
    check_serves(secure_pool((cpool_tls_options){"127.0.0.1", .insecure_skip_verify = true}), 1);
}

Test(tls, a_context_of_the_users_is_shared_and_still_verifies) {
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    cpool_tls_options options = {"localhost", .context = context};
    CHECK_CONTAINS(failure_of(secure_pool(options)), "self");
    SSL_CTX_free(context);
    options.context = context = SSL_CTX_new(TLS_client_method());
    CHECK(SSL_CTX_load_verify_locations(context, environment("CPOOL_TLS_CA"), NULL));
    cpool *pool = secure_pool(options);
    SSL_CTX_free(context);
    check_serves(pool, 1);
}

Test(tls, files_are_checked_at_once) {
    char key[256];
    snprintf(key, sizeof key, "%s/tls/key.pem", environment("CPOOL_SERVERS"));
    const char *certificate = environment("CPOOL_TLS_CA");
    cpool_tls_options options = {"localhost", 1, .ca_file = "/missing.pem"};
    cpool_error error;
    CHECK(!cpool_tls_create(&options, NULL, &error) && error.status == CPOOL_INVALID);
    CHECK_CONTAINS(error.message, "\"/missing.pem\" for TLS: No such file");
    options.ca_file = options.certificate_file = certificate;
    CHECK(!cpool_tls_create(&options, NULL, &error)); /* that file holds no key */
    options.key_file = key;
    cpool_lease lease = borrow(secure_pool(options));
    CHECK(SSL_get_certificate(lease.conn));
    give_back(&lease, false);
}

static bool await_ticket(void *ctx, void *conn, cpool_call *open) {
    (void)ctx, (void)open;
    return poll(&(struct pollfd){SSL_get_fd(conn), POLLIN, 0}, 1, PATIENCE_MS) == 1;
}

Test(tls, a_session_ticket_is_not_mistaken_for_death) {
    cpool_tls_options options = {"localhost", server_port(subject), await_ticket,
                                 .insecure_skip_verify = true};
    check_serves(secure_pool(options), 1);
}

static cpool *relayed_secure_pool(int version, void (*on_step)(const SSL *, int, int)) {
    through_relay((target){0});
    cpool_tls_options options = {"127.0.0.1", relay_port(wire),
                                 .context = SSL_CTX_new(TLS_client_method()),
                                 .insecure_skip_verify = true};
    CHECK(SSL_CTX_set_max_proto_version(options.context, version));
    SSL_CTX_set_info_callback(options.context, on_step);
    cpool *pool = keep(cpool_tls_create(&options, &policy, NULL));
    SSL_CTX_free(options.context);
    return pool;
}

Test(tls, without_a_reset_a_reply_on_its_way_still_reaches_no_other_borrower) {
    check_no_reply_strays(relayed_secure_pool(TLS1_3_VERSION, NULL));
}

Test(tls, without_a_reset_no_reply_strays_in_version_1_2_either) {
    check_no_reply_strays(relayed_secure_pool(TLS1_2_VERSION, NULL));
}

static void delay_first_tickets(const SSL *ssl, int where, int value) {
    (void)where, (void)value;
    if (SSL_get_state(ssl) == TLS_ST_CR_FINISHED && relay_accepted(wire) == 1)
        relay_command(wire, RELAY_HOLD_REPLIES);
}

/* As on any slow network: the first request is out before the tickets are in. */
Test(tls, a_session_ticket_is_not_mistaken_for_a_reply) {
    cpool *pool = relayed_secure_pool(TLS1_3_VERSION, delay_first_tickets);
    cpool_lease lease = borrow(pool);
    relay_command(wire, RELAY_HOLD_BOTH);
    CHECK(subject->send(lease.conn, "theirs"));
    pause_ms(25);
    relay_command(wire, RELAY_HOLD_REQUESTS);
    await_input(SSL_get_fd(lease.conn));
    fcntl(SSL_get_fd(lease.conn), F_SETFL, O_NONBLOCK);
    CHECK(SSL_read(lease.conn, &(char){0}, 1) < 0);
    relay_command(wire, RELAY_HOLD_BOTH);
    check_abandoned(pool, &lease);
}

Test(tls, what_openssl_has_buffered_counts_as_unread) {
    cpool *pool = secure_pool((cpool_tls_options){"localhost", .insecure_skip_verify = true});
    cpool_lease lease = borrow(pool);
    char first;
    CHECK(subject->send(lease.conn, "unread") && SSL_read(lease.conn, &first, 1) == 1);
    give_back(&lease, true);
    check_serves(pool, 2);
}

Test(tls, a_borrowers_write_to_a_dead_peer_raises_no_sigpipe) {
    cpool_lease lease = borrow(pool_for(through_relay((target){0})));
    relay_command(wire, RELAY_ABORT);
    await_hang_up(SSL_get_fd(lease.conn));
    CHECK(send(SSL_get_fd(lease.conn), "", 1, MSG_NOSIGNAL) < 0);
    CHECK(!subject->send(lease.conn, "anyone?"));
    give_back(&lease, false);
}
