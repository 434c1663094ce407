/* Input: a URL, and after a newline Redis's setup commands. Making an adapter only parses: nothing
 * is resolved or opened. A refusal has a reason, and frees what it took. */
#include "cpool_mariadb.h"
#include "cpool_redis.h"
#include "require.h"

static void require_settled(cpool_status status, const cpool_adapter *adapter,
                            const cpool_error *error) {
    if (status)
        REQUIRE(status == CPOOL_INVALID && *error->message);
    else
        adapter->free_ctx(adapter->ctx);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *text = as_text(data, size), *commands = text;
    cpool_redis_options redis = {.url = strsep(&commands, "\n")};
    redis.setup_commands = commands;
    cpool_mariadb_options mariadb = {.url = redis.url};
    cpool_adapter adapter = {0};
    cpool_error error = {0};
    require_settled(cpool_redis_adapter(&redis, &adapter, &error), &adapter, &error);
    require_settled(cpool_mariadb_adapter(&mariadb, &adapter, &error), &adapter, &error);
    free(text);
    return 0;
}
