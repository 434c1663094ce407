/* C11's memory model, by vector clocks.
 *
 * Each atomic variable keeps its last few stores, and a load may read any that its order and
 * happens-before leave open. That includes all that a store buffer can do. A load never reads a
 * store that has yet to run, and every store is visible once all threads have been idle.
 *
 * The pool is compiled with -fsanitize=thread but linked with this file, so every plain access
 * comes here too, and is checked for a data race and for freed memory. */
#include "choices.h"
#include "machine.h"

#include <inttypes.h>
#include <stdlib.h>

#define HISTORY 4
#define VARIABLES 1024
#define HEAP_SIZE (1 << 20)
#define LINE 64
#define CELLS 4

uint64_t stale_loads[THREADS];

struct clock {
    int32_t ticks[THREADS];
};

static struct clock clocks[THREADS];
static unsigned run;

static void join(struct clock *restrict into, const struct clock *restrict from) {
    for (int thread = 0; thread < THREADS; thread++)
        into->ticks[thread] =
            into->ticks[thread] > from->ticks[thread] ? into->ticks[thread] : from->ticks[thread];
}

static void release_into(struct clock *clock) {
    join(clock, &clocks[self]);
    clocks[self].ticks[self]++;
}

void bequeath(int thread) {
    release_into(&clocks[thread]);
    clocks[thread].ticks[thread]++;
}

/* ---- Plain accesses -------------------------------------------------------------------------- */

/* A recent access to some of eight bytes. */
struct cell {
    uint64_t bytes : 8, writes : 1, atomic : 1, thread : 4, tick : 22, run : 28;
};

/* The heap and the coroutines' stacks are static, so the program's data is all there is to watch.
 */
extern char __data_start[], _end[];
static struct cell (*shadow)[CELLS];
static const void *(*culprits)[CELLS]; /* the code behind each cell, while tracing */

static _Alignas(LINE) char heap[HEAP_SIZE];
static uint16_t lines_left[HEAP_SIZE / LINE]; /* to the end of the block; 0 outside any */
static size_t heap_used, blocks;

static __attribute__((noinline, cold)) void report_access(const char *what, const void *code,
                                                          const void *earlier) {
    if (tracing) {
        print_trace("%s, at:", what);
        print_code_address((const char *)code - 1);
        if (earlier) {
            print_trace("and before, at:");
            print_code_address((const char *)earlier - 1);
        }
    }
    fail("%s by the %s", what, thread_name());
}

static inline void check_word(size_t word, unsigned bytes, bool writes, bool atomic,
                              const void *code) {
    const int32_t *ticks = clocks[self].ticks;
    struct cell *cells = shadow[word];
    int index = 0, spare = -1;
    for (; index < CELLS && cells[index].run == run; index++) {
        struct cell cell = cells[index];
        if ((int32_t)cell.tick > ticks[cell.thread]) {
            if (cell.bytes & bytes && (writes || cell.writes) && !(atomic && cell.atomic))
                report_access("a data race", code, culprits[word][index]);
        } else if (!(cell.bytes & ~bytes) && writes >= cell.writes && atomic <= cell.atomic) {
            spare = index; /* whatever would race with that access races with this one */
        }
    }
    if (spare < 0)
        spare = index < CELLS ? index : ticks[self] % CELLS;
    cells[spare] = (struct cell){bytes, writes, atomic, self, ticks[self], run};
    if (tracing)
        culprits[word][spare] = code;
}

static inline __attribute__((always_inline)) void check(const void *place, size_t size, bool writes,
                                                        bool atomic) {
    const void *code = __builtin_return_address(0);
    size_t start = (uintptr_t)place - (uintptr_t)__data_start;
    if (start >= (uintptr_t)_end - (uintptr_t)__data_start)
        return;
    size_t offset = (uintptr_t)place - (uintptr_t)heap;
    if (offset < HEAP_SIZE && (size_t)lines_left[offset / LINE] * LINE < offset % LINE + size)
        report_access("a use of freed memory", code, NULL);
    while (size) {
        size_t part = 8 - start % 8 < size ? 8 - start % 8 : size;
        check_word(start / 8, ((1u << part) - 1) << start % 8, writes, atomic, code);
        start += part;
        size -= part;
    }
}

void touch(const void *place, size_t size, bool writes) {
    check(place, size, writes, false);
}

#define ACCESS(name, size, writes)                                                                 \
    void __tsan_##name##size(const void *place) {                                                  \
        check(place, size, writes, false);                                                         \
    }
#define ACCESSES(size)                                                                             \
    ACCESS(read, size, false)                                                                      \
    ACCESS(write, size, true)                                                                      \
    ACCESS(unaligned_read, size, false)                                                            \
    ACCESS(unaligned_write, size, true)
ACCESSES(1)
ACCESSES(2)
ACCESSES(4)
ACCESSES(8)
ACCESSES(16)

void __tsan_init(void) {}

/* It restrains only the compiler, and the machine runs the code as compiled. */
void __tsan_atomic_signal_fence(int order) {
    (void)order;
}

void *__tsan_memset(void *to, int byte, size_t size) {
    check(to, size, true, false);
    return memset(to, byte, size);
}

void *__tsan_memcpy(void *to, const void *from, size_t size) {
    check(from, size, false, false);
    check(to, size, true, false);
    return memcpy(to, from, size);
}

/* No address is used twice in a run, and a line is left out between blocks. */
void *heap_allocate(size_t size) {
    size_t lines = (size + LINE - 1) / LINE;
    char *memory = heap + heap_used;
    heap_used += (lines + 1) * LINE;
    REQUIRE(heap_used <= HEAP_SIZE, "the heap is used up");
    for (size_t line = 0; line < lines; line++)
        lines_left[(size_t)(memory - heap) / LINE + line] = (uint16_t)(lines - line);
    blocks++;
    return memset(memory, 0, lines * LINE);
}

void heap_free(void *memory) {
    if (!memory)
        return;
    uint16_t *lines = &lines_left[((char *)memory - heap) / LINE];
    REQUIRE(*lines, "memory is freed twice");
    check(memory, (size_t)*lines * LINE, true, false);
    memset(lines, 0, *lines * sizeof *lines);
    blocks--;
}

/* ---- Atomic accesses ------------------------------------------------------------------------- */

struct store {
    uint64_t value;
    int64_t era; /* in which it was made */
    bool sequential;
    struct clock released; /* what a load that acquires it learns */
    struct clock seen;     /* each thread's tick when it first met this store, or 0 */
};

static struct variable {
    const void *place;
    unsigned run, stores;
    struct store history[HISTORY];
} variables[VARIABLES];

static int64_t fences;

/* The stores of an earlier era are visible to all. */
static int64_t era(void) {
    return idle_time + fences;
}

void fence_all(void) {
    enter_kernel();
    step();
    TRACE("fences all threads");
    fences++;
}

static struct variable *variable_at(const void *place) {
    size_t index = (uintptr_t)place / 4;
    for (int tries = 0; tries < VARIABLES; tries++, index++) {
        struct variable *variable = &variables[index % VARIABLES];
        if (variable->run != run) {
            variable->run = run;
            variable->place = place;
            variable->stores = 0;
        }
        if (variable->place == place)
            return variable;
    }
    fail("more than %d atomic variables", VARIABLES);
}

static struct store *recent(struct variable *variable, unsigned age) {
    return &variable->history[(variable->stores - 1 - age) % HISTORY];
}

static struct store *append(struct variable *variable, uint64_t value) {
    variable->stores++;
    struct store *store = recent(variable, 0);
    *store = (struct store){.value = value, .era = era()};
    return store;
}

static struct clock *clock_of(const void *key) {
    struct variable *variable = variable_at(key);
    return &(variable->stores ? recent(variable, 0) : append(variable, 0))->released;
}

void publish(const void *key) {
    release_into(clock_of(key));
}

void observe(const void *key) {
    join(&clocks[self], clock_of(key));
}

void __tsan_release(void *key) {
    publish(key);
}

void __tsan_acquire(void *key) {
    observe(key);
}

static uint64_t peek(const void *place, size_t size) {
    return size == 8   ? *(const uint64_t *)place
           : size == 4 ? *(const uint32_t *)place
                       : *(const uint8_t *)place;
}

static void poke(void *place, size_t size, uint64_t value) {
    if (size == 8)
        *(uint64_t *)place = value;
    else if (size == 4)
        *(uint32_t *)place = (uint32_t)value;
    else
        *(uint8_t *)place = (uint8_t)value;
}

/* A step, and then the variable. A plain store since the last atomic one starts a new history. */
static struct variable *reach(const void *place, size_t size) {
    step();
    struct variable *variable = variable_at(place);
    if (!variable->stores || recent(variable, 0)->value != peek(place, size)) {
        variable->stores = 0;
        append(variable, peek(place, size));
    }
    return variable;
}

static bool acquires(int order) {
    return order != __ATOMIC_RELAXED && order != __ATOMIC_RELEASE;
}

static bool releases(int order) {
    return order != __ATOMIC_RELAXED && order != __ATOMIC_ACQUIRE;
}

/* Whether this thread may no longer read what came before the store. */
static bool hides_older(const struct store *store, int order) {
    if (store->era != era() || (store->sequential && order == __ATOMIC_SEQ_CST))
        return true;
    bool known = false;
    for (int thread = 0; thread < THREADS; thread++)
        known |= (store->seen.ticks[thread] != 0) &
                 (store->seen.ticks[thread] <= clocks[self].ticks[thread]);
    return known;
}

static uint64_t read_store(struct store *store, int order) {
    if (!store->seen.ticks[self])
        store->seen.ticks[self] = clocks[self].ticks[self];
    if (acquires(order))
        join(&clocks[self], &store->released);
    return store->value;
}

/* A read-modify-write passes on what the store `before` it released. */
static void write_store(struct variable *variable, void *place, size_t size, uint64_t value,
                        int order, const struct store *before) {
    poke(place, size, value);
    struct store *store = append(variable, peek(place, size));
    store->sequential = order == __ATOMIC_SEQ_CST;
    store->seen.ticks[self] = clocks[self].ticks[self];
    if (before)
        store->released = before->released;
    if (releases(order))
        release_into(&store->released);
}

uint64_t simulate_load(const char *site, const void *place, size_t size, int order) {
    struct variable *variable = reach(place, size);
    unsigned options = 1;
    while (options < HISTORY && options < variable->stores &&
           !hides_older(recent(variable, options - 1), order))
        options++;
    unsigned age = choose(STALE, options);
    stale_loads[self] += age != 0;
    uint64_t value = read_store(recent(variable, age), order);
    TRACE("%s is %#" PRIx64 "%s", site, value, age ? " (stale)" : "");
    check(place, size, false, true);
    return value;
}

void simulate_store(const char *site, void *place, size_t size, uint64_t value, int order) {
    struct variable *variable = reach(place, size);
    TRACE("%s becomes %#" PRIx64, site, value);
    check(place, size, true, true);
    write_store(variable, place, size, value, order, NULL);
}

uint64_t simulate_update(const char *site, void *place, size_t size, enum update update,
                         uint64_t operand, int order) {
    struct variable *variable = reach(place, size);
    uint64_t old = read_store(recent(variable, 0), order);
    const uint64_t results[] = {
        [EXCHANGE] = operand, [ADD] = old + operand, [OR] = old | operand, [AND] = old & operand};
    check(place, size, true, true);
    write_store(variable, place, size, results[update], order, recent(variable, 0));
    TRACE("%s goes from %#" PRIx64 " to %#" PRIx64, site, old, peek(place, size));
    return old;
}

bool simulate_swap(const char *site, void *place, size_t size, void *expected, uint64_t value) {
    struct variable *variable = reach(place, size);
    uint64_t old = read_store(recent(variable, 0), __ATOMIC_SEQ_CST);
    bool swaps = old == peek(expected, size);
    TRACE("%s %s from %#" PRIx64 " to %#" PRIx64, site, swaps ? "is swapped" : "fails to go", old,
          value);
    check(place, size, swaps, true);
    if (swaps)
        write_store(variable, place, size, value, __ATOMIC_SEQ_CST, recent(variable, 0));
    poke(expected, size, old);
    return swaps;
}

void memory_begin(void) {
    if (!run++) {
        size_t words = ((uintptr_t)_end - (uintptr_t)__data_start) / 8 + 1;
        shadow = calloc(words, sizeof *shadow);
        culprits = calloc(words, sizeof *culprits);
        REQUIRE(shadow && culprits, "no memory");
    }
    heap_used = 0;
    memset(clocks, 0, sizeof clocks);
    clocks[0].ticks[0] = 1;
}

void memory_end(void) {
    REQUIRE(!blocks, "%zu blocks of memory were never freed", blocks);
}
