#ifndef CPOOL__KIT_H
#define CPOOL__KIT_H
#include "status.h"
/* Every call into Concurrency Kit. A test replaces this section by defining its guard. */

#include <ck_epoch.h>
/* Version 0.7.1 returns `false` as a null pointer, which GCC refuses from C23 on. */
#if __STDC_VERSION__ > 201710L && !defined(__clang__)
#pragma push_macro("false")
#undef false
#define false 0
#include <ck_ring.h>
#pragma pop_macro("false")
#else
#include <ck_ring.h>
#endif

/* ThreadSanitizer cannot see the order that Concurrency Kit's assembly gives, so it is told. */
#if defined(__has_feature)
#if __has_feature(thread_sanitizer)
#define CPOOL__TSAN
#endif
#endif
#if defined(CPOOL__TSAN) || defined(__SANITIZE_THREAD__)
#include <sanitizer/tsan_interface.h>
#define CPOOL__HAPPENS_BEFORE(place) __tsan_release(place)
#define CPOOL__HAPPENS_AFTER(place) __tsan_acquire(place)
#else
#define CPOOL__HAPPENS_BEFORE(place) ((void)(place))
#define CPOOL__HAPPENS_AFTER(place) ((void)(place))
#endif

/* A ring has one producer. The multi-producer calls would spin behind a preempted thread. */
struct cpool__ring {
    ck_ring_t ring;
    ck_ring_buffer_t slots[32];
};

static void cpool__ring_init(struct cpool__ring *ring) {
    ck_ring_init(&ring->ring, sizeof ring->slots / sizeof *ring->slots);
}

/* A full ring drops the item. */
static inline void cpool__ring_push(struct cpool__ring *ring, void *item) {
    ck_ring_enqueue_spsc(&ring->ring, ring->slots, item);
}

static inline void *cpool__ring_pop(struct cpool__ring *ring) {
    void *item;
    return ck_ring_dequeue_spsc(&ring->ring, ring->slots, &item) ? item : NULL;
}

typedef ck_epoch_t cpool__epoch;
typedef ck_epoch_record_t cpool__reader;

/* Ends once every section that was open at its start has closed. */
struct cpool__grace {
    ck_epoch_entry_t entry;
    bool over;
};

static void cpool__epoch_init(cpool__epoch *epoch) {
    ck_epoch_init(epoch);
}

/* For as long as the epoch lives: Concurrency Kit never unlinks a reader. */
static void cpool__epoch_join(cpool__epoch *epoch, cpool__reader *reader) {
    ck_epoch_register(epoch, reader, NULL);
}

static inline void cpool__section_begin(cpool__reader *reader) {
    ck_epoch_begin(reader, NULL);
#ifndef CK_MD_TSO
    ck_pr_fence_memory(); /* version 0.7.1 lacks a barrier here */
#endif
}

static inline void cpool__section_end(cpool__reader *reader) {
    CPOOL__HAPPENS_BEFORE(reader->global);
    ck_epoch_end(reader, NULL);
}

static void cpool__grace_end(ck_epoch_entry_t *entry) {
    ((struct cpool__grace *)(void *)entry)->over = true;
}

static void cpool__grace_begin(cpool__reader *writer, struct cpool__grace *grace) {
    grace->over = false;
    ck_epoch_call(writer, &grace->entry, cpool__grace_end);
}

/* Ends what grace periods it can, without waiting. */
static void cpool__grace_poll(cpool__reader *writer) {
    ck_epoch_poll(writer);
    CPOOL__HAPPENS_AFTER(writer->global);
}

#endif
