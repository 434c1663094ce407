#ifndef DROPIN_CENSUS_H
#define DROPIN_CENSUS_H
/* What the process holds. */
#include "common.h"

#include <dirent.h>
#include <unistd.h>

static inline int count_entries(const char *path) {
    DIR *folder = opendir(path);
    CHECK(folder);
    int count = 0;
    for (struct dirent *entry; (entry = readdir(folder));)
        count += entry->d_name[0] != '.';
    closedir(folder);
    return count;
}

/* A joined thread stays listed for a moment. */
static inline void await_threads(int count) {
    for (int waited_ms = 0; count_entries("/proc/self/task") != count; waited_ms++) {
        CHECK(waited_ms < PATIENCE_MS);
        usleep(1000);
    }
}

#endif
