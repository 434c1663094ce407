/* Linked into every Criterion program. Its runner forks beside a thread of its own and allocates in
 * the child, and AddressSanitizer does not hold its allocator's locks across a fork. So the child
 * could inherit one locked, and hang. Here a fork waits until no thread is allocating. */
#ifdef __SANITIZE_ADDRESS__
#include <pthread.h>
#include <stddef.h>

void *__interceptor_malloc(size_t size);
void *__interceptor_realloc(void *memory, size_t size);
void __interceptor_free(void *memory);

/* These run while the sanitizer starts, before its shadow memory exists. */
#define UNCHECKED __attribute__((no_sanitize("address", "undefined")))

static pthread_mutex_t guard = PTHREAD_MUTEX_INITIALIZER;
static _Bool guarding;

UNCHECKED static void enter(void) {
    if (guarding)
        pthread_mutex_lock(&guard);
}

UNCHECKED static void *leave(void *result) {
    if (guarding)
        pthread_mutex_unlock(&guard);
    return result;
}

static void after_fork(void) {
    leave(NULL);
}

UNCHECKED void *malloc(size_t size) {
    enter();
    return leave(__interceptor_malloc(size));
}

UNCHECKED void *realloc(void *memory, size_t size) {
    enter();
    return leave(__interceptor_realloc(memory, size));
}

UNCHECKED void free(void *memory) {
    enter();
    __interceptor_free(memory);
    leave(NULL);
}

/* Being registered first, it is the last to lock and the first to unlock. */
__attribute__((constructor(101))) static void start_guarding(void) {
    pthread_atfork(enter, after_fork, after_fork);
    guarding = 1;
}
#else
typedef int nothing_to_guard;
#endif
