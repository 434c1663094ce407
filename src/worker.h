#ifndef CPOOL__WORKER_H
#define CPOOL__WORKER_H
#include "bias.h"
#include "histogram.h"
#include "hooks.h"
#include "sweep.h"
#include "timers.h"
/* Workers make every adapter call that can block, so that a caller's deadline holds whatever a
 * driver does. Each job starts and ends with the lock, and makes its calls without it. */

/* A worker with nothing to do exits after this long. */
#define CPOOL__LINGER (5000 * CPOOL__MS)

/* From 0 to below 1, by the SplitMix64 generator. */
static double cpool__chance(cpool *pool) {
    uint64_t mixed = pool->random += UINT64_C(0x9e3779b97f4a7c15);
    mixed = (mixed ^ mixed >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    mixed = (mixed ^ mixed >> 27) * UINT64_C(0x94d049bb133111eb);
    return (double)((mixed ^ mixed >> 31) >> 11) / (double)(UINT64_C(1) << 53);
}

static void cpool__learn_idle_limit(cpool *pool, int64_t limit_ms, int64_t now) {
    if (limit_ms <= 0 || (pool->server_idle_limit_ms && limit_ms >= pool->server_idle_limit_ms))
        return;
    pool->server_idle_limit_ms = limit_ms;
    int64_t before = pool->policy.keepalive_time_ms;
    char note[256];
    pool->policy = pool->asked;
    if (cpool_policy_adjust(&pool->policy, limit_ms, note, sizeof note) &&
        pool->policy.keepalive_time_ms != before)
        cpool__post(pool, (cpool_event){.kind = CPOOL_EVENT_ADJUSTED}, "%s", note);
    cpool__sweep_by(pool, now);
}

/* The peer has answered an open or a probe. */
static void cpool__vouch(cpool *pool, struct cpool__entry *entry, int64_t now) {
    CPOOL__STORE(&entry->used, now, RELAXED);
    CPOOL__STORE(&entry->vouched, pool->pending || pool->tried, RELAXED);
    if (!pool->pending)
        pool->tried = false;
    pool->healthy_at = now;
}

static void cpool__admit(cpool *pool, struct cpool__entry *entry, void *conn, int64_t now) {
    uint64_t word = CPOOL__OR(&entry->latch.word, CPOOL__COLD, SEQ_CST);
    entry->latch.conn = conn;
    entry->born = entry->seen_from = entry->checked = now;
    entry->seen = cpool__sighting(word);
    entry->chance = cpool__chance(pool);
    CPOOL__STORE(&entry->first, word & ~CPOOL__MARKS, RELAXED);
    CPOOL__STORE(&entry->expires, cpool__expiry(&pool->policy, now, entry->chance), RELAXED);
    pool->open++;
    pool->counters.created++;
    cpool__histogram_record(&pool->open_times, now - entry->started, 1);
    /* One more connection may lift the others above the floor. */
    cpool__sweep_by(pool, now + cpool__sweep_period(&pool->policy));
    cpool__schedule(pool, entry);
    if ((entry->trial || !pool->rules->terms.window) && !(word & CPOOL__DOOMED)) {
        entry->newborn = true;
        pool->newborns++;
        cpool__start_check(pool, entry, CPOOL__PROBING, now);
    } else {
        cpool__vouch(pool, entry, now);
        cpool__offer(pool, entry, now);
    }
}

static void cpool__open(cpool *pool, struct cpool__entry *entry) {
    const cpool_adapter *adapter = &pool->adapter;
    entry->state = NULL;
    entry->verdict = CPOOL_READY;
    entry->unchanged = entry->spent = entry->probe_sent = false;
    cpool_call call = {.deadline_ns = entry->deadline};
    void *conn = NULL;
    bool unwanted = cpool__word(entry) & CPOOL__DOOMED;
    if (pool->refuses) {
        call.permanent = true;
        snprintf(call.message, sizeof call.message, "%s", adapter->fork_refusal);
    } else if (!unwanted) {
        cpool__unlock(pool);
        conn = adapter->create(adapter->ctx, &call);
        cpool__lock(pool);
    }
    int64_t now = cpool__now();
    cpool__unwatch(pool, entry);
    if (conn) {
        entry->state = call.state;
        cpool__learn_idle_limit(pool, call.idle_limit_ms, now);
        cpool__admit(pool, entry, conn, now);
    } else {
        if (!unwanted)
            cpool__open_failed(pool, entry, call.message, call.permanent, now);
        cpool__add_live(pool, -1);
        cpool__free_place(pool, entry);
    }
    if (!entry->newborn)
        cpool__end_trial(pool, entry);
}

/* Without the lock: validate or reset. */
static void cpool__call_blocking(cpool *pool, struct cpool__entry *entry,
                                 bool (*hook)(void *, void *, cpool_call *), int64_t deadline,
                                 cpool_call *call) {
    cpool__begin_call(call, entry, deadline);
    entry->verdict = hook(pool->adapter.ctx, entry->latch.conn, call) ? CPOOL_READY : CPOOL_BROKEN;
    cpool__end_call(pool, entry, call);
}

/* Finishes what is pending, resets if that is needed, and probes if that is the job. */
static void cpool__check(cpool *pool, struct cpool__entry *entry) {
    enum cpool__duty duty = entry->duty;
    int64_t deadline = entry->deadline;
    cpool_call call = {0};
    cpool__unlock(pool);
    if (entry->verdict == CPOOL_PENDING)
        cpool__ask(pool, entry, pool->adapter.on_acquire, &call);
    cpool__await_answer(pool, entry, deadline, &call);
    if (entry->verdict == CPOOL_PENDING)
        snprintf(call.message, sizeof call.message, "no answer within validation_timeout_ms");
    if (entry->verdict == CPOOL_NEEDS_RESET)
        cpool__call_blocking(pool, entry, pool->adapter.reset, deadline, &call);
    if (entry->verdict == CPOOL_READY && duty != CPOOL__CLEANING && !entry->probe_sent)
        cpool__call_blocking(pool, entry, pool->adapter.validate, deadline, &call);
    entry->probe_sent = false;
    cpool__lock(pool);

    int64_t now = cpool__now();
    cpool__unwatch(pool, entry);
    pool->checking--;
    pool->newborns -= entry->newborn;
    pool->newborns_overrun -= entry->newborn && entry->overran;
    entry->checked = now;
    if (entry->verdict != CPOOL_READY) {
        cpool__check_failed(pool, entry, call.message, now);
        entry->newborn = false;
        cpool__retire(pool, entry,
                      duty == CPOOL__CLEANING ? CPOOL_CLOSE_RESET_FAILED : CPOOL_CLOSE_DEAD);
    } else {
        if (entry->newborn && entry->trial)
            cpool__backoff_clear(&pool->backoff);
        cpool__end_trial(pool, entry);
        entry->newborn = false;
        if (duty == CPOOL__PROBING || (duty == CPOOL__PINGING && (pool->pending || pool->tried)))
            cpool__vouch(pool, entry, now);
        cpool__schedule(pool, entry);
        cpool__offer(pool, entry, now);
    }
    cpool__ping_next(pool, now);
}

static void cpool__close(cpool *pool, struct cpool__entry *entry) {
    cpool_call call;
    cpool__begin_call(&call, entry, entry->deadline);
    cpool__unlock(pool);
    pool->adapter.close(pool->adapter.ctx, entry->latch.conn, &call);
    cpool__lock(pool);
    cpool__count_closed(pool, entry, entry->reason);
}

static void cpool__do_job(cpool *pool) {
    struct cpool__entry *entry =
        CPOOL__ITEM(cpool__list_pop(&pool->backlog), struct cpool__entry, link);
    pool->backlog_length--;
    int64_t now = cpool__now();
    if (entry->duty == CPOOL__OPENING) {
        entry->started = now;
        entry->deadline = cpool__after(now, pool->policy.open_timeout_ms);
    } else {
        entry->deadline = cpool__after(now, pool->policy.validation_timeout_ms);
    }
    cpool__remind_of_overrun(pool, entry);
    if (entry->duty == CPOOL__OPENING)
        cpool__open(pool, entry);
    else if (entry->duty == CPOOL__CLOSING)
        cpool__close(pool, entry);
    else
        cpool__check(pool, entry);
}

/* Sleeps until summoned. False if the worker should exit instead. */
static bool cpool__await_work(cpool *pool) {
    struct cpool__idle_worker self = {.summoned = 0};
    int64_t until = cpool__now() + CPOOL__LINGER;
    pool->available--;
    if (pool->finished)
        return false;
    cpool__list_insert(&pool->idle_workers, &self.link, pool->idle_workers.first);
    do
        cpool__sleep_unlocked(pool, &self.summoned, 0, until);
    while (!self.summoned && cpool__now() < until);
    if (!self.summoned)
        cpool__list_remove(&pool->idle_workers, &self.link);
    return self.summoned;
}

static void *cpool__worker_main(void *argument) {
    cpool *pool = argument;
    cpool__begin_thread(pool, "cpool-worker");
    do {
        while (pool->backlog.first || cpool__needs_reporter(pool) || cpool__bias_undecided(pool)) {
            pool->available--;
            if (cpool__needs_reporter(pool)) {
                pool->reporting = true;
                cpool__deliver(pool);
                pool->reporting = false;
            } else if (pool->backlog.first) {
                cpool__do_job(pool);
            } else {
                cpool__decide_bias(pool);
            }
            pool->available++;
            cpool__dispatch(pool, cpool__now());
        }
    } while (cpool__await_work(pool));

    /* Each worker joins the one that left before it, and destroy joins the last. */
    bool joins = pool->has_departed;
    cpool__thread earlier = pool->departed;
    pool->departed = cpool__thread_self();
    pool->has_departed = true;
    pool->workers--;
    cpool__announce(pool);
    cpool__unlock(pool);
    if (joins)
        cpool__thread_join(earlier);
    return NULL;
}

#endif
