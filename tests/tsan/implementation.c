/* Under ThreadSanitizer no connection is busy enough to earn biased loans, so every one gets them.
 */
#define CPOOL__ALWAYS_BRISK
#define CPOOL_DEBUG
#define CPOOL_IMPLEMENTATION
#include "cpool.h"
