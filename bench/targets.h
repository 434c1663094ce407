/* The ratios that cpool is held to. */
#ifndef BENCH_TARGETS_H
#define BENCH_TARGETS_H
#include <jansson.h>

/* Sets "targets" in the results: a verdict for each target whose pools ran. */
void targets_judge(json_t *results);

#endif
