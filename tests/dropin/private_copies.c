/* Two CPOOL_STATIC copies and an ordinary one live in one process, and on the same threads. Each
 * copy's first pool has the same index, so any state that they shared would mix the pools up. */
#include "part.h"

#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#define COPIES 3
#define ROUNDS 1000

extern const part first, second, third;
static const part *const parts[COPIES] = {&first, &second, &third};
static cpool *pools[COPIES];

/* Each copy gets a different number of loans. */
static void *borrow(void *unused) {
    for (int round = 0; round < ROUNDS; round++)
        for (int copy = 0; copy < COPIES; copy++)
            for (int loan = 0; loan <= copy; loan++)
                parts[copy]->cycle(pools[copy]);
    return unused;
}

int main(void) {
    for (int copy = 0; copy < COPIES; copy++)
        pools[copy] = parts[copy]->create(1);
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, borrow, NULL) == 0);
    borrow(NULL);
    CHECK(pthread_join(thread, NULL) == 0);

    pid_t child = fork();
    if (!child) {
        for (int copy = 0; copy < COPIES; copy++)
            CHECK(parts[copy]->cycle(pools[copy]) == 1);
        _exit(0);
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);

    for (int copy = 0; copy < COPIES; copy++) {
        CHECK(parts[copy]->cycle(pools[copy]) == 2 * ROUNDS * (copy + 1) + 1);
        CHECK(parts[copy]->destroy(pools[copy], PATIENCE_MS) == CPOOL_OK);
    }
    return 0;
}
