#ifndef CPOOL__EVENTS_H
#define CPOOL__EVENTS_H
#include "signals.h"
/* Reports for the observer. They are posted under the lock and delivered in order by one worker at
 * a time, so that a slow observer or a full pipe delays no borrower and no timer. */

#define CPOOL__REPORT_LIMIT 1024 /* undelivered reports; more are counted and dropped */
#define CPOOL__LINES_PER_SPELL 10
#define CPOOL__SPELL (10000 * CPOOL__MS)

struct cpool__report {
    struct cpool__link link;
    cpool_event event;
    char message[512];
};

/* Standard error gets a few lines of each kind in each spell of time, from all pools together. The
 * counts order nothing, and a race costs a line at most. */
static void cpool__print_event(const cpool_event *event) {
    static struct {
        int64_t spell_end;
        uint64_t lines;
    } quotas[CPOOL_EVENT_DROPPED + 1];
    int64_t now = cpool__now();
    uint64_t before = 0;
    if (now >= CPOOL__LOAD(&quotas[event->kind].spell_end, RELAXED)) {
        CPOOL__STORE(&quotas[event->kind].spell_end, now + CPOOL__SPELL, RELAXED);
        before = CPOOL__EXCHANGE(&quotas[event->kind].lines, 0, RELAXED);
    }
    uint64_t line = CPOOL__ADD(&quotas[event->kind].lines, 1, RELAXED) + 1;
    if (line > CPOOL__LINES_PER_SPELL)
        return;
    char note[64] = "";
    if (line == CPOOL__LINES_PER_SPELL)
        snprintf(note, sizeof note, " (no more like this for a few seconds)");
    else if (before > CPOOL__LINES_PER_SPELL)
        snprintf(note, sizeof note, " (%llu like this were not shown)",
                 (unsigned long long)(before - CPOOL__LINES_PER_SPELL));
    fprintf(stderr, "cpool \"%s\": %s%s\n", event->pool_name, event->message, note);
}

/* Without the lock. */
static void cpool__tell(const cpool_policy *policy, cpool_event event) {
    int saved = errno;
    event.pool_name = policy->name;
    if (policy->observer)
        policy->observer(policy->observer_ctx, &event);
    else
        cpool__print_event(&event);
    errno = saved;
}

/* The rest is under the lock. */

/* The caller dispatches afterwards, which finds the report a worker. */
__attribute__((format(printf, 3, 4))) static void cpool__post(cpool *pool, cpool_event event,
                                                              const char *format, ...) {
    struct cpool__report *report =
        pool->report_count < CPOOL__REPORT_LIMIT ? cpool__allocate(sizeof *report) : NULL;
    if (!report) {
        pool->reports_dropped++;
        return;
    }
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(report->message, sizeof report->message, format, arguments);
    va_end(arguments);
    report->event = event;
    report->event.message = report->message;
    cpool__list_insert(&pool->reports, &report->link, NULL);
    pool->report_count++;
}

/* An event about the entry's latest loan. */
static cpool_event cpool__loan_event(cpool_event_kind kind, const struct cpool__entry *entry,
                                     int64_t age) {
    const char *site = CPOOL__LOAD(&entry->latch.site, RELAXED);
    return (cpool_event){.kind = kind,
                         .site = site ? site : "an unknown place",
                         .thread = CPOOL__LOAD(&entry->latch.thread, RELAXED),
                         .age_ms = age / CPOOL__MS};
}

/* Without a clock in the policy, hits leave no start time; all that is known is when that changed.
 */
static int64_t cpool__loan_start(const cpool *pool, const struct cpool__entry *entry) {
    return cpool__max(CPOOL__LOAD(&entry->used, RELAXED), pool->timed_since);
}

static void cpool__post_rollback(cpool *pool, const struct cpool__entry *entry) {
    cpool_event loan = cpool__loan_event(CPOOL_EVENT_ROLLBACK, entry, 0);
    pool->counters.rollbacks++;
    cpool__post(pool, loan,
                "rolled back a transaction that was left open by the loan from %s (thread %d): "
                "is a commit missing?",
                loan.site, loan.thread);
}

static bool cpool__needs_reporter(const cpool *pool) {
    return !pool->reporting && (pool->reports.first || pool->reports_dropped);
}

/* Delivers one report, releasing the lock meanwhile. */
static void cpool__deliver(cpool *pool) {
    struct cpool__report *report =
        CPOOL__ITEM(cpool__list_pop(&pool->reports), struct cpool__report, link);
    char loss[64];
    if (report) {
        pool->report_count--;
    } else {
        snprintf(loss, sizeof loss, "%llu reports were dropped",
                 (unsigned long long)pool->reports_dropped);
        pool->reports_dropped = 0;
    }
    cpool_policy policy = pool->policy;
    cpool__unlock(pool);
    cpool__tell(&policy, report ? report->event
                                : (cpool_event){.kind = CPOOL_EVENT_DROPPED, .message = loss});
    cpool__free(report);
    cpool__lock(pool);
}

static void cpool__free_reports(cpool *pool) {
    CPOOL__EACH (report, &pool->reports, struct cpool__report, link)
        cpool__free(report);
}

#endif
