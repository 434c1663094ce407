/* Private to cpool's adapters: the client side of TLS. Link with -lssl -lcrypto. */
#include "cpool_socket.h"

#if defined(CPOOL__COMPILED) && !defined(CPOOL__SECURE_IMPLEMENTED)
#define CPOOL__SECURE_IMPLEMENTED
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <pthread.h>

/* ---- The wire ----
 * OpenSSL's socket BIO raises SIGPIPE, and can only stop blocking through fcntl. This one does
 * neither, for borrowers as well as the pool. It does not own the descriptor. */

typedef struct cpool__wire {
    int descriptor;
    int flags; /* MSG_DONTWAIT while the pool uses it */
    bool ended;
} cpool__wire;

static int cpool__wire_write(BIO *bio, const char *bytes, int size) {
    const cpool__wire *wire = BIO_get_data(bio);
    ssize_t sent = send(wire->descriptor, bytes, (size_t)size, wire->flags | MSG_NOSIGNAL);
    BIO_clear_retry_flags(bio);
    if (!cpool__socket_outcome(sent))
        BIO_set_retry_write(bio);
    return (int)sent;
}

static int cpool__wire_read(BIO *bio, char *bytes, int size) {
    cpool__wire *wire = BIO_get_data(bio);
    ssize_t received = recv(wire->descriptor, bytes, (size_t)size, wire->flags);
    wire->ended = !received;
    BIO_clear_retry_flags(bio);
    if (!cpool__socket_outcome(received))
        BIO_set_retry_read(bio);
    return (int)received;
}

static long cpool__wire_control(BIO *bio, int command, long number, void *place) {
    (void)number;
    const cpool__wire *wire = BIO_get_data(bio);
    if (command != BIO_C_GET_FD)
        return command == BIO_CTRL_FLUSH || (command == BIO_CTRL_EOF && wire->ended);
    if (place)
        *(int *)place = wire->descriptor;
    return wire->descriptor;
}

static int cpool__wire_destroy(BIO *bio) {
    free(BIO_get_data(bio));
    return 1;
}

/* Kept for good, since a detached connection outlives its pool. */
static BIO_METHOD *cpool__wire_method;

static void cpool__wire_define(void) {
    BIO_METHOD *method =
        BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK | BIO_TYPE_DESCRIPTOR, "cpool");
    if (!method)
        return;
    BIO_meth_set_write(method, cpool__wire_write);
    BIO_meth_set_read(method, cpool__wire_read);
    BIO_meth_set_ctrl(method, cpool__wire_control);
    BIO_meth_set_destroy(method, cpool__wire_destroy);
    cpool__wire_method = method;
}

static bool cpool__wire_attach(SSL *ssl, int descriptor) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, cpool__wire_define);
    cpool__wire *wire = calloc(1, sizeof *wire);
    BIO *bio = wire && cpool__wire_method ? BIO_new(cpool__wire_method) : NULL;
    if (!bio) {
        free(wire);
        return false;
    }
    wire->descriptor = descriptor;
    BIO_set_data(bio, wire);
    BIO_set_init(bio, 1);
    SSL_set_bio(ssl, bio, bio);
    return true;
}

/* ---- Sessions ---- */

typedef enum cpool__secure_step {
    CPOOL__SECURE_CONNECT,
    CPOOL__SECURE_PEEK,
    CPOOL__SECURE_READ,
    CPOOL__SECURE_WRITE,
    CPOOL__SECURE_SHUTDOWN
} cpool__secure_step;

/* Never blocks. Returns bytes moved (or 1 for a finished step), 0 to wait, or -1 for the end. */
CPOOL__SHARED int cpool__secure_try(SSL *ssl, cpool__secure_step step, void *bytes, size_t size) {
    cpool__wire *wire = BIO_get_data(SSL_get_rbio(ssl));
    int length = size > INT_MAX ? INT_MAX : (int)size;
    ERR_clear_error();
    wire->flags = MSG_DONTWAIT;
    int result = step == CPOOL__SECURE_CONNECT ? SSL_connect(ssl)
                 : step == CPOOL__SECURE_PEEK  ? SSL_peek(ssl, bytes, length)
                 : step == CPOOL__SECURE_READ  ? SSL_read(ssl, bytes, length)
                 : step == CPOOL__SECURE_WRITE ? SSL_write(ssl, bytes, length)
                                               : SSL_shutdown(ssl);
    wire->flags = 0;
    if (result > 0)
        return result;
    int cause = SSL_get_error(ssl, result);
    return cause == SSL_ERROR_WANT_READ || cause == SSL_ERROR_WANT_WRITE ? 0 : -1;
}

/* OpenSSL's first complaint on this thread, which it then forgets. */
CPOOL__SHARED const char *cpool__secure_reason(void) {
    unsigned long code = ERR_peek_error();
    const char *reason = ERR_GET_LIB(code) == ERR_LIB_SYS ? strerror(ERR_GET_REASON(code))
                                                          : ERR_reason_error_string(code);
    ERR_clear_error();
    return reason ? reason : "the peer closed the connection";
}

/* Without this, OpenSSL would ask the terminal for an encrypted key's passphrase. */
static int cpool__secure_no_passphrase(char *buffer, int size, int writing, void *unused) {
    (void)buffer, (void)size, (void)writing, (void)unused;
    return -1;
}

/* Trusts `ca_file`, or else the system's authorities. The key may be in the certificate's file. */
CPOOL__SHARED cpool_status cpool__secure_context(const char *ca_file, const char *certificate_file,
                                                 const char *key_file, SSL_CTX **context,
                                                 cpool_error *error) {
    if (key_file && !certificate_file)
        return cpool_fail(error, CPOOL_INVALID, "a client key was given without its certificate");
    ERR_clear_error();
    if (!(*context = SSL_CTX_new(TLS_client_method())))
        return cpool__adapter_no_memory(error);
    SSL_CTX_set_min_proto_version(*context, TLS1_2_VERSION);
    SSL_CTX_set_default_passwd_cb(*context, cpool__secure_no_passphrase);
    const char *unusable = NULL;
    key_file = key_file ? key_file : certificate_file;
    if (!ca_file)
        SSL_CTX_set_default_verify_paths(*context);
    if (ca_file && SSL_CTX_load_verify_locations(*context, ca_file, NULL) != 1)
        unusable = ca_file;
    else if (certificate_file &&
             SSL_CTX_use_certificate_chain_file(*context, certificate_file) != 1)
        unusable = certificate_file;
    else if (key_file && SSL_CTX_use_PrivateKey_file(*context, key_file, SSL_FILETYPE_PEM) != 1)
        unusable = key_file;
    return unusable ? cpool_fail(error, CPOOL_INVALID, "cannot use \"%s\" for TLS: %s", unusable,
                                 cpool__secure_reason())
                    : CPOOL_OK;
}

/* A session that will insist on a certificate for `name`, a host name or an address. */
CPOOL__SHARED SSL *cpool__secure_new(SSL_CTX *context, const char *name, cpool_call *call) {
    SSL *ssl = SSL_new(context);
    if (ssl) {
        SSL_set_verify(ssl, SSL_VERIFY_PEER, NULL);
        SSL_set_hostflags(ssl, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
        if (X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(ssl), name) ||
            (SSL_set1_host(ssl, name) && SSL_set_tlsext_host_name(ssl, name)))
            return ssl;
    }
    cpool__call_fail(call, "cannot start TLS: %s", cpool__secure_reason());
    SSL_free(ssl);
    return NULL;
}

CPOOL__SHARED bool cpool__secure_handshake(SSL *ssl, int descriptor, cpool_call *call) {
    if (!cpool__wire_attach(ssl, descriptor))
        return cpool__call_fail(call, "out of memory");
    int result;
    while (!(result = cpool__secure_try(ssl, CPOOL__SECURE_CONNECT, NULL, 0)))
        if (!cpool__call_wait(descriptor, SSL_want_write(ssl) ? POLLOUT : POLLIN,
                              call->deadline_ns))
            return cpool__call_fail(call, "the TLS handshake did not finish in time");
    if (result > 0)
        return true;
    const char *reason = cpool__secure_reason();
    long verdict = SSL_get_verify_result(ssl);
    call->permanent = verdict != X509_V_OK && SSL_get_verify_mode(ssl) != SSL_VERIFY_NONE;
    return cpool__call_fail(call, "the TLS handshake failed: %s",
                            call->permanent ? X509_verify_cert_error_string(verdict) : reason);
}

#endif
