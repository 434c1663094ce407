#define _GNU_SOURCE
#include "cpool_postgres.h"
#include "fixture.h"
#include <sys/wait.h>
#include <unistd.h>

static const char *keywords(const char *format, int first, int second) {
    static char text[512];
    int used = snprintf(text, sizeof text, "user=cpool sslmode=disable password=%s ",
                        environment("CPOOL_SERVER_PASSWORD"));
    snprintf(text + used, sizeof text - used, format, first, second);
    return text;
}

Test(postgres, the_reset_is_sent_at_release_and_collected_without_waiting) {
    PGconn *conn = open_directly(through_relay((target){.setup_text = "SET app.x=1"}), PATIENCE_MS);
    CHECK(ASK(conn, "SELECT pg_advisory_lock(99)"));
    relay_command(wire, RELAY_HOLD_REPLIES);
    cpool_call hook = {.state = call.state};
    CHECK_NUMBER(direct.on_release(direct.ctx, conn, &hook), CPOOL_PENDING);
    CHECK_NUMBER(direct.on_acquire(direct.ctx, conn, &hook), CPOOL_PENDING);
    EVENTUALLY(!number(ASK(outsider(), "SELECT count(*) FROM pg_locks WHERE objid=99")));
    relay_command(wire, RELAY_FORWARD);
    await_input(hook.descriptor);
    relay_command(wire, RELAY_HOLD_REPLIES);
    CHECK_NUMBER(direct.on_acquire(direct.ctx, conn, &hook), CPOOL_READY);
    hook.unchanged = true;
    CHECK_NUMBER(direct.on_release(direct.ctx, conn, &hook), CPOOL_READY);
    CHECK_NUMBER(direct.on_acquire(direct.ctx, conn, &hook), CPOOL_READY);
    direct.close(direct.ctx, conn, call_within(100));
}

static void check_goodbye_is_heard(void) {
    policy.alive_bypass_window_ms = CPOOL_FOREVER;
    cpool *pool = pool_for(through_relay((target){0}));
    for (int unchanged = 0; unchanged < 2; unchanged++) {
        relay_command(wire, RELAY_HIDE_HANG_UPS);
        cpool_lease lease = borrow(pool);
        long session = number(ASK(lease.conn, "SELECT pg_backend_pid()"));
        CHECK(session > 0);
        give_back(&lease, unchanged);
        if (!unchanged)
            EVENTUALLY(number(ASK(outsider(),
                                  "SELECT pid FROM pg_stat_activity WHERE pid=%ld AND state='idle' "
                                  "AND query='DISCARD ALL'",
                                  session)));
        CHECK_TEXT(ASK(outsider(), "SELECT pg_terminate_backend(%ld,%d)", session, PATIENCE_MS),
                   "t");
        relay_command(wire, RELAY_HIDE_HANG_UPS); /* returns once the goodbye has been passed on */
    }
    cpool_lease lease = borrow(pool);
    CHECK_TEXT(ASK(lease.conn, "SELECT 1"), "1");
    give_back(&lease, true);
}

Test(postgres, a_backends_goodbye_is_heard_before_its_socket_closes) {
    check_goodbye_is_heard();
}

Test(postgres_tls, a_backends_goodbye_is_heard_before_its_socket_closes) {
    check_goodbye_is_heard();
}

static void count_notice(void *count, const char *text) {
    (void)text;
    ++*(int *)count;
}

Test(postgres, notices_still_reach_the_users_processor) {
    int notices = 0;
    cpool_lease lease = borrow(pool_for((target){0}));
    PQsetNoticeProcessor(lease.conn, count_notice, &notices);
    CHECK(ASK(lease.conn, "DO $$BEGIN RAISE NOTICE 'hello'; END$$"));
    CHECK_NUMBER(notices, 1);
    give_back(&lease, true);
}

/* ---- Setup ---- */

static atomic_int setups;

static bool prepare_and_set(void *extra, PGconn *conn, cpool_call *open) {
    (void)open;
    setups++;
    PQclear(PQprepare(conn, "answer", "SELECT 42", 0, NULL));
    return ASK(conn, "SET TIME ZONE 'Asia/Tokyo'; SET search_path=\"Odd, name\",public") &&
           (!extra || ASK(conn, "%s", (const char *)extra));
}

static cpool *prepared_pool(const char *sql, const char *extra) {
    cpool_postgres_options options = {.url = environment("CPOOL_POSTGRES_URL"),
                                      .setup_sql = sql,
                                      .setup = prepare_and_set,
                                      .ctx = (void *)extra};
    return keep(cpool_postgres_create(&options, &policy, NULL));
}

/* Checks the setup and one further answer on each of three loans that do `mischief`. */
static void check_loans(cpool *pool, const char *request, const char *answer,
                        const char *mischief) {
    for (int i = 0; i < 3; i++) {
        cpool_lease lease = borrow(pool);
        CHECK_TEXT(ASK(lease.conn, "EXECUTE answer"), "42");
        CHECK_TEXT(ASK(lease.conn, "SHOW TimeZone"), "Asia/Tokyo");
        CHECK_TEXT(ASK(lease.conn, "SHOW search_path"), "\"Odd, name\", public");
        CHECK_TEXT(ASK(lease.conn, "%s", request), answer);
        CHECK(ASK(lease.conn, "%s", mischief));
        give_back(&lease, false);
    }
    cpool_lease settled = borrow(pool);
    give_back(&settled, true);
    CHECK_NUMBER(cpool_get_stats(pool).created, 1);
}

Test(postgres, statements_from_setup_are_prepared_once) {
    cpool *pool = prepared_pool("SET app.tenant=7 -- the last word", "SET ROLE pg_monitor");
    check_loans(pool, "SELECT current_user||current_setting('app.tenant')", "pg_monitor7",
                "RESET ROLE; RESET ALL");
    check_loans(pool, "SELECT count(*) FROM pg_prepared_statements", "1",
                "PREPARE \"my own\" AS SELECT 1");
    CHECK_NUMBER(setups, 1);
}

Test(postgres, a_statement_prepared_by_setup_sql_is_kept_too) {
    check_loans(prepared_pool("PREPARE other AS SELECT 5; SET work_mem='5MB'", NULL),
                "SHOW work_mem", "5MB", "EXECUTE other; RESET ALL");
    CHECK_NUMBER(setups, 1);
}

Test(postgres, a_statement_from_setup_comes_back_after_a_borrower_drops_or_replaces_it) {
    cpool *pool = prepared_pool(NULL, NULL);
    check_loans(pool, "SELECT 1", "1", "DISCARD ALL");
    check_loans(pool, "SELECT 1", "1", "DEALLOCATE answer; PREPARE answer AS SELECT 0");
}

Test(postgres, setup_that_the_server_cannot_list_is_run_again) {
    check_loans(prepared_pool(NULL, "SET app.tenant=7"), "SHOW app.tenant", "7", "RESET ALL");
    check_loans(prepared_pool(NULL, "SELECT set_config('app.tenant','8',false)"), "SHOW app.tenant",
                "8", "RESET ALL");
    check_loans(prepared_pool(NULL, "SET app.tenant=9; SET SESSION CHARACTERISTICS AS TRANSACTION "
                                    "ISOLATION LEVEL SERIALIZABLE, DEFERRABLE"),
                "SHOW app.tenant", "9", "RESET ALL");
    check_loans(prepared_pool(NULL, "CREATE TEMP TABLE mine(n int)"), "SELECT count(*) FROM mine",
                "0", "INSERT INTO mine VALUES(1)");
}

Test(postgres, setup_sql_survives_settings_that_change_how_it_is_read) {
    cpool *pool = prepared_pool("SET app.word='\xC3\xA9\\n'; CREATE TEMP TABLE mine(n int)", NULL);
    const char *const *mischief =
        LIST("SET client_encoding=LATIN1", "SET standard_conforming_strings=off",
             "SET default_transaction_read_only=on");
    for (; *mischief; mischief++)
        check_loans(pool, "SHOW app.word", "\xC3\xA9\\n", *mischief);
}

Test(postgres, setup_sql_too_long_for_one_write_still_holds) {
    static char sql[300000];
    snprintf(sql, sizeof sql, "SET app.x=%*d", (int)sizeof sql - 20, 3);
    check_loans(prepared_pool(sql, NULL), "SHOW app.x", "3", "RESET ALL");
}

Test(postgres, setup_may_not_leave_a_transaction_open) {
    CHECK_CONTAINS(failure_of(pool_for((target){.setup_text = "BEGIN"})), "left a transaction");
}

/* ---- What a borrower leaves in libpq ---- */

static void check_like_new(cpool *pool, uint64_t created) {
    cpool_lease lease = borrow(pool);
    CHECK(!PQisnonblocking(lease.conn) && PQpipelineStatus(lease.conn) == PQ_PIPELINE_OFF);
    CHECK(PQtransactionStatus(lease.conn) == PQTRANS_IDLE && !PQnotifies(lease.conn));
    CHECK(PQsetErrorVerbosity(lease.conn, PQERRORS_DEFAULT) == PQERRORS_DEFAULT);
    CHECK_TEXT(ASK(lease.conn, "SELECT 'mine'"), "mine");
    give_back(&lease, false);
    CHECK_NUMBER(cpool_get_stats(pool).created, created);
}

Test(postgres, modes_and_unread_results_are_put_right_on_the_same_connection) {
    cpool *pool = pool_for((target){0});
    for (int unchanged = 0; unchanged < 2; unchanged++)
        for (int mess = 0; mess < 5; mess++) {
            cpool_lease lease = borrow(pool);
            PQsetnonblocking(lease.conn, 1);
            PQsetErrorVerbosity(lease.conn, PQERRORS_TERSE);
            if (mess == 1)
                CHECK(PQenterPipelineMode(lease.conn));
            if (mess == 2 || mess == 3)
                CHECK(PQsendQuery(lease.conn, "SELECT generate_series(1,5000); SELECT 1/0"));
            if (mess == 3) {
                CHECK(PQsetSingleRowMode(lease.conn));
                PQclear(PQgetResult(lease.conn));
            }
            if (mess == 4)
                CHECK(!ASK(lease.conn, "BEGIN; SELECT 1/0"));
            give_back(&lease, unchanged);
            check_like_new(pool, 1);
        }
}

static bool go_nonblocking(void *ctx, PGconn *conn, cpool_call *open) {
    (void)ctx, (void)open;
    return !PQsetnonblocking(conn, 1);
}

Test(postgres, nonblocking_mode_from_setup_holds) {
    cpool_postgres_options options = {environment("CPOOL_POSTGRES_URL"), .setup = go_nonblocking};
    cpool *pool = keep(cpool_postgres_create(&options, &policy, NULL));
    for (int i = 0; i < 4; i++) {
        cpool_lease lease = borrow(pool);
        CHECK(PQisnonblocking(lease.conn) && !PQsetnonblocking(lease.conn, 0));
        CHECK(i != 2 || ASK(lease.conn, "BEGIN"));
        give_back(&lease, i == 1);
    }
}

Test(postgres, a_pipeline_without_its_sync_commits_nothing) {
    install();
    cpool *pool = pool_for((target){0});
    for (int read = 1; read >= 0; read--) {
        cpool_lease lease = borrow(pool);
        CHECK(PQenterPipelineMode(lease.conn));
        CHECK(PQsendQueryParams(lease.conn, "INSERT INTO numbers VALUES(1)", 0, 0, 0, 0, 0, 0));
        CHECK(PQsendFlushRequest(lease.conn) && !PQflush(lease.conn));
        CHECK(!read || subject->receive(lease.conn, NULL, 0));
        give_back(&lease, true);
        check_like_new(pool, 2 - read);
        CHECK_TEXT(ASK(outsider(), says->has, 1L), "0");
        CHECK_NUMBER(cpool_get_stats(pool).rollbacks, 1);
    }
}

Test(postgres, an_unfinished_copy_costs_the_connection) {
    install();
    cpool *pool = pool_for((target){0});
    cpool_lease lease = borrow(pool);
    PQclear(PQexec(lease.conn, "COPY numbers FROM STDIN"));
    CHECK(PQputCopyData(lease.conn, "1\n", 2) == 1);
    give_back(&lease, true);
    check_like_new(pool, 2);
    CHECK_TEXT(ASK(outsider(), says->has, 1L), "0");
}

Test(postgres, a_running_query_is_awaited_not_cancelled) {
    CHECK(ASK(outsider(), "SELECT pg_advisory_lock(5)"));
    install();
    cpool *pool = pool_for(through_relay((target){0}));
    cpool_lease lease = borrow(pool);
    CHECK(PQsendQuery(lease.conn, "SELECT pg_advisory_lock(5); INSERT INTO numbers VALUES(1)"));
    give_back(&lease, false);
    CHECK(cpool_acquire_within(pool, 30, &lease, NULL));
    CHECK(ASK(outsider(), "SELECT pg_advisory_unlock(5)"));
    check_like_new(pool, 1);
    CHECK_TEXT(ASK(outsider(), says->has, 1L), "1");
    CHECK_NUMBER(relay_accepted(wire), 1); /* a cancel would have been a second connection */
}

Test(postgres, a_notification_is_not_mistaken_for_death_nor_handed_on) {
    cpool *pool = pool_for((target){.setup_text = "LISTEN news"});
    cpool_lease lease = borrow(pool);
    CHECK(ASK(outsider(), "NOTIFY news"));
    await_input(PQsocket(lease.conn));
    give_back(&lease, true);
    lease = borrow(pool);
    give_back(&lease, false);
    check_like_new(pool, 1);
}

Test(postgres, a_borrowers_reconnect_is_not_lent_without_its_setup) {
    cpool *pool = pool_for((target){.setup_text = "SET app.x=1"});
    cpool_lease lease = borrow(pool);
    PQreset(lease.conn);
    give_back(&lease, true);
    lease = borrow(pool);
    CHECK_TEXT(ASK(lease.conn, "SHOW app.x"), "1");
    give_back(&lease, true);
}

/* ---- Connecting ---- */

Test(postgres, a_silent_first_host_does_not_hide_the_second) {
    int silent = through_relay((target){0}).port;
    relay_command(wire, RELAY_SWALLOW_ALL);
    policy.open_timeout_ms = 600;
    const char *url = keywords("host=127.0.0.1,127.0.0.1 port=%d,%d", silent, server_port(subject));
    check_like_new(pool_for((target){.url = url}), 1);
    CHECK(relay_accepted(wire) >= 1);
    url = keywords("hostaddr=127.0.0.1,127.0.0.1 port=%d,%d target_session_attrs=prefer-standby",
                   silent, server_port(subject));
    check_like_new(pool_for((target){.url = url}), 1);
}

Test(postgres, keywords_and_socket_folders_work) {
    char format[256];
    snprintf(format, sizeof format, "host=%s/postgres port=%%d", environment("CPOOL_SERVERS"));
    check_like_new(pool_for((target){.url = keywords(format, server_port(subject), 0)}), 1);
}

Test(postgres, a_server_that_is_shutting_down_is_transient) {
    char folder[256];
    snprintf(folder, sizeof folder, "%s/postgres/pid", environment("CPOOL_SERVERS"));
    FILE *file = fopen(folder, "r");
    CHECK(file && fgets(folder, sizeof folder, file));
    fclose(file);
    outsider(); /* a polite shutdown waits for this session */
    CHECK(!kill((pid_t)number(folder), SIGTERM));
    void *conn;
    while ((conn = open_directly((target){0}, PATIENCE_MS)))
        direct.close(direct.ctx, conn, call_within(100));
    server_control("restart", "postgres");
    CHECK_CONTAINS(call.message, "shutting down");
    CHECK(!call.permanent);
}

Test(postgres, bad_keywords_are_named_and_passwords_are_not) {
    CHECK_CONTAINS(refusal_of((target){.url = "hots=x"}), "\"hots\"");
    CHECK_CONTAINS(refusal_of((target){.url = "password=a " MARKER}), "missing \"=\"");
    CHECK_CONTAINS(refusal_of((target){.url = "password=a " MARKER "=b"}),
                   "invalid connection option");
    CHECK_CONTAINS(refusal_of((target){.url = "password='" MARKER}), "unterminated");
    const char *url = keywords("host=127.0.0.1 port=%d sslmode=sure", refusing_port(), 0);
    CHECK(!open_directly((target){.url = url}, PATIENCE_MS) && call.permanent);
    cpool_error error;
    CHECK(!cpool_postgres_create(NULL, NULL, &error));
    CHECK_TEXT(error.message, "options is NULL");
    CHECK(!cpool_postgres_create(&(cpool_postgres_options){0}, NULL, &error));
    CHECK_TEXT(error.message, "url is NULL");
    CHECK(
        !cpool_postgres_create(&(cpool_postgres_options){.url = url}, &(cpool_policy){0}, &error));
    CHECK_CONTAINS(error.message, "maximum_pool_size");
}

/* ---- PgBouncer ---- */

enum {
    PROCESSES = 4,
    EACH = 5,
    ROUNDS = 20
};

/* Holds more connections than the pooler has sessions. Every fourth transaction is forgotten. */
static bool work_through_pooler(long process) {
    cpool_postgres_options options = {environment("CPOOL_PGBOUNCER_URL"),
                                      .transaction_pooler = true};
    policy.maximum_pool_size = EACH;
    cpool *pool = cpool_postgres_create(&options, &policy, NULL);
    cpool_lease leases[EACH];
    bool fine = true;
    for (long round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < EACH; i++)
            if (cpool_acquire(pool, &leases[i], NULL))
                return false;
        for (long i = 0; i < EACH; i++) {
            long key = (process * ROUNDS + round) * EACH + i;
            fine &= number(ASK(leases[i].conn,
                               "BEGIN; SET LOCAL app.key=%ld; INSERT INTO numbers VALUES(%ld)"
                               " RETURNING current_setting('app.key')",
                               key, key)) == key;
            fine &= key % 4 == 0 || ASK(leases[i].conn, "COMMIT");
            cpool_release(&leases[i]);
        }
    }
    return fine && cpool_get_stats(pool).created == EACH && !cpool_destroy(pool, PATIENCE_MS);
}

Test(postgres, several_processes_share_a_few_sessions_through_pgbouncer) {
    install();
    for (long process = 0; process < PROCESSES; process++)
        if (!fork())
            _exit(!work_through_pooler(process));
    for (int status, i = 0; i < PROCESSES; i++)
        CHECK(wait(&status) > 0 && !status);
    CHECK_NUMBER(number(ASK(outsider(), "SELECT count(*) FROM numbers")),
                 PROCESSES * EACH * ROUNDS * 3 / 4);
    CHECK_TEXT(ASK(outsider(), "SELECT count(*) FROM numbers WHERE n%%4=0"), "0");
}

Test(postgres, pgbouncer_refusals_are_permanent_and_session_setup_is_refused) {
    int port = (int)number(environment("CPOOL_PGBOUNCER_PORT"));
    CHECK(!open_directly((target){.port = port, .password = MARKER}, PATIENCE_MS) &&
          call.permanent);
    CHECK(!open_directly((target){.port = port, .database = "no"}, PATIENCE_MS) && call.permanent);
    cpool_error error;
    cpool_postgres_options options = {"", "SET x.y=1", .transaction_pooler = true};
    CHECK(!cpool_postgres_create(&options, NULL, &error) && error.status == CPOOL_INVALID);
}
