#include "toy.h"

static void *create(void *ctx, cpool_call *call) {
    (void)call;
    COUNT(&((struct toy_server *)ctx)->created);
    struct toy *toy = calloc(1, sizeof *toy);
    REQUIRE(toy);
    return toy;
}

static bool use(void *ctx, void *conn, cpool_call *call) {
    (void)ctx, (void)call;
    return ++((struct toy *)conn)->uses % 101 != 0;
}

static void close_toy(void *ctx, void *conn, cpool_call *call) {
    (void)call;
    COUNT(&((struct toy_server *)ctx)->closed);
    free(conn);
}

static cpool_verdict collect(void *ctx, void *conn, cpool_call *call) {
    struct toy *toy = conn;
    if (!use(ctx, conn, call))
        return CPOOL_BROKEN;
    if (!toy->polls_left)
        return CPOOL_READY;
    toy->polls_left--;
    call->descriptor = ((struct toy_server *)ctx)->readable;
    return CPOOL_PENDING;
}

static cpool_verdict send_request(void *ctx, void *conn, cpool_call *call) {
    struct toy *toy = conn;
    toy->polls_left = (int)(toy->uses % 4);
    return collect(ctx, conn, call);
}

static cpool_verdict on_release(void *ctx, void *conn, cpool_call *call) {
    call->rolled_back = ((struct toy *)conn)->uses % 17 == 0;
    return call->rolled_back ? CPOOL_NEEDS_RESET : send_request(ctx, conn, call);
}

cpool_adapter toy_adapter(struct toy_server *server, enum toy_kind kind) {
    cpool_adapter adapter = {.ctx = server, .create = create, .validate = use, .close = close_toy};
    if (kind != TOY_PLAIN)
        adapter.reset = use;
    if (kind == TOY_HOOKED) {
        adapter.on_release = on_release;
        adapter.on_acquire = collect;
        adapter.start_validate = send_request;
    }
    return adapter;
}
