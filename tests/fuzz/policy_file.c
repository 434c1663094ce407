/* Input: a policy file, whose length picks its type. A refusal names the file, and lines are in
 * order. */
#include "require.h"
#include "tools/policy_file.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const char *name = size % 2 ? "input.properties" : "input.ini";
    policy_source source = {.name = name, .lines = json_object(), .notes = json_array()};
    cpool_policy policy = cpool_policy_default();
    cpool_error error;
    settings list;
    if (settings_parse(name, (const char *)data, size, &list, &error) ||
        policy_from_settings(&policy, &list, &source, &error))
        REQUIRE(strstr(error.message, name));
    for (size_t i = 0; i < list.count; i++)
        REQUIRE(list.items[i].line > (i ? list.items[i - 1].line : 0));
    settings_free(&list);
    json_decref(source.lines);
    json_decref(source.notes);
    return 0;
}
