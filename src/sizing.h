#ifndef CPOOL__SIZING_H
#define CPOOL__SIZING_H
/* ---- Sizing ----------------------------------------------------------------------------------
 * Pure arithmetic that never overflows. docs/sizing.md explains how the answers combine. */

#include <stdbool.h>
#include <stdint.h>

/* Server connections to leave free for administrators and monitoring. */
#define CPOOL_DEFAULT_RESERVE 3

/* The most connections that a server keeps usefully busy, all its clients together. Count physical
 * cores, not hyperthreads, and no spindles if the working set is in memory. */
static inline uint64_t cpool_size_hardware_ceiling(uint32_t cores, uint32_t spindles) {
    return (uint64_t)cores * 2 + spindles;
}

/* Connections in use on average (Little's law), rounded up. 0 unless both are positive. */
static inline uint64_t cpool_size_demand(double requests_a_second, double seconds_held) {
    if (!(requests_a_second > 0 && seconds_held > 0))
        return 0;
    double demand = requests_a_second * seconds_held;
    if (demand >= 1e19)
        return UINT64_MAX;
    /* In binary, 100 * 0.07 is a little over 7, which must not round up to 8. */
    uint64_t whole = (uint64_t)demand;
    return !whole || demand - (double)whole > demand * 1e-14 ? whole + 1 : whole;
}

/* The smallest pool in which `threads` that each hold up to `held_each` connections at once cannot
 * deadlock. */
static inline uint64_t cpool_size_deadlock_minimum(uint32_t threads, uint32_t held_each) {
    return (uint64_t)threads * (held_each ? held_each - 1 : 0) + 1;
}

/* Whether instances * size + reserve is within the server's limit. */
static inline bool cpool_size_fleet_fits(uint32_t instances, uint32_t size, uint32_t reserve,
                                         uint32_t server_limit) {
    return (uint64_t)instances * size + reserve <= server_limit;
}

/* The largest size that fits. 0: not even one connection each does. */
static inline uint32_t cpool_size_fleet_share(uint32_t instances, uint32_t reserve,
                                              uint32_t server_limit) {
    return instances && server_limit > reserve ? (server_limit - reserve) / instances : 0;
}

#endif
