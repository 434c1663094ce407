#ifndef CPOOL__POLICY_TEXT_H
#define CPOOL__POLICY_TEXT_H
#include "policy_names.h"
#include "sink.h"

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
