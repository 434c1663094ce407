/* Runs a sweep's load on threads of its own, so that whatever a driver blocks on, the main thread
 * can show progress and report at any moment. */
#ifndef LOAD_H
#define LOAD_H
#include "database.h"

#define MOST_SIZES 64

typedef struct load_plan {
    target server;
    const char *query;
    uint32_t clients, sizes[MOST_SIZES];
    size_t size_count;
    int64_t duration_ns, warmup_ns, think_ns, timeout_ms;
    bool reset;
} load_plan;

typedef struct load load;

typedef struct load_progress {
    uint32_t size; /* of the pool under load now */
    double share;  /* of the whole sweep that is done */
    bool finished;
} load_progress;

/* NULL if there is no memory or thread. The plan must outlive the load. */
load *load_start(const load_plan *plan);
load_progress load_get_progress(load *running);

/* Stops the load, and returns an array with an object for each size, the unfinished one included.
 * `error->status` says whether the load had failed. A finished load is freed; the threads of any
 * other may be inside a driver, so the program must end with _exit. */
json_t *load_stop(load *running, cpool_error *error);

#endif
