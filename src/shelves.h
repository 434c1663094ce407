#ifndef CPOOL__SHELVES_H
#define CPOOL__SHELVES_H
#include "rules.h"
#include "signals.h"
/* How any thread finds an idle connection, whichever thread released it.
 *
 * A set bit says that an entry may be idle. It stays set while the entry is lent and returned by
 * hits, which therefore write no shared line. A search that meets a busy entry clears its bit and
 * then flags it WATCHED, so that its release sets the bit again. Thus a search passes each busy
 * entry once, and: an entry that is not listed is busy and WATCHED, or one thread is between those
 * two steps and will look at it again. A thread that stops there hides that one connection, as if
 * it had borrowed it. All steps are sequentially consistent. */

static inline void cpool__enlist(struct cpool__entry *entry) {
    if (!(CPOOL__LOAD(&entry->shelf->listed, SEQ_CST) & entry->bit))
        CPOOL__OR(&entry->shelf->listed, entry->bit, SEQ_CST);
}

/* Flags a busy entry, whose word was `word`, and takes it off the list if its release is then sure
 * to notice. Returns the word, which may be idle after all. */
static uint64_t cpool__delist(cpool *pool, struct cpool__entry *entry, uint64_t word) {
    bool delisted = !(word & CPOOL__BIASED);
    if (delisted) {
        CPOOL__AND(&entry->shelf->listed, ~entry->bit, SEQ_CST);
        word = cpool__word(entry);
    }
    while (!(word & CPOOL__WATCHED) &&
           !CPOOL__CAS(&entry->latch.word, &word, word | CPOOL__WATCHED))
        continue;
    if (word & CPOOL__BIASED || cpool__is_idle(word)) {
        cpool__enlist(entry);
        /* A waiter or the patrol may have passed meanwhile, and a biased loan may end unheard. */
        if (CPOOL__LOAD(&pool->pending, SEQ_CST) || cpool__has_surplus(pool) ||
            cpool__word(entry) & CPOOL__DOOMED)
            cpool__renew_patrol(pool);
    }
    return word | CPOOL__WATCHED;
}

/* One pass over the shelves, lowest entry first. Traffic thus gathers on the low entries, and the
 * high ones fall idle and close. */
struct cpool__search {
    const struct cpool__rules *rules;
    uint32_t shelf, shelves_left;
    uint64_t bits;
    bool all; /* otherwise it spares entries that are not WATCHED: some thread has its turn there */
};

static inline struct cpool__search cpool__search_from(const struct cpool__rules *rules,
                                                      uint32_t shelf, bool all) {
    return (struct cpool__search){
        .rules = rules, .shelf = shelf - 1, .shelves_left = rules->shelf_count, .all = all};
}

/* The next entry that was idle, and its word at that moment; or NULL. */
static inline struct cpool__entry *cpool__search_next(cpool *pool, struct cpool__search *search,
                                                      uint64_t *word) {
    const struct cpool__rules *rules = search->rules;
    for (;;) {
        while (!search->bits) {
            if (!search->shelves_left)
                return NULL;
            search->shelves_left--;
            if (++search->shelf >= rules->shelf_count)
                search->shelf = 0;
            search->bits = CPOOL__LOAD(&rules->shelves[search->shelf]->listed, SEQ_CST);
        }
        struct cpool__entry *entry =
            rules->shelves[search->shelf]->entries[__builtin_ctzll(search->bits)];
        search->bits &= search->bits - 1;
        *word = cpool__word(entry);
        if (!search->all && !(*word & CPOOL__WATCHED))
            continue;
        if (!cpool__is_idle(*word))
            *word = cpool__delist(pool, entry, *word);
        if (cpool__is_idle(*word))
            return entry;
    }
}

/* After a failed swap: has the search look at the same entry again. */
static inline void cpool__search_again(struct cpool__search *search,
                                       const struct cpool__entry *entry) {
    search->bits |= entry->bit;
}

/* The rest is under the lock. */

static struct cpool__entry *cpool__entry_at(const cpool *pool, uint32_t index) {
    return pool->rules->shelves[index / CPOOL__SHELF_SIZE]->entries[index % CPOOL__SHELF_SIZE];
}

/* An entry without a connection, or NULL without memory. */
static struct cpool__entry *cpool__take_vacant(cpool *pool) {
    if (pool->vacant.first)
        return CPOOL__ITEM(cpool__list_pop(&pool->vacant), struct cpool__entry, link);
    uint32_t index = pool->entry_count;
    if (index == pool->rules->shelf_count * CPOOL__SHELF_SIZE) {
        struct cpool__shelf *shelf = cpool__allocate(sizeof *shelf);
        if (!shelf || !cpool__replace_rules(pool, pool->rules->terms, shelf)) {
            cpool__free(shelf);
            return NULL;
        }
    }
    struct cpool__entry *entry = cpool__allocate(sizeof *entry);
    if (!entry)
        return NULL;
    entry->latch.word = CPOOL__KEPT;
    entry->latch.ended = CPOOL__TENDED; /* no word is ever this */
    entry->pool = pool;
    entry->shelf = pool->rules->shelves[index / CPOOL__SHELF_SIZE];
    entry->bit = UINT64_C(1) << index % CPOOL__SHELF_SIZE;
    entry->shelf->entries[index % CPOOL__SHELF_SIZE] = entry;
    pool->entry_count++;
    return entry;
}

/* The new generation makes every old lease, and every swap that was being prepared, fail. */
static void cpool__vacate(cpool *pool, struct cpool__entry *entry) {
    uint64_t generation = (cpool__word(entry) & ~CPOOL__MARKS) + CPOOL__GENERATION;
    CPOOL__STORE(&entry->latch.word, generation | CPOOL__KEPT, SEQ_CST);
    entry->duty = CPOOL__VACANT;
    cpool__list_insert(&pool->vacant, &entry->link, pool->vacant.first);
}

/* Makes an entry of the caller's idle, for anyone to take. */
static void cpool__shelve(struct cpool__entry *entry) {
    entry->duty = CPOOL__CIRCULATING;
    cpool__change_word(entry, CPOOL__STATE, CPOOL__IDLE | CPOOL__WATCHED);
    cpool__enlist(entry);
}

/* Takes an entry of the caller's out of circulation. */
static void cpool__keep(struct cpool__entry *entry, enum cpool__duty duty) {
    entry->duty = duty;
    cpool__change_word(entry, CPOOL__STATE, CPOOL__KEPT);
}

static void cpool__rest(cpool *pool, struct cpool__entry *entry) {
    cpool__keep(entry, CPOOL__RESTING);
    entry->shelf->resting |= entry->bit;
    pool->resting++;
}

/* Takes an entry that is resting, or idle with this very word. */
static bool cpool__seize(cpool *pool, struct cpool__entry *entry, uint64_t word) {
    if (entry->duty != CPOOL__RESTING)
        return cpool__is_idle(word) && CPOOL__CAS(&entry->latch.word, &word, word | CPOOL__HELD);
    entry->shelf->resting &= ~entry->bit;
    pool->resting--;
    return true;
}

/* The lowest resting entry, or NULL. */
static struct cpool__entry *cpool__seize_resting(cpool *pool) {
    if (!pool->resting)
        return NULL;
    struct cpool__shelf *const *shelf = pool->rules->shelves;
    while (!(*shelf)->resting)
        shelf++;
    struct cpool__entry *entry = (*shelf)->entries[__builtin_ctzll((*shelf)->resting)];
    cpool__seize(pool, entry, CPOOL__KEPT);
    return entry;
}

#endif
