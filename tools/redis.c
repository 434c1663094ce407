#include "database.h"

#include "cpool_redis.h"

static cpool *create(const char *url, const cpool_policy *policy, cpool_error *error) {
    return cpool_redis_create(&(cpool_redis_options){.url = url}, policy, error);
}

/* The reply for the caller to free, or NULL. The command goes in Redis's inline form, so the server
 * splits words and quotes as redis-cli would. */
static redisReply *ask(redisContext *conn, const char *command, cpool_error *error) {
    if (strpbrk(command, "\r\n")) {
        cpool_fail(error, CPOOL_INVALID, "a Redis command must be one line");
        return NULL;
    }
    void *received = NULL;
    if (redisAppendFormattedCommand(conn, command, strlen(command)) ||
        redisAppendFormattedCommand(conn, "\r\n", 2) || redisGetReply(conn, &received)) {
        cpool_fail(error, CPOOL_INVALID, "%s", conn->errstr);
        return NULL;
    }
    redisReply *reply = received;
    if (reply->type != REDIS_REPLY_ERROR)
        return reply;
    cpool_fail(error, CPOOL_INVALID, "%s", reply->str);
    freeReplyObject(reply);
    return NULL;
}

static cpool_status run(void *conn, const char *query, cpool_error *error) {
    redisReply *reply = ask(conn, query, error);
    freeReplyObject(reply);
    return reply ? CPOOL_OK : CPOOL_INVALID;
}

/* 0 if the server does not tell: hosted ones often forbid CONFIG. */
static int64_t configured(redisContext *conn, const char *command) {
    redisReply *reply = ask(conn, command, NULL);
    int64_t value = reply && reply->elements == 2 && reply->element[1]->str
                        ? strtoll(reply->element[1]->str, NULL, 10)
                        : 0;
    freeReplyObject(reply);
    return value;
}

static int64_t reported(const redisReply *info, const char *key) {
    const char *line = info->str ? strstr(info->str, key) : NULL;
    return line ? strtoll(line + strlen(key), NULL, 10) : 0;
}

static cpool_status read_limits(void *conn, server_limits *limits, cpool_error *error) {
    redisReply *info = ask(conn, "INFO clients", error);
    if (!info)
        return CPOOL_INVALID;
    *limits = (server_limits){.connections = reported(info, "\nmaxclients:"),
                              .in_use = reported(info, "\nconnected_clients:") - 1,
                              .idle_ms = configured(conn, "CONFIG GET timeout") * 1000};
    if (!limits->connections)
        limits->connections = configured(conn, "CONFIG GET maxclients");
    freeReplyObject(info);
    return CPOOL_OK;
}

const database redis_database = {"Redis", create, run, read_limits, NULL};
