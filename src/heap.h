#ifndef CPOOL__HEAP_H
#define CPOOL__HEAP_H
#include "api.h"
#include "os.h"
/* A binary heap of waiters, earliest alarm first. Each waiter knows its place, so that any of them
 * can be moved or removed in logarithmic time. */

struct cpool__heap {
    struct cpool__waiter **items;
    size_t count, capacity;
};

static void cpool__heap_put(struct cpool__heap *heap, struct cpool__waiter *waiter, size_t place) {
    heap->items[place] = waiter;
    waiter->place = place;
}

/* Restores the order after the waiter's alarm has changed. */
static void cpool__heap_sift(struct cpool__heap *heap, struct cpool__waiter *waiter) {
    size_t place = waiter->place;
    for (; place && waiter->alarm < heap->items[(place - 1) / 2]->alarm; place = (place - 1) / 2)
        cpool__heap_put(heap, heap->items[(place - 1) / 2], place);
    for (size_t child; (child = 2 * place + 1) < heap->count; place = child) {
        if (child + 1 < heap->count && heap->items[child + 1]->alarm < heap->items[child]->alarm)
            child++;
        if (heap->items[child]->alarm >= waiter->alarm)
            break;
        cpool__heap_put(heap, heap->items[child], place);
    }
    cpool__heap_put(heap, waiter, place);
}

/* Adds a waiter with no alarm set. False without memory. */
static bool cpool__heap_add(struct cpool__heap *heap, struct cpool__waiter *waiter) {
    if (heap->count == heap->capacity) {
        size_t capacity = heap->capacity ? 2 * heap->capacity : 16;
        struct cpool__waiter **items = cpool__allocate(capacity * sizeof(void *));
        if (!items)
            return false;
        if (heap->count)
            memcpy(items, heap->items, heap->count * sizeof(void *));
        cpool__free(heap->items);
        heap->items = items;
        heap->capacity = capacity;
    }
    waiter->alarm = CPOOL_FOREVER;
    cpool__heap_put(heap, waiter, heap->count++);
    return true;
}

static bool cpool__heap_has(const struct cpool__heap *heap, const struct cpool__waiter *waiter) {
    return waiter->place < heap->count && heap->items[waiter->place] == waiter;
}

static void cpool__heap_remove(struct cpool__heap *heap, struct cpool__waiter *waiter) {
    struct cpool__waiter *last = heap->items[--heap->count];
    if (last != waiter) {
        last->place = waiter->place;
        cpool__heap_sift(heap, last);
    }
}

#endif
