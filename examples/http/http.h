/* HTTP/1.1 on a non-blocking socket, one request at a time. Nothing here knows of the pool. */
#ifndef HTTP_HTTP_H
#define HTTP_HTTP_H
#include <http_parser.h>
#include <stdbool.h>

enum http_progress {
    HTTP_DONE,
    HTTP_AGAIN, /* the socket is not ready */
    HTTP_CLOSE
};

struct http {
    int socket;
    bool readable;   /* set it whenever the poller says so */
    bool keep_alive; /* clear it to make the next answer the last */
    /* The request: a GET of this target, unless `refusal` has the status to answer with. */
    char target[256];
    enum http_status refusal;

    http_parser parser;
    char input[2048], *output;
    size_t parsed, received, sent, output_size;
};

void http_open(struct http *http, int socket);
void http_close(struct http *http);

enum http_progress http_receive(struct http *http);

/* Prepares the answer for http_send. A body that lacks its final newline gets one. */
void http_answer(struct http *http, enum http_status status, const char *type, const char *body);
enum http_progress http_send(struct http *http);

#endif
