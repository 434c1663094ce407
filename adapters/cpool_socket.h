/* Private to cpool's adapters: dialling within a deadline, and keeping a socket's settings. */
#include "cpool_common.h"

#if defined(CPOOL__COMPILED) && !defined(CPOOL__SOCKET_IMPLEMENTED)
#define CPOOL__SOCKET_IMPLEMENTED
#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/time.h>
#include <sys/un.h>

#ifndef AI_NUMERICSERV
#error "this adapter needs getaddrinfo: compile with -D_POSIX_C_SOURCE=200809L or -std=gnu11"
#undef CPOOL__COMPILED /* so that no further errors follow from that one */
#else

/* A blocking, close-on-exec socket, or -1 with errno set. */
CPOOL__SHARED int cpool__socket_connect(const struct sockaddr *address, socklen_t size,
                                        int64_t deadline_ns) {
    int descriptor = socket(address->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (descriptor < 0)
        return -1;
    int cause = connect(descriptor, address, size) ? errno : 0;
    if (cause == EINPROGRESS) {
        cause = ETIMEDOUT;
        if (cpool__call_wait(descriptor, POLLOUT, deadline_ns))
            getsockopt(descriptor, SOL_SOCKET, SO_ERROR, &cause, &(socklen_t){sizeof cause});
    }
    if (cause) {
        close(descriptor);
        errno = cause;
        return -1;
    }
    fcntl(descriptor, F_SETFL, 0);
    return descriptor;
}

/* The host's addresses share the time, so that a silent one cannot hide the rest. */
CPOOL__SHARED int cpool__socket_dial(const char *host, int port, cpool_call *call) {
    char service[16];
    snprintf(service, sizeof service, "%d", port);
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV}, *addresses;
    int failure = getaddrinfo(host, service, &hints, &addresses);
    if (failure) {
        cpool__call_fail(call, "cannot resolve \"%s\": %s", host, gai_strerror(failure));
        return -1;
    }
    int left = 0, descriptor = -1;
    for (const struct addrinfo *each = addresses; each; each = each->ai_next)
        left++;
    for (const struct addrinfo *each = addresses; each && descriptor < 0; each = each->ai_next)
        descriptor = cpool__socket_connect(each->ai_addr, each->ai_addrlen,
                                           cpool__call_share(call->deadline_ns, left--));
    if (descriptor < 0) {
        cpool__call_fail(call, "cannot connect to \"%s\", port %d: %s", host, port,
                         strerror(errno));
    } else {
        setsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        setsockopt(descriptor, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
    }
    freeaddrinfo(addresses);
    return descriptor;
}

CPOOL__SHARED int cpool__socket_dial_unix(const char *path, cpool_call *call) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
    int descriptor =
        cpool__socket_connect((struct sockaddr *)&address, sizeof address, call->deadline_ns);
    if (descriptor < 0)
        cpool__call_fail(call, "cannot connect to \"%s\": %s", path, strerror(errno));
    return descriptor;
}

/* Turns what send or recv returned into: bytes moved, 0 to wait, or -1 for the end. */
CPOOL__SHARED ssize_t cpool__socket_outcome(ssize_t moved) {
    if (moved < 0 && (errno == EAGAIN || errno == EINTR))
        return 0;
    return moved > 0 ? moved : -1;
}

/* What a borrower commonly changes on a socket. All zero is a new socket's. */
typedef struct cpool__socket_mode {
    int flags;
    struct timeval timeouts[2];
} cpool__socket_mode;

CPOOL__SHARED void cpool__socket_set_mode(int descriptor, const cpool__socket_mode *mode) {
    fcntl(descriptor, F_SETFL, mode->flags);
    setsockopt(descriptor, SOL_SOCKET, SO_RCVTIMEO, &mode->timeouts[0], sizeof(struct timeval));
    setsockopt(descriptor, SOL_SOCKET, SO_SNDTIMEO, &mode->timeouts[1], sizeof(struct timeval));
}

CPOOL__SHARED cpool__socket_mode cpool__socket_get_mode(int descriptor) {
    cpool__socket_mode mode = {.flags = fcntl(descriptor, F_GETFL) & O_NONBLOCK};
    socklen_t size = sizeof(struct timeval);
    getsockopt(descriptor, SOL_SOCKET, SO_RCVTIMEO, &mode.timeouts[0], &size);
    getsockopt(descriptor, SOL_SOCKET, SO_SNDTIMEO, &mode.timeouts[1], &size);
    return mode;
}

/* Before a user's callback: the socket blocks, but no longer than the call has left. */
CPOOL__SHARED cpool__socket_mode cpool__socket_limit(int descriptor, const cpool_call *call) {
    int left = cpool__call_milliseconds_left(call->deadline_ns);
    struct timeval limit = {.tv_sec = left / 1000, .tv_usec = (long)(left % 1000) * 1000 + 1};
    cpool__socket_set_mode(descriptor, &(cpool__socket_mode){.timeouts = {limit, limit}});
    return cpool__socket_get_mode(descriptor);
}

/* After a setup callback: what it changed from `limited` is what borrowers get. */
CPOOL__SHARED cpool__socket_mode cpool__socket_adopt(int descriptor,
                                                     const cpool__socket_mode *limited) {
    cpool__socket_mode mode = cpool__socket_get_mode(descriptor);
    for (int i = 0; i < 2; i++)
        if (mode.timeouts[i].tv_sec == limited->timeouts[i].tv_sec &&
            mode.timeouts[i].tv_usec == limited->timeouts[i].tv_usec)
            mode.timeouts[i] = (struct timeval){0};
    cpool__socket_set_mode(descriptor, &mode);
    return mode;
}

#endif
#endif
