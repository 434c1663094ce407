#include "choices.h"
#include "scenarios.h"

#include <inttypes.h>
#include <stdlib.h>

/* The name under which each seed makes up its own scenario. */
#define RANDOM "random"

static const char usage[] =
    "Usage: explore search NAME BOUND [PART PARTS]  every schedule of up to BOUND departures\n"
    "       explore sample NAME FIRST_SEED COUNT    random schedules\n"
    "       explore replay NAME SEED|PATH           one schedule, printing each step\n"
    "NAME is a scenario, \"all\" of them, or \"" RANDOM "\" for a new one with each seed.\n"
    "A scenario with hits also runs as NAME+bias, where each is a biased loan.\n";

static struct plan plan;
static uint64_t schedules;

static __attribute__((noreturn)) void refuse(const char *why, const char *text) {
    fprintf(stderr, "explore: %s: %s\n%s", why, text, usage);
    exit(2);
}

static unsigned number(const char *text) {
    char *end;
    unsigned long long value = strtoull(text, &end, 10);
    if (end == text || *end || value > UINT32_MAX)
        refuse("not a 32-bit count", text);
    return (unsigned)value;
}

static void run_seed(const struct scenario *scenario, uint64_t seed) {
    follow_seed(seed);
    if (!scenario)
        plan_at_random(&plan);
    plan.near_wrap = random_below(2);
    run_plan(&plan);
    schedules++;
}

static void search(unsigned bound, unsigned part, unsigned parts) {
    follow_path("none");
    run_plan(&plan);
    schedules += part == 0; /* every part starts from this one */
    for (; follow_next_path(bound, part, parts); schedules++)
        run_plan(&plan);
}

/* `scenario` is NULL for RANDOM. */
static void explore(const struct scenario *scenario, const char *mode, int count, char **values) {
    if (!strcmp(mode, "search") && scenario && (count == 1 || count == 3)) {
        unsigned part = count == 3 ? number(values[1]) : 0;
        unsigned parts = count == 3 ? number(values[2]) : 1;
        if (part >= parts)
            refuse("PART must be below PARTS", values[1]);
        search(number(values[0]) + scenario->deeper, part, parts);
    } else if (!strcmp(mode, "sample") && count == 2) {
        for (uint64_t seed = number(values[0]), end = seed + number(values[1]); seed < end; seed++)
            run_seed(scenario, seed);
    } else if (!strcmp(mode, "replay") && count == 1) {
        tracing = true;
        if (scenario && follow_path(values[0])) {
            run_plan(&plan);
            schedules++;
        } else {
            run_seed(scenario, number(values[0]));
        }
    } else {
        refuse("these arguments do not fit", mode);
    }
}

static bool has_hits(const struct scenario *scenario) {
    for (int actor = 0; actor < ACTORS && scenario->scripts[actor]; actor++)
        if (strstr(scenario->scripts[actor], "prime") || strstr(scenario->scripts[actor], "sprint"))
            return true;
    return false;
}

int main(int count, char **arguments) {
    if (count < 4)
        refuse("too few arguments", arguments[0]);
    const char *mode = arguments[1], *name = arguments[2];
    report_crashes();
    if (!strcmp(name, RANDOM)) {
        scenario_name = RANDOM;
        explore(NULL, mode, count - 3, arguments + 3);
    }
    for (const struct scenario *scenario = scenarios; scenario->name; scenario++) {
        for (int bias = 0; bias <= has_hits(scenario); bias++) {
            static char variant[64];
            snprintf(variant, sizeof variant, "%s%s", scenario->name, bias ? "+bias" : "");
            if (strcmp(name, "all") != 0 && strcmp(name, variant) != 0)
                continue;
            scenario_name = variant;
            plan_scenario(&plan, scenario);
            plan.biased = bias;
            explore(scenario, mode, count - 3, arguments + 3);
        }
    }
    if (!scenario_name)
        refuse("no such scenario", name);
    printf("%" PRIu64 " schedules passed (%s %s): %" PRIu64 " preemptions, %" PRIu64
           " stalls, %" PRIu64 " stale loads, %" PRIu64 " interrupted waits, %" PRIu64
           " shortages, %" PRIu64 " freezes\n",
           schedules, mode, name, departures[PREEMPT], departures[TIMER], departures[STALE],
           departures[SPURIOUS], departures[SHORTAGE], departures[FREEZE]);
    return 0;
}
