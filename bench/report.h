/* The results as tables, which read well in a terminal and are Markdown too. */
#ifndef BENCH_REPORT_H
#define BENCH_REPORT_H
#include <jansson.h>

/* Exits with status 2 unless `section` is NULL, for all, or names one. */
void report_check_section(const char *section);

void report_print(const json_t *results, const char *section);

#endif
