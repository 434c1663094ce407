#ifndef CPOOL__FAILURES_H
#define CPOOL__FAILURES_H
#include "jobs.h"
/* Recording failed opens and checks, for the back-off and for error messages. Under the lock. */

/* Drivers end their messages with a newline, or spread them over lines. */
static void cpool__copy_line(char line[256], const char *text, const char *if_empty) {
    snprintf(line, 256, "%.255s", *text ? text : if_empty);
    char *end = line;
    for (char *at = line; *at; at++) {
        if ((unsigned char)*at <= ' ')
            *at = ' ';
        else
            end = at + 1;
    }
    *end = 0;
}

/* An attempt that overran was counted then; its return adds only what the adapter had to say. */
static void cpool__open_failed(cpool *pool, struct cpool__entry *entry, const char *why,
                               bool permanent, int64_t now) {
    cpool__end_trial(pool, entry);
    if (!(cpool__word(entry) & CPOOL__DOOMED)) /* or it may have been to a server since replaced */
        cpool__backoff_fail(&pool->backoff, entry->round, permanent, now);
    if (entry->overran && !*why)
        return;
    pool->opens_dead = entry->duty != CPOOL__OPENING;
    cpool__copy_line(pool->open_failure, why,
                     pool->opens_dead ? "a new connection failed its probe"
                                      : "the adapter gave no reason");
    if (entry->overran)
        return;
    pool->counters.open_failures++;
    cpool__post(pool, (cpool_event){.kind = CPOOL_EVENT_OPEN_FAILED},
                "could not open a connection%s: %s",
                permanent ? ", and retrying will not help" : "", pool->open_failure);
}

static void cpool__check_failed(cpool *pool, struct cpool__entry *entry, const char *why,
                                int64_t now) {
    pool->dead += !entry->overran;
    pool->dead_at = now;
    cpool__copy_line(pool->check_failure, why, "the adapter gave no reason");
    if (entry->newborn)
        cpool__open_failed(pool, entry, why, false, now);
}

#endif
