#ifndef CPOOL__LANES_H
#define CPOOL__LANES_H
#include "pool.h"
/* Which lane each thread has in each pool. A thread finds its lane in a table of its own, at the
 * pool's index. The registry's lock covers all changes: a thread's first use of a pool, its exit,
 * and a pool's creation and end. It is taken before any pool's lock.
 *
 * A lane holds only hints, so a thread that exits or stops keeps no connection from anyone. With
 * the last pool, everything here is given back, so that the code can be unloaded. */

#ifndef CPOOL_STATIC
__thread struct cpool__table cpool__table;
#endif

/* A thread that has lanes. */
struct cpool__guest {
    struct cpool__link link;
    struct cpool__table *table;
    struct cpool__lane_head *first_lanes[8]; /* its table, until that must grow */
};

static __thread struct cpool__guest cpool__guest;

static struct {
    cpool__mutex mutex;
    cpool **pools; /* by index */
    uint32_t capacity, count;
    uint32_t first_gap; /* no index below this is free */
    struct cpool__list guests;
    cpool__exit_hook exit_hook; /* one for all pools: a process has few thread keys */
} cpool__registry = {.mutex = CPOOL__MUTEX_INITIALIZER};

static struct cpool__lane *cpool__whole_lane(struct cpool__lane_head *head) {
    return (struct cpool__lane *)(void *)head;
}

/* The calling thread's lane, or NULL. */
static inline struct cpool__lane *cpool__own_lane(const cpool *pool) {
    return cpool__whole_lane(cpool__lane_at(pool->index));
}

static void cpool__dismiss_guest(struct cpool__guest *guest) {
    struct cpool__table *table = guest->table;
    for (uint32_t index = 0; index < table->size; index++) {
        struct cpool__lane *lane = cpool__whole_lane(table->lanes[index]);
        if (!lane)
            continue;
        struct cpool__list *spares = &cpool__registry.pools[index]->spare_lanes;
        lane->guest = NULL;
        cpool__list_insert(spares, &lane->spare, spares->first);
    }
    if (table->lanes != guest->first_lanes)
        cpool__free(table->lanes);
    table->lanes = NULL;
    table->size = 0;
    table->thread = 0;
    cpool__list_remove(&cpool__registry.guests, &guest->link);
    memset(guest, 0, sizeof *guest);
}

static void cpool__on_thread_exit(void *argument) {
    struct cpool__guest *guest = argument;
    cpool__mutex_lock(&cpool__registry.mutex);
    if (guest->table)
        cpool__dismiss_guest(guest);
    cpool__mutex_unlock(&cpool__registry.mutex);
}

/* Makes the calling thread's table reach `index`. False without memory. */
static bool cpool__extend_table(uint32_t index) {
    struct cpool__guest *guest = &cpool__guest;
    struct cpool__table *table = &cpool__table;
    if (!guest->table) {
        if (!cpool__exit_hook_arm(cpool__registry.exit_hook, guest))
            return false;
        guest->table = table;
        table->thread = cpool__thread_id();
        table->lanes = guest->first_lanes;
        table->size = sizeof guest->first_lanes / sizeof(void *);
        cpool__list_insert(&cpool__registry.guests, &guest->link, NULL);
    }
    if (index < table->size)
        return true;
    uint32_t size = index + index / 2;
    struct cpool__lane_head **lanes = cpool__allocate(size * sizeof(void *));
    if (!lanes)
        return false;
    memcpy(lanes, table->lanes, table->size * sizeof(void *));
    if (table->lanes != guest->first_lanes)
        cpool__free(table->lanes);
    table->lanes = lanes;
    table->size = size;
    return true;
}

static struct cpool__lane *cpool__spare_lane(cpool *pool) {
    if (pool->spare_lanes.first)
        return CPOOL__ITEM(cpool__list_pop(&pool->spare_lanes), struct cpool__lane, spare);
    struct cpool__lane *lane = cpool__allocate(sizeof *lane);
    if (!lane)
        return NULL;
    cpool__ring_init(&lane->ring);
    cpool__epoch_join(&pool->epoch, &lane->reader);
    lane->older = pool->lanes;
    CPOOL__STORE(&pool->lanes, lane, RELEASE); /* pairs with the walk in the statistics */
    return lane;
}

static __attribute__((noinline)) struct cpool__lane *cpool__open_lane(cpool *pool) {
    cpool__mutex_lock(&cpool__registry.mutex);
    struct cpool__lane *lane = cpool__extend_table(pool->index) ? cpool__spare_lane(pool) : NULL;
    if (lane) {
        lane->guest = &cpool__guest;
        lane->turn_start = 0;
        cpool__table.lanes[pool->index] = &lane->head;
    }
    cpool__mutex_unlock(&cpool__registry.mutex);
    return lane;
}

/* The calling thread's lane, made if need be. NULL without memory. */
static inline struct cpool__lane *cpool__need_lane(cpool *pool) {
    struct cpool__lane *lane = cpool__own_lane(pool);
    return CPOOL__LIKELY(lane) ? lane : cpool__open_lane(pool);
}

/* With the registry's lock: gives the pool its index. Returns what was lacking, or NULL. */
static const char *cpool__register(cpool *pool) {
    if (!cpool__registry.count &&
        !cpool__exit_hook_create(&cpool__registry.exit_hook, cpool__on_thread_exit))
        return "thread key";
    if (cpool__registry.count == cpool__registry.capacity) {
        uint32_t capacity = 2 * cpool__registry.capacity + 8;
        cpool **pools = cpool__allocate(capacity * sizeof(void *));
        if (!pools) {
            if (!cpool__registry.count)
                cpool__exit_hook_delete(cpool__registry.exit_hook);
            return "memory";
        }
        if (cpool__registry.count)
            memcpy(pools, cpool__registry.pools, cpool__registry.count * sizeof(void *));
        cpool__free(cpool__registry.pools);
        cpool__registry.pools = pools;
        cpool__registry.capacity = capacity;
    }
    while (cpool__registry.pools[cpool__registry.first_gap])
        cpool__registry.first_gap++;
    pool->head.slot = pool->index = cpool__registry.first_gap;
    cpool__registry.pools[pool->index] = pool;
    cpool__registry.count++;
    return NULL;
}

/* Frees the pool's lanes and index. */
static void cpool__unregister(cpool *pool) {
    cpool__mutex_lock(&cpool__registry.mutex);
    for (struct cpool__lane *lane = pool->lanes, *older; lane; lane = older) {
        older = lane->older;
        if (lane->guest)
            lane->guest->table->lanes[pool->index] = NULL;
        cpool__free(lane);
    }
    cpool__registry.pools[pool->index] = NULL;
    if (pool->index < cpool__registry.first_gap)
        cpool__registry.first_gap = pool->index;
    if (!--cpool__registry.count) {
        CPOOL__EACH (guest, &cpool__registry.guests, struct cpool__guest, link)
            cpool__dismiss_guest(guest);
        cpool__exit_hook_delete(cpool__registry.exit_hook);
        cpool__free(cpool__registry.pools);
        cpool__registry.pools = NULL;
        cpool__registry.capacity = 0;
    }
    cpool__mutex_unlock(&cpool__registry.mutex);
}

#endif
