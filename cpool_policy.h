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
