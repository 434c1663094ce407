#include "stub.h"
#include "support.h"
#include <poll.h>
#include <stdatomic.h>
#include <sys/timerfd.h>
#include <unistd.h>

struct stub {
    int timer; /* -1: answers are immediate */
    struct itimerspec round_trip;
    bool pending;
    uint64_t exchanges;
};

static _Atomic uint64_t exchanges;

void *stub_open(const struct workload *workload) {
    struct stub *stub = allocate(1, sizeof *stub);
    stub->round_trip.it_value = to_timespec(workload->round_trip_us * MICROSECOND);
    stub->timer = -1;
    if (workload->round_trip_us && (stub->timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC)) < 0)
        err(1, "timerfd_create");
    return stub;
}

void stub_close(void *conn) {
    struct stub *stub = conn;
    exchanges += stub->exchanges;
    if (stub->timer >= 0)
        close(stub->timer);
    free(stub);
}

uint64_t stub_exchanges(void) {
    return exchanges;
}

static void send_request(struct stub *stub) {
    stub->exchanges++;
    stub->pending = stub->timer >= 0;
    if (stub->pending && timerfd_settime(stub->timer, 0, &stub->round_trip, NULL))
        err(1, "timerfd_settime");
}

static void await_answer(struct stub *stub) {
    uint64_t answer;
    if (stub->pending && read(stub->timer, &answer, sizeof answer) < 0)
        err(1, "reading a timerfd");
    stub->pending = false;
}

bool stub_exchange(void *stub) {
    send_request(stub);
    await_answer(stub);
    return true;
}

static void *create_hook(void *workload, cpool_call *call) {
    (void)call;
    return stub_open(workload);
}

static void close_hook(void *workload, void *stub, cpool_call *call) {
    (void)workload, (void)call;
    stub_close(stub);
}

static bool exchange_hook(void *workload, void *stub, cpool_call *call) {
    (void)workload, (void)call;
    return stub_exchange(stub);
}

static cpool_verdict verdict(const struct stub *stub, cpool_call *call) {
    if (!stub->pending)
        return CPOOL_READY;
    call->descriptor = stub->timer;
    return CPOOL_PENDING;
}

static cpool_verdict send_hook(void *workload, void *stub, cpool_call *call) {
    (void)workload;
    send_request(stub);
    return verdict(stub, call);
}

static cpool_verdict collect_hook(void *workload, void *conn, cpool_call *call) {
    (void)workload;
    struct stub *stub = conn;
    struct pollfd answer = {stub->timer, POLLIN, 0};
    if (stub->pending && poll(&answer, 1, 0) > 0)
        await_answer(stub);
    return verdict(stub, call);
}

cpool_adapter stub_adapter(const struct workload *workload) {
    cpool_adapter adapter = {.ctx = (void *)workload,
                             .create = create_hook,
                             .validate = exchange_hook,
                             .close = close_hook,
                             .reset = workload->reset ? exchange_hook : NULL};
    if (workload->nonblocking) {
        adapter.on_release = workload->reset ? send_hook : NULL;
        adapter.on_acquire = collect_hook;
        adapter.start_validate = send_hook;
    }
    return adapter;
}
