#include "latency.h"

#include <stddef.h>

/* A duration is a mantissa below 2 * LATENCY_STEPS, shifted left. */
void latencies_add(latencies *all, uint64_t ns) {
    size_t shift = 0;
    while (ns >> shift >= UINT64_C(2) * LATENCY_STEPS)
        shift++;
    atomic_fetch_add(&all->counts[shift * LATENCY_STEPS + (ns >> shift)], 1);
}

static double middle_ns(size_t bucket) {
    size_t shift = bucket < LATENCY_STEPS ? 0 : bucket / LATENCY_STEPS - 1;
    double width = (double)(UINT64_C(1) << shift);
    return (double)(bucket - shift * LATENCY_STEPS) * width + (width - 1) / 2;
}

double latencies_percentile_ms(const latencies *all, double share) {
    size_t buckets = sizeof all->counts / sizeof *all->counts;
    uint64_t total = 0, seen = 0;
    for (size_t i = 0; i < buckets; i++)
        total += all->counts[i];
    for (size_t i = 0; total && i < buckets; i++) {
        seen += all->counts[i];
        if (seen && (double)seen >= share * (double)total)
            return middle_ns(i) / 1e6;
    }
    return 0;
}
