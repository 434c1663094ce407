/* The results of a run are one JSON document, which docs/performance.md describes. */
#ifndef BENCH_RESULTS_H
#define BENCH_RESULTS_H
#include "options.h"
#include <jansson.h>

/* The machine and the settings, with no cases yet. */
json_t *results_new(const struct options *options);

/* Returns the new case, which `results` owns. */
json_t *results_add_case(json_t *results, const struct workload *workload);

/* Adds a run to the pool's, and brings its median, least and most of each figure up to date. */
void results_add_run(json_t *a_case, const char *pool, const struct outcome *outcome);

/* Sorts the values. Of an even number, it takes the mean of the middle two. */
double median(double *values, size_t count);

static inline double number_at(const json_t *object, const char *key) {
    return json_number_value(json_object_get(object, key));
}

static inline const char *text_at(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

#endif
