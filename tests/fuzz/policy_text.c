/* Input: NAME=value. A refusal changes nothing, what is accepted is in range and reads back from
 * its printed form, and the environment gives the same result. */
#include "require.h"

static bool alike(const cpool_policy *one, const cpool_policy *other) {
    char texts[2][1024];
    REQUIRE(cpool_policy_print(one, texts[0], sizeof texts[0]) < sizeof texts[0]);
    cpool_policy_print(other, texts[1], sizeof texts[1]);
    return !strcmp(texts[0], texts[1]);
}

static void require_round_trip(const cpool_policy *policy) {
    cpool_policy copy = cpool_policy_default();
    char text[1024], *rest;
    cpool_policy_print(policy, text, sizeof text);
    for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
        char *name = strsep(&line, "=");
        REQUIRE(!cpool_policy_set(&copy, name, line, NULL));
    }
    REQUIRE(alike(policy, &copy));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *name = as_text(data, size), *variable;
    const cpool_policy defaults = cpool_policy_default();
    cpool_policy set = defaults, loaded = defaults;
    cpool_error error = {0};

    REQUIRE(asprintf(&variable, "P_%s", name) > 0);
    char **original = environ, *only[] = {variable, NULL};
    environ = only;
    cpool_policy_from_environment(&loaded, "P", &error);
    environ = original;

    char *value = name;
    strsep(&value, "=");
    if (value && cpool_policy_set(&set, name, value, &error))
        REQUIRE(*error.message && alike(&set, &defaults));
    REQUIRE(alike(&set, &loaded));
    if (!alike(&set, &defaults))
        require_round_trip(&set);
    set.maximum_pool_size = set.minimum_idle > 10 ? CPOOL_SIZE_LIMIT : set.maximum_pool_size;
    REQUIRE(!cpool_policy_check(&set, NULL));
    free(variable);
    free(name);
    return 0;
}
