/* One client of one loop: its requests, and the loan and query that each of them needs. */
#ifndef HTTP_CLIENT_H
#define HTTP_CLIENT_H
#include "../query.h"
#include "cpool.h"
#include "http.h"

#include <sys/queue.h>

/* What an epoll event points to. */
struct source {
    enum {
        SOURCE_LISTENER,
        SOURCE_STOP,
        SOURCE_POOL,
        SOURCE_CLIENT,
        SOURCE_DATABASE
    } kind;
    struct client *client;
};

/* What the clients of one loop share. Only that loop's thread touches it. */
struct clients {
    int epoll;
    cpool *pool;
    cpool_loop *loop;
    /* A closed client stays allocated while a batch of events may still point to it. */
    LIST_HEAD(, client) open, closed;
};

void client_open(struct clients *clients, int socket);
void client_on_socket(struct client *client, uint32_t events);
void client_on_database(struct client *client);
void client_on_result(const cpool_request *request, const cpool_error *error);

/* Closes the clients that are between requests. The others close after their answers. */
void clients_dismiss(struct clients *clients);
void clients_close(struct clients *clients);
void clients_free_closed(struct clients *clients);

#endif
