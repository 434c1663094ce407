/* What the threads of one case do, and the list of named cases. */
#ifndef BENCH_WORKLOAD_H
#define BENCH_WORKLOAD_H
#include <stdbool.h>
#include <stdio.h>

struct pause {
    int spin_us, sleep_us;
};

enum pattern {
    SAME_THREAD,
    HAND_OFF,       /* threads work in pairs: one acquires, the other releases */
    THREAD_PER_LOAN /* each thread starts and joins a new one for every loan */
};

enum probing {
    PROBE_BY_DEFAULT,
    PROBE_AFTER_1_MS,
    PROBE_ALWAYS
};

struct workload {
    const char *name, *group;
    const char *contenders; /* who runs it unless the user chooses; separated by commas */
    int threads, size;
    int held;  /* loans that a thread holds at once; 0 means 1 */
    int pools; /* pools that a thread uses in turn; 0 means 1 */
    struct pause hold, think;
    enum pattern pattern;
    int poll_us; /* another thread reads the statistics, sleeping this long in between */
    bool leak_detection;

    bool postgres; /* real connections, and SELECT 1 on each loan; otherwise stubs */
    enum probing probing;
    bool reset;        /* the stub has a reset */
    bool nonblocking;  /* the stub offers cpool the non-blocking hooks too */
    int round_trip_us; /* how long the stub takes to answer a probe or reset */

    bool time_whole_loan; /* a wait runs to the end of the release, not of the acquire */
    bool judge_by_wait;   /* the threads mostly sleep, so cycles a second say nothing */
    bool noisy;           /* run three times the chosen repeats */
    int stretch;          /* run this many times the chosen duration; 0 means 1 */
};

/* Ended by one whose name is NULL. */
extern const struct workload workloads[];

/* A copy with the zeroes that mean 1 replaced. */
struct workload workload_complete(const struct workload *workload);

/* In words; the caller frees them. */
char *workload_describe(const struct workload *workload);

#endif
