/* A histogram of nanoseconds, 32 buckets to each doubling. The programs in peers/ fill the same
 * buckets. */
#ifndef BENCH_WAITS_H
#define BENCH_WAITS_H
#include <stddef.h>
#include <stdint.h>

#define WAIT_BUCKETS 1280 /* up to 2^44 ns, nearly five hours */

struct waits {
    uint64_t longest;
    uint64_t buckets[WAIT_BUCKETS];
};

static inline void waits_record(struct waits *waits, int64_t duration) {
    uint64_t ns = (uint64_t)duration;
    unsigned shift = 58 - (unsigned)__builtin_clzll(ns | 32);
    waits->buckets[(size_t)shift * 32 + (ns >> shift)]++;
    if (ns > waits->longest)
        waits->longest = ns;
}

static inline void waits_merge(struct waits *into, const struct waits *from) {
    for (size_t i = 0; i < WAIT_BUCKETS; i++)
        into->buckets[i] += from->buckets[i];
    if (from->longest > into->longest)
        into->longest = from->longest;
}

/* The top of the bucket that holds this share of the waits; 0 if there are none. */
static inline uint64_t waits_percentile(const struct waits *waits, double share) {
    uint64_t total = 0, seen = 0;
    for (size_t i = 0; i < WAIT_BUCKETS; i++)
        total += waits->buckets[i];
    size_t bucket = 0;
    while ((double)(seen += waits->buckets[bucket]) < share * (double)total)
        bucket++;
    size_t shift = bucket < 32 ? 0 : bucket / 32 - 1;
    uint64_t top = ((uint64_t)(bucket - shift * 32 + 1) << shift) - 1;
    return top < waits->longest ? top : waits->longest;
}

#endif
