#include "sweep_report.h"

#define NEAR_BEST 0.95
#define MOST_SHOWN 4

double result_figure(const json_t *result, const char *group, const char *key) {
    return json_number_value(json_object_get(group ? json_object_get(result, group) : result, key));
}

static double throughput_at(const json_t *results, size_t index) {
    return result_figure(json_array_get(results, index), NULL, "throughput");
}

static uint32_t size_at(const json_t *results, size_t index) {
    return (uint32_t)result_figure(json_array_get(results, index), NULL, "size");
}

static bool is_partial(const json_t *result) {
    return json_is_true(json_object_get(result, "partial"));
}

static void note_failures(const json_t *results, json_t *notes) {
    for (size_t i = 0; i < json_array_size(results); i++) {
        const json_t *first = json_object_get(json_array_get(results, i), "first_failure");
        if (json_is_string(first))
            add_line(notes, "Requests failed at size %u, which skews its figures. The first: %s",
                     size_at(results, i), json_string_value(first));
    }
}

uint32_t sweep_find_knee(const json_t *results, uint32_t clients, json_t *notes) {
    note_failures(results, notes);
    size_t count = json_array_size(results), best = 0, knee = 0;
    if (count && is_partial(json_array_get(results, count - 1)))
        count--;
    for (size_t i = 0; i < count; i++)
        if (throughput_at(results, i) > throughput_at(results, best))
            best = i;
    double most = throughput_at(results, best);
    if (count < 2 || !(most > 0)) {
        add_line(notes, "No knee: %s.",
                 count < 2 ? "that takes at least two finished sizes"
                           : "no request finished; try a longer --duration");
        return 0;
    }
    while (throughput_at(results, knee) < most * NEAR_BEST)
        knee++;
    uint32_t size = size_at(results, knee), largest = size_at(results, count - 1);
    if (size == largest && size < clients) {
        add_line(notes, "No knee: throughput is still rising at size %u. Try larger --sizes.",
                 size);
        return 0;
    }
    add_line(notes,
             "The knee is at size %u: the smallest pool within 5%% of the best throughput (%.0f a "
             "second, at size %u).",
             size, most, size_at(results, best));
    if (size >= clients)
        add_line(notes, "There, every client has a connection: the limit may be --clients.");
    else if (knee == 0 && size > 1)
        add_line(notes, "That is the smallest size tried; a smaller one may do as well.");
    if (throughput_at(results, count - 1) < most * NEAR_BEST)
        add_line(notes, "Size %u is %.0f%% slower than the best.", largest,
                 100 * (1 - throughput_at(results, count - 1) / most));
    return size;
}

/* Prints the largest few of an object's numbers, but none that would read 0.0. */
static int print_largest(const json_t *means) {
    json_t *left = json_deep_copy(means);
    int width = 0;
    for (int shown = 0; shown < MOST_SHOWN && json_object_size(left); shown++) {
        const char *key, *largest = NULL;
        json_t *mean;
        json_object_foreach(left, key, mean) {
            if (!largest || json_number_value(mean) > result_figure(left, NULL, largest))
                largest = key;
        }
        if (result_figure(left, NULL, largest) < 0.05)
            break;
        width +=
            printf("%s%s %.1f", shown ? ", " : "", largest, result_figure(left, NULL, largest));
        json_object_del(left, largest);
    }
    json_decref(left);
    return width;
}

static void print_backends(const json_t *results) {
    if (!json_object_size(json_object_get(json_array_get(results, 0), "states")))
        return;
    printf("\n%5s  %-28s  %s\n", "size", "backends by state (mean)", "active ones by wait event");
    for (size_t i = 0; i < json_array_size(results); i++) {
        const json_t *result = json_array_get(results, i);
        printf("%5u  ", size_at(results, i));
        int width = print_largest(json_object_get(result, "states"));
        printf("%*s  ", width < 28 ? 28 - width : 0, "");
        print_largest(json_object_get(result, "wait_events"));
        putchar('\n');
    }
}

void sweep_print_tables(const json_t *results) {
    static const char *const groups[] = {"wait_ms", "total_ms"}, *const ranks[] = {"p50", "p95",
                                                                                   "p99"};
    if (!json_array_size(results))
        return;
    puts("       requests  ------ wait, ms ------  ------ total, ms -----  -- queue --\n"
         " size  a second     p50     p95     p99     p50     p95     p99    mean  max  failed");
    for (size_t i = 0; i < json_array_size(results); i++) {
        const json_t *result = json_array_get(results, i);
        double rate = throughput_at(results, i);
        printf("%5u %9.*f", size_at(results, i), rate < 100, rate);
        for (size_t column = 0; column < 6; column++) {
            double ms = result_figure(result, groups[column / 3], ranks[column % 3]);
            printf(" %7.*f", ms < 1 ? 3 : ms < 100 ? 2 : 0, ms);
        }
        printf(" %7.1f %4.0f %7.0f%s\n", result_figure(result, "queue", "mean"),
               result_figure(result, "queue", "max"),
               result_figure(result, NULL, "failures") + result_figure(result, NULL, "timeouts"),
               is_partial(result) ? "  (partial)" : "");
    }
    print_backends(results);
    putchar('\n');
}
