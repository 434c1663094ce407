#ifndef CPOOL__QUANTITY_H
#define CPOOL__QUANTITY_H
#include "policy.h"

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
