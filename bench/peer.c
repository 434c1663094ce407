#include "peer.h"
#include <fcntl.h>
#include <inttypes.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

struct peer {
    const char *name;
    pid_t process;
    FILE *requests, *answers;
};

/* Many short runs, so that the compiler has also seen each loop end. */
static void warm_up(struct peer *peer, struct plan plan, int runs) {
    plan.warm_ns = plan.count_ns = plan.time_ns = 40 * MILLISECOND;
    for (int run = 0; run < runs; run++)
        peer_run(peer, &plan, &(struct outcome){0});
}

struct peer *peer_start(const char *folder, const struct contender *contender,
                        const struct plan *plan) {
    struct peer *peer = allocate(1, sizeof *peer);
    char *path;
    int in[2], out[2];
    if (asprintf(&path, "%s/%s", folder, contender->program) < 0 || pipe2(in, O_CLOEXEC) ||
        pipe2(out, O_CLOEXEC))
        err(1, "starting %s", contender->name);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, in[0], STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, out[1], STDOUT_FILENO);
    char *arguments[] = {path, (char *)contender->name, NULL};
    int failure = posix_spawn(&peer->process, path, &actions, NULL, arguments, environ);
    if (failure)
        errx(1, "cannot run %s, which `make bench-peers` builds: %s", path, strerror(failure));
    posix_spawn_file_actions_destroy(&actions);
    free(path);
    close(in[0]);
    close(out[1]);
    peer->name = contender->name;
    peer->requests = fdopen(in[1], "w");
    peer->answers = fdopen(out[0], "r");
    if (!peer->requests || !peer->answers)
        err(1, "starting %s", contender->name);
    warm_up(peer, *plan, contender->warm_runs);
    return peer;
}

static uint64_t read_number(struct peer *peer) {
    uint64_t number;
    if (fscanf(peer->answers, "%" SCNu64, &number) != 1)
        errx(1, "%s stopped without an answer", peer->name);
    return number;
}

void peer_run(struct peer *peer, const struct plan *plan, struct outcome *outcome) {
    const struct workload *workload = &plan->workload;
    fprintf(peer->requests, "%d %d %d %d %d %d %" PRId64 " %" PRId64 " %" PRId64 "\n",
            workload->threads, workload->size, workload->hold.spin_us, workload->hold.sleep_us,
            workload->think.spin_us, workload->think.sleep_us, plan->warm_ns, plan->time_ns,
            plan->count_ns);
    fflush(peer->requests);
    outcome->elapsed_ns = (int64_t)read_number(peer);
    outcome->cpu_ns = (int64_t)read_number(peer);
    outcome->waits.longest = read_number(peer);
    for (int i = 0; i < workload->threads; i++)
        outcome_add_thread(outcome, read_number(peer), i == 0);
    for (size_t i = 0; i < WAIT_BUCKETS; i++)
        outcome->waits.buckets[i] = read_number(peer);
}

void peer_stop(struct peer *peer) {
    fclose(peer->requests);
    fclose(peer->answers);
    waitpid(peer->process, NULL, 0);
    free(peer);
}
