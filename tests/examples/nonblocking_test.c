/* A loop leaves the only connection of a pool in each state that non-blocking libpq allows. The
 * next borrower, who blocks, must find it as new. */
#include "../../examples/query.h"
#include "cpool_postgres.h"

#include <criterion/criterion.h>
#include <stdlib.h>
#include <sys/socket.h>

#define LONG_TEXT (8 << 20)

static cpool *pool;
static cpool_loop *loop;
static cpool_request request;
static struct query query;
static PGconn *conn, *outsider;
static int backend;

static void wait_for(int descriptor, unsigned events) {
    cr_assert_eq(poll(&(struct pollfd){descriptor, (short)events, 0}, 1, -1), 1);
}

static void collect(void) {
    cpool_error error;
    while (request.status == CPOOL_QUEUED && !cpool_loop_collect(loop, &error))
        wait_for(cpool_loop_descriptor(loop), POLLIN);
    cr_assert_eq(request.status, CPOOL_OK, "%s", error.message);
    conn = request.lease.conn;
}

static void borrow(void) {
    cpool_loop_acquire(loop, &request, NULL);
    collect();
}

static void set_up(void) {
    const char *url = getenv("CPOOL_POSTGRES_URL");
    cr_assert_not_null(url, "run this under scripts/with-server postgres");
    cpool_policy policy = cpool_policy_default();
    policy.maximum_pool_size = 1;
    policy.validation_timeout_ms = policy.connection_timeout_ms = 60000;
    pool = cpool_postgres_create(&(cpool_postgres_options){.url = url}, &policy, NULL);
    loop = cpool_loop_open(pool, NULL, NULL, NULL);
    outsider = PQconnectdb(url);
    borrow();
    backend = PQbackendPID(conn);
}

static void tear_down(void) {
    PQclear(query.result);
    PQfinish(outsider);
    cpool_release(&request.lease);
    cpool_loop_close(loop);
    cr_assert_eq(cpool_destroy(pool, 60000), CPOOL_OK);
}

static void finish(unsigned events) {
    for (; events; events = query_continue(&query))
        wait_for(PQsocket(conn), events);
}

static void expect_value(PGconn *on, const char *sql, const char *expected) {
    PGresult *result = PQexec(on, sql);
    cr_assert_eq(PQntuples(result), 1, "%s: %s", sql, PQerrorMessage(on));
    cr_assert_str_eq(PQgetvalue(result, 0, 0), expected);
    PQclear(result);
}

static void expect_fit(void) {
    cr_assert_eq(PQisnonblocking(conn), 0);
    cr_assert_eq(PQtransactionStatus(conn), PQTRANS_IDLE);
    expect_value(conn, "SELECT 'mine'", "mine");
}

static void expect_same_and_fit(void) {
    cr_assert_eq(PQbackendPID(conn), backend);
    expect_fit();
}

/* Starts a query that is far too long for the socket's buffer. */
static unsigned start_long_query(void) {
    static char text[LONG_TEXT + 1];
    memset(text, 'x', LONG_TEXT);
    cr_assert_eq(setsockopt(PQsocket(conn), SOL_SOCKET, SO_SNDBUF, &(int){65536}, sizeof(int)), 0);
    unsigned events = query_start(&query, conn, "SELECT length($1)", text);
    cr_assert_eq(events, POLLIN | POLLOUT);
    return events;
}

TestSuite(nonblocking, .init = set_up, .fini = tear_down, .timeout = 120);

Test(nonblocking, a_finished_query_comes_back_at_once_in_blocking_mode) {
    finish(start_long_query());
    cr_assert_eq(strtol(query_value(&query), NULL, 10), LONG_TEXT);
    cr_assert_eq(PQisnonblocking(conn), 1);
    cpool_release_unchanged(&request.lease);
    cr_assert_eq(cpool_get_stats(pool).idle, 1);
    borrow();
    expect_same_and_fit();
}

Test(nonblocking, a_changed_session_is_reset) {
    finish(query_start(&query, conn, "SELECT set_config('work_mem', $1, false)", "77MB"));
    cr_assert_str_eq(query_value(&query), "77MB");
    cpool_release(&request.lease);
    borrow();
    expect_same_and_fit();
    expect_value(conn, "SELECT current_setting('work_mem') = '77MB'", "f");
}

Test(nonblocking, a_query_that_is_still_running_delays_only_the_next_loan) {
    expect_value(outsider, "SELECT pg_advisory_lock(1)", "");
    cr_assert_eq(query_start(&query, conn, "SELECT pg_advisory_xact_lock($1)", "1"), POLLIN);
    cr_assert_eq(cpool_release_unchanged(&request.lease), CPOOL_OK);
    cr_assert_eq(cpool_loop_acquire(loop, &request, NULL), CPOOL_QUEUED);
    cr_assert_null(cpool_loop_collect(loop, NULL));
    expect_value(outsider, "SELECT pg_advisory_unlock(1)", "t");
    collect();
    expect_same_and_fit();
}

Test(nonblocking, a_half_sent_query_does_not_reach_the_next_borrower) {
    start_long_query();
    cpool_release_unchanged(&request.lease);
    borrow();
    expect_same_and_fit();
}

Test(nonblocking, a_result_read_without_its_final_null_does_not_either) {
    query_start(&query, conn, "SELECT $1::text", "theirs");
    while (PQisBusy(conn)) {
        wait_for(PQsocket(conn), POLLIN);
        cr_assert(PQconsumeInput(conn));
    }
    query.result = PQgetResult(conn);
    cr_assert_str_eq(query_value(&query), "theirs");
    cpool_release_unchanged(&request.lease);
    borrow();
    expect_same_and_fit();
}

Test(nonblocking, a_transaction_whose_begin_is_unanswered_is_rolled_back) {
    cr_assert_eq(PQsetnonblocking(conn, 1), 0);
    cr_assert(PQsendQuery(conn, "BEGIN; CREATE TABLE forgotten ()"));
    cpool_release_unchanged(&request.lease);
    borrow();
    expect_same_and_fit();
    expect_value(conn, "SELECT to_regclass('forgotten') IS NULL", "t");
    cr_assert_eq(cpool_get_stats(pool).rollbacks, 1);
}

Test(nonblocking, a_session_that_ended_in_a_query_is_replaced) {
    finish(query_start(&query, conn, "SELECT pg_terminate_backend(pg_backend_pid()), pg_sleep($1)",
                       "60"));
    cr_assert(query.broken);
    cpool_release_unchanged(&request.lease);
    borrow();
    cr_assert_neq(PQbackendPID(conn), backend);
    expect_fit();
}
