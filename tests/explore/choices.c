#include "choices.h"
#include "machine.h"

#include <inttypes.h>
#include <stdio.h>

#define PATH_LIMIT 8
#define CHOICE_LIMIT 100000

unsigned open_choices;
uint64_t departures[CHOICES];

static bool seeded;
static uint64_t first_seed, generator;
static unsigned rarity[CHOICES]; /* a choice departs once in this many; 0 is never */

static struct { unsigned position, option; } path[PATH_LIMIT];
static unsigned path_length, path_done;
static uint8_t options_at[CHOICE_LIMIT];
static unsigned position;

/* By the SplitMix64 generator. */
unsigned random_below(unsigned limit) {
    uint64_t mixed = generator += UINT64_C(0x9e3779b97f4a7c15);
    mixed = (mixed ^ mixed >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    mixed = (mixed ^ mixed >> 27) * UINT64_C(0x94d049bb133111eb);
    return (unsigned)((mixed >> 32) * limit >> 32);
}

/* Each run has its own rates: some faults need many switches, others one long pause. */
void follow_seed(uint64_t seed) {
    static const unsigned rates[CHOICES][4] = {
        [PREEMPT] = {3, 10, 30, 100}, [SUCCESSOR] = {2, 2, 8, 0}, [TIMER] = {0, 0, 60, 400},
        [STALE] = {0, 2, 2, 8},       [SPURIOUS] = {0, 0, 4, 16}, [SHORTAGE] = {0, 0, 0, 10},
        [FREEZE] = {5, 10, 20, 40}};
    seeded = true;
    generator = first_seed = seed;
    for (int kind = 0; kind < CHOICES; kind++)
        rarity[kind] = rates[kind][random_below(4)];
}

bool follow_path(const char *text) {
    seeded = false;
    position = path_done = path_length = 0;
    if (!strcmp(text, "none"))
        return true;
    for (int used; path_length < PATH_LIMIT; text += used + 1) {
        if (sscanf(text, "%u:%u%n", &path[path_length].position, &path[path_length].option,
                   &used) != 2)
            return false;
        path_length++;
        if (text[used] != ',')
            return !text[used];
    }
    return false;
}

/* Depth first: one more departure after the last, or else the last one's next alternative. */
bool follow_next_path(unsigned bound, unsigned part, unsigned parts) {
    static unsigned ends[PATH_LIMIT + 1]; /* choices in the run of each prefix of the path */
    static uint8_t options[PATH_LIMIT][CHOICE_LIMIT];
    REQUIRE(bound < PATH_LIMIT, "the bound must be below %d", PATH_LIMIT);
    REQUIRE(path_done == path_length, "the run did not repeat the one before it");
    if (path_length < bound) {
        ends[path_length] = position;
        memcpy(options[path_length], options_at, position);
        path[path_length].position = path_length ? path[path_length - 1].position + 1 : part;
        path[path_length++].option = 0;
    }
    position = path_done = 0;
    for (; path_length; path_length--) {
        unsigned last = path_length - 1;
        for (; path[last].position < ends[last]; path[last].position += last ? 1 : parts) {
            if (++path[last].option < options[last][path[last].position])
                return true;
            path[last].option = 0;
        }
    }
    return false;
}

unsigned choose_among(enum choice kind, unsigned options) {
    unsigned option = 0;
    if (seeded) {
        if (rarity[kind] && !random_below(rarity[kind]))
            option = 1 + random_below(options - 1);
    } else {
        REQUIRE(position < CHOICE_LIMIT, "the run does not end");
        if (path_done < path_length && path[path_done].position == position)
            option = path[path_done++].option;
        REQUIRE(option < options, "the path does not fit this scenario");
        options_at[position++] = (uint8_t)options;
    }
    departures[kind] += option != 0;
    return option;
}

void print_schedule(void) {
    if (seeded)
        fprintf(stderr, "%" PRIu64, first_seed);
    else if (!path_length)
        fprintf(stderr, "none");
    for (unsigned i = 0; !seeded && i < path_length; i++)
        fprintf(stderr, "%s%u:%u", i ? "," : "", path[i].position, path[i].option);
}
