#include "client.h"

#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#define PLAIN_TEXT "text/plain; charset=utf-8"

/* The rest of the path is the parameter. No query changes its session, so no loan needs a reset. */
static const struct route {
    const char *prefix, *sql;
} routes[] = {{"/square/", "SELECT $1::bigint * $1::bigint"},
              {"/sleep/", "SELECT $1::float8 FROM pg_sleep($1::float8)"},
              {NULL, NULL}};

struct client {
    LIST_ENTRY(client) link;
    struct clients *clients;
    enum {
        RECEIVING,
        QUEUED,
        QUERYING,
        SENDING,
        CLOSED
    } state;
    struct source own_source, database_source;
    const struct route *route;
    cpool_request request;
    struct query query;
    int database_socket;
    unsigned watched; /* the events for which epoll has that socket; 0 if it has not */
    struct http http;
};

static void answer(struct client *client, enum http_status status, const char *body) {
    http_answer(&client->http, status, PLAIN_TEXT, body);
    client->state = SENDING;
}

/* ---- The loan ---- */

static bool watch_database(struct client *client, unsigned events) {
    if (events == client->watched)
        return true;
    int operation = !events ? EPOLL_CTL_DEL : client->watched ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;
    struct epoll_event event = {events, {.ptr = &client->database_source}};
    client->watched = events;
    return !epoll_ctl(client->clients->epoll, operation, client->database_socket, &event);
}

static void end_loan(struct client *client) {
    /* The socket leaves the poller first: after the release it belongs to someone else. */
    watch_database(client, 0);
    PQclear(client->query.result);
    if (client->query.broken)
        cpool_evict(&client->request.lease);
    else /* if the query is still running, the pool sees that and waits for it elsewhere */
        cpool_release_unchanged(&client->request.lease);
}

static void answer_from_query(struct client *client) {
    const PGresult *result = client->query.result;
    const char *code = PQresultErrorField(result, PG_DIAG_SQLSTATE);
    bool bad_parameter = code && !strncmp(code, "22", 2);
    if (query_value(&client->query))
        answer(client, HTTP_STATUS_OK, query_value(&client->query));
    else /* a failed query is not tried again, since it may have taken effect */
        answer(client, bad_parameter ? HTTP_STATUS_BAD_REQUEST : HTTP_STATUS_BAD_GATEWAY,
               PQresultErrorMessage(result));
}

static void wait_or_finish(struct client *client, unsigned events) {
    if (!events)
        answer_from_query(client);
    else if (watch_database(client, events))
        return;
    else
        answer(client, HTTP_STATUS_INTERNAL_SERVER_ERROR, "epoll cannot take another socket");
    end_loan(client);
}

/* The same for a result that came at once and for one that was collected. */
static void use_result(struct client *client, const cpool_error *error) {
    if (client->request.status != CPOOL_OK) {
        answer(client, HTTP_STATUS_SERVICE_UNAVAILABLE, error->message);
        return;
    }
    PGconn *conn = client->request.lease.conn;
    client->state = QUERYING;
    client->database_socket = PQsocket(conn);
    wait_or_finish(client, query_start(&client->query, conn, client->route->sql,
                                       client->http.target + strlen(client->route->prefix)));
}

static void acquire(struct client *client) {
    cpool_error error;
    if (cpool_loop_acquire(client->clients->loop, &client->request, &error) == CPOOL_QUEUED)
        client->state = QUEUED;
    else
        use_result(client, &error);
}

/* ---- The client ---- */

static void answer_with_metrics(struct client *client) {
    cpool_error error;
    char *text = cpool_prometheus(&client->clients->pool, 1, &error);
    http_answer(&client->http, text ? HTTP_STATUS_OK : HTTP_STATUS_INTERNAL_SERVER_ERROR,
                CPOOL_PROMETHEUS_CONTENT_TYPE, text ? text : error.message);
    client->state = SENDING;
    free(text);
}

static void serve(struct client *client) {
    char *path = client->http.target;
    path[strcspn(path, "?")] = 0;
    const struct route *route = routes;
    while (route->prefix && strncmp(path, route->prefix, strlen(route->prefix)) != 0)
        route++;
    client->route = route;
    if (client->http.refusal)
        answer(client, client->http.refusal, http_status_str(client->http.refusal));
    else if (route->prefix)
        acquire(client);
    else if (!strcmp(path, "/metrics"))
        answer_with_metrics(client);
    else
        answer(client, HTTP_STATUS_NOT_FOUND, "try /square/12, /sleep/0.5 or /metrics");
}

static void client_close(struct client *client) {
    if (client->state == QUEUED)
        cpool_loop_cancel(client->clients->loop, &client->request);
    else if (client->state == QUERYING)
        end_loan(client);
    http_close(&client->http);
    client->state = CLOSED;
    LIST_REMOVE(client, link);
    LIST_INSERT_HEAD(&client->clients->closed, client, link);
}

/* Goes on until the client has to wait for something. */
static void proceed(struct client *client) {
    while (client->state == RECEIVING || client->state == SENDING) {
        bool receiving = client->state == RECEIVING;
        enum http_progress progress =
            receiving ? http_receive(&client->http) : http_send(&client->http);
        if (progress == HTTP_AGAIN)
            return;
        if (progress == HTTP_CLOSE)
            client_close(client);
        else if (receiving)
            serve(client);
        else
            client->state = RECEIVING;
    }
}

void client_open(struct clients *clients, int socket) {
    struct client *client = malloc(sizeof *client);
    if (!client) {
        close(socket);
        return;
    }
    *client = (struct client){.clients = clients,
                              .own_source = {SOURCE_CLIENT, client},
                              .database_source = {SOURCE_DATABASE, client},
                              .request.user = client};
    http_open(&client->http, socket);
    LIST_INSERT_HEAD(&clients->open, client, link);
    struct epoll_event event = {EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET,
                                {.ptr = &client->own_source}};
    if (epoll_ctl(clients->epoll, EPOLL_CTL_ADD, socket, &event))
        client_close(client);
}

void client_on_socket(struct client *client, uint32_t events) {
    if (client->state == CLOSED)
        return;
    client->http.readable |= events & EPOLLIN;
    /* A client that stops sending counts as gone, so that no query runs for nobody. */
    if (events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR))
        client_close(client);
    else
        proceed(client);
}

void client_on_database(struct client *client) {
    if (client->state == CLOSED)
        return;
    wait_or_finish(client, query_continue(&client->query));
    proceed(client);
}

void client_on_result(const cpool_request *request, const cpool_error *error) {
    use_result(request->user, error);
    proceed(request->user);
}

void clients_dismiss(struct clients *clients) {
    for (struct client *client = LIST_FIRST(&clients->open), *next; client; client = next) {
        next = LIST_NEXT(client, link);
        client->http.keep_alive = false;
        if (client->state == RECEIVING)
            client_close(client);
    }
}

void clients_close(struct clients *clients) {
    while (!LIST_EMPTY(&clients->open))
        client_close(LIST_FIRST(&clients->open));
}

void clients_free_closed(struct clients *clients) {
    for (struct client *client = LIST_FIRST(&clients->closed), *next; client; client = next) {
        next = LIST_NEXT(client, link);
        free(client);
    }
    LIST_INIT(&clients->closed);
}
