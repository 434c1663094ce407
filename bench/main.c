/* Runs the chosen cases, each as rounds in which every pool takes a turn, and reports. */
#include "peer.h"
#include "report.h"
#include "results.h"
#include "targets.h"
#include <libgen.h>
#include <unistd.h>

static void list_cases(const struct options *options) {
    for (const struct workload *workload = options->cases; workload->name; workload++) {
        char *about = workload_describe(workload);
        printf("%-9s %-26s %s\n", workload->group, workload->name, about);
        free(about);
    }
    if (options->memory)
        printf("%-36s bytes for each connection, and for each thread and pool\n", "memory");
}

static struct plan plan_for(const struct options *options, const struct workload *workload) {
    int64_t count_ns = options->duration_ms * MILLISECOND * workload->stretch;
    /* A crowd of threads takes a while to get going. */
    int64_t warm_ns = count_ns / 4 + workload->threads * (100 * MICROSECOND);
    bool long_waits =
        !strcmp(workload->group, "core") && (workload->hold.spin_us || workload->hold.sleep_us);
    bool waits_matter = long_waits || workload->time_whole_loan || workload->judge_by_wait;
    int64_t time_ns = waits_matter ? count_ns : count_ns / 4;
    return (struct plan){*workload, warm_ns, time_ns, count_ns, options->pin, options->url};
}

static void run_case(const struct options *options, const struct workload *workload,
                     const char *folder, json_t *results) {
    const struct contender *contenders[MOST_CONTENDERS];
    size_t count = options_contenders(options, workload, contenders);
    if (!count || (workload->postgres && !options->url)) {
        fputs(count ? " skipped: no --url" : " skipped: none of these pools can run it", stderr);
        return;
    }
    struct plan plan = plan_for(options, workload);
    struct peer *peers[MOST_CONTENDERS] = {0};
    for (size_t i = 0; i < count; i++)
        if (contenders[i]->program)
            peers[i] = peer_start(folder, contenders[i], &plan);
    json_t *a_case = results_add_case(results, workload);
    for (int round = 0; round < options->repeats * (workload->noisy ? 3 : 1); round++) {
        for (size_t turn = 0; turn < count; turn++) {
            /* Back and forth, so that no pool always follows the same one. */
            size_t i = round % 2 ? count - 1 - turn : turn;
            struct outcome outcome = {0};
            if (peers[i])
                peer_run(peers[i], &plan, &outcome);
            else
                trial_run(contenders[i], &plan, &outcome);
            results_add_run(a_case, contenders[i]->name, &outcome);
        }
        fputc('.', stderr);
    }
    for (size_t i = 0; i < count; i++)
        if (peers[i])
            peer_stop(peers[i]);
}

/* In a program of its own, because jemalloc's thread caches must be off. */
static void measure_memory(const char *folder, json_t *results) {
    FILE *output =
        setenv("BENCH_FOLDER", folder, 1) ? NULL : popen("\"$BENCH_FOLDER\"/memory", "re");
    json_t *rows = output ? json_loadf(output, 0, NULL) : NULL;
    if (!rows || pclose(output))
        errx(1, "%s/memory failed", folder);
    json_object_set_new(results, "memory", rows);
}

static json_t *measure(const struct options *options) {
    char *program = realpath("/proc/self/exe", NULL);
    if (!program)
        err(1, "/proc/self/exe");
    const char *folder = dirname(program);
    json_t *results = results_new(options);
    size_t total = 0;
    while (options->cases[total].name)
        total++;
    for (size_t i = 0; i < total; i++) {
        int64_t began = now_ns();
        fprintf(stderr, "[%2zu/%zu] %-26s ", i + 1, total, options->cases[i].name);
        run_case(options, &options->cases[i], folder, results);
        fprintf(stderr, " %.1f s\n", (double)(now_ns() - began) / SECOND);
    }
    if (options->memory)
        measure_memory(folder, results);
    free(program);
    return results;
}

static json_t *load(const char *path) {
    json_error_t error;
    json_t *results = json_load_file(path, 0, &error);
    if (!results)
        errx(2, "%s: %s", path, error.text);
    if (!json_is_array(json_object_get(results, "cases")))
        errx(2, "%s holds no results of this benchmark", path);
    return results;
}

/* Before the run, rather than after it. */
static void check_writable(const char *path) {
    FILE *file = fopen(path, "ae");
    if (!file)
        err(2, "cannot write %s", path);
    fclose(file);
}

int main(int argc, const char **argv) {
    struct options options = options_parse(argc, argv);
    report_check_section(options.section);
    if (options.list) {
        list_cases(&options);
        return 0;
    }
    if (options.json)
        check_writable(options.json);
    json_t *results = options.from ? load(options.from) : measure(&options);
    targets_judge(results);
    report_print(results, options.section);
    if (options.json &&
        json_dump_file(results, options.json, JSON_INDENT(1) | JSON_REAL_PRECISION(6)))
        err(1, "cannot write %s", options.json);
    json_decref(results);
    free(options.cases);
    return 0;
}
