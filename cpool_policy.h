/* Generated from src/cpool_policy.h by `make headers`. Edit src/, not this file. */
/* cpool_policy.h: a pool's settings as plain values and pure functions. It needs only libc, and no
 * implementation macro. cpool.h contains all of it. MIT licence. */
#ifndef CPOOL__POLICY_H
#define CPOOL__POLICY_H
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

/* ---- Policy ----------------------------------------------------------------------------------
 * Start from cpool_policy_default() and change what you mean to. The pool keeps its own copy.
 * The functions of this section are pure: any thread may call them and none blocks. */

#include <string.h>

/* A duration that never ends, allowed for any duration or timeout. */
#define CPOOL_FOREVER INT64_MAX
#define CPOOL_SIZE_LIMIT 65536

struct cpool_event;

typedef struct cpool_policy {
    /* Ceiling on connections, counting those that are opening or closing. 1 to 65,536. */
    uint32_t maximum_pool_size;
    /* Warm floor on open connections, lent ones included. At the ceiling, the pool is fixed. */
    uint32_t minimum_idle;
    /* One budget for a whole acquire. */
    int64_t connection_timeout_ms;
    /* The oldest a connection may be when lent. 0: no limit. */
    int64_t max_lifetime_ms;
    /* Each lifetime is shortened by a random share up to this, from 0 to below 1. */
    double max_lifetime_jitter;
    /* Used this recently, a connection is lent unprobed. 0: always probe. Forever: never. */
    int64_t alive_bypass_window_ms;
    /* The longest the reaper is late for a due job. */
    int64_t housekeeping_interval_ms;
    /* Ping a connection that was silent this long. 0: off. */
    int64_t keepalive_time_ms;
    /* Close a connection that was unused this long, down to the floor. 0: off. */
    int64_t idle_timeout_ms;
    /* Limit of one validate, reset or close. */
    int64_t validation_timeout_ms;
    /* Limit of one create. */
    int64_t open_timeout_ms;
    /* Creates running at once. */
    uint32_t maximum_opening;
    /* Callers that may wait. 0: no limit. */
    uint32_t maximum_pending;
    /* Report a loan held this long. 0: off. */
    int64_t leak_detection_threshold_ms;
    /* Close a connection after this many loans. 0: no limit. */
    uint32_t maximum_uses;

    /* Names the pool in reports and metrics. */
    char name[64];
    /* Receives every cpool_event. NULL: standard error does, at a limited rate. It runs on one of
     * the pool's threads, or inside cpool_create or cpool_set_policy, and may call anything but
     * cpool_destroy. */
    void (*observer)(void *ctx, const struct cpool_event *event);
    void *observer_ctx;
    /* Runs first on each thread that the pool starts: the place to change its CPUs or priority. */
    void (*thread_start)(void *ctx);
    void *thread_start_ctx;
} cpool_policy;

typedef enum cpool_field_kind {
    CPOOL_FIELD_COUNT,    /* uint32_t */
    CPOOL_FIELD_DURATION, /* int64_t milliseconds */
    CPOOL_FIELD_SHARE     /* double, from 0 to below 1 */
} cpool_field_kind;

/* Describes one numeric field of cpool_policy. */
typedef struct cpool_field {
    const char *name;
    size_t offset;
    cpool_field_kind kind;
    double standard;     /* the default */
    int64_t least, most; /* the range of a count or duration */
} cpool_field;

/* The numeric fields, ended by one whose name is NULL. */
static inline const cpool_field *cpool_policy_fields(void) {
#define CPOOL__FIELD(name, kind, standard, least, most)                                            \
    { #name, offsetof(cpool_policy, name), CPOOL_FIELD_##kind, standard, least, most }
    static const cpool_field fields[] = {
        CPOOL__FIELD(maximum_pool_size, COUNT, 10, 1, CPOOL_SIZE_LIMIT),
        CPOOL__FIELD(minimum_idle, COUNT, 0, 0, CPOOL_SIZE_LIMIT),
        CPOOL__FIELD(connection_timeout_ms, DURATION, 15000, 1, CPOOL_FOREVER),
        CPOOL__FIELD(max_lifetime_ms, DURATION, 1800000, 0, CPOOL_FOREVER),
        CPOOL__FIELD(max_lifetime_jitter, SHARE, 0.1, 0, 1),
        CPOOL__FIELD(alive_bypass_window_ms, DURATION, 500, 0, CPOOL_FOREVER),
        CPOOL__FIELD(housekeeping_interval_ms, DURATION, 30000, 1, CPOOL_FOREVER),
        CPOOL__FIELD(keepalive_time_ms, DURATION, 120000, 0, CPOOL_FOREVER),
        CPOOL__FIELD(idle_timeout_ms, DURATION, 600000, 0, CPOOL_FOREVER),
        CPOOL__FIELD(validation_timeout_ms, DURATION, 3000, 1, CPOOL_FOREVER),
        CPOOL__FIELD(open_timeout_ms, DURATION, 10000, 1, CPOOL_FOREVER),
        CPOOL__FIELD(maximum_opening, COUNT, 4, 1, UINT32_MAX),
        CPOOL__FIELD(maximum_pending, COUNT, 0, 0, UINT32_MAX),
        CPOOL__FIELD(leak_detection_threshold_ms, DURATION, 0, 0, CPOOL_FOREVER),
        CPOOL__FIELD(maximum_uses, COUNT, 0, 0, UINT32_MAX),
        {NULL, 0, CPOOL_FIELD_COUNT, 0, 0, 0}};
#undef CPOOL__FIELD
    return fields;
}

/* Reads a count or a duration. */
static inline int64_t cpool__field_whole(const cpool_policy *policy, const cpool_field *field) {
    const void *place = (const char *)policy + field->offset;
    return field->kind == CPOOL_FIELD_COUNT ? *(const uint32_t *)place : *(const int64_t *)place;
}

static inline double cpool__field_share(const cpool_policy *policy, const cpool_field *field) {
    const void *place = (const char *)policy + field->offset;
    return *(const double *)place;
}

/* Stores `share` in a field of that kind and `whole` in any other. */
static inline void cpool__field_store(cpool_policy *policy, const cpool_field *field, int64_t whole,
                                      double share) {
    void *place = (char *)policy + field->offset;
    if (field->kind == CPOOL_FIELD_SHARE)
        *(double *)place = share;
    else if (field->kind == CPOOL_FIELD_COUNT)
        *(uint32_t *)place = (uint32_t)whole;
    else
        *(int64_t *)place = whole;
}

static inline cpool_policy cpool_policy_default(void) {
    cpool_policy policy;
    memset(&policy, 0, sizeof policy);
    for (const cpool_field *field = cpool_policy_fields(); field->name; field++)
        cpool__field_store(&policy, field, (int64_t)field->standard, field->standard);
    snprintf(policy.name, sizeof policy.name, "default");
    return policy;
}

/* Checks the value that cpool__field_store would store. */
static inline cpool_status cpool__field_check(const cpool_field *field, int64_t whole, double share,
                                              cpool_error *error) {
    if (field->kind == CPOOL_FIELD_SHARE) {
        /* By bits, so that a NaN is refused under -ffast-math too. */
        uint64_t bits;
        memcpy(&bits, &share, sizeof bits);
        if ((bits >> 52 & 0x7ff) == 0x7ff || share < 0 || share >= 1)
            return cpool_fail(error, CPOOL_INVALID, "%s is %g; it must be from 0 to below 1",
                              field->name, share);
    } else if (whole < field->least || whole > field->most) {
        bool low = whole < field->least;
        return cpool_fail(error, CPOOL_INVALID, "%s is %lld; it must be at %s %lld", field->name,
                          (long long)whole, low ? "least" : "most",
                          (long long)(low ? field->least : field->most));
    }
    return CPOOL_OK;
}

/* CPOOL_OK, or CPOOL_INVALID with a message that names the first bad field. */
static inline cpool_status cpool_policy_check(const cpool_policy *policy, cpool_error *error) {
    if (!policy)
        return cpool_fail(error, CPOOL_INVALID, "policy is NULL");
    for (const cpool_field *field = cpool_policy_fields(); field->name; field++) {
        bool share = field->kind == CPOOL_FIELD_SHARE;
        if (cpool__field_check(field, share ? 0 : cpool__field_whole(policy, field),
                               share ? cpool__field_share(policy, field) : 0, error))
            return CPOOL_INVALID;
    }
    if (policy->minimum_idle > policy->maximum_pool_size)
        return cpool_fail(error, CPOOL_INVALID, "minimum_idle is %u, above maximum_pool_size (%u)",
                          policy->minimum_idle, policy->maximum_pool_size);
    if (!memchr(policy->name, 0, sizeof policy->name))
        return cpool_fail(error, CPOOL_INVALID, "name is longer than %zu bytes",
                          sizeof policy->name - 1);
    return CPOOL_OK;
}

/* Whether a duration that can be off will ever pass. */
static inline bool cpool__is_set(int64_t duration) {
    return duration > 0 && duration != CPOOL_FOREVER;
}

/* Makes a valid policy read as what will happen. The intended order is keepalive < idle timeout <
 * max lifetime < whatever cuts connections upstream. So the keepalive comes down to half of
 * `server_idle_limit_ms` (0: none known), and one that could never fire becomes 0. Returns whether
 * the policy changed, and if so says why in `note`. */
static inline bool cpool_policy_adjust(cpool_policy *policy, int64_t server_idle_limit_ms,
                                       char *note, size_t note_size) {
    int64_t asked = policy->keepalive_time_ms, keepalive = asked;
    if (cpool__is_set(server_idle_limit_ms)) {
        int64_t half = server_idle_limit_ms / 2 + server_idle_limit_ms % 2;
        if (!keepalive || keepalive > half)
            keepalive = half;
    }
    const char *sooner = NULL;
    if (cpool__is_set(policy->max_lifetime_ms) && keepalive >= policy->max_lifetime_ms)
        sooner = "max_lifetime_ms";
    else if (cpool__is_set(policy->idle_timeout_ms) && keepalive >= policy->idle_timeout_ms &&
             !policy->minimum_idle)
        sooner = "idle_timeout_ms";
    policy->keepalive_time_ms = sooner ? 0 : keepalive;
    if (policy->keepalive_time_ms == asked)
        return false;
    if (sooner)
        snprintf(note, note_size,
                 "keepalive_time_ms is now 0, not %lld: %s closes a connection before any ping",
                 (long long)asked, sooner);
    else
        snprintf(
            note, note_size,
            "keepalive_time_ms is now %lld, not %lld: the server ends sessions idle for %lld ms",
            (long long)keepalive, (long long)asked, (long long)server_idle_limit_ms);
    return true;
}

#endif
