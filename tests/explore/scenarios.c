/* Small scenes, each built around one race. The pool has one connection unless they say otherwise.
 */
#include "choices.h"
#include "scenarios.h"

#define TWO "maximum_pool_size=2 "
#define BRISK "housekeeping_interval_ms=5 "

const struct scenario scenarios[] = {
    /* Borrowers against one another. */
    {"hits", "", {"prime | use use", "prime | use"}},
    {"release-meets-waiter", "", {"prime acquire | release", "use:0 | use"}, .deeper = 1},
    {"release-meets-search", TWO, {"acquire prime acquire | release", "| use", "| use"}},
    {"two-waiters", "", {"acquire | release", "| use", "| use"}},
    {"oldest-first",
     "",
     {"acquire | sleep:9000 release", "| acquire nth:2 release", "| sleep:3000 acquire nth:3"},
     .choices = RACES & ~ONLY(TIMER)},
    {"cold-start", TWO, {"use", "use"}},
    {"timeout-meets-release", "", {"acquire | sleep:1000 release", "| use:1", "| use"}},
    {"zero-timeout", "", {"use:0 use:0", "use:0 use"}},
    {"overload", "maximum_pending=1", {"acquire | release", "| use", "| use"}},
    {"turn-abandoned", "", {"| use sprint:14 sleep:9000", "acquire | sleep:10 release use"}},
    {"turns",
     "",
     {"| sprint:16", "acquire | sleep:10 release sprint:16 sleep:9000"},
     .choices = RACES & ~ONLY(TIMER)},
    {"evict", "", {"acquire | evict use", "| use"}},
    {"detach", "", {"acquire | detach", "| use"}},
    {"two-ends", "", {"prime acquire share | release", "adopt | release", "| use"}},
    {"end-elsewhere", "", {"prime acquire share | sleep:100 release", "adopt | release use use"}},
    {"late-end", "", {"| adopt release prime use", "prime acquire share | release"}},
    {"stale-lease", "", {"prime acquire share | release use", "adopt | evict"}},
    {"worn-out", "maximum_uses=20", {"prime | sprint:16", "| use"}},
    {"thread-exit", "", {"prime |", "| use", "| use stats"}},

    /* Resets and the non-blocking hooks. */
    {"reset", "", {"acquire | release use", "| use"}, RESETTING},
    {"answer-pending", "", {"acquire | release use", "| use"}, HOOKED, 300},
    {"answer-slow", TWO, {"acquire acquire | release release use", "| use:1"}, HOOKED, 1500},
    {"own-probe", "alive_bypass_window_ms=1", {"use sleep:9000 | use", "| use"}, HOOKED, 300},
    {"hung-up", "", {"acquire | release kill use", "| use"}, HOOKED},

    /* The reaper and a failing server. */
    {"probe", "alive_bypass_window_ms=70", {"prime sleep:600000 | use", "| kill use"}},
    {"idle-timeout", BRISK "idle_timeout_ms=20", {"use sleep:19000 | sleep:5000 use sleep:40000"}},
    {"dormant", BRISK "idle_timeout_ms=80", {"prime | sleep:9000 use sleep:200000"}},
    {"lifetime", BRISK "max_lifetime_ms=80", {"use sleep:68000 prime | use sleep:13000 use"}},
    {"ping",
     BRISK "keepalive_time_ms=10",
     {"use sleep:9000 | sleep:3000 use", "| use"},
     PLAIN,
     100},
    {"leak", "leak_detection_threshold_ms=4", {"acquire | sleep:4000 release acquire sleep:13000"}},
    {"floor", TWO "minimum_idle=2", {"warm", "acquire evict"}},
    {"back-off", TWO, {"refuse:2 | use", "| use"}},
    {"denied", "", {"deny:1 | use", "| warm"}},
    {"open-overruns", TWO "maximum_opening=1", {"hang:1 | use:60", "| use"}},
    {"probe-hangs",
     TWO "alive_bypass_window_ms=1 validation_timeout_ms=70",
     {"acquire use release sleep:600000 hang:1 | use", "| use"}},

    /* Control. */
    {"refresh", "", {"prime | use use", "| refresh use"}},
    {"refresh-opening", "", {"use", "refresh use"}, PLAIN, 100},
    {"refresh-lent", "", {"prime acquire | release sleep:9000", "| refresh"}, .deeper = 1},
    {"shrink", TWO, {"acquire | release sleep:9000", "prime | use", "| resize:1"}},
    {"shrink-lent", TWO, {"acquire | sleep:20000", "prime acquire | release", "| resize:1"}},
    {"grow", "", {"acquire | sleep:9000", "| use", "| resize:2"}},
    {"new-policy", "", {"use sleep:20000 prime | use use", "| lifetime:10 window:70 window:2"}},
    {"new-limit", "", {"prime sleep:4500 | use use", "| uses:2"}},
    {"pause", "", {"prime | use use", "| pause use:1 resume"}},
    {"shutdown", "", {"acquire | release", "| use", "| shutdown use:0"}},
    {"shutdown-opening", "", {"warm", "use", "shutdown"}, .destroys = true},
    {"destroy", TWO, {"prime acquire |", "acquire | evict"}, .destroys = true},
    {"destroy-resetting", "", {"acquire |"}, HOOKED, .destroys = true, .deeper = 1},

    /* Event loops. */
    {"loop", "", {"acquire | release", "open:0 | request collect release request collect"}},
    {"loop-function", "", {"acquire | release", "open:1 | request collect", "| use"}},
    {"loop-two-results",
     TWO,
     {"acquire acquire | release release", "open:0 request request | collect collect"}},
    {"loop-cancel", "", {"acquire | release", "request | cancel sleep:9000", "| use"}},
    {"loop-timeout", "", {"acquire | sleep:1000 release", "| request:1 collect", "| use"}},
    {"loop-stalls", "", {"acquire | release", "request | sleep:500000 collect", "| use"}},
    {"loop-returns",
     TWO,
     {"acquire acquire | release sleep:5000 release",
      "request request | sleep:14990 collect collect"}},
    {"loop-hooks", "", {"acquire | release", "| request collect", "| refresh"}, HOOKED, 300},
    {"loop-destroy", "", {"acquire | release", "open:1 request |"}, .destroys = true},

    /* A thread stops at each step of a hit, a claim and both kinds of release. */
    {"freeze-hit",
     TWO,
     {"acquire use release prime lock-free prime | freezable", "| use use", "| use"},
     .choices = ONLY(FREEZE) | ONLY(PREEMPT) | ONLY(SUCCESSOR)},
    {"freeze-claim",
     TWO,
     {"acquire use release lock-free |", "use | freezable", "| use window:70 refresh use"},
     .choices = ONLY(FREEZE) | ONLY(PREEMPT) | ONLY(SUCCESSOR)},

    /* The system refuses each allocation, thread, key and descriptor. */
    {"shortage",
     TWO "leak_detection_threshold_ms=4",
     {"warm:30 acquire:30 resize:3 sleep:9000 evict use:30", "open:0 request:30 collect",
      "refuse:1 open:1 request:30 request:30 refresh collect"},
     HOOKED,
     .choices = ONLY(SHORTAGE) | ONLY(SPURIOUS),
     .deeper = 1},
    {"shortage-destroy",
     TWO,
     {"use:30 sleep:6000000 acquire:30 sleep:6000000", "use:30"},
     .choices = ONLY(SHORTAGE) | ONLY(SUCCESSOR),
     .destroys = true,
     .deeper = 1},
    {NULL}};
