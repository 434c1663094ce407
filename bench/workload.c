#include "workload.h"
#include "support.h"

#define EVERYONE "cpool,ceiling,mutex,ring,apr_reslist,libzdb,hikaricp,puddle,go-sql"
#define CORE(name, threads, size) name, "core", EVERYONE, threads, size
#define BARE(name, threads, size)                                                                  \
    name, "core", "cpool-unchecked,mutex-coarse," EVERYONE, threads, size
#define POSTGRES(name, threads, size)                                                              \
    name, "postgres", "cpool,cpool-unchanged,ceiling,libzdb", threads, size, .postgres = true
#define SHAPE(name, threads, size) name, "shapes", "cpool,mutex", threads, size
/* A shape whose cycle is so short that the mutex pool's choice of clock shows. */
#define QUICK_SHAPE(name, threads, size) name, "shapes", "cpool,mutex,mutex-coarse", threads, size

#define RESETS(kind, ...)                                                                          \
    {SHAPE("reset-" kind "-small", 1, 10), .reset = true, __VA_ARGS__}, {                          \
        SHAPE("reset-" kind "-large", 32, 16), .reset = true, __VA_ARGS__                          \
    }
#define PROBES(kind, ...)                                                                          \
    {SHAPE("probe-" kind "-small", 1, 1), .probing = PROBE_AFTER_1_MS, .think.sleep_us = 2000,     \
     .judge_by_wait = true, __VA_ARGS__},                                                          \
    {                                                                                              \
        SHAPE("probe-" kind "-large", 32, 16), .probing = PROBE_ALWAYS, __VA_ARGS__                \
    }
#define WITH_EACH_ADAPTER(CASES)                                                                   \
    CASES("blocking-noop", .round_trip_us = 0), CASES("blocking-trip", .round_trip_us = 100),      \
        CASES("hooks-noop", .nonblocking = true),                                                  \
        CASES("hooks-trip", .nonblocking = true, .round_trip_us = 100)

const struct workload workloads[] = {
    {BARE("1/10", 1, 10), .stretch = 1},
    {BARE("2/10", 2, 10), .stretch = 1},
    {BARE("32/32", 32, 32), .stretch = 1},
    {BARE("32/16", 32, 16), .stretch = 1},
    {CORE("64/4-spin", 64, 4), .hold.spin_us = 1, .stretch = 2},
    {CORE("64/8-sleep", 64, 8), .hold.sleep_us = 200, .stretch = 3},

    {POSTGRES("postgres-1/10", 1, 10), .noisy = true},
    {POSTGRES("postgres-8/8", 8, 8), .noisy = true},
    {POSTGRES("postgres-think", 1, 10), .think.sleep_us = 500, .time_whole_loan = true},

    {QUICK_SHAPE("held-small", 2, 10), .held = 2},
    {QUICK_SHAPE("held-large", 8, 128), .held = 16},
    {QUICK_SHAPE("pools-small", 1, 2), .pools = 4},
    {QUICK_SHAPE("pools-large", 1, 2), .pools = 256},
    {QUICK_SHAPE("handoff-small", 2, 10), .pattern = HAND_OFF},
    {QUICK_SHAPE("handoff-large", 16, 256), .pattern = HAND_OFF},
    {SHAPE("think-spin-small", 8, 2), .hold.spin_us = 2, .think.spin_us = 5},
    {SHAPE("think-spin-large", 64, 4), .hold.spin_us = 2, .think.spin_us = 5},
    {SHAPE("think-sleep-small", 8, 2), .hold.sleep_us = 50, .think.sleep_us = 100},
    {SHAPE("think-sleep-large", 128, 8), .hold.sleep_us = 50, .think.sleep_us = 1000},
    {SHAPE("spawn-small", 1, 10), .pattern = THREAD_PER_LOAN},
    {SHAPE("spawn-large", 32, 16), .pattern = THREAD_PER_LOAN},
    {SHAPE("threads-small", 100, 10), .hold.spin_us = 1},
    {SHAPE("threads-large", 1000, 10), .hold.spin_us = 1},
    {SHAPE("threads-sleep-large", 1000, 32), .hold.sleep_us = 200},
    {QUICK_SHAPE("connections-small", 4, 1000), .held = 250},
    {QUICK_SHAPE("connections-large", 4, 10000), .held = 2500},
    {QUICK_SHAPE("leaks-small", 1, 10), .leak_detection = true},
    {QUICK_SHAPE("leaks-large", 32, 16), .leak_detection = true},
    {QUICK_SHAPE("statistics-small", 2, 10), .poll_us = 1000},
    {QUICK_SHAPE("statistics-large", 32, 1000), .poll_us = 10},
    WITH_EACH_ADAPTER(RESETS),
    WITH_EACH_ADAPTER(PROBES),
    {0}};

struct workload workload_complete(const struct workload *workload) {
    struct workload whole = *workload;
    whole.held += !whole.held;
    whole.pools += !whole.pools;
    whole.stretch += !whole.stretch;
    return whole;
}

static void describe_pause(FILE *text, const char *verb, struct pause pause) {
    if (pause.spin_us)
        fprintf(text, ", %s %d µs spinning", verb, pause.spin_us);
    if (pause.sleep_us)
        fprintf(text, ", %s %d µs asleep", verb, pause.sleep_us);
}

char *workload_describe(const struct workload *workload) {
    static const char *const patterns[] = {"", ", released on another thread",
                                           ", a new thread for each loan"};
    static const char *const probings[] = {"", ", probed after 1 ms idle", ", always probed"};
    char *words;
    size_t length;
    FILE *text = open_memstream(&words, &length);
    if (!text)
        err(1, "open_memstream");
    fprintf(text, "%d thread%s on %d", workload->threads, workload->threads == 1 ? "" : "s",
            workload->size);
    if (workload->pools > 1)
        fprintf(text, " in each of %d pools", workload->pools);
    if (workload->held > 1)
        fprintf(text, ", %d loans at once", workload->held);
    if (workload->postgres)
        fputs(", SELECT 1", text);
    describe_pause(text, "hold", workload->hold);
    describe_pause(text, "think", workload->think);
    fprintf(text, "%s%s", patterns[workload->pattern], probings[workload->probing]);
    if (workload->poll_us)
        fprintf(text, ", statistics every %d µs", workload->poll_us);
    if (workload->leak_detection)
        fputs(", leak detection", text);
    if (workload->reset)
        fputs(", reset", text);
    if (workload->round_trip_us)
        fprintf(text, ", %d µs round trip", workload->round_trip_us);
    if (workload->time_whole_loan)
        fputs(", waits include query and release", text);
    fclose(text);
    return words;
}
