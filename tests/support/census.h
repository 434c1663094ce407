#ifndef TESTS_CENSUS_H
#define TESTS_CENSUS_H
/* What the kernel knows of this process's threads. */

#include <stdbool.h>

int census_threads(void);
/* Whether there was an instant, during the call, at which all threads but the caller slept. */
bool census_others_asleep(void);

#endif
