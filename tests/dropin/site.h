#ifndef DROPIN_SITE_H
#define DROPIN_SITE_H
#include "common.h"

#include <semaphore.h>

typedef struct leak_watch {
    sem_t reported;
    char site[256];
} leak_watch;

static inline void note_leak(void *ctx, const cpool_event *event) {
    leak_watch *watch = (leak_watch *)ctx;
    if (event->kind == CPOOL_EVENT_LEAK) {
        snprintf(watch->site, sizeof watch->site, "%s", event->site);
        sem_post(&watch->reported);
    }
}

/* From now on the pool reports every loan as a leak, to `watch`, which must outlive it. */
static inline void watch_leaks(cpool *pool, leak_watch *watch) {
    CHECK(sem_init(&watch->reported, 0, 0) == 0);
    cpool_policy policy = cpool_get_policy(pool);
    policy.leak_detection_threshold_ms = 1;
    policy.housekeeping_interval_ms = 1;
    policy.observer = note_leak;
    policy.observer_ctx = watch;
    CHECK(cpool_set_policy(pool, &policy, NULL) == CPOOL_OK);
}

static inline bool next_leak_is_at(leak_watch *watch, const char *file, int line) {
    char site[sizeof watch->site];
    snprintf(site, sizeof site, "%s:%d", file, line);
    CHECK(sem_wait(&watch->reported) == 0);
    return !strcmp(watch->site, site);
}

#endif
