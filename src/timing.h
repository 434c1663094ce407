#ifndef CPOOL__TIMING_H
#define CPOOL__TIMING_H
#include "policy.h"
/* Decisions about time, as pure functions. Times are nanoseconds, and sums saturate at
 * CPOOL_FOREVER. */

#define CPOOL__US INT64_C(1000)
#define CPOOL__MS INT64_C(1000000)

/* How long an open or probe made for a caller stays good, at least, while nobody has taken it. */
#define CPOOL__VOUCHER (500 * CPOOL__MS)
/* How long a waiter relies on a probe or reset that is under way. */
#define CPOOL__RELIANCE (50 * CPOOL__MS)

static inline int64_t cpool__min(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t cpool__max(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static int64_t cpool__after(int64_t time, int64_t duration_ms) {
    return duration_ms >= (CPOOL_FOREVER - time) / CPOOL__MS ? CPOOL_FOREVER
                                                             : time + duration_ms * CPOOL__MS;
}

/* For the settings where 0 means off. */
static int64_t cpool__after_if_set(int64_t time, int64_t duration_ms) {
    return duration_ms ? cpool__after(time, duration_ms) : CPOOL_FOREVER;
}

/* `chance` is the connection's own random number, from 0 to below 1. */
static int64_t cpool__expiry(const cpool_policy *policy, int64_t born, double chance) {
    int64_t end = cpool__after_if_set(born, policy->max_lifetime_ms);
    if (end == CPOOL_FOREVER)
        return end;
    return end - (int64_t)((double)(end - born) * policy->max_lifetime_jitter * chance);
}

/* What an acquire needs to know of the policy. */
struct cpool__terms {
    int64_t window;
    int64_t lag; /* how far the coarse clock may trail */
    uint32_t maximum_uses;
    bool precise; /* some duration is too short for the coarse clock */
    bool untimed; /* no check needs a clock */
};

static struct cpool__terms cpool__terms_of(const cpool_policy *policy, int64_t coarse_step) {
    int64_t window = cpool__after(0, policy->alive_bypass_window_ms);
    int64_t lifetime = cpool__after_if_set(0, policy->max_lifetime_ms);
    int64_t leak = cpool__after_if_set(0, policy->leak_detection_threshold_ms);
    int64_t shortest = cpool__min(window, cpool__min(lifetime, leak));
    return (struct cpool__terms){.window = window,
                                 .lag = 2 * coarse_step,
                                 .maximum_uses = policy->maximum_uses,
                                 .precise = shortest < 16 * coarse_step,
                                 .untimed = shortest == CPOOL_FOREVER};
}

/* Whether a connection that last showed life at `used` may be lent without a probe. */
static inline bool cpool__is_recent(const struct cpool__terms *terms, int64_t used, bool vouched,
                                    int64_t now) {
    int64_t window = vouched ? cpool__max(terms->window, CPOOL__VOUCHER) : terms->window;
    return window && now - used <= window;
}

/* Releases read no clock, so the reaper learns of them by looking. This is how often it looks while
 * there is traffic, and so the most by which it can be late. */
static int64_t cpool__sweep_period(const cpool_policy *policy) {
    int64_t shortest = cpool__min(cpool__after_if_set(0, policy->idle_timeout_ms),
                                  cpool__after_if_set(0, policy->keepalive_time_ms));
    shortest = cpool__min(shortest, cpool__after_if_set(0, policy->leak_detection_threshold_ms));
    int64_t period = cpool__min(shortest / 4, cpool__after(0, policy->housekeeping_interval_ms));
    return cpool__max(period, CPOOL__MS);
}

#endif
