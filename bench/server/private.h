/* Included ahead of the HTTP example's sources, this makes it the same server without a pool: each
 * loop has maximum_pool_size connections of its own, on a stack, with no lock, clock or check. */
#ifndef BENCH_SERVER_PRIVATE_H
#define BENCH_SERVER_PRIVATE_H
#include "cpool_postgres.h"

/* Returns a real pool, which stays unused and so opens nothing. */
cpool *private_create(const cpool_postgres_options *options, const cpool_policy *policy,
                      cpool_error *error);
cpool_loop *private_open(cpool *pool, void (*wake)(void *), void *wake_ctx, cpool_error *error);
cpool_status private_acquire(cpool_loop *loop, cpool_request *request, cpool_error *error);
cpool_request *private_collect(cpool_loop *loop, cpool_error *error);
void private_cancel(cpool_loop *loop, const cpool_request *request);
void private_release(const cpool_lease *lease);
void private_evict(const cpool_lease *lease);
void private_close(cpool_loop *loop);

#undef cpool_loop_acquire
#undef cpool_release_unchanged
#define cpool_postgres_create(...) private_create(__VA_ARGS__)
#define cpool_loop_open(...) private_open(__VA_ARGS__)
#define cpool_loop_acquire(...) private_acquire(__VA_ARGS__)
#define cpool_loop_collect(...) private_collect(__VA_ARGS__)
#define cpool_loop_cancel(...) private_cancel(__VA_ARGS__)
#define cpool_release_unchanged(...) private_release(__VA_ARGS__)
#define cpool_evict(...) private_evict(__VA_ARGS__)
#define cpool_loop_close(...) private_close(__VA_ARGS__)

#endif
