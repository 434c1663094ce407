#ifndef DROPIN_PART_H
#define DROPIN_PART_H
#include "common.h"

/* A separately compiled user of cpool: another file, a private copy or a shared object. */
typedef struct part {
    cpool *(*create)(uint32_t size);
    int (*cycle)(cpool *pool);
    cpool_status (*release)(cpool_lease *lease);
    cpool_stats (*stats)(cpool *pool);
    cpool_status (*destroy)(cpool *pool, int64_t timeout_ms);
} part;

#endif
