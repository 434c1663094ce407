#ifndef CPOOL__BACKOFF_H
#define CPOOL__BACKOFF_H
#include "timing.h"
/* When opening is shut after failures, as a pure state machine. All zeroes is the healthy state. */

#define CPOOL__FIRST_PAUSE (10 * CPOOL__MS)
#define CPOOL__LONGEST_PAUSE (5000 * CPOOL__MS)

struct cpool__backoff {
    int64_t pause;     /* the latest one; 0 while opening works */
    int64_t until;     /* when it ends */
    uint32_t round;    /* opens that start in the same round fail as one */
    uint32_t failures; /* rounds that failed in a row */
    bool permanent;
    bool suspicious; /* the next open is a trial */
};

/* An open that started in `round` has failed. */
static void cpool__backoff_fail(struct cpool__backoff *backoff, uint32_t round, bool permanent,
                                int64_t now) {
    if (round == backoff->round) {
        backoff->round++;
        backoff->failures++;
        backoff->pause = backoff->pause ? cpool__min(2 * backoff->pause, CPOOL__LONGEST_PAUSE)
                                        : CPOOL__FIRST_PAUSE;
        backoff->until = now + backoff->pause;
        backoff->permanent = permanent;
        backoff->suspicious = true;
    } else if (permanent && backoff->failures) {
        backoff->until = cpool__max(backoff->until, now + CPOOL__FIRST_PAUSE);
        backoff->permanent = true;
    }
}

/* A trial has answered. */
static void cpool__backoff_clear(struct cpool__backoff *backoff) {
    *backoff = (struct cpool__backoff){.round = backoff->round};
}

#endif
