/* Usage: many_pools libc|jemalloc
 * More pools than a process has thread keys or descriptors, at once and one after another. The
 * argument names the allocator that this program should find itself using. */
#include "census.h"

#include <dlfcn.h>
#include <malloc.h>
#include <sys/resource.h>

#define POOLS 2500

static int (*mallctl)(const char *name, void *old, size_t *old_size, void *fresh, size_t size);

static size_t heap_in_use(void) {
    if (!mallctl) {
        struct mallinfo2 heap = mallinfo2();
        return heap.uordblks + heap.hblkhd;
    }
    uint64_t epoch = 1;
    size_t allocated, size = sizeof allocated;
    CHECK(mallctl("epoch", NULL, NULL, &epoch, sizeof epoch) == 0);
    CHECK(mallctl("stats.allocated", &allocated, &size, NULL, 0) == 0);
    return allocated;
}

/* A thread that was never joined keeps its stack's mapping. */
static int count_mappings(void) {
    FILE *maps = fopen("/proc/self/maps", "r");
    CHECK(maps);
    int lines = 0;
    for (int letter; (letter = getc(maps)) != EOF;)
        lines += letter == '\n';
    fclose(maps);
    return lines;
}

static void one_after_another(void) {
    for (int i = 0; i < POOLS; i++) {
        cpool *pool = tally_pool(1);
        CHECK(tally_cycle(pool) == 1);
        CHECK(cpool_destroy(pool, PATIENCE_MS) == CPOOL_OK);
    }
}

static void all_at_once(void) {
    static cpool *pools[POOLS];
    size_t heap = heap_in_use();
    for (int i = 0; i < POOLS; i++)
        pools[i] = tally_pool(1);
    /* So the allocator that is being watched is the one that the pools use. */
    CHECK(heap_in_use() > heap + (size_t)POOLS * sizeof(cpool_policy));
    for (int loans = 1; loans <= 2; loans++)
        for (int i = 0; i < POOLS; i++)
            CHECK(tally_cycle(pools[i]) == loans);
    for (int i = 0; i < POOLS; i++)
        CHECK(cpool_destroy(pools[i], PATIENCE_MS) == CPOOL_OK);
}

int main(int argc, char **argv) {
    *(void **)&mallctl = dlsym(dlopen(NULL, RTLD_NOW), "mallctl");
    CHECK(argc == 2 && !strcmp(argv[1], mallctl ? "jemalloc" : "libc"));
    CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){64, 64}) == 0);

    one_after_another(); /* libc's own caches fill */
    size_t heap = heap_in_use();
    int mappings = count_mappings(), descriptors = count_entries("/proc/self/fd");
    one_after_another();
    /* The least that cpool allocates is 64 bytes. */
    CHECK(heap_in_use() < heap + (size_t)POOLS * 32);
    CHECK(count_mappings() < mappings + POOLS / 10);

    all_at_once();
    CHECK(count_entries("/proc/self/fd") == descriptors);
    await_threads(1);
    return 0;
}
