#define _GNU_SOURCE
#include "cpool_mariadb.h"
#include "fixture.h"
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

static void check_next_borrower(cpool *pool, const char *request, const char *answer,
                                uint64_t created) {
    cpool_lease lease = borrow(pool);
    CHECK_TEXT(ASK(lease.conn, "%s", request), answer);
    give_back(&lease, false);
    CHECK_NUMBER(cpool_get_stats(pool).created, created);
}

static void on_sigpipe(int number) {
    (void)number;
}

Test(mariadb, the_programs_sigpipe_handler_survives_the_drivers_start) {
    signal(SIGPIPE, on_sigpipe);
    check_next_borrower(pool_for((target){0}), "SELECT 1", "1", 1);
    CHECK(signal(SIGPIPE, SIG_DFL) == on_sigpipe);
}

Test(mariadb, client_and_server_agree_on_the_character_set_after_a_reset) {
    cpool *pool = pool_for((target){0});
    cpool_lease lease = borrow(pool);
    CHECK(!mysql_set_character_set(lease.conn, "gbk"));
    give_back(&lease, false);
    lease = borrow(pool);
    CHECK_TEXT(mysql_character_set_name(lease.conn), "utf8mb4");
    CHECK_TEXT(ASK(lease.conn, "SELECT @@character_set_client"), "utf8mb4");
    give_back(&lease, false);
}

Test(mariadb, a_default_role_comes_back) {
    install();
    /* Only MySQL runs what is in these comments. */
    CHECK(ASK(outsider(), "SET DEFAULT ROLE clerk /*!80000 TO cpool*/"));
    undo_later("SET DEFAULT ROLE NONE /*!80000 TO cpool*/");
    cpool *pool = pool_for((target){0});
    cpool_lease lease = borrow(pool);
    CHECK(ASK(lease.conn, "SET ROLE NONE"));
    give_back(&lease, false);
    check_next_borrower(pool, "SELECT CURRENT_ROLE()",
                        mariadb_connection(outsider()) ? "clerk" : "`clerk`@`%`", 1);
}

Test(mariadb, a_database_that_cannot_be_left_costs_the_connection_unless_setup_chose_it) {
    cpool *pool = pool_for((target){.database = ""});
    check_next_borrower(pool, "USE mysql", "", 1);
    check_next_borrower(pool, "SELECT DATABASE()", "", 2);
    pool = pool_for((target){.database = "", .setup_text = "USE cpool"});
    for (int i = 0; i < 2; i++)
        check_next_borrower(pool, "SELECT DATABASE()", "cpool", 1);
}

Test(mariadb, unread_results_and_queries_in_flight_are_caught_even_when_released_unchanged) {
    cpool *pool = pool_for((target){0});
    CHECK(ASK(outsider(), "CREATE PROCEDURE IF NOT EXISTS two() BEGIN SELECT 1; SELECT 2; END"));
    const char *const *mess = LIST("SELECT 1", "CALL two()");
    for (int i = 0; i < 3; i++) {
        cpool_lease lease = borrow(pool);
        CHECK(i == 0   ? !mysql_query(lease.conn, mess[0])
              : i == 1 ? ASK(lease.conn, "%s", mess[1]) != NULL
                       : subject->send(lease.conn, "DO SLEEP(0.05)"));
        give_back(&lease, true);
        check_next_borrower(pool, "SELECT 'mine'", "mine", 2 + i);
    }
}

Test(mariadb, without_autocommit_a_failed_statement_leaves_no_transaction) {
    install();
    CHECK(ASK(outsider(), says->put, 1L));
    cpool *pool = pool_for((target){.setup_text = "SET autocommit=0"});
    cpool_lease lease = borrow(pool);
    CHECK(!ASK(lease.conn, says->put, 1L));
    give_back(&lease, true);
    lease = borrow(pool);
    CHECK_TEXT(ASK(lease.conn, "SELECT @@autocommit /*M! +@@in_transaction*/"), "0");
    /* MySQL has no such variable, but refuses this inside a transaction. */
    CHECK(ASK(lease.conn, "SET TRANSACTION READ WRITE"));
    give_back(&lease, false);
    CHECK_NUMBER(cpool_get_stats(pool).created, 1);
}

Test(mariadb, setup_sql_may_have_several_statements_and_borrowers_may_not) {
    cpool *pool = pool_for((target){.setup_text = "SET @a=1; SELECT 5; SET @b=2;\n"});
    for (int i = 0; i < 2; i++) {
        cpool_lease lease = borrow(pool);
        CHECK_TEXT(ASK(lease.conn, "SELECT @a+@b"), "3");
        CHECK(!ASK(lease.conn, "SELECT 1; SELECT 2"));
        give_back(&lease, false);
    }
    CHECK_CONTAINS(failure_of(pool_for((target){.setup_text = "DO 1; nonsense"})), "nonsense");
}

static MYSQL_STMT *kept;
static atomic_int setups, teardowns;

static bool prepare(void *ctx, MYSQL *conn, cpool_call *open) {
    (void)ctx, (void)open;
    setups++;
    return (kept = mysql_stmt_init(conn)) && !mysql_stmt_prepare(kept, "DO 42", 5);
}

static void close_statement(void *ctx, MYSQL *conn) {
    (void)ctx, (void)conn;
    mysql_stmt_close(kept);
    kept = NULL;
    teardowns++;
}

Test(mariadb, a_statement_from_setup_serves_every_borrower_and_survives_unchanged_loans) {
    cpool_mariadb_options options = {environment("CPOOL_MARIADB_URL"), .setup = prepare,
                                     .teardown = close_statement};
    cpool *pool = keep(cpool_mariadb_create(&options, &policy, NULL));
    for (int i = 0; i < 4; i++) {
        cpool_lease lease = borrow(pool);
        CHECK(!mysql_stmt_execute(kept));
        MYSQL_STMT *own = mysql_stmt_init(lease.conn);
        CHECK(!mysql_stmt_prepare(own, "DO 1", 4) && !mysql_stmt_close(own));
        give_back(&lease, i != 1);
    }
    cpool_shutdown(pool);
    EVENTUALLY(teardowns == 2);
    CHECK_NUMBER(setups, 2);
}

static bool limit_reads(void *ctx, MYSQL *conn, cpool_call *open) {
    (void)ctx, (void)open;
    return !mysql_options(conn, MYSQL_OPT_READ_TIMEOUT, &(unsigned){77});
}

Test(mariadb, sockets_mysql_urls_and_the_configure_callback_work) {
    char url[256];
    snprintf(url, sizeof url, "mysql://cpool:%s@localhost/cpool?socket=%s&charset=latin1",
             environment("CPOOL_SERVER_PASSWORD"), environment("CPOOL_MARIADB_SOCKET"));
    cpool_mariadb_options options = {url, .configure = limit_reads};
    cpool *pool = keep(cpool_mariadb_create(&options, &policy, NULL));
    check_next_borrower(pool, "SELECT @@character_set_client", "latin1", 1);
    cpool_lease lease = borrow(pool);
    unsigned seconds = 0;
    mysql_get_option(lease.conn, MYSQL_OPT_READ_TIMEOUT, &seconds);
    CHECK_NUMBER(seconds, 77);
    give_back(&lease, false);
    CHECK_CONTAINS(refusal_of((target){.url = "mysql://far/?socket=/a"}), "both");
    CHECK_CONTAINS(refusal_of((target){.url = "mysql://far/?ssl-mode=yes"}), "ssl-mode");
}

Test(mariadb, required_tls_never_falls_back_to_plain_text) {
    setenv("CPOOL_MARIADB_OPTIONS",
           mariadb_connection(outsider()) ? "--skip-ssl" : "--tls-version=", 1);
    server_control("restart", "mariadb");
    void *conn = open_directly((target){.database = "cpool?ssl-mode=required"}, PATIENCE_MS);
    unsetenv("CPOOL_MARIADB_OPTIONS");
    server_control("restart", "mariadb");
    CHECK(!conn && call.permanent);
}

Test(mariadb_tls, the_certificate_must_be_for_the_host) {
    CHECK(!open_directly((target){.host = "127.0.0.1"}, PATIENCE_MS));
    CHECK(call.permanent);
}

/* Passes on the real server's greeting, which offers TLS, and nothing more. */
static void *greet_and_stall(void *listener) {
    char greeting[256];
    int client = accept(*(int *)listener, NULL, NULL);
    int server = loopback_connect(1, server_port(subject), 0);
    ssize_t size = read(server, greeting, sizeof greeting);
    if (size > 0)
        send(client, greeting, size, MSG_NOSIGNAL);
    close(server);
    return NULL;
}

Test(mariadb_tls, a_stalled_handshake_ends_at_the_deadline) {
    int port = 0, listener = loopback_bind(1, &port);
    pthread_t thread;
    CHECK(!listen(listener, 1) && !pthread_create(&thread, NULL, greet_and_stall, &listener));
    CHECK(!open_directly((target){.port = port}, 100));
    CHECK(!call.permanent && now_ms() - call.deadline_ns / 1000000 < 800);
    pthread_join(thread, NULL);
}
