/* Usage: unload SHARED_OBJECT
 * Loads it, uses it from threads that outlive it, and unloads it, again and again. Any exit hook,
 * fork handler or thread left behind would run code that is no longer there. */
#include "census.h"
#include "part.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sys/wait.h>

#define THREADS 4
#define LOADS 20
#define ROUNDS 100

static pthread_barrier_t step;
static const part *plugin; /* NULL tells the threads to exit */
static cpool *pool;

static void *borrow(void *unused) {
    for (pthread_barrier_wait(&step); plugin; pthread_barrier_wait(&step)) {
        for (int round = 0; round < ROUNDS; round++)
            plugin->cycle(pool);
        pthread_barrier_wait(&step);
    }
    return unused;
}

static void load_use_and_unload(const char *path) {
    void *library = dlopen(path, RTLD_NOW);
    CHECK(library && (plugin = dlsym(library, "first")));
    pool = plugin->create(2);
    pthread_barrier_wait(&step);
    pthread_barrier_wait(&step);
    CHECK(plugin->stats(pool).acquired == (uint64_t)THREADS * ROUNDS);
    CHECK(plugin->destroy(pool, PATIENCE_MS) == CPOOL_OK);
    CHECK(dlclose(library) == 0 && !dlopen(path, RTLD_NOW | RTLD_NOLOAD));
    plugin = NULL;
}

int main(int argc, char **argv) {
    CHECK(argc == 2 && pthread_barrier_init(&step, NULL, THREADS + 1) == 0);
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        CHECK(pthread_create(&threads[i], NULL, borrow, NULL) == 0);
    for (int load = 0; load < LOADS; load++) {
        load_use_and_unload(argv[1]);
        await_threads(THREADS + 1);
    }

    pid_t child = fork();
    if (!child)
        _exit(0);
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);

    pthread_barrier_wait(&step);
    for (int i = 0; i < THREADS; i++)
        CHECK(pthread_join(threads[i], NULL) == 0);
    return 0;
}
