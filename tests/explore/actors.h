#ifndef EXPLORE_ACTORS_H
#define EXPLORE_ACTORS_H
/* The pool's users. Each is a thread that follows a script of verbs, which actors.c lists. */

#include "world.h"

#define ACTORS 4
#define SCRIPT_LENGTH 24
#define HOLDINGS 4

struct actor;

struct verb {
    const char *name;
    void (*perform)(struct actor *actor, int64_t argument);
    /* For random scripts: how often it is drawn, and with which arguments. */
    unsigned weight;
    int64_t arguments[4];
    bool exclusive; /* only one actor may use it, or its effects would have no known order */
};

struct action {
    const struct verb *verb;
    int64_t argument;
};

/* The first `prelude` actions run alone and undisturbed, to set the scene. */
struct script {
    unsigned length, prelude;
    struct action actions[SCRIPT_LENGTH];
};

struct loan {
    cpool_lease lease;
    unsigned copies; /* that have yet to be ended */
    bool was_shared;
    bool ending, ended; /* an end has begun; one has succeeded */
    int64_t start_idle;
};

struct actor {
    const struct script *script;
    int thread;
    bool racing; /* its prelude is over */
    struct loan *loans[HOLDINGS];
    unsigned loan_count;
    cpool_loop *loop;
    int doorbell; /* that the loop's wake function rings, or -1 */
    struct {
        cpool_request *request;
        struct attempt attempt;
    } requests[HOLDINGS];
    unsigned request_count;
};

/* Ended by one whose name is NULL. */
extern const struct verb verbs[];

void actors_begin(void);
void perform(struct actor *actor, struct action action);
/* Ends the actor's loans and closes its loop: all that may overlap cpool_destroy. */
void wind_up(struct actor *actor);
/* Borrows every connection that the ceiling allows at once, and returns them. */
void borrow_all(struct actor *actor);

#endif
