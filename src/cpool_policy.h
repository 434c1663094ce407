/* cpool_policy.h: a pool's settings as plain values and pure functions. It needs only libc, and no
 * implementation macro. cpool.h contains all of it. MIT licence. */
#include "policy.h"
#include "policy_text.h"
#include "sizing.h"
