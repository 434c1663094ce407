#ifndef CPOOL__STATUS_H
#define CPOOL__STATUS_H
/* ---- Results and errors ---------------------------------------------------------------------- */

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

typedef enum cpool_status {
    CPOOL_OK = 0,
    CPOOL_EXHAUSTED,      /* deadline: every connection was busy */
    CPOOL_UNUSABLE,       /* deadline: the time went on dead connections */
    CPOOL_CONNECT_FAILED, /* no connection could be opened; the message has the driver's text */
    CPOOL_WOULD_BLOCK,    /* a zero timeout, and nothing ready */
    CPOOL_OVERLOADED,     /* maximum_pending callers already wait */
    CPOOL_CLOSED,         /* the pool is shut down */
    CPOOL_BUSY,           /* destroy: leases, loops or adapter calls are still out */
    CPOOL_INVALID,        /* a bad argument or setting, or a stale lease */
    CPOOL_SYSTEM,         /* no memory, thread or descriptor */
    CPOOL_QUEUED          /* event loops: the result will come from cpool_loop_collect */
} cpool_status;

/* Every `error` argument may be NULL. It is written only on failure. */
typedef struct cpool_error {
    cpool_status status;
    char message[512];
} cpool_error;

/* The status as a word, such as "exhausted". */
static inline const char *cpool_status_name(cpool_status status) {
    static const char *const names[] = {"ok",          "exhausted",  "unusable", "connect_failed",
                                        "would_block", "overloaded", "closed",   "busy",
                                        "invalid",     "system",     "queued"};
    return (size_t)status < sizeof names / sizeof *names ? names[status] : "unknown";
}

/* Fills `error`, if there is one, and returns `status`. For adapters as well as the pool. */
__attribute__((format(printf, 3, 4))) static inline cpool_status
cpool_fail(cpool_error *error, cpool_status status, const char *format, ...) {
    if (error) {
        va_list arguments;
        va_start(arguments, format);
        error->status = status;
        vsnprintf(error->message, sizeof error->message, format, arguments);
        va_end(arguments);
    }
    return status;
}

#endif
