/* Included ahead of the HTTP example's sources, this makes it reset the session after each loan. */
#include "cpool.h"

#undef cpool_release_unchanged
#define cpool_release_unchanged cpool_release
