#ifndef CPOOL__ADVICE_H
#define CPOOL__ADVICE_H
/* Judges a pool's size by what happened between two snapshots. docs/observability.md gives the
 * rules in words. */
#include "api_reports.h"
#include "sink.h"

/* With a mean loan this long, the cure for a queue is shorter loans. */
#define CPOOL__SLOW_LOAN_SECONDS 0.1
/* Fewer ended loans than this say too little about a pool that nobody is turned away from. */
#define CPOOL__ENOUGH_SAMPLES 8

/* What happened between two snapshots. */
typedef struct cpool__traffic {
    double seconds;
    double wait_seconds; /* a loan, leaving out the time spent opening */
    uint64_t loans, samples, leaks;
    uint64_t turned_away;     /* because every connection was busy */
    uint64_t failed;          /* because no connection worked, or the pool was paused */
    uint32_t lent_throughout; /* at most: the fewer of those lent at each end */
} cpool__traffic;

/* A snapshot of a busy pool is not exact, so a counter may seem to fall. */
static uint64_t cpool__growth(uint64_t before, uint64_t after) {
    return after > before ? after - before : 0;
}

static cpool__traffic cpool__measure_traffic(const cpool_metrics *before,
                                             const cpool_metrics *after, cpool_advice *advice) {
    static const cpool_metrics start;
    /* The counters start again in a forked child. */
    if (!before || before->uptime_ns > after->uptime_ns ||
        before->stats.created > after->stats.created)
        before = &start;
#define CPOOL__GROWTH(member) cpool__growth(before->member, after->member)
    uint64_t paused = CPOOL__GROWTH(stats.timeouts_paused);
    cpool__traffic traffic = {
        .seconds = (double)(after->uptime_ns - before->uptime_ns) / 1e9,
        .loans = CPOOL__GROWTH(stats.acquired),
        .leaks = CPOOL__GROWTH(stats.leaks),
        .turned_away = cpool__growth(paused, CPOOL__GROWTH(stats.timeouts_exhausted)) +
                       CPOOL__GROWTH(stats.overloads),
        .failed = CPOOL__GROWTH(stats.timeouts_unusable) +
                  CPOOL__GROWTH(stats.timeouts_connect_failed) + paused,
        .lent_throughout = before->stats.acquired && before->stats.active < after->stats.active
                               ? before->stats.active
                               : after->stats.active};
    for (size_t i = 0; i < CPOOL_BUCKETS; i++)
        traffic.samples += CPOOL__GROWTH(hold.buckets[i]);
    uint64_t queued_ns = cpool__growth(CPOOL__GROWTH(open.sum_ns), CPOOL__GROWTH(wait.sum_ns));
    if (traffic.loans)
        traffic.wait_seconds = (double)queued_ns / 1e9 / (double)traffic.loans;
    if (traffic.samples)
        advice->hold_seconds = (double)CPOOL__GROWTH(hold.sum_ns) / 1e9 / (double)traffic.samples;
#undef CPOOL__GROWTH
    if (traffic.seconds > 0)
        advice->rate = (double)traffic.loans / traffic.seconds;
    advice->demand = advice->rate * advice->hold_seconds;
    advice->maximum = advice->suggested = after->stats.maximum;
    return traffic;
}

/* The demand plus twice its square root: arrivals at random then seldom find the pool full. */
static uint32_t cpool__size_with_headroom(double demand) {
    uint32_t size = 2;
    while (size < CPOOL_SIZE_LIMIT &&
           (size < demand || (size - demand) * (size - demand) < 4 * demand))
        size++;
    return size;
}

static void cpool__add_figure(cpool__sink *sink, double figure, const char *then) {
    int places = figure < 1 ? 3 : figure < 100 ? 1 : 0;
    double units = figure * (places == 3 ? 1000 : places ? 10 : 1) + 0.5;
    cpool__sink_decimal(sink, units < 1e19 ? (uint64_t)units : UINT64_MAX, places);
    cpool__sink_add(sink, "%s", then);
}

/* The verdicts that no size would change, or CPOOL_ADVICE_UNKNOWN. */
static cpool_finding cpool__judge_health(const cpool_advice *advice, const cpool__traffic *traffic,
                                         const cpool_stats *now, cpool__sink *say) {
    if (now->paused) {
        cpool__sink_add(say, "The pool is paused.");
        return CPOOL_ADVICE_UNAVAILABLE;
    }
    if (traffic->failed > traffic->turned_away) {
        cpool__sink_add(say,
                        "%llu callers timed out in a pause, or on connections that were dead or "
                        "would not open. "
                        "Look at the server and the network; no size cures that.",
                        (unsigned long long)traffic->failed);
        return CPOOL_ADVICE_UNAVAILABLE;
    }
    if (traffic->leaks) {
        cpool__sink_add(say,
                        "%llu loans passed leak_detection_threshold_ms. Fix the borrowers that the "
                        "leak reports name; a larger pool would only run out later.",
                        (unsigned long long)traffic->leaks);
        return CPOOL_ADVICE_LEAKING;
    }
    /* Only loans that end are timed, so one that never does is missing from the demand. */
    if (traffic->turned_away && traffic->lent_throughout * 2 >= now->maximum &&
        advice->demand * 2 < traffic->lent_throughout) {
        cpool__sink_add(say,
                        "Yet %u stay lent and %llu callers were turned away: loans are not coming "
                        "back. Timeout messages name the holders; so does "
                        "leak_detection_threshold_ms.",
                        traffic->lent_throughout, (unsigned long long)traffic->turned_away);
        return CPOOL_ADVICE_LEAKING;
    }
    return CPOOL_ADVICE_UNKNOWN;
}

static cpool_finding cpool__judge_shortage(cpool_advice *advice, const cpool__traffic *traffic,
                                           cpool__sink *say) {
    cpool__sink_add(say, "Callers wait ");
    cpool__add_figure(say, traffic->wait_seconds * 1e3, " ms on average");
    cpool__sink_add(say, " and %llu were turned away. ", (unsigned long long)traffic->turned_away);
    if (advice->hold_seconds >= CPOOL__SLOW_LOAN_SECONDS) {
        cpool__sink_add(say, "Borrowers are slow: speed up the queries, release before other work, "
                             "or give background jobs a pool of their own.");
        return CPOOL_ADVICE_SLOW_BORROWERS;
    }
    double offered = (double)(traffic->loans + traffic->turned_away) / traffic->seconds;
    double wanted = offered * advice->hold_seconds;
    /* A burst can overflow a pool whose mean demand is low. */
    advice->suggested =
        cpool__size_with_headroom(wanted > advice->maximum ? wanted : advice->maximum);
    cpool__sink_add(say,
                    "The pool is too small: try %u if the server has cores to spare. If loans then "
                    "take longer, the server is the limit: go back and speed up the queries.",
                    advice->suggested);
    return CPOOL_ADVICE_TOO_SMALL;
}

static cpool_finding cpool__judge_size(cpool_advice *advice, const cpool__traffic *traffic,
                                       const cpool_stats *now, cpool__sink *say) {
    if (traffic->seconds <= 0 ||
        traffic->samples < (traffic->turned_away ? 1 : CPOOL__ENOUGH_SAMPLES)) {
        cpool__sink_add(say, "Too few loans have been timed to judge the size.");
        return CPOOL_ADVICE_UNKNOWN;
    }
    bool queueing = traffic->wait_seconds * 4 > advice->hold_seconds;
    if (traffic->turned_away || (queueing && advice->demand * 4 >= now->maximum * 3.0))
        return cpool__judge_shortage(advice, traffic, say);
    /* A shorter wait may be only a probe's. */
    if (queueing && traffic->wait_seconds > 0.001 && now->total >= now->maximum) {
        cpool__sink_add(say, "Bursts fill the pool and queue briefly; the size is right.");
        return CPOOL_ADVICE_RIGHT;
    }
    uint32_t enough = cpool__size_with_headroom(
        advice->demand > traffic->lent_throughout ? advice->demand : traffic->lent_throughout);
    if (enough * 2 > now->maximum) {
        cpool__sink_add(say, "The size is right.");
        return CPOOL_ADVICE_RIGHT;
    }
    advice->suggested = enough;
    cpool__sink_add(say,
                    "The pool is too large: %u would serve this traffic, unless peaks are higher "
                    "or threads hold several connections at once.",
                    enough);
    return CPOOL_ADVICE_TOO_LARGE;
}

cpool_advice cpool_advise_between(const cpool_metrics *before, const cpool_metrics *after) {
    cpool_advice advice = {.verdict = CPOOL_ADVICE_UNKNOWN};
    cpool__sink say = {advice.message, sizeof advice.message, 0};
    if (!after || !after->stats.maximum) {
        cpool__sink_add(&say, "There is no pool to judge.");
        return advice;
    }
    cpool__traffic traffic = cpool__measure_traffic(before, after, &advice);
    cpool__add_figure(&say, advice.rate, " loans a second, held ");
    cpool__add_figure(&say, advice.hold_seconds * 1e3, " ms each, keep ");
    cpool__add_figure(&say, advice.demand, " of ");
    cpool__sink_add(&say, "%u connections busy. ", advice.maximum);
    advice.verdict = cpool__judge_health(&advice, &traffic, &after->stats, &say);
    if (advice.verdict == CPOOL_ADVICE_UNKNOWN)
        advice.verdict = cpool__judge_size(&advice, &traffic, &after->stats, &say);
    return advice;
}

cpool_advice cpool_advise(cpool *pool, cpool_metrics *since) {
    cpool_metrics now = cpool_get_metrics(pool);
    cpool_advice advice = cpool_advise_between(since, &now);
    if (since)
        *since = now;
    return advice;
}

const char *cpool_finding_name(cpool_finding verdict) {
    static const char *const names[] = {"unknown",        "right",   "too_large",  "too_small",
                                        "slow_borrowers", "leaking", "unavailable"};
    return (size_t)verdict < sizeof names / sizeof *names ? names[verdict] : "unknown";
}

#endif
