#ifndef CPOOL__HISTOGRAM_H
#define CPOOL__HISTOGRAM_H
#include "api.h"
#include "atomics.h"
#include "timing.h"
/* Histograms that any thread may add to or read. They order nothing, so all steps are relaxed. */

int64_t cpool_bucket_bound_ns(size_t bucket) {
    static const int32_t microseconds[CPOOL_BUCKETS - 1] = {
        10,    100,    500,    1000,   2500,    5000,    10000,   25000,
        50000, 100000, 250000, 500000, 1000000, 5000000, 30000000};
    return bucket < CPOOL_BUCKETS - 1 ? microseconds[bucket] * CPOOL__US : CPOOL_FOREVER;
}

static void cpool__histogram_record(cpool_histogram *histogram, int64_t duration, uint64_t weight) {
    size_t bucket = 0;
    while (duration > cpool_bucket_bound_ns(bucket))
        bucket++;
    CPOOL__ADD(&histogram->buckets[bucket], weight, RELAXED);
    CPOOL__ADD(&histogram->sum_ns, (uint64_t)duration * weight, RELAXED);
}

/* Adds `part` to a histogram of the caller's own, and returns how many values it had. */
static uint64_t cpool__histogram_merge(cpool_histogram *sum, const cpool_histogram *part) {
    uint64_t values = 0;
    for (size_t bucket = 0; bucket < CPOOL_BUCKETS; bucket++) {
        uint64_t count = CPOOL__LOAD(&part->buckets[bucket], RELAXED);
        sum->buckets[bucket] += count;
        values += count;
    }
    sum->sum_ns += CPOOL__LOAD(&part->sum_ns, RELAXED);
    return values;
}

#endif
