#ifndef CPOOL__BIAS_H
#define CPOOL__BIAS_H
#include "jobs.h"
/* Biased loans. A locked instruction can cost more than all the rest of a hit, so on a connection
 * that is lent hundreds of thousands of times a second, the borrowing thread ends its loan without
 * one. It announces the end in `ended`, looks at the word and, if that has no new flag, commits in
 * `ended`. The word still says LENT; whoever reads it next corrects it.
 *
 * A flag set just after that look goes unseen. So whoever needs the release to notice sets WATCHED,
 * fences all threads, and reads `ended`. Without an announcement there, the borrower is sure to see
 * the flag, and the loan becomes an ordinary one. With one, the borrower is ending the loan. Three
 * parties do this: the patrol, for a waiter or a closing, while the entry stays listed; a sweep
 * that is about to report a leak; and a thread that ends another's loan. The first such end stops
 * biasing in that pool for good. */

/* A connection is brisk for two laps after it made this many loans within one. Tests define
 * CPOOL__ALWAYS_BRISK to reach biased loans at once. */
#ifdef CPOOL__ALWAYS_BRISK
#define CPOOL__BRISK_LOANS 0
#define CPOOL__LAP (CPOOL_FOREVER / 4)
#else
#define CPOOL__BRISK_LOANS 1024
#define CPOOL__LAP (4 * CPOOL__MS)
#endif

enum cpool__bias {
    CPOOL__BIAS_ASKED = 1,
    CPOOL__BIAS_POSSIBLE = 2,
    CPOOL__BIAS_BANNED = 4
};

/* Under the lock. An adapter with hooks has no hits to speed up. */
static bool cpool__bias_undecided(const cpool *pool) {
    return !pool->hooked && pool->open && !pool->closed && !CPOOL__LOAD(&pool->bias, SEQ_CST);
}

/* For a worker with nothing else to do, since it can take a while. Releases the lock meanwhile. */
static void cpool__decide_bias(cpool *pool) {
    CPOOL__OR(&pool->bias, CPOOL__BIAS_ASKED, SEQ_CST);
    cpool__unlock(pool);
    if (cpool__fence_all_prepare())
        CPOOL__OR(&pool->bias, CPOOL__BIAS_POSSIBLE, SEQ_CST);
    cpool__lock(pool);
}

/* For the entry's owner: whether the hits that follow this loan are to be biased. */
static inline bool cpool__deserves_bias(const cpool *pool, struct cpool__entry *entry,
                                        uint64_t generation, int64_t now) {
    if (generation - entry->lap + 1 > CPOOL__BRISK_LOANS * CPOOL__GENERATION) {
        if (now - entry->lap_start <= CPOOL__LAP)
            entry->brisk_until = now + 2 * CPOOL__LAP;
        entry->lap = generation;
        entry->lap_start = now;
    }
    return now < entry->brisk_until &&
           CPOOL__LOAD(&pool->bias, SEQ_CST) == (CPOOL__BIAS_ASKED | CPOOL__BIAS_POSSIBLE);
}

/* Makes the biased loan in `word` an ordinary one. False if its borrower has begun to end it. */
static bool cpool__unbias(struct cpool__entry *entry, uint64_t word) {
    struct cpool__latch *latch = &entry->latch;
    const uint64_t loan = ~CPOOL__MARKS | CPOOL__BIASED;
    uint64_t biased = word & loan;
    while ((word & (loan | CPOOL__WATCHED)) == biased &&
           !CPOOL__CAS(&latch->word, &word, word | CPOOL__WATCHED))
        continue;
    cpool__fence_all();
    if ((CPOOL__LOAD(&latch->ended, SEQ_CST) & loan) == biased)
        return false;
    while ((word & loan) == biased && !CPOOL__CAS(&latch->word, &word, word & ~CPOOL__BIASED))
        continue;
    return true;
}

/* For a thread that would end another's biased loan. False if the borrower got there first.
 *
 * A borrower that loses may still announce, at any later time, and would overwrite a newer loan's
 * commit. Hence the ban: the winner's release sends the next loan out of line, where it is seen. */
static __attribute__((noinline)) bool cpool__intrude(cpool *pool, struct cpool__entry *entry,
                                                     uint64_t word) {
    CPOOL__OR(&pool->bias, CPOOL__BIAS_BANNED, SEQ_CST);
    return !(word & CPOOL__BIASED) || cpool__unbias(entry, word);
}

/* Under the lock, for the patrol: sees to each biased loan that was flagged and has not answered.
 */
static void cpool__chase_biased_loans(cpool *pool) {
    const uint64_t flagged = CPOOL__BIASED | CPOOL__WATCHED;
    for (uint32_t index = 0; index < pool->rules->shelf_count; index++) {
        struct cpool__shelf *shelf = pool->rules->shelves[index];
        for (uint64_t bits = CPOOL__LOAD(&shelf->listed, SEQ_CST); bits; bits &= bits - 1) {
            struct cpool__entry *entry = shelf->entries[__builtin_ctzll(bits)];
            uint64_t word = cpool__word(entry);
            if ((word & flagged) == flagged && !cpool__unbias(entry, word))
                cpool__renew_patrol(pool);
            if (word & CPOOL__DOOMED)
                cpool__retire_doomed(pool, entry);
        }
    }
}

#endif
