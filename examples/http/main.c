/* A thread-per-core HTTP server on loopback whose loops share one pool of PostgreSQL connections.
 * client.c borrows and returns them, and core.c is the loop. `http --help` lists the options, and
 * variables such as POOL_MAXIMUM_POOL_SIZE set the policy.
 *
 *     GET /square/12    144, from the database
 *     GET /sleep/0.5    a query that takes that many seconds
 *     GET /metrics      the pool's, for Prometheus
 */
#include "core.h"
#include "cpool_postgres.h"

#include <err.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <popt.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <unistd.h>

static struct { int port, port_each, loops, grace_ms; } options = {.port = 8080, .grace_ms = 5000};

static cpool *open_pool(const char *url) {
    cpool_policy policy = cpool_policy_default();
    /* Past either of these, a request is answered with 503. */
    policy.maximum_pending = 1000;
    policy.connection_timeout_ms = 5000;
    cpool_error error;
    if (cpool_policy_from_environment(&policy, "POOL", &error) != CPOOL_OK)
        errx(2, "%s", error.message);
    cpool *pool = cpool_postgres_create(&(cpool_postgres_options){.url = url}, &policy, &error);
    if (!pool)
        errx(2, "%s", error.message);
    return pool;
}

static cpool *configure(int count, const char **arguments) {
    const unsigned number = POPT_ARG_INT | POPT_ARGFLAG_SHOW_DEFAULT;
    const struct poptOption table[] = {
        {"port", 0, number, &options.port, 0, "0 takes any free port", "PORT"},
        {"port-each", 0, POPT_ARG_NONE, &options.port_each, 0,
         "give each loop a free port of its own, to aim load at it", NULL},
        {"loops", 0, number, &options.loops, 0, "threads; one for each CPU", "COUNT"},
        {"grace", 0, number, &options.grace_ms, 0, "for requests to finish at SIGTERM", "MS"},
        POPT_AUTOHELP POPT_TABLEEND};
    poptContext context = poptGetContext(NULL, count, arguments, table, 0);
    poptSetOtherOptionHelp(context, "[OPTION...] postgresql://...");
    int status = poptGetNextOpt(context);
    if (status < -1)
        errx(2, "%s: %s", poptBadOption(context, 0), poptStrerror(status));
    const char *url = poptGetArg(context);
    if (!url || poptPeekArg(context))
        errx(2, "expected one database URL; see --help");
    if (options.port < 0 || options.port > UINT16_MAX)
        errx(2, "--port must be from 0 to %d", UINT16_MAX);
    if (options.loops < 1 || options.loops > CPU_SETSIZE)
        errx(2, "--loops must be from 1 to %d", CPU_SETSIZE);
    if (options.grace_ms < 0)
        errx(2, "--grace must not be negative");
    cpool *pool = open_pool(url);
    poptFreeContext(context);
    return pool;
}

/* The kernel spreads clients over the listeners of one port. A port of 0 is replaced. */
static int listen_on(int *port) {
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons((uint16_t)*port),
                                  .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    int on = 1, listener = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (listener < 0 || setsockopt(listener, SOL_SOCKET, SO_REUSEPORT, &on, sizeof on) ||
        setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) ||
        bind(listener, (struct sockaddr *)&address, size) || listen(listener, SOMAXCONN) ||
        getsockname(listener, (struct sockaddr *)&address, &size))
        err(1, "cannot listen on port %d", *port);
    *port = ntohs(address.sin_port);
    return listener;
}

static size_t next_cpu(const cpu_set_t *allowed, size_t cpu) {
    do
        cpu = (cpu + 1) % CPU_SETSIZE;
    while (!CPU_ISSET(cpu, allowed));
    return cpu;
}

static void start_pinned(struct core *core, size_t cpu) {
    cpu_set_t only;
    CPU_ZERO(&only);
    CPU_SET(cpu, &only);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setaffinity_np(&attributes, sizeof only, &only);
    int failure = pthread_create(&core->thread, &attributes, core_run, core);
    if (failure)
        errx(1, "cannot start a thread: %s", strerror(failure));
    pthread_attr_destroy(&attributes);
}

int main(int count, const char **arguments) {
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed))
        err(1, "sched_getaffinity");
    options.loops = CPU_COUNT(&allowed);
    /* Created on this unpinned thread, the pool lets its own threads use every CPU. */
    cpool *pool = configure(count, arguments);

    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    int stop = eventfd(0, EFD_CLOEXEC);
    if (stop < 0)
        err(1, "eventfd");

    static struct core cores[CPU_SETSIZE];
    size_t cpu = CPU_SETSIZE - 1;
    for (int i = 0; i < options.loops; i++) {
        if (options.port_each)
            options.port = 0;
        cores[i] = (struct core){.pool = pool,
                                 .listener = listen_on(&options.port),
                                 .stop = stop,
                                 .grace_ms = options.grace_ms};
        cpu = next_cpu(&allowed, cpu);
        start_pinned(&cores[i], cpu);
        printf("loop %d on CPU %zu: http://127.0.0.1:%d\n", i, cpu, options.port);
    }
    fflush(stdout);

    int received;
    sigwait(&signals, &received);
    eventfd_write(stop, 1);
    for (int i = 0; i < options.loops; i++)
        pthread_join(cores[i].thread, NULL);
    if (cpool_destroy(pool, 10000) != CPOOL_OK)
        errx(1, "a database connection did not close in time");
    puts("stopped");
    return 0;
}
