#ifndef CPOOL__PROMETHEUS_H
#define CPOOL__PROMETHEUS_H
/* Snapshots in Prometheus's text format. A family's samples must stand together, so the pools are
 * the inner loop. */
#include "api_reports.h"
#include "sink.h"

#include <stdlib.h>

/* A name's every byte can become three, and `duplicate` can follow. */
typedef struct cpool__labels {
    char text[sizeof((cpool_policy *)0)->name * 3 + 48];
    size_t name_length;
} cpool__labels;

/* The length of the well-formed UTF-8 character at `text`, or 0. */
static size_t cpool__character_length(const unsigned char *text, size_t available) {
    unsigned first = text[0];
    if (first < 0x80)
        return 1;
    size_t length = first < 0xe0 ? 2 : first < 0xf0 ? 3 : 4;
    if (first < 0xc2 || first > 0xf4 || length > available)
        return 0;
    for (size_t i = 1; i < length; i++)
        if ((text[i] & 0xc0) != 0x80)
            return 0;
    /* The second byte rules out overlong forms, surrogates and code points past U+10FFFF. */
    unsigned least = first == 0xe0 ? 0xa0 : first == 0xf0 ? 0x90 : 0x80;
    unsigned most = first == 0xed ? 0x9f : first == 0xf4 ? 0x8f : 0xbf;
    return text[1] >= least && text[1] <= most ? length : 0;
}

/* Fills labels[index]. Bad UTF-8 would make Prometheus refuse the page, so it becomes U+FFFD. */
static void cpool__label_pool(cpool__labels *labels, size_t index, const cpool_policy *policy) {
    cpool__labels *own = &labels[index];
    cpool__sink sink = {own->text, sizeof own->text, 0};
    cpool__sink_add(&sink, "pool=\"");
    for (size_t i = 0; i < sizeof policy->name && policy->name[i];) {
        const char *next = policy->name + i;
        size_t length =
            cpool__character_length((const unsigned char *)next, sizeof policy->name - i);
        if (!length)
            cpool__sink_add(&sink, "\xef\xbf\xbd");
        else if (strchr("\\\"\n", *next))
            cpool__sink_add(&sink, "\\%c", *next == '\n' ? 'n' : *next);
        else
            cpool__sink_add(&sink, "%.*s", (int)length, next);
        i += length ? length : 1;
    }
    cpool__sink_add(&sink, "\"");
    own->name_length = sink.length;
    size_t earlier = 0;
    for (size_t i = 0; i < index; i++)
        earlier += labels[i].name_length == own->name_length &&
                   !memcmp(labels[i].text, own->text, own->name_length);
    if (earlier)
        cpool__sink_add(&sink, ",duplicate=\"%zu\"", earlier);
}

/* One series of each pool. The first of a family has its help text. */
typedef struct cpool__series {
    const char *family, *label;
    size_t offset, size; /* of its value in cpool_metrics */
    const char *help;
} cpool__series;

static void cpool__write_histogram(cpool__sink *sink, const char *family, const char *labels,
                                   const cpool_histogram *histogram) {
    unsigned long long count = 0;
    for (size_t i = 0; i < CPOOL_BUCKETS; i++) {
        count += histogram->buckets[i];
        cpool__sink_add(sink, "cpool_%s_bucket{%s,le=\"", family, labels);
        if (cpool_bucket_bound_ns(i) == CPOOL_FOREVER)
            cpool__sink_add(sink, "+Inf");
        else
            cpool__sink_decimal(sink, (uint64_t)cpool_bucket_bound_ns(i), 9);
        cpool__sink_add(sink, "\"} %llu\n", count);
    }
    cpool__sink_add(sink, "cpool_%s_sum{%s} ", family, labels);
    cpool__sink_decimal(sink, histogram->sum_ns, 9);
    cpool__sink_add(sink, "\ncpool_%s_count{%s} %llu\n", family, labels, count);
}

static void cpool__write_series(cpool__sink *sink, const cpool__series *series,
                                const cpool_metrics *snapshots, const cpool__labels *labels,
                                size_t count) {
    bool histogram = series->size == sizeof(cpool_histogram);
    const char *type = strstr(series->family, "_total") ? "counter" : "gauge";
    if (series->help)
        cpool__sink_add(sink, "# HELP cpool_%s %s\n# TYPE cpool_%s %s\n", series->family,
                        series->help, series->family, histogram ? "histogram" : type);
    for (size_t i = 0; i < count; i++) {
        const void *place = (const char *)&snapshots[i] + series->offset;
        if (histogram) {
            cpool__write_histogram(sink, series->family, labels[i].text, place);
            continue;
        }
        unsigned long long value = series->size == sizeof(uint64_t)   ? *(const uint64_t *)place
                                   : series->size == sizeof(uint32_t) ? *(const uint32_t *)place
                                                                      : *(const bool *)place;
        cpool__sink_add(sink, "cpool_%s{%s%s} %llu\n", series->family, labels[i].text,
                        series->label, value);
    }
}

static void cpool__write_page(cpool__sink *sink, const cpool_metrics *snapshots,
                              const cpool__labels *labels, size_t count) {
#define CPOOL__VALUE_AT(member) offsetof(cpool_metrics, member), sizeof snapshots->member
#define CPOOL__SERIES(family, member, help)                                                        \
    { family, "", CPOOL__VALUE_AT(member), help }
#define CPOOL__BY_STATE(state, help)                                                               \
    { "connections", ",state=\"" #state "\"", CPOOL__VALUE_AT(stats.state), help }
#define CPOOL__BY_CAUSE(cause, help)                                                               \
    { "timeouts_total", ",cause=\"" #cause "\"", CPOOL__VALUE_AT(stats.timeouts_##cause), help }
#define CPOOL__BY_REASON(reason, index, help)                                                      \
    { "closed_total", ",reason=\"" #reason "\"", CPOOL__VALUE_AT(stats.closed_for[index]), help }
    _Static_assert(CPOOL_CLOSE_REASONS == 10, "each close reason needs a series");
    static const cpool__series all[] = {
        CPOOL__BY_STATE(idle, "Connections, by state."),
        CPOOL__BY_STATE(active, NULL),
        CPOOL__BY_STATE(checking, NULL),
        CPOOL__BY_STATE(opening, NULL),
        CPOOL__BY_STATE(closing, NULL),
        CPOOL__SERIES("maximum_connections", stats.maximum, "The ceiling on connections."),
        CPOOL__SERIES("minimum_connections", policy.minimum_idle, "The floor on connections."),
        CPOOL__SERIES("pending_callers", stats.pending, "Callers waiting for a connection."),
        CPOOL__SERIES("stuck_calls", stats.stuck, "Adapter calls running past their limit."),
        CPOOL__SERIES("paused", stats.paused, "1 while lending is paused."),
        CPOOL__SERIES("acquired_total", stats.acquired, "Loans made."),
        CPOOL__SERIES("waited_total", stats.waited, "Loans made after queueing."),
        CPOOL__BY_CAUSE(exhausted, "Acquires that timed out, by cause."),
        CPOOL__BY_CAUSE(unusable, NULL),
        CPOOL__BY_CAUSE(connect_failed, NULL),
        CPOOL__SERIES("overloads_total", stats.overloads, "Callers refused by a full queue."),
        CPOOL__SERIES("opened_total", stats.created, "Connections opened."),
        CPOOL__SERIES("open_failures_total", stats.open_failures, "Opens that failed."),
        CPOOL__BY_REASON(lifetime, CPOOL_CLOSE_LIFETIME, "Connections closed, by reason."),
        CPOOL__BY_REASON(idle, CPOOL_CLOSE_IDLE, NULL),
        CPOOL__BY_REASON(dead, CPOOL_CLOSE_DEAD, NULL),
        CPOOL__BY_REASON(reset_failed, CPOOL_CLOSE_RESET_FAILED, NULL),
        CPOOL__BY_REASON(evicted, CPOOL_CLOSE_EVICTED, NULL),
        CPOOL__BY_REASON(refreshed, CPOOL_CLOSE_REFRESHED, NULL),
        CPOOL__BY_REASON(surplus, CPOOL_CLOSE_SURPLUS, NULL),
        CPOOL__BY_REASON(uses, CPOOL_CLOSE_USES, NULL),
        CPOOL__BY_REASON(detached, CPOOL_CLOSE_DETACHED, NULL),
        CPOOL__BY_REASON(shutdown, CPOOL_CLOSE_SHUTDOWN, NULL),
        CPOOL__SERIES("leaks_total", stats.leaks, "Loans held past the leak threshold."),
        CPOOL__SERIES("rollbacks_total", stats.rollbacks, "Transactions that borrowers left open."),
        CPOOL__SERIES("wait_seconds", wait, "Time queued, for each loan made."),
        CPOOL__SERIES("hold_seconds", hold, "Time held, estimated from a sample."),
        CPOOL__SERIES("open_seconds", open, "Time to open a connection.")};
#undef CPOOL__BY_REASON
#undef CPOOL__BY_CAUSE
#undef CPOOL__BY_STATE
#undef CPOOL__SERIES
#undef CPOOL__VALUE_AT
    for (size_t i = 0; i < sizeof all / sizeof *all; i++)
        cpool__write_series(sink, &all[i], snapshots, labels, count);
}

char *cpool_prometheus_of(const cpool_metrics *snapshots, size_t count, cpool_error *error) {
    if (count && !snapshots) {
        cpool_fail(error, CPOOL_INVALID, "snapshots is NULL");
        return NULL;
    }
    cpool__sink page = {NULL, 0, 0};
    cpool__labels *labels = calloc(count ? count : 1, sizeof *labels);
    if (labels) {
        for (size_t i = 0; i < count; i++)
            cpool__label_pool(labels, i, &snapshots[i].policy);
        cpool__write_page(&page, snapshots, labels, count);
        page = (cpool__sink){malloc(page.length + 1), page.length + 1, 0};
    }
    if (page.buffer)
        cpool__write_page(&page, snapshots, labels, count);
    else
        cpool_fail(error, CPOOL_SYSTEM, "no memory for the metrics of %zu pools", count);
    free(labels);
    return page.buffer;
}

char *cpool_prometheus(cpool *const *pools, size_t count, cpool_error *error) {
    for (size_t i = 0; i < count; i++)
        if (!pools || !pools[i]) {
            cpool_fail(error, CPOOL_INVALID, "pool %zu is NULL", i);
            return NULL;
        }
    cpool_metrics *snapshots = calloc(count ? count : 1, sizeof *snapshots);
    if (!snapshots) {
        cpool_fail(error, CPOOL_SYSTEM, "no memory for snapshots of %zu pools", count);
        return NULL;
    }
    for (size_t i = 0; i < count; i++)
        snapshots[i] = cpool_get_metrics(pools[i]);
    char *page = cpool_prometheus_of(snapshots, count, error);
    free(snapshots);
    return page;
}

#endif
