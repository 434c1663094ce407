/* cpool sweep: reads the flags, shows progress while the load runs, and reports. */
#include "chart.h"
#include "load.h"
#include "sweep_report.h"

#include <signal.h>
#include <unistd.h>

#define MOST_CLIENTS 10000
#define MILLISECOND INT64_C(1000000)

typedef struct request {
    load_plan plan;
    const char *chart;
    bool json;
} request;

enum {
    QUERY = FIRST_OPTION,
    CLIENTS,
    SIZES,
    DURATION,
    WARMUP,
    THINK,
    TIMEOUT,
    NO_RESET,
    CHART,
    JSON
};

static const struct argp_option options[] = {
    {"query", QUERY, "SQL", 0, "What each request runs; for Redis, a command. Required", 1},
    {"clients", CLIENTS, "N", 0, "Threads that make requests (default 64)", 0},
    {"sizes", SIZES, "N,N,...", 0, "Pool sizes to try (default 1,2,4,... up to the clients)", 0},
    {"duration", DURATION, "TIME", 0, "Time measured at each size (default 5s)", 2},
    {"warmup", WARMUP, "TIME", 0, "Time not measured before it (default a fifth of that)", 0},
    {"think", THINK, "TIME", 0, "A client's pause between requests (default 0)", 0},
    {"timeout", TIMEOUT, "TIME", 0, "Limit on waiting for a connection (default 15s)", 0},
    {"no-reset", NO_RESET, NULL, 0, "End loans with cpool_release_unchanged", 0},
    {"chart", CHART, "FILE", 0, "Draw the chart in a .svg or .png file", 3},
    {"json", JSON, NULL, 0, JSON_HELP, 0},
    {0}};

/* Keeps the sizes in rising order, each once. */
static void add_size(struct argp_state *state, load_plan *plan, uint32_t size) {
    size_t place = 0;
    while (place < plan->size_count && plan->sizes[place] < size)
        place++;
    if (place < plan->size_count && plan->sizes[place] == size)
        return;
    if (plan->size_count == MOST_SIZES) {
        argp_error(state, "--sizes has more than %d sizes", MOST_SIZES);
        return;
    }
    memmove(plan->sizes + place + 1, plan->sizes + place,
            (plan->size_count++ - place) * sizeof size);
    plan->sizes[place] = size;
}

static void complete_request(struct argp_state *state, request *asked) {
    load_plan *plan = &asked->plan;
    cpool_error error;
    if (!plan->server.url)
        argp_error(state, "give the URL of the database to load; there is no default");
    if (!plan->query || !plan->query[strspn(plan->query, " \t\r\n")])
        argp_error(state, "--query is required");
    if (asked->chart && chart_check(asked->chart, &error))
        argp_error(state, "--chart %s: %s", asked->chart, error.message);
    if (plan->warmup_ns < 0)
        plan->warmup_ns = plan->duration_ns / 5;
    if (!plan->size_count)
        for (uint32_t size = 1; size <= plan->clients; size *= 2)
            add_size(state, plan, size);
}

static error_t read_flag(int key, char *text, struct argp_state *state) {
    request *asked = state->input;
    load_plan *plan = &asked->plan;
    switch (key) {
    case QUERY:
        plan->query = text;
        return 0;
    case CLIENTS:
        plan->clients = flag_count(state, "--clients", text, 1, MOST_CLIENTS);
        return 0;
    case SIZES:
        while (text)
            add_size(state, plan,
                     flag_count(state, "one of --sizes", strsep(&text, ","), 1, CPOOL_SIZE_LIMIT));
        return 0;
    case DURATION:
        plan->duration_ns = flag_duration_ns(state, "--duration", text, 100 * MILLISECOND);
        return 0;
    case WARMUP:
        plan->warmup_ns = flag_duration_ns(state, "--warmup", text, 0);
        return 0;
    case THINK:
        plan->think_ns = flag_duration_ns(state, "--think", text, 0);
        return 0;
    case TIMEOUT:
        plan->timeout_ms = flag_duration_ns(state, "--timeout", text, MILLISECOND) / MILLISECOND;
        return 0;
    case NO_RESET:
        plan->reset = false;
        return 0;
    case CHART:
        asked->chart = text;
        return 0;
    case JSON:
        asked->json = true;
        return 0;
    case ARGP_KEY_ARG:
        flag_target(state, text, &plan->server);
        return 0;
    case ARGP_KEY_END:
        complete_request(state, asked);
        return 0;
    default:
        return ARGP_ERR_UNKNOWN;
    }
}

/* Shows progress until the load ends, and returns 0, or until one of `stops` comes, and returns it.
 * A terminal gets one bar that moves; a log gets a line for each size. */
static int watch(load *running, const sigset_t *stops) {
    static const char bar[] = "##############################";
    const int width = sizeof bar - 1;
    bool terminal = isatty(STDERR_FILENO);
    int stop = 0;
    uint32_t shown = 0;
    for (load_progress now; stop <= 0 && !(now = load_get_progress(running)).finished;) {
        if (terminal || (now.size != shown && now.share > 0)) {
            fprintf(stderr, "[%-*.*s] %3.0f%%  size %u%s", width, (int)(now.share * width), bar,
                    now.share * 100, now.size, terminal ? "\033[K\r" : "\n");
            shown = now.size;
        }
        stop = sigtimedwait(stops, NULL, &(struct timespec){0, 100 * MILLISECOND});
    }
    if (terminal)
        fputs("\r\033[K", stderr);
    return stop > 0 ? stop : 0;
}

static int report_on(const request *asked, json_t *results, bool interrupted,
                     const cpool_error *failure) {
    const load_plan *plan = &asked->plan;
    json_t *notes = json_array();
    if (interrupted)
        add_line(notes, "Interrupted; this is what had been measured.");
    bool any = json_array_size(results);
    uint32_t knee = any ? sweep_find_knee(results, plan->clients, notes) : 0;
    json_t *report = json_pack("{ss so sI sb so so so so}", "database", plan->server.kind->name,
                               "query", text_value(plan->query), "clients",
                               (json_int_t)plan->clients, "interrupted", interrupted, "error",
                               failure->status ? text_value(failure->message) : json_null(),
                               "results", results, "knee", count_value(knee, knee), "notes", notes);
    if (asked->json)
        print_json(report);
    else
        sweep_print_tables(results);

    int status = EXIT_SUCCESS;
    cpool_error error;
    if (any && asked->chart && chart_draw(asked->chart, results, knee, &error))
        status = complain("--chart %s: %s", asked->chart, error.message);
    if (!asked->chart && !asked->json && json_array_size(results) > 1 &&
        chart_draw(NULL, results, knee, &error))
        complain("no chart: %s", error.message);
    if (!asked->json)
        print_lines("", notes);
    json_decref(report);
    return failure->status ? complain("%s", failure->message) : status;
}

int sweep_command(int argc, char **argv) {
    static const struct argp parser = {
        .options = options,
        .parser = read_flag,
        .args_doc = "URL",
        .doc = "Load-test a database through a fixed pool of each size, and name the knee. The "
               "query really runs, many times. Ctrl-C prints what has been measured.\v" URL_HELP};
    request asked = {.plan = {.clients = 64,
                              .duration_ns = 5000 * MILLISECOND,
                              .warmup_ns = -1,
                              .timeout_ms = 15000,
                              .reset = true}};
    argp_parse(&parser, argc, argv, 0, NULL, &asked);

    /* The load's threads inherit this mask, so hiredis's writes to a dead server only fail. */
    sigset_t stops, blocked;
    sigemptyset(&stops);
    sigaddset(&stops, SIGINT);
    sigaddset(&stops, SIGTERM);
    blocked = stops;
    sigaddset(&blocked, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &blocked, NULL);
    load *running = load_start(&asked.plan);
    if (!running)
        return complain("no memory or thread for the load");
    int stop = watch(running, &stops);

    cpool_error failure;
    json_t *results = load_stop(running, &failure);
    int status = report_on(&asked, results, stop, &failure);
    if (stop)
        _exit(flush_output(EXIT_SIGNAL + stop));
    return status;
}
