/* Locks, futexes, thread keys and descriptors, and the system's refusals. */
#include "choices.h"
#include "machine.h"

#define DESCRIPTORS 1024

bool was_short, outage;
uint64_t kernel_calls[THREADS];

static void (*key_destructor)(void *);

static struct descriptor {
    bool open;
    int64_t ready_at, rings;
} descriptors[DESCRIPTORS];
static int descriptors_used;

void enter_kernel(void) {
    kernel_calls[self]++;
    allow_freezing(false);
}

bool is_granted(const char *what) {
    enter_kernel();
    unsigned refusal = outage ? 1 : choose(SHORTAGE, 3);
    if (refusal)
        TRACE("gets no %s", what);
    was_short |= refusal;
    outage |= refusal == 2;
    return !refusal;
}

void mutex_lock(bool *locked) {
    enter_kernel();
    step();
    while (*locked)
        block(locked, NEVER);
    TRACE("locks");
    observe(locked);
    touch(locked, sizeof *locked, true);
    *locked = true;
}

void mutex_unlock(bool *locked) {
    TRACE("unlocks");
    touch(locked, sizeof *locked, true);
    REQUIRE(*locked, "a lock is released twice");
    *locked = false;
    publish(locked);
    wake(locked);
}

/* It orders no memory: the pool must not rely on that. */
void futex_wait(const uint32_t *word, uint32_t expected, int64_t deadline) {
    enter_kernel();
    step();
    if (*word != expected || deadline <= now || choose(SPURIOUS, 2))
        return;
    TRACE("sleeps on %p", (const void *)word);
    block(word, deadline);
}

void futex_wake(const uint32_t *word) {
    enter_kernel();
    step();
    TRACE("wakes %p", (const void *)word);
    wake(word);
}

void key_create(void (*destructor)(void *)) {
    REQUIRE(!key_destructor, "a second thread key");
    key_destructor = destructor;
}

void key_set(void *value) {
    thread_at_exit(&key_destructor, value);
}

/* A thread that exits after this, and so runs no destructor, is taken to be ordered after it. */
void key_delete(void) {
    publish(&key_destructor);
    key_destructor = NULL;
}

static struct descriptor *descriptor_at(int number) {
    REQUIRE(number >= 0 && number < descriptors_used && descriptors[number].open,
            "descriptor %d is used but not open", number);
    return &descriptors[number];
}

int descriptor_open(void) {
    REQUIRE(descriptors_used < DESCRIPTORS, "more than %d descriptors", DESCRIPTORS);
    descriptors[descriptors_used] = (struct descriptor){.open = true, .ready_at = NEVER};
    return descriptors_used++;
}

void descriptor_close(int descriptor) {
    descriptor_at(descriptor)->open = false;
}

void descriptor_ready_at(int descriptor, int64_t time) {
    descriptor_at(descriptor)->ready_at = time;
    wake(descriptor_at(descriptor));
}

bool descriptor_is_ready(int descriptor) {
    return descriptor_at(descriptor)->ready_at <= now;
}

void descriptor_ring(int descriptor) {
    enter_kernel();
    step();
    TRACE("rings %d", descriptor);
    descriptor_at(descriptor)->rings++;
    publish(descriptor_at(descriptor));
    descriptor_ready_at(descriptor, now);
}

int64_t descriptor_answer(int descriptor) {
    enter_kernel();
    step();
    struct descriptor *doorbell = descriptor_at(descriptor);
    int64_t rings = doorbell->rings;
    TRACE("answers %d rings of %d", (int)rings, descriptor);
    observe(doorbell);
    doorbell->rings = 0;
    doorbell->ready_at = NEVER;
    return rings;
}

bool descriptor_await(int descriptor, int64_t deadline) {
    enter_kernel();
    step();
    if (deadline <= now)
        return false;
    const struct descriptor *watched = descriptor_at(descriptor);
    if (watched->ready_at > now) {
        if (choose(SPURIOUS, 2))
            return true;
        TRACE("polls %d", descriptor);
        block(watched, watched->ready_at < deadline ? watched->ready_at : deadline);
    }
    observe(watched);
    return descriptor_is_ready(descriptor) || now < deadline;
}

void kernel_begin(void) {
    was_short = outage = false;
    descriptors_used = 0;
}

void kernel_end(void) {
    REQUIRE(!key_destructor, "the thread key was never deleted");
    for (int number = 0; number < descriptors_used; number++)
        REQUIRE(!descriptors[number].open, "descriptor %d was never closed", number);
}
