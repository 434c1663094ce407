#ifndef TESTS_SEAM_H
#define TESTS_SEAM_H
/* Puts the pool on the tests' clock. Include it before cpool.h in the file that defines
 * CPOOL_IMPLEMENTATION. Until clock_simulate, the pool's own clock code runs. */

#include "clock.h"

#define cpool__now cpool__real_now
#define cpool__coarse_reader cpool__real_coarse_reader
#define cpool__sleep cpool__real_sleep
#define cpool__wake cpool__real_wake
#define cpool__await_input cpool__real_await_input
#include "src/clock.h"
#undef cpool__now
#undef cpool__coarse_reader
#undef cpool__sleep
#undef cpool__wake
#undef cpool__await_input

static int64_t cpool__now(void) {
    return clock_is_simulated() ? clock_now() : cpool__real_now();
}

static cpool__clock_reader cpool__coarse_reader(void) {
    return clock_is_simulated() ? clock_read_coarse : cpool__real_coarse_reader();
}

static void cpool__sleep(uint32_t *word, uint32_t expected, int64_t deadline) {
    if (clock_is_simulated())
        clock_wait(word, expected, deadline);
    else
        cpool__real_sleep(word, expected, deadline);
}

static void cpool__wake(uint32_t *word) {
    if (clock_is_simulated())
        clock_wake(word, INT32_MAX);
    else
        cpool__real_wake(word);
}

static bool cpool__await_input(int descriptor, int64_t deadline) {
    return clock_is_simulated() ? deadline > clock_now() && clock_await_input(descriptor, deadline)
                                : cpool__real_await_input(descriptor, deadline);
}

#endif
