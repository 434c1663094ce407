#ifndef CPOOL__SAMPLING_H
#define CPOOL__SAMPLING_H
#include "timing.h"
/* Which of a thread's loans are timed for the hold histogram, as a pure state machine. Each sample
 * stands for a run of loans whose length was drawn before they began, so a loan's own duration has
 * no say in whether it is picked. Runs lengthen while samples come fast, and infrequent loans are
 * all timed. */

#define CPOOL__LONGEST_MEAN_RUN 1024
#define CPOOL__SAMPLES_TOO_CLOSE (1 * CPOOL__MS)
#define CPOOL__SAMPLES_TOO_FAR (8 * CPOOL__MS)

struct cpool__sampler {
    uint64_t due;  /* the number of the loan to time next */
    int64_t since; /* when its run was drawn */
    uint32_t run, mean_run;
    uint32_t random;
};

static void cpool__draw_run(struct cpool__sampler *sampler, uint64_t first, int64_t now) {
    sampler->random = sampler->random * 1664525 + 1013904223;
    sampler->run = 1 + (sampler->random >> 16) % (2 * sampler->mean_run - 1);
    sampler->due = first + sampler->run - 1;
    sampler->since = now;
}

/* For how many loans the thread's loan number `loan` stands; 0 if it is not to be timed. */
static inline uint32_t cpool__sample_weight(struct cpool__sampler *sampler, uint64_t loan,
                                            int64_t now) {
    int64_t elapsed = now - sampler->since;
    if (!sampler->run || elapsed >= CPOOL__SAMPLES_TOO_FAR) { /* traffic has slowed: start over */
        int64_t passed = (int64_t)(loan + sampler->run - 1 - sampler->due);
        int64_t each_ms = sampler->run ? passed * CPOOL__MS / elapsed : 0;
        sampler->mean_run = (uint32_t)cpool__min(1 + each_ms, CPOOL__LONGEST_MEAN_RUN);
        cpool__draw_run(sampler, loan, now);
    }
    if (loan < sampler->due)
        return 0;
    uint32_t weight = sampler->run;
    if (elapsed < CPOOL__SAMPLES_TOO_CLOSE)
        sampler->mean_run =
            (uint32_t)cpool__min(2 * (int64_t)sampler->mean_run, CPOOL__LONGEST_MEAN_RUN);
    else /* a run that lasts too long is abandoned, and its loans go uncounted */
        sampler->mean_run =
            (uint32_t)cpool__min(sampler->mean_run, 1 + weight * CPOOL__MS / elapsed);
    cpool__draw_run(sampler, loan + 1, now);
    return weight;
}

#endif
