#include "http.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static int on_begin(http_parser *parser) {
    struct http *http = parser->data;
    *http->target = 0;
    return 0;
}

static int on_target(http_parser *parser, const char *piece, size_t size) {
    struct http *http = parser->data;
    if (strlen(http->target) + size >= sizeof http->target)
        return -1;
    strncat(http->target, piece, size);
    return 0;
}

/* Requests that follow stay in the buffer until this one is answered. */
static int on_complete(http_parser *parser) {
    http_parser_pause(parser, 1);
    return 0;
}

void http_open(struct http *http, int socket) {
    *http = (struct http){.socket = socket, .parser.data = http};
    http_parser_init(&http->parser, HTTP_REQUEST);
}

void http_close(struct http *http) {
    close(http->socket);
    free(http->output);
}

static enum http_progress refuse(struct http *http, enum http_status status) {
    http->refusal = status;
    http->keep_alive = false;
    return HTTP_DONE;
}

enum http_progress http_receive(struct http *http) {
    static const http_parser_settings settings = {
        .on_message_begin = on_begin, .on_url = on_target, .on_message_complete = on_complete};
    http_parser *parser = &http->parser;
    while (parser->http_errno == HPE_OK) {
        if (http->parsed == http->received) {
            if (!http->readable)
                return HTTP_AGAIN;
            ssize_t size = recv(http->socket, http->input, sizeof http->input, 0);
            http->readable = size == sizeof http->input;
            if (size <= 0)
                return size && errno == EAGAIN ? HTTP_AGAIN : HTTP_CLOSE;
            http->parsed = 0;
            http->received = (size_t)size;
        }
        http->parsed += http_parser_execute(parser, &settings, http->input + http->parsed,
                                            http->received - http->parsed);
    }
    if (parser->http_errno != HPE_PAUSED)
        return refuse(http, parser->http_errno == HPE_CB_url ? HTTP_STATUS_URI_TOO_LONG
                                                             : HTTP_STATUS_BAD_REQUEST);
    if (parser->method != HTTP_GET)
        return refuse(http, HTTP_STATUS_NOT_IMPLEMENTED);
    http_parser_pause(parser, 0);
    http->keep_alive = http_should_keep_alive(parser);
    return HTTP_DONE;
}

void http_answer(struct http *http, enum http_status status, const char *type, const char *body) {
    size_t length = strlen(body);
    const char *end = length && body[length - 1] == '\n' ? "" : "\n";
    int size = asprintf(&http->output,
                        "HTTP/1.1 %d %s\r\nContent-Type: %s\r\nContent-Length: %zu\r\n"
                        "Connection: %s\r\n\r\n%s%s",
                        status, http_status_str(status), type, length + strlen(end),
                        http->keep_alive ? "keep-alive" : "close", body, end);
    if (size < 0)
        http->output = NULL;
    http->output_size = (size_t)size;
    http->sent = 0;
}

enum http_progress http_send(struct http *http) {
    if (!http->output)
        return HTTP_CLOSE;
    while (http->sent < http->output_size) {
        ssize_t size = send(http->socket, http->output + http->sent, http->output_size - http->sent,
                            MSG_NOSIGNAL);
        if (size < 0)
            return errno == EAGAIN ? HTTP_AGAIN : HTTP_CLOSE;
        http->sent += (size_t)size;
    }
    free(http->output);
    http->output = NULL;
    return http->keep_alive ? HTTP_DONE : HTTP_CLOSE;
}
