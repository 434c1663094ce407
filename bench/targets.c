#include "targets.h"
#include "results.h"
#include <math.h>

#define RATE "cycles_per_second"

enum relation {
    AT_LEAST,
    ABOVE,
    AT_MOST,
    BELOW,
    NO_TARGET /* for information */
};

/* Compares (pool - minus) / against with the bound. Either of the last two may be NULL. */
struct target {
    const char *name, *figure, *pool, *against;
    enum relation relation;
    double bound;
    const char *minus;
};

#define BARE(name, hikari, mutex_relation, mutex)                                                  \
    {name, RATE, "cpool", "hikaricp", AT_LEAST, hikari, NULL},                                     \
        {name, RATE, "cpool-unchecked", "hikaricp", AT_LEAST, 11, NULL},                           \
        {name, RATE, "cpool", "mutex", mutex_relation, mutex, NULL}, {                             \
        name, RATE, "cpool", "mutex-coarse", NO_TARGET, 0, NULL                                    \
    }
#define POSTGRES(name)                                                                             \
    {name, RATE, "cpool-unchanged", "ceiling", AT_LEAST, 0.95, NULL},                              \
        {name, RATE, "cpool-unchanged", "libzdb", AT_LEAST, 2, NULL}, {                            \
        name, RATE, "cpool", "libzdb", ABOVE, 1, NULL                                              \
    }

static const struct target targets[] = {
    BARE("1/10", 8, AT_LEAST, 4),
    BARE("2/10", 8, AT_LEAST, 20),
    BARE("32/32", 8, NO_TARGET, 0),
    BARE("32/16", 6, AT_LEAST, 20),
    {"64/4-spin", RATE, "cpool", "ceiling", AT_LEAST, 0.85, NULL},
    {"64/4-spin", "fairness", "cpool", NULL, AT_LEAST, 0.5, NULL},
    {"64/8-sleep", RATE, "cpool", "ceiling", AT_LEAST, 0.92, NULL},
    {"64/8-sleep", "p999_ns", "cpool", "hikaricp", AT_MOST, 0.1, NULL},
    {"64/8-sleep", "cpu_ns_per_cycle", "cpool", "mutex", AT_MOST, 1, NULL},
    POSTGRES("postgres-1/10"),
    POSTGRES("postgres-8/8"),
    /* The ceiling's loan is one round trip, so a reset that was awaited would make this about 1. */
    {"postgres-think", "p50_ns", "cpool", "ceiling", BELOW, 0.5, "cpool-unchanged"}};

static bool holds(const struct target *target, double value) {
    switch (target->relation) {
    case AT_LEAST:
        return value >= target->bound;
    case ABOVE:
        return value > target->bound;
    case AT_MOST:
        return value <= target->bound;
    default:
        return value < target->bound;
    }
}

static void add_verdict(json_t *verdicts, const json_t *about, const struct target *target,
                        double *values, size_t count) {
    static const char *const relations[] = {"≥", ">", "≤", "<"};
    double middle = median(values, count);
    json_t *verdict = json_pack("{ss ss ss ss ss* ss* sf sf sf}", "case", text_at(about, "name"),
                                "group", text_at(about, "group"), "figure", target->figure, "pool",
                                target->pool, "minus", target->minus, "against", target->against,
                                "median", middle, "least", values[0], "most", values[count - 1]);
    if (target->relation != NO_TARGET)
        json_object_update_new(verdict,
                               json_pack("{ss sf sb}", "relation", relations[target->relation],
                                         "bound", target->bound, "holds", holds(target, middle)));
    json_array_append_new(verdicts, verdict);
}

static json_t *runs_of(const json_t *a_case, const char *pool) {
    return json_object_get(json_object_get(json_object_get(a_case, "pools"), pool), "runs");
}

/* Each round gives one ratio, from runs moments apart, so that drift in the machine cancels. */
static void judge_case(json_t *verdicts, const json_t *a_case, const struct target *target) {
    json_t *runs = runs_of(a_case, target->pool), *against = runs_of(a_case, target->against),
           *minus = runs_of(a_case, target->minus);
    if (!runs || (target->against && !against) || (target->minus && !minus))
        return;
    double *ratios = allocate(json_array_size(runs), sizeof *ratios);
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(runs); i++) {
        ratios[count] = (number_at(json_array_get(runs, i), target->figure) -
                         number_at(json_array_get(minus, i), target->figure)) /
                        (against ? number_at(json_array_get(against, i), target->figure) : 1);
        count += isfinite(ratios[count]) != 0;
    }
    if (count)
        add_verdict(verdicts, a_case, target, ratios, count);
    free(ratios);
}

static void judge_shape(json_t *verdicts, const json_t *a_case) {
    const char *figure = text_at(a_case, "judged_by");
    bool rate = !strcmp(figure, RATE);
    judge_case(verdicts, a_case,
               &(struct target){NULL, figure, "cpool", "mutex", rate ? AT_LEAST : AT_MOST,
                                rate ? 0.9 : 1.1, NULL});
    judge_case(verdicts, a_case,
               &(struct target){NULL, figure, "cpool", "mutex-coarse", NO_TARGET, 0, NULL});
}

static void judge_memory(json_t *verdicts, const json_t *row) {
    double small = number_at(row, "small_bytes_each"), large = number_at(row, "large_bytes_each");
    double limit = strcmp(text_at(row, "name"), "memory-connections") ? 1024 : 512;
    double bytes = small > large ? small : large, growth = large / small;
    add_verdict(verdicts, row,
                &(struct target){NULL, "bytes_each", "cpool", NULL, BELOW, limit, NULL}, &bytes, 1);
    /* Allocations are rounded up to a size class, by as much as a quarter. */
    add_verdict(verdicts, row, &(struct target){NULL, "growth", "cpool", NULL, AT_MOST, 1.25, NULL},
                &growth, 1);
}

void targets_judge(json_t *results) {
    json_t *verdicts = json_array(), *item;
    size_t index;
    json_array_foreach(json_object_get(results, "cases"), index, item) {
        for (size_t i = 0; i < COUNT(targets); i++)
            if (!strcmp(targets[i].name, text_at(item, "name")))
                judge_case(verdicts, item, &targets[i]);
        if (!strcmp(text_at(item, "group"), "shapes"))
            judge_shape(verdicts, item);
    }
    json_array_foreach(json_object_get(results, "memory"), index, item) {
        judge_memory(verdicts, item);
    }
    json_object_set_new(results, "targets", verdicts);
}
