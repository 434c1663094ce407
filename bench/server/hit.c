/* Usage: hit ROUNDS
 * Times an acquire that finds an idle connection, and its release, through the blocking API and
 * through a loop, in turn. Prints a line of JSON for each run. */
#include "../support.h"
#include "cpool.h"

enum {
    CYCLES = 1000000
};

static void *create(void *ctx, cpool_call *call) {
    (void)call;
    return ctx;
}

static bool validate(void *ctx, void *conn, cpool_call *call) {
    (void)ctx, (void)conn, (void)call;
    return true;
}

static void close_nothing(void *ctx, void *conn, cpool_call *call) {
    (void)ctx, (void)conn, (void)call;
}

/* The compiler must take the lease to be used, as it would be by a driver. */
static inline void use(cpool_lease *lease) {
    __asm__ volatile("" : : "r"(lease) : "memory");
}

__attribute__((noinline)) static bool cycle_blocking(cpool *pool) {
    for (int i = 0; i < CYCLES; i++) {
        cpool_lease lease;
        if (cpool_acquire(pool, &lease, NULL) != CPOOL_OK)
            return false;
        use(&lease);
        cpool_release(&lease);
    }
    return true;
}

__attribute__((noinline)) static bool cycle_loop(cpool_loop *loop) {
    for (int i = 0; i < CYCLES; i++) {
        cpool_request request;
        if (cpool_loop_acquire(loop, &request, NULL) != CPOOL_OK)
            return false;
        use(&request.lease);
        cpool_release(&request.lease);
    }
    return true;
}

int main(int count, char **arguments) {
    if (count != 2)
        errx(2, "usage: hit ROUNDS");
    static char connection;
    cpool_adapter adapter = {
        .ctx = &connection, .create = create, .validate = validate, .close = close_nothing};
    cpool_error error;
    cpool *pool = cpool_create(&adapter, NULL, &error);
    cpool_loop *loop = pool ? cpool_loop_open(pool, NULL, NULL, &error) : NULL;
    if (!loop || cpool_warm(pool, 10000, &error) != CPOOL_OK)
        errx(1, "%s", error.message);

    for (long run = 0; run < 2 * strtol(arguments[1], NULL, 10); run++) {
        bool blocking = (run + run / 2) % 2 == 0; /* each goes first in every other round */
        int64_t start = now_ns();
        if (!(blocking ? cycle_blocking(pool) : cycle_loop(loop)))
            errx(1, "an acquire did not succeed at once");
        printf("{\"case\":\"hit\",\"variant\":\"%s\",\"ns\":%.3f}\n",
               blocking ? "blocking" : "loop", (double)(now_ns() - start) / CYCLES);
    }
    cpool_loop_close(loop);
    return cpool_destroy(pool, 10000) != CPOOL_OK;
}
