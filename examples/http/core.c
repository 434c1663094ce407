#include "core.h"
#include "client.h"

#include <err.h>
#include <errno.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    BATCH = 64
};

static int64_t now_ms(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (int64_t)time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

static void watch(const struct clients *clients, int descriptor, uint32_t events,
                  struct source *source) {
    struct epoll_event event = {events, {.ptr = source}};
    if (epoll_ctl(clients->epoll, EPOLL_CTL_ADD, descriptor, &event))
        err(1, "epoll_ctl");
}

/* The listener is edge-triggered, so a lack of descriptors does not make the loop spin. */
static void accept_all(struct clients *clients, int listener) {
    for (int socket; (socket = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC)) >= 0;)
        client_open(clients, socket);
    if (errno != EAGAIN)
        warn("accept");
}

/* One sleep and the work that follows it. Returns whether the signal to stop came. */
static bool turn(struct clients *clients, int listener, int timeout_ms) {
    struct epoll_event events[BATCH];
    int count = epoll_wait(clients->epoll, events, BATCH, timeout_ms);
    if (count < 0 && errno != EINTR)
        err(1, "epoll_wait");
    bool stop = false;
    for (int i = 0; i < count; i++) {
        const struct source *source = events[i].data.ptr;
        switch (source->kind) {
        case SOURCE_LISTENER:
            accept_all(clients, listener);
            break;
        case SOURCE_CLIENT:
            client_on_socket(source->client, events[i].events);
            break;
        case SOURCE_DATABASE:
            client_on_database(source->client);
            break;
        case SOURCE_STOP:
            stop = true;
            break;
        case SOURCE_POOL: /* it only has to end the sleep */
            break;
        }
    }
    /* Before every sleep: what this loop released to its own requests comes with no wake-up. */
    cpool_error error;
    for (cpool_request *request; (request = cpool_loop_collect(clients->loop, &error));)
        client_on_result(request, &error);
    clients_free_closed(clients);
    return stop;
}

void *core_run(void *argument) {
    const struct core *core = argument;
    cpool_error error;
    struct clients clients = {.epoll = epoll_create1(EPOLL_CLOEXEC), .pool = core->pool};
    if (clients.epoll < 0)
        err(1, "epoll_create1");
    clients.loop = cpool_loop_open(core->pool, NULL, NULL, &error);
    if (!clients.loop)
        errx(1, "%s", error.message);
    struct source listener = {.kind = SOURCE_LISTENER}, stop = {.kind = SOURCE_STOP},
                  pool = {.kind = SOURCE_POOL};
    watch(&clients, core->listener, EPOLLIN | EPOLLET, &listener);
    watch(&clients, core->stop, EPOLLIN | EPOLLONESHOT, &stop);
    watch(&clients, cpool_loop_descriptor(clients.loop), EPOLLIN, &pool);

    while (!turn(&clients, core->listener, -1))
        continue;

    close(core->listener);
    clients_dismiss(&clients);
    int64_t end = now_ms() + core->grace_ms;
    for (int64_t left; !LIST_EMPTY(&clients.open) && (left = end - now_ms()) > 0;)
        turn(&clients, -1, (int)left);
    clients_close(&clients);
    clients_free_closed(&clients);
    cpool_loop_close(clients.loop);
    close(clients.epoll);
    return NULL;
}
