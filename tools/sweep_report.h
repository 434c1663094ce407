/* Reads a sweep's results: the knee, what to make of it, and the tables. */
#ifndef SWEEP_REPORT_H
#define SWEEP_REPORT_H
#include "command.h"

/* A number in one size's result; `group` may be NULL. */
double result_figure(const json_t *result, const char *group, const char *key);

/* The smallest size within 5% of the best throughput, or 0 if the sweep does not show one. Adds
 * the conclusion to `notes`. */
uint32_t sweep_find_knee(const json_t *results, uint32_t clients, json_t *notes);

void sweep_print_tables(const json_t *results);

#endif
