/* Compiled apart from the measuring loops, as it is in a user's program. */
#define CPOOL_IMPLEMENTATION
#include "cpool.h"
#include "cpool_postgres.h"
