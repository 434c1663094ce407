/* A pool whose connections are bytes of memory. */
#ifndef PLAIN_POOL_H
#define PLAIN_POOL_H
#include "cpool.h"

#include <criterion/criterion.h>

static void *open_byte(void *ctx, cpool_call *call) {
    (void)ctx, (void)call;
    return malloc(1);
}

static bool validate_byte(void *ctx, void *conn, cpool_call *call) {
    (void)ctx, (void)call;
    return conn;
}

static void close_byte(void *ctx, void *conn, cpool_call *call) {
    (void)ctx, (void)call;
    free(conn);
}

static cpool *plain_pool(const char *name, uint32_t size) {
    cpool_adapter adapter = {.create = open_byte, .validate = validate_byte, .close = close_byte};
    cpool_policy policy = cpool_policy_default();
    policy.maximum_pool_size = size;
    snprintf(policy.name, sizeof policy.name, "%s", name);
    cpool *pool = cpool_create(&adapter, &policy, NULL);
    cr_assert(pool);
    return pool;
}

#endif
