/* Generated from src/cpool.h by `make headers`. Edit src/, not this file. */
/* cpool.h: a lock-free, fair connection pool for Linux, in one header. MIT licence.
 *
 * In exactly one C file:
 *
 *     #define CPOOL_IMPLEMENTATION
 *     #include "cpool.h"
 *
 * and link with -lck -pthread. Any other C or C++ file just includes it. Define CPOOL_STATIC as
 * well to keep a private copy in that one file.
 *
 * The reference follows, down to the line that says "Private from here on". */
#ifndef CPOOL__VERSION_H
#define CPOOL__VERSION_H
/* ---- Version ---------------------------------------------------------------------------------
 * Compatibility is of source: structs may grow, so build all of a program with one cpool.h. */

#define CPOOL_VERSION_MAJOR 0
#define CPOOL_VERSION_MINOR 1
#define CPOOL_VERSION_PATCH 0

/* For #if: version 1.2.3 is 10203. */
#define CPOOL_VERSION_NUMBER                                                                       \
    (CPOOL_VERSION_MAJOR * 10000 + CPOOL_VERSION_MINOR * 100 + CPOOL_VERSION_PATCH)

/* A string literal, such as "1.2.3". */
#define CPOOL_VERSION CPOOL__DOTTED(CPOOL_VERSION_MAJOR, CPOOL_VERSION_MINOR, CPOOL_VERSION_PATCH)
#define CPOOL__DOTTED(major, minor, patch) CPOOL__DOTTED_DIGITS(major, minor, patch)
#define CPOOL__DOTTED_DIGITS(major, minor, patch) #major "." #minor "." #patch

#endif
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
#ifndef CPOOL__POLICY_TEXT_H
#define CPOOL__POLICY_TEXT_H
#ifndef CPOOL__POLICY_NAMES_H
#define CPOOL__POLICY_NAMES_H
#ifndef CPOOL__QUANTITY_H
#define CPOOL__QUANTITY_H

/* ---- Numbers and durations as text -----------------------------------------------------------
 * Nothing here uses <ctype.h> or a radix character, so the locale changes no result. */

#include <stdlib.h>

#define CPOOL__SPACES " \t\r\n"
#define CPOOL__DIGITS "0123456789"
#define CPOOL__SHARE_PLACES 30

static inline char cpool__lower(char letter) {
    return (char)(letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter);
}

static inline const char *cpool__skip_spaces(const char *text) {
    return text + strspn(text, CPOOL__SPACES);
}

/* Passes `word` and the spaces after it, if that whole word comes next in any case. */
static inline bool cpool__take_word(const char **text, const char *word) {
    const char *next = *text;
    for (; *word; word++, next++)
        if (cpool__lower(*next) != *word)
            return false;
    if (cpool__lower(*next) >= 'a' && cpool__lower(*next) <= 'z')
        return false;
    *text = cpool__skip_spaces(next);
    return true;
}

/* An unsigned decimal number. */
typedef struct cpool__number {
    int64_t whole;
    bool too_large;
    const char *fraction; /* the digits after the point; NULL without one */
    size_t places;        /* how many, leaving out trailing zeroes */
} cpool__number;

/* Passes a number and the spaces after it, if one comes next. */
static inline bool cpool__take_number(const char **text, cpool__number *number) {
    const char *start = *text + (**text == '+'), *next = start;
    memset(number, 0, sizeof *number);
    for (; *next >= '0' && *next <= '9'; next++)
        if (__builtin_mul_overflow(number->whole, 10, &number->whole) ||
            __builtin_add_overflow(number->whole, *next - '0', &number->whole))
            number->too_large = true;
    if (*next == '.' && strspn(next + 1, CPOOL__DIGITS)) {
        number->fraction = next + 1;
        number->places = strspn(number->fraction, CPOOL__DIGITS);
        next = number->fraction + number->places;
        while (number->places && number->fraction[number->places - 1] == '0')
            number->places--;
    }
    *text = cpool__skip_spaces(next);
    return next != start;
}

/* Passes a unit of time, and returns its nanoseconds, or 0 if none comes next. */
static inline int64_t cpool__take_unit(const char **text) {
    static const struct {
        int64_t ns;
        const char *words[6];
    } units[] = {{1000, {"us", "\xc2\xb5s", "\xce\xbcs", "microsecond", "microseconds"}},
                 {1000000, {"ms", "msec", "millis", "millisecond", "milliseconds"}},
                 {1000000000, {"s", "sec", "secs", "second", "seconds"}},
                 {60000000000, {"m", "min", "mins", "minute", "minutes"}},
                 {3600000000000, {"h", "hr", "hrs", "hour", "hours"}},
                 {86400000000000, {"d", "day", "days"}}};
    for (size_t i = 0; i < sizeof units / sizeof *units; i++)
        for (const char *const *word = units[i].words; *word; word++)
            if (cpool__take_word(text, *word))
                return units[i].ns;
    return 0;
}

/* Each cpool__read function returns NULL, or what is wrong with `text`. */

static inline const char *cpool__read_count(const char *text, int64_t *count) {
    cpool__number number;
    if (!cpool__take_number(&text, &number) || number.fraction || *text)
        return "it must be a whole number, in digits alone";
    *count = number.whole;
    return number.too_large ? "that is too large" : NULL;
}

static inline const char *cpool__read_share(const char *text, double *share) {
    const char *wrong = "it must be from 0 to below 1, such as 0.1 or 10%";
    cpool__number number;
    if (!cpool__take_number(&text, &number) || number.too_large)
        return wrong;
    bool percent = cpool__take_word(&text, "%");
    int places = number.places < CPOOL__SHARE_PLACES ? (int)number.places : CPOOL__SHARE_PLACES;
    char pointless[CPOOL__SHARE_PLACES + 40];
    snprintf(pointless, sizeof pointless, "%lld%.*se-%d", (long long)number.whole, places,
             number.fraction ? number.fraction : "", places + (percent ? 2 : 0));
    *share = strtod(pointless, NULL);
    return *text || *share >= 1 ? wrong : NULL;
}

/* Adds number * unit to the duration `*ms` + `*ns`, exactly. */
static inline const char *cpool__add_duration(const cpool__number *number, int64_t unit_ns,
                                              int64_t *ms, int64_t *ns) {
    int64_t place_ns = unit_ns, whole_ms = number->whole / 1000;
    for (size_t i = 0; number->fraction && i < number->places; i++) {
        if (place_ns % 10)
            return "that has too many decimal places";
        place_ns /= 10;
        *ns += (number->fraction[i] - '0') * place_ns;
    }
    if (unit_ns == 1000)
        *ns += number->whole % 1000 * 1000;
    if (number->too_large ||
        (unit_ns > 1000 && __builtin_mul_overflow(number->whole, unit_ns / 1000000, &whole_ms)) ||
        __builtin_add_overflow(*ms, whole_ms, ms) || __builtin_add_overflow(*ms, *ns / 1000000, ms))
        return "that is too long; for no limit, write forever";
    *ns %= 1000000;
    return NULL;
}

/* The duration is `*ms` and a further `*ns`, which is below a millisecond. */
static inline const char *cpool__read_duration(const char *text, int64_t *ms, int64_t *ns) {
    const char *wrong = "it must be a duration such as 500ms, 3s, 30m, 2h or forever";
    *ms = *ns = 0;
    if (cpool__take_word(&text, "forever")) {
        *ms = CPOOL_FOREVER;
        return *text ? wrong : NULL;
    }
    /* Units must fall, as in 1m30s. */
    int64_t last_unit = INT64_MAX;
    do {
        cpool__number number;
        if (!cpool__take_number(&text, &number))
            return wrong;
        if (*text == ',')
            return "a comma is ambiguous; write digits alone, or a point and a unit as in 1.5s";
        bool bare = !*text && last_unit == INT64_MAX;
        if (bare && number.fraction)
            return "a fraction without a unit is ambiguous; add one, as in 1.5s";
        int64_t unit = bare ? 1000000 : cpool__take_unit(&text);
        if (!unit || unit >= last_unit)
            return wrong;
        last_unit = unit;
        const char *problem = cpool__add_duration(&number, unit, ms, ns);
        if (problem)
            return problem;
    } while (*text);
    return NULL;
}

static inline cpool_status cpool__refuse_value(const char *name, const char *text,
                                               const char *problem, cpool_error *error) {
    return cpool_fail(error, CPOOL_INVALID, "%s is \"%.64s\"; %s", name, text,
                      *text == '-' ? "it must not be negative" : problem);
}

/* Reads a duration as the policy's fields do, but down to microseconds. `name` is for the message.
 * "forever", and anything beyond 292 years, gives CPOOL_FOREVER. */
static inline cpool_status cpool_duration_parse(const char *name, const char *text, int64_t *ns,
                                                cpool_error *error) {
    if (!name || !text || !ns)
        return cpool_fail(error, CPOOL_INVALID, "name, text or ns is NULL");
    int64_t ms, rest;
    const char *problem = cpool__read_duration(cpool__skip_spaces(text), &ms, &rest);
    if (problem)
        return cpool__refuse_value(name, text, problem, error);
    *ns = ms < CPOOL_FOREVER / 1000000 ? ms * 1000000 + rest : CPOOL_FOREVER;
    return CPOOL_OK;
}

#endif

/* ---- The names of settings -------------------------------------------------------------------
 * Case, separators and a duration's "_ms" do not matter, and a name may start with "cpool",
 * "hikari" or "spring.datasource.hikari". So maximum_pool_size, maximumPoolSize, MAXIMUM_POOL_SIZE
 * and spring.datasource.hikari.maximum-pool-size are one setting. */

/* A name without what does not matter. One too long for it is cut short, and matches nothing. */
typedef struct cpool__key {
    char text[96];
} cpool__key;

static inline void cpool__key_cut(cpool__key *key, const char *start, size_t keep) {
    size_t length = strlen(start);
    if (!strncmp(key->text, start, length))
        memmove(key->text + keep, key->text + length, strlen(key->text + length) + 1);
}

static inline cpool__key cpool__key_of(const char *name, size_t name_length) {
    cpool__key key = {{0}};
    size_t length = 0;
    for (size_t i = 0; i < name_length && length + 1 < sizeof key.text; i++)
        if (!strchr("_-." CPOOL__SPACES, name[i]))
            key.text[length++] = cpool__lower(name[i]);
    cpool__key_cut(&key, "springdatasourcehikari", 0);
    cpool__key_cut(&key, "comzaxxerhikari", 0);
    cpool__key_cut(&key, "hikari", 0);
    cpool__key_cut(&key, "cpool", 0);
    return key;
}

/* Levenshtein's distance. */
static inline size_t cpool__key_edits(const cpool__key *from, const cpool__key *to) {
    size_t row[sizeof to->text], length = strlen(to->text);
    for (size_t j = 0; j <= length; j++)
        row[j] = j;
    for (size_t i = 0; from->text[i]; i++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= length; j++) {
            size_t replace = diagonal + (from->text[i] != to->text[j - 1]);
            size_t insert_or_delete = (row[j] < row[j - 1] ? row[j] : row[j - 1]) + 1;
            diagonal = row[j];
            row[j] = replace < insert_or_delete ? replace : insert_or_delete;
        }
    }
    return row[length];
}

/* The spelling at `index`, or NULL after the last. `*setting` gets what it names. */
static inline const char *cpool__spelling(size_t index, const char **setting) {
    static const char *const others[][2] = {{"name", "name"},
                                            {"pool_name", "name"},
                                            {"housekeeping_period_ms", "housekeeping_interval_ms"}};
    size_t count = sizeof others / sizeof *others;
    *setting = index < count ? others[index][1] : cpool_policy_fields()[index - count].name;
    return index < count ? others[index][0] : *setting;
}

/* The key of `spelling`, with a duration's "ms" only if `given` has it too. */
static inline cpool__key cpool__key_like(const char *spelling, const cpool__key *given) {
    size_t length = strlen(spelling), given_length = strlen(given->text);
    bool in_ms = length > 3 && !strcmp(spelling + length - 3, "_ms");
    bool says_ms = given_length > 2 && !strcmp(given->text + given_length - 2, "ms");
    return cpool__key_of(spelling, in_ms && !says_ms ? length - 3 : length);
}

static inline const char *cpool__key_find(cpool__key key) {
    const char *spelling, *setting;
    for (size_t i = 0; (spelling = cpool__spelling(i, &setting)); i++)
        if (*spelling == *key.text) {
            cpool__key known = cpool__key_like(spelling, &key);
            if (!strcmp(key.text, known.text))
                return setting;
        }
    return NULL;
}

/* Edits between keys, where "max" for "maximum" or "min" for "minimum" counts as 2. */
static inline size_t cpool__key_distance(cpool__key key, cpool__key known) {
    size_t plain = cpool__key_edits(&key, &known);
    if (*key.text != 'm' || *known.text != 'm')
        return plain;
    cpool__key_cut(&key, "maximum", 3);
    cpool__key_cut(&key, "minimum", 3);
    cpool__key_cut(&known, "maximum", 3);
    cpool__key_cut(&known, "minimum", 3);
    size_t shortened = cpool__key_edits(&key, &known) + 2;
    return plain < shortened ? plain : shortened;
}

static inline const char *cpool__key_nearest(cpool__key key, size_t *distance) {
    const char *spelling, *setting, *nearest = "";
    *distance = SIZE_MAX;
    for (size_t i = 0; (spelling = cpool__spelling(i, &setting)); i++) {
        size_t edits = cpool__key_distance(key, cpool__key_like(spelling, &key));
        if (edits < *distance) {
            *distance = edits;
            nearest = setting;
        }
    }
    return nearest;
}

/* The setting that `name` spells, as a field's own name or "name"; NULL if there is none. */
static inline const char *cpool_policy_find(const char *name) {
    return cpool__key_find(cpool__key_of(name, strlen(name)));
}

/* The setting nearest to `name`. `*distance` gets the number of edits between them. */
static inline const char *cpool_policy_nearest(const char *name, size_t *distance) {
    return cpool__key_nearest(cpool__key_of(name, strlen(name)), distance);
}

#endif
#ifndef CPOOL__SINK_H
#define CPOOL__SINK_H

/* Builds text as snprintf does: `length` counts all of it, whatever fits in the buffer. */
typedef struct cpool__sink {
    char *buffer;
    size_t size, length;
} cpool__sink;

__attribute__((format(printf, 2, 3))) static inline void cpool__sink_add(cpool__sink *sink,
                                                                         const char *format, ...) {
    bool room = sink->length < sink->size;
    va_list arguments;
    va_start(arguments, format);
    int added = vsnprintf(room ? sink->buffer + sink->length : NULL,
                          room ? sink->size - sink->length : 0, format, arguments);
    va_end(arguments);
    if (added > 0)
        sink->length += (size_t)added;
}

/* Adds `units` / 10^`places`, without trailing zeroes. Unlike %f it ignores the locale. */
static inline void cpool__sink_decimal(cpool__sink *sink, uint64_t units, int places) {
    uint64_t scale = 1;
    for (; places && units % 10 == 0; places--)
        units /= 10;
    for (int i = 0; i < places; i++)
        scale *= 10;
    cpool__sink_add(sink, "%llu", (unsigned long long)(units / scale));
    if (places)
        cpool__sink_add(sink, ".%0*llu", places, (unsigned long long)(units % scale));
}

#endif

/* ---- The policy as text ----------------------------------------------------------------------
 * Counts are digits. Durations are such as 500ms, 1.5s, 30m, 1h30m or forever; a bare integer is
 * milliseconds. The jitter is such as 0.1 or 10%. A failure leaves the policy as it was. Settings
 * may come in any order, so rules between fields are left to cpool_policy_check. */

#ifdef __cplusplus
extern "C" char **environ;
#else
extern char **environ;
#endif

static inline bool cpool__is_control(char byte) {
    return (unsigned char)byte < ' ' || byte == 0x7f;
}

static inline cpool_status cpool__set_name(cpool_policy *policy, const char *text,
                                           cpool_error *error) {
    size_t length = strlen(text);
    while (length && strchr(CPOOL__SPACES, text[length - 1]))
        length--;
    if (length >= sizeof policy->name)
        return cpool_fail(error, CPOOL_INVALID, "name is longer than %zu bytes",
                          sizeof policy->name - 1);
    for (size_t i = 0; i < length; i++)
        if (cpool__is_control(text[i]))
            return cpool_fail(error, CPOOL_INVALID, "name contains a control character");
    memmove(policy->name, text, length);
    memset(policy->name + length, 0, sizeof policy->name - length);
    return CPOOL_OK;
}

static inline cpool_status cpool__set_field(cpool_policy *policy, const cpool_field *field,
                                            const char *text, cpool_error *error) {
    int64_t whole = 0, ns = 0;
    double share = 0;
    const char *problem = field->kind == CPOOL_FIELD_COUNT ? cpool__read_count(text, &whole)
                          : field->kind == CPOOL_FIELD_SHARE
                              ? cpool__read_share(text, &share)
                              : cpool__read_duration(text, &whole, &ns);
    if (!problem && ns)
        problem = "it must be a whole number of milliseconds";
    /* HikariCP's connectionTimeout of 0 means no limit. */
    if (!problem && field->kind == CPOOL_FIELD_DURATION && whole < field->least)
        problem = "it must be at least 1ms; for no limit, write forever";
    if (problem)
        return cpool__refuse_value(field->name, text, problem, error);
    if (cpool__field_check(field, whole, share, error))
        return CPOOL_INVALID;
    cpool__field_store(policy, field, whole, share);
    return CPOOL_OK;
}

static inline cpool_status cpool__set_named(cpool_policy *policy, const char *name, size_t length,
                                            const char *text, cpool_error *error) {
    size_t distance;
    cpool__key key = cpool__key_of(name, length);
    const char *setting = cpool__key_find(key);
    /* The value stays out of this message: under an unknown name it may be a password. */
    if (!setting)
        return cpool_fail(error, CPOOL_INVALID, "unknown setting \"%.*s\"; the nearest is %s",
                          length < 128 ? (int)length : 128, name,
                          cpool__key_nearest(key, &distance));
    text = cpool__skip_spaces(text);
    if (!*text)
        return cpool_fail(error, CPOOL_INVALID, "%s has no value", setting);
    for (const cpool_field *field = cpool_policy_fields(); field->name; field++)
        if (!strcmp(field->name, setting))
            return cpool__set_field(policy, field, text, error);
    return cpool__set_name(policy, text, error);
}

/* Sets one setting. An unknown name is an error that suggests the nearest. */
static inline cpool_status cpool_policy_set(cpool_policy *policy, const char *name,
                                            const char *value, cpool_error *error) {
    if (!policy || !name || !value)
        return cpool_fail(error, CPOOL_INVALID, "policy, name or value is NULL");
    return cpool__set_named(policy, name, strlen(name), value, error);
}

/* Adds the fewest digits that read back as `share`. */
static inline void cpool__print_share(cpool__sink *sink, double share) {
    char local[CPOOL__SHARE_PLACES + 16], plain[CPOOL__SHARE_PLACES + 16];
    for (int places = 1; places <= CPOOL__SHARE_PLACES; places++) {
        snprintf(local, sizeof local, "%.*f", places, share);
        snprintf(plain, sizeof plain, "0.%s", local + strlen(local) - (size_t)places);
        double read = 0;
        if (!cpool__read_share(plain, &read) && read <= share && read >= share)
            break;
    }
    cpool__sink_add(sink, "%s", plain);
}

/* Writes one "setting = value" line for each setting, in a form that cpool_policy_set reads back.
 * As with snprintf, the result is the length of the whole text. 1,024 bytes are enough. */
static inline size_t cpool_policy_print(const cpool_policy *policy, char *buffer, size_t size) {
    cpool__sink sink = {buffer, size, 0};
    cpool__sink_add(&sink, "name = ");
    for (size_t i = 0; i < sizeof policy->name && policy->name[i]; i++)
        cpool__sink_add(&sink, "%c", cpool__is_control(policy->name[i]) ? '?' : policy->name[i]);
    for (const cpool_field *field = cpool_policy_fields(); field->name; field++) {
        cpool__sink_add(&sink, "\n%s = ", field->name);
        if (field->kind != CPOOL_FIELD_SHARE) {
            int64_t whole = cpool__field_whole(policy, field);
            cpool__sink_add(&sink, whole == CPOOL_FOREVER ? "forever" : "%lld", (long long)whole);
        } else if (cpool__field_check(field, 0, cpool__field_share(policy, field), NULL)) {
            cpool__sink_add(&sink, "invalid");
        } else {
            cpool__print_share(&sink, cpool__field_share(policy, field));
        }
    }
    cpool__sink_add(&sink, "\n");
    return sink.length;
}

/* Applies `variable`, which reads NAME=value, if NAME starts with `prefix` as a whole word. */
static inline cpool_status cpool__set_variable(cpool_policy *policy, const char *prefix,
                                               const char *variable, cpool_error *error) {
    size_t start = strlen(prefix), end = strcspn(variable, "=");
    if (!variable[end] || start > end || strncmp(variable, prefix, start) != 0 ||
        (prefix[start - 1] != '_' && variable[start++] != '_'))
        return CPOOL_OK;
    cpool_error cause;
    if (!cpool__set_named(policy, variable + start, end - start, variable + end + 1, &cause))
        return CPOOL_OK;
    return cpool_fail(error, CPOOL_INVALID, "%.*s: %.380s", end < 128 ? (int)end : 128, variable,
                      cause.message);
}

/* Sets a setting from each environment variable that starts with `prefix`: with "DB_POOL",
 * DB_POOL_MAXIMUM_POOL_SIZE and so on. Any other variable with that prefix is an error, so that a
 * misspelling is caught. No other thread may change the environment meanwhile. */
static inline cpool_status cpool_policy_from_environment(cpool_policy *policy, const char *prefix,
                                                         cpool_error *error) {
    if (!policy || !prefix || !*prefix)
        return cpool_fail(error, CPOOL_INVALID, "policy is NULL, or prefix is NULL or empty");
    cpool_policy forwards = *policy, backwards = *policy;
    char **variables = environ;
    if (!variables)
        return CPOOL_OK;
    size_t count = 0;
    for (; variables[count]; count++)
        if (cpool__set_variable(&forwards, prefix, variables[count], error))
            return CPOOL_INVALID;
    /* The environment has no order, so a result that depends on the order is ambiguous. */
    while (count)
        cpool__set_variable(&backwards, prefix, variables[--count], NULL);
    const char *twice = strncmp(forwards.name, backwards.name, sizeof policy->name) ? "name" : NULL;
    for (const cpool_field *field = cpool_policy_fields(); field->name; field++)
        if (memcmp((char *)&forwards + field->offset, (char *)&backwards + field->offset,
                   field->kind == CPOOL_FIELD_COUNT ? sizeof(uint32_t) : sizeof(int64_t)) != 0)
            twice = field->name;
    if (twice)
        return cpool_fail(error, CPOOL_INVALID, "two %.128s variables give %s different values",
                          prefix, twice);
    *policy = forwards;
    return CPOOL_OK;
}

#endif
#ifndef CPOOL__SIZING_H
#define CPOOL__SIZING_H
/* ---- Sizing ----------------------------------------------------------------------------------
 * Pure arithmetic that never overflows. docs/sizing.md explains how the answers combine. */

#include <stdbool.h>
#include <stdint.h>

/* Server connections to leave free for administrators and monitoring. */
#define CPOOL_DEFAULT_RESERVE 3

/* The most connections that a server keeps usefully busy, all its clients together. Count physical
 * cores, not hyperthreads, and no spindles if the working set is in memory. */
static inline uint64_t cpool_size_hardware_ceiling(uint32_t cores, uint32_t spindles) {
    return (uint64_t)cores * 2 + spindles;
}

/* Connections in use on average (Little's law), rounded up. 0 unless both are positive. */
static inline uint64_t cpool_size_demand(double requests_a_second, double seconds_held) {
    if (!(requests_a_second > 0 && seconds_held > 0))
        return 0;
    double demand = requests_a_second * seconds_held;
    if (demand >= 1e19)
        return UINT64_MAX;
    /* In binary, 100 * 0.07 is a little over 7, which must not round up to 8. */
    uint64_t whole = (uint64_t)demand;
    return !whole || demand - (double)whole > demand * 1e-14 ? whole + 1 : whole;
}

/* The smallest pool in which `threads` that each hold up to `held_each` connections at once cannot
 * deadlock. */
static inline uint64_t cpool_size_deadlock_minimum(uint32_t threads, uint32_t held_each) {
    return (uint64_t)threads * (held_each ? held_each - 1 : 0) + 1;
}

/* Whether instances * size + reserve is within the server's limit. */
static inline bool cpool_size_fleet_fits(uint32_t instances, uint32_t size, uint32_t reserve,
                                         uint32_t server_limit) {
    return (uint64_t)instances * size + reserve <= server_limit;
}

/* The largest size that fits. 0: not even one connection each does. */
static inline uint32_t cpool_size_fleet_share(uint32_t instances, uint32_t reserve,
                                              uint32_t server_limit) {
    return instances && server_limit > reserve ? (server_limit - reserve) / instances : 0;
}

#endif
#ifndef CPOOL__API_H
#define CPOOL__API_H

#ifdef CPOOL_STATIC
#define CPOOL_API static __attribute__((unused))
#else
#define CPOOL_API extern
#endif

#ifdef __cplusplus
extern "C" {
#endif

typedef struct cpool cpool;

/* ---- Adapters --------------------------------------------------------------------------------
 * An adapter tells the pool how to open, probe and close one kind of connection. */

/* One call from the pool into the adapter. Outputs start as zero. */
typedef struct cpool_call {
    int64_t deadline_ns; /* in: give up at this CLOCK_MONOTONIC time; 0 in non-blocking hooks */
    bool permanent;      /* out, from create: retrying cannot help (such as a wrong password) */
    char message[256];   /* out: why it failed */
    void *state;         /* in and out: the adapter's pointer for this connection, NULL at create */
    int64_t idle_limit_ms; /* out, from create: the server ends sessions that idle this long */
    int descriptor;   /* out, with CPOOL_PENDING: turns readable when on_acquire can get further */
    bool unchanged;   /* in, to on_release and reset: the loan ended in cpool_release_unchanged */
    bool rolled_back; /* out: the last borrower left a transaction open; say so once */
} cpool_call;

/* What a non-blocking hook found. */
typedef enum cpool_verdict {
    CPOOL_READY = 0,   /* fit to lend */
    CPOOL_PENDING,     /* a request is on the wire; on_acquire will collect the answer */
    CPOOL_NEEDS_RESET, /* only blocking work can clean it: call reset on one of the pool's threads
                        */
    CPOOL_BROKEN       /* close it */
} cpool_verdict;

/* Hooks run concurrently for different connections, never for the same one. Unset hooks are zero.
 */
typedef struct cpool_adapter {
    void *ctx;

    /* These may block, and run on the pool's own threads with all signals blocked. The first three
     * are required. Validate and reset are never called while an answer is pending. */
    void *(*create)(void *ctx, cpool_call *call); /* the full handshake; NULL on failure */
    bool (*validate)(void *ctx, void *conn, cpool_call *call); /* would a request work now? */
    void (*close)(void *ctx, void *conn, cpool_call *call);
    bool (*reset)(void *ctx, void *conn, cpool_call *call); /* undo what a borrower left */

    /* These save a trip to another thread. They run on any thread, the borrower's included, so they
     * must never block or raise SIGPIPE.
     *   on_release      ends every loan, and decides in place of the pool whether reset is called.
     *                   It checks local state, and may send the reset without awaiting the answer.
     *   on_acquire      precedes every loan: it collects a pending answer and notices a hang-up.
     *                   While it says CPOOL_PENDING, the pool waits on call->descriptor and asks
     *                   again. Required if another hook can say CPOOL_PENDING.
     *   start_validate  sends the probe that validate would, for on_acquire to collect. */
    cpool_verdict (*on_release)(void *ctx, void *conn, cpool_call *call);
    cpool_verdict (*on_acquire)(void *ctx, void *conn, cpool_call *call);
    cpool_verdict (*start_validate)(void *ctx, void *conn, cpool_call *call);

    /* From cpool_detach, in place of close: free call->state and leave the connection open. */
    void (*detach)(void *ctx, void *conn, cpool_call *call);
    /* In a forked child, before fork returns, for each idle connection: drop its descriptor without
     * a word to the peer. Only async-signal-safe calls are allowed. */
    void (*forget)(void *ctx, void *conn, cpool_call *call);
    /* If set, a child forked while the pool had connections opens none, and gives this reason. */
    const char *fork_refusal;
    /* The last call, from a successful cpool_destroy. Not called when cpool_create fails. */
    void (*free_ctx)(void *ctx);
} cpool_adapter;

/* ---- A pool's life ---------------------------------------------------------------------------
 * Unless its comment says otherwise, any thread may call a function, and it does not block beyond
 * the pool's short internal lock. None may be called from a signal handler. */

/* Copies both arguments; a NULL policy means the defaults. Starts no thread and opens nothing: the
 * first acquire or cpool_warm does. Returns NULL on failure. */
CPOOL_API cpool *cpool_create(const cpool_adapter *adapter, const cpool_policy *policy,
                              cpool_error *error);

/* Blocks until max(1, minimum_idle) connections are open. Fails as acquire does. */
CPOOL_API cpool_status cpool_warm(cpool *pool, int64_t timeout_ms, cpool_error *error);

/* Waiters and later callers get CPOOL_CLOSED. Idle connections close now, lent ones on return.
 * Waits for neither, so an adapter or observer may call it. */
CPOOL_API void cpool_shutdown(cpool *pool);

/* Shuts down and blocks until everything is closed. CPOOL_OK: the pool's memory and threads are
 * gone. CPOOL_BUSY: leases, loops or adapter calls are still out; nothing is freed, so call again.
 * Only the ending of a loan, cpool_loop_close and thread exits may overlap this call. */
CPOOL_API cpool_status cpool_destroy(cpool *pool, int64_t timeout_ms);

/* ---- Loans ----------------------------------------------------------------------------------- */

/* A plain value. It may be copied, and ended from any thread, once. */
typedef struct cpool_lease {
    void *conn; /* what the adapter's create returned */
    struct cpool__latch *private_latch;
    uint64_t private_ticket;
} cpool_lease;

/* Blocks for at most connection_timeout_ms. On failure the lease is zeroed. */
CPOOL_API cpool_status cpool_acquire(cpool *pool, cpool_lease *lease, cpool_error *error);

/* Blocks for at most `timeout_ms`. With 0 it never waits, but starts the open or probe whose result
 * a later try will get. */
CPOOL_API cpool_status cpool_acquire_within(cpool *pool, int64_t timeout_ms, cpool_lease *lease,
                                            cpool_error *error);

/* Each of these ends a loan, sets lease->conn to NULL and never waits for the network. A loan that
 * has already ended, through any copy of its lease, gives CPOOL_INVALID and changes nothing. */
CPOOL_API cpool_status cpool_release(cpool_lease *lease); /* reset it for the next borrower */
CPOOL_API cpool_status cpool_release_unchanged(cpool_lease *lease); /* left as found: no reset */
CPOOL_API cpool_status cpool_evict(cpool_lease *lease);             /* broken: close it */

/* Ends a loan by taking the connection out of the pool for good: the caller must close it, and its
 * place is free at once. Returns the connection, or NULL if the loan has already ended. */
CPOOL_API void *cpool_detach(cpool_lease *lease);

/* ---- Event loops -----------------------------------------------------------------------------
 * A loop shares the queue, deadlines and failure causes of blocking callers, and never waits. One
 * thread at a time uses a loop and its requests. Before each sleep, that thread calls
 * cpool_loop_collect until it returns NULL: a result that it caused itself, by a release for
 * instance, comes without a wake-up. */

typedef struct cpool_loop cpool_loop;

struct cpool__link {
    struct cpool__link *next, *previous;
};

/* One acquire, in the caller's memory. It needs no initialising. From CPOOL_QUEUED until it is
 * collected or cancelled, it must not be moved, freed or used again. */
typedef struct cpool_request {
    void *user;          /* the caller's own; the pool never touches it */
    cpool_status status; /* the result */
    cpool_lease lease;   /* valid if the result is CPOOL_OK */
    struct cpool__waiter {
        struct cpool__link link;
        cpool_loop *loop;
        struct cpool__entry *entry;
        const char *site;
        int64_t since, deadline, alarm;
        uint64_t dead_before;
        size_t place;
        uint32_t state;
        uint32_t setbacks, open_failures;
        int32_t thread;
        cpool_status outcome;
        bool passed_over, may_probe, paused;
    } private_waiter;
} cpool_request;

/* With `wake` NULL, the loop is woken through cpool_loop_descriptor. Otherwise the pool calls
 * wake(wake_ctx), from any thread; it must not block or call cpool. Returns NULL on failure. */
CPOOL_API cpool_loop *cpool_loop_open(cpool *pool, void (*wake)(void *ctx), void *wake_ctx,
                                      cpool_error *error);

/* Readable while there is something to collect. Poll it; never read or close it. It is -1 for a
 * loop with a wake function. */
CPOOL_API int cpool_loop_descriptor(const cpool_loop *loop);

/* CPOOL_OK: request->lease is yours. CPOOL_QUEUED: the request will come out of cpool_loop_collect
 * exactly once, by its deadline. Anything else is a refusal. */
CPOOL_API cpool_status cpool_loop_acquire(cpool_loop *loop, cpool_request *request,
                                          cpool_error *error);
CPOOL_API cpool_status cpool_loop_acquire_within(cpool_loop *loop, int64_t timeout_ms,
                                                 cpool_request *request, cpool_error *error);

/* The next request that has ended, or NULL. If its status is a failure, `error` explains it. */
CPOOL_API cpool_request *cpool_loop_collect(cpool_loop *loop, cpool_error *error);

/* Ends a queued request, whose memory may then be freed; a connection just granted to it goes back.
 * CPOOL_INVALID if the request is not outstanding on this loop. */
CPOOL_API cpool_status cpool_loop_cancel(cpool_loop *loop, cpool_request *request);

/* Cancels what is outstanding and frees the loop, which is never woken again. Leases stay valid. */
CPOOL_API void cpool_loop_close(cpool_loop *loop);

/* ---- Control --------------------------------------------------------------------------------- */

/* Nothing that is open or opening now is lent again. */
CPOOL_API void cpool_refresh(cpool *pool);

/* While paused, the pool lends and opens nothing; callers wait, within their deadlines. For a
 * failover: pause, switch servers, refresh, resume. */
CPOOL_API void cpool_pause(cpool *pool);
CPOOL_API void cpool_resume(cpool *pool);

/* What the pool will really do, after cpool_policy_adjust. */
CPOOL_API cpool_policy cpool_get_policy(cpool *pool);

/* Applies at once, to existing connections too. On failure the old policy stays. */
CPOOL_API cpool_status cpool_set_policy(cpool *pool, const cpool_policy *policy,
                                        cpool_error *error);

/* ---- Watching -------------------------------------------------------------------------------- */

typedef enum cpool_event_kind {
    CPOOL_EVENT_LEAK,          /* a loan passed leak_detection_threshold_ms */
    CPOOL_EVENT_LEAK_RETURNED, /* and has now ended */
    CPOOL_EVENT_OPEN_FAILED,   /* a create failed or overran, or a new connection was dead */
    CPOOL_EVENT_ROLLBACK,      /* a borrower left a transaction open */
    CPOOL_EVENT_ADJUSTED,      /* the pool changed a setting */
    CPOOL_EVENT_DROPPED        /* events were lost, to a slow observer or a lack of memory */
} cpool_event_kind;

/* What the policy's observer receives. The pointers are valid during the call. */
typedef struct cpool_event {
    cpool_event_kind kind;
    const char *pool_name;
    const char *message; /* one line that says it all */
    /* For leaks and rollbacks, the loan: */
    const char *site; /* "file:line" of the acquire; NULL for other events */
    int32_t thread;   /* kernel id of the acquiring thread */
    int64_t age_ms;   /* leaks: how long it was held */
} cpool_event;

typedef enum cpool_close_reason {
    CPOOL_CLOSE_LIFETIME,
    CPOOL_CLOSE_IDLE,
    CPOOL_CLOSE_DEAD, /* it failed a probe or ping, or its peer hung up */
    CPOOL_CLOSE_RESET_FAILED,
    CPOOL_CLOSE_EVICTED,
    CPOOL_CLOSE_REFRESHED,
    CPOOL_CLOSE_SURPLUS, /* the ceiling was lowered */
    CPOOL_CLOSE_USES,
    CPOOL_CLOSE_DETACHED,
    CPOOL_CLOSE_SHUTDOWN,
    CPOOL_CLOSE_REASONS /* how many there are */
} cpool_close_reason;

typedef struct cpool_stats {
    /* Now; exact once the pool is quiet. */
    uint32_t total;   /* open connections: idle + active + checking + closing */
    uint32_t idle;    /* waiting for a borrower */
    uint32_t active;  /* lent */
    uint32_t pending; /* callers waiting */
    uint32_t maximum; /* the ceiling */
    /* Since creation, or since the fork in a child. */
    uint64_t acquired;
    uint64_t timeouts; /* the sum of the three causes below */
    uint64_t created;
    uint64_t closed; /* the sum of closed_for */
    uint64_t leaks;  /* once a loan */

    /* Now. */
    uint32_t checking; /* being probed, pinged or reset */
    uint32_t opening, closing;
    uint32_t stuck; /* adapter calls still running past their limit */
    bool paused;
    /* Since creation. */
    uint64_t timeouts_exhausted, timeouts_unusable, timeouts_connect_failed;
    uint64_t timeouts_paused; /* the part of timeouts_exhausted that a pause caused */
    uint64_t overloads;       /* callers refused with CPOOL_OVERLOADED */
    uint64_t waited;          /* acquires that succeeded after queueing */
    uint64_t open_failures, rollbacks;
    uint64_t closed_for[CPOOL_CLOSE_REASONS];
} cpool_stats;

/* Takes time in proportion to the pool's connections and threads. Zeroes for a NULL pool. */
CPOOL_API cpool_stats cpool_get_stats(cpool *pool);

#define CPOOL_BUCKETS 16

/* Durations. Bucket i counts those above bound i - 1, up to and including bound i. */
typedef struct cpool_histogram {
    uint64_t buckets[CPOOL_BUCKETS];
    uint64_t sum_ns;
} cpool_histogram;

/* A bucket's upper bound: 10 microseconds for the first, CPOOL_FOREVER for the last. */
CPOOL_API int64_t cpool_bucket_bound_ns(size_t bucket);

typedef struct cpool_metrics {
    cpool_stats stats;
    cpool_histogram wait; /* every successful acquire; one that did not queue counts as 0 */
    cpool_histogram hold; /* every loan, estimated from a sample where they are frequent */
    cpool_histogram open; /* every successful create */
    int64_t uptime_ns;    /* since the counters started */
    cpool_policy policy;
} cpool_metrics;

/* The statistics with their histograms. Zeroes for a NULL pool. */
CPOOL_API cpool_metrics cpool_get_metrics(cpool *pool);

#ifdef __cplusplus
}
#endif

#endif
#ifndef CPOOL__API_REPORTS_H
#define CPOOL__API_REPORTS_H

/* ---- Reports ---------------------------------------------------------------------------------
 * Each comes as a call on live pools, which costs one cpool_get_metrics a pool, and as a pure
 * function of snapshots. Any thread may call them. The locale changes no result. */

#ifdef __cplusplus
extern "C" {
#endif

/* The metrics of `count` pools in Prometheus's text format, for the caller to free; NULL on
 * failure. The label `pool` is the policy's name. Where names repeat, later pools also get
 * duplicate="1", "2" and so on, since Prometheus drops series whose labels are the same. */
CPOOL_API char *cpool_prometheus(cpool *const *pools, size_t count, cpool_error *error);
CPOOL_API char *cpool_prometheus_of(const cpool_metrics *snapshots, size_t count,
                                    cpool_error *error);

#define CPOOL_PROMETHEUS_CONTENT_TYPE "text/plain; version=0.0.4; charset=utf-8"

typedef enum cpool_finding {
    CPOOL_ADVICE_UNKNOWN,        /* too few loans to judge */
    CPOOL_ADVICE_RIGHT,          /* leave the size alone */
    CPOOL_ADVICE_TOO_LARGE,      /* half the ceiling would do */
    CPOOL_ADVICE_TOO_SMALL,      /* short loans, and callers queue or time out */
    CPOOL_ADVICE_SLOW_BORROWERS, /* callers queue or time out because loans are long */
    CPOOL_ADVICE_LEAKING,        /* loans are not coming back */
    CPOOL_ADVICE_UNAVAILABLE     /* the server is failing or the pool is paused */
} cpool_finding;

typedef struct cpool_advice {
    cpool_finding verdict;
    double rate;         /* loans a second */
    double hold_seconds; /* the mean of the sampled loans */
    double demand;       /* rate * hold: connections in use on average */
    uint32_t maximum;    /* the ceiling */
    uint32_t suggested;  /* a better ceiling if too large or too small; otherwise the same */
    char message[512];   /* the figures, the verdict and what to do */
} cpool_advice;

/* Judges the pool's size by its traffic. With `since` NULL that is over the pool's whole life.
 * Otherwise it is since that snapshot, which is then replaced by the present one: start with a
 * zeroed snapshot and call this every minute or so. */
CPOOL_API cpool_advice cpool_advise(cpool *pool, cpool_metrics *since);

/* The same between two snapshots of one pool. `before` may be NULL. */
CPOOL_API cpool_advice cpool_advise_between(const cpool_metrics *before,
                                            const cpool_metrics *after);

/* The verdict as a word, such as "too_small". */
CPOOL_API const char *cpool_finding_name(cpool_finding verdict);

#ifdef __cplusplus
}
#endif

#endif
#ifndef CPOOL__GUARD_H
#define CPOOL__GUARD_H

/* ---- Loans that end with their scope ---------------------------------------------------------
 * In C:
 *
 *     CPOOL_SCOPED_LEASE(lease);
 *     if (cpool_acquire(pool, &lease, &error))
 *         return -1;
 *
 * This declares an empty cpool_lease and calls cpool_release on it when its block is left, by
 * return, break, continue or goto. Ending the loan sooner is fine. To pass the loan on, copy the
 * lease and zero this one. Never jump past the declaration. A longjmp skips the release; so do
 * pthread_exit and cancellation, unless the file is compiled with -fexceptions. */
#define CPOOL_SCOPED_LEASE(name)                                                                   \
    __attribute__((cleanup(cpool__leave_scope))) cpool_lease name = {NULL, NULL, 0}

#ifdef __cplusplus
/* In C++:
 *
 *     cpool_guard guard = cpool_acquire_guard(pool, &error);
 *     if (!guard)
 *         return error.status;
 *     PQclear(PQexec(guard.conn<PGconn>(), "SELECT 1"));
 *
 * These two block as cpool_acquire and cpool_acquire_within do, and give an empty guard on failure.
 * They are macros so that reports can name the caller's file and line. */
#define cpool_acquire_guard(/* pool, error */...) cpool__guard(CPOOL__SITE, __VA_ARGS__)
#define cpool_acquire_guard_within(/* pool, timeout_ms, error */...)                               \
    cpool__guard_within(CPOOL__SITE, __VA_ARGS__)

extern "C++" {
/* Owns at most one loan, and releases it when destroyed or assigned to. It can be moved, to another
 * thread too, but not copied. Nothing here throws. */
class cpool_guard {
  public:
    cpool_guard() noexcept : lease_() {}
    /* Takes over a loan, such as that of an event loop's request, and zeroes `lease`. */
    explicit cpool_guard(cpool_lease *lease) noexcept : lease_(*lease) {
        *lease = cpool_lease();
    }
    cpool_guard(cpool_guard &&other) noexcept : cpool_guard(&other.lease_) {}
    cpool_guard &operator=(cpool_guard &&other) noexcept {
        if (this != &other) {
            release();
            lease_ = other.lease_;
            other.lease_ = cpool_lease();
        }
        return *this;
    }
    cpool_guard(const cpool_guard &) = delete;
    cpool_guard &operator=(const cpool_guard &) = delete;
    ~cpool_guard() {
        release();
    }

    /* Whether it owns a loan. */
    explicit operator bool() const noexcept {
        return lease_.conn != nullptr;
    }
    /* The connection, or null. */
    template <typename Conn = void> Conn *conn() const &noexcept {
        return static_cast<Conn *>(lease_.conn);
    }
    /* A temporary guard would release the connection before the caller had used it. */
    template <typename Conn = void> Conn *conn() const && = delete;

    /* As cpool_release and its fellows. Each leaves the guard empty. */
    inline cpool_status release() noexcept;
    inline cpool_status release_unchanged() noexcept;
    cpool_status evict() noexcept {
        return cpool_evict(&lease_);
    }
    void *detach() noexcept {
        return cpool_detach(&lease_);
    }

  private:
    cpool_lease lease_;
};
}
#endif

#ifndef CPOOL__HIT_H
#define CPOOL__HIT_H
#ifndef CPOOL__ATOMICS_H
#define CPOOL__ATOMICS_H
/* Every atomic step on the pool's own state. Compiler builtins serve C and C++ alike, and
 * ThreadSanitizer understands them. A test replaces this section by defining its guard. */

#define CPOOL__LOAD(place, order) __atomic_load_n(place, __ATOMIC_##order)
#define CPOOL__STORE(place, value, order) __atomic_store_n(place, value, __ATOMIC_##order)
#define CPOOL__EXCHANGE(place, value, order) __atomic_exchange_n(place, value, __ATOMIC_##order)
#define CPOOL__ADD(place, value, order) __atomic_fetch_add(place, value, __ATOMIC_##order)
#define CPOOL__OR(place, value, order) __atomic_fetch_or(place, value, __ATOMIC_##order)
#define CPOOL__AND(place, value, order) __atomic_fetch_and(place, value, __ATOMIC_##order)
/* Sequentially consistent, whether it succeeds or not. */
#define CPOOL__CAS(place, expected, value)                                                         \
    __atomic_compare_exchange_n(place, expected, value, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)

#endif

/* ==== Private from here on
 * ========================================================================
 *
 * The hit, inlined into its caller: a thread takes the connection that it used last with one
 * compare-and-swap, and returns it with another or, if the loan is BIASED, with none.
 *
 * Each connection has one word, which alone decides who owns it: a state, flags, and a generation
 * that advances when a loan ends. The hit expects a word without flags. So whoever needs a
 * connection's next acquire or release to do more, sets a flag in its word; the swap then fails and
 * the out-of-line code takes over. A release touches nothing after its last step, so the pool may
 * be freed at that instant. */

#include <time.h>

#ifdef __cplusplus
extern "C" {
#endif

#define CPOOL__IDLE UINT64_C(0)     /* anyone may take it */
#define CPOOL__LENT UINT64_C(1)     /* a borrower owns it */
#define CPOOL__HELD UINT64_C(2)     /* one releasing thread, or one waiter, owns it */
#define CPOOL__KEPT UINT64_C(3)     /* the pool owns it, under its lock */
#define CPOOL__STATE UINT64_C(3)    /* the mask of those four */
#define CPOOL__WATCHED UINT64_C(4)  /* its release must list it and look for waiters */
#define CPOOL__COLD UINT64_C(8)     /* no lane's hint may lead to it */
#define CPOOL__DOOMED UINT64_C(16)  /* never to be lent again */
#define CPOOL__LEAKED UINT64_C(32)  /* this loan has been reported */
#define CPOOL__TENDED UINT64_C(64)  /* in tickets only: this loan must end out of line */
#define CPOOL__BIASED UINT64_C(128) /* this loan may end by a plain store to `ended` */
#define CPOOL__GENERATION UINT64_C(256)
#define CPOOL__MARKS (CPOOL__GENERATION - 1)

#define CPOOL__COARSE_CLOCK 6 /* CLOCK_MONOTONIC_COARSE, which strict C11 hides */
#define CPOOL__UNTIMED 0      /* as a tick: the policy has no check that needs a clock */

typedef int (*cpool__clock_reader)(int clock, struct timespec *time);

/* The start of a connection's entry. All but the word is written by its owner of the moment, and
 * published by that owner's last swap of the word. */
struct cpool__latch {
    uint64_t word;
    uint64_t ended; /* the ticket of a BIASED loan that has ended; with TENDED, that is ending */
    uint64_t checkpoint; /* hits are allowed while the word is below this */
    int64_t tick;        /* and while the coarse clock reads this: the time checks passed then */
    uint32_t lent;       /* what a hit adds to the word: LENT, and perhaps BIASED */
    void *conn;
    const char *site; /* of the latest loan; relaxed, since the lease carries the order */
    int32_t thread;
};

/* The start of a lane: what one thread has in one pool. Only that thread writes it. */
struct cpool__lane_head {
    struct cpool__latch *hot;
    uint64_t acquired; /* statistics read it, relaxed */
};

/* The start of a pool. */
struct cpool__head {
    uint32_t slot; /* its place in each thread's table; out of range while it must not lend */
    bool timed;    /* hits are possible, and need the clock */
    cpool__clock_reader read_clock;
};

struct cpool__table {
    struct cpool__lane_head **lanes;
    uint32_t size;
    int32_t thread;            /* its kernel id; 0 while it has no lanes */
    struct cpool__latch *last; /* its latest ordinary loan, to which its lane already points */
};

CPOOL_API __thread struct cpool__table cpool__table;

enum cpool__ending {
    CPOOL__RELEASE,
    CPOOL__UNCHANGED,
    CPOOL__EVICT,
    CPOOL__DETACH
};

/* A NULL timeout stands for connection_timeout_ms. */
CPOOL_API cpool_status cpool__acquire_slowly(const char *site, cpool *pool,
                                             const int64_t *timeout_ms, cpool_lease *lease,
                                             cpool_error *error);
CPOOL_API cpool_status cpool__request_slowly(const char *site, cpool_loop *loop,
                                             const int64_t *timeout_ms, cpool_request *request,
                                             cpool_error *error);
CPOOL_API cpool_status cpool__end_slowly(enum cpool__ending ending, struct cpool__latch *latch,
                                         uint64_t ticket);

#define CPOOL__INLINE static inline __attribute__((always_inline, unused))
#define CPOOL__LIKELY(condition) __builtin_expect(!!(condition), 1)
#define CPOOL__UNLIKELY(condition) __builtin_expect(!!(condition), 0)

CPOOL__INLINE int64_t cpool__nanoseconds(const struct timespec *time) {
    return (int64_t)time->tv_sec * 1000000000 + time->tv_nsec;
}

CPOOL__INLINE int64_t cpool__tick(const struct cpool__head *head) {
    struct timespec time;
    head->read_clock(CPOOL__COARSE_CLOCK, &time);
    return cpool__nanoseconds(&time);
}

CPOOL__INLINE struct cpool__lane_head *cpool__lane_at(uint32_t slot) {
    return CPOOL__LIKELY(slot < cpool__table.size) ? cpool__table.lanes[slot] : NULL;
}

/* The word, without flags, that follows a loan. */
CPOOL__INLINE uint64_t cpool__idle_after(uint64_t ticket) {
    return (ticket | CPOOL__MARKS) + 1;
}

CPOOL__INLINE void cpool__write_lease(const char *site, struct cpool__lane_head *lane,
                                      struct cpool__latch *latch, uint64_t ticket,
                                      cpool_lease *lease) {
    CPOOL__STORE(&lane->acquired, lane->acquired + 1, RELAXED);
    /* Each store saved is one less for the next swap to wait for. */
    if (CPOOL__UNLIKELY(CPOOL__LOAD(&latch->site, RELAXED) != site ||
                        CPOOL__LOAD(&latch->thread, RELAXED) != cpool__table.thread)) {
        CPOOL__STORE(&latch->site, site, RELAXED);
        CPOOL__STORE(&latch->thread, cpool__table.thread, RELAXED);
    }
    if (CPOOL__UNLIKELY(!(ticket & CPOOL__BIASED)))
        cpool__table.last = latch;
    lease->conn = latch->conn;
    lease->private_latch = latch;
    lease->private_ticket = ticket;
}

CPOOL__INLINE bool cpool__hit(const char *site, const void *pool, cpool_lease *lease) {
    if (CPOOL__UNLIKELY(!pool || !lease))
        return false;
    const struct cpool__head *head = (const struct cpool__head *)pool;
    /* The clock comes first, so that nothing has to be saved across the call. If `timed` is out of
     * date, the tick matches no latch's. */
    int64_t tick = CPOOL__LOAD(&head->timed, RELAXED) ? cpool__tick(head) : CPOOL__UNTIMED;
    /* Relaxed: an acquire that starts after a pause returns is ordered after it by the caller. */
    struct cpool__lane_head *lane = cpool__lane_at(CPOOL__LOAD(&head->slot, RELAXED));
    if (CPOOL__UNLIKELY(!lane || !lane->hot))
        return false;
    struct cpool__latch *latch = lane->hot;
    /* These two pair with the last borrower's swap or store. If our swap succeeds, nobody has had a
     * loan since, so the relaxed loads below were current. */
    uint64_t word = CPOOL__LOAD(&latch->word, ACQUIRE);
    uint64_t idle = word;
    if (CPOOL__LIKELY(word == CPOOL__LOAD(&latch->ended, ACQUIRE)))
        idle = cpool__idle_after(word);
    else if (CPOOL__UNLIKELY(word & CPOOL__MARKS))
        return false;
    if (CPOOL__UNLIKELY(idle >= CPOOL__LOAD(&latch->checkpoint, RELAXED) ||
                        tick != CPOOL__LOAD(&latch->tick, RELAXED)))
        return false;
    uint64_t ticket = idle | CPOOL__LOAD(&latch->lent, RELAXED);
    if (CPOOL__UNLIKELY(!CPOOL__CAS(&latch->word, &word, ticket)))
        return false;
    cpool__write_lease(site, lane, latch, ticket, lease);
    return true;
}

CPOOL__INLINE bool cpool__swap_to_idle(struct cpool__latch *latch, uint64_t ticket) {
    return CPOOL__CAS(&latch->word, &ticket, cpool__idle_after(ticket));
}

/* Announce, look, commit: the section on biased loans has the other side. */
CPOOL__INLINE bool cpool__store_to_idle(struct cpool__latch *latch, uint64_t ticket) {
    /* Only the borrowing thread may announce, and only while its loan lasts. If `ended` has moved
     * on from this ticket, the acquire makes sure that the word has too. */
    if (CPOOL__UNLIKELY(CPOOL__LOAD(&latch->ended, ACQUIRE) == ticket ||
                        CPOOL__LOAD(&latch->word, RELAXED) != ticket ||
                        CPOOL__LOAD(&latch->thread, RELAXED) != cpool__table.thread))
        return false;
    CPOOL__STORE(&latch->ended, ticket | CPOOL__TENDED, RELEASE);
    __atomic_signal_fence(__ATOMIC_SEQ_CST); /* pairs with cpool__fence_all */
    if (CPOOL__UNLIKELY(CPOOL__LOAD(&latch->word, RELAXED) != ticket))
        return false;
    CPOOL__STORE(&latch->ended, ticket, RELEASE);
    return true;
}

CPOOL__INLINE cpool_status cpool__end(enum cpool__ending ending, cpool_lease *lease) {
    if (CPOOL__UNLIKELY(!lease))
        return CPOOL_INVALID;
    struct cpool__latch *latch = lease->private_latch;
    uint64_t ticket = lease->private_ticket;
    lease->conn = NULL;
    lease->private_latch = NULL;
    if (CPOOL__UNLIKELY(!latch))
        return CPOOL_INVALID;
    if (CPOOL__LIKELY(ending <= CPOOL__UNCHANGED &&
                      (CPOOL__LIKELY(ticket & CPOOL__BIASED)
                           ? cpool__store_to_idle(latch, ticket)
                           : latch == cpool__table.last && !(ticket & CPOOL__TENDED) &&
                                 cpool__swap_to_idle(latch, ticket))))
        return CPOOL_OK;
    return cpool__end_slowly(ending, latch, ticket);
}

CPOOL__INLINE cpool_status cpool__acquire(const char *site, cpool *pool, cpool_lease *lease,
                                          cpool_error *error) {
    if (CPOOL__LIKELY(cpool__hit(site, pool, lease)))
        return CPOOL_OK;
    return cpool__acquire_slowly(site, pool, NULL, lease, error);
}

CPOOL__INLINE cpool_status cpool__acquire_within(const char *site, cpool *pool, int64_t timeout_ms,
                                                 cpool_lease *lease, cpool_error *error) {
    if (CPOOL__LIKELY(timeout_ms >= 0 && cpool__hit(site, pool, lease)))
        return CPOOL_OK;
    return cpool__acquire_slowly(site, pool, &timeout_ms, lease, error);
}

CPOOL__INLINE cpool_status cpool__request(const char *site, const int64_t *timeout_ms,
                                          cpool_loop *loop, cpool_request *request,
                                          cpool_error *error) {
    /* A loop starts with a pointer to its pool. */
    if (CPOOL__LIKELY(loop && request && (!timeout_ms || *timeout_ms >= 0) &&
                      cpool__hit(site, *(cpool **)(void *)loop, &request->lease)))
        return request->status = CPOOL_OK;
    return cpool__request_slowly(site, loop, timeout_ms, request, error);
}

CPOOL__INLINE cpool_status cpool__request_within(const char *site, cpool_loop *loop,
                                                 int64_t timeout_ms, cpool_request *request,
                                                 cpool_error *error) {
    return cpool__request(site, &timeout_ms, loop, request, error);
}

#define CPOOL__QUOTE(text) #text
#define CPOOL__LINE(line) CPOOL__QUOTE(line)
#define CPOOL__SITE __FILE__ ":" CPOOL__LINE(__LINE__)

/* Each of these is also a real function, whose address can be taken. */
#define cpool_acquire(...) cpool__acquire(CPOOL__SITE, __VA_ARGS__)
#define cpool_acquire_within(...) cpool__acquire_within(CPOOL__SITE, __VA_ARGS__)
#define cpool_loop_acquire(...) cpool__request(CPOOL__SITE, NULL, __VA_ARGS__)
#define cpool_loop_acquire_within(...) cpool__request_within(CPOOL__SITE, __VA_ARGS__)
#define cpool_release(...) cpool__end(CPOOL__RELEASE, __VA_ARGS__)
#define cpool_release_unchanged(...) cpool__end(CPOOL__UNCHANGED, __VA_ARGS__)

#ifdef __cplusplus
}
#endif

#endif

/* The scope guards' other halves stand after the hit, so that they inline it. */

CPOOL__INLINE void cpool__leave_scope(cpool_lease *lease) {
    cpool_release(lease);
}

#ifdef __cplusplus
extern "C++" {
inline cpool_status cpool_guard::release() noexcept {
    return cpool_release(&lease_);
}

inline cpool_status cpool_guard::release_unchanged() noexcept {
    return cpool_release_unchanged(&lease_);
}

CPOOL__INLINE cpool_guard cpool__guard(const char *site, cpool *pool, cpool_error *error) {
    cpool_lease lease;
    cpool__acquire(site, pool, &lease, error);
    return cpool_guard(&lease);
}

CPOOL__INLINE cpool_guard cpool__guard_within(const char *site, cpool *pool, int64_t timeout_ms,
                                              cpool_error *error) {
    cpool_lease lease;
    cpool__acquire_within(site, pool, timeout_ms, &lease, error);
    return cpool_guard(&lease);
}
}
#endif

#endif

#if defined(CPOOL_IMPLEMENTATION) && !defined(CPOOL__IMPLEMENTED)
#define CPOOL__IMPLEMENTED
#ifdef __cplusplus
#error "cpool: define CPOOL_IMPLEMENTATION in a C file; Concurrency Kit is not valid C++"
#elif !defined(_POSIX_C_SOURCE) || _POSIX_C_SOURCE < 199506L
#error "cpool: compile this file with -pthread (or -D_POSIX_C_SOURCE=200809L)"
#else
#define CPOOL__COMPILED /* adapters look for this, so that either error above is the only one */
/* Each section calls only those above it. */
#ifndef CPOOL__SYSCALL_H
#define CPOOL__SYSCALL_H
/* Raw system calls. They need no feature-test macro, are no cancellation points, and here leave
 * errno alone. */

#include <errno.h>
#include <sys/syscall.h>

extern long cpool__libc_syscall(long number, ...) __asm__("syscall");

/* Returns the result, or the negated error number. */
static long cpool__syscall(long number, long a, long b, long c, long d, long e, long f) {
    int saved = errno;
    long result = cpool__libc_syscall(number, a, b, c, d, e, f);
    if (result == -1)
        result = -errno;
    errno = saved;
    return result;
}

#endif
#ifndef CPOOL__CLOCK_H
#define CPOOL__CLOCK_H
/* Reading the time and waiting for it, in nanoseconds of CLOCK_MONOTONIC. A test replaces this
 * section by defining its guard. */

#include <linux/futex.h>
#include <poll.h>

static int64_t cpool__now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return cpool__nanoseconds(&time);
}

/* The function through which the coarse clock is read. */
static cpool__clock_reader cpool__coarse_reader(void) {
    return clock_gettime;
}

static int64_t cpool__coarse_step(void) {
    struct timespec step;
    clock_getres(CPOOL__COARSE_CLOCK, &step);
    return cpool__nanoseconds(&step);
}

/* The timespec of the raw system calls. */
struct cpool__kernel_time {
    long seconds, nanoseconds;
};

static struct cpool__kernel_time cpool__kernel_time(int64_t time) {
    return (struct cpool__kernel_time){(long)(time / 1000000000), (long)(time % 1000000000)};
}

/* Sleeps while *word is `expected`, until `deadline` at most. It may return early for no reason. */
static void cpool__sleep(uint32_t *word, uint32_t expected, int64_t deadline) {
    struct cpool__kernel_time until = cpool__kernel_time(deadline);
    cpool__syscall(SYS_futex, (long)word, FUTEX_WAIT_BITSET_PRIVATE, (long)expected,
                   deadline == CPOOL_FOREVER ? 0 : (long)&until, 0, (long)FUTEX_BITSET_MATCH_ANY);
}

/* Wakes all who sleep on `word`. The memory is not touched, so it may be gone. */
static void cpool__wake(uint32_t *word) {
    cpool__syscall(SYS_futex, (long)word, FUTEX_WAKE_PRIVATE, INT32_MAX, 0, 0, 0);
}

/* Waits for input. False once `deadline` has passed; true may be early, for no reason. */
static bool cpool__await_input(int descriptor, int64_t deadline) {
    int64_t left = deadline - cpool__now();
    if (left <= 0)
        return false;
    struct pollfd watched = {.fd = descriptor, .events = POLLIN};
    struct cpool__kernel_time limit = cpool__kernel_time(left);
    return cpool__syscall(SYS_ppoll, (long)&watched, 1, (long)&limit, 0, 0, 0) != 0;
}

#endif
#ifndef CPOOL__OS_H
#define CPOOL__OS_H
/* Memory, locks, threads and descriptors. Nothing here changes errno. A test replaces this section
 * by defining its guard. */

#include <linux/membarrier.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>

/* Zeroed memory that shares no cache line with any other, or NULL. */
static void *cpool__allocate(size_t size) {
    int saved = errno;
    size = (size + 63) & ~(size_t)63;
    void *memory = aligned_alloc(64, size);
    errno = saved;
    return memory ? memset(memory, 0, size) : NULL;
}

static void cpool__free(void *memory) {
    int saved = errno;
    free(memory);
    errno = saved;
}

typedef pthread_mutex_t cpool__mutex;
#define CPOOL__MUTEX_INITIALIZER PTHREAD_MUTEX_INITIALIZER

static void cpool__mutex_lock(cpool__mutex *mutex) {
    pthread_mutex_lock(mutex);
}

static void cpool__mutex_unlock(cpool__mutex *mutex) {
    pthread_mutex_unlock(mutex);
}

static int32_t cpool__thread_id(void) {
    return (int32_t)cpool__syscall(SYS_gettid, 0, 0, 0, 0, 0, 0);
}

typedef pthread_t cpool__thread;

struct cpool__cpus {
    long size; /* in bytes; negative if unknown */
    unsigned long mask[64];
};

extern int cpool__libc_set_affinity(pthread_t thread, size_t size,
                                    const void *mask) __asm__("pthread_setaffinity_np");

static void cpool__read_cpus(struct cpool__cpus *cpus) {
    cpus->size =
        cpool__syscall(SYS_sched_getaffinity, 0, sizeof cpus->mask, (long)cpus->mask, 0, 0, 0);
}

/* Starts a thread on `cpus`, with all signals blocked and normal scheduling. */
static bool cpool__thread_start(cpool__thread *thread, void *(*run)(void *), void *argument,
                                const struct cpool__cpus *cpus) {
    int saved = errno;
    pthread_attr_t normal;
    pthread_attr_init(&normal);
    pthread_attr_setinheritsched(&normal, PTHREAD_EXPLICIT_SCHED);
    pthread_attr_setschedpolicy(&normal, SCHED_OTHER);
    pthread_attr_setschedparam(&normal, &(struct sched_param){.sched_priority = 0});
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int failure = pthread_create(thread, &normal, run, argument);
    if (failure == EPERM) /* a sandbox, or a caller that may not leave SCHED_IDLE */
        failure = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&normal);
    /* From here, not by the thread: it may never run on the CPU of a pinned, spinning caller. */
    if (!failure && cpus->size > 0)
        cpool__libc_set_affinity(*thread, (size_t)cpus->size, cpus->mask);
    errno = saved;
    return !failure;
}

static cpool__thread cpool__thread_self(void) {
    return pthread_self();
}

static void cpool__thread_join(cpool__thread thread) {
    pthread_join(thread, NULL);
}

static void cpool__thread_name(const char *name) {
    cpool__syscall(SYS_prctl, PR_SET_NAME, (long)name, 0, 0, 0, 0);
}

/* Whether cpool__fence_all is available. The first call in a process can take milliseconds. */
static bool cpool__fence_all_prepare(void) {
    return !cpool__syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0, 0, 0,
                           0);
}

/* Has every running thread of the process pass a full memory fence. */
static void cpool__fence_all(void) {
    /* Once prepared, only a sandbox entered since can refuse. No store stays buffered for 10 ms. */
    if (cpool__syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0, 0, 0, 0))
        for (long left[2] = {0, 10000000};
             cpool__syscall(SYS_nanosleep, (long)left, (long)left, 0, 0, 0, 0) == -EINTR;)
            continue;
}

/* An exit hook runs its function when a thread that armed it exits. */
typedef pthread_key_t cpool__exit_hook;

static bool cpool__exit_hook_create(cpool__exit_hook *hook, void (*run)(void *)) {
    return pthread_key_create(hook, run) == 0;
}

static bool cpool__exit_hook_arm(cpool__exit_hook hook, void *argument) {
    int saved = errno;
    bool armed = pthread_setspecific(hook, argument) == 0;
    errno = saved;
    return armed;
}

static void cpool__exit_hook_delete(cpool__exit_hook hook) {
    pthread_key_delete(hook);
}

static bool cpool__at_fork(void (*before)(void), void (*parent)(void), void (*child)(void)) {
    return pthread_atfork(before, parent, child) == 0;
}

/* Runs `run` once in the process, even if another thread forks meanwhile. It has one caller. */
static void cpool__once(void (*run)(void)) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, run);
}

/* A doorbell is a descriptor that is readable while it has unanswered rings. Negative: failure. */
static int cpool__doorbell_open(void) {
    return (int)cpool__syscall(SYS_eventfd2, 0, EFD_CLOEXEC | EFD_NONBLOCK, 0, 0, 0, 0);
}

static void cpool__doorbell_close(int doorbell) {
    cpool__syscall(SYS_close, doorbell, 0, 0, 0, 0, 0);
}

static void cpool__doorbell_ring(int doorbell) {
    uint64_t one = 1;
    cpool__syscall(SYS_write, doorbell, (long)&one, sizeof one, 0, 0, 0);
}

/* Returns how many rings there were. */
static int64_t cpool__doorbell_answer(int doorbell) {
    int64_t rings = 0;
    cpool__syscall(SYS_read, doorbell, (long)&rings, sizeof rings, 0, 0, 0);
    return rings;
}

/* Swaps an inherited doorbell for a new one of the same number. Negative: it is closed instead. */
static int cpool__doorbell_renew(int doorbell) {
    int fresh = cpool__doorbell_open();
    int renewed = (int)cpool__syscall(SYS_dup3, fresh, doorbell, EFD_CLOEXEC, 0, 0, 0);
    cpool__doorbell_close(fresh);
    if (renewed < 0)
        cpool__doorbell_close(doorbell);
    return renewed;
}

#endif
#ifndef CPOOL__KIT_H
#define CPOOL__KIT_H
/* Every call into Concurrency Kit. A test replaces this section by defining its guard. */

#include <ck_epoch.h>
/* Version 0.7.1 returns `false` as a null pointer, which GCC refuses from C23 on. */
#if __STDC_VERSION__ > 201710L && !defined(__clang__)
#pragma push_macro("false")
#undef false
#define false 0
#include <ck_ring.h>
#pragma pop_macro("false")
#else
#include <ck_ring.h>
#endif

/* ThreadSanitizer cannot see the order that Concurrency Kit's assembly gives, so it is told. */
#if defined(__has_feature)
#if __has_feature(thread_sanitizer)
#define CPOOL__TSAN
#endif
#endif
#if defined(CPOOL__TSAN) || defined(__SANITIZE_THREAD__)
#include <sanitizer/tsan_interface.h>
#define CPOOL__HAPPENS_BEFORE(place) __tsan_release(place)
#define CPOOL__HAPPENS_AFTER(place) __tsan_acquire(place)
#else
#define CPOOL__HAPPENS_BEFORE(place) ((void)(place))
#define CPOOL__HAPPENS_AFTER(place) ((void)(place))
#endif

/* A ring has one producer. The multi-producer calls would spin behind a preempted thread. */
struct cpool__ring {
    ck_ring_t ring;
    ck_ring_buffer_t slots[32];
};

static void cpool__ring_init(struct cpool__ring *ring) {
    ck_ring_init(&ring->ring, sizeof ring->slots / sizeof *ring->slots);
}

/* A full ring drops the item. */
static inline void cpool__ring_push(struct cpool__ring *ring, void *item) {
    ck_ring_enqueue_spsc(&ring->ring, ring->slots, item);
}

static inline void *cpool__ring_pop(struct cpool__ring *ring) {
    void *item;
    return ck_ring_dequeue_spsc(&ring->ring, ring->slots, &item) ? item : NULL;
}

typedef ck_epoch_t cpool__epoch;
typedef ck_epoch_record_t cpool__reader;

/* Ends once every section that was open at its start has closed. */
struct cpool__grace {
    ck_epoch_entry_t entry;
    bool over;
};

static void cpool__epoch_init(cpool__epoch *epoch) {
    ck_epoch_init(epoch);
}

/* For as long as the epoch lives: Concurrency Kit never unlinks a reader. */
static void cpool__epoch_join(cpool__epoch *epoch, cpool__reader *reader) {
    ck_epoch_register(epoch, reader, NULL);
}

static inline void cpool__section_begin(cpool__reader *reader) {
    ck_epoch_begin(reader, NULL);
#ifndef CK_MD_TSO
    ck_pr_fence_memory(); /* version 0.7.1 lacks a barrier here */
#endif
}

static inline void cpool__section_end(cpool__reader *reader) {
    CPOOL__HAPPENS_BEFORE(reader->global);
    ck_epoch_end(reader, NULL);
}

static void cpool__grace_end(ck_epoch_entry_t *entry) {
    ((struct cpool__grace *)(void *)entry)->over = true;
}

static void cpool__grace_begin(cpool__reader *writer, struct cpool__grace *grace) {
    grace->over = false;
    ck_epoch_call(writer, &grace->entry, cpool__grace_end);
}

/* Ends what grace periods it can, without waiting. */
static void cpool__grace_poll(cpool__reader *writer) {
    ck_epoch_poll(writer);
    CPOOL__HAPPENS_AFTER(writer->global);
}

#endif
#ifndef CPOOL__LIST_H
#define CPOOL__LIST_H
/* A doubly linked list through links inside its items. All zeroes is the empty list. */

struct cpool__list {
    struct cpool__link *first, *last;
};

static inline void *cpool__link_owner(struct cpool__link *link, size_t offset) {
    return link ? (char *)link - offset : NULL;
}

/* The item whose `member` is `at`; NULL for NULL. */
#define CPOOL__ITEM(at, type, member) ((type *)cpool__link_owner(at, offsetof(type, member)))

/* The body may unlink or free the current item. */
#define CPOOL__EACH(item, list, type, member)                                                      \
    for (__typeof__(type) *item = CPOOL__ITEM((list)->first, type, member), *item##_after = NULL;  \
         (item) && (item##_after = CPOOL__ITEM((item)->member.next, type, member), true);          \
         (item) = item##_after)

/* Inserts before `next`, or at the end if that is NULL. */
static void cpool__list_insert(struct cpool__list *list, struct cpool__link *link,
                               struct cpool__link *next) {
    link->next = next;
    link->previous = next ? next->previous : list->last;
    *(next ? &next->previous : &list->last) = link;
    *(link->previous ? &link->previous->next : &list->first) = link;
}

static void cpool__list_remove(struct cpool__list *list, struct cpool__link *link) {
    *(link->next ? &link->next->previous : &list->last) = link->previous;
    *(link->previous ? &link->previous->next : &list->first) = link->next;
}

static struct cpool__link *cpool__list_pop(struct cpool__list *list) {
    struct cpool__link *link = list->first;
    if (link) {
        list->first = link->next;
        *(link->next ? &link->next->previous : &list->last) = NULL;
    }
    return link;
}

#endif
#ifndef CPOOL__HEAP_H
#define CPOOL__HEAP_H
/* A binary heap of waiters, earliest alarm first. Each waiter knows its place, so that any of them
 * can be moved or removed in logarithmic time. */

struct cpool__heap {
    struct cpool__waiter **items;
    size_t count, capacity;
};

static void cpool__heap_put(struct cpool__heap *heap, struct cpool__waiter *waiter, size_t place) {
    heap->items[place] = waiter;
    waiter->place = place;
}

/* Restores the order after the waiter's alarm has changed. */
static void cpool__heap_sift(struct cpool__heap *heap, struct cpool__waiter *waiter) {
    size_t place = waiter->place;
    for (; place && waiter->alarm < heap->items[(place - 1) / 2]->alarm; place = (place - 1) / 2)
        cpool__heap_put(heap, heap->items[(place - 1) / 2], place);
    for (size_t child; (child = 2 * place + 1) < heap->count; place = child) {
        if (child + 1 < heap->count && heap->items[child + 1]->alarm < heap->items[child]->alarm)
            child++;
        if (heap->items[child]->alarm >= waiter->alarm)
            break;
        cpool__heap_put(heap, heap->items[child], place);
    }
    cpool__heap_put(heap, waiter, place);
}

/* Adds a waiter with no alarm set. False without memory. */
static bool cpool__heap_add(struct cpool__heap *heap, struct cpool__waiter *waiter) {
    if (heap->count == heap->capacity) {
        size_t capacity = heap->capacity ? 2 * heap->capacity : 16;
        struct cpool__waiter **items = cpool__allocate(capacity * sizeof(void *));
        if (!items)
            return false;
        if (heap->count)
            memcpy(items, heap->items, heap->count * sizeof(void *));
        cpool__free(heap->items);
        heap->items = items;
        heap->capacity = capacity;
    }
    waiter->alarm = CPOOL_FOREVER;
    cpool__heap_put(heap, waiter, heap->count++);
    return true;
}

static bool cpool__heap_has(const struct cpool__heap *heap, const struct cpool__waiter *waiter) {
    return waiter->place < heap->count && heap->items[waiter->place] == waiter;
}

static void cpool__heap_remove(struct cpool__heap *heap, struct cpool__waiter *waiter) {
    struct cpool__waiter *last = heap->items[--heap->count];
    if (last != waiter) {
        last->place = waiter->place;
        cpool__heap_sift(heap, last);
    }
}

#endif
#ifndef CPOOL__TIMING_H
#define CPOOL__TIMING_H
/* Decisions about time, as pure functions. Times are nanoseconds, and sums saturate at
 * CPOOL_FOREVER. */

#define CPOOL__US INT64_C(1000)
#define CPOOL__MS INT64_C(1000000)

/* How long an open or probe made for a caller stays good, at least, while nobody has taken it. */
#define CPOOL__VOUCHER (500 * CPOOL__MS)
/* How long a waiter relies on a probe or reset that is under way. */
#define CPOOL__RELIANCE (50 * CPOOL__MS)

static inline int64_t cpool__min(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t cpool__max(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static int64_t cpool__after(int64_t time, int64_t duration_ms) {
    return duration_ms >= (CPOOL_FOREVER - time) / CPOOL__MS ? CPOOL_FOREVER
                                                             : time + duration_ms * CPOOL__MS;
}

/* For the settings where 0 means off. */
static int64_t cpool__after_if_set(int64_t time, int64_t duration_ms) {
    return duration_ms ? cpool__after(time, duration_ms) : CPOOL_FOREVER;
}

/* `chance` is the connection's own random number, from 0 to below 1. */
static int64_t cpool__expiry(const cpool_policy *policy, int64_t born, double chance) {
    int64_t end = cpool__after_if_set(born, policy->max_lifetime_ms);
    if (end == CPOOL_FOREVER)
        return end;
    return end - (int64_t)((double)(end - born) * policy->max_lifetime_jitter * chance);
}

/* What an acquire needs to know of the policy. */
struct cpool__terms {
    int64_t window;
    int64_t lag; /* how far the coarse clock may trail */
    uint32_t maximum_uses;
    bool precise; /* some duration is too short for the coarse clock */
    bool untimed; /* no check needs a clock */
};

static struct cpool__terms cpool__terms_of(const cpool_policy *policy, int64_t coarse_step) {
    int64_t window = cpool__after(0, policy->alive_bypass_window_ms);
    int64_t lifetime = cpool__after_if_set(0, policy->max_lifetime_ms);
    int64_t leak = cpool__after_if_set(0, policy->leak_detection_threshold_ms);
    int64_t shortest = cpool__min(window, cpool__min(lifetime, leak));
    return (struct cpool__terms){.window = window,
                                 .lag = 2 * coarse_step,
                                 .maximum_uses = policy->maximum_uses,
                                 .precise = shortest < 16 * coarse_step,
                                 .untimed = shortest == CPOOL_FOREVER};
}

/* Whether a connection that last showed life at `used` may be lent without a probe. */
static inline bool cpool__is_recent(const struct cpool__terms *terms, int64_t used, bool vouched,
                                    int64_t now) {
    int64_t window = vouched ? cpool__max(terms->window, CPOOL__VOUCHER) : terms->window;
    return window && now - used <= window;
}

/* Releases read no clock, so the reaper learns of them by looking. This is how often it looks while
 * there is traffic, and so the most by which it can be late. */
static int64_t cpool__sweep_period(const cpool_policy *policy) {
    int64_t shortest = cpool__min(cpool__after_if_set(0, policy->idle_timeout_ms),
                                  cpool__after_if_set(0, policy->keepalive_time_ms));
    shortest = cpool__min(shortest, cpool__after_if_set(0, policy->leak_detection_threshold_ms));
    int64_t period = cpool__min(shortest / 4, cpool__after(0, policy->housekeeping_interval_ms));
    return cpool__max(period, CPOOL__MS);
}

#endif
#ifndef CPOOL__BACKOFF_H
#define CPOOL__BACKOFF_H
/* When opening is shut after failures, as a pure state machine. All zeroes is the healthy state. */

#define CPOOL__FIRST_PAUSE (10 * CPOOL__MS)
#define CPOOL__LONGEST_PAUSE (5000 * CPOOL__MS)

struct cpool__backoff {
    int64_t pause;     /* the latest one; 0 while opening works */
    int64_t until;     /* when it ends */
    uint32_t round;    /* opens that start in the same round fail as one */
    uint32_t failures; /* rounds that failed in a row */
    bool permanent;
    bool suspicious; /* the next open is a trial */
};

/* An open that started in `round` has failed. */
static void cpool__backoff_fail(struct cpool__backoff *backoff, uint32_t round, bool permanent,
                                int64_t now) {
    if (round == backoff->round) {
        backoff->round++;
        backoff->failures++;
        backoff->pause = backoff->pause ? cpool__min(2 * backoff->pause, CPOOL__LONGEST_PAUSE)
                                        : CPOOL__FIRST_PAUSE;
        backoff->until = now + backoff->pause;
        backoff->permanent = permanent;
        backoff->suspicious = true;
    } else if (permanent && backoff->failures) {
        backoff->until = cpool__max(backoff->until, now + CPOOL__FIRST_PAUSE);
        backoff->permanent = true;
    }
}

/* A trial has answered. */
static void cpool__backoff_clear(struct cpool__backoff *backoff) {
    *backoff = (struct cpool__backoff){.round = backoff->round};
}

#endif
#ifndef CPOOL__SAMPLING_H
#define CPOOL__SAMPLING_H
/* Which of a thread's loans are timed for the hold histogram, as a pure state machine. Each sample
 * stands for a run of loans whose length was drawn before they began, so a loan's own duration has
 * no say in whether it is picked. Runs lengthen while samples come fast, and infrequent loans are
 * all timed. */

#define CPOOL__LONGEST_MEAN_RUN 1024
#define CPOOL__SAMPLES_TOO_CLOSE (1 * CPOOL__MS)
#define CPOOL__SAMPLES_TOO_FAR (8 * CPOOL__MS)

struct cpool__sampler {
    uint64_t due;  /* the number of the loan to time next */
    int64_t since; /* when its run was drawn */
    uint32_t run, mean_run;
    uint32_t random;
};

static void cpool__draw_run(struct cpool__sampler *sampler, uint64_t first, int64_t now) {
    sampler->random = sampler->random * 1664525 + 1013904223;
    sampler->run = 1 + (sampler->random >> 16) % (2 * sampler->mean_run - 1);
    sampler->due = first + sampler->run - 1;
    sampler->since = now;
}

/* For how many loans the thread's loan number `loan` stands; 0 if it is not to be timed. */
static inline uint32_t cpool__sample_weight(struct cpool__sampler *sampler, uint64_t loan,
                                            int64_t now) {
    int64_t elapsed = now - sampler->since;
    if (!sampler->run || elapsed >= CPOOL__SAMPLES_TOO_FAR) { /* traffic has slowed: start over */
        int64_t passed = (int64_t)(loan + sampler->run - 1 - sampler->due);
        int64_t each_ms = sampler->run ? passed * CPOOL__MS / elapsed : 0;
        sampler->mean_run = (uint32_t)cpool__min(1 + each_ms, CPOOL__LONGEST_MEAN_RUN);
        cpool__draw_run(sampler, loan, now);
    }
    if (loan < sampler->due)
        return 0;
    uint32_t weight = sampler->run;
    if (elapsed < CPOOL__SAMPLES_TOO_CLOSE)
        sampler->mean_run =
            (uint32_t)cpool__min(2 * (int64_t)sampler->mean_run, CPOOL__LONGEST_MEAN_RUN);
    else /* a run that lasts too long is abandoned, and its loans go uncounted */
        sampler->mean_run =
            (uint32_t)cpool__min(sampler->mean_run, 1 + weight * CPOOL__MS / elapsed);
    cpool__draw_run(sampler, loan + 1, now);
    return weight;
}

#endif
#ifndef CPOOL__HISTOGRAM_H
#define CPOOL__HISTOGRAM_H
/* Histograms that any thread may add to or read. They order nothing, so all steps are relaxed. */

int64_t cpool_bucket_bound_ns(size_t bucket) {
    static const int32_t microseconds[CPOOL_BUCKETS - 1] = {
        10,    100,    500,    1000,   2500,    5000,    10000,   25000,
        50000, 100000, 250000, 500000, 1000000, 5000000, 30000000};
    return bucket < CPOOL_BUCKETS - 1 ? microseconds[bucket] * CPOOL__US : CPOOL_FOREVER;
}

static void cpool__histogram_record(cpool_histogram *histogram, int64_t duration, uint64_t weight) {
    size_t bucket = 0;
    while (duration > cpool_bucket_bound_ns(bucket))
        bucket++;
    CPOOL__ADD(&histogram->buckets[bucket], weight, RELAXED);
    CPOOL__ADD(&histogram->sum_ns, (uint64_t)duration * weight, RELAXED);
}

/* Adds `part` to a histogram of the caller's own, and returns how many values it had. */
static uint64_t cpool__histogram_merge(cpool_histogram *sum, const cpool_histogram *part) {
    uint64_t values = 0;
    for (size_t bucket = 0; bucket < CPOOL_BUCKETS; bucket++) {
        uint64_t count = CPOOL__LOAD(&part->buckets[bucket], RELAXED);
        sum->buckets[bucket] += count;
        values += count;
    }
    sum->sum_ns += CPOOL__LOAD(&part->sum_ns, RELAXED);
    return values;
}

#endif
#ifndef CPOOL__POOL_H
#define CPOOL__POOL_H
/* The pool's data, and who may write each part. */

/* Invariants are checked only where CPOOL_DEBUG is defined: a library must not abort its host. */
#ifdef CPOOL_DEBUG
#include <assert.h>
#define CPOOL__ASSERT(invariant) assert(invariant)
#else
#define CPOOL__ASSERT(invariant) ((void)0)
#endif

/* What the pool is doing with an entry. In all but CIRCULATING, its word says KEPT. */
enum cpool__duty {
    CPOOL__VACANT,      /* no connection */
    CPOOL__CIRCULATING, /* idle, lent or held: the word says which */
    CPOOL__RESTING,     /* idle for too long to be lent unprobed */
    /* Jobs for a worker: */
    CPOOL__OPENING,
    CPOOL__PROBING,
    CPOOL__PINGING,
    CPOOL__CLEANING, /* a reset, or the wait for its answer */
    CPOOL__CLOSING
};

/* The place of one connection. It lives as long as the pool, so a stale lease is safe to check. */
struct cpool__entry {
    _Alignas(64) struct cpool__latch latch;

    /* Atomic and relaxed: would-be borrowers read these between loading and swapping the word. */
    int64_t used;    /* by the owner: when the last loan began, or the peer last answered */
    int64_t expires; /* under the lock */
    uint64_t first;  /* under the lock: the generation of the connection's first loan */
    bool vouched;    /* by the owner: opened or probed for a caller, and not yet lent */

    /* The owner's. */
    bool unchanged;        /* how the last loan ended */
    bool spent;            /* this loan is its last */
    bool probe_sent;       /* by start_validate */
    cpool_verdict verdict; /* the adapter's last word on it */
    int descriptor;        /* to wait on while that is CPOOL_PENDING */
    void *state;
    uint32_t weight;     /* for how many loans this one stands in `hold`, or 0; */
    int64_t sampled;     /* and if any, when it began */
    uint64_t lap;        /* the generation at which it last began to count loans, */
    int64_t lap_start;   /* and when */
    int64_t brisk_until; /* while its hits are BIASED */

    /* Fixed. */
    cpool *pool;
    struct cpool__shelf *shelf;
    uint64_t bit;

    /* Under the lock. */
    struct cpool__link link;  /* in the backlog, or among the vacant */
    struct cpool__link watch; /* among the opens or checks, until its job ends or overruns */
    enum cpool__duty duty;
    cpool_close_reason reason; /* once doomed or closing */
    int64_t started, deadline; /* of its job */
    uint32_t round;            /* of the back-off, when it began to open */
    bool overran;
    bool trial;   /* it began to open while opening was in doubt */
    bool newborn; /* in the probe that completes its opening */
    int64_t born;
    double chance;
    uint64_t seen;     /* its generation, and whether it was lent, at the last sweep */
    int64_t seen_from; /* the first sweep that saw it so */
    int64_t checked;   /* when its last probe, ping or reset ended */

    cpool_histogram hold; /* here, so that a release writes no shared line */
};

#define CPOOL__SHELF_SIZE 64

/* 64 entries, with a bit for each. */
struct cpool__shelf {
    uint64_t listed;               /* atomic: those that may be idle */
    _Alignas(64) uint64_t resting; /* under the lock */
    /* Each is written once, before its bit is first set. */
    struct cpool__entry *entries[CPOOL__SHELF_SIZE];
};

/* What an acquire reads without the lock. Never changed, only replaced. */
struct cpool__rules {
    struct cpool__grace grace; /* these three serve its retirement, under the lock */
    struct cpool__link link;
    int graces_left;
    struct cpool__terms terms;
    uint32_t shelf_count;
    struct cpool__shelf *shelves[];
};

/* Written only by its thread. When that exits, the lane waits for another. */
struct cpool__lane {
    struct cpool__lane_head head;
    uint32_t shelf;  /* where its next search starts */
    uint32_t sweeps; /* the pool's, when that was chosen */
    struct cpool__sampler sampler;
    int64_t turn_start;      /* when the queue last served this thread; 0 once it hands over */
    uint64_t turn_first;     /* head.acquired at that time */
    struct cpool__ring ring; /* hints: what it released besides the hot one */

    /* Under the registry's lock. */
    struct cpool__lane *older; /* among all the pool's lanes; never changes */
    struct cpool__link spare;
    struct cpool__guest *guest;

    cpool__reader reader;
};

struct cpool_loop {
    /* Fixed. */
    cpool *pool;
    void (*wake)(void *ctx);
    void *wake_ctx;
    int doorbell;

    /* Atomic. */
    bool news;        /* written under the lock: collect has work to do there */
    uint32_t ringers; /* threads that are about to wake it, or doing so */

    /* Its thread's: rings that were promised and not yet answered. */
    int64_t owed;

    /* Under the lock. */
    struct cpool__link link;
    struct cpool__list ended;  /* requests to collect */
    struct cpool__list parked; /* requests out of the queue while it is stalled */
    int32_t thread;            /* the one that last used it, or -1 */
    int64_t patience;          /* how long a connection waits to be collected */
    bool rung;                 /* once since `ended` was last found empty */
    bool stalled;
};

/* Wake-ups that wait for the lock to be released. */
struct cpool__wakes {
    uint32_t count;
    struct cpool__wakeup {
        uint32_t *word; /* a futex, or */
        cpool_loop *loop;
    } items[8];
};

struct cpool {
    /* Read by every acquire, and rarely written. */
    struct cpool__head head;
    uint32_t index; /* head.slot while it lends */
    cpool_adapter adapter;
    bool hooked;                /* the adapter has work to do at acquire or release */
    struct cpool__rules *rules; /* atomic; written under the lock, as are the next two */
    uint32_t ceiling;
    uint32_t sweeps;

    /* Fixed. A worker's body is a pointer because it calls the code that starts workers. */
    void *(*worker_main)(void *pool);
    struct cpool__cpus cpus;

    /* Under the registry's lock; `lanes` is also read atomically. */
    struct cpool__lane *lanes;
    struct cpool__list spare_lanes;
    cpool__epoch epoch;

    /* Under the lock, and inherited by a forked child. */
    cpool__reader writer;
    cpool_policy asked, policy; /* before and after adjustment */
    int64_t server_idle_limit_ms;
    int64_t timed_since; /* when the terms last stopped being untimed */
    uint32_t entry_count;
    struct cpool__list loops;
    bool paused, closed;
    bool refuses; /* it was forked while it had connections of a driver that cannot bear that */
    _Alignas(64) cpool__mutex mutex;

    /* From here on, everything starts as zero, in a forked child too. */

    /* Atomic, and read by out-of-line acquires and releases. */
    _Alignas(64) uint32_t pending; /* under the lock: the length of the queue */
    uint32_t live;                 /* under the lock: connections that are opening or open */
    int64_t overdue_at;            /* under the lock: when the oldest waiter's patience ends */
    uint32_t patrol;               /* rounds that the reaper has yet to make */
    bool dormant;                  /* the reaper has stopped looking for traffic */
    uint32_t bias;                 /* enum cpool__bias, as flags */
    /* Atomic futex words. */
    _Alignas(64) uint32_t bell; /* the reaper's */
    uint32_t changes;           /* for warm and destroy */

    /* The rest is under the lock. */
    struct cpool__wakes wakes;

    struct cpool__list queue;
    struct cpool__waiter
        *present;                /* awake and dispatching: it and its elders are served outright */
    struct cpool__heap requests; /* of all loops, from queueing to collection */
    uint32_t parked;
    uint32_t leaving;     /* blocking callers that were failed and have yet to notice */
    uint32_t onlookers;   /* callers in warm or destroy */
    uint32_t warming;     /* those in warm */
    bool search_all;      /* an entry that is not WATCHED may be idle, or may not know of waiters */
    bool tried;           /* a caller with a zero timeout will be back for the next result */
    uint32_t refusals;    /* times that all waiters were failed at once, */
    cpool_status refusal; /* and the last reason */
    const char *shortage; /* what was lacking, for CPOOL_SYSTEM */

    uint32_t places; /* opening, open and closing: the ceiling limits this */
    uint32_t open, resting;
    uint32_t checking;
    uint32_t opens_on_time, opens_doomed; /* the second are among the first */
    uint32_t newborns, newborns_overrun;  /* likewise; all count as open */
    struct cpool__list vacant;
    struct cpool__list opens, checks; /* oldest first */
    struct cpool__entry *trial, *ping;
    struct cpool__backoff backoff;
    uint64_t random;

    struct cpool__list backlog, idle_workers;
    uint32_t backlog_length;
    uint32_t workers;
    uint32_t available;     /* workers that will look at the backlog before they sleep */
    uint32_t starting;      /* threads that have yet to return from the start hook */
    int64_t understaffed;   /* since when jobs have waited for a worker, or 0 */
    cpool__thread departed; /* the worker that exited last; the next to exit joins it */
    bool has_departed;

    cpool__thread reaper;
    bool has_reaper, reaping, finished;
    int64_t alarm; /* when the reaper will wake */
    int64_t sweep_at, patrol_at;
    bool dozing;           /* it set `dormant` and has not seen that cleared */
    uint32_t ping_cursor;  /* pings go round the entries, so that none is starved */
    uint32_t ping_chances; /* entries still to be looked at since the last sweep */
    struct cpool__list retired_rules;

    struct cpool__list reports;
    uint32_t report_count;
    uint64_t reports_dropped;
    bool reporting;

    int64_t counting_since;
    cpool_stats counters; /* the running totals only */
    cpool_histogram waits, open_times;
    uint64_t dead; /* connections that failed a check */
    int64_t dead_at,
        healthy_at;  /* the last check that failed; the last open or probe that did not */
    bool opens_dead; /* opening fails at the probe, not in create */
    char open_failure[256], check_failure[256];
    cpool_error holders;   /* what the last exhaustion said of them, */
    int64_t holders_until; /* and for how long that is repeated */
};

static inline struct cpool__entry *cpool__entry_of(struct cpool__latch *latch) {
    return (struct cpool__entry *)(void *)latch;
}

/* What `word` stands for: a BIASED loan that has ended still says LENT there. */
static inline uint64_t cpool__meaning(const struct cpool__entry *entry, uint64_t word) {
    const uint64_t lasting = CPOOL__WATCHED | CPOOL__COLD | CPOOL__DOOMED;
    if (CPOOL__LIKELY(!(word & CPOOL__BIASED)) ||
        CPOOL__LOAD(&entry->latch.ended, SEQ_CST) != (word & ~lasting))
        return word;
    return cpool__idle_after(word) | (word & lasting);
}

/* The entry's state, for a caller that only looks. */
static inline uint64_t cpool__state(const struct cpool__entry *entry) {
    return cpool__meaning(entry, CPOOL__LOAD(&entry->latch.word, SEQ_CST)) & CPOOL__STATE;
}

/* The entry's word, made to say what it means. */
static inline uint64_t cpool__word(struct cpool__entry *entry) {
    uint64_t word = CPOOL__LOAD(&entry->latch.word, SEQ_CST), meaning;
    while ((meaning = cpool__meaning(entry, word)) != word &&
           !CPOOL__CAS(&entry->latch.word, &word, meaning))
        continue;
    return meaning;
}

static inline bool cpool__is_idle(uint64_t word) {
    return (word & CPOOL__STATE) == CPOOL__IDLE;
}

/* For an entry's owner. Others may set flags meanwhile. Returns the new word. */
static uint64_t cpool__change_word(struct cpool__entry *entry, uint64_t clear, uint64_t set) {
    uint64_t word = cpool__word(entry);
    while (!CPOOL__CAS(&entry->latch.word, &word, (word & ~clear) | set))
        continue;
    return (word & ~clear) | set;
}

/* Loans that the connection has completed. */
static inline uint64_t cpool__uses(const struct cpool__entry *entry, uint64_t word) {
    return (word - CPOOL__LOAD(&entry->first, RELAXED)) / CPOOL__GENERATION;
}

enum cpool__condition {
    CPOOL__FRESH,
    CPOOL__STALE,
    CPOOL__AGED,
    CPOOL__WORN
};

/* Whether a connection may be lent. The true time is between `now` and `latest`. */
static inline enum cpool__condition cpool__condition(const struct cpool__entry *entry,
                                                     uint64_t word,
                                                     const struct cpool__terms *terms, int64_t now,
                                                     int64_t latest) {
    if (latest >= CPOOL__LOAD(&entry->expires, RELAXED))
        return CPOOL__AGED;
    if (terms->maximum_uses && cpool__uses(entry, word) >= terms->maximum_uses)
        return CPOOL__WORN;
    return cpool__is_recent(terms, CPOOL__LOAD(&entry->used, RELAXED),
                            CPOOL__LOAD(&entry->vouched, RELAXED), now)
               ? CPOOL__FRESH
               : CPOOL__STALE;
}

static inline bool cpool__is_lending(const cpool *pool) {
    return CPOOL__LOAD(&pool->head.slot, RELAXED) == pool->index;
}

/* Pairs with set_policy, which stores the ceiling and then flags every word. */
static inline bool cpool__has_surplus(const cpool *pool) {
    return CPOOL__LOAD(&pool->live, SEQ_CST) > CPOOL__LOAD(&pool->ceiling, SEQ_CST);
}

#endif
#ifndef CPOOL__SIGNALS_H
#define CPOOL__SIGNALS_H
/* The pool's lock, and how threads wake one another. A wake-up decided under the lock is sent after
 * the unlock, so that the woken thread cannot preempt the lock's holder. By then the pool may be
 * freed: a futex wake needs only the address, and a loop is not freed while it has ringers. */

#define CPOOL__LOOP_CLOSING UINT32_C(0x80000000) /* in `ringers`: close waits for the last */
#define CPOOL__PATROL_ROUNDS 2

static void cpool__send(struct cpool__wakeup wakeup) {
    cpool_loop *loop = wakeup.loop;
    if (!loop) {
        cpool__wake(wakeup.word);
        return;
    }
    if (loop->wake) {
        int saved = errno;
        loop->wake(loop->wake_ctx);
        errno = saved;
    } else {
        cpool__doorbell_ring(loop->doorbell);
    }
    uint32_t *ringers = &loop->ringers;
    /* Pairs with the load in cpool_loop_close, which then frees the loop. */
    if (CPOOL__ADD(ringers, UINT32_MAX, RELEASE) == (CPOOL__LOOP_CLOSING | 1))
        cpool__wake(ringers);
}

static void cpool__lock(cpool *pool) {
    cpool__mutex_lock(&pool->mutex);
}

static void cpool__unlock(cpool *pool) {
    struct cpool__wakes wakes = pool->wakes;
    pool->wakes.count = 0;
    cpool__mutex_unlock(&pool->mutex);
    for (uint32_t i = 0; i < wakes.count; i++)
        cpool__send(wakes.items[i]);
}

/* Under the lock: sleeps without it, as cpool__sleep does. */
static void cpool__sleep_unlocked(cpool *pool, uint32_t *word, uint32_t expected, int64_t until) {
    cpool__unlock(pool);
    cpool__sleep(word, expected, until);
    cpool__lock(pool);
}

static void cpool__defer(cpool *pool, struct cpool__wakeup wakeup) {
    if (pool->wakes.count < sizeof pool->wakes.items / sizeof *pool->wakes.items)
        pool->wakes.items[pool->wakes.count++] = wakeup;
    else
        cpool__send(wakeup);
}

/* Under the lock: changes a futex word and wakes its sleepers. The store pairs with the load of a
 * waiter, which may then leave without taking the lock. */
static void cpool__signal(cpool *pool, uint32_t *word, uint32_t value) {
    CPOOL__STORE(word, value, RELEASE);
    cpool__defer(pool, (struct cpool__wakeup){.word = word});
}

/* Under the lock: wakes a loop, unless it has been woken and has not yet collected everything. */
static void cpool__ring_loop(cpool *pool, cpool_loop *loop) {
    if (loop->rung)
        return;
    loop->rung = true;
    CPOOL__ADD(&loop->ringers, 1, RELAXED); /* close takes the lock before it looks */
    cpool__defer(pool, (struct cpool__wakeup){.loop = loop});
}

/* Under the lock: lets warm and destroy look again. */
static void cpool__announce(cpool *pool) {
    if (pool->onlookers)
        cpool__signal(pool, &pool->changes, pool->changes + 1);
}

/* Under the lock: waits for an announcement. The caller counts among the onlookers. */
static void cpool__await_change(cpool *pool, int64_t until) {
    cpool__sleep_unlocked(pool, &pool->changes, pool->changes, until);
}

/* Under the lock: has the reaper make a pass by `when`. Each pass forgets all reminders, so
 * whatever still needs one must ask again during the pass. */
static void cpool__remind(cpool *pool, int64_t when) {
    if (when >= pool->alarm)
        return;
    pool->alarm = when;
    if (!pool->reaping) {
        CPOOL__ADD(&pool->bell, 1, RELAXED); /* the lock orders the alarm */
        cpool__defer(pool, (struct cpool__wakeup){.word = &pool->bell});
    }
}

/* Without the lock. The reaper reads the bell before `patrol` and `dormant`, and those are changed
 * before the bell: it sees the change, or does not sleep. */
static void cpool__rouse_reaper(cpool *pool) {
    CPOOL__ADD(&pool->bell, 1, SEQ_CST);
    cpool__wake(&pool->bell);
}

/* Without the lock: has the reaper search for idle connections on the waiters' behalf. It stays for
 * a further round, so that steady renewals need no system call. */
static void cpool__renew_patrol(cpool *pool) {
    if (CPOOL__LOAD(&pool->patrol, SEQ_CST) != CPOOL__PATROL_ROUNDS &&
        CPOOL__EXCHANGE(&pool->patrol, CPOOL__PATROL_ROUNDS, SEQ_CST) == 0)
        cpool__rouse_reaper(pool);
}

#endif
#ifndef CPOOL__RULES_H
#define CPOOL__RULES_H
/* The terms and the directory of shelves are read without the lock, inside an epoch section. A
 * change publishes a copy, and the old one is freed once no section can still hold it. Nobody waits
 * for that, so a reader that has stopped delays only the free. */

/* Under the lock. Concurrency Kit 0.7.1 can end a grace period one epoch early on weakly ordered
 * CPUs, so each copy sits out two. */
static void cpool__reclaim_rules(cpool *pool) {
    for (int pass = 0; pass < 2 && pool->retired_rules.first; pass++) {
        cpool__grace_poll(&pool->writer);
        CPOOL__EACH (rules, &pool->retired_rules, struct cpool__rules, link) {
            if (!rules->grace.over)
                continue;
            if (--rules->graces_left) {
                cpool__grace_begin(&pool->writer, &rules->grace);
            } else {
                cpool__list_remove(&pool->retired_rules, &rules->link);
                cpool__free(rules);
            }
        }
    }
}

/* Under the lock: publishes `terms`, and `shelf` as one more if it is not NULL. False without
 * memory. */
static bool cpool__replace_rules(cpool *pool, struct cpool__terms terms,
                                 struct cpool__shelf *shelf) {
    struct cpool__rules *old = pool->rules;
    uint32_t count = old ? old->shelf_count : 0;
    struct cpool__rules *rules = cpool__allocate(sizeof *rules + (count + 1) * sizeof(void *));
    if (!rules)
        return false;
    rules->terms = terms;
    if (old)
        memcpy(rules->shelves, old->shelves, count * sizeof(void *));
    rules->shelves[count] = shelf;
    rules->shelf_count = count + (shelf != NULL);
    CPOOL__STORE(&pool->rules, rules, SEQ_CST); /* pairs with cpool__current_rules */
    if (old) {
        old->graces_left = 2;
        cpool__list_insert(&pool->retired_rules, &old->link, NULL);
        cpool__grace_begin(&pool->writer, &old->grace);
        cpool__reclaim_rules(pool);
    }
    return true;
}

/* Inside a section. */
static inline const struct cpool__rules *cpool__current_rules(const cpool *pool) {
    return CPOOL__LOAD(&pool->rules, SEQ_CST);
}

/* When no reader is left. */
static void cpool__free_retired_rules(cpool *pool) {
    CPOOL__EACH (rules, &pool->retired_rules, struct cpool__rules, link)
        cpool__free(rules);
}

#endif
#ifndef CPOOL__SHELVES_H
#define CPOOL__SHELVES_H
/* How any thread finds an idle connection, whichever thread released it.
 *
 * A set bit says that an entry may be idle. It stays set while the entry is lent and returned by
 * hits, which therefore write no shared line. A search that meets a busy entry clears its bit and
 * then flags it WATCHED, so that its release sets the bit again. Thus a search passes each busy
 * entry once, and: an entry that is not listed is busy and WATCHED, or one thread is between those
 * two steps and will look at it again. A thread that stops there hides that one connection, as if
 * it had borrowed it. All steps are sequentially consistent. */

static inline void cpool__enlist(struct cpool__entry *entry) {
    if (!(CPOOL__LOAD(&entry->shelf->listed, SEQ_CST) & entry->bit))
        CPOOL__OR(&entry->shelf->listed, entry->bit, SEQ_CST);
}

/* Flags a busy entry, whose word was `word`, and takes it off the list if its release is then sure
 * to notice. Returns the word, which may be idle after all. */
static uint64_t cpool__delist(cpool *pool, struct cpool__entry *entry, uint64_t word) {
    bool delisted = !(word & CPOOL__BIASED);
    if (delisted) {
        CPOOL__AND(&entry->shelf->listed, ~entry->bit, SEQ_CST);
        word = cpool__word(entry);
    }
    while (!(word & CPOOL__WATCHED) &&
           !CPOOL__CAS(&entry->latch.word, &word, word | CPOOL__WATCHED))
        continue;
    if (word & CPOOL__BIASED || cpool__is_idle(word)) {
        cpool__enlist(entry);
        /* A waiter or the patrol may have passed meanwhile, and a biased loan may end unheard. */
        if (CPOOL__LOAD(&pool->pending, SEQ_CST) || cpool__has_surplus(pool) ||
            cpool__word(entry) & CPOOL__DOOMED)
            cpool__renew_patrol(pool);
    }
    return word | CPOOL__WATCHED;
}

/* One pass over the shelves, lowest entry first. Traffic thus gathers on the low entries, and the
 * high ones fall idle and close. */
struct cpool__search {
    const struct cpool__rules *rules;
    uint32_t shelf, shelves_left;
    uint64_t bits;
    bool all; /* otherwise it spares entries that are not WATCHED: some thread has its turn there */
};

static inline struct cpool__search cpool__search_from(const struct cpool__rules *rules,
                                                      uint32_t shelf, bool all) {
    return (struct cpool__search){
        .rules = rules, .shelf = shelf - 1, .shelves_left = rules->shelf_count, .all = all};
}

/* The next entry that was idle, and its word at that moment; or NULL. */
static inline struct cpool__entry *cpool__search_next(cpool *pool, struct cpool__search *search,
                                                      uint64_t *word) {
    const struct cpool__rules *rules = search->rules;
    for (;;) {
        while (!search->bits) {
            if (!search->shelves_left)
                return NULL;
            search->shelves_left--;
            if (++search->shelf >= rules->shelf_count)
                search->shelf = 0;
            search->bits = CPOOL__LOAD(&rules->shelves[search->shelf]->listed, SEQ_CST);
        }
        struct cpool__entry *entry =
            rules->shelves[search->shelf]->entries[__builtin_ctzll(search->bits)];
        search->bits &= search->bits - 1;
        *word = cpool__word(entry);
        if (!search->all && !(*word & CPOOL__WATCHED))
            continue;
        if (!cpool__is_idle(*word))
            *word = cpool__delist(pool, entry, *word);
        if (cpool__is_idle(*word))
            return entry;
    }
}

/* After a failed swap: has the search look at the same entry again. */
static inline void cpool__search_again(struct cpool__search *search,
                                       const struct cpool__entry *entry) {
    search->bits |= entry->bit;
}

/* The rest is under the lock. */

static struct cpool__entry *cpool__entry_at(const cpool *pool, uint32_t index) {
    return pool->rules->shelves[index / CPOOL__SHELF_SIZE]->entries[index % CPOOL__SHELF_SIZE];
}

/* An entry without a connection, or NULL without memory. */
static struct cpool__entry *cpool__take_vacant(cpool *pool) {
    if (pool->vacant.first)
        return CPOOL__ITEM(cpool__list_pop(&pool->vacant), struct cpool__entry, link);
    uint32_t index = pool->entry_count;
    if (index == pool->rules->shelf_count * CPOOL__SHELF_SIZE) {
        struct cpool__shelf *shelf = cpool__allocate(sizeof *shelf);
        if (!shelf || !cpool__replace_rules(pool, pool->rules->terms, shelf)) {
            cpool__free(shelf);
            return NULL;
        }
    }
    struct cpool__entry *entry = cpool__allocate(sizeof *entry);
    if (!entry)
        return NULL;
    entry->latch.word = CPOOL__KEPT;
    entry->latch.ended = CPOOL__TENDED; /* no word is ever this */
    entry->pool = pool;
    entry->shelf = pool->rules->shelves[index / CPOOL__SHELF_SIZE];
    entry->bit = UINT64_C(1) << index % CPOOL__SHELF_SIZE;
    entry->shelf->entries[index % CPOOL__SHELF_SIZE] = entry;
    pool->entry_count++;
    return entry;
}

/* The new generation makes every old lease, and every swap that was being prepared, fail. */
static void cpool__vacate(cpool *pool, struct cpool__entry *entry) {
    uint64_t generation = (cpool__word(entry) & ~CPOOL__MARKS) + CPOOL__GENERATION;
    CPOOL__STORE(&entry->latch.word, generation | CPOOL__KEPT, SEQ_CST);
    entry->duty = CPOOL__VACANT;
    cpool__list_insert(&pool->vacant, &entry->link, pool->vacant.first);
}

/* Makes an entry of the caller's idle, for anyone to take. */
static void cpool__shelve(struct cpool__entry *entry) {
    entry->duty = CPOOL__CIRCULATING;
    cpool__change_word(entry, CPOOL__STATE, CPOOL__IDLE | CPOOL__WATCHED);
    cpool__enlist(entry);
}

/* Takes an entry of the caller's out of circulation. */
static void cpool__keep(struct cpool__entry *entry, enum cpool__duty duty) {
    entry->duty = duty;
    cpool__change_word(entry, CPOOL__STATE, CPOOL__KEPT);
}

static void cpool__rest(cpool *pool, struct cpool__entry *entry) {
    cpool__keep(entry, CPOOL__RESTING);
    entry->shelf->resting |= entry->bit;
    pool->resting++;
}

/* Takes an entry that is resting, or idle with this very word. */
static bool cpool__seize(cpool *pool, struct cpool__entry *entry, uint64_t word) {
    if (entry->duty != CPOOL__RESTING)
        return cpool__is_idle(word) && CPOOL__CAS(&entry->latch.word, &word, word | CPOOL__HELD);
    entry->shelf->resting &= ~entry->bit;
    pool->resting--;
    return true;
}

/* The lowest resting entry, or NULL. */
static struct cpool__entry *cpool__seize_resting(cpool *pool) {
    if (!pool->resting)
        return NULL;
    struct cpool__shelf *const *shelf = pool->rules->shelves;
    while (!(*shelf)->resting)
        shelf++;
    struct cpool__entry *entry = (*shelf)->entries[__builtin_ctzll((*shelf)->resting)];
    cpool__seize(pool, entry, CPOOL__KEPT);
    return entry;
}

#endif
#ifndef CPOOL__LANES_H
#define CPOOL__LANES_H
/* Which lane each thread has in each pool. A thread finds its lane in a table of its own, at the
 * pool's index. The registry's lock covers all changes: a thread's first use of a pool, its exit,
 * and a pool's creation and end. It is taken before any pool's lock.
 *
 * A lane holds only hints, so a thread that exits or stops keeps no connection from anyone. With
 * the last pool, everything here is given back, so that the code can be unloaded. */

#ifndef CPOOL_STATIC
__thread struct cpool__table cpool__table;
#endif

/* A thread that has lanes. */
struct cpool__guest {
    struct cpool__link link;
    struct cpool__table *table;
    struct cpool__lane_head *first_lanes[8]; /* its table, until that must grow */
};

static __thread struct cpool__guest cpool__guest;

static struct {
    cpool__mutex mutex;
    cpool **pools; /* by index */
    uint32_t capacity, count;
    uint32_t first_gap; /* no index below this is free */
    struct cpool__list guests;
    cpool__exit_hook exit_hook; /* one for all pools: a process has few thread keys */
} cpool__registry = {.mutex = CPOOL__MUTEX_INITIALIZER};

static struct cpool__lane *cpool__whole_lane(struct cpool__lane_head *head) {
    return (struct cpool__lane *)(void *)head;
}

/* The calling thread's lane, or NULL. */
static inline struct cpool__lane *cpool__own_lane(const cpool *pool) {
    return cpool__whole_lane(cpool__lane_at(pool->index));
}

static void cpool__dismiss_guest(struct cpool__guest *guest) {
    struct cpool__table *table = guest->table;
    for (uint32_t index = 0; index < table->size; index++) {
        struct cpool__lane *lane = cpool__whole_lane(table->lanes[index]);
        if (!lane)
            continue;
        struct cpool__list *spares = &cpool__registry.pools[index]->spare_lanes;
        lane->guest = NULL;
        cpool__list_insert(spares, &lane->spare, spares->first);
    }
    if (table->lanes != guest->first_lanes)
        cpool__free(table->lanes);
    table->lanes = NULL;
    table->size = 0;
    table->thread = 0;
    cpool__list_remove(&cpool__registry.guests, &guest->link);
    memset(guest, 0, sizeof *guest);
}

static void cpool__on_thread_exit(void *argument) {
    struct cpool__guest *guest = argument;
    cpool__mutex_lock(&cpool__registry.mutex);
    if (guest->table)
        cpool__dismiss_guest(guest);
    cpool__mutex_unlock(&cpool__registry.mutex);
}

/* Makes the calling thread's table reach `index`. False without memory. */
static bool cpool__extend_table(uint32_t index) {
    struct cpool__guest *guest = &cpool__guest;
    struct cpool__table *table = &cpool__table;
    if (!guest->table) {
        if (!cpool__exit_hook_arm(cpool__registry.exit_hook, guest))
            return false;
        guest->table = table;
        table->thread = cpool__thread_id();
        table->lanes = guest->first_lanes;
        table->size = sizeof guest->first_lanes / sizeof(void *);
        cpool__list_insert(&cpool__registry.guests, &guest->link, NULL);
    }
    if (index < table->size)
        return true;
    uint32_t size = index + index / 2;
    struct cpool__lane_head **lanes = cpool__allocate(size * sizeof(void *));
    if (!lanes)
        return false;
    memcpy(lanes, table->lanes, table->size * sizeof(void *));
    if (table->lanes != guest->first_lanes)
        cpool__free(table->lanes);
    table->lanes = lanes;
    table->size = size;
    return true;
}

static struct cpool__lane *cpool__spare_lane(cpool *pool) {
    if (pool->spare_lanes.first)
        return CPOOL__ITEM(cpool__list_pop(&pool->spare_lanes), struct cpool__lane, spare);
    struct cpool__lane *lane = cpool__allocate(sizeof *lane);
    if (!lane)
        return NULL;
    cpool__ring_init(&lane->ring);
    cpool__epoch_join(&pool->epoch, &lane->reader);
    lane->older = pool->lanes;
    CPOOL__STORE(&pool->lanes, lane, RELEASE); /* pairs with the walk in the statistics */
    return lane;
}

static __attribute__((noinline)) struct cpool__lane *cpool__open_lane(cpool *pool) {
    cpool__mutex_lock(&cpool__registry.mutex);
    struct cpool__lane *lane = cpool__extend_table(pool->index) ? cpool__spare_lane(pool) : NULL;
    if (lane) {
        lane->guest = &cpool__guest;
        lane->turn_start = 0;
        cpool__table.lanes[pool->index] = &lane->head;
    }
    cpool__mutex_unlock(&cpool__registry.mutex);
    return lane;
}

/* The calling thread's lane, made if need be. NULL without memory. */
static inline struct cpool__lane *cpool__need_lane(cpool *pool) {
    struct cpool__lane *lane = cpool__own_lane(pool);
    return CPOOL__LIKELY(lane) ? lane : cpool__open_lane(pool);
}

/* With the registry's lock: gives the pool its index. Returns what was lacking, or NULL. */
static const char *cpool__register(cpool *pool) {
    if (!cpool__registry.count &&
        !cpool__exit_hook_create(&cpool__registry.exit_hook, cpool__on_thread_exit))
        return "thread key";
    if (cpool__registry.count == cpool__registry.capacity) {
        uint32_t capacity = 2 * cpool__registry.capacity + 8;
        cpool **pools = cpool__allocate(capacity * sizeof(void *));
        if (!pools) {
            if (!cpool__registry.count)
                cpool__exit_hook_delete(cpool__registry.exit_hook);
            return "memory";
        }
        if (cpool__registry.count)
            memcpy(pools, cpool__registry.pools, cpool__registry.count * sizeof(void *));
        cpool__free(cpool__registry.pools);
        cpool__registry.pools = pools;
        cpool__registry.capacity = capacity;
    }
    while (cpool__registry.pools[cpool__registry.first_gap])
        cpool__registry.first_gap++;
    pool->head.slot = pool->index = cpool__registry.first_gap;
    cpool__registry.pools[pool->index] = pool;
    cpool__registry.count++;
    return NULL;
}

/* Frees the pool's lanes and index. */
static void cpool__unregister(cpool *pool) {
    cpool__mutex_lock(&cpool__registry.mutex);
    for (struct cpool__lane *lane = pool->lanes, *older; lane; lane = older) {
        older = lane->older;
        if (lane->guest)
            lane->guest->table->lanes[pool->index] = NULL;
        cpool__free(lane);
    }
    cpool__registry.pools[pool->index] = NULL;
    if (pool->index < cpool__registry.first_gap)
        cpool__registry.first_gap = pool->index;
    if (!--cpool__registry.count) {
        CPOOL__EACH (guest, &cpool__registry.guests, struct cpool__guest, link)
            cpool__dismiss_guest(guest);
        cpool__exit_hook_delete(cpool__registry.exit_hook);
        cpool__free(cpool__registry.pools);
        cpool__registry.pools = NULL;
        cpool__registry.capacity = 0;
    }
    cpool__mutex_unlock(&cpool__registry.mutex);
}

#endif
#ifndef CPOOL__EVENTS_H
#define CPOOL__EVENTS_H
/* Reports for the observer. They are posted under the lock and delivered in order by one worker at
 * a time, so that a slow observer or a full pipe delays no borrower and no timer. */

#define CPOOL__REPORT_LIMIT 1024 /* undelivered reports; more are counted and dropped */
#define CPOOL__LINES_PER_SPELL 10
#define CPOOL__SPELL (10000 * CPOOL__MS)

struct cpool__report {
    struct cpool__link link;
    cpool_event event;
    char message[512];
};

/* Standard error gets a few lines of each kind in each spell of time, from all pools together. The
 * counts order nothing, and a race costs a line at most. */
static void cpool__print_event(const cpool_event *event) {
    static struct {
        int64_t spell_end;
        uint64_t lines;
    } quotas[CPOOL_EVENT_DROPPED + 1];
    int64_t now = cpool__now();
    uint64_t before = 0;
    if (now >= CPOOL__LOAD(&quotas[event->kind].spell_end, RELAXED)) {
        CPOOL__STORE(&quotas[event->kind].spell_end, now + CPOOL__SPELL, RELAXED);
        before = CPOOL__EXCHANGE(&quotas[event->kind].lines, 0, RELAXED);
    }
    uint64_t line = CPOOL__ADD(&quotas[event->kind].lines, 1, RELAXED) + 1;
    if (line > CPOOL__LINES_PER_SPELL)
        return;
    char note[64] = "";
    if (line == CPOOL__LINES_PER_SPELL)
        snprintf(note, sizeof note, " (no more like this for a few seconds)");
    else if (before > CPOOL__LINES_PER_SPELL)
        snprintf(note, sizeof note, " (%llu like this were not shown)",
                 (unsigned long long)(before - CPOOL__LINES_PER_SPELL));
    fprintf(stderr, "cpool \"%s\": %s%s\n", event->pool_name, event->message, note);
}

/* Without the lock. */
static void cpool__tell(const cpool_policy *policy, cpool_event event) {
    int saved = errno;
    event.pool_name = policy->name;
    if (policy->observer)
        policy->observer(policy->observer_ctx, &event);
    else
        cpool__print_event(&event);
    errno = saved;
}

/* The rest is under the lock. */

/* The caller dispatches afterwards, which finds the report a worker. */
__attribute__((format(printf, 3, 4))) static void cpool__post(cpool *pool, cpool_event event,
                                                              const char *format, ...) {
    struct cpool__report *report =
        pool->report_count < CPOOL__REPORT_LIMIT ? cpool__allocate(sizeof *report) : NULL;
    if (!report) {
        pool->reports_dropped++;
        return;
    }
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(report->message, sizeof report->message, format, arguments);
    va_end(arguments);
    report->event = event;
    report->event.message = report->message;
    cpool__list_insert(&pool->reports, &report->link, NULL);
    pool->report_count++;
}

/* An event about the entry's latest loan. */
static cpool_event cpool__loan_event(cpool_event_kind kind, const struct cpool__entry *entry,
                                     int64_t age) {
    const char *site = CPOOL__LOAD(&entry->latch.site, RELAXED);
    return (cpool_event){.kind = kind,
                         .site = site ? site : "an unknown place",
                         .thread = CPOOL__LOAD(&entry->latch.thread, RELAXED),
                         .age_ms = age / CPOOL__MS};
}

/* Without a clock in the policy, hits leave no start time; all that is known is when that changed.
 */
static int64_t cpool__loan_start(const cpool *pool, const struct cpool__entry *entry) {
    return cpool__max(CPOOL__LOAD(&entry->used, RELAXED), pool->timed_since);
}

static void cpool__post_rollback(cpool *pool, const struct cpool__entry *entry) {
    cpool_event loan = cpool__loan_event(CPOOL_EVENT_ROLLBACK, entry, 0);
    pool->counters.rollbacks++;
    cpool__post(pool, loan,
                "rolled back a transaction that was left open by the loan from %s (thread %d): "
                "is a commit missing?",
                loan.site, loan.thread);
}

static bool cpool__needs_reporter(const cpool *pool) {
    return !pool->reporting && (pool->reports.first || pool->reports_dropped);
}

/* Delivers one report, releasing the lock meanwhile. */
static void cpool__deliver(cpool *pool) {
    struct cpool__report *report =
        CPOOL__ITEM(cpool__list_pop(&pool->reports), struct cpool__report, link);
    char loss[64];
    if (report) {
        pool->report_count--;
    } else {
        snprintf(loss, sizeof loss, "%llu reports were dropped",
                 (unsigned long long)pool->reports_dropped);
        pool->reports_dropped = 0;
    }
    cpool_policy policy = pool->policy;
    cpool__unlock(pool);
    cpool__tell(&policy, report ? report->event
                                : (cpool_event){.kind = CPOOL_EVENT_DROPPED, .message = loss});
    cpool__free(report);
    cpool__lock(pool);
}

static void cpool__free_reports(cpool *pool) {
    CPOOL__EACH (report, &pool->reports, struct cpool__report, link)
        cpool__free(report);
}

#endif
#ifndef CPOOL__JOBS_H
#define CPOOL__JOBS_H
/* Starting the adapter calls that may block, and finding them workers. All under the lock. */

/* Up to this many workers start as soon as a job has none. Beyond it, a few more start whenever
 * jobs have waited a while: stuck calls hold up no others, and a mass closing needs no crowd. */
#define CPOOL__EAGER_WORKERS 32
#define CPOOL__HIRING_DELAY (2 * CPOOL__MS)
#define CPOOL__HIRES 4
/* When to try again after the system had no memory or thread. */
#define CPOOL__RETRY (10 * CPOOL__MS)

struct cpool__idle_worker {
    struct cpool__link link;
    uint32_t summoned; /* futex word */
};

static void cpool__add_live(cpool *pool, int change) {
    CPOOL__STORE(&pool->live, pool->live + (uint32_t)change, SEQ_CST);
}

/* For an entry of the caller's. Callers wait for every job but a close, so closes go last. */
static void cpool__queue_job(cpool *pool, struct cpool__entry *entry, enum cpool__duty duty) {
    cpool__keep(entry, duty);
    entry->deadline = CPOOL_FOREVER;
    entry->overran = false;
    cpool__list_insert(&pool->backlog, &entry->link,
                       duty == CPOOL__CLOSING ? NULL : pool->backlog.first);
    pool->backlog_length++;
}

/* Reserves a place and starts to fill it. False without memory. */
static bool cpool__start_open(cpool *pool) {
    CPOOL__ASSERT(pool->places < pool->ceiling);
    struct cpool__entry *entry = cpool__take_vacant(pool);
    if (!entry)
        return false;
    pool->places++;
    cpool__add_live(pool, 1);
    pool->opens_on_time++;
    entry->round = pool->backoff.round;
    entry->newborn = false;
    entry->trial = pool->backoff.suspicious;
    if (entry->trial)
        pool->trial = entry;
    cpool__list_insert(&pool->opens, &entry->watch, NULL);
    cpool__queue_job(pool, entry, CPOOL__OPENING);
    return true;
}

/* Lets the next trial start, if this entry's was the one that held it back. */
static void cpool__end_trial(cpool *pool, const struct cpool__entry *entry) {
    if (pool->trial == entry)
        pool->trial = NULL;
}

static void cpool__start_check(cpool *pool, struct cpool__entry *entry, enum cpool__duty duty,
                               int64_t now) {
    pool->checking++;
    entry->started = now;
    cpool__list_insert(&pool->checks, &entry->watch, NULL);
    cpool__queue_job(pool, entry, duty);
}

/* An open or check has ended or overrun: nobody counts on it any longer. */
static void cpool__unwatch(cpool *pool, struct cpool__entry *entry) {
    if (entry->overran)
        return;
    bool opening = entry->duty == CPOOL__OPENING;
    cpool__list_remove(opening ? &pool->opens : &pool->checks, &entry->watch);
    pool->opens_on_time -= opening;
    pool->opens_doomed -= opening && cpool__word(entry) & CPOOL__DOOMED;
    if (pool->ping == entry)
        pool->ping = NULL;
}

/* The connection no longer counts as open, though it keeps its place. */
static void cpool__withdraw(cpool *pool) {
    pool->open--;
    cpool__add_live(pool, -1);
}

static void cpool__retire(cpool *pool, struct cpool__entry *entry, cpool_close_reason reason) {
    cpool__withdraw(pool);
    entry->reason = reason;
    cpool__queue_job(pool, entry, CPOOL__CLOSING);
}

static void cpool__free_place(cpool *pool, struct cpool__entry *entry) {
    CPOOL__ASSERT(pool->places > pool->live);
    pool->places--;
    cpool__vacate(pool, entry);
}

static void cpool__count_closed(cpool *pool, struct cpool__entry *entry,
                                cpool_close_reason reason) {
    pool->counters.closed++;
    pool->counters.closed_for[reason]++;
    cpool__free_place(pool, entry);
}

/* Closes a DOOMED entry's connection now, unless its owner of the moment is sure to. */
static void cpool__retire_doomed(cpool *pool, struct cpool__entry *entry) {
    uint64_t word;
    do { /* no borrower takes it, so an idle word can only gain flags */
        word = cpool__word(entry);
        if (cpool__seize(pool, entry, word)) {
            cpool__retire(pool, entry, entry->reason);
            return;
        }
    } while (cpool__is_idle(word));
    if (word & CPOOL__BIASED)
        cpool__renew_patrol(pool);
}

/* The entry's connection, whoever has it, is never lent again. */
static void cpool__condemn(cpool *pool, struct cpool__entry *entry, cpool_close_reason reason) {
    if (entry->duty == CPOOL__VACANT || entry->duty == CPOOL__CLOSING ||
        cpool__word(entry) & CPOOL__DOOMED)
        return;
    entry->reason = reason;
    pool->opens_doomed += entry->duty == CPOOL__OPENING && !entry->overran;
    cpool__end_trial(pool, entry);
    CPOOL__OR(&entry->latch.word, CPOOL__DOOMED | CPOOL__WATCHED, SEQ_CST);
    cpool__retire_doomed(pool, entry);
}

static void cpool__summon(cpool *pool) {
    struct cpool__idle_worker *worker =
        CPOOL__ITEM(cpool__list_pop(&pool->idle_workers), struct cpool__idle_worker, link);
    pool->available++;
    cpool__signal(pool, &worker->summoned, 1);
}

/* Finds a worker for each job, now or through the reaper. False if there is work, but no worker
 * exists and none could be started. */
static bool cpool__staff(cpool *pool, int64_t now) {
    uint32_t limit = CPOOL__EAGER_WORKERS;
    if (pool->understaffed && now >= pool->understaffed + CPOOL__HIRING_DELAY) {
        limit = (uint32_t)cpool__max(limit, pool->workers + CPOOL__HIRES);
        pool->understaffed = 0;
    }
    while (pool->available < pool->backlog_length + cpool__needs_reporter(pool)) {
        cpool__thread thread;
        if (pool->idle_workers.first) {
            cpool__summon(pool);
        } else if (pool->workers >= limit) {
            if (!pool->understaffed)
                pool->understaffed = now;
            cpool__remind(pool, pool->understaffed + CPOOL__HIRING_DELAY);
            return true;
        } else if (cpool__thread_start(&thread, pool->worker_main, pool, &pool->cpus)) {
            pool->workers++;
            pool->available++;
            pool->starting++;
        } else {
            cpool__remind(pool, now + CPOOL__RETRY);
            return pool->workers;
        }
    }
    pool->understaffed = 0;
    return true;
}

/* How each of the pool's threads begins. Returns with the lock. */
static void cpool__begin_thread(cpool *pool, const char *name) {
    cpool__thread_name(name);
    cpool__lock(pool); /* its starter holds this until it has set the thread's CPUs */
    void (*hook)(void *) = pool->policy.thread_start;
    if (hook) {
        void *ctx = pool->policy.thread_start_ctx;
        cpool__unlock(pool);
        hook(ctx);
        cpool__lock(pool);
    }
    pool->starting--;
    cpool__announce(pool);
}

#endif
#ifndef CPOOL__BIAS_H
#define CPOOL__BIAS_H
/* Biased loans. A locked instruction can cost more than all the rest of a hit, so on a connection
 * that is lent hundreds of thousands of times a second, the borrowing thread ends its loan without
 * one. It announces the end in `ended`, looks at the word and, if that has no new flag, commits in
 * `ended`. The word still says LENT; whoever reads it next corrects it.
 *
 * A flag set just after that look goes unseen. So whoever needs the release to notice sets WATCHED,
 * fences all threads, and reads `ended`. Without an announcement there, the borrower is sure to see
 * the flag, and the loan becomes an ordinary one. With one, the borrower is ending the loan. Three
 * parties do this: the patrol, for a waiter or a closing, while the entry stays listed; a sweep
 * that is about to report a leak; and a thread that ends another's loan. The first such end stops
 * biasing in that pool for good. */

/* A connection is brisk for two laps after it made this many loans within one. Tests define
 * CPOOL__ALWAYS_BRISK to reach biased loans at once. */
#ifdef CPOOL__ALWAYS_BRISK
#define CPOOL__BRISK_LOANS 0
#define CPOOL__LAP (CPOOL_FOREVER / 4)
#else
#define CPOOL__BRISK_LOANS 1024
#define CPOOL__LAP (4 * CPOOL__MS)
#endif

enum cpool__bias {
    CPOOL__BIAS_ASKED = 1,
    CPOOL__BIAS_POSSIBLE = 2,
    CPOOL__BIAS_BANNED = 4
};

/* Under the lock. An adapter with hooks has no hits to speed up. */
static bool cpool__bias_undecided(const cpool *pool) {
    return !pool->hooked && pool->open && !pool->closed && !CPOOL__LOAD(&pool->bias, SEQ_CST);
}

/* For a worker with nothing else to do, since it can take a while. Releases the lock meanwhile. */
static void cpool__decide_bias(cpool *pool) {
    CPOOL__OR(&pool->bias, CPOOL__BIAS_ASKED, SEQ_CST);
    cpool__unlock(pool);
    if (cpool__fence_all_prepare())
        CPOOL__OR(&pool->bias, CPOOL__BIAS_POSSIBLE, SEQ_CST);
    cpool__lock(pool);
}

/* For the entry's owner: whether the hits that follow this loan are to be biased. */
static inline bool cpool__deserves_bias(const cpool *pool, struct cpool__entry *entry,
                                        uint64_t generation, int64_t now) {
    if (generation - entry->lap + 1 > CPOOL__BRISK_LOANS * CPOOL__GENERATION) {
        if (now - entry->lap_start <= CPOOL__LAP)
            entry->brisk_until = now + 2 * CPOOL__LAP;
        entry->lap = generation;
        entry->lap_start = now;
    }
    return now < entry->brisk_until &&
           CPOOL__LOAD(&pool->bias, SEQ_CST) == (CPOOL__BIAS_ASKED | CPOOL__BIAS_POSSIBLE);
}

/* Makes the biased loan in `word` an ordinary one. False if its borrower has begun to end it. */
static bool cpool__unbias(struct cpool__entry *entry, uint64_t word) {
    struct cpool__latch *latch = &entry->latch;
    const uint64_t loan = ~CPOOL__MARKS | CPOOL__BIASED;
    uint64_t biased = word & loan;
    while ((word & (loan | CPOOL__WATCHED)) == biased &&
           !CPOOL__CAS(&latch->word, &word, word | CPOOL__WATCHED))
        continue;
    cpool__fence_all();
    if ((CPOOL__LOAD(&latch->ended, SEQ_CST) & loan) == biased)
        return false;
    while ((word & loan) == biased && !CPOOL__CAS(&latch->word, &word, word & ~CPOOL__BIASED))
        continue;
    return true;
}

/* For a thread that would end another's biased loan. False if the borrower got there first.
 *
 * A borrower that loses may still announce, at any later time, and would overwrite a newer loan's
 * commit. Hence the ban: the winner's release sends the next loan out of line, where it is seen. */
static __attribute__((noinline)) bool cpool__intrude(cpool *pool, struct cpool__entry *entry,
                                                     uint64_t word) {
    CPOOL__OR(&pool->bias, CPOOL__BIAS_BANNED, SEQ_CST);
    return !(word & CPOOL__BIASED) || cpool__unbias(entry, word);
}

/* Under the lock, for the patrol: sees to each biased loan that was flagged and has not answered.
 */
static void cpool__chase_biased_loans(cpool *pool) {
    const uint64_t flagged = CPOOL__BIASED | CPOOL__WATCHED;
    for (uint32_t index = 0; index < pool->rules->shelf_count; index++) {
        struct cpool__shelf *shelf = pool->rules->shelves[index];
        for (uint64_t bits = CPOOL__LOAD(&shelf->listed, SEQ_CST); bits; bits &= bits - 1) {
            struct cpool__entry *entry = shelf->entries[__builtin_ctzll(bits)];
            uint64_t word = cpool__word(entry);
            if ((word & flagged) == flagged && !cpool__unbias(entry, word))
                cpool__renew_patrol(pool);
            if (word & CPOOL__DOOMED)
                cpool__retire_doomed(pool, entry);
        }
    }
}

#endif
#ifndef CPOOL__QUEUE_H
#define CPOOL__QUEUE_H
/* The queue of waiters, oldest first, under the lock. A blocking caller and a loop's request are
 * the same waiter. The first sleeps on its own state and keeps its own deadline; the second is in a
 * heap, where the reaper keeps it. */

/* Until the oldest waiter has waited this long, any running thread may overtake it. */
#define CPOOL__PATIENCE (1000 * CPOOL__US)

enum cpool__waiter_state {
    CPOOL__QUEUED,
    CPOOL__NUDGED, /* queued, and woken to look for an idle connection */
    CPOOL__PARKED, /* its loop has stalled */
    CPOOL__ENDED   /* with an outcome and, if that is CPOOL_OK, a held entry */
};

static struct cpool__waiter *cpool__waiter_of(struct cpool__link *link) {
    return CPOOL__ITEM(link, struct cpool__waiter, link);
}

/* Only for a loop's request. */
static void cpool__set_alarm(cpool *pool, struct cpool__waiter *waiter, int64_t when) {
    waiter->alarm = when;
    cpool__heap_sift(&pool->requests, waiter);
    cpool__remind(pool, when);
}

/* The store to `pending` pairs with a release, which lists its entry and then loads `pending`; a
 * waiter stores it and then searches. So one of the two sees the other. */
static void cpool__queue_changed(cpool *pool, int change) {
    if (pool->queue.first)
        CPOOL__STORE(&pool->overdue_at,
                     cpool__waiter_of(pool->queue.first)->since + CPOOL__PATIENCE, RELAXED);
    CPOOL__STORE(&pool->pending, pool->pending + (uint32_t)change, SEQ_CST);
}

/* Inserts before the first waiter from `next` on that is younger; NULL is the end of the queue. */
static void cpool__enqueue(cpool *pool, struct cpool__waiter *waiter, struct cpool__link *next) {
    while (next && cpool__waiter_of(next)->since < waiter->since)
        next = next->next;
    pool->search_all |= !pool->pending;
    CPOOL__STORE(&waiter->state, CPOOL__QUEUED, RELAXED); /* its own thread, or a loop's request */
    waiter->entry = NULL;
    cpool__list_insert(&pool->queue, &waiter->link, next);
    cpool__queue_changed(pool, 1);
    if (waiter->loop)
        cpool__set_alarm(pool, waiter, waiter->deadline);
}

static void cpool__dequeue(cpool *pool, struct cpool__waiter *waiter) {
    if (pool->present == waiter)
        pool->present = NULL;
    cpool__list_remove(&pool->queue, &waiter->link);
    cpool__queue_changed(pool, -1);
}

/* Sets aside a request that is in no list, until its loop shows life. Nobody could observe its
 * deadline before then. */
static void cpool__park(cpool *pool, struct cpool__waiter *waiter, bool in_front) {
    struct cpool__list *parked = &waiter->loop->parked;
    waiter->state = CPOOL__PARKED;
    waiter->entry = NULL;
    cpool__list_insert(parked, &waiter->link, in_front ? parked->first : NULL);
    pool->parked++;
    cpool__set_alarm(pool, waiter, CPOOL_FOREVER);
}

/* The oldest waiter that could use a connection now, or NULL. */
static struct cpool__waiter *cpool__oldest(cpool *pool) {
    struct cpool__waiter *waiter;
    while ((waiter = cpool__waiter_of(pool->queue.first)) && waiter->loop &&
           waiter->loop->stalled) {
        cpool__dequeue(pool, waiter);
        cpool__park(pool, waiter, false);
    }
    return waiter;
}

/* Changes a blocking waiter's state, and wakes it unless it is the caller. */
static void cpool__notify(cpool *pool, struct cpool__waiter *waiter,
                          enum cpool__waiter_state state) {
    if (waiter->thread == cpool__table.thread || waiter->state == CPOOL__NUDGED)
        CPOOL__STORE(&waiter->state, state, RELEASE); /* as in cpool__signal */
    else
        cpool__signal(pool, &waiter->state, state);
}

/* What a failure's message must know of this moment: a loop may collect it much later. */
static void cpool__note_circumstances(const cpool *pool, struct cpool__waiter *waiter) {
    waiter->paused = pool->paused;
    waiter->open_failures = pool->backoff.failures;
}

/* Ends a queued waiter's wait. A blocking one may be gone as soon as this returns. */
static void cpool__conclude(cpool *pool, struct cpool__waiter *waiter, cpool_status outcome,
                            int64_t now) {
    cpool_loop *loop = waiter->loop;
    cpool__dequeue(pool, waiter);
    waiter->outcome = outcome;
    cpool__note_circumstances(pool, waiter);
    if (!loop) {
        pool->leaving += outcome != CPOOL_OK;
        cpool__notify(pool, waiter, CPOOL__ENDED);
        return;
    }
    waiter->state = CPOOL__ENDED;
    cpool__list_insert(&loop->ended, &waiter->link, NULL);
    cpool__set_alarm(pool, waiter, now + loop->patience);
    CPOOL__STORE(&loop->news, true, SEQ_CST); /* before the ring; pairs with collect */
    if (loop->thread != cpool__table.thread)
        cpool__ring_loop(pool, loop);
}

/* Gives an entry of the caller's to a queued waiter. */
static void cpool__grant(cpool *pool, struct cpool__waiter *waiter, struct cpool__entry *entry,
                         int64_t now) {
    entry->duty = CPOOL__CIRCULATING;
    cpool__change_word(entry, CPOOL__STATE, CPOOL__HELD);
    waiter->entry = entry;
    cpool__conclude(pool, waiter, CPOOL_OK, now);
}

/* Fails every waiter, and every caller of warm. */
static void cpool__refuse_all(cpool *pool, cpool_status reason, int64_t now) {
    while (pool->queue.first)
        cpool__conclude(pool, cpool__waiter_of(pool->queue.first), reason, now);
    pool->refusal = reason;
    pool->refusals++;
}

#endif
#ifndef CPOOL__DISPATCH_H
#define CPOOL__DISPATCH_H
/* The one place that matches waiters with connections and decides what to probe or open. Whoever
 * changes the pool under the lock calls cpool__dispatch before unlocking.
 *
 * No wake-up is lost. When it returns with waiters left, each connection is either WATCHED and
 * busy, so that its release will see them; or idle, with a waiter woken for it; or in some thread's
 * turn, and then the reaper patrols.
 */

/* Stale connections probed at once, beyond one a waiter, when a probe has stayed silent. */
#define CPOOL__PARALLEL_PROBES 32

/* Waiters that may be awake at once to compete for idle connections. */
#define CPOOL__NUDGES 4

static enum cpool__condition cpool__condition_now(const cpool *pool, struct cpool__entry *entry,
                                                  int64_t now) {
    return cpool__condition(entry, cpool__word(entry), &pool->rules->terms, now, now);
}

/* Retires an entry of the caller's if it must not be lent again. */
static bool cpool__retire_if_due(cpool *pool, struct cpool__entry *entry, int64_t now) {
    enum cpool__condition condition = cpool__condition_now(pool, entry, now);
    if (cpool__word(entry) & CPOOL__DOOMED)
        cpool__retire(pool, entry, entry->reason);
    else if (condition == CPOOL__AGED)
        cpool__retire(pool, entry, CPOOL_CLOSE_LIFETIME);
    else if (condition == CPOOL__WORN)
        cpool__retire(pool, entry, CPOOL_CLOSE_USES);
    else if (cpool__has_surplus(pool))
        cpool__retire(pool, entry, CPOOL_CLOSE_SURPLUS);
    else
        return false;
    return true;
}

/* Whether the waiter can use the entry as it is, or will probe it on its own thread. */
static bool cpool__suits(const cpool *pool, const struct cpool__waiter *waiter,
                         struct cpool__entry *entry, int64_t now) {
    enum cpool__condition condition = cpool__condition_now(pool, entry, now);
    return condition == CPOOL__FRESH || (condition == CPOOL__STALE && waiter->may_probe);
}

/* Decides the fate of a clean entry of the caller's: closed, lent, probed or idle. */
static void cpool__offer(cpool *pool, struct cpool__entry *entry, int64_t now) {
    if (cpool__retire_if_due(pool, entry, now))
        return;
    struct cpool__waiter *waiter = pool->paused ? NULL : cpool__oldest(pool);
    if (!waiter)
        cpool__shelve(entry);
    else if (cpool__suits(pool, waiter, entry, now))
        cpool__grant(pool, waiter, entry, now);
    else
        cpool__rest(pool, entry);
}

/* Whether an idle entry is better left there, for `waiter` to come and get. A connection reserved
 * for a thread that has yet to be scheduled is lost to those that run, and they then queue up
 * behind it. But a waiter that has lost that race, and its patience, gets one reserved. */
static bool cpool__may_leave(cpool *pool, const struct cpool__waiter *waiter,
                             struct cpool__entry *entry, uint64_t word, int64_t now) {
    const struct cpool__waiter *oldest = cpool__oldest(pool);
    return !pool->present && !waiter->loop &&
           !(oldest->passed_over && now >= oldest->since + CPOOL__PATIENCE) &&
           (word & (CPOOL__WATCHED | CPOOL__DOOMED)) == CPOOL__WATCHED &&
           cpool__suits(pool, waiter, entry, now);
}

/* For an entry of the caller's. A waiter that has found answers still on the wire would hand every
 * such connection to a worker in turn. Once each waiter has a check under way, it relies on those.
 */
static bool cpool__awaits_enough(cpool *pool, const struct cpool__entry *entry, int64_t now) {
    const struct cpool__waiter *oldest = cpool__oldest(pool);
    if (entry->verdict != CPOOL_PENDING || !oldest->setbacks || pool->checking <= pool->pending ||
        now >= oldest->since + CPOOL__RELIANCE)
        return false;
    cpool__remind(pool, oldest->since + CPOOL__RELIANCE);
    return true;
}

/* Finds the waiters idle connections, and closes those that are more than allowed. Returns for how
 * many waiters one was left idle. */
static uint32_t cpool__serve(cpool *pool, int64_t now) {
    while (pool->resting && cpool__has_surplus(pool))
        cpool__retire(pool, cpool__seize_resting(pool), CPOOL_CLOSE_SURPLUS);
    struct cpool__search search =
        cpool__search_from(pool->rules, 0, pool->search_all || cpool__has_surplus(pool));
    struct cpool__search first_left = search;
    struct cpool__waiter *waiter = NULL; /* the next to be provided for */
    uint32_t left = 0;
    for (;;) {
        if (!left) {
            waiter = pool->paused ? NULL : cpool__oldest(pool);
            first_left = search;
        }
        bool surplus = cpool__has_surplus(pool);
        if (!waiter && !surplus)
            break;
        uint64_t word;
        struct cpool__entry *entry = cpool__search_next(pool, &search, &word);
        if (!entry) {
            pool->search_all = false;
            break;
        }
        if (!surplus && left < CPOOL__NUDGES && cpool__may_leave(pool, waiter, entry, word, now)) {
            left++;
            waiter = cpool__waiter_of(waiter->link.next);
        } else if (!cpool__seize(pool, entry, word)) {
            cpool__search_again(&search, entry);
        } else if (!surplus && cpool__awaits_enough(pool, entry, now)) {
            cpool__shelve(entry);
            break;
        } else {
            cpool__offer(pool, entry, now);
            if (left) /* the queue may have moved up, so count again */
                search = first_left;
            left = 0;
        }
    }
    waiter = cpool__waiter_of(pool->queue.first);
    for (uint32_t rank = 0; rank < left; rank++, waiter = cpool__waiter_of(waiter->link.next))
        if (waiter->state == CPOOL__QUEUED)
            cpool__notify(pool, waiter, CPOOL__NUDGED);
    return left;
}

/* Probes resting connections for this many waiters. Returns how many of them a probe or reset that
 * is under way can be trusted to serve. */
static uint32_t cpool__probe_for(cpool *pool, uint32_t callers, int64_t now) {
    if (!callers)
        return 0;
    const struct cpool__waiter *oldest = cpool__waiter_of(pool->queue.first);
    bool impatient = now >= oldest->since + CPOOL__RELIANCE;
    uint32_t wanted = callers + (impatient && pool->checking ? CPOOL__PARALLEL_PROBES : 0);
    uint32_t young = 0, newborn = 0;
    int64_t first_start = now;
    for (struct cpool__link *link = pool->checks.last; link && young < wanted;
         link = link->previous) {
        struct cpool__entry *entry = CPOOL__ITEM(link, struct cpool__entry, watch);
        if (now >= entry->started + CPOOL__RELIANCE)
            break;
        young++;
        newborn += entry->newborn;
        first_start = entry->started;
    }
    for (; young < wanted && pool->resting; young++)
        cpool__start_check(pool, cpool__seize_resting(pool), CPOOL__PROBING, now);
    /* With nothing else to try, the end of the reliance changes nothing. */
    if (young && (pool->resting || pool->places < pool->ceiling))
        cpool__remind(pool, (impatient ? first_start : cpool__min(first_start, oldest->since)) +
                                CPOOL__RELIANCE);
    return impatient ? newborn : young;
}

/* Opens connections for the callers that nothing else will serve, and for the floor. False without
 * memory. */
static bool cpool__open_for(cpool *pool, uint32_t callers, int64_t now) {
    uint32_t floor = pool->backoff.permanent && !pool->warming ? 0 : pool->policy.minimum_idle;
    if (pool->warming && !floor)
        floor = 1;
    uint32_t open = pool->open - pool->newborns_overrun;
    for (uint32_t coming = pool->opens_on_time - pool->opens_doomed;
         (coming < callers || open + coming < floor) && pool->places < pool->ceiling &&
         pool->opens_on_time < pool->policy.maximum_opening && !pool->trial;
         coming++) {
        if (now < pool->backoff.until) {
            cpool__remind(pool, pool->backoff.until);
            break;
        }
        if (!cpool__start_open(pool)) {
            cpool__remind(pool, now + CPOOL__RETRY);
            return false;
        }
    }
    return true;
}

static void cpool__run_short(cpool *pool, const char *what, int64_t now) {
    pool->shortage = what;
    cpool__refuse_all(pool, CPOOL_SYSTEM, now);
}

static void cpool__supply(cpool *pool, uint32_t callers, int64_t now) {
    if (pool->backoff.permanent && !pool->open && now < pool->backoff.until) {
        cpool__refuse_all(pool, CPOOL_CONNECT_FAILED, now);
        return;
    }
    uint32_t covered = cpool__probe_for(pool, callers, now);
    if (!cpool__open_for(pool, callers > covered ? callers - covered : 0, now) && !pool->live)
        cpool__run_short(pool, "memory for a connection", now);
}

static void cpool__dispatch(cpool *pool, int64_t now) {
    if (pool->closed) {
        cpool__refuse_all(pool, CPOOL_CLOSED, now);
    } else if (pool->has_reaper) {
        uint32_t provided = cpool__serve(pool, now);
        if (!pool->paused)
            cpool__supply(pool, pool->pending - provided, now);
    }
    if (!cpool__staff(pool, now) && pool->backlog_length)
        cpool__run_short(pool, "thread for the adapter's calls", now);
    cpool__announce(pool);
}

/* How most changes end. */
static void cpool__dispatch_and_unlock(cpool *pool, int64_t now) {
    cpool__dispatch(pool, now);
    cpool__unlock(pool);
}

#endif
#ifndef CPOOL__DIAGNOSE_H
#define CPOOL__DIAGNOSE_H
/* Why a caller got no connection. All under the lock. */

#define CPOOL__HOLDERS_NAMED 3

static bool cpool__opening_fails(const cpool *pool) {
    return pool->backoff.failures &&
           (pool->places < pool->ceiling || pool->live > pool->open || pool->trial);
}

/* The cause for a caller that has waited since `since`, and now gives up. */
static cpool_status cpool__cause(const cpool *pool, int64_t since, int64_t now) {
    if (pool->paused)
        return CPOOL_EXHAUSTED;
    if (cpool__opening_fails(pool))
        return pool->opens_dead ? CPOOL_UNUSABLE : CPOOL_CONNECT_FAILED;
    if (pool->live > pool->open)
        return CPOOL_CONNECT_FAILED;
    const struct cpool__entry *oldest = CPOOL__ITEM(pool->checks.first, struct cpool__entry, watch);
    bool silent = oldest && now - oldest->started >= cpool__min(CPOOL__RELIANCE, (now - since) / 2);
    bool failing = pool->dead_at >= since && pool->dead_at >= pool->healthy_at;
    bool all_overran = pool->open && pool->checking == pool->open && !oldest;
    return silent || failing || all_overran ? CPOOL_UNUSABLE : CPOOL_EXHAUSTED;
}

static cpool_status cpool__count_timeout(cpool *pool, int64_t since, int64_t now) {
    cpool_status cause = cpool__cause(pool, since, now);
    pool->counters.timeouts++;
    pool->counters.timeouts_exhausted += cause == CPOOL_EXHAUSTED;
    pool->counters.timeouts_paused += pool->paused;
    pool->counters.timeouts_unusable += cause == CPOOL_UNUSABLE;
    pool->counters.timeouts_connect_failed += cause == CPOOL_CONNECT_FAILED;
    return cause;
}

__attribute__((format(printf, 2, 3))) static void cpool__append(cpool_error *error,
                                                                const char *format, ...) {
    size_t length = strlen(error->message);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->message + length, sizeof error->message - length, format, arguments);
    va_end(arguments);
}

static bool cpool__is_lent(const struct cpool__entry *entry) {
    return cpool__state(entry) == CPOOL__LENT;
}

static uint32_t cpool__loans_of(const cpool *pool, int32_t thread) {
    uint32_t loans = 0;
    for (uint32_t index = 0; index < pool->entry_count; index++) {
        const struct cpool__entry *entry = cpool__entry_at(pool, index);
        loans += cpool__is_lent(entry) && CPOOL__LOAD(&entry->latch.thread, RELAXED) == thread;
    }
    return loans;
}

/* `failed` is a blocking waiter that has just left the queue. */
static void cpool__name_deadlock(const cpool *pool, const struct cpool__waiter *failed,
                                 cpool_error *error) {
    uint32_t most = cpool__loans_of(pool, failed->thread), held = most, threads = 1;
    if (!held)
        return;
    CPOOL__EACH (waiter, &pool->queue, struct cpool__waiter, link) {
        uint32_t loans = waiter->loop ? 0 : cpool__loans_of(pool, waiter->thread);
        held += loans;
        threads += loans > 0;
        most = loans > most ? loans : most;
    }
    if (held == pool->open)
        cpool__append(error,
                      "; nested-acquire deadlock: every holder is waiting for another connection. "
                      "For %u thread%s needing %u each, the safe maximum_pool_size is %llu",
                      threads, threads == 1 ? "" : "s", most + 1,
                      (unsigned long long)threads * most + 1);
}

static void cpool__name_holders(const cpool *pool, int64_t now, cpool_error *error) {
    struct {
        const struct cpool__entry *entry;
        int64_t start;
    } longest[CPOOL__HOLDERS_NAMED + 1];
    uint32_t count = 0;
    for (uint32_t index = 0; index < pool->entry_count; index++) {
        const struct cpool__entry *entry = cpool__entry_at(pool, index);
        if (!cpool__is_lent(entry))
            continue;
        int64_t start = cpool__loan_start(pool, entry);
        uint32_t rank = count;
        for (; rank && longest[rank - 1].start > start; rank--)
            longest[rank] = longest[rank - 1];
        longest[rank].entry = entry;
        longest[rank].start = start;
        count += count < CPOOL__HOLDERS_NAMED;
    }
    for (uint32_t rank = 0; rank < count; rank++) {
        cpool_event loan =
            cpool__loan_event(CPOOL_EVENT_LEAK, longest[rank].entry, now - longest[rank].start);
        cpool__append(error, "%s%s (thread %d, %s%lld ms)", rank ? ", " : "; held longest by ",
                      loan.site, loan.thread, pool->rules->terms.untimed ? "at most " : "",
                      (long long)loan.age_ms);
    }
}

/* This looks at every entry, and timeouts come in crowds. So the text is repeated for nine times as
 * long as it took to make, which bounds its share of the lock's time. */
static const char *cpool__describe_holders(cpool *pool, const struct cpool__waiter *waiter,
                                           int64_t now) {
    if (now >= pool->holders_until || pool->entry_count <= CPOOL__SHELF_SIZE) {
        pool->holders.message[0] = 0;
        if (!waiter->loop && waiter->thread)
            cpool__name_deadlock(pool, waiter, &pool->holders);
        cpool__name_holders(pool, now, &pool->holders);
        pool->holders_until = now + 10 * (cpool__now() - now);
    }
    return pool->holders.message;
}

/* Fills `error` for a waiter that is out of the queue, and returns `status`. */
static cpool_status cpool__explain(cpool *pool, struct cpool__waiter *waiter, cpool_status status,
                                   cpool_error *error) {
    if (!error)
        return status;
    int64_t now = cpool__now();
    if (waiter->state != CPOOL__ENDED || waiter->outcome == CPOOL_OK)
        cpool__note_circumstances(pool, waiter);
    long long waited = (cpool__min(now, waiter->deadline) - waiter->since) / CPOOL__MS;
    cpool_fail(error, status, "pool \"%s\" ", pool->policy.name);
    if (status == CPOOL_CLOSED) {
        cpool__append(error, "is shut down");
        return status;
    }
    if (status == CPOOL_SYSTEM)
        cpool__append(error, "got no %s from the system", pool->shortage);
    else if (status == CPOOL_OVERLOADED)
        cpool__append(error, "is overloaded: maximum_pending (%u) callers already wait",
                      pool->policy.maximum_pending);
    else if (waiter->paused)
        cpool__append(error, "is paused, and lent nothing in %lld ms", waited);
    else if (status == CPOOL_WOULD_BLOCK)
        cpool__append(error, "has no connection ready");
    else if (status == CPOOL_EXHAUSTED)
        cpool__append(error, "is exhausted: every connection stayed busy for %lld ms", waited);
    else if (status == CPOOL_UNUSABLE)
        cpool__append(error, "found only dead or silent connections in %lld ms: %llu failed",
                      waited, (unsigned long long)(pool->dead - waiter->dead_before));
    else if (waiter->open_failures)
        cpool__append(error, "could not open a connection in %lld ms: %u failure%s in a row",
                      waited, waiter->open_failures, waiter->open_failures == 1 ? "" : "s");
    else
        cpool__append(error, "could not open a connection in %lld ms: opening has not finished",
                      waited);
    cpool__append(error, " (%u of %u open, %u being checked, %u opening, %u closing, %u waiting)",
                  pool->open, pool->ceiling, pool->checking, pool->live - pool->open,
                  pool->places - pool->live, pool->pending + pool->parked);
    if (status == CPOOL_EXHAUSTED && !waiter->paused) {
        cpool__append(error, "%s", cpool__describe_holders(pool, waiter, now));
    } else if (status == CPOOL_UNUSABLE && pool->dead > waiter->dead_before) {
        cpool__append(error, ": %s", pool->check_failure);
    } else if (status == CPOOL_CONNECT_FAILED ? waiter->open_failures
                                              : cpool__opening_fails(pool)) {
        cpool__append(error, ": %s", pool->open_failure);
    }
    return status;
}

static cpool_status cpool__check_timeout(int64_t timeout_ms, cpool_error *error) {
    if (timeout_ms < 0)
        return cpool_fail(error, CPOOL_INVALID, "timeout_ms is %lld; it must be at least 0",
                          (long long)timeout_ms);
    return CPOOL_OK;
}

#endif
#ifndef CPOOL__FAILURES_H
#define CPOOL__FAILURES_H
/* Recording failed opens and checks, for the back-off and for error messages. Under the lock. */

/* Drivers end their messages with a newline, or spread them over lines. */
static void cpool__copy_line(char line[256], const char *text, const char *if_empty) {
    snprintf(line, 256, "%.255s", *text ? text : if_empty);
    char *end = line;
    for (char *at = line; *at; at++) {
        if ((unsigned char)*at <= ' ')
            *at = ' ';
        else
            end = at + 1;
    }
    *end = 0;
}

/* An attempt that overran was counted then; its return adds only what the adapter had to say. */
static void cpool__open_failed(cpool *pool, struct cpool__entry *entry, const char *why,
                               bool permanent, int64_t now) {
    cpool__end_trial(pool, entry);
    if (!(cpool__word(entry) & CPOOL__DOOMED)) /* or it may have been to a server since replaced */
        cpool__backoff_fail(&pool->backoff, entry->round, permanent, now);
    if (entry->overran && !*why)
        return;
    pool->opens_dead = entry->duty != CPOOL__OPENING;
    cpool__copy_line(pool->open_failure, why,
                     pool->opens_dead ? "a new connection failed its probe"
                                      : "the adapter gave no reason");
    if (entry->overran)
        return;
    pool->counters.open_failures++;
    cpool__post(pool, (cpool_event){.kind = CPOOL_EVENT_OPEN_FAILED},
                "could not open a connection%s: %s",
                permanent ? ", and retrying will not help" : "", pool->open_failure);
}

static void cpool__check_failed(cpool *pool, struct cpool__entry *entry, const char *why,
                                int64_t now) {
    pool->dead += !entry->overran;
    pool->dead_at = now;
    cpool__copy_line(pool->check_failure, why, "the adapter gave no reason");
    if (entry->newborn)
        cpool__open_failed(pool, entry, why, false, now);
}

#endif
#ifndef CPOOL__HOOKS_H
#define CPOOL__HOOKS_H
/* Calling the adapter about a connection that the caller owns. All without the lock. */

typedef cpool_verdict (*cpool__hook)(void *ctx, void *conn, cpool_call *call);

/* Field by field: clearing the whole message would cost more than a hit. */
static inline void cpool__begin_call(cpool_call *call, const struct cpool__entry *entry,
                                     int64_t deadline) {
    call->deadline_ns = deadline;
    call->permanent = false;
    call->message[0] = 0;
    call->state = entry->state;
    call->idle_limit_ms = 0;
    call->descriptor = 0;
    call->unchanged = entry->unchanged;
    call->rolled_back = false;
}

static inline void cpool__end_call(cpool *pool, struct cpool__entry *entry,
                                   const cpool_call *call) {
    entry->state = call->state;
    if (CPOOL__UNLIKELY(call->rolled_back)) {
        cpool__lock(pool);
        cpool__post_rollback(pool, entry);
        cpool__dispatch_and_unlock(pool, cpool__now());
    }
}

/* Runs a non-blocking hook, and keeps its verdict in the entry. */
static inline void cpool__ask(cpool *pool, struct cpool__entry *entry, cpool__hook hook,
                              cpool_call *call) {
    int saved = errno;
    cpool__begin_call(call, entry, 0);
    cpool_verdict verdict = hook(pool->adapter.ctx, entry->latch.conn, call);
    errno = saved;
    bool possible = verdict == CPOOL_READY ||
                    (verdict == CPOOL_PENDING && pool->adapter.on_acquire) ||
                    (verdict == CPOOL_NEEDS_RESET && pool->adapter.reset);
    entry->verdict = possible ? verdict : CPOOL_BROKEN;
    entry->descriptor = call->descriptor;
    cpool__end_call(pool, entry, call);
}

/* Waits for a pending answer, until `deadline` at most. */
static void cpool__await_answer(cpool *pool, struct cpool__entry *entry, int64_t deadline,
                                cpool_call *call) {
    while (entry->verdict == CPOOL_PENDING && cpool__await_input(entry->descriptor, deadline))
        cpool__ask(pool, entry, pool->adapter.on_acquire, call);
}

/* Hands over a connection that cannot be lent as it is: to be closed if the verdict says so, and
 * otherwise for a worker to finish `duty`. `call` is the one that gave the verdict. */
static void cpool__set_aside(cpool *pool, struct cpool__entry *entry, enum cpool__duty duty,
                             const cpool_call *call) {
    cpool__lock(pool);
    int64_t now = cpool__now();
    if (entry->verdict == CPOOL_BROKEN) {
        /* A server that hangs up on every new connection must not be met by a tight loop. */
        entry->newborn =
            !cpool__uses(entry, cpool__word(entry)) && now - entry->born < CPOOL__VOUCHER;
        entry->overran = false;
        cpool__check_failed(pool, entry, call->message, now);
        entry->newborn = false;
        cpool__retire(pool, entry, CPOOL_CLOSE_DEAD);
    } else if (!cpool__retire_if_due(pool, entry, now)) {
        cpool__start_check(pool, entry, duty, now);
    }
    cpool__dispatch_and_unlock(pool, now);
}

#endif
#ifndef CPOOL__TIMERS_H
#define CPOOL__TIMERS_H
/* What happens when a loop's request or an adapter call runs out of time. Under the lock. */

/* How long a granted connection waits for its loop. It doubles each time the loop is too slow, so
 * that a loop with long iterations is still served. */
#define CPOOL__LOOP_PATIENCE (10 * CPOOL__MS)
#define CPOOL__LONGEST_LOOP_PATIENCE (64 * CPOOL__LOOP_PATIENCE)
/* Alarms handled in one hold of the lock. */
#define CPOOL__ALARM_BATCH 256
/* An adapter that keeps its deadline returns just after it, with the better explanation. */
#define CPOOL__OVERRUN_MARGIN (2 * CPOOL__MS)

/* A result was not collected in time. If it is a connection, all that the loop was granted go back,
 * and their requests keep their ranks. */
static void cpool__chase_loop(cpool *pool, struct cpool__waiter *overdue, int64_t now) {
    cpool_loop *loop = overdue->loop;
    cpool__ring_loop(pool, loop);
    if (!overdue->entry) {
        cpool__set_alarm(pool, overdue, CPOOL_FOREVER);
        return;
    }
    loop->patience = cpool__min(2 * loop->patience, CPOOL__LONGEST_LOOP_PATIENCE);
    loop->stalled = true;
    for (struct cpool__link *link = loop->ended.last; link;) {
        struct cpool__waiter *waiter = cpool__waiter_of(link);
        struct cpool__entry *entry = waiter->entry;
        link = link->previous;
        if (entry) {
            cpool__list_remove(&loop->ended, &waiter->link);
            cpool__park(pool, waiter, true);
            cpool__offer(pool, entry, now);
        }
    }
}

static void cpool__expire_requests(cpool *pool, int64_t now) {
    for (int left = CPOOL__ALARM_BATCH; pool->requests.count; left--) {
        struct cpool__waiter *waiter = pool->requests.items[0];
        if (waiter->alarm > now || !left) {
            cpool__remind(pool, waiter->alarm);
            return;
        }
        if (waiter->state == CPOOL__ENDED)
            cpool__chase_loop(pool, waiter, now);
        else
            cpool__conclude(pool, waiter, cpool__count_timeout(pool, waiter->since, now), now);
    }
}

/* Has the reaper look when a running job overruns, if that would free others to start. */
static void cpool__remind_of_overrun(cpool *pool, const struct cpool__entry *entry) {
    if (entry->duty == CPOOL__OPENING || entry->duty == CPOOL__PINGING || entry->newborn)
        cpool__remind(pool, cpool__min(entry->deadline, CPOOL_FOREVER - CPOOL__OVERRUN_MARGIN) +
                                CPOOL__OVERRUN_MARGIN);
}

static void cpool__notice_overruns(cpool *pool, struct cpool__list *jobs, int64_t now) {
    CPOOL__EACH (entry, jobs, struct cpool__entry, watch) {
        if (now - CPOOL__OVERRUN_MARGIN < entry->deadline) {
            cpool__remind_of_overrun(pool, entry);
            continue;
        }
        if (entry->duty == CPOOL__OPENING)
            cpool__open_failed(pool, entry, "no answer within open_timeout_ms", false, now);
        else
            cpool__check_failed(pool, entry, "no answer within validation_timeout_ms", now);
        cpool__unwatch(pool, entry);
        entry->overran = true;
        pool->newborns_overrun += entry->newborn;
    }
}

#endif
#ifndef CPOOL__SWEEP_H
#define CPOOL__SWEEP_H
/* Housekeeping: lifetimes, idleness, pings and leaks. All under the lock.
 *
 * A release reads no clock. Instead each sweep notes every generation, and a connection counts as
 * idle from the first sweep that saw its present one: never early, and late by one period at most.
 *
 * Each sweep also flags every entry COLD, which breaks the threads' habits: their next acquire
 * searches from the lowest entry. So the traffic uses as many connections as it needs at once, and
 * not one for each thread. */

/* Sweeps for due jobs are spaced by this for each entry, to bound their share of a CPU. */
#define CPOOL__SWEEP_SPACING (2 * CPOOL__US)

static uint64_t cpool__sighting(uint64_t word) {
    uint64_t state = word & CPOOL__STATE;
    return (word & ~CPOOL__MARKS) | (state == CPOOL__LENT || state == CPOOL__HELD);
}

static bool cpool__was_busy(const struct cpool__entry *entry) {
    return entry->seen & 1;
}

/* When each job falls due for an open connection, going by the last sweep. */
struct cpool__agenda {
    int64_t expire, close, ping, leak;
};

static struct cpool__agenda cpool__agenda(const cpool *pool, const struct cpool__entry *entry) {
    const cpool_policy *policy = &pool->policy;
    struct cpool__agenda due = {entry->expires, CPOOL_FOREVER, CPOOL_FOREVER, CPOOL_FOREVER};
    if (cpool__was_busy(entry)) {
        /* A borrower stores its start time just after its swap. The second term covers that gap. */
        int64_t threshold = policy->leak_detection_threshold_ms;
        int64_t lag = pool->rules->terms.precise ? 0 : pool->rules->terms.lag / 2;
        due.leak = cpool__max(cpool__after_if_set(cpool__loan_start(pool, entry) + lag, threshold),
                              cpool__after(entry->seen_from, threshold / 2));
    } else {
        if (pool->open > policy->minimum_idle)
            due.close = cpool__after_if_set(entry->seen_from, policy->idle_timeout_ms);
        due.ping = cpool__after_if_set(cpool__max(entry->seen_from, entry->checked),
                                       policy->keepalive_time_ms);
    }
    return due;
}

static void cpool__sweep_by(cpool *pool, int64_t when) {
    pool->sweep_at = cpool__min(pool->sweep_at, when);
    cpool__remind(pool, pool->sweep_at);
}

/* For a connection back from a worker, which sweeps have passed over. */
static void cpool__schedule(cpool *pool, const struct cpool__entry *entry) {
    struct cpool__agenda due = cpool__agenda(pool, entry);
    cpool__sweep_by(pool, cpool__min(due.expire, cpool__min(due.close, due.ping)));
}

/* Starts the next ping that is due, unless one is running. */
static void cpool__ping_next(cpool *pool, int64_t now) {
    for (; !pool->ping && pool->ping_chances; pool->ping_chances--) {
        pool->ping_cursor %= pool->entry_count;
        struct cpool__entry *entry = cpool__entry_at(pool, pool->ping_cursor++);
        uint64_t word = cpool__word(entry);
        if (cpool__sighting(word) == entry->seen && cpool__agenda(pool, entry).ping <= now &&
            cpool__seize(pool, entry, word)) {
            pool->ping = entry;
            cpool__start_check(pool, entry, CPOOL__PINGING, now);
        }
    }
}

static void cpool__report_leak(cpool *pool, struct cpool__entry *entry, uint64_t word,
                               int64_t now) {
    if ((word & (CPOOL__STATE | CPOOL__LEAKED)) != CPOOL__LENT)
        return;
    if (word & CPOOL__BIASED) { /* its release could miss the flag, and report no return */
        if (!cpool__unbias(entry, word))
            return;
        word = (word | CPOOL__WATCHED) & ~CPOOL__BIASED;
    }
    cpool_event loan =
        cpool__loan_event(CPOOL_EVENT_LEAK, entry, now - cpool__loan_start(pool, entry));
    if (!CPOOL__CAS(&entry->latch.word, &word, word | CPOOL__LEAKED))
        return;
    pool->counters.leaks++;
    cpool__post(pool, loan, "possible leak: the loan from %s (thread %d) has been held for %lld ms",
                loan.site, loan.thread, (long long)loan.age_ms);
}

/* Does what is due for one open connection, and returns when it next needs a look. */
static int64_t cpool__tend(cpool *pool, struct cpool__entry *entry, uint64_t word, int64_t now) {
    struct cpool__agenda due = cpool__agenda(pool, entry);
    if (due.leak <= now)
        cpool__report_leak(pool, entry, word, now);
    if (due.expire <= now) {
        cpool__condemn(pool, entry, CPOOL_CLOSE_LIFETIME);
    } else if (due.close <= now && entry->duty <= CPOOL__RESTING) {
        if (!cpool__seize(pool, entry, word))
            return now;
        cpool__retire(pool, entry, CPOOL_CLOSE_IDLE);
    }
    if (entry->duty == CPOOL__CLOSING)
        return CPOOL_FOREVER;
    const int64_t times[] = {due.expire, due.close, due.ping, due.leak};
    int64_t next = CPOOL_FOREVER;
    for (size_t i = 0; i < sizeof times / sizeof *times; i++)
        if (times[i] > now)
            next = cpool__min(next, times[i]);
    return next;
}

static bool cpool__is_open(const struct cpool__entry *entry) {
    return entry->duty != CPOOL__VACANT && entry->duty != CPOOL__OPENING &&
           entry->duty != CPOOL__CLOSING;
}

/* Stops the periodic sweeps of a pool without traffic. Every entry is COLD, so the next loan starts
 * out of line, and loads `dormant` after its swap; this stores it and then looks at each word. */
static bool cpool__fall_dormant(cpool *pool) {
    CPOOL__STORE(&pool->dormant, true, SEQ_CST);
    for (uint32_t index = 0; index < pool->entry_count; index++) {
        struct cpool__entry *entry = cpool__entry_at(pool, index);
        if (cpool__is_open(entry) && cpool__sighting(cpool__word(entry)) != entry->seen)
            return false;
    }
    return true;
}

static void cpool__sweep(cpool *pool, int64_t now) {
    int64_t next = CPOOL_FOREVER;
    bool traffic = false;
    CPOOL__STORE(&pool->sweeps, pool->sweeps + 1, RELAXED); /* it only steers searches */
    for (uint32_t index = pool->entry_count; index--;) {
        struct cpool__entry *entry = cpool__entry_at(pool, index);
        if (!cpool__is_open(entry))
            continue;
        uint64_t word = cpool__word(entry);
        if (!(word & CPOOL__COLD))
            word = CPOOL__OR(&entry->latch.word, CPOOL__COLD, SEQ_CST) | CPOOL__COLD;
        if (cpool__sighting(word) != entry->seen) {
            entry->seen = cpool__sighting(word);
            entry->seen_from = cpool__now(); /* after the look, so never before the release */
            traffic = true;
        }
        traffic |= cpool__was_busy(entry);
        next = cpool__min(next, cpool__tend(pool, entry, word, now));
    }
    int64_t period = cpool__sweep_period(&pool->policy);
    next = cpool__max(next, now + cpool__min(period, pool->entry_count * CPOOL__SWEEP_SPACING));
    pool->dozing = !traffic && cpool__fall_dormant(pool);
    if (!pool->dozing) {
        CPOOL__STORE(&pool->dormant, false, SEQ_CST);
        next = cpool__min(next, now + period);
    }
    pool->sweep_at = next;
    pool->ping_chances = pool->entry_count;
    cpool__reclaim_rules(pool);
}

#endif
#ifndef CPOOL__WORKER_H
#define CPOOL__WORKER_H
/* Workers make every adapter call that can block, so that a caller's deadline holds whatever a
 * driver does. Each job starts and ends with the lock, and makes its calls without it. */

/* A worker with nothing to do exits after this long. */
#define CPOOL__LINGER (5000 * CPOOL__MS)

/* From 0 to below 1, by the SplitMix64 generator. */
static double cpool__chance(cpool *pool) {
    uint64_t mixed = pool->random += UINT64_C(0x9e3779b97f4a7c15);
    mixed = (mixed ^ mixed >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    mixed = (mixed ^ mixed >> 27) * UINT64_C(0x94d049bb133111eb);
    return (double)((mixed ^ mixed >> 31) >> 11) / (double)(UINT64_C(1) << 53);
}

static void cpool__learn_idle_limit(cpool *pool, int64_t limit_ms, int64_t now) {
    if (limit_ms <= 0 || (pool->server_idle_limit_ms && limit_ms >= pool->server_idle_limit_ms))
        return;
    pool->server_idle_limit_ms = limit_ms;
    int64_t before = pool->policy.keepalive_time_ms;
    char note[256];
    pool->policy = pool->asked;
    if (cpool_policy_adjust(&pool->policy, limit_ms, note, sizeof note) &&
        pool->policy.keepalive_time_ms != before)
        cpool__post(pool, (cpool_event){.kind = CPOOL_EVENT_ADJUSTED}, "%s", note);
    cpool__sweep_by(pool, now);
}

/* The peer has answered an open or a probe. */
static void cpool__vouch(cpool *pool, struct cpool__entry *entry, int64_t now) {
    CPOOL__STORE(&entry->used, now, RELAXED);
    CPOOL__STORE(&entry->vouched, pool->pending || pool->tried, RELAXED);
    if (!pool->pending)
        pool->tried = false;
    pool->healthy_at = now;
}

static void cpool__admit(cpool *pool, struct cpool__entry *entry, void *conn, int64_t now) {
    uint64_t word = CPOOL__OR(&entry->latch.word, CPOOL__COLD, SEQ_CST);
    entry->latch.conn = conn;
    entry->born = entry->seen_from = entry->checked = now;
    entry->seen = cpool__sighting(word);
    entry->chance = cpool__chance(pool);
    CPOOL__STORE(&entry->first, word & ~CPOOL__MARKS, RELAXED);
    CPOOL__STORE(&entry->expires, cpool__expiry(&pool->policy, now, entry->chance), RELAXED);
    pool->open++;
    pool->counters.created++;
    cpool__histogram_record(&pool->open_times, now - entry->started, 1);
    /* One more connection may lift the others above the floor. */
    cpool__sweep_by(pool, now + cpool__sweep_period(&pool->policy));
    cpool__schedule(pool, entry);
    if ((entry->trial || !pool->rules->terms.window) && !(word & CPOOL__DOOMED)) {
        entry->newborn = true;
        pool->newborns++;
        cpool__start_check(pool, entry, CPOOL__PROBING, now);
    } else {
        cpool__vouch(pool, entry, now);
        cpool__offer(pool, entry, now);
    }
}

static void cpool__open(cpool *pool, struct cpool__entry *entry) {
    const cpool_adapter *adapter = &pool->adapter;
    entry->state = NULL;
    entry->verdict = CPOOL_READY;
    entry->unchanged = entry->spent = entry->probe_sent = false;
    cpool_call call = {.deadline_ns = entry->deadline};
    void *conn = NULL;
    bool unwanted = cpool__word(entry) & CPOOL__DOOMED;
    if (pool->refuses) {
        call.permanent = true;
        snprintf(call.message, sizeof call.message, "%s", adapter->fork_refusal);
    } else if (!unwanted) {
        cpool__unlock(pool);
        conn = adapter->create(adapter->ctx, &call);
        cpool__lock(pool);
    }
    int64_t now = cpool__now();
    cpool__unwatch(pool, entry);
    if (conn) {
        entry->state = call.state;
        cpool__learn_idle_limit(pool, call.idle_limit_ms, now);
        cpool__admit(pool, entry, conn, now);
    } else {
        if (!unwanted)
            cpool__open_failed(pool, entry, call.message, call.permanent, now);
        cpool__add_live(pool, -1);
        cpool__free_place(pool, entry);
    }
    if (!entry->newborn)
        cpool__end_trial(pool, entry);
}

/* Without the lock: validate or reset. */
static void cpool__call_blocking(cpool *pool, struct cpool__entry *entry,
                                 bool (*hook)(void *, void *, cpool_call *), int64_t deadline,
                                 cpool_call *call) {
    cpool__begin_call(call, entry, deadline);
    entry->verdict = hook(pool->adapter.ctx, entry->latch.conn, call) ? CPOOL_READY : CPOOL_BROKEN;
    cpool__end_call(pool, entry, call);
}

/* Finishes what is pending, resets if that is needed, and probes if that is the job. */
static void cpool__check(cpool *pool, struct cpool__entry *entry) {
    enum cpool__duty duty = entry->duty;
    int64_t deadline = entry->deadline;
    cpool_call call = {0};
    cpool__unlock(pool);
    if (entry->verdict == CPOOL_PENDING)
        cpool__ask(pool, entry, pool->adapter.on_acquire, &call);
    cpool__await_answer(pool, entry, deadline, &call);
    if (entry->verdict == CPOOL_PENDING)
        snprintf(call.message, sizeof call.message, "no answer within validation_timeout_ms");
    if (entry->verdict == CPOOL_NEEDS_RESET)
        cpool__call_blocking(pool, entry, pool->adapter.reset, deadline, &call);
    if (entry->verdict == CPOOL_READY && duty != CPOOL__CLEANING && !entry->probe_sent)
        cpool__call_blocking(pool, entry, pool->adapter.validate, deadline, &call);
    entry->probe_sent = false;
    cpool__lock(pool);

    int64_t now = cpool__now();
    cpool__unwatch(pool, entry);
    pool->checking--;
    pool->newborns -= entry->newborn;
    pool->newborns_overrun -= entry->newborn && entry->overran;
    entry->checked = now;
    if (entry->verdict != CPOOL_READY) {
        cpool__check_failed(pool, entry, call.message, now);
        entry->newborn = false;
        cpool__retire(pool, entry,
                      duty == CPOOL__CLEANING ? CPOOL_CLOSE_RESET_FAILED : CPOOL_CLOSE_DEAD);
    } else {
        if (entry->newborn && entry->trial)
            cpool__backoff_clear(&pool->backoff);
        cpool__end_trial(pool, entry);
        entry->newborn = false;
        if (duty == CPOOL__PROBING || (duty == CPOOL__PINGING && (pool->pending || pool->tried)))
            cpool__vouch(pool, entry, now);
        cpool__schedule(pool, entry);
        cpool__offer(pool, entry, now);
    }
    cpool__ping_next(pool, now);
}

static void cpool__close(cpool *pool, struct cpool__entry *entry) {
    cpool_call call;
    cpool__begin_call(&call, entry, entry->deadline);
    cpool__unlock(pool);
    pool->adapter.close(pool->adapter.ctx, entry->latch.conn, &call);
    cpool__lock(pool);
    cpool__count_closed(pool, entry, entry->reason);
}

static void cpool__do_job(cpool *pool) {
    struct cpool__entry *entry =
        CPOOL__ITEM(cpool__list_pop(&pool->backlog), struct cpool__entry, link);
    pool->backlog_length--;
    int64_t now = cpool__now();
    if (entry->duty == CPOOL__OPENING) {
        entry->started = now;
        entry->deadline = cpool__after(now, pool->policy.open_timeout_ms);
    } else {
        entry->deadline = cpool__after(now, pool->policy.validation_timeout_ms);
    }
    cpool__remind_of_overrun(pool, entry);
    if (entry->duty == CPOOL__OPENING)
        cpool__open(pool, entry);
    else if (entry->duty == CPOOL__CLOSING)
        cpool__close(pool, entry);
    else
        cpool__check(pool, entry);
}

/* Sleeps until summoned. False if the worker should exit instead. */
static bool cpool__await_work(cpool *pool) {
    struct cpool__idle_worker self = {.summoned = 0};
    int64_t until = cpool__now() + CPOOL__LINGER;
    pool->available--;
    if (pool->finished)
        return false;
    cpool__list_insert(&pool->idle_workers, &self.link, pool->idle_workers.first);
    do
        cpool__sleep_unlocked(pool, &self.summoned, 0, until);
    while (!self.summoned && cpool__now() < until);
    if (!self.summoned)
        cpool__list_remove(&pool->idle_workers, &self.link);
    return self.summoned;
}

static void *cpool__worker_main(void *argument) {
    cpool *pool = argument;
    cpool__begin_thread(pool, "cpool-worker");
    do {
        while (pool->backlog.first || cpool__needs_reporter(pool) || cpool__bias_undecided(pool)) {
            pool->available--;
            if (cpool__needs_reporter(pool)) {
                pool->reporting = true;
                cpool__deliver(pool);
                pool->reporting = false;
            } else if (pool->backlog.first) {
                cpool__do_job(pool);
            } else {
                cpool__decide_bias(pool);
            }
            pool->available++;
            cpool__dispatch(pool, cpool__now());
        }
    } while (cpool__await_work(pool));

    /* Each worker joins the one that left before it, and destroy joins the last. */
    bool joins = pool->has_departed;
    cpool__thread earlier = pool->departed;
    pool->departed = cpool__thread_self();
    pool->has_departed = true;
    pool->workers--;
    cpool__announce(pool);
    cpool__unlock(pool);
    if (joins)
        cpool__thread_join(earlier);
    return NULL;
}

#endif
#ifndef CPOOL__REAPER_H
#define CPOOL__REAPER_H
/* The reaper keeps time for the pool and queues jobs. It never calls the adapter, and it sleeps
 * until something is due. */

/* While threads take turns past waiters, the reaper searches this often for a connection whose
 * thread did not come back. Its search also flags every loan, so that no turn outlasts its time. */
#define CPOOL__PATROL (750 * CPOOL__US)

static void cpool__patrol(cpool *pool, int64_t now) {
    if (!CPOOL__LOAD(&pool->patrol, SEQ_CST))
        return;
    if (!pool->patrol_at) {
        pool->patrol_at = now + CPOOL__PATROL;
    } else if (now >= pool->patrol_at) {
        pool->search_all = true;
        bool last = CPOOL__ADD(&pool->patrol, UINT32_MAX, SEQ_CST) == 1;
        pool->patrol_at = last ? 0 : now + CPOOL__PATROL;
        cpool__chase_biased_loans(pool);
        if (last)
            return;
    }
    cpool__remind(pool, pool->patrol_at);
}

static void cpool__keep_house(cpool *pool, int64_t now) {
    if (pool->dozing && !CPOOL__LOAD(&pool->dormant, SEQ_CST)) {
        pool->dozing = false;
        cpool__sweep_by(pool, now + cpool__sweep_period(&pool->policy));
    }
    if (now >= pool->sweep_at)
        cpool__sweep(pool, now);
    cpool__ping_next(pool, now);
    cpool__remind(pool, pool->sweep_at);
}

static void *cpool__reaper_main(void *argument) {
    cpool *pool = argument;
    cpool__begin_thread(pool, "cpool-reaper");
    while (!pool->finished) {
        uint32_t bell = CPOOL__LOAD(&pool->bell, SEQ_CST);
        int64_t now = cpool__now();
        pool->reaping = true;
        pool->alarm = CPOOL_FOREVER;
        cpool__notice_overruns(pool, &pool->opens, now);
        cpool__notice_overruns(pool, &pool->checks, now);
        cpool__keep_house(pool, now);
        cpool__patrol(pool, now);
        cpool__expire_requests(pool, now);
        cpool__dispatch(pool, now);
        pool->reaping = false;
        cpool__sleep_unlocked(pool, &pool->bell, bell, pool->alarm);
    }
    cpool__unlock(pool);
    return NULL;
}

/* Under the lock: what a caller must pass before it may wait. Starts the reaper on first use. Until
 * its first pass the alarm is 0, which no reminder undercuts. */
static cpool_status cpool__ensure_running(cpool *pool) {
    if (pool->closed)
        return CPOOL_CLOSED;
    if (pool->has_reaper)
        return CPOOL_OK;
    if (!cpool__thread_start(&pool->reaper, cpool__reaper_main, pool, &pool->cpus)) {
        pool->shortage = "thread for the reaper";
        return CPOOL_SYSTEM;
    }
    pool->has_reaper = true;
    pool->starting++;
    return CPOOL_OK;
}

#endif
#ifndef CPOOL__TURNS_H
#define CPOOL__TURNS_H
/* When a running thread may go ahead of waiters. Handing every connection to a sleeper would cost a
 * context switch a loan, so a thread that the queue has served gets a turn.
 *
 * A thread that comes straight back after each release keeps its connection for CPOOL__TURN, waking
 * nobody, and then hands over to the oldest waiter. A thread that does other work between loans
 * wakes a waiter at each release, and may take an idle connection for CPOOL__LONG_TURN. Any other
 * thread may do so only until the oldest waiter has waited for CPOOL__PATIENCE. */

#define CPOOL__TURN (500 * CPOOL__US)
#define CPOOL__LONG_TURN (2000 * CPOOL__US)
/* "Straight back" is this soon, this many times in a row. */
#define CPOOL__PROMPT_GAP (3 * CPOOL__US)
#define CPOOL__PROMPT_STREAK 8
/* How far down the queue a loop looks for a request of its own. */
#define CPOOL__OWN_REQUEST_SEARCH 256

/* Not in the lane: a release notes the time after the pool may have been freed. */
static __thread struct {
    int64_t left_at; /* when this thread last released past waiters; 0 once it is back */
    uint32_t streak;
} cpool__pace;

static bool cpool__is_prompt(void) {
    return cpool__pace.streak >= CPOOL__PROMPT_STREAK;
}

/* At an acquire that finds waiters. Returns whether the release before it was timed. */
static bool cpool__note_return(int64_t now) {
    if (!cpool__pace.left_at)
        return false;
    if (now - cpool__pace.left_at > CPOOL__PROMPT_GAP)
        cpool__pace.streak = 0;
    else if (!cpool__is_prompt())
        cpool__pace.streak++;
    cpool__pace.left_at = 0;
    return true;
}

static void cpool__begin_turn(struct cpool__lane *lane, int64_t now) {
    lane->turn_start = now;
    lane->turn_first = lane->head.acquired;
}

/* For a thread about to queue: what it kept for its turn, and cannot use, is for the waiters now.
 */
static void cpool__leave_turn(struct cpool__lane *lane) {
    if (lane->turn_start && lane->head.hot)
        CPOOL__OR(&lane->head.hot->word, CPOOL__WATCHED, SEQ_CST);
    lane->turn_start = 0;
}

static bool cpool__in_turn(const struct cpool__lane *lane, int64_t length, int64_t now) {
    return lane && lane->turn_start && now < lane->turn_start + length;
}

/* `overdue_at` is only advice, and a moment's lag is harmless. */
static bool cpool__may_overtake(const cpool *pool, const struct cpool__lane *lane, int64_t now) {
    return cpool__in_turn(lane, CPOOL__LONG_TURN, now) ||
           now < CPOOL__LOAD(&pool->overdue_at, RELAXED);
}

static bool cpool__may_keep(const struct cpool__lane *lane, int64_t now) {
    return cpool__is_prompt() && cpool__in_turn(lane, CPOOL__TURN, now);
}

/* Under the lock: the request of the calling thread's own loop that may have a connection which
 * that thread has released, or NULL. Another loop would leave it idle until woken, so its requests
 * are passed over, but only for one that came less than CPOOL__LONG_TURN after them. */
static struct cpool__waiter *cpool__own_request(cpool *pool) {
    struct cpool__waiter *waiter = pool->paused ? NULL : cpool__oldest(pool);
    int64_t latest = waiter ? waiter->since + CPOOL__LONG_TURN : 0;
    for (int left = CPOOL__OWN_REQUEST_SEARCH;
         left && waiter && waiter->loop && waiter->since < latest; left--) {
        if (waiter->loop->thread == cpool__table.thread && !waiter->loop->stalled)
            return waiter;
        waiter = cpool__waiter_of(waiter->link.next);
    }
    return NULL;
}

/* How many loans may pass before the turn's clock is read again: a few times those so far, and no
 * more than should fit. The patrol catches loans that suddenly grow long. */
static int64_t cpool__turn_stride(const struct cpool__lane *lane, int64_t now) {
    if (!cpool__may_keep(lane, now))
        return 0;
    int64_t loans = (int64_t)(lane->head.acquired - lane->turn_first);
    int64_t elapsed = now - lane->turn_start + 1;
    return cpool__min(8 * loans, loans * (CPOOL__TURN - elapsed) / elapsed);
}

#endif
#ifndef CPOOL__RELEASE_H
#define CPOOL__RELEASE_H
/* Ending a loan out of line.
 *
 * One swap, from LENT to HELD, decides which of two ends wins. The winner does all its work while
 * it still owns the entry, which keeps the pool alive. To put it back it clears WATCHED, lists it,
 * looks for waiters, and swaps it to IDLE. A waiter that came later than that look finds the entry
 * listed and sets WATCHED, so the swap fails and the release looks again. */

/* A prompt thread's turn is over, and the oldest waiter's begins. Any other thread leaves the
 * connection to whoever runs first. */
static void cpool__hand_over(cpool *pool, struct cpool__entry *entry, struct cpool__lane *lane) {
    bool prompt = cpool__is_prompt();
    if (lane && prompt)
        lane->turn_start = 0;
    cpool__lock(pool);
    int64_t now = cpool__now();
    if (!cpool__retire_if_due(pool, entry, now)) {
        struct cpool__waiter *own = cpool__own_request(pool);
        if (own && cpool__suits(pool, own, entry, now))
            cpool__grant(pool, own, entry, now);
        else if (prompt)
            cpool__offer(pool, entry, now);
        else
            cpool__shelve(entry);
    }
    cpool__dispatch_and_unlock(pool, now);
    cpool__pace.left_at = cpool__now(); /* after the wake-up, which may have preempted us */
}

/* Returns a clean entry of the caller's, whose word was `word`, to circulation. */
static inline void cpool__put_back(cpool *pool, struct cpool__entry *entry,
                                   struct cpool__lane *lane, uint64_t word) {
    for (;;) {
        if (word & CPOOL__WATCHED)
            word = cpool__change_word(entry, CPOOL__WATCHED, 0);
        cpool__enlist(entry);
        if (word & CPOOL__DOOMED || cpool__has_surplus(pool))
            break;
        if (CPOOL__LOAD(&pool->pending, SEQ_CST)) {
            if (!cpool__is_prompt())
                break;
            int64_t now = cpool__now();
            if (!cpool__may_keep(lane, now))
                break;
            cpool__renew_patrol(pool);
            cpool__pace.left_at = now;
            CPOOL__STORE(&entry->latch.checkpoint, 0, RELAXED); /* the next acquire times the gap */
        }
        if (CPOOL__CAS(&entry->latch.word, &word, word & ~CPOOL__STATE))
            return;
    }
    cpool__hand_over(pool, entry, lane);
}

static void cpool__report_return(cpool *pool, const struct cpool__entry *entry) {
    cpool__lock(pool);
    int64_t now = cpool__now();
    cpool_event loan =
        cpool__loan_event(CPOOL_EVENT_LEAK_RETURNED, entry, now - cpool__loan_start(pool, entry));
    cpool__post(pool, loan, "the loan from %s (thread %d) came back after %lld ms", loan.site,
                loan.thread, (long long)loan.age_ms);
    cpool__dispatch_and_unlock(pool, now);
}

static void cpool__discard(cpool *pool, struct cpool__entry *entry, cpool_close_reason reason) {
    if (reason == CPOOL_CLOSE_DETACHED && pool->adapter.detach) {
        int saved = errno;
        cpool_call call;
        cpool__begin_call(&call, entry, 0);
        pool->adapter.detach(pool->adapter.ctx, entry->latch.conn, &call);
        errno = saved;
    }
    cpool__lock(pool);
    if (reason == CPOOL_CLOSE_DETACHED) {
        cpool__withdraw(pool);
        cpool__count_closed(pool, entry, reason);
    } else {
        if (reason == CPOOL_CLOSE_EVICTED && cpool__uses(entry, cpool__word(entry)) == 1)
            pool->backoff.suspicious = true;
        cpool__retire(pool, entry, reason);
    }
    cpool__dispatch_and_unlock(pool, cpool__now());
}

/* Starts the reset, if there is one. False if the entry has gone to the pool for it. */
static bool cpool__start_reset(cpool *pool, struct cpool__entry *entry, bool unchanged) {
    cpool_call call;
    entry->unchanged = unchanged;
    if (pool->adapter.on_release)
        cpool__ask(pool, entry, pool->adapter.on_release, &call);
    else if (pool->adapter.reset && !unchanged)
        entry->verdict = CPOOL_NEEDS_RESET;
    if (entry->verdict == CPOOL_READY)
        return true;
    if (entry->verdict == CPOOL_BROKEN) {
        cpool__discard(pool, entry, CPOOL_CLOSE_RESET_FAILED);
        return false;
    }
    /* It is not lent until the reset is answered, which then counts as a probe made now. */
    CPOOL__STORE(&entry->used, cpool__max(entry->used, cpool__tick(&pool->head)), RELAXED);
    if (entry->verdict == CPOOL_PENDING)
        return true;
    cpool__set_aside(pool, entry, CPOOL__CLEANING, &call);
    return false;
}

cpool_status cpool__end_slowly(enum cpool__ending ending, struct cpool__latch *latch,
                               uint64_t ticket) {
    struct cpool__entry *entry = cpool__entry_of(latch);
    cpool *pool = entry->pool;
    struct cpool__lane *lane = cpool__own_lane(pool);
    uint64_t word = cpool__word(entry);
    const uint64_t loan = ~CPOOL__MARKS | CPOOL__STATE;
    if (CPOOL__UNLIKELY(ticket & CPOOL__BIASED) && (word & loan) == (ticket & loan) &&
        CPOOL__LOAD(&latch->thread, RELAXED) != cpool__table.thread) {
        if (!cpool__intrude(pool, entry, word))
            return CPOOL_INVALID;
        word = cpool__word(entry);
    }
    if (ending <= CPOOL__UNCHANGED) {
        if (lane && lane->head.hot != latch)
            cpool__ring_push(&lane->ring, entry);
        if (word == ticket && cpool__swap_to_idle(latch, ticket))
            return CPOOL_OK;
    }

    uint64_t held;
    do {
        if ((word & loan) != (ticket & loan))
            return CPOOL_INVALID;
        held = cpool__idle_after(word) | (word & (CPOOL__COLD | CPOOL__DOOMED)) | CPOOL__HELD;
    } while (!CPOOL__CAS(&latch->word, &word, held));

    if (ticket & CPOOL__BIASED) /* the next loan decides afresh; see cpool__intrude */
        CPOOL__STORE(&latch->checkpoint, 0, RELAXED);
    if (entry->weight) {
        cpool__histogram_record(&entry->hold, cpool__now() - entry->sampled, entry->weight);
        entry->weight = 0;
    }
    if (word & CPOOL__LEAKED)
        cpool__report_return(pool, entry);
    if (ending > CPOOL__UNCHANGED)
        cpool__discard(pool, entry,
                       ending == CPOOL__EVICT ? CPOOL_CLOSE_EVICTED : CPOOL_CLOSE_DETACHED);
    else if (pool->hooked && !cpool__start_reset(pool, entry, ending == CPOOL__UNCHANGED))
        return CPOOL_OK;
    else if (entry->spent)
        cpool__discard(pool, entry, CPOOL_CLOSE_USES);
    else
        cpool__put_back(pool, entry, lane, held);
    return CPOOL_OK;
}

cpool_status(cpool_release)(cpool_lease *lease) {
    return cpool_release(lease);
}

cpool_status(cpool_release_unchanged)(cpool_lease *lease) {
    return cpool_release_unchanged(lease);
}

cpool_status cpool_evict(cpool_lease *lease) {
    return cpool__end(CPOOL__EVICT, lease);
}

void *cpool_detach(cpool_lease *lease) {
    void *conn = lease ? lease->conn : NULL;
    return cpool__end(CPOOL__DETACH, lease) == CPOOL_OK ? conn : NULL;
}

#endif
#ifndef CPOOL__CLAIM_H
#define CPOOL__CLAIM_H
/* Taking a connection out of line but still without the lock. A claim tries the lane's hot entry,
 * then its ring, then the shelves, and makes the checks that the hit leaves out. */

/* A caller that can probe on its own thread stops looking for a fresh connection after these. */
#define CPOOL__STALE_SEEN 16

struct cpool__claim {
    struct cpool__lane *lane;
    struct cpool__terms terms;
    int64_t now, latest; /* the true time is between these */
    int64_t tick;        /* the coarse clock, read no later */
    uint64_t word;       /* of the entry, as taken */
    bool coarse;         /* `now` is a reading of the coarse clock */
    bool contended;      /* there are waiters */
    bool timed_return;   /* the gap since the thread's last release was just measured */
    bool outdated;       /* the policy changed during the claim */
    bool stale;          /* the entry needs a probe */
};

/* Takes an idle entry. The new word keeps WATCHED, which only a release may clear. */
static inline bool cpool__take(struct cpool__claim *claim, struct cpool__entry *entry,
                               uint64_t word) {
    claim->word = (word & ~CPOOL__COLD) | CPOOL__LENT;
    return CPOOL__CAS(&entry->latch.word, &word, claim->word);
}

static inline enum cpool__condition cpool__judge(const struct cpool__claim *claim,
                                                 const struct cpool__entry *entry, uint64_t word) {
    return word & CPOOL__DOOMED
               ? CPOOL__AGED
               : cpool__condition(entry, word, &claim->terms, claim->now, claim->latest);
}

static inline bool cpool__take_hinted(struct cpool__claim *claim, struct cpool__entry *entry,
                                      bool or_stale) {
    uint64_t word = cpool__word(entry);
    if (word & (CPOOL__STATE | CPOOL__COLD))
        return false;
    enum cpool__condition condition = cpool__judge(claim, entry, word);
    if ((condition != CPOOL__FRESH && (condition != CPOOL__STALE || !or_stale)) ||
        !cpool__take(claim, entry, word))
        return false;
    claim->stale = condition == CPOOL__STALE;
    return true;
}

/* A fresh entry; failing that, and if `or_stale`, the lowest stale one. */
static struct cpool__entry *cpool__take_shelved(cpool *pool, struct cpool__claim *claim,
                                                const struct cpool__rules *rules, bool or_stale) {
    struct cpool__lane *lane = claim->lane;
    uint32_t sweeps = CPOOL__LOAD(&pool->sweeps, RELAXED);
    if (lane->sweeps != sweeps) {
        lane->sweeps = sweeps;
        lane->shelf = 0;
    }
    struct cpool__search search = cpool__search_from(rules, lane->shelf, !claim->contended);
    struct cpool__entry *entry, *stale = NULL;
    uint64_t word, stale_word = 0;
    int patience = CPOOL__STALE_SEEN;
    while (patience && (entry = cpool__search_next(pool, &search, &word))) {
        enum cpool__condition condition = cpool__judge(claim, entry, word);
        if (condition == CPOOL__FRESH) {
            if (cpool__take(claim, entry, word)) {
                lane->shelf = search.shelf;
                return entry;
            }
            cpool__search_again(&search, entry);
        } else if (condition == CPOOL__STALE && or_stale && patience-- == CPOOL__STALE_SEEN) {
            stale = entry;
            stale_word = word;
        }
    }
    claim->stale = stale && cpool__take(claim, stale, stale_word);
    return claim->stale ? stale : NULL;
}

/* Takes an idle entry, if there is one and the caller need not queue behind others. */
static inline struct cpool__entry *cpool__claim(cpool *pool, struct cpool__lane *lane,
                                                bool or_stale, struct cpool__claim *claim) {
    claim->lane = lane;
    claim->stale = claim->timed_return = false;
    /* Relaxed: missing a waiter that has just come is the same as having come before it. */
    claim->contended = CPOOL__LOAD(&pool->pending, RELAXED);
    claim->tick = cpool__tick(&pool->head);
    if (claim->contended) {
        claim->now = cpool__now();
        claim->timed_return = cpool__note_return(claim->now);
        if (!cpool__may_overtake(pool, lane, claim->now))
            return NULL;
    }
    if (!cpool__is_lending(pool))
        return NULL;

    cpool__section_begin(&lane->reader);
    const struct cpool__rules *rules = cpool__current_rules(pool);
    claim->terms = rules->terms;
    claim->coarse = !claim->contended && !claim->terms.precise;
    if (!claim->contended)
        claim->now = claim->coarse ? claim->tick : cpool__now();
    claim->latest = claim->now + (claim->coarse ? claim->terms.lag : 0);
    struct cpool__entry *entry = cpool__entry_of(lane->head.hot);
    bool none_fresher = claim->contended || !claim->terms.window;
    if (!entry || !cpool__take_hinted(claim, entry, or_stale && none_fresher)) {
        while ((entry = cpool__ring_pop(&lane->ring)) && !cpool__take_hinted(claim, entry, false))
            continue;
        if (!entry)
            entry = cpool__take_shelved(pool, claim, rules, or_stale);
    }
    /* A change of policy flags each entry COLD, and our swap may just have cleared that. */
    claim->outdated = cpool__current_rules(pool) != rules;
    cpool__section_end(&lane->reader);
    return entry;
}

#endif
#ifndef CPOOL__INSPECT_H
#define CPOOL__INSPECT_H
/* The adapter's non-blocking hooks at acquire, on the caller's thread: they collect a reset's
 * answer, notice a hang-up, and probe a stale connection. What takes longer goes to a worker. */

/* How long a blocking caller itself waits for an answer on the wire, before a worker does. */
#define CPOOL__OWN_WAIT (1000 * CPOOL__US)
/* After this many connections that it could not use, a caller goes on through the queue. */
#define CPOOL__SETBACKS 2

/* What a caller did before it came to queue. */
struct cpool__attempt {
    uint32_t setbacks; /* connections that it took and could not use */
    int64_t since;     /* when it began to wait on the wire, or 0 */
    bool probed;       /* in vain; from now on the queue decides what else to probe */
};

/* For an entry that was taken and will not be lent. A sweep cannot tell a claim from a loan, and
 * may have reported a stalled one as a leak. Returns the word, which now says HELD. */
static uint64_t cpool__unclaim(cpool *pool, struct cpool__entry *entry) {
    uint64_t word = cpool__change_word(entry, CPOOL__STATE, CPOOL__HELD);
    if (!(word & CPOOL__LEAKED))
        return word;
    cpool__report_return(pool, entry);
    return cpool__change_word(entry, CPOOL__LEAKED, 0);
}

/* Lets the adapter finish with a taken entry on this thread, waiting for an answer on the wire
 * until `until`. `call` is its last. False if the entry has gone to the pool instead. */
static bool cpool__conclude_hooks(cpool *pool, struct cpool__entry *entry, bool stale,
                                  int64_t until, cpool_call *call) {
    const cpool_adapter *adapter = &pool->adapter;
    cpool__await_answer(pool, entry, until, call);
    if (stale && entry->verdict == CPOOL_READY) {
        entry->probe_sent = true;
        cpool__ask(pool, entry, adapter->start_validate, call);
        if (entry->verdict == CPOOL_READY)
            cpool__ask(pool, entry, adapter->on_acquire, call);
        cpool__await_answer(pool, entry, until, call);
        entry->probe_sent = entry->verdict == CPOOL_PENDING;
    }
    if (entry->verdict == CPOOL_READY)
        return true;
    cpool__unclaim(pool, entry);
    cpool__set_aside(pool, entry, stale ? CPOOL__PROBING : CPOOL__CLEANING, call);
    return false;
}

/* As cpool__claim, for an adapter with on_acquire. While one connection's answer is still on the
 * wire, a second one is tried. */
static struct cpool__entry *cpool__claim_hooked(cpool *pool, struct cpool__lane *lane,
                                                bool may_wait, struct cpool__claim *claim,
                                                struct cpool__attempt *attempt) {
    struct cpool__entry *entry;
    cpool_call call;
    while ((entry = cpool__claim(pool, lane, may_wait && pool->adapter.start_validate, claim))) {
        if (!claim->stale || entry->verdict != CPOOL_READY)
            cpool__ask(pool, entry, pool->adapter.on_acquire, &call);
        if (entry->verdict == CPOOL_READY && !claim->stale)
            return entry;
        struct cpool__claim second;
        struct cpool__entry *other = entry->verdict == CPOOL_PENDING && !claim->stale
                                         ? cpool__claim(pool, lane, false, &second)
                                         : NULL;
        if (other) {
            cpool__ask(pool, other, pool->adapter.on_acquire, &call);
            bool ready = other->verdict == CPOOL_READY;
            struct cpool__entry *spare = ready ? entry : other;
            uint64_t word = cpool__unclaim(pool, spare);
            if (spare->verdict == CPOOL_PENDING) {
                cpool__ring_push(&lane->ring, spare);
                cpool__put_back(pool, spare, lane, word);
            } else {
                cpool__set_aside(pool, spare, CPOOL__CLEANING, &call);
            }
            if (ready) {
                *claim = second;
                return other;
            }
        }
        if (!attempt->since)
            attempt->since = cpool__now();
        if (cpool__conclude_hooks(pool, entry, claim->stale,
                                  may_wait ? attempt->since + CPOOL__OWN_WAIT : 0, &call))
            return entry;
        attempt->probed = claim->stale;
        if (++attempt->setbacks == CPOOL__SETBACKS || attempt->probed)
            break;
    }
    return NULL;
}

#endif
#ifndef CPOOL__LEND_H
#define CPOOL__LEND_H
/* Turning a claimed or granted entry into a loan, and recording in its latch for how long hits may
 * rely on the checks just made. */

/* How many hits may follow this loan, which it may decide must end out of line. */
static inline int64_t cpool__stride(const cpool *pool, struct cpool__entry *entry,
                                    const struct cpool__claim *claim, bool *tended) {
    struct cpool__lane *lane = claim->lane;
    entry->weight = cpool__sample_weight(&lane->sampler, lane->head.acquired, claim->now);
    if (entry->weight) {
        entry->sampled = claim->coarse ? cpool__now() : claim->now;
        *tended = true;
    }
    int64_t stride = (int64_t)(lane->sampler.due - lane->head.acquired) - 1;
    if (claim->contended) {
        int64_t turn = claim->timed_return ? cpool__turn_stride(lane, claim->now) : 0;
        *tended |= !turn;
        stride = cpool__min(stride, turn);
    }
    if (claim->terms.maximum_uses) {
        int64_t left = claim->terms.maximum_uses - (int64_t)cpool__uses(entry, claim->word) - 1;
        entry->spent = left <= 0;
        *tended |= entry->spent;
        stride = cpool__min(stride, left - 1);
    }
    return pool->hooked || claim->terms.precise || claim->outdated ? 0 : stride;
}

/* A loan that the new one displaces leaves its hint when it ends. But a biased one ends inline, so
 * that hint is left now. Relaxed loads are enough for a hint. */
static inline void cpool__make_hot(struct cpool__lane *lane, struct cpool__latch *latch) {
    struct cpool__latch *displaced = lane->head.hot;
    if (displaced && displaced != latch && CPOOL__LOAD(&displaced->word, RELAXED) & CPOOL__BIASED &&
        CPOOL__LOAD(&displaced->thread, RELAXED) == cpool__table.thread)
        cpool__ring_push(&lane->ring, displaced);
    lane->head.hot = latch;
}

static inline void cpool__lend(const char *site, cpool *pool, struct cpool__entry *entry,
                               const struct cpool__claim *claim, cpool_lease *lease) {
    struct cpool__latch *latch = &entry->latch;
    uint64_t generation = claim->word & ~CPOOL__MARKS;
    bool tended = pool->hooked || claim->word & CPOOL__WATCHED;
    int64_t stride = cpool__stride(pool, entry, claim, &tended);
    uint64_t checkpoint = 0;
    if (stride > 0) {
        /* If this wraps, it only sends the next loans out of line. */
        checkpoint = generation + (uint64_t)(stride + 1) * CPOOL__GENERATION;
        int64_t tick = claim->terms.untimed ? CPOOL__UNTIMED : claim->tick;
        CPOOL__STORE(&latch->tick, tick, RELAXED);
        bool biased = cpool__deserves_bias(pool, entry, generation, claim->now);
        CPOOL__STORE(&latch->lent, (uint32_t)(CPOOL__LENT | (biased ? CPOOL__BIASED : 0)), RELAXED);
    }
    CPOOL__STORE(&latch->checkpoint, checkpoint, RELAXED);
    CPOOL__STORE(&entry->used, cpool__max(entry->used, claim->now), RELAXED);
    CPOOL__STORE(&entry->vouched, false, RELAXED);
    if (CPOOL__UNLIKELY(CPOOL__LOAD(&pool->dormant, SEQ_CST)) &&
        CPOOL__EXCHANGE(&pool->dormant, false, SEQ_CST))
        cpool__rouse_reaper(pool);
    cpool__make_hot(claim->lane, latch);
    cpool__write_lease(site, &claim->lane->head, latch,
                       generation | CPOOL__LENT | (tended ? CPOOL__TENDED : 0), lease);
}

/* Everything that an acquire can do without queueing. */
static inline bool cpool__lend_at_once(const char *site, cpool *pool, struct cpool__lane *lane,
                                       bool may_wait, cpool_lease *lease,
                                       struct cpool__attempt *attempt) {
    struct cpool__claim claim;
    struct cpool__entry *entry = pool->adapter.on_acquire
                                     ? cpool__claim_hooked(pool, lane, may_wait, &claim, attempt)
                                     : cpool__claim(pool, lane, false, &claim);
    if (entry)
        cpool__lend(site, pool, entry, &claim, lease);
    return entry;
}

/* Lends the entry that a waiter was granted. Time has passed, so all checks are made again. False
 * if they fail: the entry has gone back, and the waiter should queue once more. */
static bool cpool__lend_granted(cpool *pool, struct cpool__lane *lane,
                                const struct cpool__waiter *waiter, cpool_lease *lease) {
    struct cpool__entry *entry = waiter->entry;
    struct cpool__claim claim = {.lane = lane, .contended = true};
    claim.word = cpool__change_word(entry, CPOOL__STATE | CPOOL__COLD, CPOOL__LENT);
    cpool__section_begin(&lane->reader);
    claim.terms = cpool__current_rules(pool)->terms;
    cpool__section_end(&lane->reader);
    claim.now = claim.latest = cpool__now();
    enum cpool__condition condition = cpool__judge(&claim, entry, claim.word);
    claim.stale = condition == CPOOL__STALE && waiter->may_probe;
    if ((condition != CPOOL__FRESH && !claim.stale) || !cpool__is_lending(pool)) {
        cpool__unclaim(pool, entry);
        cpool__lock(pool);
        int64_t now = cpool__now();
        cpool__offer(pool, entry, now);
        cpool__dispatch_and_unlock(pool, now);
        return false;
    }
    if (pool->adapter.on_acquire) {
        cpool_call call;
        cpool__ask(pool, entry, pool->adapter.on_acquire, &call);
        int64_t until =
            waiter->loop ? 0 : cpool__min(waiter->deadline, claim.now + CPOOL__OWN_WAIT);
        if (!cpool__conclude_hooks(pool, entry, claim.stale, until, &call))
            return false;
    }
    if (!waiter->loop)
        cpool__begin_turn(lane, claim.now);
    cpool__lend(waiter->site, pool, entry, &claim, lease);
    cpool__histogram_record(&pool->waits, claim.now - waiter->since, 1);
    return true;
}

#endif
#ifndef CPOOL__ACQUIRE_H
#define CPOOL__ACQUIRE_H
/* Acquiring when the hit has missed: a claim, and then the queue. */

/* The start of every slow acquire. CPOOL_QUEUED means that the caller has to queue. */
static inline cpool_status cpool__try_at_once(const char *site, cpool *pool,
                                              const int64_t *timeout_ms, bool may_block,
                                              cpool_lease *lease, struct cpool__attempt *attempt,
                                              cpool_error *error) {
    *lease = (cpool_lease){0};
    if (timeout_ms && cpool__check_timeout(*timeout_ms, error))
        return CPOOL_INVALID;
    struct cpool__lane *lane = cpool__need_lane(pool);
    if (!lane)
        return cpool_fail(error, CPOOL_SYSTEM, "no memory for this thread's first use of the pool");
    bool may_wait = may_block && (!timeout_ms || *timeout_ms);
    return cpool__lend_at_once(site, pool, lane, may_wait, lease, attempt) ? CPOOL_OK
                                                                           : CPOOL_QUEUED;
}

/* Under the lock: fills in a waiter that began at `since`, and says whether it may queue. */
static cpool_status cpool__admit_waiter(cpool *pool, struct cpool__waiter *waiter,
                                        const int64_t *timeout_ms, struct cpool__attempt attempt) {
    int64_t since = waiter->since = attempt.since ? attempt.since : cpool__now();
    waiter->setbacks = attempt.setbacks;
    waiter->deadline =
        cpool__after(since, timeout_ms ? *timeout_ms : pool->policy.connection_timeout_ms);
    waiter->dead_before = pool->dead;
    waiter->thread = cpool__table.thread;
    waiter->may_probe = pool->adapter.start_validate && !waiter->loop &&
                        waiter->deadline != since && !attempt.probed;
    cpool_status status = cpool__ensure_running(pool);
    uint32_t limit = pool->policy.maximum_pending;
    if (status || !limit || pool->pending + pool->parked < limit || waiter->deadline == since)
        return status;
    pool->counters.overloads++;
    return CPOOL_OVERLOADED;
}

/* Under the lock: the failure for a caller whose time is up. */
static cpool_status cpool__give_up(cpool *pool, const struct cpool__waiter *waiter, int64_t now) {
    if (waiter->deadline != waiter->since)
        return cpool__count_timeout(pool, waiter->since, now);
    pool->tried |= pool->opens_on_time || pool->checks.first;
    return CPOOL_WOULD_BLOCK;
}

/* Under the lock: a granted connection was of no use. True if the waiter must not try another. One
 * whose time is up still tries a few, since that takes microseconds. */
static bool cpool__suffer_setback(struct cpool__waiter *waiter, int64_t now) {
    waiter->may_probe = false;
    return ++waiter->setbacks >= 4 * CPOOL__SETBACKS && now >= waiter->deadline;
}

/* Sleeps until a queued, blocking waiter has a connection or a failure. It starts with the lock,
 * and returns with it only after a failure. */
static cpool_status cpool__wait(cpool *pool, struct cpool__waiter *waiter, int64_t now) {
    for (;;) {
        bool late = now >= waiter->deadline;
        bool present =
            waiter->state == CPOOL__NUDGED ||
            (waiter->state == CPOOL__QUEUED && (late || pool->queue.first == &waiter->link));
        pool->present = present ? waiter : NULL;
        cpool__dispatch(pool, now);
        pool->present = NULL;
        if (waiter->state != CPOOL__ENDED && late) {
            cpool__dequeue(pool, waiter);
            return cpool__give_up(pool, waiter, now);
        }
        if (waiter->state == CPOOL__NUDGED && present) {
            waiter->passed_over = true;
            CPOOL__STORE(&waiter->state, CPOOL__QUEUED, RELAXED); /* only we sleep on it */
        }
        cpool__unlock(pool);
        uint32_t state;
        /* Pairs with cpool__signal. */
        while ((state = CPOOL__LOAD(&waiter->state, ACQUIRE)) == CPOOL__QUEUED &&
               now < waiter->deadline) {
            cpool__sleep(&waiter->state, CPOOL__QUEUED, waiter->deadline);
            if (CPOOL__LOAD(&waiter->state, RELAXED) == CPOOL__QUEUED)
                now = cpool__now();
        }
        if (state == CPOOL__ENDED && waiter->outcome == CPOOL_OK)
            return CPOOL_OK;
        cpool__lock(pool);
        if (waiter->state == CPOOL__ENDED && waiter->outcome != CPOOL_OK) {
            pool->leaving--;
            cpool__announce(pool);
            return waiter->outcome;
        }
        now = cpool__now();
    }
}

static __attribute__((noinline)) cpool_status
cpool__acquire_queued(const char *site, cpool *pool, const int64_t *timeout_ms,
                      struct cpool__attempt attempt, cpool_lease *lease, cpool_error *error) {
    struct cpool__waiter waiter = {.site = site};
    cpool__leave_turn(cpool__own_lane(pool));
    cpool__lock(pool);
    cpool_status status = cpool__admit_waiter(pool, &waiter, timeout_ms, attempt);
    for (struct cpool__link *rank = NULL; status == CPOOL_OK; rank = pool->queue.first) {
        cpool__enqueue(pool, &waiter, rank);
        status = cpool__wait(pool, &waiter, cpool__now());
        if (status == CPOOL_OK) {
            if (cpool__lend_granted(pool, cpool__own_lane(pool), &waiter, lease))
                return CPOOL_OK;
            cpool__lock(pool);
            int64_t now = cpool__now();
            if (cpool__suffer_setback(&waiter, now))
                status = cpool__give_up(pool, &waiter, now);
        }
    }
    cpool__explain(pool, &waiter, status, error);
    cpool__unlock(pool);
    return status;
}

cpool_status cpool__acquire_slowly(const char *site, cpool *pool, const int64_t *timeout_ms,
                                   cpool_lease *lease, cpool_error *error) {
    if (CPOOL__UNLIKELY(!pool || !lease)) {
        if (lease)
            *lease = (cpool_lease){0};
        return cpool_fail(error, CPOOL_INVALID, "%s is NULL", pool ? "lease" : "pool");
    }
    struct cpool__attempt attempt = {0};
    cpool_status status = cpool__try_at_once(site, pool, timeout_ms, true, lease, &attempt, error);
    return status == CPOOL_QUEUED
               ? cpool__acquire_queued(site, pool, timeout_ms, attempt, lease, error)
               : status;
}

/* A call through a pointer has no site to report. */
cpool_status(cpool_acquire)(cpool *pool, cpool_lease *lease, cpool_error *error) {
    return cpool__acquire(NULL, pool, lease, error);
}

cpool_status(cpool_acquire_within)(cpool *pool, int64_t timeout_ms, cpool_lease *lease,
                                   cpool_error *error) {
    return cpool__acquire_within(NULL, pool, timeout_ms, lease, error);
}

/* A connection in the probe that completes its opening is not yet known to work. */
static bool cpool__is_warm(const cpool *pool) {
    uint32_t proven = pool->open - pool->newborns;
    return proven && proven >= pool->policy.minimum_idle;
}

cpool_status cpool_warm(cpool *pool, int64_t timeout_ms, cpool_error *error) {
    if (!pool)
        return cpool_fail(error, CPOOL_INVALID, "pool is NULL");
    if (cpool__check_timeout(timeout_ms, error))
        return CPOOL_INVALID;
    int64_t now = cpool__now();
    cpool__lock(pool);
    struct cpool__waiter self = {
        .since = now, .deadline = cpool__after(now, timeout_ms), .dead_before = pool->dead};
    cpool_status status = cpool__ensure_running(pool);
    if (status == CPOOL_OK) {
        uint32_t refusals = pool->refusals;
        pool->warming++;
        cpool__dispatch(pool, now);
        pool->onlookers++;
        while (!cpool__is_warm(pool) && pool->refusals == refusals && now < self.deadline) {
            cpool__await_change(pool, self.deadline);
            now = cpool__now();
        }
        pool->onlookers--;
        pool->warming--;
        cpool__announce(pool);
        if (pool->closed)
            status = CPOOL_CLOSED;
        else if (!cpool__is_warm(pool))
            status = pool->refusals == refusals ? cpool__give_up(pool, &self, now) : pool->refusal;
    }
    if (status != CPOOL_OK)
        cpool__explain(pool, &self, status, error);
    cpool__unlock(pool);
    return status;
}

#endif
#ifndef CPOOL__LOOP_H
#define CPOOL__LOOP_H
/* Event loops. A request is in the pool's heap from the moment it queues until it is collected or
 * cancelled, and in exactly one list: the pool's queue, or its loop's `parked` or `ended`.
 *
 * A doorbell is rung after the lock is released, so a ring can land after its result was collected.
 * The loop therefore counts the rings that it is owed, and answers until it has had them all. */

static cpool_request *cpool__request_of(struct cpool__waiter *waiter) {
    return CPOOL__ITEM(&waiter->link, cpool_request, private_waiter.link);
}

cpool_loop *cpool_loop_open(cpool *pool, void (*wake)(void *ctx), void *wake_ctx,
                            cpool_error *error) {
    if (!pool) {
        cpool_fail(error, CPOOL_INVALID, "pool is NULL");
        return NULL;
    }
    cpool_loop *loop = cpool__allocate(sizeof *loop);
    int doorbell = loop && !wake ? cpool__doorbell_open() : -1;
    if (!loop || (!wake && doorbell < 0)) {
        cpool_fail(error, CPOOL_SYSTEM, "no %s for a loop", loop ? "descriptor" : "memory");
        cpool__free(loop);
        return NULL;
    }
    *loop = (cpool_loop){.pool = pool,
                         .wake = wake,
                         .wake_ctx = wake_ctx,
                         .doorbell = doorbell,
                         .thread = -1,
                         .patience = CPOOL__LOOP_PATIENCE};
    cpool__lock(pool);
    cpool__list_insert(&pool->loops, &loop->link, NULL);
    cpool__unlock(pool);
    return loop;
}

int cpool_loop_descriptor(const cpool_loop *loop) {
    return loop ? loop->doorbell : -1;
}

/* Under the lock: the loop's thread is here. If it had stalled, its requests regain their ranks. */
static void cpool__attend(cpool *pool, cpool_loop *loop) {
    loop->thread = cpool__table.thread ? cpool__table.thread : -1;
    if (!loop->stalled)
        return;
    loop->stalled = false;
    struct cpool__link *rank = pool->queue.first;
    for (struct cpool__link *link; (link = cpool__list_pop(&loop->parked)); rank = link->next) {
        pool->parked--;
        cpool__enqueue(pool, cpool__waiter_of(link), rank);
    }
    int64_t now = cpool__now();
    cpool__dispatch(pool, now);
    cpool__expire_requests(pool, now);
    cpool__dispatch(pool, now); /* for what was taken back from other loops */
    /* A stalled loop holds no grant that could be overdue, and so stall it again unheard. */
    CPOOL__ASSERT(!loop->stalled);
}

/* Under the lock: takes an outstanding request out of its list. */
static void cpool__unlist_request(cpool *pool, struct cpool__waiter *waiter) {
    cpool_loop *loop = waiter->loop;
    if (waiter->state == CPOOL__QUEUED) {
        cpool__dequeue(pool, waiter);
    } else if (waiter->state == CPOOL__PARKED) {
        cpool__list_remove(&loop->parked, &waiter->link);
        pool->parked--;
    } else {
        cpool__list_remove(&loop->ended, &waiter->link);
    }
}

/* Finishes a request that has ended, or lets it queue again if its connection has gone bad. It
 * starts with the lock, and returns without it. */
static cpool_status cpool__finish_request(cpool *pool, struct cpool__waiter *waiter,
                                          cpool_error *error) {
    cpool_request *request = cpool__request_of(waiter);
    while (waiter->state == CPOOL__ENDED) {
        cpool__unlist_request(pool, waiter);
        cpool__heap_remove(&pool->requests, waiter);
        if (waiter->outcome != CPOOL_OK) {
            cpool__explain(pool, waiter, waiter->outcome, error);
            cpool__unlock(pool);
            return request->status = waiter->outcome;
        }
        cpool__unlock(pool);
        struct cpool__lane *lane = cpool__need_lane(pool); /* the loop may have changed threads */
        if (lane && cpool__lend_granted(pool, lane, waiter, &request->lease))
            return request->status = CPOOL_OK;
        cpool__lock(pool);
        int64_t now = cpool__now();
        if (!lane)
            cpool__offer(pool, waiter->entry, now);
        if (!lane || !cpool__heap_add(&pool->requests, waiter)) {
            cpool__dispatch_and_unlock(pool, now);
            return request->status = cpool_fail(error, CPOOL_SYSTEM, "no memory for a request");
        }
        cpool__enqueue(pool, waiter, pool->queue.first);
        if (cpool__suffer_setback(waiter, now))
            cpool__conclude(pool, waiter, cpool__count_timeout(pool, waiter->since, now), now);
        cpool__dispatch(pool, now);
    }
    cpool__unlock(pool);
    return request->status = CPOOL_QUEUED;
}

static cpool_status cpool__queue_request(const char *site, cpool_loop *loop,
                                         const int64_t *timeout_ms, struct cpool__attempt attempt,
                                         cpool_request *request, cpool_error *error) {
    cpool *pool = loop->pool;
    if (timeout_ms && !*timeout_ms) /* it cannot wait, so the blocking path does not block */
        return cpool__acquire_queued(site, pool, timeout_ms, attempt, &request->lease, error);
    struct cpool__waiter *waiter = &request->private_waiter;
    *waiter = (struct cpool__waiter){.loop = loop, .site = site};
    cpool__lock(pool);
    cpool__attend(pool, loop);
    cpool_status status = cpool__admit_waiter(pool, waiter, timeout_ms, attempt);
    if (status == CPOOL_OK && !cpool__heap_add(&pool->requests, waiter)) {
        pool->shortage = "memory for a request";
        status = CPOOL_SYSTEM;
    }
    if (status != CPOOL_OK) {
        cpool__explain(pool, waiter, status, error);
        cpool__unlock(pool);
        return status;
    }
    cpool__enqueue(pool, waiter, NULL);
    cpool__dispatch(pool, waiter->since);
    return cpool__finish_request(pool, waiter, error);
}

cpool_status cpool__request_slowly(const char *site, cpool_loop *loop, const int64_t *timeout_ms,
                                   cpool_request *request, cpool_error *error) {
    if (!request)
        return cpool_fail(error, CPOOL_INVALID, "request is NULL");
    if (!loop) {
        request->lease = (cpool_lease){0};
        return request->status = cpool_fail(error, CPOOL_INVALID, "loop is NULL");
    }
    struct cpool__attempt attempt = {0};
    cpool_status status =
        cpool__try_at_once(site, loop->pool, timeout_ms, false, &request->lease, &attempt, error);
    if (status == CPOOL_QUEUED)
        status = cpool__queue_request(site, loop, timeout_ms, attempt, request, error);
    return request->status = status;
}

cpool_status(cpool_loop_acquire)(cpool_loop *loop, cpool_request *request, cpool_error *error) {
    return cpool__request(NULL, NULL, loop, request, error);
}

cpool_status(cpool_loop_acquire_within)(cpool_loop *loop, int64_t timeout_ms,
                                        cpool_request *request, cpool_error *error) {
    return cpool__request_within(NULL, loop, timeout_ms, request, error);
}

/* The next result; or NULL, and then the loop may be rung again. */
static cpool_request *cpool__next_result(cpool_loop *loop, cpool_error *error) {
    cpool *pool = loop->pool;
    for (;;) {
        cpool__lock(pool);
        bool punctual = !loop->stalled;
        cpool__attend(pool, loop);
        struct cpool__waiter *waiter = cpool__waiter_of(loop->ended.first);
        if (!waiter)
            break;
        if (punctual && waiter->entry && loop->patience > CPOOL__LOOP_PATIENCE &&
            waiter->alarm - cpool__now() > loop->patience / 4 * 3)
            loop->patience /= 2;
        if (cpool__finish_request(pool, waiter, error) != CPOOL_QUEUED)
            return cpool__request_of(waiter);
    }
    loop->owed += loop->rung && !loop->wake;
    loop->rung = false;
    CPOOL__STORE(&loop->news, false, RELAXED); /* only this thread reads it without the lock */
    cpool__unlock(pool);
    return NULL;
}

cpool_request *cpool_loop_collect(cpool_loop *loop, cpool_error *error) {
    if (!loop) {
        cpool_fail(error, CPOOL_INVALID, "loop is NULL");
        return NULL;
    }
    for (;;) {
        if (CPOOL__LOAD(&loop->news, SEQ_CST)) {
            cpool_request *request = cpool__next_result(loop, error);
            if (request)
                return request;
        }
        int64_t rings = loop->owed > 0 ? cpool__doorbell_answer(loop->doorbell) : 0;
        if (!rings)
            return NULL;
        loop->owed -= rings; /* one of them may be for a newer result, so look again */
    }
}

static void cpool__cancel(cpool *pool, struct cpool__waiter *waiter, int64_t now) {
    cpool__unlist_request(pool, waiter);
    cpool__heap_remove(&pool->requests, waiter);
    if (waiter->entry)
        cpool__offer(pool, waiter->entry, now);
}

cpool_status cpool_loop_cancel(cpool_loop *loop, cpool_request *request) {
    if (!loop || !request || request->status != CPOOL_QUEUED)
        return CPOOL_INVALID;
    cpool *pool = loop->pool;
    struct cpool__waiter *waiter = &request->private_waiter;
    cpool__lock(pool);
    int64_t now = cpool__now();
    bool outstanding = cpool__heap_has(&pool->requests, waiter) && waiter->loop == loop;
    if (outstanding)
        cpool__cancel(pool, waiter, now);
    cpool__dispatch_and_unlock(pool, now);
    return outstanding ? CPOOL_OK : CPOOL_INVALID;
}

void cpool_loop_close(cpool_loop *loop) {
    if (!loop)
        return;
    cpool *pool = loop->pool;
    cpool__lock(pool);
    int64_t now = cpool__now();
    CPOOL__EACH (waiter, &pool->queue, struct cpool__waiter, link)
        if (waiter->loop == loop)
            cpool__cancel(pool, waiter, now);
    CPOOL__EACH (waiter, &loop->parked, struct cpool__waiter, link)
        cpool__cancel(pool, waiter, now);
    CPOOL__EACH (waiter, &loop->ended, struct cpool__waiter, link)
        cpool__cancel(pool, waiter, now);
    cpool__list_remove(&pool->loops, &loop->link);
    cpool__dispatch_and_unlock(pool, now);

    CPOOL__OR(&loop->ringers, CPOOL__LOOP_CLOSING, RELAXED);
    /* Pairs with the last step of cpool__send. */
    for (uint32_t ringers; (ringers = CPOOL__LOAD(&loop->ringers, ACQUIRE)) != CPOOL__LOOP_CLOSING;)
        cpool__sleep(&loop->ringers, ringers, CPOOL_FOREVER);
    if (loop->doorbell >= 0)
        cpool__doorbell_close(loop->doorbell);
    cpool__free(loop);
}

#endif
#ifndef CPOOL__CONTROL_H
#define CPOOL__CONTROL_H
/* Changing a running pool. Each change reaches the hit through the entries' words, or by moving the
 * pool's slot out of range, so the hit checks nothing for them. */

/* Under the lock. */
static void cpool__set_lending(cpool *pool) {
    CPOOL__STORE(&pool->head.slot, pool->paused || pool->closed ? UINT32_MAX : pool->index,
                 SEQ_CST);
}

static void cpool__condemn_all(cpool *pool, cpool_close_reason reason) {
    for (uint32_t index = 0; index < pool->entry_count; index++)
        cpool__condemn(pool, cpool__entry_at(pool, index), reason);
}

void cpool_refresh(cpool *pool) {
    if (!pool)
        return;
    cpool__lock(pool);
    cpool__condemn_all(pool, CPOOL_CLOSE_REFRESHED);
    cpool__dispatch_and_unlock(pool, cpool__now());
}

void cpool_shutdown(cpool *pool) {
    if (!pool)
        return;
    cpool__lock(pool);
    pool->closed = true;
    cpool__set_lending(pool);
    cpool__condemn_all(pool, CPOOL_CLOSE_SHUTDOWN);
    cpool__dispatch_and_unlock(pool, cpool__now());
}

static void cpool__set_paused(cpool *pool, bool paused) {
    if (!pool)
        return;
    cpool__lock(pool);
    pool->paused = paused;
    pool->search_all = true;
    cpool__set_lending(pool);
    cpool__dispatch_and_unlock(pool, cpool__now());
}

void cpool_pause(cpool *pool) {
    cpool__set_paused(pool, true);
}

void cpool_resume(cpool *pool) {
    cpool__set_paused(pool, false);
}

cpool_policy cpool_get_policy(cpool *pool) {
    if (!pool)
        return (cpool_policy){0};
    cpool__lock(pool);
    cpool_policy policy = pool->policy;
    cpool__unlock(pool);
    return policy;
}

/* Under the lock, once the new rules are out: makes every connection face them. */
static void cpool__apply_policy(cpool *pool, int64_t now) {
    for (uint32_t index = 0; index < pool->entry_count; index++) {
        struct cpool__entry *entry = cpool__entry_at(pool, index);
        if (!cpool__is_open(entry))
            continue;
        CPOOL__STORE(&entry->expires, cpool__expiry(&pool->policy, entry->born, entry->chance),
                     RELAXED);
        CPOOL__OR(&entry->latch.word, CPOOL__COLD | CPOOL__WATCHED, SEQ_CST);
        if (entry->duty == CPOOL__RESTING && cpool__seize(pool, entry, CPOOL__KEPT))
            cpool__shelve(entry);
    }
    cpool__sweep_by(pool, now);
}

cpool_status cpool_set_policy(cpool *pool, const cpool_policy *policy, cpool_error *error) {
    if (!pool)
        return cpool_fail(error, CPOOL_INVALID, "pool is NULL");
    if (cpool_policy_check(policy, error))
        return CPOOL_INVALID;
    cpool_policy effective = *policy;
    char note[256];
    cpool__lock(pool);
    int64_t now = cpool__now();
    bool adjusted = cpool_policy_adjust(&effective, pool->server_idle_limit_ms, note, sizeof note);
    bool was_untimed = pool->rules && pool->rules->terms.untimed;
    if (!cpool__replace_rules(pool, cpool__terms_of(&effective, cpool__coarse_step()), NULL)) {
        cpool__unlock(pool);
        return cpool_fail(error, CPOOL_SYSTEM, "no memory for the policy");
    }
    if (was_untimed && !pool->rules->terms.untimed)
        pool->timed_since = now;
    const struct cpool__terms *terms = &pool->rules->terms;
    CPOOL__STORE(&pool->head.timed, !terms->untimed && !terms->precise && !pool->hooked, RELAXED);
    pool->asked = *policy;
    pool->policy = effective;
    CPOOL__STORE(&pool->ceiling, effective.maximum_pool_size, SEQ_CST);
    cpool__apply_policy(pool, now);
    cpool__dispatch_and_unlock(pool, now);
    if (adjusted)
        cpool__tell(&effective, (cpool_event){.kind = CPOOL_EVENT_ADJUSTED, .message = note});
    return CPOOL_OK;
}

#endif
#ifndef CPOOL__STATS_H
#define CPOOL__STATS_H
/* Statistics are gathered on request from the lanes and entries, so that the hit shares no counter.
 */

/* Under the lock. */
static cpool_stats cpool__gather(const cpool *pool) {
    cpool_stats stats = pool->counters;
    stats.maximum = pool->ceiling;
    stats.paused = pool->paused;
    stats.pending = pool->pending + pool->parked;
    stats.checking = pool->checking;
    stats.opening = pool->live - pool->open;
    stats.closing = pool->places - pool->live;
    stats.total = pool->open + stats.closing;
    int64_t now = stats.checking + stats.opening + stats.closing ? cpool__now() : 0;
    for (uint32_t index = 0; index < pool->entry_count; index++) {
        const struct cpool__entry *entry = cpool__entry_at(pool, index);
        uint64_t state = cpool__state(entry);
        if (state == CPOOL__KEPT)
            stats.stuck += entry->duty >= CPOOL__OPENING && now > entry->deadline;
        else
            stats.active += state != CPOOL__IDLE;
    }
    stats.idle = pool->open - stats.checking - stats.active;
    for (size_t bucket = 0; bucket < CPOOL_BUCKETS; bucket++)
        stats.waited += CPOOL__LOAD(&pool->waits.buckets[bucket], RELAXED);
    /* Pairs with the store that adds a lane. */
    for (struct cpool__lane *lane = CPOOL__LOAD(&pool->lanes, ACQUIRE); lane; lane = lane->older)
        stats.acquired += CPOOL__LOAD(&lane->head.acquired, RELAXED);
    return stats;
}

cpool_stats cpool_get_stats(cpool *pool) {
    if (!pool)
        return (cpool_stats){0};
    cpool__lock(pool);
    cpool_stats stats = cpool__gather(pool);
    cpool__unlock(pool);
    return stats;
}

cpool_metrics cpool_get_metrics(cpool *pool) {
    cpool_metrics metrics = {0};
    if (!pool)
        return metrics;
    cpool__lock(pool);
    uint64_t waited = cpool__histogram_merge(&metrics.wait, &pool->waits);
    metrics.stats = cpool__gather(pool);
    if (metrics.stats.acquired > waited)
        metrics.wait.buckets[0] += metrics.stats.acquired - waited;
    cpool__histogram_merge(&metrics.open, &pool->open_times);
    for (uint32_t index = 0; index < pool->entry_count; index++)
        cpool__histogram_merge(&metrics.hold, &cpool__entry_at(pool, index)->hold);
    metrics.uptime_ns = cpool__now() - pool->counting_since;
    metrics.policy = pool->policy;
    cpool__unlock(pool);
    return metrics;
}

#endif
#ifndef CPOOL__FORK_H
#define CPOOL__FORK_H
/* A fork happens with every lock held, so the child inherits whole structures. There only the
 * forking thread lives on, and each pool starts afresh without closing what it inherited. */

/* What a new pool and a forked one both start with. */
static void cpool__start_afresh(cpool *pool) {
    size_t start = offsetof(cpool, pending);
    memset((char *)pool + start, 0, sizeof *pool - start);
    pool->counting_since = cpool__now();
    pool->random = (uint64_t)pool->counting_since ^ (uint64_t)cpool__thread_id() << 40;
    cpool__epoch_init(&pool->epoch);
    cpool__epoch_join(&pool->epoch, &pool->writer);
}

static void cpool__forget_connections(cpool *pool) {
    for (uint32_t index = 0; pool->adapter.forget && index < pool->entry_count; index++) {
        struct cpool__entry *entry = cpool__entry_at(pool, index);
        /* Any other may be in the middle of a driver's call, or still in its borrower's hands. */
        if (entry->duty == CPOOL__RESTING || cpool__is_idle(cpool__word(entry))) {
            cpool_call call;
            cpool__begin_call(&call, entry, 0);
            pool->adapter.forget(pool->adapter.ctx, entry->latch.conn, &call);
        }
    }
}

static void cpool__reset_in_child(cpool *pool) {
    cpool__forget_connections(pool);
    pool->refuses |= pool->adapter.fork_refusal && pool->places;
    cpool__free_reports(pool);
    cpool__free_retired_rules(pool);
    cpool__free(pool->requests.items);
    cpool__start_afresh(pool);
    for (uint32_t index = pool->entry_count; index--;) {
        struct cpool__entry *entry = cpool__entry_at(pool, index);
        entry->shelf->resting = 0;
        entry->hold = (cpool_histogram){0};
        cpool__vacate(pool, entry);
    }
    for (struct cpool__lane *lane = pool->lanes; lane; lane = lane->older) {
        lane->head.acquired = 0;
        lane->sampler = (struct cpool__sampler){0};
        cpool__ring_init(&lane->ring);
        cpool__epoch_join(&pool->epoch, &lane->reader); /* its thread may have been in a section */
    }
    CPOOL__EACH (loop, &pool->loops, cpool_loop, link) {
        *loop = (cpool_loop){.pool = pool,
                             .wake = loop->wake,
                             .wake_ctx = loop->wake_ctx,
                             .doorbell = loop->wake ? -1 : cpool__doorbell_renew(loop->doorbell),
                             .link = loop->link,
                             .thread = -1,
                             .patience = loop->patience};
    }
}

static void cpool__for_each_pool(void (*visit)(cpool *)) {
    for (uint32_t index = 0; index < cpool__registry.capacity; index++)
        if (cpool__registry.pools[index])
            visit(cpool__registry.pools[index]);
}

static void cpool__before_fork(void) {
    cpool__mutex_lock(&cpool__registry.mutex);
    cpool__for_each_pool(cpool__lock);
}

static void cpool__after_fork(void) {
    cpool__for_each_pool(cpool__unlock);
    cpool__mutex_unlock(&cpool__registry.mutex);
}

static void cpool__after_fork_in_child(void) {
    int saved = errno;
    CPOOL__EACH (guest, &cpool__registry.guests, struct cpool__guest, link) {
        if (guest == &cpool__guest)
            cpool__table.thread = cpool__thread_id();
        else
            cpool__dismiss_guest(guest);
    }
    cpool__for_each_pool(cpool__reset_in_child);
    cpool__after_fork();
    errno = saved;
}

static bool cpool__watching_forks;

static void cpool__install_fork_handlers(void) {
    cpool__watching_forks =
        cpool__at_fork(cpool__before_fork, cpool__after_fork, cpool__after_fork_in_child);
}

/* Before the registry's lock is first taken, or a child could inherit it locked. False without
 * memory. */
static bool cpool__watch_forks(void) {
    cpool__once(cpool__install_fork_handlers);
    return cpool__watching_forks;
}

#endif
#ifndef CPOOL__LIFECYCLE_H
#define CPOOL__LIFECYCLE_H
/* Creating and destroying a pool. */

static cpool_status cpool__check_adapter(const cpool_adapter *adapter, cpool_error *error) {
    if (!adapter)
        return cpool_fail(error, CPOOL_INVALID, "adapter is NULL");
    const char *missing = !adapter->create                                  ? "create"
                          : !adapter->validate                              ? "validate"
                          : !adapter->close                                 ? "close"
                          : adapter->start_validate && !adapter->on_acquire ? "on_acquire"
                                                                            : NULL;
    return missing ? cpool_fail(error, CPOOL_INVALID, "adapter has no %s function", missing)
                   : CPOOL_OK;
}

/* When no thread can reach the pool any longer. */
static void cpool__free_pool(cpool *pool) {
    for (uint32_t index = 0; index < pool->entry_count; index++)
        cpool__free(cpool__entry_at(pool, index));
    for (uint32_t index = 0; pool->rules && index < pool->rules->shelf_count; index++)
        cpool__free(pool->rules->shelves[index]);
    cpool__free(pool->rules);
    cpool__free_retired_rules(pool);
    cpool__free(pool->requests.items);
    cpool__free(pool);
}

cpool *cpool_create(const cpool_adapter *adapter, const cpool_policy *policy, cpool_error *error) {
    cpool_policy defaults = cpool_policy_default();
    if (!policy)
        policy = &defaults;
    if (cpool__check_adapter(adapter, error) || cpool_policy_check(policy, error))
        return NULL;
    cpool *pool = cpool__watch_forks() ? cpool__allocate(sizeof *pool) : NULL;
    if (!pool) {
        cpool_fail(error, CPOOL_SYSTEM, "no memory for a pool");
        return NULL;
    }
    pool->head.read_clock = cpool__coarse_reader();
    pool->adapter = *adapter;
    pool->hooked = adapter->reset || adapter->on_release || adapter->on_acquire;
    pool->worker_main = cpool__worker_main;
    pool->mutex = (cpool__mutex)CPOOL__MUTEX_INITIALIZER;
    cpool__read_cpus(&pool->cpus);
    cpool__start_afresh(pool);
    if (cpool_set_policy(pool, policy, error) == CPOOL_OK) {
        cpool__mutex_lock(&cpool__registry.mutex);
        const char *lacking = cpool__register(pool);
        cpool__mutex_unlock(&cpool__registry.mutex);
        if (!lacking)
            return pool;
        cpool_fail(error, CPOOL_SYSTEM, "no %s for a pool", lacking);
    }
    cpool__free_pool(pool);
    return NULL;
}

/* Under the lock: nothing is out, and no thread of the pool's is in its user's code. */
static bool cpool__is_drained(const cpool *pool) {
    return !pool->places && !pool->loops.first && !pool->leaving && !pool->warming &&
           !pool->starting && !pool->reporting && !cpool__needs_reporter(pool);
}

cpool_status cpool_destroy(cpool *pool, int64_t timeout_ms) {
    if (!pool || timeout_ms < 0)
        return CPOOL_INVALID;
    int64_t deadline = cpool__after(cpool__now(), timeout_ms);
    cpool_shutdown(pool);
    cpool__lock(pool);
    pool->onlookers++;
    while (!cpool__is_drained(pool)) {
        if (cpool__now() >= deadline) {
            pool->onlookers--;
            cpool__unlock(pool);
            return CPOOL_BUSY;
        }
        cpool__await_change(pool, deadline);
    }
    pool->finished = true;
    cpool__remind(pool, INT64_MIN);
    while (pool->idle_workers.first)
        cpool__summon(pool);
    while (pool->workers)
        cpool__await_change(pool, CPOOL_FOREVER);
    cpool__unlock(pool);
    if (pool->has_reaper)
        cpool__thread_join(pool->reaper);
    if (pool->has_departed)
        cpool__thread_join(pool->departed);

    cpool__unregister(pool);
    if (pool->adapter.free_ctx) {
        int saved = errno;
        pool->adapter.free_ctx(pool->adapter.ctx);
        errno = saved;
    }
    cpool__free_pool(pool);
    return CPOOL_OK;
}

#endif
#ifndef CPOOL__PROMETHEUS_H
#define CPOOL__PROMETHEUS_H
/* Snapshots in Prometheus's text format. A family's samples must stand together, so the pools are
 * the inner loop. */

#include <stdlib.h>

/* A name's every byte can become three, and `duplicate` can follow. */
typedef struct cpool__labels {
    char text[sizeof((cpool_policy *)0)->name * 3 + 48];
    size_t name_length;
} cpool__labels;

/* The length of the well-formed UTF-8 character at `text`, or 0. */
static size_t cpool__character_length(const unsigned char *text, size_t available) {
    unsigned first = text[0];
    if (first < 0x80)
        return 1;
    size_t length = first < 0xe0 ? 2 : first < 0xf0 ? 3 : 4;
    if (first < 0xc2 || first > 0xf4 || length > available)
        return 0;
    for (size_t i = 1; i < length; i++)
        if ((text[i] & 0xc0) != 0x80)
            return 0;
    /* The second byte rules out overlong forms, surrogates and code points past U+10FFFF. */
    unsigned least = first == 0xe0 ? 0xa0 : first == 0xf0 ? 0x90 : 0x80;
    unsigned most = first == 0xed ? 0x9f : first == 0xf4 ? 0x8f : 0xbf;
    return text[1] >= least && text[1] <= most ? length : 0;
}

/* Fills labels[index]. Bad UTF-8 would make Prometheus refuse the page, so it becomes U+FFFD. */
static void cpool__label_pool(cpool__labels *labels, size_t index, const cpool_policy *policy) {
    cpool__labels *own = &labels[index];
    cpool__sink sink = {own->text, sizeof own->text, 0};
    cpool__sink_add(&sink, "pool=\"");
    for (size_t i = 0; i < sizeof policy->name && policy->name[i];) {
        const char *next = policy->name + i;
        size_t length =
            cpool__character_length((const unsigned char *)next, sizeof policy->name - i);
        if (!length)
            cpool__sink_add(&sink, "\xef\xbf\xbd");
        else if (strchr("\\\"\n", *next))
            cpool__sink_add(&sink, "\\%c", *next == '\n' ? 'n' : *next);
        else
            cpool__sink_add(&sink, "%.*s", (int)length, next);
        i += length ? length : 1;
    }
    cpool__sink_add(&sink, "\"");
    own->name_length = sink.length;
    size_t earlier = 0;
    for (size_t i = 0; i < index; i++)
        earlier += labels[i].name_length == own->name_length &&
                   !memcmp(labels[i].text, own->text, own->name_length);
    if (earlier)
        cpool__sink_add(&sink, ",duplicate=\"%zu\"", earlier);
}

/* One series of each pool. The first of a family has its help text. */
typedef struct cpool__series {
    const char *family, *label;
    size_t offset, size; /* of its value in cpool_metrics */
    const char *help;
} cpool__series;

static void cpool__write_histogram(cpool__sink *sink, const char *family, const char *labels,
                                   const cpool_histogram *histogram) {
    unsigned long long count = 0;
    for (size_t i = 0; i < CPOOL_BUCKETS; i++) {
        count += histogram->buckets[i];
        cpool__sink_add(sink, "cpool_%s_bucket{%s,le=\"", family, labels);
        if (cpool_bucket_bound_ns(i) == CPOOL_FOREVER)
            cpool__sink_add(sink, "+Inf");
        else
            cpool__sink_decimal(sink, (uint64_t)cpool_bucket_bound_ns(i), 9);
        cpool__sink_add(sink, "\"} %llu\n", count);
    }
    cpool__sink_add(sink, "cpool_%s_sum{%s} ", family, labels);
    cpool__sink_decimal(sink, histogram->sum_ns, 9);
    cpool__sink_add(sink, "\ncpool_%s_count{%s} %llu\n", family, labels, count);
}

static void cpool__write_series(cpool__sink *sink, const cpool__series *series,
                                const cpool_metrics *snapshots, const cpool__labels *labels,
                                size_t count) {
    bool histogram = series->size == sizeof(cpool_histogram);
    const char *type = strstr(series->family, "_total") ? "counter" : "gauge";
    if (series->help)
        cpool__sink_add(sink, "# HELP cpool_%s %s\n# TYPE cpool_%s %s\n", series->family,
                        series->help, series->family, histogram ? "histogram" : type);
    for (size_t i = 0; i < count; i++) {
        const void *place = (const char *)&snapshots[i] + series->offset;
        if (histogram) {
            cpool__write_histogram(sink, series->family, labels[i].text, place);
            continue;
        }
        unsigned long long value = series->size == sizeof(uint64_t)   ? *(const uint64_t *)place
                                   : series->size == sizeof(uint32_t) ? *(const uint32_t *)place
                                                                      : *(const bool *)place;
        cpool__sink_add(sink, "cpool_%s{%s%s} %llu\n", series->family, labels[i].text,
                        series->label, value);
    }
}

static void cpool__write_page(cpool__sink *sink, const cpool_metrics *snapshots,
                              const cpool__labels *labels, size_t count) {
#define CPOOL__VALUE_AT(member) offsetof(cpool_metrics, member), sizeof snapshots->member
#define CPOOL__SERIES(family, member, help)                                                        \
    { family, "", CPOOL__VALUE_AT(member), help }
#define CPOOL__BY_STATE(state, help)                                                               \
    { "connections", ",state=\"" #state "\"", CPOOL__VALUE_AT(stats.state), help }
#define CPOOL__BY_CAUSE(cause, help)                                                               \
    { "timeouts_total", ",cause=\"" #cause "\"", CPOOL__VALUE_AT(stats.timeouts_##cause), help }
#define CPOOL__BY_REASON(reason, index, help)                                                      \
    { "closed_total", ",reason=\"" #reason "\"", CPOOL__VALUE_AT(stats.closed_for[index]), help }
    _Static_assert(CPOOL_CLOSE_REASONS == 10, "each close reason needs a series");
    static const cpool__series all[] = {
        CPOOL__BY_STATE(idle, "Connections, by state."),
        CPOOL__BY_STATE(active, NULL),
        CPOOL__BY_STATE(checking, NULL),
        CPOOL__BY_STATE(opening, NULL),
        CPOOL__BY_STATE(closing, NULL),
        CPOOL__SERIES("maximum_connections", stats.maximum, "The ceiling on connections."),
        CPOOL__SERIES("minimum_connections", policy.minimum_idle, "The floor on connections."),
        CPOOL__SERIES("pending_callers", stats.pending, "Callers waiting for a connection."),
        CPOOL__SERIES("stuck_calls", stats.stuck, "Adapter calls running past their limit."),
        CPOOL__SERIES("paused", stats.paused, "1 while lending is paused."),
        CPOOL__SERIES("acquired_total", stats.acquired, "Loans made."),
        CPOOL__SERIES("waited_total", stats.waited, "Loans made after queueing."),
        CPOOL__BY_CAUSE(exhausted, "Acquires that timed out, by cause."),
        CPOOL__BY_CAUSE(unusable, NULL),
        CPOOL__BY_CAUSE(connect_failed, NULL),
        CPOOL__SERIES("overloads_total", stats.overloads, "Callers refused by a full queue."),
        CPOOL__SERIES("opened_total", stats.created, "Connections opened."),
        CPOOL__SERIES("open_failures_total", stats.open_failures, "Opens that failed."),
        CPOOL__BY_REASON(lifetime, CPOOL_CLOSE_LIFETIME, "Connections closed, by reason."),
        CPOOL__BY_REASON(idle, CPOOL_CLOSE_IDLE, NULL),
        CPOOL__BY_REASON(dead, CPOOL_CLOSE_DEAD, NULL),
        CPOOL__BY_REASON(reset_failed, CPOOL_CLOSE_RESET_FAILED, NULL),
        CPOOL__BY_REASON(evicted, CPOOL_CLOSE_EVICTED, NULL),
        CPOOL__BY_REASON(refreshed, CPOOL_CLOSE_REFRESHED, NULL),
        CPOOL__BY_REASON(surplus, CPOOL_CLOSE_SURPLUS, NULL),
        CPOOL__BY_REASON(uses, CPOOL_CLOSE_USES, NULL),
        CPOOL__BY_REASON(detached, CPOOL_CLOSE_DETACHED, NULL),
        CPOOL__BY_REASON(shutdown, CPOOL_CLOSE_SHUTDOWN, NULL),
        CPOOL__SERIES("leaks_total", stats.leaks, "Loans held past the leak threshold."),
        CPOOL__SERIES("rollbacks_total", stats.rollbacks, "Transactions that borrowers left open."),
        CPOOL__SERIES("wait_seconds", wait, "Time queued, for each loan made."),
        CPOOL__SERIES("hold_seconds", hold, "Time held, estimated from a sample."),
        CPOOL__SERIES("open_seconds", open, "Time to open a connection.")};
#undef CPOOL__BY_REASON
#undef CPOOL__BY_CAUSE
#undef CPOOL__BY_STATE
#undef CPOOL__SERIES
#undef CPOOL__VALUE_AT
    for (size_t i = 0; i < sizeof all / sizeof *all; i++)
        cpool__write_series(sink, &all[i], snapshots, labels, count);
}

char *cpool_prometheus_of(const cpool_metrics *snapshots, size_t count, cpool_error *error) {
    if (count && !snapshots) {
        cpool_fail(error, CPOOL_INVALID, "snapshots is NULL");
        return NULL;
    }
    cpool__sink page = {NULL, 0, 0};
    cpool__labels *labels = calloc(count ? count : 1, sizeof *labels);
    if (labels) {
        for (size_t i = 0; i < count; i++)
            cpool__label_pool(labels, i, &snapshots[i].policy);
        cpool__write_page(&page, snapshots, labels, count);
        page = (cpool__sink){malloc(page.length + 1), page.length + 1, 0};
    }
    if (page.buffer)
        cpool__write_page(&page, snapshots, labels, count);
    else
        cpool_fail(error, CPOOL_SYSTEM, "no memory for the metrics of %zu pools", count);
    free(labels);
    return page.buffer;
}

char *cpool_prometheus(cpool *const *pools, size_t count, cpool_error *error) {
    for (size_t i = 0; i < count; i++)
        if (!pools || !pools[i]) {
            cpool_fail(error, CPOOL_INVALID, "pool %zu is NULL", i);
            return NULL;
        }
    cpool_metrics *snapshots = calloc(count ? count : 1, sizeof *snapshots);
    if (!snapshots) {
        cpool_fail(error, CPOOL_SYSTEM, "no memory for snapshots of %zu pools", count);
        return NULL;
    }
    for (size_t i = 0; i < count; i++)
        snapshots[i] = cpool_get_metrics(pools[i]);
    char *page = cpool_prometheus_of(snapshots, count, error);
    free(snapshots);
    return page;
}

#endif
#ifndef CPOOL__ADVICE_H
#define CPOOL__ADVICE_H
/* Judges a pool's size by what happened between two snapshots. docs/observability.md gives the
 * rules in words. */

/* With a mean loan this long, the cure for a queue is shorter loans. */
#define CPOOL__SLOW_LOAN_SECONDS 0.1
/* Fewer ended loans than this say too little about a pool that nobody is turned away from. */
#define CPOOL__ENOUGH_SAMPLES 8

/* What happened between two snapshots. */
typedef struct cpool__traffic {
    double seconds;
    double wait_seconds; /* a loan, leaving out the time spent opening */
    uint64_t loans, samples, leaks;
    uint64_t turned_away;     /* because every connection was busy */
    uint64_t failed;          /* because no connection worked, or the pool was paused */
    uint32_t lent_throughout; /* at most: the fewer of those lent at each end */
} cpool__traffic;

/* A snapshot of a busy pool is not exact, so a counter may seem to fall. */
static uint64_t cpool__growth(uint64_t before, uint64_t after) {
    return after > before ? after - before : 0;
}

static cpool__traffic cpool__measure_traffic(const cpool_metrics *before,
                                             const cpool_metrics *after, cpool_advice *advice) {
    static const cpool_metrics start;
    /* The counters start again in a forked child. */
    if (!before || before->uptime_ns > after->uptime_ns ||
        before->stats.created > after->stats.created)
        before = &start;
#define CPOOL__GROWTH(member) cpool__growth(before->member, after->member)
    uint64_t paused = CPOOL__GROWTH(stats.timeouts_paused);
    cpool__traffic traffic = {
        .seconds = (double)(after->uptime_ns - before->uptime_ns) / 1e9,
        .loans = CPOOL__GROWTH(stats.acquired),
        .leaks = CPOOL__GROWTH(stats.leaks),
        .turned_away = cpool__growth(paused, CPOOL__GROWTH(stats.timeouts_exhausted)) +
                       CPOOL__GROWTH(stats.overloads),
        .failed = CPOOL__GROWTH(stats.timeouts_unusable) +
                  CPOOL__GROWTH(stats.timeouts_connect_failed) + paused,
        .lent_throughout = before->stats.acquired && before->stats.active < after->stats.active
                               ? before->stats.active
                               : after->stats.active};
    for (size_t i = 0; i < CPOOL_BUCKETS; i++)
        traffic.samples += CPOOL__GROWTH(hold.buckets[i]);
    uint64_t queued_ns = cpool__growth(CPOOL__GROWTH(open.sum_ns), CPOOL__GROWTH(wait.sum_ns));
    if (traffic.loans)
        traffic.wait_seconds = (double)queued_ns / 1e9 / (double)traffic.loans;
    if (traffic.samples)
        advice->hold_seconds = (double)CPOOL__GROWTH(hold.sum_ns) / 1e9 / (double)traffic.samples;
#undef CPOOL__GROWTH
    if (traffic.seconds > 0)
        advice->rate = (double)traffic.loans / traffic.seconds;
    advice->demand = advice->rate * advice->hold_seconds;
    advice->maximum = advice->suggested = after->stats.maximum;
    return traffic;
}

/* The demand plus twice its square root: arrivals at random then seldom find the pool full. */
static uint32_t cpool__size_with_headroom(double demand) {
    uint32_t size = 2;
    while (size < CPOOL_SIZE_LIMIT &&
           (size < demand || (size - demand) * (size - demand) < 4 * demand))
        size++;
    return size;
}

static void cpool__add_figure(cpool__sink *sink, double figure, const char *then) {
    int places = figure < 1 ? 3 : figure < 100 ? 1 : 0;
    double units = figure * (places == 3 ? 1000 : places ? 10 : 1) + 0.5;
    cpool__sink_decimal(sink, units < 1e19 ? (uint64_t)units : UINT64_MAX, places);
    cpool__sink_add(sink, "%s", then);
}

/* The verdicts that no size would change, or CPOOL_ADVICE_UNKNOWN. */
static cpool_finding cpool__judge_health(const cpool_advice *advice, const cpool__traffic *traffic,
                                         const cpool_stats *now, cpool__sink *say) {
    if (now->paused) {
        cpool__sink_add(say, "The pool is paused.");
        return CPOOL_ADVICE_UNAVAILABLE;
    }
    if (traffic->failed > traffic->turned_away) {
        cpool__sink_add(say,
                        "%llu callers timed out in a pause, or on connections that were dead or "
                        "would not open. "
                        "Look at the server and the network; no size cures that.",
                        (unsigned long long)traffic->failed);
        return CPOOL_ADVICE_UNAVAILABLE;
    }
    if (traffic->leaks) {
        cpool__sink_add(say,
                        "%llu loans passed leak_detection_threshold_ms. Fix the borrowers that the "
                        "leak reports name; a larger pool would only run out later.",
                        (unsigned long long)traffic->leaks);
        return CPOOL_ADVICE_LEAKING;
    }
    /* Only loans that end are timed, so one that never does is missing from the demand. */
    if (traffic->turned_away && traffic->lent_throughout * 2 >= now->maximum &&
        advice->demand * 2 < traffic->lent_throughout) {
        cpool__sink_add(say,
                        "Yet %u stay lent and %llu callers were turned away: loans are not coming "
                        "back. Timeout messages name the holders; so does "
                        "leak_detection_threshold_ms.",
                        traffic->lent_throughout, (unsigned long long)traffic->turned_away);
        return CPOOL_ADVICE_LEAKING;
    }
    return CPOOL_ADVICE_UNKNOWN;
}

static cpool_finding cpool__judge_shortage(cpool_advice *advice, const cpool__traffic *traffic,
                                           cpool__sink *say) {
    cpool__sink_add(say, "Callers wait ");
    cpool__add_figure(say, traffic->wait_seconds * 1e3, " ms on average");
    cpool__sink_add(say, " and %llu were turned away. ", (unsigned long long)traffic->turned_away);
    if (advice->hold_seconds >= CPOOL__SLOW_LOAN_SECONDS) {
        cpool__sink_add(say, "Borrowers are slow: speed up the queries, release before other work, "
                             "or give background jobs a pool of their own.");
        return CPOOL_ADVICE_SLOW_BORROWERS;
    }
    double offered = (double)(traffic->loans + traffic->turned_away) / traffic->seconds;
    double wanted = offered * advice->hold_seconds;
    /* A burst can overflow a pool whose mean demand is low. */
    advice->suggested =
        cpool__size_with_headroom(wanted > advice->maximum ? wanted : advice->maximum);
    cpool__sink_add(say,
                    "The pool is too small: try %u if the server has cores to spare. If loans then "
                    "take longer, the server is the limit: go back and speed up the queries.",
                    advice->suggested);
    return CPOOL_ADVICE_TOO_SMALL;
}

static cpool_finding cpool__judge_size(cpool_advice *advice, const cpool__traffic *traffic,
                                       const cpool_stats *now, cpool__sink *say) {
    if (traffic->seconds <= 0 ||
        traffic->samples < (traffic->turned_away ? 1 : CPOOL__ENOUGH_SAMPLES)) {
        cpool__sink_add(say, "Too few loans have been timed to judge the size.");
        return CPOOL_ADVICE_UNKNOWN;
    }
    bool queueing = traffic->wait_seconds * 4 > advice->hold_seconds;
    if (traffic->turned_away || (queueing && advice->demand * 4 >= now->maximum * 3.0))
        return cpool__judge_shortage(advice, traffic, say);
    /* A shorter wait may be only a probe's. */
    if (queueing && traffic->wait_seconds > 0.001 && now->total >= now->maximum) {
        cpool__sink_add(say, "Bursts fill the pool and queue briefly; the size is right.");
        return CPOOL_ADVICE_RIGHT;
    }
    uint32_t enough = cpool__size_with_headroom(
        advice->demand > traffic->lent_throughout ? advice->demand : traffic->lent_throughout);
    if (enough * 2 > now->maximum) {
        cpool__sink_add(say, "The size is right.");
        return CPOOL_ADVICE_RIGHT;
    }
    advice->suggested = enough;
    cpool__sink_add(say,
                    "The pool is too large: %u would serve this traffic, unless peaks are higher "
                    "or threads hold several connections at once.",
                    enough);
    return CPOOL_ADVICE_TOO_LARGE;
}

cpool_advice cpool_advise_between(const cpool_metrics *before, const cpool_metrics *after) {
    cpool_advice advice = {.verdict = CPOOL_ADVICE_UNKNOWN};
    cpool__sink say = {advice.message, sizeof advice.message, 0};
    if (!after || !after->stats.maximum) {
        cpool__sink_add(&say, "There is no pool to judge.");
        return advice;
    }
    cpool__traffic traffic = cpool__measure_traffic(before, after, &advice);
    cpool__add_figure(&say, advice.rate, " loans a second, held ");
    cpool__add_figure(&say, advice.hold_seconds * 1e3, " ms each, keep ");
    cpool__add_figure(&say, advice.demand, " of ");
    cpool__sink_add(&say, "%u connections busy. ", advice.maximum);
    advice.verdict = cpool__judge_health(&advice, &traffic, &after->stats, &say);
    if (advice.verdict == CPOOL_ADVICE_UNKNOWN)
        advice.verdict = cpool__judge_size(&advice, &traffic, &after->stats, &say);
    return advice;
}

cpool_advice cpool_advise(cpool *pool, cpool_metrics *since) {
    cpool_metrics now = cpool_get_metrics(pool);
    cpool_advice advice = cpool_advise_between(since, &now);
    if (since)
        *since = now;
    return advice;
}

const char *cpool_finding_name(cpool_finding verdict) {
    static const char *const names[] = {"unknown",        "right",   "too_large",  "too_small",
                                        "slow_borrowers", "leaking", "unavailable"};
    return (size_t)verdict < sizeof names / sizeof *names ? names[verdict] : "unknown";
}

#endif
#endif
#endif
