/* cpool.h: a lock-free, fair connection pool for Linux, in one header. MIT licence.
 *
 * In exactly one C file:
 *
 *     #define CPOOL_IMPLEMENTATION
 *     #include "cpool.h"
 *
 * and link with -lck -pthread. Any other C or C++ file just includes it. Define CPOOL_STATIC as
 * well to keep a private copy in that one file.
 *
 * The reference follows, down to the line that says "Private from here on". */
#include "version.h"
#include "cpool_policy.h"
#include "api.h"
#include "api_reports.h"
#include "guard.h"
#include "hit.h"

#if defined(CPOOL_IMPLEMENTATION) && !defined(CPOOL__IMPLEMENTED)
#define CPOOL__IMPLEMENTED
#ifdef __cplusplus
#error "cpool: define CPOOL_IMPLEMENTATION in a C file; Concurrency Kit is not valid C++"
#elif !defined(_POSIX_C_SOURCE) || _POSIX_C_SOURCE < 199506L
#error "cpool: compile this file with -pthread (or -D_POSIX_C_SOURCE=200809L)"
#else
#define CPOOL__COMPILED /* adapters look for this, so that either error above is the only one */
/* Each section calls only those above it. */
#include "syscall.h"
#include "clock.h"
#include "os.h"
#include "kit.h"
#include "list.h"
#include "heap.h"
#include "timing.h"
#include "backoff.h"
#include "sampling.h"
#include "histogram.h"
#include "pool.h"
#include "signals.h"
#include "rules.h"
#include "shelves.h"
#include "lanes.h"
#include "events.h"
#include "jobs.h"
#include "bias.h"
#include "queue.h"
#include "dispatch.h"
#include "diagnose.h"
#include "failures.h"
#include "hooks.h"
#include "timers.h"
#include "sweep.h"
#include "worker.h"
#include "reaper.h"
#include "turns.h"
#include "release.h"
#include "claim.h"
#include "inspect.h"
#include "lend.h"
#include "acquire.h"
#include "loop.h"
#include "control.h"
#include "stats.h"
#include "fork.h"
#include "lifecycle.h"
#include "prometheus.h"
#include "advice.h"
#endif
#endif
