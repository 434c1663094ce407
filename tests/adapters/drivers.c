#define _GNU_SOURCE
#include "drivers.h"
#include "cpool_mariadb.h"
#include "cpool_postgres.h"
#include "cpool_redis.h"
#include "cpool_sqlite.h"
#include "cpool_tls.h"
#include <ctype.h>
#include <err.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

const char *environment(const char *name) {
    const char *value = getenv(name);
    if (!value)
        errx(2, "%s is not set: run this under scripts/with-server", name);
    return value;
}

int server_port(const driver *self) {
    char name[64];
    snprintf(name, sizeof name, "CPOOL_%s_PORT", self->server);
    for (char *letter = name; *letter; letter++)
        *letter = (char)toupper(*letter);
    return (int)number(environment(name)) + (self == &redis_tls);
}

void server_control(const char *action, const char *kind) {
    const char *words[] = {environment("CPOOL_WITH_SERVER"), action, kind, NULL};
    pid_t child;
    int status;
    if (posix_spawn(&child, words[0], NULL, NULL, (char **)words, environ) ||
        waitpid(child, &status, 0) != child || status)
        errx(2, "could not %s %s", action, kind);
}

int64_t now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

void pause_ms(int64_t milliseconds) {
    usleep(milliseconds * 1000);
}

const char *ask(const driver *self, void *conn, const char *format, ...) {
    static _Thread_local char answer[512];
    char request[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(request, sizeof request, format, arguments);
    va_end(arguments);
    *answer = 0;
    return self->send(conn, request) && self->receive(conn, answer, sizeof answer) ? answer : NULL;
}

bool run_lines(const driver *self, void *conn, const char *lines) {
    for (int length; *lines; lines += length + (lines[length] == '\n')) {
        length = (int)strcspn(lines, "\n");
        if (!ask(self, conn, "%.*s", length, lines))
            return false;
    }
    return true;
}

long number(const char *answer) {
    return answer ? strtol(answer, NULL, 10) : -1;
}

cpool_status adapter_for(const driver *self, target *to, cpool_adapter *adapter,
                         cpool_error *error) {
    to->driver = self;
    if (self->server && !to->port)
        to->port = server_port(self);
    if (!to->host)
        to->host = self->tls ? "localhost" : "127.0.0.1";
    return self->adapter(to, adapter, error);
}

static bool set_up(void *ctx, void *conn, cpool_call *call) {
    const target *to = ctx;
    if (ask(to->driver, conn, "%s", to->setup_request))
        return true;
    snprintf(call->message, sizeof call->message, "refused %s", to->setup_request);
    return false;
}

/* `secure` is the query for TLS, which the authority's file then ends. */
static const char *url_for(const target *to, const char *scheme, const char *user,
                           const char *database, const char *plain, const char *secure) {
    static _Thread_local char url[1024];
    bool secured = to->driver->tls;
    snprintf(url, sizeof url, "%s://%s:%s@%s:%d/%s%s%s", scheme, to->user ? to->user : user,
             to->password ? to->password : environment("CPOOL_SERVER_PASSWORD"), to->host, to->port,
             to->database ? to->database : database, secured ? secure : plain,
             secured ? environment("CPOOL_TLS_CA") : "");
    return to->url ? to->url : url;
}

/* ---- PostgreSQL ---- */

static bool postgres_set_up(void *ctx, PGconn *conn, cpool_call *call) {
    return set_up(ctx, conn, call);
}

static cpool_status postgres_adapter(target *to, cpool_adapter *adapter, cpool_error *error) {
    cpool_postgres_options options = {.url = url_for(to, "postgresql", "cpool", "cpool",
                                                     "?sslmode=disable",
                                                     "?sslmode=verify-full&sslrootcert="),
                                      .setup_sql = to->setup_text,
                                      .setup = to->setup_request ? postgres_set_up : NULL,
                                      .credentials = to->credentials,
                                      .ctx = to,
                                      .require_writable = to->require_writable};
    return cpool_postgres_adapter(&options, adapter, error);
}

static bool postgres_send(void *conn, const char *request) {
    return PQsendQuery(conn, request);
}

static bool postgres_receive(void *conn, char *answer, size_t size) {
    bool fine = true;
    for (PGresult *result; (result = PQgetResult(conn)); PQclear(result)) {
        fine &= PQresultStatus(result) != PGRES_FATAL_ERROR;
        if (PQntuples(result))
            snprintf(answer, size, "%s", PQgetvalue(result, 0, 0));
    }
    return fine;
}

static int postgres_descriptor(void *conn) {
    return PQsocket(conn);
}

static void postgres_close(void *conn) {
    PQfinish(conn);
}

static const dialect postgres_dialect = {
    .echo = "SELECT %ld",
    .identity = "SELECT pg_backend_pid()",
    .kill = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE pid=%ld",
    .install = "SET LOCAL client_min_messages=error; DROP TABLE IF EXISTS numbers;"
               "CREATE TABLE numbers(n bigint PRIMARY KEY); CREATE SEQUENCE IF NOT EXISTS counter",
    .put = "INSERT INTO numbers VALUES(%ld)",
    .has = "SELECT count(*) FROM numbers WHERE n=%ld",
    .begin = "BEGIN",
    .commit = "COMMIT",
    .set_mark = "SET app.mark=%ld",
    .get_mark = "SELECT current_setting('app.mark',true)",
    .soil = LIST("SET TIME ZONE 'Pacific/Fiji'", "CREATE TEMP TABLE scratch(n int)",
                 "SELECT pg_advisory_lock(7)", "LISTEN borrowed", "PREPARE borrowed AS SELECT 1",
                 "DECLARE borrowed CURSOR WITH HOLD FOR SELECT 1", "SELECT nextval('counter')",
                 "SET client_encoding=LATIN1", "SET default_transaction_read_only=on",
                 "SET SESSION AUTHORIZATION pg_monitor", "SET ROLE pg_read_all_stats"),
    .observe = LIST("SHOW TimeZone", "SELECT to_regclass('scratch')",
                    "SELECT count(*) FROM pg_locks WHERE objid=7 AND pid=pg_backend_pid()",
                    "SELECT count(*) FROM pg_listening_channels()",
                    "SELECT count(*) FROM pg_prepared_statements",
                    "SELECT count(*) FROM pg_cursors", "SELECT lastval()", "SHOW client_encoding",
                    "SHOW transaction_read_only", "SELECT session_user", "SHOW role"),
    .add_user = "DO $$BEGIN CREATE USER guest; EXCEPTION WHEN duplicate_object THEN END$$",
    .set_password = "ALTER USER guest PASSWORD '%s'",
    .crowd = "ALTER USER guest CONNECTION LIMIT 1",
    .uncrowd = "ALTER USER guest CONNECTION LIMIT -1",
    .demote = "COPY (SELECT 'default_transaction_read_only=on') TO PROGRAM "
              "'cat >postgresql.auto.conf'; SELECT pg_reload_conf()",
    .promote = "COPY (SELECT '') TO PROGRAM 'cat >postgresql.auto.conf'; SELECT pg_reload_conf()",
    .limit_idle = "ALTER USER cpool SET idle_session_timeout='100s'",
    .unlimit_idle = "ALTER USER cpool RESET idle_session_timeout",
    .unknown_database = "nowhere"};

/* ---- Redis ---- */

static bool redis_set_up(void *ctx, redisContext *conn, cpool_call *call) {
    return set_up(ctx, conn, call);
}

static cpool_status redis_adapter(target *to, cpool_adapter *adapter, cpool_error *error) {
    cpool_redis_options options = {
        .url = url_for(to, to->driver->tls ? "rediss" : "redis", "", "2", "", "?cacert="),
        .setup_commands = to->setup_text,
        .setup = to->setup_request ? redis_set_up : NULL,
        .credentials = to->credentials,
        .ctx = to,
        .require_writable = to->require_writable};
    return cpool_redis_adapter(&options, adapter, error);
}

static bool redis_send(void *conn, const char *request) {
    int done = 0;
    bool fine = redisAppendCommand(conn, request) == REDIS_OK;
    while (fine && !done)
        fine = redisBufferWrite(conn, &done) == REDIS_OK;
    return fine;
}

static bool redis_receive(void *conn, char *answer, size_t size) {
    redisReply *reply;
    if (redisGetReply(conn, (void **)&reply) != REDIS_OK)
        return false;
    if (reply->type == REDIS_REPLY_INTEGER)
        snprintf(answer, size, "%lld", reply->integer);
    else if (reply->str)
        snprintf(answer, size, "%s", reply->str);
    bool fine = reply->type != REDIS_REPLY_ERROR;
    freeReplyObject(reply);
    return fine;
}

static int redis_descriptor(void *conn) {
    return ((redisContext *)conn)->fd;
}

static void redis_close(void *conn) {
    redisFree(conn);
}

static const dialect redis_dialect = {
    .echo = "ECHO %ld",
    .identity = "CLIENT ID",
    .kill = "CLIENT KILL ID %ld",
    .install = "DEL numbers",
    .put = "SADD numbers %ld",
    .has = "SISMEMBER numbers %ld",
    .begin = "MULTI",
    .commit = "EXEC",
    .set_mark = "CLIENT SETNAME %ld",
    .get_mark = "CLIENT GETNAME",
    .soil = LIST("SELECT 5", "CLIENT TRACKING on", "SUBSCRIBE borrowed"),
    .observe = LIST("EXISTS numbers", "CLIENT GETREDIR", "PING"),
    .add_user = "ACL SETUSER guest on +@all ~*",
    .set_password = "ACL SETUSER guest resetpass >%s",
    .crowd = "CONFIG SET maxclients 1",
    .uncrowd = "CONFIG SET maxclients 1000",
    .demote = "REPLICAOF 127.0.0.1 %ld",
    .promote = "REPLICAOF NO ONE",
    .limit_idle = "CONFIG SET timeout 100",
    .unlimit_idle = "CONFIG SET timeout 0",
    .unknown_database = "99"};

/* ---- MariaDB ---- */

static bool mariadb_set_up(void *ctx, MYSQL *conn, cpool_call *call) {
    return set_up(ctx, conn, call);
}

static cpool_status mariadb_adapter(target *to, cpool_adapter *adapter, cpool_error *error) {
    cpool_mariadb_options options = {.url =
                                         url_for(to, "mariadb", "cpool", "cpool", "", "?ssl-ca="),
                                     .setup_sql = to->setup_text,
                                     .setup = to->setup_request ? mariadb_set_up : NULL,
                                     .credentials = to->credentials,
                                     .ctx = to,
                                     .require_writable = to->require_writable};
    return cpool_mariadb_adapter(&options, adapter, error);
}

static bool mariadb_send(void *conn, const char *request) {
    return !mysql_send_query(conn, request, strlen(request));
}

static bool mariadb_receive(void *conn, char *answer, size_t size) {
    if (mysql_read_query_result(conn))
        return false;
    MYSQL_RES *result = mysql_store_result(conn);
    MYSQL_ROW row = result ? mysql_fetch_row(result) : NULL;
    if (row && row[0])
        snprintf(answer, size, "%s", row[0]);
    mysql_free_result(result);
    return !mysql_errno(conn);
}

static int mariadb_descriptor(void *conn) {
    return mysql_get_socket(conn);
}

static void mariadb_close(void *conn) {
    mysql_close(conn);
}

static const dialect mariadb_dialect = {
    .echo = "SELECT %ld",
    .identity = "SELECT CONNECTION_ID()",
    .kill = "KILL %ld",
    .install = "DROP TABLE IF EXISTS numbers\nCREATE TABLE numbers(n bigint PRIMARY KEY)\n"
               "CREATE ROLE IF NOT EXISTS clerk\nGRANT clerk TO cpool",
    .put = "INSERT INTO numbers VALUES(%ld)",
    .has = "SELECT count(*) FROM numbers WHERE n=%ld",
    .begin = "BEGIN",
    .commit = "COMMIT",
    .set_mark = "SET @mark=%ld",
    .get_mark = "SELECT @mark",
    .soil = LIST("SET time_zone='+05:00'", "CREATE TEMPORARY TABLE scratch(n int)",
                 "SELECT GET_LOCK(HEX(CONNECTION_ID()),0)", "PREPARE borrowed FROM 'SELECT 1'",
                 "SET NAMES gbk", "SET ROLE clerk", "USE mysql", "SET autocommit=0"),
    .observe = LIST("SELECT @@time_zone", "SELECT count(*) FROM cpool.scratch",
                    "SELECT IS_FREE_LOCK(HEX(CONNECTION_ID()))", "EXECUTE borrowed",
                    "SELECT @@collation_connection", "SELECT CURRENT_ROLE()", "SELECT DATABASE()",
                    "SELECT @@autocommit"),
    .add_user = "CREATE USER IF NOT EXISTS guest WITH MAX_USER_CONNECTIONS 99\n"
                "GRANT ALL ON cpool.* TO guest",
    .set_password = "ALTER USER guest IDENTIFIED BY '%s'",
    .crowd = "ALTER USER guest WITH MAX_USER_CONNECTIONS /*M! -1*/ /*!80000 1*/",
    .uncrowd = "ALTER USER guest WITH MAX_USER_CONNECTIONS 99",
    .demote = "SET GLOBAL read_only=1",
    .promote = "SET GLOBAL read_only=0",
    .limit_idle = "SET GLOBAL wait_timeout=100",
    .unlimit_idle = "SET GLOBAL wait_timeout=DEFAULT",
    .unknown_database = "nowhere"};

/* ---- SQLite ---- */

static bool sqlite_set_up(void *ctx, sqlite3 *conn, cpool_call *call) {
    return set_up(ctx, conn, call);
}

static cpool_status sqlite_adapter(target *to, cpool_adapter *adapter, cpool_error *error) {
    char path[256];
    snprintf(path, sizeof path, "%s/%d.db", environment("CPOOL_SERVERS"), getpid());
    cpool_sqlite_options options = {.path = to->url ? to->url : path,
                                    .setup_sql = to->setup_text,
                                    .setup = to->setup_request ? sqlite_set_up : NULL,
                                    .ctx = to};
    return cpool_sqlite_adapter(&options, adapter, error);
}

static _Thread_local char sqlite_answer[512];

static int sqlite_keep(void *unused, int columns, char **values, char **names) {
    (void)unused, (void)columns, (void)names;
    snprintf(sqlite_answer, sizeof sqlite_answer, "%s", values[0] ? values[0] : "");
    return 0;
}

static bool sqlite_send(void *conn, const char *request) {
    *sqlite_answer = 0;
    return !sqlite3_exec(conn, request, sqlite_keep, NULL, NULL);
}

static bool sqlite_receive(void *conn, char *answer, size_t size) {
    (void)conn;
    snprintf(answer, size, "%s", sqlite_answer);
    return true;
}

static void sqlite_close(void *conn) {
    sqlite3_close(conn);
}

static const dialect sqlite_dialect = {
    .echo = "SELECT %ld",
    .install = "DROP TABLE IF EXISTS numbers; CREATE TABLE numbers(n INTEGER PRIMARY KEY)",
    .put = "INSERT INTO numbers VALUES(%ld)",
    .has = "SELECT count(*) FROM numbers WHERE n=%ld",
    .begin = "BEGIN",
    .commit = "COMMIT",
    .set_mark = "PRAGMA analysis_limit=%ld",
    .get_mark = "PRAGMA analysis_limit",
    .soil = LIST("PRAGMA foreign_keys=ON", "CREATE TEMP TABLE scratch(n)",
                 "ATTACH ':memory:' AS other", "INSERT INTO numbers VALUES(NULL)"),
    .observe = LIST("PRAGMA foreign_keys", "SELECT count(*) FROM scratch",
                    "SELECT count(*) FROM other.sqlite_master", "SELECT last_insert_rowid()")};

/* ---- TCP and TLS, to a server that echoes lines ---- */

/* Skips what earlier borrowers left on its way. */
static bool echo_catch_up(void *ctx, void *conn, cpool_call *call) {
    (void)call;
    const driver *self = ((const target *)ctx)->driver;
    char line[512] = "";
    bool fine = self->send(conn, "pool");
    while (fine && strcmp(line, "pool") != 0)
        fine = self->receive(conn, line, sizeof line);
    return fine;
}

static cpool_status tcp_adapter(target *to, cpool_adapter *adapter, cpool_error *error) {
    cpool_tcp_options options = {.host = to->host,
                                 .port = to->port,
                                 .validate = echo_catch_up,
                                 .reset = echo_catch_up,
                                 .ctx = to};
    return cpool_tcp_adapter(&options, adapter, error);
}

static cpool_status tls_adapter(target *to, cpool_adapter *adapter, cpool_error *error) {
    cpool_tls_options options = {.host = to->host,
                                 .port = to->port,
                                 .validate = echo_catch_up,
                                 .reset = echo_catch_up,
                                 .ctx = to,
                                 .ca_file = environment("CPOOL_TLS_CA")};
    return cpool_tls_adapter(&options, adapter, error);
}

static int tcp_descriptor(void *conn) {
    return *(int *)conn;
}

static int tls_descriptor(void *conn) {
    return SSL_get_fd(conn);
}

static bool tcp_send(void *conn, const char *request) {
    char line[1100];
    int size = snprintf(line, sizeof line, "%s\n", request);
    return send(*(int *)conn, line, size, MSG_NOSIGNAL) == size;
}

static bool tls_send(void *conn, const char *request) {
    char line[1100];
    int size = snprintf(line, sizeof line, "%s\n", request);
    return SSL_write(conn, line, size) == size;
}

static bool tcp_byte(void *conn, char *byte) {
    return recv(*(int *)conn, byte, 1, 0) == 1;
}

static bool tls_byte(void *conn, char *byte) {
    return SSL_read(conn, byte, 1) == 1;
}

static bool read_line(bool (*next)(void *, char *), void *conn, char *line, size_t size) {
    for (char *end = line + size; line < end && next(conn, line); line++)
        if (*line == '\n') {
            *line = 0;
            return true;
        }
    return false;
}

static bool tcp_receive(void *conn, char *answer, size_t size) {
    return read_line(tcp_byte, conn, answer, size);
}

static bool tls_receive(void *conn, char *answer, size_t size) {
    return read_line(tls_byte, conn, answer, size);
}

static void tcp_close(void *conn) {
    close(*(int *)conn);
    free(conn);
}

static void tls_close(void *conn) {
    close(SSL_get_fd(conn));
    SSL_free(conn);
}

static const dialect echo_dialect = {.echo = "%ld"};

#define DRIVER(name, base, secure, dialect)                                                        \
    const driver name = {#name,                                                                    \
                         #base,                                                                    \
                         secure,                                                                   \
                         base##_adapter,                                                           \
                         base##_send,                                                              \
                         base##_receive,                                                           \
                         base##_descriptor,                                                        \
                         base##_close,                                                             \
                         &dialect##_dialect}
DRIVER(postgres, postgres, false, postgres);
DRIVER(postgres_tls, postgres, true, postgres);
DRIVER(redis, redis, false, redis);
DRIVER(redis_tls, redis, true, redis);
DRIVER(mariadb, mariadb, false, mariadb);
DRIVER(mariadb_tls, mariadb, true, mariadb);
DRIVER(tcp, tcp, false, echo);
DRIVER(tls, tls, true, echo);
const driver sqlite = {.name = "sqlite",
                       .adapter = sqlite_adapter,
                       .send = sqlite_send,
                       .receive = sqlite_receive,
                       .close = sqlite_close,
                       .says = &sqlite_dialect};
