/* Draws a sweep's throughput and latency with gnuplot. */
#ifndef CHART_H
#define CHART_H
#include "command.h"

/* Whether `path` has a known type and could be written, and gnuplot runs. */
cpool_status chart_check(const char *path, cpool_error *error);

/* Writes `path`, or with NULL draws in characters on standard output. A file marks `knee`, unless
 * 0. */
cpool_status chart_draw(const char *path, const json_t *results, uint32_t knee, cpool_error *error);

#endif
