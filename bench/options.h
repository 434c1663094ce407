/* The command line, and the cases and pools that it selects. */
#ifndef BENCH_OPTIONS_H
#define BENCH_OPTIONS_H
#include "trial.h"

#define MOST_CONTENDERS 12

struct options {
    int duration_ms, repeats;
    int pin, peers, memory, list;
    char *pools, *url, *json, *from, *section;
    struct workload *cases; /* ended by one whose name is NULL */
};

/* Exits with status 2 and a message if the command line makes no sense. */
struct options options_parse(int argc, const char **argv);

/* Fills `chosen` with the pools that will run the case, and returns their number. */
size_t options_contenders(const struct options *options, const struct workload *workload,
                          const struct contender *chosen[MOST_CONTENDERS]);

#endif
