/* cpool's adapter for MariaDB and MySQL. A lease's conn is a MYSQL *. Link with -lmariadb (MariaDB
 * Connector/C 3.1 or later) and -luriparser. docs/adapters.md is the manual. */
#include "cpool_socket.h"
#include "cpool_url.h"

#ifndef CPOOL_MARIADB_H
#define CPOOL_MARIADB_H
#include <mariadb/mysql.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Only `url` is required. Strings are copied. Callbacks run on the pool's threads; to fail, they
 * write call->message and return false. */
typedef struct cpool_mariadb_options {
    /* mariadb://[user[:password]@][host][:port][/database], or mysql://, with the parameters
     * socket, charset (utf8mb4), ssl-mode, ssl-ca, ssl-cert and ssl-key */
    const char *url;
    /* Every borrower sees the session as these two left it, in this order. The server's reset
     * spares nothing, so both run again after it. */
    const char *setup_sql;
    bool (*setup)(void *ctx, MYSQL *conn, cpool_call *call);
    /* Runs once after each successful setup, before the reset or close that ends its statements:
     * the place for mysql_stmt_close. */
    void (*teardown)(void *ctx, MYSQL *conn);
    bool (*configure)(void *ctx, MYSQL *conn,
                      cpool_call *call); /* mysql_options, before connecting */
    cpool_credentials_callback *credentials;
    void *ctx;             /* for the callbacks */
    bool require_writable; /* a server with read_only set counts as dead */
} cpool_mariadb_options;

/* Opens nothing, like cpool_create. A malformed URL gives NULL and CPOOL_INVALID. */
CPOOL_API cpool *cpool_mariadb_create(const cpool_mariadb_options *options,
                                      const cpool_policy *policy, cpool_error *error);

/* The adapter alone, to wrap. Unless a pool takes it, end with adapter->free_ctx(adapter->ctx). */
CPOOL_API cpool_status cpool_mariadb_adapter(const cpool_mariadb_options *options,
                                             cpool_adapter *adapter, cpool_error *error);

#ifdef __cplusplus
}
#endif
#endif

#if defined(CPOOL__COMPILED) && !defined(CPOOL__MARIADB_IMPLEMENTED)
#define CPOOL__MARIADB_IMPLEMENTED
#include <mariadb/errmsg.h>
#include <mariadb/mysqld_error.h>
#include <pthread.h>
#include <signal.h>
#include <strings.h>

/* The driver cannot send a reset without waiting for it, so one of the pool's threads does both.
 * The server's reset keeps the database and the role and may lose the character set. One query
 * after it shows which of them to put back, and that the replies are still in step. */

typedef enum cpool__mariadb_security {
    CPOOL__MARIADB_DISABLED,
    CPOOL__MARIADB_PREFERRED,
    CPOOL__MARIADB_REQUIRED,
    CPOOL__MARIADB_VERIFY_CA, /* the driver then checks the host name too */
    CPOOL__MARIADB_VERIFY_IDENTITY
} cpool__mariadb_security;

typedef struct cpool__mariadb {
    cpool_mariadb_options options; /* without its strings */
    cpool__url url;
    char *setup_sql;
    cpool__mariadb_security security;
} cpool__mariadb;

/* The columns of a survey. The last three are the statements that would restore what they show. */
enum {
    CPOOL__MARIADB_TOKEN,
    CPOOL__MARIADB_READ_ONLY,
    CPOOL__MARIADB_WAIT_TIMEOUT,
    CPOOL__MARIADB_USER,
    CPOOL__MARIADB_NAMES,
    CPOOL__MARIADB_ROLE,
    CPOOL__MARIADB_DATABASE,
    CPOOL__MARIADB_COLUMNS
};

typedef struct cpool__mariadb_survey {
    MYSQL_RES *result;
    MYSQL_ROW row;
} cpool__mariadb_survey;

typedef struct cpool__mariadb_session {
    cpool__mariadb_survey fresh, ready; /* before and after the first setup */
    const char *charset;                /* the client's, before setup */
    unsigned long thread;
    unsigned autocommit; /* the status bit, after setup */
    bool set_up;         /* teardown is due */
} cpool__mariadb_session;

/* ---- Deadlines ----
 * The driver's own timeouts are whole seconds, and its non-blocking calls block under TLS. But it
 * lets us do its waiting, whenever the socket has refused to. */

static _Thread_local int64_t cpool__mariadb_deadline;

static int cpool__mariadb_wait(my_socket descriptor, my_bool reading, int timeout) {
    (void)timeout;
    if (cpool__call_wait(descriptor, reading ? POLLIN : POLLOUT, cpool__mariadb_deadline))
        return 1;
    errno = ETIMEDOUT;
    return 0;
}

static int cpool__mariadb_wait_at_open(my_socket descriptor, my_bool reading, int timeout) {
    fcntl(descriptor, F_SETFD, FD_CLOEXEC);
    if (reading)
        return cpool__mariadb_wait(descriptor, reading, timeout);
    /* This is the dial. The driver makes the socket block after it, and only a timeout then brings
     * the TLS handshake back here. Half of the time is kept for the host's other addresses. */
    setsockopt(descriptor, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){.tv_usec = 1},
               sizeof(struct timeval));
    if (cpool__call_wait(descriptor, POLLOUT, cpool__call_share(cpool__mariadb_deadline, 2)))
        return 1;
    errno = ETIMEDOUT;
    return 0;
}

typedef int cpool__mariadb_waiter(my_socket descriptor, my_bool reading, int timeout);

/* What cpool__mariadb_leave puts back. */
typedef struct cpool__mariadb_visit {
    cpool__mariadb_waiter *waiter;
    int flags; /* -1: not changed */
} cpool__mariadb_visit;

static cpool__mariadb_visit cpool__mariadb_enter(MYSQL *conn, const cpool_call *call) {
    cpool__mariadb_visit visit = {.flags = -1};
    cpool__mariadb_deadline = call->deadline_ns;
    mysql_get_optionv(conn, MARIADB_OPT_IO_WAIT, &visit.waiter);
    mysql_optionsv(conn, MARIADB_OPT_IO_WAIT, cpool__mariadb_wait);
    /* A reconnect would hide that the session, and its setup, are gone. */
    mysql_optionsv(conn, MYSQL_OPT_RECONNECT, &(my_bool){0});
    if (mysql_get_ssl_cipher(conn)) {
        visit.flags = fcntl(mysql_get_socket(conn), F_GETFL);
        fcntl(mysql_get_socket(conn), F_SETFL, visit.flags | O_NONBLOCK);
    }
    return visit;
}

/* Returns `done`. */
static bool cpool__mariadb_leave(MYSQL *conn, const cpool__mariadb_visit *visit, bool done) {
    mysql_optionsv(conn, MARIADB_OPT_IO_WAIT, visit->waiter);
    if (done && visit->flags >= 0)
        fcntl(mysql_get_socket(conn), F_SETFL, visit->flags);
    return done;
}

/* ---- Requests ---- */

static bool cpool__mariadb_fail(MYSQL *conn, cpool_call *call) {
    if (!cpool__call_milliseconds_left(call->deadline_ns))
        return cpool__call_fail(call, "the server did not answer in time");
    return cpool__call_fail(call, "%s (error %u)", mysql_error(conn), mysql_errno(conn));
}

static bool cpool__mariadb_run(MYSQL *conn, const char *sql, cpool_call *call) {
    int status = mysql_query(conn, sql);
    while (!status) {
        mysql_free_result(mysql_store_result(conn));
        status = mysql_errno(conn) ? 1 : mysql_more_results(conn) ? mysql_next_result(conn) : -1;
    }
    return !mysql_errno(conn) || cpool__mariadb_fail(conn, call);
}

/* The caller frees survey->result, even on failure. */
static bool cpool__mariadb_look(const cpool__mariadb *mariadb, MYSQL *conn,
                                cpool__mariadb_survey *survey, cpool_call *call) {
    const char *role = mariadb_connection(conn)
                           ? "IFNULL(CONCAT('`',REPLACE(CURRENT_ROLE(),'`','``'),'`'),'NONE')"
                       : mysql_get_server_version(conn) >= 80000 ? "CURRENT_ROLE()"
                                                                 : "NULL";
    char token[24], sql[512];
    snprintf(token, sizeof token, "%lld", (long long)cpool__call_now());
    snprintf(sql, sizeof sql,
             "SELECT %s a,@@read_only b,@@wait_timeout c,CURRENT_USER() d,"
             "CONCAT('SET NAMES ',@@character_set_client,' COLLATE ',@@collation_connection) e,"
             "CONCAT('SET ROLE ',%s) f,CONCAT('USE `',REPLACE(DATABASE(),'`','``'),'`') g LIMIT 1",
             token, role);
    if (mysql_query(conn, sql))
        return cpool__mariadb_fail(conn, call);
    survey->result = mysql_store_result(conn);
    survey->row = survey->result ? mysql_fetch_row(survey->result) : NULL;
    if (!survey->row || mysql_num_fields(survey->result) != CPOOL__MARIADB_COLUMNS ||
        !survey->row[CPOOL__MARIADB_TOKEN] || strcmp(survey->row[CPOOL__MARIADB_TOKEN], token) != 0)
        return cpool__call_fail(call, "a reply was left unread");
    const char *read_only = survey->row[CPOOL__MARIADB_READ_ONLY];
    return !mariadb->options.require_writable || cpool__url_is_listed(read_only, "0, OFF") ||
           cpool__call_fail(call, "the server is read-only");
}

static bool cpool__mariadb_is_in_step(const cpool__mariadb *mariadb, MYSQL *conn,
                                      cpool_call *call) {
    cpool__mariadb_survey survey = {0};
    bool done = cpool__mariadb_look(mariadb, conn, &survey, call);
    mysql_free_result(survey.result);
    return done;
}

static bool cpool__mariadb_same(const char *one, const char *other) {
    return one && other ? !strcmp(one, other) : one == other;
}

/* Puts back what the server's reset left different from a new session. */
static bool cpool__mariadb_mend(MYSQL *conn, MYSQL_ROW now, cpool_call *call) {
    const cpool__mariadb_session *session = call->state;
    MYSQL_ROW fresh = session->fresh.row, ready = session->ready.row;
    if (!cpool__mariadb_same(now[CPOOL__MARIADB_USER], fresh[CPOOL__MARIADB_USER]))
        return cpool__call_fail(call, "the borrower changed the user");
    /* The client escapes strings by its own idea of the character set. */
    bool reworded = strcmp(mysql_character_set_name(conn), session->charset) != 0;
    if (reworded && mysql_set_character_set(conn, session->charset))
        return cpool__mariadb_fail(conn, call);
    for (int column = CPOOL__MARIADB_NAMES; column < CPOOL__MARIADB_COLUMNS; column++) {
        if (!reworded && cpool__mariadb_same(now[column], fresh[column]))
            continue;
        if (fresh[column] && !cpool__mariadb_run(conn, fresh[column], call))
            return false;
        if (!fresh[column] && now[column] &&
            !(ready && cpool__mariadb_same(now[column], ready[column])))
            return cpool__call_fail(call, "the borrower chose a database, which cannot be undone");
    }
    return true;
}

static bool cpool__mariadb_wipe(const cpool__mariadb *mariadb, MYSQL *conn, cpool_call *call) {
    if (mysql_reset_connection(conn))
        return cpool__mariadb_fail(conn, call);
    cpool__mariadb_survey now = {0};
    bool done =
        cpool__mariadb_look(mariadb, conn, &now, call) && cpool__mariadb_mend(conn, now.row, call);
    mysql_free_result(now.result);
    return done;
}

/* ---- Setup ---- */

static bool cpool__mariadb_has_unread(const MYSQL *conn) {
    return conn->status != MYSQL_STATUS_READY || conn->server_status & SERVER_MORE_RESULTS_EXIST;
}

static bool cpool__mariadb_run_script(MYSQL *conn, const char *sql, cpool_call *call) {
    /* Borrowers keep the driver's guard against a second statement smuggled into a query. */
    if (!strchr(sql, ';') || conn->client_flag & CLIENT_MULTI_STATEMENTS)
        return cpool__mariadb_run(conn, sql, call);
    if (mysql_set_server_option(conn, MYSQL_OPTION_MULTI_STATEMENTS_ON))
        return cpool__mariadb_fail(conn, call);
    return cpool__mariadb_run(conn, sql, call) &&
           (!mysql_set_server_option(conn, MYSQL_OPTION_MULTI_STATEMENTS_OFF) ||
            cpool__mariadb_fail(conn, call));
}

static bool cpool__mariadb_set_up(const cpool__mariadb *mariadb, MYSQL *conn, cpool_call *call) {
    cpool__mariadb_session *session = call->state;
    if (mariadb->setup_sql && !cpool__mariadb_run_script(conn, mariadb->setup_sql, call))
        return cpool__call_blame(call, "setup_sql");
    if (mariadb->options.setup && !mariadb->options.setup(mariadb->options.ctx, conn, call)) {
        if (!*call->message && mysql_errno(conn))
            cpool__mariadb_fail(conn, call);
        return cpool__call_blame(call, "the setup callback");
    }
    session->set_up = true;
    session->autocommit = conn->server_status & SERVER_STATUS_AUTOCOMMIT;
    if (cpool__mariadb_has_unread(conn) || conn->server_status & SERVER_STATUS_IN_TRANS)
        return cpool__call_fail(call, "setup left a transaction or result open");
    return true;
}

static void cpool__mariadb_tear_down(const cpool__mariadb *mariadb, MYSQL *conn,
                                     cpool__mariadb_session *session) {
    if (session->set_up && mariadb->options.teardown)
        mariadb->options.teardown(mariadb->options.ctx, conn);
    session->set_up = false;
}

/* ---- Hooks ---- */

static bool cpool__mariadb_looks_unchanged(const MYSQL *conn, const cpool_call *call) {
    const cpool__mariadb_session *session = call->state;
    unsigned status = conn->server_status & (SERVER_STATUS_IN_TRANS | SERVER_STATUS_AUTOCOMMIT);
    return call->unchanged && status == session->autocommit;
}

static cpool_verdict cpool__mariadb_on_release(void *ctx, void *handle, cpool_call *call) {
    (void)ctx;
    MYSQL *conn = handle;
    const cpool__mariadb_session *session = call->state;
    if (mysql_get_socket(conn) < 0 || mysql_thread_id(conn) != session->thread)
        return cpool__call_broken(call, "the session ended during the loan");
    call->rolled_back = conn->server_status & SERVER_STATUS_IN_TRANS;
    if (cpool__mariadb_has_unread(conn))
        return cpool__call_broken(call, "a result was left unread");
    /* Without autocommit, a failed statement opens a transaction that the status does not show. And
     * a command is packet 0, so a count of 1 means that no reply to the last one has been read. */
    bool sure = session->autocommit && conn->net.pkt_nr != 1;
    return sure && cpool__mariadb_looks_unchanged(conn, call) ? CPOOL_READY : CPOOL_NEEDS_RESET;
}

/* The server never speaks unasked, except to say goodbye. */
static cpool_verdict cpool__mariadb_on_acquire(void *ctx, void *conn, cpool_call *call) {
    (void)ctx;
    if (cpool__peer_check(mysql_get_socket(conn)) == CPOOL__PEER_QUIET)
        return CPOOL_READY;
    return cpool__call_broken(call, "the server closed the connection, or a reply was left unread");
}

static bool cpool__mariadb_validate(void *ctx, void *conn, cpool_call *call) {
    const cpool__mariadb *mariadb = ctx;
    cpool__mariadb_visit visit = cpool__mariadb_enter(conn, call);
    bool alive = mariadb->options.require_writable
                     ? cpool__mariadb_is_in_step(mariadb, conn, call)
                     : !mysql_ping(conn) || cpool__mariadb_fail(conn, call);
    return cpool__mariadb_leave(conn, &visit, alive);
}

static bool cpool__mariadb_reset(void *ctx, void *conn, cpool_call *call) {
    const cpool__mariadb *mariadb = ctx;
    const cpool__mariadb_session *session = call->state;
    cpool__mariadb_visit visit = cpool__mariadb_enter(conn, call);
    if (cpool__mariadb_looks_unchanged(conn, call))
        return cpool__mariadb_leave(
            conn, &visit,
            cpool__mariadb_is_in_step(mariadb, conn, call) &&
                (session->autocommit ||
                 cpool__mariadb_run(conn, "ROLLBACK AND NO CHAIN NO RELEASE", call)));
    cpool__mariadb_tear_down(mariadb, conn, call->state);
    return cpool__mariadb_leave(conn, &visit,
                                cpool__mariadb_wipe(mariadb, conn, call) &&
                                    cpool__mariadb_set_up(mariadb, conn, call));
}

static void cpool__mariadb_detach(void *ctx, void *conn, cpool_call *call) {
    (void)ctx, (void)conn;
    cpool__mariadb_session *session = call->state;
    mysql_free_result(session->fresh.result);
    mysql_free_result(session->ready.result);
    free(session);
}

static void cpool__mariadb_close(void *ctx, void *conn, cpool_call *call) {
    if (conn) {
        cpool__mariadb_enter(conn, call);
        cpool__mariadb_tear_down(ctx, conn, call->state);
        mysql_close(conn);
    }
    cpool__mariadb_detach(ctx, NULL, call);
}

static void cpool__mariadb_forget(void *ctx, void *conn, cpool_call *call) {
    (void)ctx, (void)call;
    close(mysql_get_socket(conn));
}

/* ---- Opening ---- */

static bool cpool__mariadb_is_permanent(MYSQL *conn) {
    switch (mysql_errno(conn)) {
    case ER_ACCESS_DENIED_ERROR:
    case ER_ACCESS_DENIED_NO_PASSWORD_ERROR:
    case ER_DBACCESS_DENIED_ERROR:
    case ER_BAD_DB_ERROR:
    case ER_HOST_NOT_PRIVILEGED:
    case CR_CANT_READ_CHARSET:
    case CR_AUTH_PLUGIN_CANNOT_LOAD:
        return true;
    case CR_SSL_CONNECTION_ERROR: /* also the code for a handshake that was merely cut off */
        return strstr(mysql_error(conn), "certificate") || strstr(mysql_error(conn), "is required");
    default:
        return false;
    }
}

static void cpool__mariadb_configure(const cpool__mariadb *mariadb, MYSQL *conn) {
    const cpool__url *url = &mariadb->url;
    const char *charset = cpool__url_parameter(url, "charset");
    /* Left to itself, the driver takes "localhost" to mean a socket file and ignores the port. */
    unsigned protocol = url->host && !cpool__url_parameter(url, "socket") ? MYSQL_PROTOCOL_TCP
                                                                          : MYSQL_PROTOCOL_SOCKET;
    mysql_optionsv(conn, MYSQL_OPT_PROTOCOL, &protocol);
    mysql_optionsv(conn, MYSQL_SET_CHARSET_NAME, charset ? charset : "utf8mb4");
    if (mariadb->security)
        mysql_ssl_set(conn, cpool__url_parameter(url, "ssl-key"),
                      cpool__url_parameter(url, "ssl-cert"), cpool__url_parameter(url, "ssl-ca"),
                      NULL, NULL);
    mysql_optionsv(conn, MYSQL_OPT_SSL_ENFORCE, &(my_bool){mariadb->security ? 1 : 0});
    mysql_optionsv(conn, MYSQL_OPT_SSL_VERIFY_SERVER_CERT,
                   &(my_bool){mariadb->security >= CPOOL__MARIADB_VERIFY_CA ? 1 : 0});
}

static bool cpool__mariadb_connect(const cpool__mariadb *mariadb, MYSQL *conn,
                                   const cpool_credentials *credentials, cpool_call *call) {
    const cpool__url *url = &mariadb->url;
    const char *path = cpool__url_parameter(url, "socket");
    cpool__mariadb_configure(mariadb, conn);
    if (mariadb->options.configure && !mariadb->options.configure(mariadb->options.ctx, conn, call))
        return cpool__call_blame(call, "the configure callback");
    cpool__mariadb_visit visit = cpool__mariadb_enter(conn, call);
    mysql_optionsv(conn, MARIADB_OPT_IO_WAIT, cpool__mariadb_wait_at_open);
    if (!mysql_real_connect(conn, path ? NULL : url->host,
                            *credentials->user ? credentials->user : url->user,
                            *credentials->password ? credentials->password : url->password,
                            url->path ? url->path + 1 : NULL, (unsigned)url->port, path, 0)) {
        call->permanent = cpool__mariadb_is_permanent(conn);
        return cpool__mariadb_fail(conn, call);
    }
    int descriptor = mysql_get_socket(conn);
    fcntl(descriptor, F_SETFD, FD_CLOEXEC);
    cpool__socket_mode mode = cpool__socket_get_mode(descriptor);
    if (!mode.timeouts[0].tv_sec) /* ours, from the dial; the driver's are whole seconds */
        mode.timeouts[0].tv_usec = 0;
    cpool__socket_set_mode(descriptor, &mode);
    if (mariadb->security >= CPOOL__MARIADB_REQUIRED && !mysql_get_ssl_cipher(conn)) {
        call->permanent = true;
        return cpool__call_fail(call, "TLS is required, but the server does not offer it");
    }
    return cpool__mariadb_leave(conn, &visit, true);
}

/* The first borrower too gets a session that has been reset. Otherwise only that one would see the
 * server's init_connect, and a server that cannot reset would be found out late. */
static bool cpool__mariadb_prepare(const cpool__mariadb *mariadb, MYSQL *conn, cpool_call *call) {
    cpool__mariadb_session *session = call->state;
    session->thread = mysql_thread_id(conn);
    session->charset = mysql_character_set_name(conn);
    cpool__mariadb_visit visit = cpool__mariadb_enter(conn, call);
    if (!cpool__mariadb_look(mariadb, conn, &session->fresh, call) ||
        !cpool__mariadb_wipe(mariadb, conn, call) || !cpool__mariadb_set_up(mariadb, conn, call) ||
        !cpool__mariadb_look(mariadb, conn, &session->ready, call))
        return false;
    const char *seconds = session->ready.row[CPOOL__MARIADB_WAIT_TIMEOUT];
    call->idle_limit_ms = seconds ? strtoll(seconds, NULL, 10) * 1000 : 0;
    return cpool__mariadb_leave(conn, &visit, true);
}

static void *cpool__mariadb_open(void *ctx, cpool_call *call) {
    const cpool__mariadb *mariadb = ctx;
    if (!(call->state = calloc(1, sizeof(cpool__mariadb_session)))) {
        cpool__call_fail(call, "out of memory");
        return NULL;
    }
    MYSQL *conn = mysql_init(NULL);
    cpool_credentials credentials;
    bool connected = (conn || cpool__call_fail(call, "out of memory")) &&
                     cpool__credentials_fetch(mariadb->options.credentials, mariadb->options.ctx,
                                              &credentials, call) &&
                     cpool__mariadb_connect(mariadb, conn, &credentials, call);
    cpool__secret_wipe(&credentials, sizeof credentials);
    if (connected && cpool__mariadb_prepare(mariadb, conn, call))
        return conn;
    cpool__mariadb_close(ctx, conn, call);
    return NULL;
}

static void cpool__mariadb_free(void *ctx) {
    cpool__mariadb *mariadb = ctx;
    cpool__url_free(&mariadb->url);
    free(mariadb->setup_sql);
    free(mariadb);
}

/* The driver's start-up ignores SIGPIPE for the whole process, over the program's own handler. */
static void cpool__mariadb_start_driver(void) {
    struct sigaction before;
    sigaction(SIGPIPE, NULL, &before);
    mysql_library_init(0, NULL, NULL);
    sigaction(SIGPIPE, &before, NULL);
}

/* ---- The URL ---- */

static cpool_status cpool__mariadb_read_security(cpool__mariadb *mariadb, cpool_error *error) {
    static const char *const modes[] = {"DISABLED", "PREFERRED", "REQUIRED", "VERIFY_CA",
                                        "VERIFY_IDENTITY"};
    const cpool__url *url = &mariadb->url;
    const char *mode = cpool__url_parameter(url, "ssl-mode");
    if (!mode) {
        if (cpool__url_parameter(url, "ssl-ca") || cpool__url_parameter(url, "ssl-cert") ||
            cpool__url_parameter(url, "ssl-key"))
            mariadb->security = CPOOL__MARIADB_VERIFY_IDENTITY;
        return CPOOL_OK;
    }
    for (size_t i = 0; i < sizeof modes / sizeof *modes; i++)
        if (!strcasecmp(mode, modes[i])) {
            mariadb->security = (cpool__mariadb_security)i;
            return CPOOL_OK;
        }
    return cpool__url_refuse(error, "has an ssl-mode other than DISABLED, PREFERRED, REQUIRED, "
                                    "VERIFY_CA, VERIFY_IDENTITY");
}

static cpool_status cpool__mariadb_read(cpool__mariadb *mariadb,
                                        const cpool_mariadb_options *options, cpool_error *error) {
    cpool__url *url = &mariadb->url;
    cpool_status status =
        cpool__url_parse(options->url, "mariadb, mysql",
                         "socket, charset, ssl-mode, ssl-ca, ssl-cert, ssl-key", url, error);
    if (status)
        return status;
    const char *path = cpool__url_parameter(url, "socket");
    if (path && cpool__url_check_socket(path, error))
        return CPOOL_INVALID;
    if (path && url->host && strcmp(url->host, "localhost") != 0)
        return cpool__url_refuse(error, "has both a host and a socket");
    if (!url->host && url->port && !cpool__string_add(&url->host, "localhost"))
        return cpool__adapter_no_memory(error);
    if (options->setup_sql) {
        if (!(mariadb->setup_sql = cpool__string_trimmed(options->setup_sql)))
            return cpool__adapter_no_memory(error);
        if (!*mariadb->setup_sql) { /* the server refuses an empty query */
            free(mariadb->setup_sql);
            mariadb->setup_sql = NULL;
        }
    }
    return cpool__mariadb_read_security(mariadb, error);
}

cpool_status cpool_mariadb_adapter(const cpool_mariadb_options *options, cpool_adapter *adapter,
                                   cpool_error *error) {
    if (!options || !options->url || !adapter)
        return cpool__adapter_null(options, "url", adapter, error);
    cpool__mariadb *mariadb = calloc(1, sizeof *mariadb);
    if (!mariadb)
        return cpool__adapter_no_memory(error);
    mariadb->options = *options;
    mariadb->options.url = mariadb->options.setup_sql = NULL;
    cpool_status status = cpool__mariadb_read(mariadb, options, error);
    if (status) {
        cpool__mariadb_free(mariadb);
        return status;
    }
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, cpool__mariadb_start_driver);
    *adapter = (cpool_adapter){.ctx = mariadb,
                               .create = cpool__mariadb_open,
                               .validate = cpool__mariadb_validate,
                               .close = cpool__mariadb_close,
                               .reset = cpool__mariadb_reset,
                               .on_release = cpool__mariadb_on_release,
                               .on_acquire = cpool__mariadb_on_acquire,
                               .detach = cpool__mariadb_detach,
                               .forget = cpool__mariadb_forget,
                               .free_ctx = cpool__mariadb_free};
    return CPOOL_OK;
}

cpool *cpool_mariadb_create(const cpool_mariadb_options *options, const cpool_policy *policy,
                            cpool_error *error) {
    cpool_adapter adapter = {0};
    if (cpool_mariadb_adapter(options, &adapter, error))
        return NULL;
    return cpool__adapter_pool(&adapter, policy, error);
}

#endif
