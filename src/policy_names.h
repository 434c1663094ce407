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
