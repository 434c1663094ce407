#define _GNU_SOURCE
#include "choices.h"
#include "machine.h"

#include <errno.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

bool tracing;
const char *scenario_name;

void fail(const char *format, ...) {
    fflush(stdout);
    fprintf(stderr, "FAILED in %s: ", scenario_name);
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fprintf(stderr, "\nTo see each step: %s replay %s ", program_invocation_name, scenario_name);
    print_schedule();
    fprintf(stderr, "\n");
    _exit(1);
}

void print_trace(const char *format, ...) {
    printf("%12.3f us  %2d %-12s ", (double)now / US, self, thread_name());
    va_list arguments;
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    printf("\n");
}

void print_code_address(const void *address) {
    char command[96];
    snprintf(command, sizeof command, "addr2line -fipse /proc/%d/exe %p", getpid(), address);
    fflush(stdout);
    if (system(command))
        printf("%p\n", address);
}

static void on_crash(int signal) {
    fail("%s", strsignal(signal));
}

void report_crashes(void) {
    const struct sigaction action = {.sa_handler = on_crash};
    sigaction(SIGABRT, &action, NULL);
    sigaction(SIGSEGV, &action, NULL);
}
