/* Input: a duration. It is never negative, and a policy's field reads it alike. */
#include "require.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *text = as_text(data, size);
    int64_t ns = -1;
    if (!cpool_duration_parse("it", text, &ns, NULL) && ns != CPOOL_FOREVER) {
        cpool_policy policy = cpool_policy_default();
        bool refused = cpool_policy_set(&policy, "idle_timeout", text, NULL);
        REQUIRE(ns >= 0 && refused == (ns % 1000000 != 0));
        REQUIRE(refused || policy.idle_timeout_ms == ns / 1000000);
    }
    free(text);
    return 0;
}
