/* The director thread takes the sizes in turn. For each it opens a fixed pool, starts the clients,
 * lets them warm up, and samples the queue and the server while they are measured. A client asks
 * again as soon as it has its answer and has thought. */
#include "load.h"

#include "latency.h"

#include <pthread.h>
#include <time.h>
#include <unistd.h>

#define SECOND INT64_C(1000000000)
#define SAMPLE_INTERVAL_NS (SECOND / 20)
#define RETRY_PAUSE_NS (SECOND / 100)
#define CLIENT_STACK_BYTES (512L * 1024)

typedef enum phase {
    WARMING,
    MEASURING,
    OVER
} phase;

/* One size. Clients write the atomics, and `first_failure` under the load's lock. The director
 * writes the rest, under that lock once the step is published. */
typedef struct step {
    load *owner;
    cpool *pool;
    uint32_t size;
    _Atomic phase phase;
    int64_t warming_since, measuring_since;
    latencies wait, total;
    atomic_uint_fast64_t requests, failures, timeouts;
    cpool_error first_failure;
    uint64_t queue_samples, queue_sum, queue_longest, server_samples;
    json_t *states, *waits;
} step;

struct load {
    const load_plan *plan;
    pthread_t director;
    pthread_mutex_t lock; /* guards the rest */
    step *current;
    json_t *results;
    cpool_error error;
    bool finished;
};

static int64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

static void sleep_ns(int64_t ns) {
    if (ns > 0)
        nanosleep(&(struct timespec){ns / SECOND, ns % SECOND}, NULL);
}

static void count_failure(step *now, const cpool_error *error) {
    bool timed_out = error->status == CPOOL_EXHAUSTED;
    atomic_fetch_add(timed_out ? &now->timeouts : &now->failures, 1);
    pthread_mutex_lock(&now->owner->lock);
    if (!now->first_failure.status)
        now->first_failure = *error;
    pthread_mutex_unlock(&now->owner->lock);
}

static void *run_client(void *context) {
    step *now = context;
    const load_plan *plan = now->owner->plan;
    while (now->phase != OVER) {
        cpool_lease lease;
        cpool_error error;
        int64_t asked = now_ns();
        cpool_status refused = cpool_acquire(now->pool, &lease, &error), failed = refused;
        int64_t served = now_ns();
        if (!refused) {
            failed = plan->server.kind->run(lease.conn, plan->query, &error);
            (plan->reset || failed ? cpool_release : cpool_release_unchanged)(&lease);
        }
        /* Failures are timed too: leaving out a timeout would flatter the percentiles. */
        if (now->phase == MEASURING) {
            latencies_add(&now->wait, (uint64_t)(served - asked));
            latencies_add(&now->total, (uint64_t)(now_ns() - asked));
            if (failed)
                count_failure(now, &error);
            else
                now->requests++;
        }
        int64_t until = now_ns() + (refused ? RETRY_PAUSE_NS : 0) + plan->think_ns;
        for (int64_t left; (left = until - now_ns()) > 0 && now->phase != OVER;)
            sleep_ns(left < SAMPLE_INTERVAL_NS ? left : SAMPLE_INTERVAL_NS);
    }
    return NULL;
}

static json_t *percentiles(const latencies *all) {
    return json_pack("{sf sf sf sf}", "p50", latencies_percentile_ms(all, 0.5), "p95",
                     latencies_percentile_ms(all, 0.95), "p99", latencies_percentile_ms(all, 0.99),
                     "max", latencies_percentile_ms(all, 1));
}

/* Counts summed over samples, as the mean number of sessions. */
static json_t *mean_sessions(json_t *counts, uint64_t samples) {
    if (!samples)
        return json_null();
    json_t *means = json_object(), *count;
    const char *key;
    json_object_foreach(counts, key, count)
        json_object_set_new(means, key, json_real(json_number_value(count) / (double)samples));
    return means;
}

/* Ends the current step and adds its result, if it was measured at all. Needs the lock. */
static void conclude(load *running, bool partial) {
    step *now = running->current;
    running->current = NULL;
    if (!now || atomic_exchange(&now->phase, OVER) != MEASURING)
        return;
    double seconds = (double)(now_ns() - now->measuring_since) / 1e9;
    uint64_t requests = now->requests;
    json_array_append_new(
        running->results,
        json_pack("{sI sb sf sI sf sI sI so so so s{sf sI} so so}", "size", (json_int_t)now->size,
                  "partial", partial, "seconds", seconds, "requests", (json_int_t)requests,
                  "throughput", (double)requests / seconds, "failures", (json_int_t)now->failures,
                  "timeouts", (json_int_t)now->timeouts, "first_failure",
                  now->first_failure.status ? text_value(now->first_failure.message) : json_null(),
                  "wait_ms", percentiles(&now->wait), "total_ms", percentiles(&now->total), "queue",
                  "mean",
                  now->queue_samples ? (double)now->queue_sum / (double)now->queue_samples : 0,
                  "max", (json_int_t)now->queue_longest, "states",
                  mean_sessions(now->states, now->server_samples), "wait_events",
                  mean_sessions(now->waits, now->server_samples)));
}

static void add_counts(json_t *sums, json_t *counts) {
    json_t *count;
    const char *key;
    json_object_foreach(counts, key, count) {
        json_int_t sum = json_integer_value(json_object_get(sums, key));
        json_object_set_new(sums, key, json_integer(sum + json_integer_value(count)));
    }
}

static void sample(step *now, session *monitor) {
    const database *kind = now->owner->plan->server.kind;
    uint32_t pending = cpool_get_stats(now->pool).pending;
    json_t *states = json_object(), *waits = json_object();
    cpool_error error;
    bool counted =
        monitor->pool && !kind->count_sessions(monitor->lease.conn, states, waits, &error);
    if (monitor->pool && !counted) {
        complain("no more backend states: %s", error.message);
        session_close(monitor);
    }
    pthread_mutex_lock(&now->owner->lock);
    now->queue_samples++;
    now->queue_sum += pending;
    if (pending > now->queue_longest)
        now->queue_longest = pending;
    now->server_samples += counted;
    add_counts(now->states, states);
    add_counts(now->waits, waits);
    pthread_mutex_unlock(&now->owner->lock);
    json_decref(states);
    json_decref(waits);
}

static void measure(step *now, session *monitor) {
    load *running = now->owner;
    sleep_ns(running->plan->warmup_ns);
    pthread_mutex_lock(&running->lock);
    now->measuring_since = now_ns();
    atomic_compare_exchange_strong(&now->phase, &(phase){WARMING}, MEASURING);
    pthread_mutex_unlock(&running->lock);
    int64_t end = now->measuring_since + running->plan->duration_ns;
    for (int64_t left; (left = end - now_ns()) > 0 && now->phase == MEASURING;) {
        sample(now, monitor);
        sleep_ns(left < SAMPLE_INTERVAL_NS ? left : SAMPLE_INTERVAL_NS);
    }
}

static cpool_status run_clients(step *now, session *monitor, cpool_error *error) {
    load *running = now->owner;
    pthread_t *clients = calloc(running->plan->clients, sizeof *clients);
    if (!clients)
        return cpool_fail(error, CPOOL_SYSTEM, "no memory for so many --clients");
    pthread_mutex_lock(&running->lock);
    now->warming_since = now_ns();
    running->current = now;
    pthread_mutex_unlock(&running->lock);

    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, CLIENT_STACK_BYTES);
    uint32_t started = 0;
    int failure = 0;
    while (started < running->plan->clients &&
           !(failure = pthread_create(&clients[started], &attributes, run_client, now)))
        started++;
    pthread_attr_destroy(&attributes);
    if (!failure)
        measure(now, monitor);

    pthread_mutex_lock(&running->lock);
    conclude(running, false);
    pthread_mutex_unlock(&running->lock);
    cpool_shutdown(now->pool);
    while (started)
        pthread_join(clients[--started], NULL);
    free(clients);
    if (failure)
        return cpool_fail(error, CPOOL_SYSTEM, "cannot start so many --clients: %s",
                          strerror(failure));
    if (!now->requests && now->first_failure.status)
        return cpool_fail(error, CPOOL_INVALID, "every request failed: %.400s",
                          now->first_failure.message);
    return CPOOL_OK;
}

static cpool_status run_step(load *running, uint32_t size, session *monitor, cpool_error *error) {
    const load_plan *plan = running->plan;
    step *now = calloc(1, sizeof *now);
    if (!now)
        return cpool_fail(error, CPOOL_SYSTEM, "no memory");
    cpool_policy policy = cpool_policy_default();
    policy.maximum_pool_size = policy.minimum_idle = size;
    policy.connection_timeout_ms = plan->timeout_ms;
    snprintf(policy.name, sizeof policy.name, "size %u", size);
    now->owner = running;
    now->size = size;
    now->states = json_object();
    now->waits = json_object();
    cpool_error cause;
    now->pool = plan->server.kind->create(plan->server.url, &policy, &cause);
    bool failed = !now->pool || cpool_warm(now->pool, plan->timeout_ms, &cause) ||
                  run_clients(now, monitor, &cause);
    if (now->pool)
        cpool_destroy(now->pool, plan->timeout_ms);
    json_decref(now->states);
    json_decref(now->waits);
    free(now);
    return failed ? cpool_fail(error, cause.status, "at size %u: %.480s", size, cause.message)
                  : CPOOL_OK;
}

/* Tries the query once, so that a mistake in it costs one error and no load. */
static cpool_status try_query(const load_plan *plan, cpool_error *error) {
    session trial;
    cpool_error cause;
    if (session_open(&trial, &plan->server, plan->timeout_ms, error))
        return error->status;
    cpool_status status = plan->server.kind->run(trial.lease.conn, plan->query, &cause);
    session_close(&trial);
    return status ? cpool_fail(error, status, "--query failed: %.480s", cause.message) : CPOOL_OK;
}

static void *direct(void *context) {
    load *running = context;
    const load_plan *plan = running->plan;
    cpool_error error;
    session monitor = {0};
    cpool_status status = try_query(plan, &error);
    if (!status && plan->server.kind->count_sessions)
        status = session_open(&monitor, &plan->server, plan->timeout_ms, &error);
    for (size_t i = 0; !status && i < plan->size_count; i++)
        status = run_step(running, plan->sizes[i], &monitor, &error);
    session_close(&monitor);
    pthread_mutex_lock(&running->lock);
    if (status)
        running->error = error;
    running->finished = true;
    pthread_mutex_unlock(&running->lock);
    return NULL;
}

load *load_start(const load_plan *plan) {
    /* This name tells the sweep's sessions from others in pg_stat_activity. */
    char application[32];
    snprintf(application, sizeof application, "cpool sweep %d", getpid());
    setenv("PGAPPNAME", application, true);
    load *running = malloc(sizeof *running);
    if (!running)
        return NULL;
    *running = (load){.plan = plan, .lock = PTHREAD_MUTEX_INITIALIZER, .results = json_array()};
    if (!pthread_create(&running->director, NULL, direct, running))
        return running;
    json_decref(running->results);
    free(running);
    return NULL;
}

load_progress load_get_progress(load *running) {
    const load_plan *plan = running->plan;
    pthread_mutex_lock(&running->lock);
    size_t done = json_array_size(running->results);
    double part = running->current ? (double)(now_ns() - running->current->warming_since) /
                                         (double)(plan->warmup_ns + plan->duration_ns)
                                   : 0;
    load_progress progress = {plan->sizes[done < plan->size_count ? done : done - 1],
                              ((double)done + (part < 1 ? part : 1)) / (double)plan->size_count,
                              running->finished};
    pthread_mutex_unlock(&running->lock);
    return progress;
}

json_t *load_stop(load *running, cpool_error *error) {
    pthread_mutex_lock(&running->lock);
    conclude(running, true);
    json_t *results = running->results;
    *error = running->error;
    /* An unfinished load stays locked, which keeps its director from starting another size. */
    if (running->finished) {
        pthread_mutex_unlock(&running->lock);
        pthread_join(running->director, NULL);
        free(running);
    }
    return results;
}
