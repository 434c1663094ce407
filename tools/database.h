/* What check and sweep need of each kind of database. */
#ifndef DATABASE_H
#define DATABASE_H
#include "command.h"

#define URL_HELP                                                                                   \
    "URL is postgresql://..., a libpq keyword string, redis://..., mariadb://..., mysql://... "    \
    "or sqlite:PATH."

/* Zero where the server has no such limit or does not tell. */
typedef struct server_limits {
    int64_t connections;         /* for all clients */
    int64_t reserved;            /* of those, kept for administrators */
    int64_t account_connections; /* for this user or database */
    int64_t in_use;              /* now, by others */
    int64_t idle_ms;             /* a session that idles this long is ended */
} server_limits;

typedef struct database {
    const char *name;
    cpool *(*create)(const char *url, const cpool_policy *policy, cpool_error *error);
    /* Runs the query and reads all of its answer. */
    cpool_status (*run)(void *conn, const char *query, cpool_error *error);
    /* NULL if there is no server. */
    cpool_status (*read_limits)(void *conn, server_limits *limits, cpool_error *error);
    /* Optional: adds this program's other sessions to the counts by state and by wait event. */
    cpool_status (*count_sessions)(void *conn, json_t *states, json_t *waits, cpool_error *error);
} database;

extern const database postgres_database, redis_database, mariadb_database, sqlite_database;

typedef struct target {
    const database *kind;
    const char *url;
} target;

/* Takes the command line's URL, or ends the program with a message that does not repeat it. */
void flag_target(struct argp_state *state, const char *url, target *chosen);

/* One connection, in a pool of its own. */
typedef struct session {
    cpool *pool;
    cpool_lease lease;
} session;

/* A session that failed to open needs no closing. */
cpool_status session_open(session *opened, const target *server, int64_t timeout_ms,
                          cpool_error *error);
void session_close(session *opened);

#endif
