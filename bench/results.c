#include "results.h"
#include <sched.h>
#include <sys/utsname.h>

#ifdef __clang__
#define COMPILER "Clang " __clang_version__
#else
#define COMPILER "GCC " __VERSION__
#endif

static int compare(const void *first, const void *second) {
    double a = *(const double *)first, b = *(const double *)second;
    return (a > b) - (a < b);
}

double median(double *values, size_t count) {
    qsort(values, count, sizeof *values, compare);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

/* What a timed acquire would measure if it took no time at all. */
static double timer_cost_ns(void) {
    struct waits waits = {0};
    for (int i = 0; i < 100000; i++) {
        int64_t began = now_ns();
        waits_record(&waits, now_ns() - began);
    }
    return (double)waits_percentile(&waits, 0.5);
}

static json_t *processor_name(void) {
    char line[256], name[256] = "unnamed processor";
    FILE *file = fopen("/proc/cpuinfo", "re");
    while (file && fgets(line, sizeof line, file) &&
           sscanf(line, "model name : %255[^\n]", name) != 1) {
    }
    if (file)
        fclose(file);
    return json_string(name);
}

json_t *results_new(const struct options *options) {
    struct utsname system;
    cpu_set_t cpus;
    if (uname(&system) || sched_getaffinity(0, sizeof cpus, &cpus))
        err(1, "describing the machine");
    system.release[strcspn(system.release, "-")] = 0;
    return json_pack("{s{so si ss ss sf} s{si si sb} s[] s[]}", "machine", "processor",
                     processor_name(), "cpus", CPU_COUNT(&cpus), "linux", system.release,
                     "compiler", COMPILER, "timer_ns", timer_cost_ns(), "settings", "duration_ms",
                     options->duration_ms, "repeats", options->repeats, "pinned", options->pin,
                     "cases", "memory");
}

json_t *results_add_case(json_t *results, const struct workload *workload) {
    char *about = workload_describe(workload);
    json_t *a_case = json_pack("{ss ss ss ss s{}}", "name", workload->name, "group",
                               workload->group, "about", about, "judged_by",
                               workload->judge_by_wait ? "p50_ns" : "cycles_per_second", "pools");
    free(about);
    json_array_append_new(json_object_get(results, "cases"), a_case);
    return a_case;
}

static json_t *figures_of(const struct outcome *outcome) {
    double cycles = (double)outcome->cycles;
    const struct {
        const char *name;
        double value;
    } figures[] = {
        {"cycles_per_second", cycles * SECOND / (double)outcome->elapsed_ns},
        {"p50_ns", (double)waits_percentile(&outcome->waits, 0.5)},
        {"p99_ns", (double)waits_percentile(&outcome->waits, 0.99)},
        {"p999_ns", (double)waits_percentile(&outcome->waits, 0.999)},
        {"max_ns", (double)outcome->waits.longest},
        {"fairness", outcome->most ? (double)outcome->fewest / (double)outcome->most : 0},
        {"cpu_ns_per_cycle", (double)outcome->cpu_ns / (outcome->cycles ? cycles : 1)},
        {"cpus_busy", (double)outcome->cpu_ns / (double)outcome->elapsed_ns},
        {"exchanges_per_loan", outcome->exchanges_per_loan}};
    json_t *run = json_object();
    for (size_t i = 0; i < COUNT(figures); i++)
        json_object_set_new(run, figures[i].name, json_real(figures[i].value));
    return run;
}

void results_add_run(json_t *a_case, const char *name, const struct outcome *outcome) {
    json_t *pools = json_object_get(a_case, "pools");
    if (!json_object_get(pools, name))
        json_object_set_new(pools, name,
                            json_pack("{s{} s{} s{} s[]}", "median", "least", "most", "runs"));
    json_t *pool = json_object_get(pools, name), *runs = json_object_get(pool, "runs");
    json_t *run = figures_of(outcome), *value;
    json_array_append_new(runs, run);

    size_t count = json_array_size(runs);
    double *values = allocate(count, sizeof *values);
    const char *figure;
    json_object_foreach(run, figure, value) {
        for (size_t i = 0; i < count; i++)
            values[i] = number_at(json_array_get(runs, i), figure);
        json_object_set_new(json_object_get(pool, "median"), figure,
                            json_real(median(values, count)));
        json_object_set_new(json_object_get(pool, "least"), figure, json_real(values[0]));
        json_object_set_new(json_object_get(pool, "most"), figure, json_real(values[count - 1]));
    }
    free(values);
}
