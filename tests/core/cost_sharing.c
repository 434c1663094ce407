/* A hit writes to no cache line that another thread's hit touches.
 *
 * Two threads take turns. Each locks all private writable memory of the process and runs its hits:
 * an access faults, is recorded, and is let through for a single instruction. Their stacks, which
 * hold their thread-locals too, are shared mappings and so stay open. Stepping needs x86-64. */
#include "fixture.h"

#ifdef __x86_64__
#include <semaphore.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>

enum {
    LINE = 64,
    PAGE = 4096,
    STACK = 1 << 20,
    MOST = 512,
    TRAP_FLAG = 0x100,
    WRITE_FAULT = 2
};

typedef struct trace {
    int line_count, range_count, open_count;
    struct {
        uintptr_t address;
        bool written;
    } lines[MOST];
    struct {
        uintptr_t start, end;
    } ranges[MOST];
    uintptr_t open_pages[4];
    sem_t turn;
} trace;

static _Thread_local trace *own;
static int warm_cycles;
static bool planted;
static volatile int planted_counter;

/* A library call would read the locked table of its addresses. */
static void protect(uintptr_t start, uintptr_t size, long access) {
    long result = SYS_mprotect;
    __asm__ volatile("syscall"
                     : "+a"(result)
                     : "D"(start), "S"(size), "d"(access)
                     : "rcx", "r11", "memory");
}

static void on_fault(int number, siginfo_t *fault, void *context) {
    (void)number;
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    uintptr_t address = (uintptr_t)fault->si_addr;
    int index = 0;
    while (index < own->line_count && own->lines[index].address != address / LINE)
        index++;
    if (index == MOST || own->open_count == 4)
        __builtin_trap();
    own->line_count += index == own->line_count;
    own->lines[index].address = address / LINE;
    own->lines[index].written |= (registers[REG_ERR] & WRITE_FAULT) != 0;
    protect(own->open_pages[own->open_count++] = address / PAGE * PAGE, PAGE,
            PROT_READ | PROT_WRITE);
    registers[REG_EFL] |= TRAP_FLAG;
}

static void on_step(int number, siginfo_t *step, void *context) {
    (void)number, (void)step;
    while (own->open_count)
        protect(own->open_pages[--own->open_count], PAGE, PROT_NONE);
    ((ucontext_t *)context)->uc_mcontext.gregs[REG_EFL] &= ~TRAP_FLAG;
}

static void find_private_memory(void) {
    FILE *maps = fopen("/proc/self/maps", "r");
    expect(maps);
    for (char line[4400], *rest; fgets(line, sizeof line, maps);) {
        expect(own->range_count < MOST);
        own->ranges[own->range_count].start = strtoul(line, &rest, 16);
        own->ranges[own->range_count].end = strtoul(rest + 1, &rest, 16);
        own->range_count += !strncmp(rest, " rw-p", 5);
    }
    fclose(maps);
}

static void protect_all(long access) {
    for (int i = 0; i < own->range_count; i++)
        protect(own->ranges[i].start, own->ranges[i].end - own->ranges[i].start, access);
}

static void hit(int count) {
    for (int i = 0; i < count; i++) {
        cpool_lease lease;
        expect_ok(cpool_acquire_within(pool, 0, &lease, NULL));
        if (planted)
            planted_counter++;
        expect_ok(cpool_release(&lease));
    }
}

static void *run_traced(void *argument) {
    own = argument;
    cpool_lease lease;
    expect_ok(cpool_acquire_within(pool, 0, &lease, NULL));
    sem_wait(&own->turn);
    expect_ok(cpool_release(&lease));
    hit(warm_cycles);
    sem_wait(&own->turn);
    while (!census_others_asleep())
        sched_yield();
    find_private_memory();
    protect_all(PROT_NONE);
    hit(100);
    protect_all(PROT_READ | PROT_WRITE);
    return NULL;
}

static void *share(size_t size) {
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    expect(memory != MAP_FAILED);
    return memory;
}

static int count_conflicts(const trace *first, const trace *second) {
    int conflicts = 0;
    expect(first->line_count >= 3 && second->line_count >= 3);
    for (int i = 0; i < first->line_count; i++)
        for (int j = 0; j < second->line_count; j++)
            conflicts += first->lines[i].address == second->lines[j].address &&
                         (first->lines[i].written || second->lines[j].written);
    return conflicts;
}

/* In a child, where no thread but the pool's exists, and those sleep on the simulated clock. */
static void trace_two_threads(void) {
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO}, NULL);
    sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_step, .sa_flags = SA_SIGINFO}, NULL);
    start(2);
    fill(2);
    trace *traces = share(2 * sizeof *traces);
    pthread_t threads[2];
    for (int i = 0; i < 2; i++) {
        pthread_attr_t attributes;
        pthread_attr_init(&attributes);
        pthread_attr_setstack(&attributes, share(STACK), STACK);
        sem_init(&traces[i].turn, 0, 0);
        expect(!pthread_create(&threads[i], &attributes, run_traced, &traces[i]));
        clock_settle();
    }
    for (int i = 0; i < 2; i++) {
        sem_post(&traces[i].turn);
        clock_settle();
    }
    /* The first traced hit finds that the coarse clock has moved. */
    clock_sleep(tick());
    for (int i = 0; i < 2; i++) {
        sem_post(&traces[i].turn);
        pthread_join(threads[i], NULL);
    }
    expect_equal(count_conflicts(&traces[0], &traces[1]), planted);
}

SIMULATED(cost, hits_share_no_written_cache_line) {
    for (warm_cycles = 3; warm_cycles <= 3000; warm_cycles *= 1000)
        expect_equal(in_child(trace_two_threads), 0);
}

SIMULATED(cost, the_trace_finds_a_planted_shared_counter) {
    warm_cycles = 3;
    planted = true;
    expect_equal(in_child(trace_two_threads), 0);
}
#endif
