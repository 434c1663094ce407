/* cpool's PostgreSQL adapter. A lease's conn is a PGconn *. Link with -lpq (version 14 or later).
 * docs/adapters.md is the manual. */
#include "cpool_common.h"

#ifndef CPOOL_POSTGRES_H
#define CPOOL_POSTGRES_H
#include <libpq-fe.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Only `url` is required. Strings are copied. */
typedef struct cpool_postgres_options {
    const char *url; /* a URL or keyword string, as libpq takes them */
    /* Every borrower sees the session as these two left it, in this order. Either may run again
     * after a reset. The callback runs on the pool's threads; to fail the open, it writes
     * call->message and returns false. */
    const char *setup_sql;
    bool (*setup)(void *ctx, PGconn *conn, cpool_call *call);
    cpool_credentials_callback *credentials;
    void *ctx; /* for the callbacks */
    /* A read-only server counts as dead. target_session_attrs=read-write implies this. */
    bool require_writable;
    /* The URL names a pooler in transaction mode, where a connection has no session of its own:
     * a release only ends an open transaction. */
    bool transaction_pooler;
} cpool_postgres_options;

/* Opens nothing, like cpool_create. A malformed URL gives NULL and CPOOL_INVALID. */
CPOOL_API cpool *cpool_postgres_create(const cpool_postgres_options *options,
                                       const cpool_policy *policy, cpool_error *error);

/* The adapter alone, to wrap. Unless a pool takes it, end with adapter->free_ctx(adapter->ctx). */
CPOOL_API cpool_status cpool_postgres_adapter(const cpool_postgres_options *options,
                                              cpool_adapter *adapter, cpool_error *error);

#ifdef __cplusplus
}
#endif
#endif

#if defined(CPOOL__COMPILED) && !defined(CPOOL__POSTGRES_IMPLEMENTED)
#define CPOOL__POSTGRES_IMPLEMENTED
#include <libpq-events.h>

/* The reset is one message, sent at release and collected at the next acquire. Without setup it is
 * DISCARD ALL. With setup it is DISCARD ALL spelled out, then statements that bring the setup back.
 * Whatever that message cannot put right goes to cpool__postgres_reset on one of the pool's
 * threads, whose last resort is DISCARD ALL and the whole setup again. */

typedef struct cpool__postgres {
    cpool_postgres_options options; /* its strings are the two below */
    char *url, *setup_sql;
} cpool__postgres;

typedef enum cpool__postgres_request {
    CPOOL__POSTGRES_NOTHING,
    CPOOL__POSTGRES_PROBE,
    CPOOL__POSTGRES_RESET
} cpool__postgres_request;

typedef struct cpool__postgres_session {
    cpool__postgres_request awaited;
    bool refused; /* part of the awaited answer was an error, or not what it should be */
    bool require_writable;
    bool doomed; /* the server has said that it is ending the session */

    char *reset; /* the message; NULL if only running the setup again restores the session */
    /* As the first borrower found them: */
    int backend, nonblocking, encoding;
    bool standard_strings;
    PGVerbosity verbosity;
    PGContextVisibility context;
    char prepared[64]; /* the answer to CPOOL__POSTGRES_PREPARED */
} cpool__postgres_session;

/* Changes if a prepared statement is added, dropped or replaced. */
#define CPOOL__POSTGRES_PREPARED                                                                   \
    "SELECT pg_catalog.concat(pg_catalog.count(*),' ',pg_catalog.date_part('epoch',"               \
    "pg_catalog.max(prepare_time))::numeric) AS cpool_prepared "                                   \
    "FROM pg_catalog.pg_prepared_statement()"

/* ---- Messages ---- */

/* Reports libpq's text on one line, without its hints and source locations. Returns false. */
static bool cpool__postgres_fail(cpool_call *call, const char *text) {
    size_t used = 0;
    *call->message = 0;
    for (size_t length; *text; text += length + (text[length] != 0)) {
        length = strcspn(text, "\n");
        if (!length || isspace((unsigned char)*text) || !strncmp(text, "LOCATION:", 9))
            continue;
        /* With several hosts, the last line is the one that ended the attempt. */
        if (used + length + 2 >= sizeof call->message)
            used = 0;
        snprintf(call->message + used, sizeof call->message - used, "%s%.*s", used ? "; " : "",
                 (int)length, text);
        used = strlen(call->message);
    }
    return false;
}

/* libpq shows the SQLSTATE of a failed connect only in verbose text. PgBouncer has one code for
 * everything, so its words are listed too, and so are libpq's for a bad option. */
static bool cpool__postgres_is_permanent(PGconn *conn) {
    static const char *const signs[] = {" 28P01: ",
                                        " 28000: ",
                                        " 3D000: ",
                                        " 42501: ",
                                        " 42704: ",
                                        " 22023: ",
                                        "authentication failed",
                                        "no such database",
                                        "no such user",
                                        "does not match host name",
                                        "certificate verify failed"};
    const char *text = PQerrorMessage(conn);
    for (size_t i = 0; i < sizeof signs / sizeof *signs; i++)
        if (strstr(text, signs[i]))
            return true;
    return PQconnectionNeedsPassword(conn) || !strncmp(text, "invalid ", 8);
}

/* libpq's own notice receiver, the same for every connection. */
static _Atomic(PQnoticeReceiver) cpool__postgres_notify;

/* A backend says goodbye a while before its socket closes. If that follows an answer directly,
 * libpq reads both and reports the goodbye only here. A result that outlives its session can still
 * bring notices, but never a goodbye. */
static void cpool__postgres_overhear(void *session, const PGresult *notice) {
    const char *code = PQresultErrorField(notice, PG_DIAG_SQLSTATE);
    const char *severity = PQresultErrorField(notice, PG_DIAG_SEVERITY_NONLOCALIZED);
    PQnoticeReceiver notify = cpool__postgres_notify;
    if ((code && !strncmp(code, "57P", 3)) || (severity && !strcmp(severity, "FATAL")))
        ((cpool__postgres_session *)session)->doomed = true;
    else
        notify(NULL, notice);
}

/* ---- Blocking requests ---- */

/* The result that ends a request, or its first error; the caller clears it. NULL if the connection
 * is of no more use. */
static PGresult *cpool__postgres_finish(PGconn *conn, cpool_call *call) {
    PGresult *kept = NULL;
    for (;;) {
        int unsent = PQflush(conn);
        if (unsent || PQisBusy(conn)) {
            if (unsent >= 0 && !cpool__call_wait(PQsocket(conn), unsent ? POLLIN | POLLOUT : POLLIN,
                                                 call->deadline_ns)) {
                cpool__call_fail(call, "the server did not answer in time");
                break;
            }
            if (unsent >= 0 && PQconsumeInput(conn))
                continue;
            cpool__postgres_fail(call, PQerrorMessage(conn));
            break;
        }
        PGresult *result = PQgetResult(conn);
        if (!result)
            return kept ? kept : PQmakeEmptyPGresult(conn, PGRES_COMMAND_OK);
        ExecStatusType status = PQresultStatus(result);
        bool failed = kept && PQresultStatus(kept) == PGRES_FATAL_ERROR;
        PQclear(failed ? result : kept);
        kept = failed ? kept : result;
        if (status == PGRES_COPY_IN || status == PGRES_COPY_OUT || status == PGRES_COPY_BOTH) {
            cpool__call_fail(call, "a COPY was left unfinished");
            break;
        }
    }
    PQclear(kept);
    return NULL;
}

/* The last result of `sql`, for the caller to clear, or NULL. Leaves libpq non-blocking. */
static PGresult *cpool__postgres_query(PGconn *conn, const char *sql, cpool_call *call) {
    if (PQsetnonblocking(conn, 1) || !PQsendQuery(conn, sql)) {
        cpool__postgres_fail(call, PQerrorMessage(conn));
        return NULL;
    }
    PGresult *result = cpool__postgres_finish(conn, call);
    if (!result || PQresultStatus(result) != PGRES_FATAL_ERROR)
        return result;
    cpool__postgres_fail(call, PQresultErrorMessage(result));
    PQclear(result);
    return NULL;
}

static bool cpool__postgres_run(PGconn *conn, const char *sql, cpool_call *call) {
    PGresult *result = cpool__postgres_query(conn, sql, call);
    bool done = result != NULL;
    PQclear(result);
    return done;
}

static const char *cpool__postgres_first(const PGresult *result) {
    return PQntuples(result) && PQnfields(result) ? PQgetvalue(result, 0, 0) : "";
}

static bool cpool__postgres_value(PGconn *conn, const char *sql, char value[static 64],
                                  cpool_call *call) {
    PGresult *result = cpool__postgres_query(conn, sql, call);
    if (!result)
        return false;
    snprintf(value, 64, "%s", cpool__postgres_first(result));
    PQclear(result);
    return true;
}

static bool cpool__postgres_is_on(const PGconn *conn, const char *parameter) {
    const char *value = PQparameterStatus(conn, parameter);
    return value && !strcmp(value, "on");
}

/* ---- Connecting ---- */

static const char *cpool__postgres_option(const PQconninfoOption *options, const char *keyword) {
    for (; options && options->keyword; options++)
        if (!strcmp(options->keyword, keyword) && options->val)
            return options->val;
    return "";
}

/* The parallel lists of hosts, addresses and ports that are still worth trying. */
enum {
    CPOOL__POSTGRES_LISTS = 3
};
typedef struct cpool__postgres_hosts {
    char *lists[CPOOL__POSTGRES_LISTS];
    int count;
    int64_t limit_ns; /* connect_timeout, which libpq itself applies only to blocking connects */
} cpool__postgres_hosts;

/* Asks libpq, which also knows the environment and service files. */
static bool cpool__postgres_learn(PGconn *conn, cpool__postgres_hosts *hosts,
                                  cpool__postgres_session *session) {
    static const char *const keywords[] = {"host", "hostaddr", "port"};
    PQconninfoOption *options = PQconninfo(conn);
    bool done = options != NULL;
    for (int i = 0; done && i < CPOOL__POSTGRES_LISTS; i++) {
        const char *list = cpool__postgres_option(options, keywords[i]);
        int count = 1;
        for (const char *comma = list; (comma = strchr(comma, ',')); comma++)
            count++;
        hosts->count = count > hosts->count ? count : hosts->count;
        done = cpool__string_add(&hosts->lists[i], list);
    }
    long seconds = strtol(cpool__postgres_option(options, "connect_timeout"), NULL, 10);
    hosts->limit_ns = seconds > 0 && seconds < INT_MAX ? (int64_t)seconds * 1000000000 : 0;
    if (!strcmp(cpool__postgres_option(options, "target_session_attrs"), "read-write"))
        session->require_writable = true;
    PQconninfoFree(options);
    return done;
}

/* A list of one item stands for every host. */
static char *cpool__postgres_item(char *list, int index) {
    for (char *comma; index-- && (comma = strchr(list, ','));)
        list = comma + 1;
    return list;
}

/* Takes the host that `conn` is waiting for off the lists. */
static bool cpool__postgres_drop_host(cpool__postgres_hosts *hosts, const PGconn *conn) {
    const char *silent[] = {PQhost(conn), PQhostaddr(conn), PQport(conn)};
    for (int index = 0; hosts->count > 1 && index < hosts->count; index++) {
        bool same = true;
        for (int i = 0; i < CPOOL__POSTGRES_LISTS; i++) {
            const char *item = cpool__postgres_item(hosts->lists[i], index);
            size_t length = strcspn(item, ",");
            same &= !length || (length == strlen(silent[i]) && !strncmp(item, silent[i], length));
        }
        if (!same)
            continue;
        for (int i = 0; i < CPOOL__POSTGRES_LISTS; i++) {
            char *item = cpool__postgres_item(hosts->lists[i], index), *comma = strchr(item, ',');
            if (comma)
                memmove(item, comma + 1, strlen(comma));
            else if (item != hosts->lists[i])
                item[-1] = 0;
        }
        hosts->count--;
        return true;
    }
    return false;
}

/* Drives the handshake until it ends, or until one host has used up its share of the time. */
static PostgresPollingStatusType
cpool__postgres_handshake(PGconn *conn, const cpool__postgres_hosts *hosts, cpool_call *call) {
    PostgresPollingStatusType status =
        PQstatus(conn) == CONNECTION_BAD ? PGRES_POLLING_FAILED : PGRES_POLLING_WRITING;
    const char *host = NULL;
    int64_t deadline = 0;
    for (int left = hosts->count; status != PGRES_POLLING_OK && status != PGRES_POLLING_FAILED;) {
        if (host != PQhost(conn)) {
            host = PQhost(conn);
            deadline = cpool__call_share(call->deadline_ns, left > 1 ? left-- : 1);
            if (hosts->limit_ns && cpool__call_now() + hosts->limit_ns < deadline)
                deadline = cpool__call_now() + hosts->limit_ns;
        }
        /* A name may have more addresses. libpq goes on to the next when a dial fails. */
        bool dialling_name = PQstatus(conn) == CONNECTION_STARTED && *PQhostaddr(conn) &&
                             strcmp(host, PQhostaddr(conn)) != 0;
        if (!cpool__call_wait(PQsocket(conn), status == PGRES_POLLING_READING ? POLLIN : POLLOUT,
                              dialling_name ? cpool__call_share(deadline, 2) : deadline)) {
            cpool__call_fail(call, "the server at \"%s\", port %s did not answer in time", host,
                             PQport(conn));
            if (!dialling_name || !cpool__call_milliseconds_left(deadline))
                return status;
            shutdown(PQsocket(conn), SHUT_RDWR);
            if ((status = PQconnectPoll(conn)) == PGRES_POLLING_FAILED)
                return PGRES_POLLING_WRITING;
        } else {
            status = PQconnectPoll(conn);
        }
    }
    return status;
}

static PGconn *cpool__postgres_connect(const cpool__postgres *postgres,
                                       const cpool_credentials *credentials, cpool_call *call) {
    /* Later values override the URL's, unless they are empty. */
    static const char *const keywords[] = {"dbname",   "user", "password", "host",
                                           "hostaddr", "port", NULL};
    cpool__postgres_session *session = call->state;
    cpool__postgres_hosts hosts = {0};
    PGconn *conn = NULL;
    for (bool again = true; again;) {
        const char *values[] = {postgres->url,
                                credentials->user,
                                credentials->password,
                                hosts.lists[0],
                                hosts.lists[1],
                                hosts.lists[2],
                                NULL};
        conn = PQconnectStartParams(keywords, values, 1);
        if (!conn || (!hosts.count && !cpool__postgres_learn(conn, &hosts, session))) {
            again = cpool__call_fail(call, "out of memory");
        } else {
            PGVerbosity verbosity = PQsetErrorVerbosity(conn, PQERRORS_VERBOSE);
            PostgresPollingStatusType status = cpool__postgres_handshake(conn, &hosts, call);
            PQsetErrorVerbosity(conn, verbosity);
            if (status == PGRES_POLLING_OK) {
                *call->message = 0;
                break;
            }
            if (status == PGRES_POLLING_FAILED) {
                call->permanent = cpool__postgres_is_permanent(conn);
                again = cpool__postgres_fail(call, PQerrorMessage(conn));
            } else {
                again = cpool__postgres_drop_host(&hosts, conn);
            }
        }
        PQfinish(conn);
        conn = NULL;
    }
    for (int i = 0; i < CPOOL__POSTGRES_LISTS; i++)
        free(hosts.lists[i]);
    return conn;
}

/* ---- Setup ----
 * Setup that only prepares statements, and sets what the server can list, is never run again: its
 * settings are replayed and its statements kept. The server cannot list a custom setting, and a
 * query may do anything, so the proof is a count: one changed setting for each SET, and no other
 * kind of command. */

typedef struct cpool__postgres_tally {
    int sets, prepares, others;
} cpool__postgres_tally;

static int cpool__postgres_count(PGEventId event, void *details, void *unused) {
    (void)unused;
    if (event != PGEVT_RESULTCREATE)
        return 1;
    PGEventResultCreate *created = details;
    cpool__postgres_tally *tally = PQinstanceData(created->conn, cpool__postgres_count);
    if (!tally)
        return 1;
    const char *tag = PQcmdStatus(created->result);
    if (!strcmp(tag, "SET"))
        tally->sets++;
    else if (!strcmp(tag, "PREPARE") ||
             (!*tag && PQresultStatus(created->result) == PGRES_COMMAND_OK))
        tally->prepares++;
    else
        tally->others++;
    return 1;
}

/* One row of statements for each setting. Identity comes last, since it may give up the right to
 * the others. One SET can change all of default_transaction_*, so they make one row. */
static PGresult *cpool__postgres_settings(PGconn *conn, cpool_call *call) {
    return cpool__postgres_query(
        conn,
        "SELECT pg_catalog.string_agg(pg_catalog.format("
        "';SELECT pg_catalog.set_config(%L,%L,false)',name,value),'' ORDER BY name) FROM ("
        "SELECT 0,name,pg_catalog.current_setting(name) FROM pg_catalog.pg_settings "
        "WHERE source='session' UNION ALL VALUES(1,'session_authorization',session_user::text),"
        "(2,'role',pg_catalog.current_setting('role'))) AS settings(place,name,value) "
        "GROUP BY place,pg_catalog.regexp_replace(name,'^default_transaction_.*','') ORDER BY "
        "place",
        call);
}

/* Adds to the reset, or gives up on having one. */
static void cpool__postgres_extend(cpool__postgres_session *session, const char *sql) {
    if (session->reset && !(sql && cpool__string_add(&session->reset, sql))) {
        free(session->reset);
        session->reset = NULL;
    }
}

/* Extends the reset by the rows that are new in `after`, and counts them. */
static int cpool__postgres_replay(cpool__postgres_session *session, const PGresult *before,
                                  const PGresult *after) {
    int changed = 0;
    for (int row = 0; row < PQntuples(after); row++) {
        bool old = false;
        for (int other = 0; other < PQntuples(before); other++)
            old |= !strcmp(PQgetvalue(after, row, 0), PQgetvalue(before, other, 0));
        if (!old) {
            cpool__postgres_extend(session, PQgetvalue(after, row, 0));
            changed++;
        }
    }
    return changed;
}

/* Runs `sql`, or the callback if that is NULL. */
static bool cpool__postgres_apply(const cpool__postgres *postgres, PGconn *conn, const char *sql,
                                  cpool_call *call) {
    const char *name = sql ? "setup_sql" : "the setup callback";
    *call->message = 0;
    if (sql ? !cpool__postgres_run(conn, sql, call)
            : PQsetnonblocking(conn, 0) ||
                  !postgres->options.setup(postgres->options.ctx, conn, call)) {
        if (!*call->message)
            cpool__postgres_fail(call, PQerrorMessage(conn));
        return cpool__call_blame(call, name);
    }
    if (PQtransactionStatus(conn) != PQTRANS_IDLE || PQpipelineStatus(conn) != PQ_PIPELINE_OFF)
        return cpool__call_fail(call, "%s left a transaction, query or pipeline open", name);
    if (!sql)
        ((cpool__postgres_session *)call->state)->nonblocking = PQisnonblocking(conn);
    return true;
}

/* As above, and teaches the reset to bring back what it did. */
static bool cpool__postgres_record(const cpool__postgres *postgres, PGconn *conn, const char *sql,
                                   cpool_call *call) {
    cpool__postgres_session *session = call->state;
    if (!session->reset)
        return cpool__postgres_apply(postgres, conn, sql, call);
    cpool__postgres_tally tally = {0};
    PGresult *before = cpool__postgres_settings(conn, call), *after = NULL;
    PQregisterEventProc(conn, cpool__postgres_count, "cpool", NULL);
    bool counted = PQsetInstanceData(conn, cpool__postgres_count, &tally);
    bool done = before && cpool__postgres_apply(postgres, conn, sql, call);
    PQsetInstanceData(conn, cpool__postgres_count, NULL);
    if (done && counted && sql && !tally.prepares) {
        cpool__postgres_extend(session, ";");
        cpool__postgres_extend(session, sql);
        cpool__postgres_extend(session, "\n"); /* it may end in a comment */
    } else if (done) {
        after = cpool__postgres_settings(conn, call);
        done = after != NULL;
        if (!done || !counted || tally.others ||
            cpool__postgres_replay(session, before, after) != tally.sets)
            cpool__postgres_extend(session, NULL);
    }
    PQclear(before);
    PQclear(after);
    return done;
}

/* Sets up a clean session and works out its reset. Once it is known that there can be none, later
 * calls do not look again. */
static bool cpool__postgres_set_up(const cpool__postgres *postgres, PGconn *conn, bool first,
                                   cpool_call *call) {
    cpool__postgres_session *session = call->state;
    bool plain = !postgres->setup_sql && !postgres->options.setup;
    bool wanted = first ? !postgres->options.transaction_pooler : session->reset != NULL;
    cpool__postgres_extend(session, NULL);
    if (wanted)
        cpool__string_add(&session->reset,
                          plain
                              ? "DISCARD ALL"
                              : "CLOSE ALL;SET SESSION AUTHORIZATION DEFAULT;RESET ROLE;RESET ALL;"
                                "UNLISTEN *;SELECT pg_catalog.pg_advisory_unlock_all();"
                                "DISCARD TEMP;DISCARD SEQUENCES");
    if (postgres->setup_sql && !cpool__postgres_record(postgres, conn, postgres->setup_sql, call))
        return false;
    if (postgres->options.setup && !cpool__postgres_record(postgres, conn, NULL, call))
        return false;
    if (!plain && session->reset) {
        if (!cpool__postgres_value(conn, CPOOL__POSTGRES_PREPARED, session->prepared, call))
            return false;
        cpool__postgres_extend(session, *session->prepared == '0' ? ";DEALLOCATE ALL"
                                                                  : ";" CPOOL__POSTGRES_PREPARED);
    }
    session->encoding = PQclientEncoding(conn);
    session->standard_strings = cpool__postgres_is_on(conn, "standard_conforming_strings");
    return true;
}

/* ---- Hooks that never block ---- */

static cpool_verdict cpool__postgres_send(PGconn *conn, cpool__postgres_request request,
                                          cpool_call *call) {
    cpool__postgres_session *session = call->state;
    const char *probe = session->require_writable ? "SHOW transaction_read_only" : "";
    if (!PQsendQuery(conn, request == CPOOL__POSTGRES_RESET ? session->reset : probe)) {
        cpool__postgres_fail(call, PQerrorMessage(conn));
        return CPOOL_BROKEN;
    }
    session->awaited = request;
    session->refused = false;
    call->descriptor = PQsocket(conn);
    return CPOOL_PENDING;
}

static cpool_verdict cpool__postgres_start_validate(void *ctx, void *conn, cpool_call *call) {
    (void)ctx;
    return cpool__postgres_send(conn, CPOOL__POSTGRES_PROBE, call);
}

/* The server parses the whole message before any of it undoes the borrower's settings. */
static bool cpool__postgres_can_replay(const PGconn *conn, const cpool__postgres_session *session) {
    return session->reset && PQclientEncoding(conn) == session->encoding &&
           cpool__postgres_is_on(conn, "standard_conforming_strings") == session->standard_strings;
}

static void cpool__postgres_drop_notifications(PGconn *conn) {
    for (PGnotify *notification; (notification = PQnotifies(conn));)
        PQfreemem(notification);
}

/* What the first value of a result must be, or NULL if any will do. */
static const char *cpool__postgres_expected(const PGresult *result,
                                            const cpool__postgres_session *session) {
    if (!PQnfields(result))
        return NULL;
    if (session->awaited == CPOOL__POSTGRES_PROBE)
        return "off";
    return strcmp(PQfname(result, 0), "cpool_prepared") ? NULL : session->prepared;
}

/* Takes in whatever has come of the awaited answer. */
static cpool_verdict cpool__postgres_collect(PGconn *conn, cpool_call *call) {
    cpool__postgres_session *session = call->state;
    if (!PQconsumeInput(conn)) {
        cpool__postgres_fail(call, PQerrorMessage(conn));
        return CPOOL_BROKEN;
    }
    while (!PQisBusy(conn)) {
        PGresult *result = PQgetResult(conn);
        bool resetting = session->awaited == CPOOL__POSTGRES_RESET;
        if (!result) {
            session->awaited = CPOOL__POSTGRES_NOTHING;
            if (resetting)
                cpool__postgres_drop_notifications(conn);
            return session->refused ? CPOOL_NEEDS_RESET : CPOOL_READY;
        }
        const char *expected = cpool__postgres_expected(result, session);
        if (PQresultStatus(result) == PGRES_FATAL_ERROR) {
            session->refused = true;
            cpool__postgres_fail(call, PQresultErrorMessage(result));
        } else if (expected && strcmp(cpool__postgres_first(result), expected) != 0) {
            session->refused = true;
            if (!resetting)
                cpool__call_fail(call, "the server is read-only");
        }
        PQclear(result);
        if (session->refused && !resetting)
            return CPOOL_BROKEN;
    }
    return CPOOL_PENDING;
}

static cpool_verdict cpool__postgres_on_acquire(void *ctx, void *conn, cpool_call *call) {
    const cpool__postgres_session *session = call->state;
    call->descriptor = PQsocket(conn);
    cpool_verdict verdict = session->awaited ? cpool__postgres_collect(conn, call) : CPOOL_READY;
    if (verdict != CPOOL_READY)
        return verdict;
    cpool__peer peer = cpool__peer_check(call->descriptor);
    if (peer == CPOOL__PEER_GONE || session->doomed)
        return cpool__call_broken(call, "the server closed the connection");
    if (peer == CPOOL__PEER_SPOKE) /* a notification or a goodbye: a probe tells which */
        return cpool__postgres_start_validate(ctx, conn, call);
    /* The server reports these with any answer, which covers a pool too busy to probe. */
    if (session->require_writable &&
        (cpool__postgres_is_on(conn, "default_transaction_read_only") ||
         cpool__postgres_is_on(conn, "in_hot_standby")))
        return cpool__call_broken(call, "the server is read-only");
    return CPOOL_READY;
}

static cpool_verdict cpool__postgres_on_release(void *ctx, void *conn, cpool_call *call) {
    const cpool__postgres *postgres = ctx;
    const cpool__postgres_session *session = call->state;
    if (PQstatus(conn) != CONNECTION_OK || PQbackendPID(conn) != session->backend)
        return cpool__call_broken(call, "the session ended during the loan");
    PQsetErrorVerbosity(conn, session->verbosity);
    PQsetErrorContextVisibility(conn, session->context);
    if (PQtransactionStatus(conn) != PQTRANS_IDLE || PQpipelineStatus(conn) != PQ_PIPELINE_OFF)
        return CPOOL_NEEDS_RESET;
    /* Being idle, libpq has nothing to flush here. */
    if (PQsetnonblocking(conn, session->nonblocking))
        return CPOOL_NEEDS_RESET;
    if (call->unchanged || postgres->options.transaction_pooler)
        return CPOOL_READY;
    if (!cpool__postgres_can_replay(conn, session) || strlen(session->reset) > CPOOL__SURE_TO_FIT)
        return CPOOL_NEEDS_RESET;
    return cpool__postgres_send(conn, CPOOL__POSTGRES_RESET, call);
}

/* ---- Hooks that block ---- */

static bool cpool__postgres_validate(void *ctx, void *conn, cpool_call *call) {
    cpool_verdict verdict = cpool__postgres_start_validate(ctx, conn, call);
    while (verdict == CPOOL_PENDING) {
        if (!cpool__call_wait(PQsocket(conn), POLLIN, call->deadline_ns))
            return cpool__call_fail(call, "the server did not answer in time");
        verdict = cpool__postgres_collect(conn, call);
    }
    return verdict == CPOOL_READY;
}

/* Brings the borrower's last request and transaction to an end. Nothing is cancelled: a cancel
 * could arrive late and hit the next borrower. */
static bool cpool__postgres_settle(PGconn *conn, cpool_call *call) {
    bool pipelined = PQpipelineStatus(conn) != PQ_PIPELINE_OFF;
    if (pipelined && (PQpipelineStatus(conn) == PQ_PIPELINE_ABORTED || !PQexitPipelineMode(conn)))
        return cpool__call_fail(call, "a pipeline was left unfinished");
    if (PQtransactionStatus(conn) == PQTRANS_ACTIVE) {
        PGresult *unread = cpool__postgres_finish(conn, call);
        if (!unread)
            return false;
        PQclear(unread);
    }
    if (PQtransactionStatus(conn) != PQTRANS_IDLE) {
        call->rolled_back = PQtransactionStatus(conn) != PQTRANS_UNKNOWN;
        return cpool__postgres_run(conn, "ROLLBACK", call);
    }
    if (!pipelined)
        return true;
    /* Commands sent without a sync leave a transaction that libpq cannot see, and that any plain
     * query would commit. BEGIN takes it over. */
    char wrote[64];
    if (!cpool__postgres_value(conn, "BEGIN;SELECT pg_catalog.txid_current_if_assigned()", wrote,
                               call))
        return false;
    call->rolled_back = *wrote != 0;
    return cpool__postgres_run(conn, "ROLLBACK", call);
}

/* Runs the reset message and drops the statements that the borrower prepared. False if that did not
 * bring back the setup. */
static bool cpool__postgres_restore(PGconn *conn, cpool_call *call) {
    const cpool__postgres_session *session = call->state;
    char prepared[64], sql[320];
    if (!cpool__postgres_can_replay(conn, session) ||
        !cpool__postgres_value(conn, session->reset, prepared, call))
        return false;
    if (!*prepared || !strcmp(prepared, session->prepared))
        return true;
    snprintf(sql, sizeof sql,
             "SELECT pg_catalog.string_agg(pg_catalog.format('DEALLOCATE %%I',name),';') "
             "FROM pg_catalog.pg_prepared_statement() "
             "WHERE pg_catalog.date_part('epoch',prepare_time)::numeric>%s",
             session->prepared + strcspn(session->prepared, " "));
    PGresult *surplus = cpool__postgres_query(conn, sql, call);
    bool dropped = surplus && cpool__postgres_run(conn, cpool__postgres_first(surplus), call);
    PQclear(surplus);
    return dropped && cpool__postgres_value(conn, CPOOL__POSTGRES_PREPARED, prepared, call) &&
           !strcmp(prepared, session->prepared);
}

static bool cpool__postgres_reset(void *ctx, void *conn, cpool_call *call) {
    const cpool__postgres *postgres = ctx;
    const cpool__postgres_session *session = call->state;
    if (!cpool__postgres_settle(conn, call))
        return false;
    if (!postgres->options.transaction_pooler && !cpool__postgres_restore(conn, call)) {
        if (PQtransactionStatus(conn) != PQTRANS_IDLE ||
            !cpool__postgres_run(conn, "DISCARD ALL", call) ||
            !cpool__postgres_set_up(postgres, conn, false, call))
            return false;
    }
    cpool__postgres_drop_notifications(conn);
    return !PQsetnonblocking(conn, session->nonblocking);
}

static void cpool__postgres_detach(void *ctx, void *conn, cpool_call *call) {
    (void)ctx;
    cpool__postgres_session *session = call->state;
    if (conn && PQsetNoticeReceiver(conn, NULL, NULL) == cpool__postgres_overhear)
        PQsetNoticeReceiver(conn, cpool__postgres_notify, NULL);
    free(session->reset);
    free(session);
    call->state = NULL;
}

static void cpool__postgres_close(void *ctx, void *conn, cpool_call *call) {
    const cpool__postgres_session *session = call->state;
    if (session->awaited) /* closing over unread bytes would put an error in the server's log */
        PQconsumeInput(conn);
    else if (PQtransactionStatus(conn) == PQTRANS_ACTIVE) /* the goodbye could block */
        shutdown(PQsocket(conn), SHUT_RDWR);
    PQfinish(conn);
    cpool__postgres_detach(ctx, NULL, call);
}

static bool cpool__postgres_read_idle_limit(PGconn *conn, cpool_call *call) {
    char milliseconds[64];
    if (!cpool__postgres_value(
            conn,
            "SELECT pg_catalog.date_part('epoch',1000*pg_catalog.current_setting("
            "'idle_session_timeout',true)::interval)::bigint",
            milliseconds, call))
        return PQtransactionStatus(conn) == PQTRANS_IDLE; /* a look-alike server may refuse it */
    call->idle_limit_ms = strtoll(milliseconds, NULL, 10);
    return true;
}

static void *cpool__postgres_open(void *ctx, cpool_call *call) {
    const cpool__postgres *postgres = ctx;
    cpool__postgres_session *session = call->state = calloc(1, sizeof *session);
    if (!session) {
        cpool__call_fail(call, "out of memory");
        return NULL;
    }
    session->require_writable = postgres->options.require_writable;
    cpool_credentials credentials;
    PGconn *conn = NULL;
    if (cpool__credentials_fetch(postgres->options.credentials, postgres->options.ctx, &credentials,
                                 call))
        conn = cpool__postgres_connect(postgres, &credentials, call);
    cpool__secret_wipe(&credentials, sizeof credentials);
    if (conn) {
        cpool__postgres_notify = PQsetNoticeReceiver(conn, NULL, NULL);
        PQsetNoticeReceiver(conn, cpool__postgres_overhear, session);
    }

    /* A pooler lets clients in with no server behind it, so there too a request must be seen to
     * work. */
    bool pooler = postgres->options.transaction_pooler;
    if (!conn || !cpool__postgres_set_up(postgres, conn, true, call) ||
        (!pooler && !cpool__postgres_read_idle_limit(conn, call)) ||
        ((pooler || session->require_writable) && !cpool__postgres_validate(ctx, conn, call))) {
        cpool__postgres_close(ctx, conn, call);
        return NULL;
    }
    PQsetnonblocking(conn, session->nonblocking);
    session->backend = PQbackendPID(conn);
    /* libpq has no getters for these. */
    session->verbosity = PQsetErrorVerbosity(conn, PQERRORS_DEFAULT);
    session->context = PQsetErrorContextVisibility(conn, PQSHOW_CONTEXT_ERRORS);
    PQsetErrorVerbosity(conn, session->verbosity);
    PQsetErrorContextVisibility(conn, session->context);
    return conn;
}

static void cpool__postgres_forget(void *ctx, void *conn, cpool_call *call) {
    (void)ctx, (void)call;
    close(PQsocket(conn));
}

static void cpool__postgres_free(void *ctx) {
    cpool__postgres *postgres = ctx;
    cpool__secret_free(postgres->url);
    free(postgres->setup_sql);
    free(postgres);
}

/* ---- The URL ---- */

/* libpq quotes what it could not parse. That may be a piece of the password. */
static void cpool__postgres_unquote(char *text) {
    for (char *quote = text; (quote = strchr(quote, '"')); quote += 3) {
        if (quote[1] && strchr("=]:/", quote[1]) && quote[2] == '"')
            continue; /* punctuation that libpq expected */
        while (quote > text && strchr(" :", quote[-1]))
            quote--;
        *quote = 0;
        return;
    }
}

/* A password with a raw "@" or "/" parses, and its pieces then show up in errors as the host or the
 * database. */
static bool cpool__postgres_is_ambiguous(const char *url) {
    if (strncmp(url, "postgresql://", 13) != 0 && strncmp(url, "postgres://", 11) != 0)
        return false;
    const char *start = strchr(url, '/') + 2, *rest = start + strcspn(start, "@/");
    const char *stray = *rest ? rest + 1 + strcspn(rest + 1, "@?") : rest;
    return *stray == '@' && memchr(start, ':', (size_t)(rest - start));
}

static bool cpool__postgres_are_ports(const char *list) {
    for (char *end;; list = end + 1) {
        long port = strtol(list, &end, 10);
        if ((end != list && (port < 1 || port > 65535)) || (*end && *end != ','))
            return false;
        if (!*end)
            return true;
    }
}

static cpool_status cpool__postgres_check(const char *url, cpool_error *error) {
    char *why = NULL;
    PQconninfoOption *parsed = PQconninfoParse(url, &why);
    cpool_status status = CPOOL_OK;
    if (!parsed && !why) {
        status = cpool__adapter_no_memory(error);
    } else if (!parsed) {
        why[strcspn(why, "\n")] = 0;
        if (strpbrk(url, "@:") || strstr(url, "pass"))
            cpool__postgres_unquote(why);
        status = cpool_fail(error, CPOOL_INVALID,
                            "url is neither postgresql://... nor keyword=value pairs: %s", why);
    } else if (cpool__postgres_is_ambiguous(url)) {
        status = cpool_fail(error, CPOOL_INVALID,
                            "url has a stray \"@\": in a password or name, write \"@\" as %%40 "
                            "and \"/\" as %%2F");
    } else if (!cpool__postgres_are_ports(cpool__postgres_option(parsed, "port"))) {
        status = cpool_fail(error, CPOOL_INVALID, "url has a port that is not from 1 to 65535");
    }
    PQfreemem(why);
    PQconninfoFree(parsed);
    return status;
}

cpool_status cpool_postgres_adapter(const cpool_postgres_options *options, cpool_adapter *adapter,
                                    cpool_error *error) {
    if (!options || !options->url || !adapter)
        return cpool__adapter_null(options, "url", adapter, error);
    if (options->transaction_pooler && options->setup_sql)
        return cpool_fail(error, CPOOL_INVALID,
                          "setup_sql cannot hold through a transaction_pooler: it would land on "
                          "one of the sessions that all clients share");
    cpool__postgres *postgres = calloc(1, sizeof *postgres);
    if (!postgres)
        return cpool__adapter_no_memory(error);
    postgres->url = cpool__string_trimmed(options->url);
    cpool_status status =
        postgres->url && cpool__string_add(&postgres->setup_sql, options->setup_sql)
            ? cpool__postgres_check(postgres->url, error)
            : cpool__adapter_no_memory(error);
    if (status) {
        cpool__postgres_free(postgres);
        return status;
    }
    postgres->options = *options;
    postgres->options.url = postgres->url;
    postgres->options.setup_sql = postgres->setup_sql;
    *adapter = (cpool_adapter){.ctx = postgres,
                               .create = cpool__postgres_open,
                               .validate = cpool__postgres_validate,
                               .close = cpool__postgres_close,
                               .reset = cpool__postgres_reset,
                               .on_release = cpool__postgres_on_release,
                               .on_acquire = cpool__postgres_on_acquire,
                               .start_validate = cpool__postgres_start_validate,
                               .detach = cpool__postgres_detach,
                               .forget = cpool__postgres_forget,
                               .free_ctx = cpool__postgres_free};
    return CPOOL_OK;
}

cpool *cpool_postgres_create(const cpool_postgres_options *options, const cpool_policy *policy,
                             cpool_error *error) {
    cpool_adapter adapter = {0};
    if (cpool_postgres_adapter(options, &adapter, error))
        return NULL;
    return cpool__adapter_pool(&adapter, policy, error);
}

#endif
