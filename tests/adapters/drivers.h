/* Every adapter behind one face, with requests as text, so that one test serves them all. Run under
 * scripts/with-server. */
#ifndef DRIVERS_H
#define DRIVERS_H
#include "cpool_common.h"

#define LIST(...) ((const char *const[]){__VA_ARGS__, NULL})

/* What to connect to, and how. Whatever is zero means the test server's own, or none. */
typedef struct target {
    const char *url; /* in place of the next five */
    const char *host, *user, *password, *database;
    int port;
    const char *setup_text;
    const char *setup_request; /* sent by a setup callback */
    cpool_credentials_callback *credentials;
    bool require_writable;
    const struct driver *driver; /* filled in by adapter_for */
} target;

typedef struct driver {
    const char *name, *server; /* the latter is with-server's kind */
    bool tls;
    cpool_status (*adapter)(target *to, cpool_adapter *adapter, cpool_error *error);
    bool (*send)(void *conn, const char *request);
    bool (*receive)(void *conn, char *answer, size_t size); /* the first value; empty if none */
    int (*descriptor)(void *conn);
    void (*close)(void *conn); /* after cpool_detach */
    const struct dialect *says;
} driver;

/* Requests, as printf formats. Lists end with NULL. `install` and `add_user` are for run_lines. */
typedef struct dialect {
    const char *echo;                /* answers its number */
    const char *identity, *kill;     /* the session's number; ends the session with a number */
    const char *install, *put, *has; /* a new, empty set of numbers; has answers 1 or 0 */
    const char *begin, *commit;      /* has is not asked in between */
    const char *set_mark, *get_mark; /* a number in the session */
    const char *const *soil, *const *observe; /* each soil changes what the same observe answers */
    const char *add_user, *set_password;      /* user "guest", with a password */
    const char *crowd, *uncrowd; /* makes the server full for that user, given one session */
    const char *demote, *promote;
    const char *limit_idle, *unlimit_idle; /* to 100 seconds, for new sessions */
    const char *unknown_database;
} dialect;

extern const driver postgres, postgres_tls, redis, redis_tls, mariadb, mariadb_tls, sqlite, tcp,
    tls;

const char *environment(const char *name); /* exits if it is not set */
int server_port(const driver *self);
void server_control(const char *action, const char *kind);
int64_t now_ms(void);
void pause_ms(int64_t milliseconds);

/* `to` must outlive the adapter. */
cpool_status adapter_for(const driver *self, target *to, cpool_adapter *adapter,
                         cpool_error *error);

/* The answer, in a buffer of this thread that the next call reuses, or NULL on any failure. */
__attribute__((format(printf, 3, 4))) const char *ask(const driver *self, void *conn,
                                                      const char *format, ...);
/* Sends each line as a request of its own. */
bool run_lines(const driver *self, void *conn, const char *lines);
/* The answer as a number: 0 if it is empty, -1 on failure. */
long number(const char *answer);

#endif
