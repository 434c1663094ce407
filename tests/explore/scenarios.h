#ifndef EXPLORE_SCENARIOS_H
#define EXPLORE_SCENARIOS_H
#include "actors.h"

/* A scenario as it is written down. */
struct scenario {
    const char *name;
    const char *settings;        /* of the policy, in its text form */
    const char *scripts[ACTORS]; /* "verb verb:argument ..."; a prelude ends with "|" */
    enum adapter_kind adapter;
    int latency_us;   /* of the server */
    unsigned choices; /* the kinds that are explored; 0 means RACES */
    bool destroys;    /* cpool_destroy overlaps the actors' last releases and exits */
    unsigned deeper;  /* it is small enough for this many more departures than the rest */
};

/* Ended by one whose name is NULL. */
extern const struct scenario scenarios[];

/* A scenario that is ready to run. */
struct plan {
    cpool_policy policy;
    struct script scripts[ACTORS];
    unsigned actor_count;
    enum adapter_kind adapter;
    int64_t latency;
    unsigned choices;
    bool destroys, near_wrap, biased;
};

void plan_scenario(struct plan *plan, const struct scenario *scenario);
/* Makes one up with random_below. */
void plan_at_random(struct plan *plan);
/* Runs one schedule. It returns only if every check held. */
void run_plan(const struct plan *plan);

#endif
