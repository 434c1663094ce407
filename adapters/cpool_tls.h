/* cpool's TLS adapter, for an upstream with your own protocol. A lease's conn is an SSL * on a
 * blocking socket, and never raises SIGPIPE; after cpool_detach, close SSL_get_fd and SSL_free it.
 * Link with -lssl -lcrypto. docs/adapters.md is the manual. */
#include "cpool_tcp.h"
#include "cpool_secure.h"

#ifndef CPOOL_TLS_H
#define CPOOL_TLS_H
#include <openssl/ssl.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Only `host` and `port` are required. Strings are copied, and files are read at once. */
typedef struct cpool_tls_options {
    /* As in cpool_tcp_options: */
    const char *host;
    int port;
    cpool_protocol_callback *setup, *validate, *reset;
    void *ctx;

    const char *server_name;      /* what the certificate must be for; NULL: the host */
    const char *ca_file;          /* the authorities to trust; NULL: the system's */
    const char *certificate_file; /* the client's own chain, if the server asks for one */
    const char *key_file;         /* NULL: in certificate_file */
    SSL_CTX *context;             /* yours, in place of those three files; the pool shares it */
    bool insecure_skip_verify;    /* accept any certificate, and so any impostor */
} cpool_tls_options;

/* Opens nothing, like cpool_create. A bad host, port or file gives NULL and CPOOL_INVALID. */
CPOOL_API cpool *cpool_tls_create(const cpool_tls_options *options, const cpool_policy *policy,
                                  cpool_error *error);

/* The adapter alone, to wrap. Unless a pool takes it, end with adapter->free_ctx(adapter->ctx). */
CPOOL_API cpool_status cpool_tls_adapter(const cpool_tls_options *options, cpool_adapter *adapter,
                                         cpool_error *error);

#ifdef __cplusplus
}
#endif
#endif

#if defined(CPOOL__COMPILED) && !defined(CPOOL__TLS_IMPLEMENTED)
#define CPOOL__TLS_IMPLEMENTED

typedef struct cpool__tls {
    SSL_CTX *context;
    char *name;
    bool insecure;
    bool follows_records; /* there is no reset callback */
} cpool__tls;

/* A flag on the session's BIO, and none of OpenSSL's: the last application data was ours. */
#define CPOOL__TLS_SPOKE_LAST 0x10000000

/* The socket's counters would take a session ticket for a reply, so this follows the records. */
static void cpool__tls_note_record(int writing, int version, int part, const void *bytes,
                                   size_t size, SSL *ssl, void *unused) {
    (void)version, (void)unused;
    /* From version 1.3 on, every record's header claims application data. */
    int telling = SSL_version(ssl) >= TLS1_3_VERSION ? SSL3_RT_INNER_CONTENT_TYPE : SSL3_RT_HEADER;
    if (part == telling && size && *(const unsigned char *)bytes == SSL3_RT_APPLICATION_DATA)
        (writing ? BIO_set_flags : BIO_clear_flags)(SSL_get_rbio(ssl), CPOOL__TLS_SPOKE_LAST);
}

static void cpool__tls_begin_loan(void *conn, cpool__tcp_session *session) {
    (void)session;
    BIO_clear_flags(SSL_get_rbio(conn), CPOOL__TLS_SPOKE_LAST);
}

static bool cpool__tls_spoke_last(void *conn, const cpool__tcp_session *session) {
    (void)session;
    return BIO_test_flags(SSL_get_rbio(conn), CPOOL__TLS_SPOKE_LAST);
}

static void *cpool__tls_wrap(void *ctx, int descriptor, cpool_call *call) {
    const cpool__tls *tls = ctx;
    SSL *ssl = cpool__secure_new(tls->context, tls->name, call);
    if (ssl && tls->insecure)
        SSL_set_verify(ssl, SSL_VERIFY_NONE, NULL);
    if (ssl && tls->follows_records) /* newer OpenSSL ignores one set after the handshake */
        SSL_set_msg_callback(ssl, cpool__tls_note_record);
    if (ssl && cpool__secure_handshake(ssl, descriptor, call))
        return ssl;
    SSL_free(ssl);
    return NULL;
}

/* A readable socket may only hold a session ticket, and a quiet one says nothing of what OpenSSL
 * has already taken from it. */
static cpool__peer cpool__tls_check(void *conn, int descriptor) {
    if (SSL_get_shutdown(conn) || !SSL_is_init_finished(conn) || SSL_want_write(conn))
        return CPOOL__PEER_GONE;
    cpool__peer peer = cpool__peer_check(descriptor);
    if (peer == CPOOL__PEER_GONE || (peer == CPOOL__PEER_QUIET && !SSL_has_pending(conn)))
        return peer;
    char byte;
    int peeked = cpool__secure_try(conn, CPOOL__SECURE_PEEK, &byte, 1);
    ERR_clear_error();
    return peeked < 0 ? CPOOL__PEER_GONE : peeked ? CPOOL__PEER_SPOKE : CPOOL__PEER_QUIET;
}

static void cpool__tls_unwrap(void *conn) {
    cpool__secure_try(conn, CPOOL__SECURE_SHUTDOWN, NULL, 0);
    ERR_clear_error();
    SSL_free(conn);
}

static void cpool__tls_free(void *ctx) {
    cpool__tls *tls = ctx;
    SSL_CTX_free(tls->context);
    free(tls->name);
    free(tls);
}

static cpool_status cpool__tls_layer(const cpool_tls_options *options, cpool__tcp *tcp,
                                     cpool_error *error) {
    if (options->context && (options->ca_file || options->certificate_file || options->key_file))
        return cpool_fail(error, CPOOL_INVALID, "give either context or files for TLS, not both");
    if (options->server_name && !*options->server_name)
        return cpool_fail(error, CPOOL_INVALID, "server_name is empty");
    cpool__tls *tls = calloc(1, sizeof *tls);
    if (!tls)
        return cpool__adapter_no_memory(error);
    tcp->layer = (cpool__tcp_layer){cpool__tls_wrap,
                                    cpool__tls_check,
                                    cpool__tls_begin_loan,
                                    cpool__tls_spoke_last,
                                    cpool__tls_unwrap,
                                    cpool__tls_free,
                                    tls};
    tls->insecure = options->insecure_skip_verify;
    tls->follows_records = !options->reset;
    if (!cpool__string_add(&tls->name, options->server_name ? options->server_name : tcp->host))
        return cpool__adapter_no_memory(error);
    if (!options->context)
        return cpool__secure_context(options->ca_file, options->certificate_file, options->key_file,
                                     &tls->context, error);
    SSL_CTX_up_ref(options->context);
    tls->context = options->context;
    return CPOOL_OK;
}

cpool_status cpool_tls_adapter(const cpool_tls_options *options, cpool_adapter *adapter,
                               cpool_error *error) {
    if (!options || !adapter)
        return cpool__adapter_null(options, "host", adapter, error);
    cpool_tcp_options plain = {options->host,     options->port,  options->setup,
                               options->validate, options->reset, options->ctx};
    cpool_status status = cpool_tcp_adapter(&plain, adapter, error);
    if (!status && (status = cpool__tls_layer(options, adapter->ctx, error)))
        adapter->free_ctx(adapter->ctx);
    return status;
}

cpool *cpool_tls_create(const cpool_tls_options *options, const cpool_policy *policy,
                        cpool_error *error) {
    cpool_adapter adapter = {0};
    if (cpool_tls_adapter(options, &adapter, error))
        return NULL;
    return cpool__adapter_pool(&adapter, policy, error);
}

#endif
