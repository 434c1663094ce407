#ifndef CPOOL__JOBS_H
#define CPOOL__JOBS_H
#include "events.h"
#include "shelves.h"
/* Starting the adapter calls that may block, and finding them workers. All under the lock. */

/* Up to this many workers start as soon as a job has none. Beyond it, a few more start whenever
 * jobs have waited a while: stuck calls hold up no others, and a mass closing needs no crowd. */
#define CPOOL__EAGER_WORKERS 32
#define CPOOL__HIRING_DELAY (2 * CPOOL__MS)
#define CPOOL__HIRES 4
/* When to try again after the system had no memory or thread. */
#define CPOOL__RETRY (10 * CPOOL__MS)

struct cpool__idle_worker {
    struct cpool__link link;
    uint32_t summoned; /* futex word */
};

static void cpool__add_live(cpool *pool, int change) {
    CPOOL__STORE(&pool->live, pool->live + (uint32_t)change, SEQ_CST);
}

/* For an entry of the caller's. Callers wait for every job but a close, so closes go last. */
static void cpool__queue_job(cpool *pool, struct cpool__entry *entry, enum cpool__duty duty) {
    cpool__keep(entry, duty);
    entry->deadline = CPOOL_FOREVER;
    entry->overran = false;
    cpool__list_insert(&pool->backlog, &entry->link,
                       duty == CPOOL__CLOSING ? NULL : pool->backlog.first);
    pool->backlog_length++;
}

/* Reserves a place and starts to fill it. False without memory. */
static bool cpool__start_open(cpool *pool) {
    CPOOL__ASSERT(pool->places < pool->ceiling);
    struct cpool__entry *entry = cpool__take_vacant(pool);
    if (!entry)
        return false;
    pool->places++;
    cpool__add_live(pool, 1);
    pool->opens_on_time++;
    entry->round = pool->backoff.round;
    entry->newborn = false;
    entry->trial = pool->backoff.suspicious;
    if (entry->trial)
        pool->trial = entry;
    cpool__list_insert(&pool->opens, &entry->watch, NULL);
    cpool__queue_job(pool, entry, CPOOL__OPENING);
    return true;
}

/* Lets the next trial start, if this entry's was the one that held it back. */
static void cpool__end_trial(cpool *pool, const struct cpool__entry *entry) {
    if (pool->trial == entry)
        pool->trial = NULL;
}

static void cpool__start_check(cpool *pool, struct cpool__entry *entry, enum cpool__duty duty,
                               int64_t now) {
    pool->checking++;
    entry->started = now;
    cpool__list_insert(&pool->checks, &entry->watch, NULL);
    cpool__queue_job(pool, entry, duty);
}

/* An open or check has ended or overrun: nobody counts on it any longer. */
static void cpool__unwatch(cpool *pool, struct cpool__entry *entry) {
    if (entry->overran)
        return;
    bool opening = entry->duty == CPOOL__OPENING;
    cpool__list_remove(opening ? &pool->opens : &pool->checks, &entry->watch);
    pool->opens_on_time -= opening;
    pool->opens_doomed -= opening && cpool__word(entry) & CPOOL__DOOMED;
    if (pool->ping == entry)
        pool->ping = NULL;
}

/* The connection no longer counts as open, though it keeps its place. */
static void cpool__withdraw(cpool *pool) {
    pool->open--;
    cpool__add_live(pool, -1);
}

static void cpool__retire(cpool *pool, struct cpool__entry *entry, cpool_close_reason reason) {
    cpool__withdraw(pool);
    entry->reason = reason;
    cpool__queue_job(pool, entry, CPOOL__CLOSING);
}

static void cpool__free_place(cpool *pool, struct cpool__entry *entry) {
    CPOOL__ASSERT(pool->places > pool->live);
    pool->places--;
    cpool__vacate(pool, entry);
}

static void cpool__count_closed(cpool *pool, struct cpool__entry *entry,
                                cpool_close_reason reason) {
    pool->counters.closed++;
    pool->counters.closed_for[reason]++;
    cpool__free_place(pool, entry);
}

/* Closes a DOOMED entry's connection now, unless its owner of the moment is sure to. */
static void cpool__retire_doomed(cpool *pool, struct cpool__entry *entry) {
    uint64_t word;
    do { /* no borrower takes it, so an idle word can only gain flags */
        word = cpool__word(entry);
        if (cpool__seize(pool, entry, word)) {
            cpool__retire(pool, entry, entry->reason);
            return;
        }
    } while (cpool__is_idle(word));
    if (word & CPOOL__BIASED)
        cpool__renew_patrol(pool);
}

/* The entry's connection, whoever has it, is never lent again. */
static void cpool__condemn(cpool *pool, struct cpool__entry *entry, cpool_close_reason reason) {
    if (entry->duty == CPOOL__VACANT || entry->duty == CPOOL__CLOSING ||
        cpool__word(entry) & CPOOL__DOOMED)
        return;
    entry->reason = reason;
    pool->opens_doomed += entry->duty == CPOOL__OPENING && !entry->overran;
    cpool__end_trial(pool, entry);
    CPOOL__OR(&entry->latch.word, CPOOL__DOOMED | CPOOL__WATCHED, SEQ_CST);
    cpool__retire_doomed(pool, entry);
}

static void cpool__summon(cpool *pool) {
    struct cpool__idle_worker *worker =
        CPOOL__ITEM(cpool__list_pop(&pool->idle_workers), struct cpool__idle_worker, link);
    pool->available++;
    cpool__signal(pool, &worker->summoned, 1);
}

/* Finds a worker for each job, now or through the reaper. False if there is work, but no worker
 * exists and none could be started. */
static bool cpool__staff(cpool *pool, int64_t now) {
    uint32_t limit = CPOOL__EAGER_WORKERS;
    if (pool->understaffed && now >= pool->understaffed + CPOOL__HIRING_DELAY) {
        limit = (uint32_t)cpool__max(limit, pool->workers + CPOOL__HIRES);
        pool->understaffed = 0;
    }
    while (pool->available < pool->backlog_length + cpool__needs_reporter(pool)) {
        cpool__thread thread;
        if (pool->idle_workers.first) {
            cpool__summon(pool);
        } else if (pool->workers >= limit) {
            if (!pool->understaffed)
                pool->understaffed = now;
            cpool__remind(pool, pool->understaffed + CPOOL__HIRING_DELAY);
            return true;
        } else if (cpool__thread_start(&thread, pool->worker_main, pool, &pool->cpus)) {
            pool->workers++;
            pool->available++;
            pool->starting++;
        } else {
            cpool__remind(pool, now + CPOOL__RETRY);
            return pool->workers;
        }
    }
    pool->understaffed = 0;
    return true;
}

/* How each of the pool's threads begins. Returns with the lock. */
static void cpool__begin_thread(cpool *pool, const char *name) {
    cpool__thread_name(name);
    cpool__lock(pool); /* its starter holds this until it has set the thread's CPUs */
    void (*hook)(void *) = pool->policy.thread_start;
    if (hook) {
        void *ctx = pool->policy.thread_start_ctx;
        cpool__unlock(pool);
        hook(ctx);
        cpool__lock(pool);
    }
    pool->starting--;
    cpool__announce(pool);
}

#endif
