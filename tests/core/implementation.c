#include "support/seam.h"

#define CPOOL_IMPLEMENTATION
#include "cpool.h"
