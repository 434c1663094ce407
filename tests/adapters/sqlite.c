#define _GNU_SOURCE
#include "cpool_sqlite.h"
#include "fixture.h"
#include <pthread.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static void enter_new_folder(const char *name) {
    char folder[256];
    snprintf(folder, sizeof folder, "%s/%d%s", environment("CPOOL_SERVERS"), getpid(), name);
    CHECK(!mkdir(folder, 0700) && !chdir(folder));
}

static sqlite3_stmt *step_once(sqlite3 *conn, const char *sql) {
    sqlite3_stmt *statement;
    CHECK(!sqlite3_prepare_v2(conn, sql, -1, &statement, NULL));
    CHECK_NUMBER(sqlite3_step(statement), SQLITE_ROW);
    return statement;
}

Test(sqlite, a_half_stepped_statement_pins_no_snapshot) {
    cpool *pool = pool_for((target){.setup_text = "PRAGMA journal_mode=WAL"});
    cpool_lease lease = borrow(pool);
    CHECK(ASK(lease.conn, "CREATE VIRTUAL TABLE notes USING fts5(text);"
                          "INSERT INTO notes VALUES('a b'),('a c')"));
    for (int unchanged = 0; unchanged < 2; unchanged++) {
        sqlite3_stmt *left = step_once(lease.conn, "SELECT text FROM notes('a')");
        give_back(&lease, unchanged);
        CHECK(ASK(outsider(), "INSERT INTO notes VALUES('a d')"));
        lease = borrow(pool);
        CHECK_NUMBER(number(ASK(lease.conn, "SELECT count(*) FROM notes('a')")), 3 + unchanged);
        sqlite3_finalize(left);
    }
    give_back(&lease, false);
    CHECK_NUMBER(cpool_get_stats(pool).created, 1);
}

Test(sqlite, a_database_that_would_vanish_is_refused) {
    const char *const *path = LIST("", ":memory:", "file:", "file::memory:?cache=shared",
                                   "file:a?mode=memory&cache=shared", "file:/a?vfs=memdb");
    for (; *path; path++)
        CHECK_CONTAINS(refusal_of((target){.url = *path}), "in-memory");
    CHECK(!open_directly((target){.url = "file:/a?vfs=%6demdb"}, PATIENCE_MS) && call.permanent);
    CHECK_CONTAINS(refusal_of((target){.url = "file:a?vfs=none"}), "no such vfs");
    CHECK_CONTAINS(refusal_of((target){.url = "file://elsewhere/a"}), "authority");
}

Test(sqlite, junk_and_a_missing_folder_are_permanent) {
    enter_new_folder("");
    FILE *junk = fopen("junk", "w");
    CHECK(junk && fprintf(junk, "%2000s", "junk") && !fclose(junk));
    CHECK(!open_directly((target){.url = "junk"}, PATIENCE_MS) && call.permanent);
    CHECK_CONTAINS(call.message, "not a database");
    CHECK(!open_directly((target){.url = "missing/a.db"}, PATIENCE_MS) && call.permanent);
    CHECK_CONTAINS(call.message, "missing/a.db");
}

Test(sqlite, a_relative_path_stays_where_the_pool_was_created) {
    enter_new_folder(" 50%41?#");
    cpool *plain = pool_for((target){.url = "a.db"}), *uri = pool_for((target){.url = "file:a.db"});
    enter_new_folder("other");
    cpool_lease one = borrow(plain), other = borrow(uri);
    CHECK(ASK(one.conn, "CREATE TABLE t(n)") && ASK(other.conn, "SELECT * FROM t"));
    CHECK(access("a.db", F_OK));
    give_back(&one, false);
    give_back(&other, false);
}

/* SQLite refuses this at once, without asking the busy handler. */
Test(sqlite, a_switch_to_wal_waits_for_another_writer) {
    install();
    CHECK(ASK(outsider(), "BEGIN IMMEDIATE"));
    policy.open_timeout_ms = PATIENCE_MS;
    cpool *pool = pool_for((target){.setup_text = "PRAGMA journal_mode=WAL"});
    CHECK(cpool_warm(pool, 50, NULL));
    CHECK(ASK(outsider(), "COMMIT"));
    cpool_lease lease = borrow(pool);
    CHECK_TEXT(ASK(lease.conn, "PRAGMA journal_mode"), "wal");
    give_back(&lease, false);
    CHECK_NUMBER(cpool_get_stats(pool).open_failures, 0);
}

static void *write_numbers(void *pool) {
    for (int i = 0; i < 50; i++) {
        cpool_lease lease;
        if (cpool_acquire(pool, &lease, NULL))
            break;
        while (!ASK(lease.conn, "INSERT INTO numbers VALUES(NULL)") &&
               sqlite3_errcode(lease.conn) == SQLITE_BUSY)
            continue;
        cpool_release(&lease);
    }
    return NULL;
}

Test(sqlite, threads_lose_no_write) {
    install();
    policy.maximum_pool_size = 3;
    cpool *pool = pool_for((target){.setup_text = "PRAGMA synchronous=OFF"});
    pthread_t threads[8];
    for (int i = 0; i < 8; i++)
        CHECK(!pthread_create(&threads[i], NULL, write_numbers, pool));
    for (int i = 0; i < 8; i++)
        pthread_join(threads[i], NULL);
    CHECK_TEXT(ASK(outsider(), "SELECT count(*) FROM numbers"), "400");
    CHECK(cpool_get_stats(pool).created <= 3);
}

Test(sqlite, a_locked_file_is_alive_and_a_deleted_one_is_dead) {
    install();
    sqlite3 *conn = open_directly((target){0}, PATIENCE_MS);
    CHECK(ASK(outsider(), "BEGIN EXCLUSIVE"));
    int64_t start = now_ms();
    CHECK(direct.validate(direct.ctx, conn, call_within(10)) && now_ms() - start < 4000);
    CHECK(ASK(outsider(), "COMMIT"));
    CHECK_TEXT(ASK(conn, "PRAGMA busy_timeout"), "5000");
    CHECK(!unlink(sqlite3_db_filename(conn, "main")));
    CHECK(!direct.validate(direct.ctx, conn, call_within(10)));
    direct.close(direct.ctx, conn, call_within(10));
}

Test(sqlite, setup_on_a_locked_file_gives_up_at_the_deadline) {
    install();
    CHECK(ASK(outsider(), "BEGIN EXCLUSIVE"));
    int64_t start = now_ms();
    CHECK(!open_directly((target){.setup_text = "PRAGMA journal_mode=WAL"}, 50));
    CHECK(!call.permanent && now_ms() - start < 4000);
    CHECK_CONTAINS(call.message, "locked");
}

Test(sqlite, changes_through_the_c_interface_are_undone_too) {
    cpool *pool = pool_for((target){0});
    for (int change = 0; change < 5; change++) {
        cpool_lease lease = borrow(pool);
        CHECK_TEXT(ASK(lease.conn, "PRAGMA busy_timeout"), "5000");
        CHECK_TEXT(ASK(lease.conn, "PRAGMA foreign_keys"), "0");
        CHECK(sqlite3_limit(lease.conn, SQLITE_LIMIT_COLUMN, change == 0 ? 5 : -1) > 5);
        if (change == 1)
            sqlite3_busy_timeout(lease.conn, 1);
        if (change == 2)
            sqlite3_db_config(lease.conn, SQLITE_DBCONFIG_ENABLE_FKEY, 1, NULL);
        if (change == 3) {
            sqlite3_set_authorizer(lease.conn, NULL, NULL);
            CHECK(ASK(lease.conn, "PRAGMA busy_timeout=7"));
        }
        give_back(&lease, false);
    }
    CHECK_NUMBER(cpool_get_stats(pool).created, 4);
}

static sqlite3_stmt *kept;
static atomic_int setups, teardowns;

static bool prepare(void *ctx, sqlite3 *conn, cpool_call *open) {
    (void)ctx, (void)open;
    setups++;
    return !sqlite3_prepare_v2(conn, "SELECT 42", -1, &kept, NULL);
}

static void finalize(void *ctx, sqlite3 *conn) {
    (void)ctx, (void)conn;
    sqlite3_finalize(kept);
    kept = NULL;
    teardowns++;
}

static int forbid_drops(void *ctx, int action, const char *first, const char *second,
                        const char *database, const char *trigger) {
    (void)ctx, (void)first, (void)second, (void)database, (void)trigger;
    return action == SQLITE_DROP_TABLE ? SQLITE_DENY : SQLITE_OK;
}

Test(sqlite, statements_and_the_authorizer_last_as_long_as_the_connection) {
    enter_new_folder("");
    cpool_sqlite_options options = {"a.db",   "CREATE TABLE t(n)", prepare,
                                    finalize, forbid_drops,        NULL};
    cpool *pool = keep(cpool_sqlite_create(&options, &policy, NULL));
    for (int i = 0; i < 3; i++) {
        cpool_lease lease = borrow(pool);
        CHECK_NUMBER(sqlite3_step(kept), SQLITE_ROW); /* and left running */
        CHECK(ASK(lease.conn, "PRAGMA table_info(t)") && !ASK(lease.conn, "DROP TABLE t"));
        give_back(&lease, false);
    }
    cpool_shutdown(pool);
    EVENTUALLY(teardowns == 1);
    CHECK_NUMBER(setups, 1);
}

Test(sqlite, a_forked_child_is_refused_and_told_why) {
    install();
    cpool *pool = pool_for((target){0});
    cpool_lease lease = borrow(pool);
    CHECK(ASK(lease.conn, "BEGIN; INSERT INTO numbers VALUES(1)"));
    pid_t child = fork();
    if (!child) {
        cpool_error error;
        _exit(!cpool_acquire(pool, &lease, &error) || !strstr(error.message, "forked") ||
              cpool_destroy(pool, PATIENCE_MS));
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child && !status);
    CHECK(ASK(lease.conn, "COMMIT"));
    give_back(&lease, false);
    CHECK_TEXT(ASK(outsider(), says->has, 1L), "1");
}
