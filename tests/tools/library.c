#define CPOOL_IMPLEMENTATION
#include "cpool.h"
