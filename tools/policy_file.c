/* A key is a prefix and then a setting's name. The library's own spellings have the empty prefix.
 * One prefix is chosen for the whole file, so that server.tomcat.connection-timeout, or a second
 * data source, never leaks into the policy. */
#include "policy_file.h"

#include "command.h"

#include <ctype.h>

#define SEPARATORS "._- "
/* A key this few edits from a setting's name is a misspelling of it. */
#define SLIP 2
#define MOST_NOTES 20
#define PREFIX_SIZE 256

/* Every numeric setting has one of these words. A skipped key that has one is worth a note. */
static bool mentions_pooling(const char *key) {
    static const char *const words[] = {"pool", "hikari", "idle",  "time",  "life",   "max",
                                        "min",  "leak",   "alive", "house", "connect"};
    for (size_t i = 0; i < sizeof words / sizeof *words; i++)
        if (strcasestr(key, words[i]))
            return true;
    return false;
}

/* What follows `prefix` in `key`, whatever their case and separators, or NULL. */
static const char *after_prefix(const char *key, const char *prefix) {
    const char *start = key;
    for (; *prefix; prefix++) {
        if (strchr(SEPARATORS, *prefix))
            continue;
        key += strspn(key, SEPARATORS);
        if (tolower((unsigned char)*key++) != tolower((unsigned char)*prefix))
            return NULL;
    }
    return key == start || (*key && strchr(SEPARATORS, *key)) ? key + strspn(key, SEPARATORS)
                                                              : NULL;
}

/* Whether `key` is surely a pool's, and if so under which prefix. Names and timeouts are not, by
 * themselves: many things have those. */
static bool pool_prefix_of(const char *key, char prefix[PREFIX_SIZE]) {
    if (!mentions_pooling(key))
        return false;
    const char *name = key, *found = cpool_policy_find(key);
    /* No setting's name has more than five words. */
    const char *word = key + strlen(key);
    for (int words = 0; !found && words < 5 && word > key; words++) {
        do
            word--;
        while (word > key && !strchr(SEPARATORS, word[-1]));
        found = cpool_policy_find(name = word);
    }
    if (!found || !strcmp(found, "name"))
        return false;
    snprintf(prefix, PREFIX_SIZE, "%.*s", name > key ? (int)(name - key) - 1 : 0, key);
    const char *stem = *prefix ? prefix : key;
    return !strstr(found, "timeout") || strcasestr(stem, "pool") || strcasestr(stem, "hikari");
}

static bool same_prefix(const char *one, const char *other) {
    char key[PREFIX_SIZE + 2];
    snprintf(key, sizeof key, "%s.x", one);
    const char *rest = after_prefix(key, other);
    return rest && !strcmp(rest, "x");
}

static cpool_status choose_prefix(const settings *list, const char *file, char chosen[PREFIX_SIZE],
                                  cpool_error *error) {
    char prefix[PREFIX_SIZE], rival[PREFIX_SIZE] = "";
    bool has_pool_section = false;
    *chosen = 0;
    for (size_t i = 0; i < list->count; i++) {
        has_pool_section |= !strncasecmp(list->items[i].key, "pool.", strlen("pool."));
        if (!pool_prefix_of(list->items[i].key, prefix))
            continue;
        if (!*prefix) {
            *chosen = 0;
            return CPOOL_OK;
        }
        if (!*chosen)
            memcpy(chosen, prefix, PREFIX_SIZE);
        else if (!same_prefix(prefix, chosen))
            memcpy(rival, prefix, PREFIX_SIZE);
    }
    /* Its only keys may be misspelt. */
    if (!*chosen && has_pool_section)
        snprintf(chosen, PREFIX_SIZE, "pool");
    if (*rival)
        return cpool_fail(error, CPOOL_INVALID,
                          "%s has pool settings under both \"%.99s\" and \"%.99s\"; choose with "
                          "--prefix",
                          file, chosen, rival);
    return CPOOL_OK;
}

/* Resolves a value that is ${NAME}, ${NAME:default} or ${NAME:-default}, as Spring and shells do:
 * from the environment, then from the file. Edits `value`. NULL if nothing defines NAME. */
static const char *resolve(char *value, const json_t *defined) {
    size_t length = strlen(value);
    if (strncmp(value, "${", 2) != 0 || value[length - 1] != '}')
        return value;
    value[length - 1] = 0;
    char *name = value + 2, *fallback = strchr(name, ':');
    if (fallback) {
        *fallback++ = 0;
        fallback += *fallback == '-';
    }
    const char *found = getenv(name);
    if (!found || !*found)
        found = json_string_value(json_object_get(defined, name));
    return found && *found ? found : fallback;
}

__attribute__((format(printf, 3, 4))) static void
note(const policy_source *source, const setting *item, const char *format, ...) {
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (json_array_size(source->notes) < MOST_NOTES)
        add_line(source->notes, "Line %d: %s.", item->line, text);
    else if (json_array_size(source->notes) == MOST_NOTES)
        add_line(source->notes, "Further notes, from line %d on, are left out.", item->line);
}

static cpool_status apply(cpool_policy *policy, const char *name, const setting *item,
                          const json_t *defined, const policy_source *source, cpool_error *error) {
    char copy[256];
    snprintf(copy, sizeof copy, "%s", item->value);
    if (item->cut || strlen(item->value) >= sizeof copy)
        return cpool_fail(error, CPOOL_INVALID, "the line is too long");
    const char *known = cpool_policy_find(name);
    const char *value = known ? resolve(copy, defined) : "";
    if (!value)
        return cpool_fail(error, CPOOL_INVALID, "%s is %s, which is not defined", known,
                          item->value);
    if (cpool_policy_set(policy, name, value, error))
        return CPOOL_INVALID;
    if (value != copy)
        note(source, item, "%s is %s here", item->value, value);
    json_t *earlier = json_object_get(source->lines, known);
    if (earlier)
        note(source, item, "%s overrides line %d", known, (int)json_integer_value(earlier));
    json_object_set_new(source->lines, known, json_integer(item->line));
    return CPOOL_OK;
}

/* Whether `name`, the part of `key` after the prefix, is a setting or was meant as one. */
static bool is_meant(const char *key, const char *name) {
    if (after_prefix(key, "cpool") || cpool_policy_find(name))
        return true;
    /* Too many short words are two edits from "name" or "pool_name". */
    size_t distance;
    return strlen(name) >= strlen("minidle") &&
           strcmp(cpool_policy_nearest(name, &distance), "name") != 0 && distance <= SLIP;
}

static cpool_status apply_all(cpool_policy *policy, const settings *list, const char *prefix,
                              const json_t *defined, const policy_source *source,
                              cpool_error *error) {
    size_t unrelated = 0;
    for (size_t i = 0; i < list->count; i++) {
        const setting *item = &list->items[i];
        const char *name = after_prefix(item->key, prefix);
        cpool_error cause;
        if (name && is_meant(item->key, name)) {
            if (apply(policy, name, item, defined, source, &cause))
                return cpool_fail(error, CPOOL_INVALID, "%s:%d: %s", source->name, item->line,
                                  cause.message);
        } else if (mentions_pooling(item->key)) {
            note(source, item, "skipped %s, which is not a setting of this pool", item->key);
        } else {
            unrelated++;
        }
    }
    /* These go unnamed: a stray line of a private key would pass for one. */
    if (unrelated)
        add_line(source->notes, "Skipped %zu unrelated key%s.", unrelated,
                 unrelated > 1 ? "s" : "");
    if (!json_object_size(source->lines))
        add_line(source->notes, "%s sets nothing. If its keys have a prefix, give --prefix.",
                 source->name);
    return CPOOL_OK;
}

cpool_status policy_from_settings(cpool_policy *policy, const settings *list,
                                  const policy_source *source, cpool_error *error) {
    char found[PREFIX_SIZE];
    if (!source->prefix && choose_prefix(list, source->name, found, error))
        return CPOOL_INVALID;
    json_t *defined = json_object();
    for (size_t i = 0; i < list->count; i++)
        if (!strstr(list->items[i].value, "${"))
            json_object_set_new(defined, list->items[i].key, json_string(list->items[i].value));
    cpool_status status =
        apply_all(policy, list, source->prefix ? source->prefix : found, defined, source, error);
    json_decref(defined);
    return status;
}
