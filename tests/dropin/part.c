/* Compiled several times into one program, with -DPART=name. */
#include "part.h"

#ifndef PART
#define PART first
#endif

const part PART = {tally_pool, tally_cycle, cpool_release, cpool_get_stats, cpool_destroy};
