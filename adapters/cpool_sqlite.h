/* cpool's SQLite adapter. A lease's conn is a sqlite3 *. Link with -lsqlite3 (3.34 or later).
 * docs/adapters.md is the manual. */
#include "cpool_common.h"

#ifndef CPOOL_SQLITE_H
#define CPOOL_SQLITE_H
#include <sqlite3.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Only `path` is required. Strings are copied. */
typedef struct cpool_sqlite_options {
    const char *path; /* a file, created if missing, or a file: URI; never an in-memory database */
    /* These run once for each connection, in this order, and every borrower sees what they left.
     * A connection starts with a busy timeout of 5 seconds. The callback runs on the pool's
     * threads; to fail the open, it writes call->message and returns false. */
    const char *setup_sql; /* such as "PRAGMA journal_mode=WAL; PRAGMA foreign_keys=ON" */
    bool (*setup)(void *ctx, sqlite3 *conn, cpool_call *call);
    /* Runs before a connection whose setup succeeded is closed: finalize its statements here. */
    void (*teardown)(void *ctx, sqlite3 *conn);
    /* The adapter watches each connection through its authorizer, so pass yours here. */
    int (*authorizer)(void *ctx, int action, const char *first, const char *second,
                      const char *database, const char *trigger);
    void *ctx; /* for the callbacks */
} cpool_sqlite_options;

/* Opens no connection, like cpool_create. A path that cannot work gives NULL and CPOOL_INVALID. */
CPOOL_API cpool *cpool_sqlite_create(const cpool_sqlite_options *options,
                                     const cpool_policy *policy, cpool_error *error);

/* The adapter alone, to wrap. Unless a pool takes it, end with adapter->free_ctx(adapter->ctx). */
CPOOL_API cpool_status cpool_sqlite_adapter(const cpool_sqlite_options *options,
                                            cpool_adapter *adapter, cpool_error *error);

#ifdef __cplusplus
}
#endif
#endif

#if defined(CPOOL__COMPILED) && !defined(CPOOL__SQLITE_IMPLEMENTED)
#define CPOOL__SQLITE_IMPLEMENTED

/* SQLite has no reset, but opening is cheap. So a release ends statements and transactions, and a
 * connection that was altered in any other way is replaced. */

#define CPOOL__SQLITE_BUSY_TIMEOUT_MS 5000
#define CPOOL__SQLITE_IN_MEMORY                                                                    \
    "path names an in-memory or temporary database, which would vanish when the pool closes a "    \
    "connection: use a file"

typedef struct cpool__sqlite {
    cpool_sqlite_options options; /* its strings are the two below */
    char *path, *setup_sql;
} cpool__sqlite;

/* What a borrower can change without the authorizer hearing of it. */
typedef struct cpool__sqlite_marks {
    unsigned temporary_version;
    int limits[SQLITE_LIMIT_WORKER_THREADS + 1];
    int switches[SQLITE_DBCONFIG_MAX + 1 - SQLITE_DBCONFIG_ENABLE_FKEY];
} cpool__sqlite_marks;

typedef struct cpool__sqlite_session {
    const cpool__sqlite *sqlite;
    bool altered;        /* a statement that changes the session was compiled */
    bool testing, heard; /* for proving that the authorizer is still ours */
    /* As the first borrower found them: */
    int busy_timeout_ms; /* 0 if setup installed a handler of its own */
    sqlite3_int64 last_row;
    cpool__sqlite_marks marks;
} cpool__sqlite_session;

static bool cpool__sqlite_fail(sqlite3 *conn, cpool_call *call) {
    return cpool__call_fail(call, "%s", sqlite3_errmsg(conn));
}

/* ---- Watching the borrower ---- */

/* Whether a pragma with an argument only reads, or changes the file and not the session. */
static bool cpool__sqlite_is_harmless(const char *pragma) {
    static const char *const harmless[] = {
        "application_id", "foreign_key_check", "foreign_key_list", "incremental_vacuum",
        "index_info",     "index_list",        "index_xinfo",      "integrity_check",
        "optimize",       "quick_check",       "table_info",       "table_list",
        "table_xinfo",    "user_version",      "wal_checkpoint"};
    for (size_t i = 0; i < sizeof harmless / sizeof *harmless; i++)
        if (!sqlite3_stricmp(pragma, harmless[i]))
            return true;
    return false;
}

static int cpool__sqlite_watch(void *state, int action, const char *first, const char *second,
                               const char *database, const char *trigger) {
    cpool__sqlite_session *session = state;
    const cpool_sqlite_options *options = &session->sqlite->options;
    if (session->testing) {
        session->heard = true;
        return SQLITE_OK;
    }
    if (action == SQLITE_ATTACH || action == SQLITE_DETACH ||
        (action == SQLITE_PRAGMA && second && !cpool__sqlite_is_harmless(first)))
        session->altered = true;
    return options->authorizer
               ? options->authorizer(options->ctx, action, first, second, database, trigger)
               : SQLITE_OK;
}

/* Compiling BEGIN asks the authorizer and touches no file. It also clears the last error. */
static bool cpool__sqlite_is_watched(sqlite3 *conn, cpool__sqlite_session *session) {
    sqlite3_stmt *statement = NULL;
    session->heard = false;
    session->testing = true;
    sqlite3_prepare_v2(conn, "BEGIN", sizeof "BEGIN", &statement, NULL);
    sqlite3_finalize(statement);
    session->testing = false;
    return session->heard;
}

static cpool__sqlite_marks cpool__sqlite_read_marks(sqlite3 *conn) {
    cpool__sqlite_marks marks = {0};
    sqlite3_file_control(conn, "temp", SQLITE_FCNTL_DATA_VERSION, &marks.temporary_version);
    for (int i = 0; i <= SQLITE_LIMIT_WORKER_THREADS; i++)
        marks.limits[i] = sqlite3_limit(conn, i, -1);
    for (int i = 0; i <= SQLITE_DBCONFIG_MAX - SQLITE_DBCONFIG_ENABLE_FKEY; i++)
        sqlite3_db_config(conn, SQLITE_DBCONFIG_ENABLE_FKEY + i, -1, &marks.switches[i]);
    return marks;
}

/* A half-stepped SELECT shows only in the first test, a bare BEGIN only in the second. */
static bool cpool__sqlite_is_engaged(sqlite3 *conn) {
    return sqlite3_txn_state(conn, NULL) != SQLITE_TXN_NONE || !sqlite3_get_autocommit(conn);
}

static sqlite3_stmt *cpool__sqlite_next_running(sqlite3 *conn, sqlite3_stmt *statement) {
    do
        statement = sqlite3_next_stmt(conn, statement);
    while (statement && !sqlite3_stmt_busy(statement));
    return statement;
}

/* The part of a reset that needs no file. False if the connection must be replaced. */
static bool cpool__sqlite_tidy(sqlite3 *conn, cpool_call *call) {
    cpool__sqlite_session *session = call->state;
    cpool__sqlite_marks marks = cpool__sqlite_read_marks(conn);
    if (session->altered || memcmp(&marks, &session->marks, sizeof marks) != 0 ||
        !cpool__sqlite_is_watched(conn, session))
        return cpool__call_fail(call, "the borrower changed the session");
    if (session->busy_timeout_ms)
        sqlite3_busy_timeout(conn, session->busy_timeout_ms);
    sqlite3_set_last_insert_rowid(conn, session->last_row);
    return true;
}

/* ---- Hooks ---- */

static cpool_verdict cpool__sqlite_on_release(void *ctx, void *conn, cpool_call *call) {
    (void)ctx;
    if (cpool__sqlite_is_engaged(conn))
        return CPOOL_NEEDS_RESET;
    if (call->unchanged)
        return CPOOL_READY;
    if (cpool__sqlite_next_running(conn, NULL))
        return CPOOL_NEEDS_RESET;
    return cpool__sqlite_tidy(conn, call) ? CPOOL_READY : CPOOL_BROKEN;
}

/* Ends statements, then the transaction. Statements are never finalized here: some belong to
 * virtual tables, and the borrower may still hold the others. */
static bool cpool__sqlite_settle(sqlite3 *conn, cpool_call *call) {
    /* A statement such as INSERT ... RETURNING commits when it is reset, and that can fail. */
    for (sqlite3_stmt *statement = NULL; (statement = cpool__sqlite_next_running(conn, statement));)
        if (sqlite3_reset(statement) && !sqlite3_stmt_readonly(statement))
            call->rolled_back = true;
    if (!sqlite3_get_autocommit(conn)) {
        call->rolled_back = true;
        if (sqlite3_exec(conn, "ROLLBACK", NULL, NULL, NULL))
            return cpool__sqlite_fail(conn, call);
    }
    return !cpool__sqlite_is_engaged(conn) || cpool__call_fail(call, "a backup was left running");
}

static bool cpool__sqlite_reset(void *ctx, void *conn, cpool_call *call) {
    (void)ctx;
    return cpool__sqlite_settle(conn, call) && cpool__sqlite_tidy(conn, call);
}

/* Reads the file's header. A file that somebody has locked is alive. */
static int cpool__sqlite_touch(sqlite3 *conn) {
    int code = sqlite3_exec(conn, "PRAGMA schema_version", NULL, NULL, NULL) & 0xff;
    return code == SQLITE_BUSY ? SQLITE_OK : code;
}

static bool cpool__sqlite_validate(void *ctx, void *conn, cpool_call *call) {
    (void)ctx;
    const cpool__sqlite_session *session = call->state;
    int moved = 0;
    sqlite3_file_control(conn, "main", SQLITE_FCNTL_HAS_MOVED, &moved);
    if (moved)
        return cpool__call_fail(call, "the database file was moved or deleted");
    if (session->busy_timeout_ms)
        sqlite3_busy_timeout(conn, 0);
    bool alive = !cpool__sqlite_touch(conn) || cpool__sqlite_fail(conn, call);
    if (session->busy_timeout_ms)
        sqlite3_busy_timeout(conn, session->busy_timeout_ms);
    return alive;
}

static void cpool__sqlite_detach(void *ctx, void *conn, cpool_call *call) {
    const cpool__sqlite *sqlite = ctx;
    if (cpool__sqlite_is_watched(conn, call->state))
        sqlite3_set_authorizer(conn, sqlite->options.authorizer, sqlite->options.ctx);
    free(call->state);
}

static void cpool__sqlite_close(void *ctx, void *conn, cpool_call *call) {
    const cpool__sqlite *sqlite = ctx;
    /* A statement that nobody finalizes keeps the handle alive, and must not keep its locks too. */
    cpool__sqlite_settle(conn, call);
    if (sqlite->options.teardown)
        sqlite->options.teardown(sqlite->options.ctx, conn);
    sqlite3_set_authorizer(conn, NULL, NULL);
    sqlite3_close_v2(conn);
    free(call->state);
}

/* ---- Opening ---- */

static int cpool__sqlite_wait(void *call, int attempts) {
    int left = cpool__call_milliseconds_left(((cpool_call *)call)->deadline_ns);
    int pause = attempts < 10 ? attempts + 1 : 10;
    if (left)
        poll(NULL, 0, pause < left ? pause : left);
    return left != 0;
}

/* Connections that switch to WAL together get SQLITE_BUSY without the busy handler being asked, so
 * a statement outside a transaction is tried again. */
static bool cpool__sqlite_run(sqlite3 *conn, const char *sql, cpool_call *call) {
    for (int attempts = 0; *sql;) {
        sqlite3_stmt *statement = NULL;
        const char *rest = sql;
        int code = sqlite3_prepare_v2(conn, sql, -1, &statement, &rest);
        while (statement && sqlite3_step(statement) == SQLITE_ROW)
            continue;
        if (statement)
            code = sqlite3_finalize(statement);
        if (!code)
            sql = rest;
        else if ((code & 0xff) != SQLITE_BUSY || !sqlite3_get_autocommit(conn) ||
                 !cpool__sqlite_wait(call, attempts++))
            return cpool__sqlite_fail(conn, call);
    }
    return true;
}

static int cpool__sqlite_read_number(void *number, int columns, char **values, char **names) {
    (void)names;
    *(int *)number = columns && values[0] ? (int)strtol(values[0], NULL, 10) : 0;
    return 0;
}

/* 0 while a busy handler is installed. */
static int cpool__sqlite_busy_timeout(sqlite3 *conn) {
    int milliseconds = 0;
    sqlite3_exec(conn, "PRAGMA busy_timeout", cpool__sqlite_read_number, &milliseconds, NULL);
    return milliseconds;
}

static bool cpool__sqlite_set_up(const cpool__sqlite *sqlite, sqlite3 *conn, cpool_call *call) {
    const cpool_sqlite_options *options = &sqlite->options;
    cpool__sqlite_session *session = call->state;
    /* Until the callback's turn, waits for a lock end at the call's deadline. */
    int left = cpool__call_milliseconds_left(call->deadline_ns);
    int ours = left < CPOOL__SQLITE_BUSY_TIMEOUT_MS ? left + 1 : CPOOL__SQLITE_BUSY_TIMEOUT_MS;
    sqlite3_busy_timeout(conn, ours);
    sqlite3_set_authorizer(conn, cpool__sqlite_watch, session);
    if (options->setup_sql && !cpool__sqlite_run(conn, options->setup_sql, call))
        return cpool__call_blame(call, "setup_sql");
    if (cpool__sqlite_busy_timeout(conn) == ours)
        sqlite3_busy_timeout(conn, CPOOL__SQLITE_BUSY_TIMEOUT_MS);
    if (options->setup && !options->setup(options->ctx, conn, call)) {
        if (!*call->message && sqlite3_errcode(conn))
            cpool__sqlite_fail(conn, call);
        return cpool__call_blame(call, "the setup callback");
    }
    session->busy_timeout_ms = cpool__sqlite_busy_timeout(conn);
    session->last_row = sqlite3_last_insert_rowid(conn);
    session->marks = cpool__sqlite_read_marks(conn);
    session->altered = false;
    return true;
}

static bool cpool__sqlite_is_in_memory(sqlite3 *conn) {
    sqlite3_vfs *system = NULL;
    sqlite3_file_control(conn, "main", SQLITE_FCNTL_VFS_POINTER, &system);
    return !*sqlite3_db_filename(conn, "main") || (system && !strcmp(system->zName, "memdb"));
}

#define CPOOL__SQLITE_FLAGS (SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_URI)

static void *cpool__sqlite_open(void *ctx, cpool_call *call) {
    const cpool__sqlite *sqlite = ctx;
    cpool__sqlite_session *session = call->state = calloc(1, sizeof *session);
    sqlite3 *conn = NULL;
    int code = session ? sqlite3_open_v2(sqlite->path, &conn,
                                         CPOOL__SQLITE_FLAGS | SQLITE_OPEN_PRIVATECACHE, NULL)
                       : SQLITE_NOMEM;
    if (!code)
        code = cpool__sqlite_touch(conn);
    if (code) {
        int cause = sqlite3_system_errno(conn);
        call->permanent = code == SQLITE_NOTADB || code == SQLITE_CORRUPT ||
                          (code == SQLITE_CANTOPEN && cause != EMFILE && cause != ENFILE);
        /* A URI's parameters may hold a key. */
        cpool__call_fail(call, "%s: %.*s", sqlite3_errmsg(conn), (int)strcspn(sqlite->path, "?"),
                         sqlite->path);
    } else if (cpool__sqlite_is_in_memory(
                   conn)) { /* under a spelling that only SQLite sees through */
        call->permanent = true;
        cpool__call_fail(call, CPOOL__SQLITE_IN_MEMORY);
    } else {
        session->sqlite = sqlite;
        if (cpool__sqlite_set_up(sqlite, conn, call)) {
            if (!cpool__sqlite_is_engaged(conn))
                return conn;
            cpool__sqlite_close(ctx, conn, call);
            call->rolled_back = false;
            cpool__call_fail(call, "setup left a transaction or statement open");
            return NULL;
        }
    }
    sqlite3_close_v2(conn);
    free(session);
    return NULL;
}

static void cpool__sqlite_free(void *ctx) {
    cpool__sqlite *sqlite = ctx;
    cpool__secret_free(sqlite->path);
    cpool__secret_free(sqlite->setup_sql);
    free(sqlite);
}

/* ---- The path ---- */

/* Has SQLite parse a URI. Only an explicit mode, such as "rwc", makes it look at the file. */
static cpool_status cpool__sqlite_check_uri(const char *uri, cpool_error *error) {
    const char *name = uri + strlen("file:");
    size_t length = strcspn(name, "?#");
    bool in_memory = !length || (length == 8 && !strncmp(name, ":memory:", 8));
    sqlite3 *conn = NULL;
    int code = sqlite3_open_v2(uri, &conn, CPOOL__SQLITE_FLAGS | SQLITE_OPEN_MEMORY, NULL);
    cpool_status status = CPOOL_OK;
    if (code == SQLITE_ERROR || code == SQLITE_PERM)
        status = cpool_fail(error, CPOOL_INVALID, "path is malformed: %s", sqlite3_errmsg(conn));
    else if (in_memory || strstr(name + length, "mode=memory") ||
             strstr(name + length, "vfs=memdb"))
        status = cpool_fail(error, CPOOL_INVALID, CPOOL__SQLITE_IN_MEMORY);
    sqlite3_close(conn);
    return status;
}

/* Makes a relative path absolute, so that connections opened after a chdir find the same file. */
static cpool_status cpool__sqlite_anchor(const char *path, char **anchored, cpool_error *error) {
    bool uri = !strncmp(path, "file:", 5);
    const char *name = uri ? path + 5 : path;
    if (uri && cpool__sqlite_check_uri(path, error))
        return CPOOL_INVALID;
    if (!*name || !strcmp(name, ":memory:"))
        return cpool_fail(error, CPOOL_INVALID, CPOOL__SQLITE_IN_MEMORY);
    char folder[4096];
    if (*name == '/')
        return cpool__string_add(anchored, path) ? CPOOL_OK : cpool__adapter_no_memory(error);
    if (!getcwd(folder, sizeof folder))
        return cpool_fail(error, CPOOL_INVALID, "path is relative, and the current folder is gone");
    sqlite3_str *text = sqlite3_str_new(NULL);
    sqlite3_str_appendall(text, uri ? "file:" : "");
    for (const char *letter = folder; *letter; letter++)
        sqlite3_str_appendf(text, uri && strchr("%?#", *letter) ? "%%%02X" : "%c", *letter);
    sqlite3_str_appendf(text, "%s%s", folder[1] ? "/" : "", name);
    char *joined = sqlite3_str_finish(text);
    bool done = joined && cpool__string_add(anchored, joined);
    sqlite3_free(joined);
    return done ? CPOOL_OK : cpool__adapter_no_memory(error);
}

cpool_status cpool_sqlite_adapter(const cpool_sqlite_options *options, cpool_adapter *adapter,
                                  cpool_error *error) {
    if (!options || !options->path || !adapter)
        return cpool__adapter_null(options, "path", adapter, error);
    if (!sqlite3_threadsafe())
        return cpool_fail(error, CPOOL_INVALID, "this SQLite was built without thread support");
    cpool__sqlite *sqlite = calloc(1, sizeof *sqlite);
    if (!sqlite)
        return cpool__adapter_no_memory(error);
    cpool_status status = cpool__string_add(&sqlite->setup_sql, options->setup_sql)
                              ? cpool__sqlite_anchor(options->path, &sqlite->path, error)
                              : cpool__adapter_no_memory(error);
    if (status) {
        cpool__sqlite_free(sqlite);
        return status;
    }
    sqlite->options = *options;
    sqlite->options.path = sqlite->path;
    sqlite->options.setup_sql = sqlite->setup_sql;
    *adapter = (cpool_adapter){
        .ctx = sqlite,
        .create = cpool__sqlite_open,
        .validate = cpool__sqlite_validate,
        .close = cpool__sqlite_close,
        .reset = cpool__sqlite_reset,
        .on_release = cpool__sqlite_on_release,
        .detach = cpool__sqlite_detach,
        .fork_refusal = "SQLite cannot be used in a child that was forked while the database was "
                        "open: it could lose committed data. Create the pool after the fork",
        .free_ctx = cpool__sqlite_free};
    return CPOOL_OK;
}

cpool *cpool_sqlite_create(const cpool_sqlite_options *options, const cpool_policy *policy,
                           cpool_error *error) {
    cpool_adapter adapter = {0};
    if (cpool_sqlite_adapter(options, &adapter, error))
        return NULL;
    return cpool__adapter_pool(&adapter, policy, error);
}

#endif
