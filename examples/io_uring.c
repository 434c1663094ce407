/* cpool in an io_uring loop, woken through its descriptor. Usage: io_uring postgresql://... */
#include "squares.h"

#include <errno.h>
#include <liburing.h>

struct job {
    int number;
    cpool_request request;
    struct query query;
};

static struct io_uring ring;

/* A poll that fires once. `job` is NULL for the loop's descriptor. */
static void poll_once(int descriptor, unsigned events, struct job *job) {
    /* Never NULL: the ring has room for that descriptor and for every connection. */
    struct io_uring_sqe *entry = io_uring_get_sqe(&ring);
    io_uring_prep_poll_add(entry, descriptor, events);
    io_uring_sqe_set_data(entry, job);
}

static void wait_or_finish(struct job *job, unsigned events) {
    if (events) {
        poll_once(PQsocket(job->query.conn), events, job);
        return;
    }
    square_add(&job->query);
    /* Its last poll has completed, so the ring no longer has the socket. */
    cpool_release_unchanged(&job->request.lease);
}

static void on_result(cpool_request *request, const cpool_error *error) {
    if (request->status != CPOOL_OK)
        errx(1, "%s", error->message);
    struct job *job = request->user;
    wait_or_finish(job, square_start(&job->query, request->lease.conn, job->number));
}

static void sleep_and_dispatch(const cpool_loop *loop) {
    int status = io_uring_submit_and_wait(&ring, 1);
    if (status < 0 && status != -EINTR)
        errx(1, "io_uring: %s", strerror(-status));
    for (struct io_uring_cqe *completion; !io_uring_peek_cqe(&ring, &completion);) {
        if (completion->res < 0)
            errx(1, "poll: %s", strerror(-completion->res));
        struct job *job = io_uring_cqe_get_data(completion);
        io_uring_cqe_seen(&ring, completion);
        if (job)
            wait_or_finish(job, query_continue(&job->query));
        else
            poll_once(cpool_loop_descriptor(loop), POLLIN, NULL);
    }
}

int main(int count, char **arguments) {
    int status = io_uring_queue_init(CONNECTIONS + 1, &ring, 0);
    if (status == -ENOSYS || status == -EPERM || status == -EACCES) {
        printf("skipped: this kernel does not allow io_uring (%s)\n", strerror(-status));
        return 0;
    }
    if (status < 0)
        errx(1, "io_uring: %s", strerror(-status));
    cpool *pool = squares_open_pool(count, arguments);
    cpool_error error;
    cpool_loop *loop = cpool_loop_open(pool, NULL, NULL, &error);
    if (!loop)
        errx(1, "%s", error.message);
    poll_once(cpool_loop_descriptor(loop), POLLIN, NULL);

    static struct job jobs[SQUARES];
    for (int i = 0; i < SQUARES; i++) {
        jobs[i] = (struct job){.number = i + 1, .request.user = &jobs[i]};
        if (cpool_loop_acquire(loop, &jobs[i].request, &error) != CPOOL_QUEUED)
            on_result(&jobs[i].request, &error);
    }
    while (unfinished) {
        sleep_and_dispatch(loop);
        for (cpool_request *request; (request = cpool_loop_collect(loop, &error));)
            on_result(request, &error);
    }
    io_uring_queue_exit(&ring);
    cpool_loop_close(loop);
    return squares_close_pool(pool);
}
