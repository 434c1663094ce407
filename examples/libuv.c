/* cpool in a libuv loop, woken through uv_async_send. Usage: libuv postgresql://... */
#include "squares.h"

#include <uv.h>

struct job {
    int number;
    cpool_request request;
    struct query query;
    uv_poll_t socket;
};

static cpool_loop *loop;
static uv_async_t doorbell;
static uv_prepare_t before_sleep;

static void check(int status) {
    if (status < 0)
        errx(1, "libuv: %s", uv_strerror(status));
}

static void on_socket(uv_poll_t *socket, int status, int events);

static void wait_or_finish(struct job *job, unsigned events) {
    if (events) {
        check(uv_poll_start(&job->socket, UV_READABLE | (events & POLLOUT ? UV_WRITABLE : 0),
                            on_socket));
        return;
    }
    square_add(&job->query);
    /* The socket leaves the poller first. This stops polling at once, and does not close it. */
    uv_close((uv_handle_t *)&job->socket, NULL);
    cpool_release_unchanged(&job->request.lease);
    if (!unfinished) {
        cpool_loop_close(loop); /* from here on nobody rings, so the doorbell may go */
        uv_close((uv_handle_t *)&doorbell, NULL);
        uv_close((uv_handle_t *)&before_sleep, NULL);
    }
}

static void on_socket(uv_poll_t *socket, int status, int events) {
    (void)status, (void)events; /* libpq finds out for itself */
    struct job *job = socket->data;
    uv_poll_stop(socket); /* libpq closes a socket that has failed, and libuv must not poll that */
    wait_or_finish(job, query_continue(&job->query));
}

static void on_result(cpool_request *request, const cpool_error *error) {
    if (request->status != CPOOL_OK)
        errx(1, "%s", error->message);
    struct job *job = request->user;
    check(uv_poll_init(uv_default_loop(), &job->socket, PQsocket(request->lease.conn)));
    job->socket.data = job;
    wait_or_finish(job, square_start(&job->query, request->lease.conn, job->number));
}

/* Collecting before each sleep, and not only when rung, also finds the connections that this loop
 * released to its own requests. */
static void collect(uv_prepare_t *handle) {
    (void)handle;
    cpool_error error;
    for (cpool_request *request; unfinished && (request = cpool_loop_collect(loop, &error));)
        on_result(request, &error);
}

/* The only function here that runs on other threads. */
static void ring(void *handle) {
    uv_async_send(handle);
}

int main(int count, char **arguments) {
    cpool *pool = squares_open_pool(count, arguments);
    check(uv_async_init(uv_default_loop(), &doorbell, NULL));
    check(uv_prepare_init(uv_default_loop(), &before_sleep));
    check(uv_prepare_start(&before_sleep, collect));
    cpool_error error;
    loop = cpool_loop_open(pool, ring, &doorbell, &error);
    if (!loop)
        errx(1, "%s", error.message);

    static struct job jobs[SQUARES];
    for (int i = 0; i < SQUARES; i++) {
        jobs[i] = (struct job){.number = i + 1, .request.user = &jobs[i]};
        if (cpool_loop_acquire(loop, &jobs[i].request, &error) != CPOOL_QUEUED)
            on_result(&jobs[i].request, &error);
    }
    uv_run(uv_default_loop(), UV_RUN_DEFAULT);
    check(uv_loop_close(uv_default_loop()));
    return squares_close_pool(pool);
}
