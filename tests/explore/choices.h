#ifndef EXPLORE_CHOICES_H
#define EXPLORE_CHOICES_H
/* Everything that can vary in a run is a choice, so its choices name a schedule and replay it.
 * Option 0 is the uneventful one. Taking any other is a departure. */

#include <stdbool.h>
#include <stdint.h>

enum choice {
    PREEMPT,   /* which other thread runs instead of this one's next step */
    SUCCESSOR, /* which thread runs when this one blocks */
    TIMER,     /* whether all threads stall until the next timer fires */
    STALE,     /* which older store a load reads */
    SPURIOUS,  /* whether a wait is interrupted */
    SHORTAGE,  /* whether the system refuses this request, or all from here on */
    FREEZE,    /* whether this thread stops until the others have finished */
    CHOICES
};

#define ONLY(choice) (1u << (choice))
#define RACES (ONLY(PREEMPT) | ONLY(SUCCESSOR) | ONLY(TIMER) | ONLY(STALE) | ONLY(SPURIOUS))

/* The kinds that may depart at present. */
extern unsigned open_choices;
/* How often each kind has departed, over all runs. */
extern uint64_t departures[CHOICES];

unsigned choose_among(enum choice kind, unsigned options);

static inline unsigned choose(enum choice kind, unsigned options) {
    return options > 1 && open_choices & ONLY(kind) ? choose_among(kind, options) : 0;
}

/* The next run follows this seed, and so does random_below. */
void follow_seed(uint64_t seed);
unsigned random_below(unsigned limit);

/* The next run follows a path such as "12:1,40:2", or "none". False if that is malformed. */
bool follow_path(const char *text);
/* Moves on to the next path of at most `bound` departures, from "none" onwards. The paths are dealt
 * out to `parts` searches. False when this one has had all of its own. */
bool follow_next_path(unsigned bound, unsigned part, unsigned parts);

/* Prints the seed or path of this run to standard error. */
void print_schedule(void);

#endif
