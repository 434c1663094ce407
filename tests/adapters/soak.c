/* Usage: soak SECONDS SEED DRIVER...
 * Threads write through a pool and a relay while the server and the network fail. Each driver meets
 * every fault once, then more in a seeded order until its SECONDS are over. */
#define _GNU_SOURCE
#include "drivers.h"
#include "relay.h"
#include <err.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>

enum {
    THREADS = 32,
    DEADLINE_MS = 100,
    SLACK_MS = 1500, /* for a loaded machine */
    PATIENCE_MS = 60000
};

typedef enum fate {
    UNKNOWN,
    ACKNOWLEDGED,
    ABANDONED
} fate;

typedef struct writer {
    pthread_t thread;
    unsigned seed;
    long index, count, room;
    unsigned char *fates; /* of its keys */
    int64_t slowest_ms;
    atomic_long session;
} writer;

static const driver *subject;
static const dialect *says;
static cpool *pool;
static relay *wire;
static writer writers[THREADS];
static atomic_long served, refused;
static atomic_bool stopping;

#define ASK(conn, ...) ask(subject, conn, __VA_ARGS__)
#define FAIL(format, ...) errx(1, "%s: " format, subject->name, __VA_ARGS__)

static long key_of(const writer *self, long turn) {
    return 1 + turn * THREADS + self->index;
}

static fate use(writer *self, void *conn, long key) {
    const char *echo = ASK(conn, says->echo, key);
    if (echo && number(echo) != key)
        FAIL("asked for %ld and got \"%s\"", key, echo);
    if (!echo || !says->put)
        return echo ? ACKNOWLEDGED : UNKNOWN;
    long mark = number(ASK(conn, "%s", says->get_mark));
    if (mark > 0)
        FAIL("the borrower of %ld saw the mark of %ld", key, mark);
    self->session = number(ASK(conn, "%s", says->identity));
    if (!ASK(conn, says->set_mark, key))
        return UNKNOWN;
    if (rand_r(&self->seed) % 8)
        return ASK(conn, says->put, key) ? ACKNOWLEDGED : UNKNOWN;
    if (ASK(conn, "%s", says->begin))
        ASK(conn, says->put, key);
    return ABANDONED;
}

static void *write_keys(void *argument) {
    writer *self = argument;
    for (; !stopping; pause_ms(rand_r(&self->seed) % 20)) {
        cpool_lease lease;
        int64_t start = now_ms();
        cpool_status status = cpool_acquire_within(pool, DEADLINE_MS, &lease, NULL);
        int64_t took = now_ms() - start;
        self->slowest_ms = took > self->slowest_ms ? took : self->slowest_ms;
        if (took > DEADLINE_MS + SLACK_MS)
            FAIL("an acquire took %lld ms", (long long)took);
        if (status) {
            refused++;
            continue;
        }
        if (self->count == self->room &&
            !(self->fates = reallocarray(self->fates, self->room += 4096, 1)))
            err(2, "fates");
        fate outcome = use(self, lease.conn, key_of(self, self->count));
        self->fates[self->count++] = outcome;
        served += outcome == ACKNOWLEDGED;
        if (outcome == ACKNOWLEDGED && !(rand_r(&self->seed) % 16)) { /* leave a reply on its way */
            char request[64];
            snprintf(request, sizeof request, says->echo, 0L);
            subject->send(lease.conn, request);
        }
        cpool_release(&lease);
    }
    return NULL;
}

static void await_service(void) {
    int64_t limit = now_ms() + PATIENCE_MS;
    for (long enough = served + 2L * THREADS; served < enough; pause_ms(5))
        if (now_ms() > limit)
            FAIL("no service for %d ms after the fault ended", PATIENCE_MS);
}

static void ignore(void *ctx, const cpool_event *event) {
    (void)ctx, (void)event;
}

static cpool *open_pool(target *to) {
    cpool_policy policy = cpool_policy_default();
    policy.maximum_pool_size = 8;
    /* Long enough that an acquire which waited for either would be caught. */
    policy.validation_timeout_ms = policy.open_timeout_ms = DEADLINE_MS + SLACK_MS + 100;
    policy.observer = ignore;
    cpool_adapter adapter;
    cpool_error error;
    cpool *made =
        adapter_for(subject, to, &adapter, &error) ? NULL : cpool_create(&adapter, &policy, &error);
    if (!made || cpool_warm(made, PATIENCE_MS, &error))
        FAIL("%s", error.message);
    return made;
}

static cpool_lease must_borrow(cpool *from) {
    cpool_lease lease;
    cpool_error error;
    if (cpool_acquire_within(from, PATIENCE_MS, &lease, &error))
        FAIL("%s", error.message);
    return lease;
}

/* The pause starts at 10 ms and doubles. Opens that were under way come on top. */
static void outage(const char *how, int64_t length_ms) {
    server_control(how, subject->server);
    int before = relay_accepted(wire);
    int64_t start = now_ms();
    pause_ms(length_ms);
    int opens = relay_accepted(wire) - before, allowed = 1 + 2 * 4;
    for (int64_t paused = 10; paused <= now_ms() - start; paused += paused < 5000 ? paused : 5000)
        allowed++;
    if (opens > allowed)
        FAIL("%d opens in an outage that allows %d", opens, allowed);
    server_control("start", subject->server);
}

static void kill_sessions(cpool *outside) {
    cpool_lease lease = must_borrow(outside);
    for (int i = 0; says->kill && i < THREADS; i++)
        if (writers[i].session > 0)
            ASK(lease.conn, says->kill, (long)writers[i].session);
    cpool_release(&lease);
}

enum {
    STOP,
    CRASH,
    KILL,
    FREEZE,
    SWALLOW,
    HOLD,
    ABORT,
    FAULTS
};

static void inflict(int fault, int64_t length_ms, cpool *outside) {
    if (fault == STOP || fault == CRASH) {
        outage(fault == STOP ? "stop" : "crash", length_ms);
    } else if (fault == KILL) {
        kill_sessions(outside);
    } else if (fault == FREEZE) {
        server_control("freeze", subject->server);
        pause_ms(length_ms);
        server_control("thaw", subject->server);
    } else {
        relay_command(wire, fault == SWALLOW ? RELAY_SWALLOW_ALL
                            : fault == HOLD  ? RELAY_HOLD_REPLIES
                                             : RELAY_ABORT);
        pause_ms(fault == ABORT ? 0 : length_ms);
        relay_command(wire, RELAY_FORWARD);
    }
}

static void audit(void *conn, const writer *self) {
    for (long turn = 0; says->has && turn < self->count; turn++) {
        fate outcome = self->fates[turn];
        long key = key_of(self, turn);
        if (outcome != UNKNOWN && number(ASK(conn, says->has, key)) != (outcome == ACKNOWLEDGED))
            FAIL("write %ld %s", key,
                 outcome == ACKNOWLEDGED ? "was acknowledged and is missing"
                                         : "was never committed and is there");
    }
}

static void soak(int64_t seconds, unsigned seed) {
    wire = relay_open(server_port(subject));
    target relayed = {.port = relay_port(wire)}, straight = {0};
    cpool *outside = open_pool(&straight);
    cpool_lease lease = must_borrow(outside);
    if (says->install && !run_lines(subject, lease.conn, says->install))
        FAIL("could not run %s", says->install);
    cpool_release(&lease);
    pool = open_pool(&relayed);
    served = 0;
    refused = 0;
    stopping = false;
    for (int i = 0; i < THREADS; i++) {
        writers[i] = (writer){.index = i, .seed = rand_r(&seed)};
        if (pthread_create(&writers[i].thread, NULL, write_keys, &writers[i]))
            errx(2, "no thread");
    }
    int faults = 0;
    for (int64_t end = now_ms() + seconds * 1000; faults < FAULTS || now_ms() < end; faults++) {
        await_service();
        if (faults < FAULTS)
            inflict(faults, faults == SWALLOW ? DEADLINE_MS + SLACK_MS + 200 : 250, outside);
        else
            inflict(rand_r(&seed) % FAULTS, 5L << rand_r(&seed) % 10, outside);
    }
    await_service();
    stopping = true;
    int64_t slowest = 0;
    lease = must_borrow(outside);
    for (int i = 0; i < THREADS; i++) {
        pthread_join(writers[i].thread, NULL);
        audit(lease.conn, &writers[i]);
        free(writers[i].fates);
        slowest = writers[i].slowest_ms > slowest ? writers[i].slowest_ms : slowest;
    }
    cpool_release(&lease);
    printf("%-12s %d faults, %ld served, %ld refused, %llu connections, slowest acquire %lld ms "
           "(deadline %d)\n",
           subject->name, faults, (long)served, (long)refused,
           (unsigned long long)cpool_get_stats(pool).created, (long long)slowest, DEADLINE_MS);
    if (cpool_destroy(pool, PATIENCE_MS) || cpool_destroy(outside, PATIENCE_MS))
        FAIL("%s", "a pool would not shut down");
    relay_close(wire);
}

int main(int count, char **words) {
    const driver *const all[] = {&postgres,    &postgres_tls, &redis, &mariadb,
                                 &mariadb_tls, &tcp,          &tls,   NULL};
    if (count < 4)
        errx(2, "usage: soak SECONDS SEED DRIVER...");
    signal(SIGPIPE, SIG_IGN); /* the borrowers' own writes */
    setvbuf(stdout, NULL, _IOLBF, 0);
    printf("soak with seed %s\n", words[2]);
    for (int word = 3; word < count; word++) {
        const driver *const *each = all;
        while (*each && strcmp((*each)->name, words[word]) != 0)
            each++;
        if (!(subject = *each))
            errx(2, "there is no driver \"%s\"", words[word]);
        says = subject->says;
        soak(number(words[1]), (unsigned)number(words[2]));
    }
    return 0;
}
