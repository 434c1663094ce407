/* cpool, ending each loan with cpool_release_unchanged. */
#include "pools.h"

#define END_LOAN cpool_release_unchanged
#include "cpool_loops.h"

const struct contender unchanged_cpool = {"cpool-unchanged", open_cpool, close_cpool,
                                          count_cpool_loans, &loops,     .postgres = true,
                                          .shapes = true};
