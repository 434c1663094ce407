/* A histogram of durations that any number of threads add to. Its percentiles are within 1%. */
#ifndef LATENCY_H
#define LATENCY_H
#include <stdatomic.h>
#include <stdint.h>

/* Each power of two is split into this many buckets. */
#define LATENCY_STEPS 64

typedef struct latencies {
    atomic_uint_fast64_t counts[64 * LATENCY_STEPS];
} latencies;

void latencies_add(latencies *all, uint64_t ns);

/* The duration that `share` of them do not exceed; 0 if there are none. */
double latencies_percentile_ms(const latencies *all, double share);

#endif
