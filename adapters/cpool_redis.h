/* cpool's Redis adapter. A lease's conn is a blocking redisContext *. Link with -lhiredis (0.14 or
 * 1.x) and -luriparser. For rediss://, define CPOOL_REDIS_TLS beside CPOOL_IMPLEMENTATION and add
 * -lhiredis_ssl -lssl -lcrypto. docs/adapters.md is the manual. */
#include "cpool_socket.h"
#include "cpool_url.h"

#ifndef CPOOL_REDIS_H
#define CPOOL_REDIS_H
#include <hiredis/hiredis.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Only `url` is required. Strings are copied. */
typedef struct cpool_redis_options {
    /* redis://[[user]:password@]host[:port][/db], the same with rediss:// and the parameters
     * cacert, cert and key, or unix://[[user]:password@]/path[?db=number] */
    const char *url;
    /* Every borrower sees the session as these two left it, in this order. Both run again after
     * each reset: the commands in the same message, the callback on one of the pool's threads. To
     * fail, the callback writes call->message and returns false. */
    const char *setup_commands; /* one a line, as typed into redis-cli */
    bool (*setup)(void *ctx, redisContext *conn, cpool_call *call);
    cpool_credentials_callback *credentials;
    void *ctx;             /* for the callbacks */
    bool require_writable; /* a replica counts as dead; needs Redis 6.2 */
} cpool_redis_options;

/* Opens nothing, like cpool_create. A malformed URL gives NULL and CPOOL_INVALID. */
CPOOL_API cpool *cpool_redis_create(const cpool_redis_options *options, const cpool_policy *policy,
                                    cpool_error *error);

/* The adapter alone, to wrap. Unless a pool takes it, end with adapter->free_ctx(adapter->ctx). */
CPOOL_API cpool_status cpool_redis_adapter(const cpool_redis_options *options,
                                           cpool_adapter *adapter, cpool_error *error);

#ifdef __cplusplus
}
#endif
#endif

#if defined(CPOOL__COMPILED) && !defined(CPOOL__REDIS_IMPLEMENTED)
#define CPOOL__REDIS_IMPLEMENTED
#ifdef CPOOL_REDIS_TLS
#include "cpool_secure.h"
#include <hiredis/hiredis_ssl.h>
#endif

/* The adapter moves its own bytes, because hiredis would block, raise SIGPIPE and time each system
 * call apart. hiredis only parses the replies. The reset is one message:
 *
 *     PING, RESET | AUTH, SELECT, the setup commands | HELLO, PING token
 *
 * Replies that come before RESET's were the borrower's, and the last of them is QUEUED if a MULTI
 * was open. The token proves that the stream is in step. An open sends the last two parts of the
 * message, a probe the last one. */

#define CPOOL__REDIS_RESET "PING\r\nRESET\r\n"

typedef struct cpool__redis {
    cpool_redis_options options; /* without its strings */
    cpool__url url;
    char *commands; /* SELECT and the setup commands; NULL if none */
    bool local;
    struct ssl_ctx_st *secure;
} cpool__redis;

typedef enum cpool__redis_stage {
    CPOOL__REDIS_IDLE,
    CPOOL__REDIS_SKIPPING, /* up to RESET's reply */
    CPOOL__REDIS_REPLAYING,
    CPOOL__REDIS_PROBING
} cpool__redis_stage;

typedef struct cpool__redis_session {
    cpool__redis_stage stage;
    bool queued;     /* the last skipped reply was QUEUED */
    bool resettable; /* the server has RESET */
    char token[32];
    char *message;     /* holds the password */
    const char *probe; /* the message's last part */
    struct ssl_st *ssl;
    /* As the first borrower found them: */
    int descriptor, flags;
    cpool__socket_mode mode;
} cpool__redis_session;

/* ---- Transport ---- */

#ifdef CPOOL_REDIS_TLS
static cpool_status cpool__redis_load_tls(cpool__redis *redis, cpool_error *error) {
    const cpool__url *url = &redis->url;
    return cpool__secure_context(cpool__url_parameter(url, "cacert"),
                                 cpool__url_parameter(url, "cert"),
                                 cpool__url_parameter(url, "key"), &redis->secure, error);
}

/* hiredis takes the session over and says hello; the rest of the handshake is on our wire. */
static bool cpool__redis_start_tls(const cpool__redis *redis, redisContext *conn,
                                   cpool_call *call) {
    cpool__redis_session *session = call->state;
    SSL *ssl = cpool__secure_new(redis->secure, redis->url.host, call);
    if (!ssl)
        return false;
    fcntl(conn->fd, F_SETFL, O_NONBLOCK);
    conn->flags &= ~REDIS_BLOCK;
    if (redisInitiateSSL(conn, ssl) != REDIS_OK) {
        long verdict = SSL_get_verify_result(ssl);
        call->permanent = verdict != X509_V_OK;
        SSL_free(ssl);
        return cpool__call_fail(call, "the TLS handshake failed: %s",
                                call->permanent ? X509_verify_cert_error_string(verdict)
                                                : conn->errstr);
    }
    conn->flags |= REDIS_BLOCK;
    fcntl(conn->fd, F_SETFL, 0);
    session->ssl = ssl;
    return cpool__secure_handshake(ssl, conn->fd, call);
}
#else
static cpool_status cpool__redis_load_tls(cpool__redis *redis, cpool_error *error) {
    (void)redis;
    return cpool__url_refuse(error, "asks for TLS, which needs hiredis 1.0 or later with its TLS "
                                    "library: compile with -DCPOOL_REDIS_TLS, link -lhiredis_ssl");
}
#endif

/* Never blocks. Returns bytes moved, 0 to wait, or -1 for the end. */
static ssize_t cpool__redis_move(const cpool__redis_session *session, bool out, char *bytes,
                                 size_t size) {
#ifdef CPOOL_REDIS_TLS
    if (session->ssl)
        return cpool__secure_try(session->ssl, out ? CPOOL__SECURE_WRITE : CPOOL__SECURE_READ,
                                 bytes, size);
#endif
    return cpool__socket_outcome(
        out ? send(session->descriptor, bytes, size, MSG_DONTWAIT | MSG_NOSIGNAL)
            : recv(session->descriptor, bytes, size, MSG_DONTWAIT));
}

/* In a non-blocking hook the deadline is 0, so this never waits there. */
static bool cpool__redis_send(const char *request, cpool_call *call) {
    const cpool__redis_session *session = call->state;
    for (size_t left = strlen(request); left;) {
        ssize_t sent = cpool__redis_move(session, true, (char *)request, left);
        if (sent < 0)
            return cpool__call_fail(call, "the server closed the connection");
        if (!sent && !cpool__call_wait(session->descriptor, POLLOUT, call->deadline_ns))
            return cpool__call_fail(call, "the server is not reading");
        request += sent;
        left -= (size_t)sent;
    }
    return true;
}

/* CPOOL_READY with the next reply, which the caller frees, or CPOOL_PENDING at the deadline. */
static cpool_verdict cpool__redis_receive(redisContext *conn, redisReply **reply, int *reads,
                                          cpool_call *call) {
    const cpool__redis_session *session = call->state;
    for (;;) {
        void *parsed = NULL;
        if (redisGetReplyFromReader(conn, &parsed) != REDIS_OK)
            return cpool__call_broken(call, conn->errstr);
        if ((*reply = parsed))
            return CPOOL_READY;
        /* A call must end, however many replies the borrower left on their way. */
        if (++*reads > 4 && !cpool__call_milliseconds_left(call->deadline_ns))
            return CPOOL_PENDING;
        char bytes[16384]; /* a whole TLS record, so that none waits where poll cannot see it */
        ssize_t received = cpool__redis_move(session, false, bytes, sizeof bytes);
        if (received < 0)
            return cpool__call_broken(call, "the server closed the connection");
        if (received)
            redisReaderFeed(conn->reader, bytes, (size_t)received);
        else if (!cpool__call_wait(session->descriptor, POLLIN, call->deadline_ns))
            return CPOOL_PENDING;
    }
}

/* ---- Replies ---- */

static bool cpool__redis_is(const redisReply *reply, int type, const char *text) {
    return reply->type == type && !strcmp(reply->str, text);
}

static bool cpool__redis_is_replica(const redisReply *hello) {
    for (size_t i = 0; i + 1 < hello->elements; i += 2)
        if (cpool__redis_is(hello->element[i], REDIS_REPLY_STRING, "role"))
            return !cpool__redis_is(hello->element[i + 1], REDIS_REPLY_STRING, "master");
    return false;
}

static cpool_verdict cpool__redis_refused(const redisReply *reply, cpool_call *call) {
    static const char *const lasting[] = {"WRONGPASS",        "NOAUTH",       "NOPERM",
                                          "DENIED",           "ERR AUTH",     "ERR invalid",
                                          "ERR Client sent",  "ERR DB index", "ERR unknown",
                                          "ERR wrong number", "ERR SELECT"};
    for (size_t i = 0; i < sizeof lasting / sizeof *lasting; i++)
        call->permanent |= !strncmp(reply->str, lasting[i], strlen(lasting[i]));
    /* A server without AUTH would quote the password back. */
    const char *echo = strstr(reply->str, ", with args");
    cpool__call_fail(call, "%.*s", (int)(echo ? (size_t)(echo - reply->str) : strlen(reply->str)),
                     reply->str);
    return CPOOL_BROKEN;
}

static cpool_verdict cpool__redis_judge(const cpool__redis *redis, const redisReply *reply,
                                        cpool_call *call) {
    cpool__redis_session *session = call->state;
    if (session->stage == CPOOL__REDIS_SKIPPING) {
        if (cpool__redis_is(reply, REDIS_REPLY_STATUS, "RESET")) {
            call->rolled_back |= session->queued;
            session->stage = CPOOL__REDIS_REPLAYING;
        }
        session->queued = cpool__redis_is(reply, REDIS_REPLY_STATUS, "QUEUED");
        return CPOOL_PENDING;
    }
    if (reply->type == REDIS_REPLY_ERROR)
        return cpool__redis_refused(reply, call);
    if (cpool__redis_is(reply, REDIS_REPLY_STRING, session->token)) {
        session->stage = CPOOL__REDIS_IDLE;
        return CPOOL_READY;
    }
    if (redis->options.require_writable && reply->elements > 3)
        return cpool__redis_is_replica(reply)
                   ? cpool__call_broken(call, "the server is a read-only replica")
                   : CPOOL_PENDING;
    return session->stage == CPOOL__REDIS_PROBING
               ? cpool__call_broken(call, "a reply, MULTI or subscription was left behind")
               : CPOOL_PENDING;
}

/* Reads up to the token, for as long as the call allows. */
static cpool_verdict cpool__redis_collect(const cpool__redis *redis, redisContext *conn,
                                          cpool_call *call) {
    for (int reads = 0;;) {
        redisReply *reply = NULL;
        cpool_verdict verdict = cpool__redis_receive(conn, &reply, &reads, call);
        if (verdict != CPOOL_READY)
            return verdict;
        verdict = cpool__redis_judge(redis, reply, call);
        freeReplyObject(reply);
        if (verdict != CPOOL_PENDING)
            return verdict;
    }
}

static cpool_verdict cpool__redis_start(cpool__redis_stage stage, cpool_call *call) {
    cpool__redis_session *session = call->state;
    const char *request = stage == CPOOL__REDIS_PROBING ? session->probe : session->message;
    if (stage == CPOOL__REDIS_REPLAYING)
        request += strlen(CPOOL__REDIS_RESET);
    session->stage = stage;
    call->descriptor = session->descriptor;
    return cpool__redis_send(request, call) ? CPOOL_PENDING : CPOOL_BROKEN;
}

static bool cpool__redis_arrived(cpool_verdict verdict, cpool_call *call) {
    if (verdict == CPOOL_PENDING)
        cpool__call_fail(call, "the server did not answer in time");
    return verdict == CPOOL_READY;
}

static bool cpool__redis_exchange(const cpool__redis *redis, redisContext *conn,
                                  cpool__redis_stage stage, cpool_call *call) {
    return cpool__redis_start(stage, call) == CPOOL_PENDING &&
           cpool__redis_arrived(cpool__redis_collect(redis, conn, call), call);
}

/* One command's reply, which the caller frees, or NULL. */
static redisReply *cpool__redis_ask(redisContext *conn, const char *request, cpool_call *call) {
    redisReply *reply = NULL;
    if (cpool__redis_send(request, call))
        cpool__redis_arrived(cpool__redis_receive(conn, &reply, &(int){0}, call), call);
    return reply;
}

/* ---- Hooks ---- */

static cpool_verdict cpool__redis_begin_reset(const cpool__redis *redis, redisContext *conn,
                                              cpool_call *call) {
    const cpool__redis_session *session = call->state;
    if (!session->resettable)
        return cpool__call_broken(call, "the server has no RESET command");
    conn->flags = session->flags;
    if (redis->options.setup || strlen(session->message) > CPOOL__SURE_TO_FIT)
        return CPOOL_NEEDS_RESET;
    cpool_verdict verdict = cpool__redis_start(CPOOL__REDIS_SKIPPING, call);
    cpool__socket_set_mode(session->descriptor, &session->mode);
    return verdict;
}

static cpool_verdict cpool__redis_on_release(void *ctx, void *handle, cpool_call *call) {
    redisContext *conn = handle;
    const cpool__redis_session *session = call->state;
    if (conn->err)
        return cpool__call_broken(call, conn->errstr);
    if (conn->fd != session->descriptor || !conn->obuf || *conn->obuf)
        return cpool__call_broken(call, "a command was left unsent");
    if (call->unchanged && conn->reader->pos == conn->reader->len)
        return CPOOL_READY;
    return cpool__redis_begin_reset(ctx, conn, call);
}

static cpool_verdict cpool__redis_on_acquire(void *ctx, void *conn, cpool_call *call) {
    const cpool__redis_session *session = call->state;
    call->descriptor = session->descriptor;
    cpool__peer peer = cpool__peer_check(session->descriptor);
    if (peer == CPOOL__PEER_GONE)
        return cpool__call_broken(call, "the server closed the connection");
    if (peer == CPOOL__PEER_QUIET)
        return session->stage ? CPOOL_PENDING : CPOOL_READY;
    return session->stage ? cpool__redis_collect(ctx, conn, call)
                          : cpool__redis_begin_reset(ctx, conn, call);
}

static cpool_verdict cpool__redis_start_validate(void *ctx, void *conn, cpool_call *call) {
    (void)ctx, (void)conn;
    return cpool__redis_start(CPOOL__REDIS_PROBING, call);
}

static bool cpool__redis_validate(void *ctx, void *conn, cpool_call *call) {
    return cpool__redis_exchange(ctx, conn, CPOOL__REDIS_PROBING, call);
}

static bool cpool__redis_set_up(const cpool__redis *redis, redisContext *conn, cpool_call *call) {
    cpool__redis_session *session = call->state;
    if (!redis->options.setup) {
        cpool__socket_set_mode(session->descriptor, &session->mode);
        return true;
    }
    cpool__socket_mode limited = cpool__socket_limit(session->descriptor, call);
    conn->flags |= REDIS_BLOCK;
    if (!redis->options.setup(redis->options.ctx, conn, call) || conn->err) {
        if (!*call->message && conn->err)
            cpool__call_fail(call, "%s", conn->errstr);
        return cpool__call_blame(call, "the setup callback");
    }
    session->mode = cpool__socket_adopt(session->descriptor, &limited);
    return true;
}

static bool cpool__redis_reset(void *ctx, void *conn, cpool_call *call) {
    return cpool__redis_exchange(ctx, conn, CPOOL__REDIS_SKIPPING, call) &&
           cpool__redis_set_up(ctx, conn, call);
}

static void cpool__redis_detach(void *ctx, void *conn, cpool_call *call) {
    (void)ctx, (void)conn;
    cpool__redis_session *session = call->state;
    cpool__secret_free(session->message);
    free(session);
}

static void cpool__redis_close(void *ctx, void *conn, cpool_call *call) {
    redisFree(conn);
    cpool__redis_detach(ctx, NULL, call);
}

static void cpool__redis_forget(void *ctx, void *conn, cpool_call *call) {
    (void)ctx, (void)conn;
    close(((const cpool__redis_session *)call->state)->descriptor);
}

/* ---- Opening ---- */

static bool cpool__redis_compose(const cpool__redis *redis, const cpool_credentials *credentials,
                                 cpool_call *call) {
    cpool__redis_session *session = call->state;
    const char *user = *credentials->user ? credentials->user : redis->url.user;
    const char *password = *credentials->password ? credentials->password : redis->url.password;
    char *login = NULL, probe[64];
    int length = !password ? 0
                 : user    ? redisFormatCommand(&login, "AUTH %s %s", user, password)
                           : redisFormatCommand(&login, "AUTH %s", password);
    snprintf(session->token, sizeof session->token, "cpool-%lld", (long long)cpool__call_now());
    snprintf(probe, sizeof probe, "%sPING %s\r\n",
             redis->options.require_writable ? "HELLO\r\n" : "", session->token);
    const char *commands = redis->commands ? redis->commands : "";
    /* In one piece, so that no copy of the password is left behind by a realloc. */
    size_t size = sizeof CPOOL__REDIS_RESET + (size_t)length + strlen(commands) + strlen(probe);
    if (length >= 0 && (session->message = malloc(size))) {
        snprintf(session->message, size, CPOOL__REDIS_RESET "%s%s%s", login ? login : "", commands,
                 probe);
        session->probe = session->message + strlen(session->message) - strlen(probe);
    }
    if (login)
        cpool__secret_wipe(login, (size_t)length);
    redisFreeCommand(login);
    return session->message || cpool__call_fail(call, "out of memory");
}

static redisContext *cpool__redis_connect(const cpool__redis *redis, cpool_call *call) {
    cpool__redis_session *session = call->state;
    const cpool__url *url = &redis->url;
    session->descriptor = redis->local
                              ? cpool__socket_dial_unix(url->path, call)
                              : cpool__socket_dial(url->host, url->port ? url->port : 6379, call);
    if (session->descriptor < 0)
        return NULL;
    redisContext *conn = redisConnectFd(session->descriptor);
    if (!conn) {
        close(session->descriptor);
        cpool__call_fail(call, "out of memory");
    }
#ifdef CPOOL_REDIS_TLS
    if (conn && redis->secure && !cpool__redis_start_tls(redis, conn, call)) {
        redisFree(conn);
        return NULL;
    }
#endif
    return conn;
}

/* RESET needs no login. A server that turns the client away says why in its first reply. */
static bool cpool__redis_greet(redisContext *conn, cpool_call *call) {
    cpool__redis_session *session = call->state;
    redisReply *reply = cpool__redis_ask(conn, "RESET\r\n", call);
    if (!reply)
        return false;
    session->resettable = cpool__redis_is(reply, REDIS_REPLY_STATUS, "RESET");
    bool turned_away = reply->type == REDIS_REPLY_ERROR &&
                       (strstr(reply->str, "max number") || !strncmp(reply->str, "DENIED", 6));
    if (turned_away)
        cpool__redis_refused(reply, call);
    freeReplyObject(reply);
    return !turned_away;
}

/* Hosted servers often forbid CONFIG; then the limit stays unknown. */
static bool cpool__redis_read_idle_limit(redisContext *conn, cpool_call *call) {
    redisReply *reply = cpool__redis_ask(conn, "CONFIG GET timeout\r\n", call);
    if (!reply)
        return false;
    if (reply->elements == 2 && reply->element[1]->type == REDIS_REPLY_STRING)
        call->idle_limit_ms = strtoll(reply->element[1]->str, NULL, 10) * 1000;
    freeReplyObject(reply);
    return true;
}

static void *cpool__redis_open(void *ctx, cpool_call *call) {
    const cpool__redis *redis = ctx;
    cpool__redis_session *session = call->state = calloc(1, sizeof *session);
    if (!session) {
        cpool__call_fail(call, "out of memory");
        return NULL;
    }
    cpool_credentials credentials;
    bool composed = cpool__credentials_fetch(redis->options.credentials, redis->options.ctx,
                                             &credentials, call) &&
                    cpool__redis_compose(redis, &credentials, call);
    cpool__secret_wipe(&credentials, sizeof credentials);
    redisContext *conn = composed ? cpool__redis_connect(redis, call) : NULL;
    if (conn && cpool__redis_greet(conn, call) &&
        cpool__redis_exchange(redis, conn, CPOOL__REDIS_REPLAYING, call) &&
        cpool__redis_read_idle_limit(conn, call) && cpool__redis_set_up(redis, conn, call)) {
        session->flags = conn->flags;
        return conn;
    }
    cpool__redis_close(ctx, conn, call);
    return NULL;
}

static void cpool__redis_free(void *ctx) {
    cpool__redis *redis = ctx;
#ifdef CPOOL_REDIS_TLS
    SSL_CTX_free(redis->secure);
#endif
    cpool__url_free(&redis->url);
    free(redis->commands);
    free(redis);
}

/* ---- The URL ---- */

static cpool_status cpool__redis_read_address(cpool__redis *redis, cpool_error *error) {
    cpool__url *url = &redis->url;
    /* As redis-cli reads it: a lone word before the "@" is the password. */
    if (!url->password && !redis->options.credentials) {
        url->password = url->user;
        url->user = NULL;
    }
    redis->local = cpool__url_is_listed(url->scheme, "unix, redis+unix");
    if (redis->local && (url->host || url->port))
        return cpool__url_refuse(error, "for a socket has three slashes: unix:///path");
    if (redis->local && cpool__url_check_socket(url->path, error))
        return CPOOL_INVALID;
    if (!redis->local && !url->host && !cpool__string_add(&url->host, "localhost"))
        return cpool__adapter_no_memory(error);
    if (cpool__url_is_listed(url->scheme, "rediss"))
        return cpool__redis_load_tls(redis, error);
    for (const UriQueryListA *each = url->parameters; each; each = each->next)
        if (strcmp(each->key, "db") != 0)
            return cpool__url_refuse(error, "has parameters for TLS, but its scheme is not rediss");
    return CPOOL_OK;
}

static cpool_status cpool__redis_read_commands(cpool__redis *redis, const char *setup,
                                               cpool_error *error) {
    const char *database = cpool__url_parameter(&redis->url, "db");
    if (!redis->local && redis->url.path) {
        if (database && strcmp(database, redis->url.path + 1) != 0)
            return cpool__url_refuse(error, "names two databases");
        database = redis->url.path + 1;
    }
    long number = database ? cpool__url_number(database, strlen(database), INT_MAX) : 0;
    if (number < 0)
        return cpool__url_refuse(error, "has a database that is not a number");
    char select[40];
    snprintf(select, sizeof select, "SELECT %ld\r\n", number);
    bool done = cpool__string_add(&redis->commands, number ? select : NULL) &&
                cpool__string_add(&redis->commands, setup) &&
                cpool__string_add(&redis->commands, setup ? "\r\n" : NULL);
    return done ? CPOOL_OK : cpool__adapter_no_memory(error);
}

cpool_status cpool_redis_adapter(const cpool_redis_options *options, cpool_adapter *adapter,
                                 cpool_error *error) {
    if (!options || !options->url || !adapter)
        return cpool__adapter_null(options, "url", adapter, error);
    cpool__redis *redis = calloc(1, sizeof *redis);
    if (!redis)
        return cpool__adapter_no_memory(error);
    redis->options = *options;
    redis->options.url = redis->options.setup_commands = NULL;
    cpool_status status = cpool__url_parse(options->url, "redis, rediss, unix, redis+unix",
                                           "db, cacert, cert, key", &redis->url, error);
    if (!status)
        status = cpool__redis_read_address(redis, error);
    if (!status)
        status = cpool__redis_read_commands(redis, options->setup_commands, error);
    if (status) {
        cpool__redis_free(redis);
        return status;
    }
    *adapter = (cpool_adapter){.ctx = redis,
                               .create = cpool__redis_open,
                               .validate = cpool__redis_validate,
                               .close = cpool__redis_close,
                               .reset = cpool__redis_reset,
                               .on_release = cpool__redis_on_release,
                               .on_acquire = cpool__redis_on_acquire,
                               .start_validate = cpool__redis_start_validate,
                               .detach = cpool__redis_detach,
                               .forget = cpool__redis_forget,
                               .free_ctx = cpool__redis_free};
    return CPOOL_OK;
}

cpool *cpool_redis_create(const cpool_redis_options *options, const cpool_policy *policy,
                          cpool_error *error) {
    cpool_adapter adapter = {0};
    if (cpool_redis_adapter(options, &adapter, error))
        return NULL;
    return cpool__adapter_pool(&adapter, policy, error);
}

#endif
