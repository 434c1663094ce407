/* What all of cpool's adapters share. They include it themselves; keep it beside them. */
#include "cpool.h"

#ifndef CPOOL_COMMON_H
#define CPOOL_COMMON_H

/* Filled in by a credentials callback before each open. What it leaves empty comes from the URL. */
typedef struct cpool_credentials {
    char user[256];
    char password[8192]; /* room for a cloud provider's token */
} cpool_credentials;

/* Runs on the pool's threads, perhaps on several at once, and may block until call->deadline_ns.
 * To fail the open, it writes call->message and returns false. */
typedef bool cpool_credentials_callback(void *ctx, cpool_credentials *credentials,
                                        cpool_call *call);

#endif

#if defined(CPOOL__COMPILED) && !defined(CPOOL__COMMON_IMPLEMENTED)
#define CPOOL__COMMON_IMPLEMENTED

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

/* No adapter uses all of these. */
#define CPOOL__SHARED static __attribute__((unused))

/* ---- Time ---- */

CPOOL__SHARED int64_t cpool__call_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

/* Rounded up, so that a wait of this length never ends early. */
CPOOL__SHARED int cpool__call_milliseconds_left(int64_t deadline_ns) {
    int64_t left = deadline_ns - cpool__call_now();
    if (left <= 0)
        return 0;
    return left / 1000000 >= INT_MAX ? INT_MAX : (int)((left + 999999) / 1000000);
}

/* When the first of `ways` equal parts of the remaining time ends. */
CPOOL__SHARED int64_t cpool__call_share(int64_t deadline_ns, int ways) {
    int64_t now = cpool__call_now();
    return now + (deadline_ns - now) / ways;
}

/* False if the deadline came first. */
CPOOL__SHARED bool cpool__call_wait(int descriptor, short events, int64_t deadline_ns) {
    struct pollfd watched = {.fd = descriptor, .events = events};
    for (int left; (left = cpool__call_milliseconds_left(deadline_ns)) > 0;) {
        int ready = poll(&watched, 1, left);
        if (ready > 0 || (ready < 0 && errno != EINTR))
            return ready > 0;
    }
    return false;
}

/* ---- Failures ---- */

/* The arguments may include call->message. */
__attribute__((format(printf, 2, 3))) CPOOL__SHARED cpool_call *
cpool__call_say(cpool_call *call, const char *format, ...) {
    char message[sizeof call->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    memcpy(call->message, message, strlen(message) + 1);
    return call;
}

CPOOL__SHARED bool cpool__call_failed(const cpool_call *call) {
    (void)call;
    return false;
}

/* Says why and is false, in a way that static analysers, which skip variadic functions, can see. */
#define cpool__call_fail(...) cpool__call_failed(cpool__call_say(__VA_ARGS__))

CPOOL__SHARED cpool_verdict cpool__call_broken(cpool_call *call, const char *why) {
    cpool__call_fail(call, "%s", why);
    return CPOOL_BROKEN;
}

/* Names the user's callback as the one that failed. Returns false. */
CPOOL__SHARED bool cpool__call_blame(cpool_call *call, const char *callback) {
    return cpool__call_fail(call, "%s failed%s%s", callback, *call->message ? ": " : "",
                            call->message);
}

/* ---- Sockets ---- */

/* An idle socket takes this many bytes without blocking. */
#define CPOOL__SURE_TO_FIT 4000

typedef enum cpool__peer {
    CPOOL__PEER_QUIET,
    CPOOL__PEER_SPOKE,
    CPOOL__PEER_GONE
} cpool__peer;

/* One system call, which never waits. */
CPOOL__SHARED cpool__peer cpool__peer_check(int descriptor) {
    /* POLLRDHUP is the same bit, but only _GNU_SOURCE shows it. */
    struct pollfd watched = {.fd = descriptor, .events = POLLIN | EPOLLRDHUP};
    while (poll(&watched, 1, 0) < 0)
        if (errno != EINTR)
            return CPOOL__PEER_GONE;
    if (descriptor < 0 || watched.revents & ~POLLIN)
        return CPOOL__PEER_GONE;
    return watched.revents ? CPOOL__PEER_SPOKE : CPOOL__PEER_QUIET;
}

/* ---- Text and secrets ---- */

/* Unlike a plain memset, this survives the optimiser. */
CPOOL__SHARED void cpool__secret_wipe(void *secret, size_t size) {
    memset(secret, 0, size);
    __asm__ volatile("" : : "r"(secret) : "memory");
}

CPOOL__SHARED void cpool__secret_free(char *secret) {
    if (secret)
        cpool__secret_wipe(secret, strlen(secret));
    free(secret);
}

/* Appends to an allocated string, which may be NULL. False, with no change, if memory ran out. */
CPOOL__SHARED bool cpool__string_append(char **string, const char *more, size_t length) {
    size_t used = *string ? strlen(*string) : 0;
    char *grown = realloc(*string, used + length + 1);
    if (!grown)
        return false;
    memcpy(grown + used, more, length);
    grown[used + length] = 0;
    *string = grown;
    return true;
}

/* As above; a NULL `more` adds nothing. */
CPOOL__SHARED bool cpool__string_add(char **string, const char *more) {
    return !more || cpool__string_append(string, more, strlen(more));
}

/* A copy without the byte-order mark and the blanks that come with text read from a file. */
CPOOL__SHARED char *cpool__string_trimmed(const char *text) {
    if (!strncmp(text, "\xEF\xBB\xBF", 3))
        text += 3;
    text += strspn(text, " \t\r\n");
    size_t length = strlen(text);
    while (length && isspace((unsigned char)text[length - 1]))
        length--;
    char *copy = NULL;
    cpool__string_append(&copy, text, length);
    return copy;
}

/* Leaves both strings empty if there is no callback. The caller wipes them. */
CPOOL__SHARED bool cpool__credentials_fetch(cpool_credentials_callback *callback, void *ctx,
                                            cpool_credentials *credentials, cpool_call *call) {
    memset(credentials, 0, sizeof *credentials);
    if (callback && !callback(ctx, credentials, call))
        return cpool__call_blame(call, "the credentials callback");
    if (!memchr(credentials->user, 0, sizeof credentials->user) ||
        !memchr(credentials->password, 0, sizeof credentials->password))
        return cpool__call_fail(call, "the credentials callback left a string without its end");
    return true;
}

/* ---- Pools ---- */

CPOOL__SHARED cpool_status cpool__adapter_no_memory(cpool_error *error) {
    cpool_fail(error, CPOOL_SYSTEM, "out of memory");
    return CPOOL_SYSTEM;
}

/* Names whichever is NULL: the options, their required field, or the adapter. */
CPOOL__SHARED cpool_status cpool__adapter_null(const void *options, const char *field,
                                               const cpool_adapter *adapter, cpool_error *error) {
    const char *name = options ? field : "options";
    cpool_fail(error, CPOOL_INVALID, "%s is NULL", adapter ? name : "adapter");
    return CPOOL_INVALID;
}

/* cpool_create for an adapter that nobody else will free. */
CPOOL__SHARED cpool *cpool__adapter_pool(const cpool_adapter *adapter, const cpool_policy *policy,
                                         cpool_error *error) {
    cpool *pool = cpool_create(adapter, policy, error);
    if (!pool && adapter->free_ctx)
        adapter->free_ctx(adapter->ctx);
    return pool;
}

#endif
