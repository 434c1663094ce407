#ifndef EXPLORE_SUBJECT_H
#define EXPLORE_SUBJECT_H

#include <stdbool.h>

struct cpool;

/* Whether the machine has membarrier. With it, every hit is a biased loan; without, none is. */
extern bool biased;

/* Starts a new pool's generations, ring indices, epoch and counters just below wrap-around. */
void start_near_wrap(struct cpool *pool);
/* Whether the calling thread's next loans will be hits, and biased if they should be. */
bool has_hits_ahead(const struct cpool *pool, unsigned hits);

#endif
