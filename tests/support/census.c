#define _GNU_SOURCE
#include "census.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct census {
    int threads;
    bool awake;
    uint64_t sleeps; /* changes whenever another thread starts, ends or falls asleep again */
} census;

static void examine(census *found, int folder, const char *thread) {
    static const char counter[] = "\nvoluntary_ctxt_switches:";
    char path[300], status[8192];
    snprintf(path, sizeof path, "%s/status", thread);
    int file = openat(folder, path, O_RDONLY | O_CLOEXEC);
    ssize_t length = file < 0 ? 0 : read(file, status, sizeof status - 1);
    if (file >= 0)
        close(file);
    status[length > 0 ? length : 0] = 0;
    const char *sleeps = strstr(status, counter);
    if (!sleeps || !strstr(status, "\nState:\tS"))
        found->awake = true;
    else
        found->sleeps +=
            strtoull(sleeps + strlen(counter), NULL, 10) + (strtoull(thread, NULL, 10) << 32);
}

/* Allocates nothing, so that it disturbs no measurement of memory. */
static census take(bool examining) {
    census found = {0};
    int folder = open("/proc/self/task", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0) {
        perror("/proc/self/task");
        abort();
    }
    _Alignas(struct dirent64) char entries[8192];
    for (ssize_t length; (length = getdents64(folder, entries, sizeof entries)) > 0;)
        for (ssize_t offset = 0; offset < length;) {
            const struct dirent64 *entry = (const void *)(entries + offset);
            offset += entry->d_reclen;
            if (entry->d_name[0] == '.')
                continue;
            found.threads++;
            if (examining && !found.awake && strtol(entry->d_name, NULL, 10) != gettid())
                examine(&found, folder, entry->d_name);
        }
    close(folder);
    return found;
}

int census_threads(void) {
    return take(false).threads;
}

/* One pass is not enough: a thread seen late may have woken one seen early, and then slept. */
bool census_others_asleep(void) {
    census first = take(true);
    if (first.awake)
        return false;
    census second = take(true);
    return !second.awake && second.sleeps == first.sleeps;
}
