/* cpool size: combines the sizing arithmetic into one recommendation, and shows its working. */
#include "command.h"

#define MOST 1000000

/* What the user said. Zero means not given, except for spindles and reserve. */
typedef struct question {
    uint32_t cores, spindles, instances, pool_size, max_connections, reserve, threads, nested;
    double rps, seconds;
    bool json, spindles_given;
} question;

/* Zero means that the question does not allow it to be worked out. */
typedef struct answer {
    uint64_t ceiling, ceiling_share, demand, deadlock_minimum, recommended, fleet_total;
    uint32_t limit_share; /* here zero can also mean that nothing fits */
    bool fits;
    json_t *working, *notes;
} answer;

enum {
    CORES = FIRST_OPTION,
    SPINDLES,
    RPS,
    LATENCY,
    INSTANCES,
    POOL_SIZE,
    MAX_CONNECTIONS,
    RESERVE,
    THREADS,
    NESTED,
    JSON
};

static const struct argp_option options[] = {
    {NULL, 0, NULL, 0, "The database server, shared by all instances:", 1},
    {"cores", CORES, "N", 0, "Physical cores, not hyperthreads", 0},
    {"spindles", SPINDLES, "N", 0, "Disks that queries wait for (default 0)", 0},
    {"max-connections", MAX_CONNECTIONS, "N", 0, "Its limit on connections", 0},
    {"reserve", RESERVE, "N", 0, RESERVE_HELP, 0},
    {NULL, 0, NULL, 0, "Each instance of the application:", 2},
    {"rps", RPS, "RATE", 0, "Requests a second, at the peak", 0},
    {"latency", LATENCY, "TIME", 0, "How long a request holds a connection, such as 50ms", 0},
    {"instances", INSTANCES, "N", 0, "How many there are (default 1)", 0},
    {"pool-size", POOL_SIZE, "N", 0, "A size to be judged", 0},
    {"threads", THREADS, "N", 0, "Threads that use the pool", 0},
    {"nested", NESTED, "N", 0, "Connections that one thread holds at once (default 1)", 0},
    {NULL, 0, NULL, 0, "Output:", 3},
    {"json", JSON, NULL, 0, JSON_HELP, 0},
    {0}};

/* The first flag that is of no use without another, as a sentence. */
static const char *half_given(const question *asked) {
    if (asked->rps > 0 && !(asked->seconds > 0))
        return "--rps needs --latency";
    if (asked->seconds > 0 && !(asked->rps > 0))
        return "--latency needs --rps";
    if (asked->spindles_given && !asked->cores)
        return "--spindles needs --cores";
    return asked->nested && !asked->threads ? "--nested needs --threads" : NULL;
}

static double flag_rate(struct argp_state *state, const char *text) {
    char *end;
    double rate = strtod(text, &end);
    if (*end || !(rate > 0 && rate <= 1e9))
        argp_error(state, "--rps is \"%s\"; it must be a number above 0, up to 1e9", text);
    return rate;
}

static error_t read_flag(int key, char *text, struct argp_state *state) {
    question *asked = state->input;
    switch (key) {
    case CORES:
        asked->cores = flag_count(state, "--cores", text, 1, MOST);
        return 0;
    case SPINDLES:
        asked->spindles = flag_count(state, "--spindles", text, 0, MOST);
        asked->spindles_given = true;
        return 0;
    case RPS:
        asked->rps = flag_rate(state, text);
        return 0;
    case LATENCY:
        asked->seconds = (double)flag_duration_ns(state, "--latency", text, 1000) / 1e9;
        return 0;
    case INSTANCES:
        asked->instances = flag_count(state, "--instances", text, 1, MOST);
        return 0;
    case POOL_SIZE:
        asked->pool_size = flag_count(state, "--pool-size", text, 1, CPOOL_SIZE_LIMIT);
        return 0;
    case MAX_CONNECTIONS:
        asked->max_connections = flag_count(state, "--max-connections", text, 1, UINT32_MAX);
        return 0;
    case RESERVE:
        asked->reserve = flag_count(state, "--reserve", text, 0, MOST);
        return 0;
    case THREADS:
        asked->threads = flag_count(state, "--threads", text, 1, MOST);
        return 0;
    case NESTED:
        asked->nested = flag_count(state, "--nested", text, 1, CPOOL_SIZE_LIMIT);
        return 0;
    case JSON:
        asked->json = true;
        return 0;
    case ARGP_KEY_END:
        if (!asked->cores && !(asked->rps > 0 && asked->seconds > 0) && !asked->threads &&
            !asked->pool_size && !asked->max_connections)
            argp_error(state, "%s",
                       half_given(asked) ? half_given(asked)
                                         : "give --cores, --rps with --latency, --max-connections, "
                                           "--pool-size, or --threads with --nested");
        return 0;
    default:
        return ARGP_ERR_UNKNOWN;
    }
}

static void work_out_bounds(const question *asked, answer *found) {
    if (asked->cores) {
        found->ceiling = cpool_size_hardware_ceiling(asked->cores, asked->spindles);
        found->ceiling_share =
            found->ceiling > asked->instances ? found->ceiling / asked->instances : 1;
        add_line(found->working, "Hardware ceiling   cores x 2 + spindles = %u x 2 + %u = %" PRIu64,
                 asked->cores, asked->spindles, found->ceiling);
        if (asked->instances > 1)
            add_line(found->working, "                   shared by %u instances: %" PRIu64 " each",
                     asked->instances, found->ceiling_share);
    }
    found->demand = cpool_size_demand(asked->rps, asked->seconds);
    if (found->demand)
        add_line(found->working,
                 "Demand             requests a second x seconds held = %.10g x %.10g = %.10g, so "
                 "%" PRIu64,
                 asked->rps, asked->seconds, asked->rps * asked->seconds, found->demand);
    if (asked->threads) {
        uint32_t held = asked->nested ? asked->nested : 1;
        found->deadlock_minimum = cpool_size_deadlock_minimum(asked->threads, held);
        add_line(found->working,
                 "Deadlock minimum   threads x (held - 1) + 1 = %u x (%u - 1) + 1 = %" PRIu64,
                 asked->threads, held, found->deadlock_minimum);
    }
    if (asked->max_connections) {
        found->limit_share =
            cpool_size_fleet_share(asked->instances, asked->reserve, asked->max_connections);
        add_line(found->working,
                 "Server's limit     (limit - reserve) / instances = (%u - %u) / %u, so at most %u",
                 asked->max_connections, asked->reserve, asked->instances, found->limit_share);
    }
}

static uint64_t at_most(uint64_t size, uint64_t bound) {
    return size < bound ? size : bound;
}

/* A pool that is too small is slow, but one below the deadlock minimum stops: that bound wins. */
static uint64_t recommend(const question *asked, const answer *found) {
    uint64_t size = found->demand    ? found->demand
                    : found->ceiling ? found->ceiling_share
                                     : asked->pool_size;
    if (!size && asked->nested <= 1)
        return 0;
    if (found->ceiling)
        size = at_most(size, found->ceiling_share);
    if (asked->max_connections)
        size = at_most(size, found->limit_share ? found->limit_share : 1);
    return at_most(size > found->deadlock_minimum ? size : found->deadlock_minimum,
                   CPOOL_SIZE_LIMIT);
}

static void work_out_fleet(const question *asked, answer *found) {
    uint32_t size = asked->pool_size ? asked->pool_size : (uint32_t)found->recommended;
    found->fleet_total = (uint64_t)asked->instances * size;
    found->fits =
        cpool_size_fleet_fits(asked->instances, size, asked->reserve, asked->max_connections);
    if (!size || (!asked->max_connections && !asked->pool_size && asked->instances == 1))
        return;
    char verdict[96] = "";
    if (asked->max_connections)
        snprintf(verdict, sizeof verdict, ", which %s %u with %u in reserve",
                 found->fits ? "fits" : "does not fit", asked->max_connections, asked->reserve);
    add_line(found->working, "Fleet              instances x size = %u x %u = %" PRIu64 "%s",
             asked->instances, size, found->fleet_total, verdict);
}

static void name_cures(const question *asked, const answer *found) {
    json_t *notes = found->notes;
    double fleet_demand = asked->rps * asked->seconds * asked->instances;
    if (found->ceiling &&
        cpool_size_demand(asked->rps * asked->instances, asked->seconds) > found->ceiling)
        add_line(notes,
                 "The traffic needs %.10g connections in all, but the server keeps only %" PRIu64
                 " busy; more would queue inside it. The cure is faster queries: hold a connection "
                 "for at most %.3g ms.",
                 fleet_demand, found->ceiling,
                 (double)found->ceiling / (asked->rps * asked->instances) * 1e3);
    else if (found->demand && fleet_demand > 0.8 * (double)found->recommended * asked->instances &&
             found->recommended == found->demand)
        add_line(notes, "The demand is a mean, and fills this pool: bursts will queue. Confirm "
                        "the size with cpool sweep.");
    if (found->demand > found->recommended || asked->seconds >= 1)
        add_line(notes, "If reports or background jobs hold connections for long, give them a "
                        "small separate pool, so that requests never queue behind them.");
    uint64_t needed = found->ceiling ? at_most(found->demand, found->ceiling_share) : found->demand;
    if ((found->ceiling && asked->instances > found->ceiling) ||
        (asked->max_connections && ((found->fleet_total && !found->fits) ||
                                    needed > found->limit_share || !found->limit_share)))
        add_line(notes,
                 "%s PgBouncer in transaction mode in front of the server, so that many client "
                 "connections share a few of the server's.",
                 asked->pool_size > found->recommended && needed <= found->limit_share &&
                         found->recommended <= found->limit_share
                     ? "The fleet is too large for the server. Shrink the pools, or put"
                     : "The instances need more connections than the server can give. Put");
    if ((found->ceiling && found->deadlock_minimum > found->ceiling_share) ||
        found->deadlock_minimum > CPOOL_SIZE_LIMIT ||
        (asked->max_connections && asked->nested > 1 &&
         found->deadlock_minimum > found->limit_share))
        add_line(notes,
                 "Nested acquires need %" PRIu64 " connections, more than this instance's share. "
                 "Pass one connection down instead, or use fewer threads.",
                 found->deadlock_minimum);
}

static void judge_given_values(const question *asked, const answer *found) {
    json_t *notes = found->notes;
    if (asked->pool_size && asked->pool_size < found->deadlock_minimum)
        add_line(notes, "A pool of %u can deadlock: nested acquires need %" PRIu64 ".",
                 asked->pool_size, found->deadlock_minimum);
    else if (asked->pool_size && asked->pool_size < at_most(found->demand, found->recommended))
        add_line(notes, "A pool of %u is below the demand: callers will time out.",
                 asked->pool_size);
    else if (found->ceiling && asked->pool_size > found->ceiling_share &&
             asked->pool_size > found->recommended)
        add_line(notes,
                 "A pool of %u is above its share of the hardware ceiling: under load, the "
                 "surplus slows every query.",
                 asked->pool_size);
    if (found->demand > CPOOL_SIZE_LIMIT)
        add_line(notes, "No pool is larger than %d.", CPOOL_SIZE_LIMIT);
    if (half_given(asked))
        add_line(notes, "%s, and was left out.", half_given(asked));
    if (!found->ceiling && !found->demand)
        add_line(notes, "Give --cores, or --rps with --latency, for a size that suits the load.");
    else if (!found->ceiling)
        add_line(notes, "Give --cores to learn whether the server can keep that many busy.");
}

int size_command(int argc, char **argv) {
    static const struct argp parser = {
        .options = options,
        .parser = read_flag,
        .doc = "Recommend a fixed pool size: the demand, but not above this instance's share of "
               "the server. Any useful subset of the options works.\v"
               "Example: cpool size --cores 4 --spindles 1 --rps 200 --latency 50ms"};
    question asked = {.instances = 1, .reserve = CPOOL_DEFAULT_RESERVE};
    argp_parse(&parser, argc, argv, 0, NULL, &asked);

    answer found = {.working = json_array(), .notes = json_array()};
    work_out_bounds(&asked, &found);
    found.recommended = recommend(&asked, &found);
    work_out_fleet(&asked, &found);
    name_cures(&asked, &found);
    judge_given_values(&asked, &found);

    json_t *report = json_pack("{so so so so so so so so so so}", "hardware_ceiling",
                               count_value(found.ceiling, found.ceiling), "ceiling_share",
                               count_value(found.ceiling, found.ceiling_share), "demand",
                               count_value(found.demand, found.demand), "deadlock_minimum",
                               count_value(asked.threads, found.deadlock_minimum), "limit_share",
                               count_value(asked.max_connections, found.limit_share), "fleet_total",
                               count_value(found.fleet_total, found.fleet_total), "fleet_fits",
                               asked.max_connections && found.fleet_total ? json_boolean(found.fits)
                                                                          : json_null(),
                               "recommended", count_value(found.recommended, found.recommended),
                               "working", found.working, "notes", found.notes);
    if (asked.json) {
        print_json(report);
    } else {
        print_lines("", found.working);
        if (found.recommended)
            printf("\nRecommended: a fixed pool of %" PRIu64 "%s (maximum_pool_size = minimum_idle"
                   " = %" PRIu64 ")\n",
                   found.recommended, asked.instances > 1 ? " in each instance" : "",
                   found.recommended);
        print_lines("- ", found.notes);
    }
    json_decref(report);
    return EXIT_SUCCESS;
}
