/* cpool check: prints a policy as the pool will apply it, and holds it against a server's limits.
 * All but the settings are comments, so the text is itself a policy file. */
#include "database.h"
#include "policy_file.h"

#include <signal.h>
#include <unistd.h>

typedef struct request {
    policy_source file;
    const char *environment;
    target server;
    uint32_t instances, reserve;
    int64_t timeout_ms;
    bool json;
} request;

enum {
    POLICY = FIRST_OPTION,
    PREFIX,
    ENVIRONMENT,
    INSTANCES,
    RESERVE,
    TIMEOUT,
    JSON
};

static const struct argp_option options[] = {
    {"policy", POLICY, "FILE", 0, "A properties, INI or .env file; - is standard input", 0},
    {"prefix", PREFIX, "TEXT", 0, "The prefix or section of the pool's keys in FILE", 0},
    {"environment", ENVIRONMENT, "PREFIX", 0, "Then apply variables that start with PREFIX", 0},
    {"instances", INSTANCES, "N", 0, "Instances that each have this pool (default 1)", 0},
    {"reserve", RESERVE, "N", 0, RESERVE_HELP, 0},
    {"timeout", TIMEOUT, "TIME", 0, "How long to wait for the server (default 5s)", 0},
    {"json", JSON, NULL, 0, JSON_HELP, 0},
    {0}};

static error_t read_flag(int key, char *text, struct argp_state *state) {
    request *asked = state->input;
    switch (key) {
    case POLICY:
        if (asked->file.name)
            argp_error(state, "--policy is given twice");
        asked->file.name = text;
        return 0;
    case PREFIX:
        asked->file.prefix = text;
        return 0;
    case ENVIRONMENT:
        if (!*text)
            argp_error(state, "--environment needs a prefix, such as DB_POOL");
        asked->environment = text;
        return 0;
    case INSTANCES:
        asked->instances = flag_count(state, "--instances", text, 1, UINT32_MAX);
        return 0;
    case RESERVE:
        asked->reserve = flag_count(state, "--reserve", text, 0, UINT32_MAX);
        return 0;
    case TIMEOUT:
        asked->timeout_ms = flag_duration_ns(state, "--timeout", text, 1000000) / 1000000;
        return 0;
    case JSON:
        asked->json = true;
        return 0;
    case ARGP_KEY_ARG:
        flag_target(state, text, &asked->server);
        return 0;
    case ARGP_KEY_END:
        if (asked->file.prefix && !asked->file.name)
            argp_error(state, "--prefix needs --policy");
        return 0;
    default:
        return ARGP_ERR_UNKNOWN;
    }
}

/* A setting that the environment changes no longer comes from a line of the file. */
static cpool_status apply_environment(const request *asked, cpool_policy *policy,
                                      cpool_error *error) {
    char before[1024], after[1024], *rest;
    cpool_policy_print(policy, before, sizeof before);
    if (cpool_policy_from_environment(policy, asked->environment, error))
        return CPOOL_INVALID;
    cpool_policy_print(policy, after, sizeof after);
    char *old = before;
    for (char *line = strtok_r(after, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
        if (strcmp(line, strsep(&old, "\n")) != 0)
            json_object_deln(asked->file.lines, line, strcspn(line, " "));
    return CPOOL_OK;
}

static cpool_status load_policy(const request *asked, cpool_policy *policy, cpool_error *error) {
    if (asked->file.name) {
        settings list;
        bool failed = settings_read(asked->file.name, &list, error) ||
                      policy_from_settings(policy, &list, &asked->file, error);
        settings_free(&list);
        if (failed)
            return CPOOL_INVALID;
    }
    if (asked->environment && apply_environment(asked, policy, error))
        return CPOOL_INVALID;
    return cpool_policy_check(policy, error);
}

static void give_up(int number) {
    static const char message[] = "cpool: the server did not answer within --timeout\n";
    (void)number;
    (void)!write(STDERR_FILENO, message, sizeof message - 1);
    _exit(EXIT_FAILURE);
}

static cpool_status ask_server(const request *asked, server_limits *limits, cpool_error *error) {
    session opened;
    if (session_open(&opened, &asked->server, asked->timeout_ms, error))
        return error->status;
    cpool_status status = CPOOL_OK;
    /* The drivers' blocking queries have no limit of their own. */
    signal(SIGALRM, give_up);
    alarm((unsigned)(asked->timeout_ms + 999) / 1000);
    if (asked->server.kind->read_limits)
        status = asked->server.kind->read_limits(opened.lease.conn, limits, error);
    alarm(0);
    session_close(&opened);
    return status;
}

static uint32_t as_count(int64_t number) {
    return number < 0 ? 0 : number > UINT32_MAX ? UINT32_MAX : (uint32_t)number;
}

static void hold_against(const request *asked, uint32_t size, const char *whose, int64_t limit,
                         uint32_t reserve, json_t *problems) {
    if (limit <= 0 || cpool_size_fleet_fits(asked->instances, size, reserve, as_count(limit)))
        return;
    uint32_t share = cpool_size_fleet_share(asked->instances, reserve, as_count(limit));
    char cure[64] = "Run fewer instances";
    if (share)
        snprintf(cure, sizeof cure, "Lower maximum_pool_size to %u", share);
    add_line(problems,
             "instances x maximum_pool_size + reserve = %u x %u + %u, which does not fit %s limit "
             "of %" PRId64 ". %s, or put a pooler such as PgBouncer in between.",
             asked->instances, size, reserve, whose, limit, cure);
}

static void judge_server(const request *asked, const cpool_policy *policy,
                         const server_limits *limits, json_t *problems) {
    json_t *notes = asked->file.notes;
    if (!asked->server.kind->read_limits) {
        add_line(notes, "%s opened; it has no connection or idle limit.", asked->server.kind->name);
        return;
    }
    uint32_t size = policy->maximum_pool_size;
    uint32_t reserve =
        limits->reserved > asked->reserve ? as_count(limits->reserved) : asked->reserve;
    hold_against(asked, size, "the server's", limits->connections, reserve, problems);
    hold_against(asked, size, "this account's", limits->account_connections, 0, problems);
    uint64_t fleet = (uint64_t)asked->instances * size;
    if (!limits->connections)
        add_line(notes, "%s does not tell its connection limit.", asked->server.kind->name);
    else
        add_line(notes, "%s allows %" PRId64 " connections, and has %" PRId64 " others open now.",
                 asked->server.kind->name, limits->connections, limits->in_use);
    if (limits->connections && !json_array_size(problems))
        add_line(notes, "The fleet's %" PRIu64 " fit, with %u in reserve%s.", fleet, reserve,
                 fleet + reserve + as_count(limits->in_use) > (uint64_t)limits->connections
                     ? ", but not beside those that are open now"
                     : "");
    if (limits->idle_ms)
        add_line(notes, "It ends sessions that idle for %" PRId64 " ms.", limits->idle_ms);
    else
        add_line(notes, "It shows no limit on idle sessions; a proxy or firewall may have one.");
}

/* Settings that are valid, but seldom what was meant. */
static void judge_policy(const cpool_policy *policy, json_t *notes) {
    if (policy->max_lifetime_ms && policy->max_lifetime_ms < 10000)
        add_line(notes,
                 "max_lifetime_ms is only %" PRId64 " ms, so connections are always being "
                 "replaced. A number without a unit is milliseconds.",
                 policy->max_lifetime_ms);
    if (policy->connection_timeout_ms < 100)
        add_line(notes,
                 "connection_timeout_ms is only %" PRId64 " ms, which may not cover opening a "
                 "connection. A number without a unit is milliseconds.",
                 policy->connection_timeout_ms);
    if (policy->minimum_idle < policy->maximum_pool_size && policy->max_lifetime_ms &&
        policy->idle_timeout_ms != CPOOL_FOREVER &&
        policy->idle_timeout_ms >= policy->max_lifetime_ms)
        add_line(notes, "idle_timeout_ms has no effect: max_lifetime_ms comes first.");
}

/* Prints each setting as text, or adds it to `object` if there is one. */
static void show_policy(const cpool_policy *policy, const json_t *lines, json_t *object) {
    char text[1024], *rest;
    cpool_policy_print(policy, text, sizeof text);
    for (char *name = strtok_r(text, "\n", &rest); name; name = strtok_r(NULL, "\n", &rest)) {
        char *value = strchr(name, ' ');
        *value = 0;
        value += strlen(" = ");
        json_t *line = json_object_get(lines, name);
        if (object) {
            json_t *number = strcmp(name, "name") ? json_loads(value, JSON_DECODE_ANY, NULL) : NULL;
            json_object_set_new(object, name, number ? number : text_value(value));
        } else if (line) {
            printf("%s = %-*s # line %d\n", name, 36 - (int)strlen(name), value,
                   (int)json_integer_value(line));
        } else {
            printf("%s = %s\n", name, value);
        }
    }
}

static json_t *server_value(const database *kind, const server_limits *limits) {
    return json_pack(
        "{ss so so so so so}", "kind", kind->name, "max_connections",
        count_value(limits->connections, (uint64_t)limits->connections), "reserved",
        count_value(limits->reserved, (uint64_t)limits->reserved), "account_connections",
        count_value(limits->account_connections > 0, (uint64_t)limits->account_connections),
        "in_use", count_value(kind->read_limits, as_count(limits->in_use)), "idle_limit_ms",
        count_value(limits->idle_ms, (uint64_t)limits->idle_ms));
}

static int report_on(const request *asked, cpool_policy *policy) {
    json_t *problems = json_array(), *adjusted = json_array(), *values = json_object();
    json_t *report =
        json_pack("{sb so sO so sn sI sn sO so}", "ok", false, "policy", values, "lines",
                  asked->file.lines, "adjusted", adjusted, "server", "fleet_total",
                  (json_int_t)asked->instances * policy->maximum_pool_size, "fleet_fits", "notes",
                  asked->file.notes, "problems", problems);
    server_limits limits = {0};
    cpool_error error;
    judge_policy(policy, asked->file.notes);
    bool unreachable = asked->server.url && ask_server(asked, &limits, &error);
    if (unreachable) {
        add_line(problems, "cannot check against %s: %s", asked->server.kind->name, error.message);
    } else if (asked->server.url) {
        judge_server(asked, policy, &limits, problems);
        json_object_set_new(report, "server", server_value(asked->server.kind, &limits));
        if (limits.connections)
            json_object_set_new(report, "fleet_fits", json_boolean(!json_array_size(problems)));
    }
    char change[256];
    if (cpool_policy_adjust(policy, limits.idle_ms, change, sizeof change))
        add_line(adjusted, "%s", change);

    int status = json_array_size(problems) ? EXIT_FAILURE : EXIT_SUCCESS;
    json_object_set_new(report, "ok", json_boolean(!status));
    show_policy(policy, asked->file.lines, asked->json ? values : NULL);
    if (asked->json) {
        print_json(report);
    } else {
        print_lines("# Adjusted: ", adjusted);
        print_lines("# ", asked->file.notes);
    }
    for (size_t i = 0; i < json_array_size(problems); i++)
        complain("%s", json_string_value(json_array_get(problems, i)));
    json_decref(report);
    return status;
}

int check_command(int argc, char **argv) {
    static const struct argp parser = {
        .options = options,
        .parser = read_flag,
        .args_doc = "[URL]",
        .doc = "Print the policy as a pool will apply it, and what it adjusts. With a URL, hold "
               "it against that server's connection and idle limits.\v" URL_HELP
               "\n\nThe exit status is 1 if the policy is invalid or does not fit, or the server "
               "cannot be reached."};
    request asked = {.instances = 1, .reserve = CPOOL_DEFAULT_RESERVE, .timeout_ms = 5000};
    argp_parse(&parser, argc, argv, 0, NULL, &asked);
    asked.file.lines = json_object();
    asked.file.notes = json_array();
    cpool_policy policy = cpool_policy_default();
    cpool_error error;
    int status = load_policy(&asked, &policy, &error) ? complain("%s", error.message)
                                                      : report_on(&asked, &policy);
    json_decref(asked.file.lines);
    json_decref(asked.file.notes);
    return status;
}
