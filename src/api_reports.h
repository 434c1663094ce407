#ifndef CPOOL__API_REPORTS_H
#define CPOOL__API_REPORTS_H
#include "api.h"

/* ---- Reports ---------------------------------------------------------------------------------
 * Each comes as a call on live pools, which costs one cpool_get_metrics a pool, and as a pure
 * function of snapshots. Any thread may call them. The locale changes no result. */

#ifdef __cplusplus
extern "C" {
#endif

/* The metrics of `count` pools in Prometheus's text format, for the caller to free; NULL on
 * failure. The label `pool` is the policy's name. Where names repeat, later pools also get
 * duplicate="1", "2" and so on, since Prometheus drops series whose labels are the same. */
CPOOL_API char *cpool_prometheus(cpool *const *pools, size_t count, cpool_error *error);
CPOOL_API char *cpool_prometheus_of(const cpool_metrics *snapshots, size_t count,
                                    cpool_error *error);

#define CPOOL_PROMETHEUS_CONTENT_TYPE "text/plain; version=0.0.4; charset=utf-8"

typedef enum cpool_finding {
    CPOOL_ADVICE_UNKNOWN,        /* too few loans to judge */
    CPOOL_ADVICE_RIGHT,          /* leave the size alone */
    CPOOL_ADVICE_TOO_LARGE,      /* half the ceiling would do */
    CPOOL_ADVICE_TOO_SMALL,      /* short loans, and callers queue or time out */
    CPOOL_ADVICE_SLOW_BORROWERS, /* callers queue or time out because loans are long */
    CPOOL_ADVICE_LEAKING,        /* loans are not coming back */
    CPOOL_ADVICE_UNAVAILABLE     /* the server is failing or the pool is paused */
} cpool_finding;

typedef struct cpool_advice {
    cpool_finding verdict;
    double rate;         /* loans a second */
    double hold_seconds; /* the mean of the sampled loans */
    double demand;       /* rate * hold: connections in use on average */
    uint32_t maximum;    /* the ceiling */
    uint32_t suggested;  /* a better ceiling if too large or too small; otherwise the same */
    char message[512];   /* the figures, the verdict and what to do */
} cpool_advice;

/* Judges the pool's size by its traffic. With `since` NULL that is over the pool's whole life.
 * Otherwise it is since that snapshot, which is then replaced by the present one: start with a
 * zeroed snapshot and call this every minute or so. */
CPOOL_API cpool_advice cpool_advise(cpool *pool, cpool_metrics *since);

/* The same between two snapshots of one pool. `before` may be NULL. */
CPOOL_API cpool_advice cpool_advise_between(const cpool_metrics *before,
                                            const cpool_metrics *after);

/* The verdict as a word, such as "too_small". */
CPOOL_API const char *cpool_finding_name(cpool_finding verdict);

#ifdef __cplusplus
}
#endif

#endif
