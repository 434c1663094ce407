#include "database.h"

#define CLOSE_TIMEOUT_MS 1000

void flag_target(struct argp_state *state, const char *url, target *chosen) {
    static const struct {
        const char *start;
        const database *kind;
    } schemes[] = {{"postgresql://", &postgres_database},
                   {"postgres://", &postgres_database},
                   {"redis", &redis_database},
                   {"unix://", &redis_database},
                   {"mariadb://", &mariadb_database},
                   {"mysql://", &mariadb_database},
                   {"sqlite:", &sqlite_database}};
    if (chosen->url)
        argp_error(state, "too many arguments: give one URL, and quote values that have spaces");
    /* Spring's files have JDBC's form of the same URLs. */
    chosen->url = url += strncmp(url, "jdbc:", 5) ? 0 : 5;
    chosen->kind = url[strcspn(url, "=:/")] == '=' ? &postgres_database : NULL;
    for (size_t i = 0; i < sizeof schemes / sizeof *schemes; i++)
        if (!strncmp(url, schemes[i].start, strlen(schemes[i].start)))
            chosen->kind = schemes[i].kind;
    if (!chosen->kind)
        argp_error(state, "unknown kind of URL. " URL_HELP);
}

/* The failure that the pool would report here also comes back from the acquire. */
static void ignore_event(void *ctx, const cpool_event *event) {
    (void)ctx, (void)event;
}

cpool_status session_open(session *opened, const target *server, int64_t timeout_ms,
                          cpool_error *error) {
    cpool_policy policy = cpool_policy_default();
    policy.maximum_pool_size = 1;
    policy.connection_timeout_ms = policy.open_timeout_ms = timeout_ms;
    policy.observer = ignore_event;
    *opened = (session){.pool = server->kind->create(server->url, &policy, error)};
    if (opened->pool && !cpool_acquire(opened->pool, &opened->lease, error))
        return CPOOL_OK;
    session_close(opened);
    return error->status;
}

void session_close(session *opened) {
    if (!opened->pool)
        return;
    cpool_evict(&opened->lease);
    cpool_destroy(opened->pool, CLOSE_TIMEOUT_MS);
    opened->pool = NULL;
}
