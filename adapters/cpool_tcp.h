/* cpool's TCP adapter, for an upstream with your own protocol. A lease's conn is an int * that
 * points to a blocking socket; after cpool_detach, close the socket and free the pointer.
 * docs/adapters.md is the manual. */
#include "cpool_socket.h"

#ifndef CPOOL_TCP_H
#define CPOOL_TCP_H

#ifdef __cplusplus
extern "C" {
#endif

/* Speaks your protocol on one of the pool's threads. `conn` is as in a lease, and each read or
 * write gives up when the call's time is used. To fail, it writes call->message and returns false.
 */
typedef bool cpool_protocol_callback(void *ctx, void *conn, cpool_call *call);

/* Only `host` and `port` are required. Strings are copied. */
typedef struct cpool_tcp_options {
    const char *host; /* a name or an address */
    int port;
    /* The protocol's handshake. It may set call->permanent and call->idle_limit_ms, and the socket
     * timeouts and blocking mode that it sets hold for every borrower. */
    cpool_protocol_callback *setup;
    /* One round trip. Without it, a probe finds a peer that hung up but not one that went silent.
     */
    cpool_protocol_callback *validate;
    /* Runs after each cpool_release. Without it, that closes a connection whose borrower is seen to
     * have spoken last; end any unfinished exchange with cpool_evict all the same. */
    cpool_protocol_callback *reset;
    void *ctx; /* for the callbacks */
} cpool_tcp_options;

/* Opens nothing, like cpool_create. A bad host or port gives NULL and CPOOL_INVALID. */
CPOOL_API cpool *cpool_tcp_create(const cpool_tcp_options *options, const cpool_policy *policy,
                                  cpool_error *error);

/* The adapter alone, to wrap. Unless a pool takes it, end with adapter->free_ctx(adapter->ctx). */
CPOOL_API cpool_status cpool_tcp_adapter(const cpool_tcp_options *options, cpool_adapter *adapter,
                                         cpool_error *error);

#ifdef __cplusplus
}
#endif
#endif

#if defined(CPOOL__COMPILED) && !defined(CPOOL__TCP_IMPLEMENTED)
#define CPOOL__TCP_IMPLEMENTED

/* The kernel's struct tcp_info, of which libc declares too little. Its times are whole ticks. */
typedef struct cpool__tcp_traffic {
    uint32_t skip_1[6], unacknowledged;
    uint32_t skip_2[4], ms_since_sent, skip_3, ms_since_received, ms_since_acknowledged;
    uint32_t skip_4[21], unsent, skip_5;
    uint32_t segments_received, segments_sent; /* those with data */
} cpool__tcp_traffic;

typedef struct cpool__tcp_session {
    int descriptor;
    cpool__socket_mode mode;    /* as the first borrower found it */
    cpool__tcp_traffic traffic; /* before this loan, if there is no reset callback */
} cpool__tcp_session;

/* What lies between the socket and the borrower: nothing here, TLS in cpool_tls.h. */
typedef struct cpool__tcp_layer {
    void *(*wrap)(void *ctx, int descriptor, cpool_call *call); /* makes the lease's conn */
    cpool__peer (*check)(void *conn, int descriptor);           /* never blocks */
    void (*begin_loan)(void *conn, cpool__tcp_session *session);
    bool (*spoke_last)(void *conn, const cpool__tcp_session *session); /* since then */
    void (*unwrap)(void *conn);
    void (*free_ctx)(void *ctx);
    void *ctx;
} cpool__tcp_layer;

typedef struct cpool__tcp {
    cpool_tcp_options options; /* its host is the one below */
    char *host;
    cpool__tcp_layer layer;
} cpool__tcp;

static void *cpool__tcp_wrap(void *ctx, int descriptor, cpool_call *call) {
    (void)ctx;
    int *conn = malloc(sizeof *conn);
    if (conn)
        *conn = descriptor;
    else
        cpool__call_fail(call, "out of memory");
    return conn;
}

static cpool__peer cpool__tcp_check(void *conn, int descriptor) {
    (void)conn;
    return cpool__peer_check(descriptor);
}

/* Zeroes if it cannot be had. */
static cpool__tcp_traffic cpool__tcp_get_traffic(int descriptor) {
    cpool__tcp_traffic traffic = {0};
    getsockopt(descriptor, IPPROTO_TCP, TCP_INFO, &traffic, &(socklen_t){sizeof traffic});
    return traffic;
}

static void cpool__tcp_begin_loan(void *conn, cpool__tcp_session *session) {
    (void)conn;
    session->traffic = cpool__tcp_get_traffic(session->descriptor);
}

/* A borrower that sat on a silent connection for this long may have been waiting for a reply. */
#define CPOOL__TCP_SILENCE_MS 10

static bool cpool__tcp_spoke_last(void *conn, const cpool__tcp_session *session) {
    (void)conn;
    cpool__tcp_traffic now = cpool__tcp_get_traffic(session->descriptor);
    uint32_t sent = now.segments_sent - session->traffic.segments_sent;
    uint32_t received = now.segments_received - session->traffic.segments_received;
    if (now.unsent || !sent)
        return now.unsent;
    /* A reply acknowledges its request, so nothing sent or acknowledged after it was answered. */
    if (!received || now.unacknowledged || now.ms_since_sent < now.ms_since_received ||
        now.ms_since_acknowledged < now.ms_since_received)
        return true;
    /* Within one tick the order is unknown. */
    return now.ms_since_sent == now.ms_since_received && sent > received &&
           now.ms_since_received >= CPOOL__TCP_SILENCE_MS;
}

static cpool_verdict cpool__tcp_on_acquire(void *ctx, void *conn, cpool_call *call) {
    const cpool__tcp *tcp = ctx;
    cpool__tcp_session *session = call->state;
    if (!tcp->options.reset)
        tcp->layer.begin_loan(conn, session);
    cpool__peer peer = tcp->layer.check(conn, session->descriptor);
    if (peer == CPOOL__PEER_QUIET)
        return CPOOL_READY;
    return cpool__call_broken(call, peer == CPOOL__PEER_GONE
                                        ? "the peer closed the connection"
                                        : "the peer sent bytes that nobody read");
}

static cpool_verdict cpool__tcp_on_release(void *ctx, void *conn, cpool_call *call) {
    const cpool__tcp *tcp = ctx;
    const cpool__tcp_session *session = call->state;
    if (call->unchanged)
        return CPOOL_READY;
    if (tcp->options.reset)
        return CPOOL_NEEDS_RESET;
    if (tcp->layer.spoke_last(conn, session))
        return cpool__call_broken(call, "a reply may still be on its way");
    cpool__socket_set_mode(session->descriptor, &session->mode);
    return CPOOL_READY;
}

static bool cpool__tcp_converse(const cpool__tcp *tcp, cpool_protocol_callback *callback,
                                const char *name, void *conn, cpool_call *call) {
    if (!callback)
        return true;
    const cpool__tcp_session *session = call->state;
    cpool__socket_limit(session->descriptor, call);
    bool done = callback(tcp->options.ctx, conn, call);
    cpool__socket_set_mode(session->descriptor, &session->mode);
    return done || cpool__call_blame(call, name);
}

static bool cpool__tcp_validate(void *ctx, void *conn, cpool_call *call) {
    const cpool__tcp *tcp = ctx;
    return cpool__tcp_on_acquire(ctx, conn, call) == CPOOL_READY &&
           cpool__tcp_converse(tcp, tcp->options.validate, "the validate callback", conn, call);
}

static bool cpool__tcp_reset(void *ctx, void *conn, cpool_call *call) {
    const cpool__tcp *tcp = ctx;
    return cpool__tcp_converse(tcp, tcp->options.reset, "the reset callback", conn, call);
}

static void cpool__tcp_detach(void *ctx, void *conn, cpool_call *call) {
    (void)ctx, (void)conn;
    free(call->state);
}

static void cpool__tcp_forget(void *ctx, void *conn, cpool_call *call) {
    (void)ctx, (void)conn;
    close(((const cpool__tcp_session *)call->state)->descriptor);
}

static void cpool__tcp_close(void *ctx, void *conn, cpool_call *call) {
    const cpool__tcp *tcp = ctx;
    if (conn)
        tcp->layer.unwrap(conn);
    cpool__tcp_forget(ctx, NULL, call);
    free(call->state);
}

static bool cpool__tcp_set_up(const cpool__tcp *tcp, void *conn, cpool_call *call) {
    cpool__tcp_session *session = call->state;
    cpool__socket_mode limited = cpool__socket_limit(session->descriptor, call);
    if (!tcp->options.setup(tcp->options.ctx, conn, call))
        return cpool__call_blame(call, "the setup callback");
    session->mode = cpool__socket_adopt(session->descriptor, &limited);
    return true;
}

static void *cpool__tcp_open(void *ctx, cpool_call *call) {
    const cpool__tcp *tcp = ctx;
    cpool__tcp_session *session = call->state = calloc(1, sizeof *session);
    if (!session) {
        cpool__call_fail(call, "out of memory");
        return NULL;
    }
    if ((session->descriptor = cpool__socket_dial(tcp->host, tcp->options.port, call)) < 0) {
        free(session);
        return NULL;
    }
    void *conn = tcp->layer.wrap(tcp->layer.ctx, session->descriptor, call);
    /* With no handshake, only the probe can show that the peer serves. */
    if (conn && (tcp->options.setup ? cpool__tcp_set_up(tcp, conn, call)
                                    : cpool__tcp_validate(ctx, conn, call)))
        return conn;
    cpool__tcp_close(ctx, conn, call);
    return NULL;
}

static void cpool__tcp_free(void *ctx) {
    cpool__tcp *tcp = ctx;
    tcp->layer.free_ctx(tcp->layer.ctx);
    free(tcp->host);
    free(tcp);
}

static cpool_status cpool__tcp_check_address(char *host, int port, cpool_error *error) {
    size_t length = strlen(host);
    if (length > 2 && host[0] == '[' && host[length - 1] == ']') {
        memmove(host, host + 1, length - 2);
        host[length - 2] = 0;
    }
    /* An IPv6 address has at least two colons. */
    const char *colon = strchr(host, ':');
    if (!*host || length > 255 || strpbrk(host, "/@[] ") || (colon && !strchr(colon + 1, ':')))
        return cpool_fail(error, CPOOL_INVALID,
                          "host must be a name or an address alone, with no scheme or port");
    if (port < 1 || port > 65535)
        return cpool_fail(error, CPOOL_INVALID, "port is %d; it must be from 1 to 65535", port);
    return CPOOL_OK;
}

cpool_status cpool_tcp_adapter(const cpool_tcp_options *options, cpool_adapter *adapter,
                               cpool_error *error) {
    if (!options || !options->host || !adapter)
        return cpool__adapter_null(options, "host", adapter, error);
    cpool__tcp *tcp = calloc(1, sizeof *tcp);
    if (!tcp)
        return cpool__adapter_no_memory(error);
    tcp->layer = (cpool__tcp_layer){cpool__tcp_wrap,
                                    cpool__tcp_check,
                                    cpool__tcp_begin_loan,
                                    cpool__tcp_spoke_last,
                                    free,
                                    free,
                                    NULL};
    tcp->options = *options;
    tcp->options.host = tcp->host = cpool__string_trimmed(options->host);
    cpool_status status = tcp->host ? cpool__tcp_check_address(tcp->host, options->port, error)
                                    : cpool__adapter_no_memory(error);
    if (status) {
        cpool__tcp_free(tcp);
        return status;
    }
    *adapter = (cpool_adapter){.ctx = tcp,
                               .create = cpool__tcp_open,
                               .validate = cpool__tcp_validate,
                               .close = cpool__tcp_close,
                               .reset = cpool__tcp_reset,
                               .on_release = cpool__tcp_on_release,
                               .on_acquire = cpool__tcp_on_acquire,
                               .detach = cpool__tcp_detach,
                               .forget = cpool__tcp_forget,
                               .free_ctx = cpool__tcp_free};
    return CPOOL_OK;
}

cpool *cpool_tcp_create(const cpool_tcp_options *options, const cpool_policy *policy,
                        cpool_error *error) {
    cpool_adapter adapter = {0};
    if (cpool_tcp_adapter(options, &adapter, error))
        return NULL;
    return cpool__adapter_pool(&adapter, policy, error);
}

#endif
