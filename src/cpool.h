#include "cpool_policy.h"
#include "api.h"
