#ifndef CPOOL__RULES_H
#define CPOOL__RULES_H
#include "pool.h"
/* The terms and the directory of shelves are read without the lock, inside an epoch section. A
 * change publishes a copy, and the old one is freed once no section can still hold it. Nobody waits
 * for that, so a reader that has stopped delays only the free. */

/* Under the lock. Concurrency Kit 0.7.1 can end a grace period one epoch early on weakly ordered
 * CPUs, so each copy sits out two. */
static void cpool__reclaim_rules(cpool *pool) {
    for (int pass = 0; pass < 2 && pool->retired_rules.first; pass++) {
        cpool__grace_poll(&pool->writer);
        CPOOL__EACH (rules, &pool->retired_rules, struct cpool__rules, link) {
            if (!rules->grace.over)
                continue;
            if (--rules->graces_left) {
                cpool__grace_begin(&pool->writer, &rules->grace);
            } else {
                cpool__list_remove(&pool->retired_rules, &rules->link);
                cpool__free(rules);
            }
        }
    }
}

/* Under the lock: publishes `terms`, and `shelf` as one more if it is not NULL. False without
 * memory. */
static bool cpool__replace_rules(cpool *pool, struct cpool__terms terms,
                                 struct cpool__shelf *shelf) {
    struct cpool__rules *old = pool->rules;
    uint32_t count = old ? old->shelf_count : 0;
    struct cpool__rules *rules = cpool__allocate(sizeof *rules + (count + 1) * sizeof(void *));
    if (!rules)
        return false;
    rules->terms = terms;
    if (old)
        memcpy(rules->shelves, old->shelves, count * sizeof(void *));
    rules->shelves[count] = shelf;
    rules->shelf_count = count + (shelf != NULL);
    CPOOL__STORE(&pool->rules, rules, SEQ_CST); /* pairs with cpool__current_rules */
    if (old) {
        old->graces_left = 2;
        cpool__list_insert(&pool->retired_rules, &old->link, NULL);
        cpool__grace_begin(&pool->writer, &old->grace);
        cpool__reclaim_rules(pool);
    }
    return true;
}

/* Inside a section. */
static inline const struct cpool__rules *cpool__current_rules(const cpool *pool) {
    return CPOOL__LOAD(&pool->rules, SEQ_CST);
}

/* When no reader is left. */
static void cpool__free_retired_rules(cpool *pool) {
    CPOOL__EACH (rules, &pool->retired_rules, struct cpool__rules, link)
        cpool__free(rules);
}

#endif
