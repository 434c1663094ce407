#ifndef CPOOL__VERSION_H
#define CPOOL__VERSION_H
/* ---- Version ---------------------------------------------------------------------------------
 * Compatibility is of source: structs may grow, so build all of a program with one cpool.h. */

#define CPOOL_VERSION_MAJOR 0
#define CPOOL_VERSION_MINOR 1
#define CPOOL_VERSION_PATCH 0

/* For #if: version 1.2.3 is 10203. */
#define CPOOL_VERSION_NUMBER                                                                       \
    (CPOOL_VERSION_MAJOR * 10000 + CPOOL_VERSION_MINOR * 100 + CPOOL_VERSION_PATCH)

/* A string literal, such as "1.2.3". */
#define CPOOL_VERSION CPOOL__DOTTED(CPOOL_VERSION_MAJOR, CPOOL_VERSION_MINOR, CPOOL_VERSION_PATCH)
#define CPOOL__DOTTED(major, minor, patch) CPOOL__DOTTED_DIGITS(major, minor, patch)
#define CPOOL__DOTTED_DIGITS(major, minor, patch) #major "." #minor "." #patch

#endif
