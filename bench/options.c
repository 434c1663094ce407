#include "options.h"
#include "pools/pools.h"
#include <fnmatch.h>
#include <limits.h>
#include <popt.h>

#define UNSET INT_MIN

static const struct contender hikaricp = {"hikaricp", .program = "java-peer", .warm_runs = 8},
                              puddle = {"puddle", .program = "go-peer", .warm_runs = 1},
                              go_sql = {"go-sql", .program = "go-peer", .warm_runs = 1};

static const struct contender *const contenders[MOST_CONTENDERS] = {
    &default_cpool, &unchecked_cpool, &unchanged_cpool, &no_pool,  &mutex_pool, &coarse_mutex_pool,
    &shared_ring,   &apr_reslist,     &libzdb,          &hikaricp, &puddle,     &go_sql};

static bool is_listed(const char *list, const char *name) {
    for (size_t length; *list; list += length + (list[length] == ',')) {
        length = strcspn(list, ",");
        if (length == strlen(name) && !strncmp(list, name, length))
            return true;
    }
    return false;
}

static bool can_run(const struct contender *contender, const struct workload *workload) {
    if (workload->postgres)
        return contender->postgres;
    return contender->shapes || strcmp(workload->group, "shapes") != 0;
}

size_t options_contenders(const struct options *options, const struct workload *workload,
                          const struct contender *chosen[MOST_CONTENDERS]) {
    size_t count = 0;
    for (size_t i = 0; i < MOST_CONTENDERS; i++) {
        const struct contender *contender = contenders[i];
        bool wanted = options->pools ? is_listed(options->pools, contender->name)
                                     : is_listed(workload->contenders, contender->name) &&
                                           (!contender->program || options->peers);
        if (wanted && contender->program && options->pin)
            errx(2, "--pin cannot pin the threads of %s", contender->name);
        if (wanted && can_run(contender, workload))
            chosen[count++] = contender;
    }
    return count;
}

static void check_pools(const char *list) {
    char *copy = strdup(list), *rest = copy;
    for (const char *name; (name = strsep(&rest, ","));) {
        size_t i = 0;
        while (i < MOST_CONTENDERS && strcmp(contenders[i]->name, name) != 0)
            i++;
        if (i < MOST_CONTENDERS)
            continue;
        warnx("no pool is called '%s'; there are:", name);
        for (i = 0; i < MOST_CONTENDERS; i++)
            fprintf(stderr, "  %s\n", contenders[i]->name);
        exit(2);
    }
    free(copy);
}

static void check_range(const char *option, int value, int least, int most) {
    if (value < least || value > most)
        errx(2, "--%s is %d; it must be from %d to %d", option, value, least, most);
}

/* The options that alter a workload. */
static struct change {
    const char *option, *help;
    size_t offset;
    int least, most, value;
} changes[] = {
#define CHANGE(option, field, least, most, help)                                                   \
    { option, help, offsetof(struct workload, field), least, most, UNSET }
    CHANGE("threads", threads, 1, 10000, "threads that borrow"),
    CHANGE("size", size, 1, CPOOL_SIZE_LIMIT, "connections in the pool"),
    CHANGE("hold-spin", hold.spin_us, 0, 1000000, "microseconds of computing in each loan"),
    CHANGE("hold-sleep", hold.sleep_us, 0, 1000000, "microseconds of sleep in each loan"),
    CHANGE("think-spin", think.spin_us, 0, 1000000, "microseconds of computing between loans"),
    CHANGE("think-sleep", think.sleep_us, 0, 1000000, "microseconds of sleep between loans")};

static bool any_change(void) {
    for (size_t i = 0; i < COUNT(changes); i++)
        if (changes[i].value != UNSET)
            return true;
    return false;
}

static struct workload changed(const struct workload *original) {
    struct workload workload = workload_complete(original);
    for (struct change *change = changes; change < changes + COUNT(changes); change++) {
        if (change->value == UNSET)
            continue;
        check_range(change->option, change->value, change->least, change->most);
        memcpy((char *)&workload + change->offset, &change->value, sizeof(int));
        /* Targets go by name, and no longer apply. */
        workload.name = "custom";
    }
    if (workload.pattern == HAND_OFF && workload.threads % 2)
        errx(2, "%s needs an even number of threads", original->name);
    int safe_size = workload.threads * (workload.held - 1) + 1;
    if (workload.size < safe_size)
        errx(2, "%s could deadlock with fewer than %d connections", original->name, safe_size);
    return workload;
}

static bool matches(const char *pattern, const struct workload *workload) {
    char family[128];
    snprintf(family, sizeof family, "%s-*", pattern);
    return !strcmp(pattern, workload->group) || !fnmatch(pattern, workload->name, 0) ||
           !fnmatch(family, workload->name, 0);
}

static void select_cases(struct options *options, const char **patterns) {
    size_t total = 0, count = 0;
    while (workloads[total].name)
        total++;
    bool *selected = allocate(total, sizeof *selected);
    for (const char **pattern = patterns; *pattern; pattern++) {
        bool found = !strcmp(*pattern, "memory") || !strcmp(*pattern, "*");
        options->memory |= found;
        for (size_t i = 0; i < total; i++)
            if (matches(*pattern, &workloads[i]))
                found = selected[i] = true;
        if (!found)
            errx(2, "no case matches '%s'; --list names them", *pattern);
    }
    options->cases = allocate(total + 1, sizeof *options->cases);
    for (size_t i = 0; i < total; i++)
        if (selected[i])
            options->cases[count++] = changed(&workloads[i]);
    free(selected);
}

struct options options_parse(int argc, const char **argv) {
    struct options options = {
        .duration_ms = UNSET, .repeats = 5, .url = getenv("CPOOL_POSTGRES_URL")};
    struct poptOption workload_table[COUNT(changes) + 1] = {POPT_TABLEEND};
    for (size_t i = 0; i < COUNT(changes); i++)
        workload_table[i] = (struct poptOption){
            changes[i].option, 0, POPT_ARG_INT, &changes[i].value, 0, changes[i].help, "N"};
    struct poptOption table[] = {
        {"list", 'l', POPT_ARG_NONE, &options.list, 0, "name the cases and stop", NULL},
        {"pools", 'p', POPT_ARG_STRING, &options.pools, 0, "run these pools only", "NAME,..."},
        {"peers", 0, POPT_ARG_NONE, &options.peers, 0, "add the Java and Go pools", NULL},
        {"duration", 'd', POPT_ARG_INT, &options.duration_ms, 0,
         "of counting in a run (default: 50, or 150 with --peers)", "MS"},
        {"repeats", 'r', POPT_ARG_INT, &options.repeats, 0,
         "runs of each pool in each case (default: 5)", "N"},
        {"pin", 0, POPT_ARG_NONE, &options.pin, 0, "pin each thread to a CPU, in turn", NULL},
        {"url", 0, POPT_ARG_STRING, &options.url, 0, "PostgreSQL (default: $CPOOL_POSTGRES_URL)",
         "URL"},
        {"json", 0, POPT_ARG_STRING, &options.json, 0, "also write the results there", "FILE"},
        {"from", 0, POPT_ARG_STRING, &options.from, 0, "report saved results; run nothing", "FILE"},
        {"section", 0, POPT_ARG_STRING, &options.section, 0, "print one part of the report",
         "NAME"},
        {NULL, 0, POPT_ARG_INCLUDE_TABLE, workload_table, 0,
         "Change the chosen cases, or 1/10 if none is chosen:", NULL},
        POPT_AUTOHELP POPT_TABLEEND};
    poptContext context = poptGetContext(NULL, argc, argv, table, 0);
    poptSetOtherOptionHelp(context, "[OPTION...] [CASE | GROUP | PATTERN]...");
    int failure = poptGetNextOpt(context);
    if (failure < -1)
        errx(2, "%s: %s", poptBadOption(context, 0), poptStrerror(failure));
    /* In a short run, new threads and the garbage collector weigh too much on the peers. */
    if (options.duration_ms == UNSET)
        options.duration_ms = options.peers ? 150 : 50;
    check_range("duration", options.duration_ms, 1, 600000);
    check_range("repeats", options.repeats, 1, 1000);
    if (options.pools)
        check_pools(options.pools);
    const char **patterns = poptGetArgs(context), *usual[] = {any_change() ? "1/10" : "*", NULL};
    select_cases(&options, patterns ? patterns : usual);
    poptFreeContext(context);
    return options;
}
