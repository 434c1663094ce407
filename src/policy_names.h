#ifndef CPOOL__POLICY_NAMES_H
#define CPOOL__POLICY_NAMES_H
#include "quantity.h"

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
    for (size_t j = 0; j < sizeof to->text; j++)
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

/* Edits from `key` to `spelling`, where "max" for "maximum" or "min" for "minimum" counts as 2. */
static inline size_t cpool__key_distance(cpool__key key, const char *spelling) {
    size_t length = strlen(spelling), key_length = strlen(key.text);
    bool in_ms = length > 3 && !strcmp(spelling + length - 3, "_ms");
    bool says_ms = key_length > 2 && !strcmp(key.text + key_length - 2, "ms");
    cpool__key known = cpool__key_of(spelling, in_ms && !says_ms ? length - 3 : length);
    size_t plain = cpool__key_edits(&key, &known);
    cpool__key_cut(&key, "maximum", 3);
    cpool__key_cut(&key, "minimum", 3);
    cpool__key_cut(&known, "maximum", 3);
    cpool__key_cut(&known, "minimum", 3);
    size_t shortened = cpool__key_edits(&key, &known) + 2;
    return plain < shortened ? plain : shortened;
}

static inline const char *cpool__key_nearest(cpool__key key, size_t *distance) {
    static const char *const others[][2] = {{"name", "name"},
                                            {"pool_name", "name"},
                                            {"housekeeping_period_ms", "housekeeping_interval_ms"}};
    const char *nearest = "";
    *distance = SIZE_MAX;
    const cpool_field *field = cpool_policy_fields();
    for (size_t other = 0; other < sizeof others / sizeof *others;) {
        size_t edits = cpool__key_distance(key, field->name ? field->name : others[other][0]);
        const char *setting = field->name ? field++->name : others[other++][1];
        if (edits < *distance) {
            *distance = edits;
            nearest = setting;
        }
    }
    return nearest;
}

/* The setting whose name is nearest to `name`: a field's own name, or "name". `*distance` gets the
 * number of edits between them, which is 0 if `name` is a spelling of that setting. */
static inline const char *cpool_policy_nearest(const char *name, size_t *distance) {
    return cpool__key_nearest(cpool__key_of(name, strlen(name)), distance);
}

#endif
