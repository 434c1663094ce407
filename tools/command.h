/* What the subcommands share: exit codes, flag values and output. */
#ifndef COMMAND_H
#define COMMAND_H
#include "cpool.h"

#include <argp.h>
#include <inttypes.h>
#include <jansson.h>

enum {
    EXIT_USAGE = 2,
    EXIT_SIGNAL = 128 /* plus the signal's number */
};

/* Option keys start here, so that none has a short form. */
#define FIRST_OPTION 0x100
#define JSON_HELP "Print one JSON object instead of text"
#define RESERVE_HELP "Server connections to leave for administrators (default 3)"

int size_command(int argc, char **argv);
int check_command(int argc, char **argv);
int sweep_command(int argc, char **argv);

/* Each reads a flag's value, or ends the program with a message that names the flag. */
uint32_t flag_count(struct argp_state *state, const char *flag, const char *text, uint32_t least,
                    uint32_t most);
int64_t flag_duration_ns(struct argp_state *state, const char *flag, const char *text,
                         int64_t least_ns);

/* Prints "cpool: MESSAGE" on standard error and returns EXIT_FAILURE. */
__attribute__((format(printf, 1, 2))) int complain(const char *format, ...);

/* A JSON string. In text that is not UTF-8, every byte beyond ASCII becomes "?". */
json_t *text_value(const char *text);

/* A JSON number, or null if it is not `known`. */
json_t *count_value(bool known, uint64_t count);

/* Appends a sentence to an array. */
__attribute__((format(printf, 2, 3))) void add_line(json_t *lines, const char *format, ...);
void print_lines(const char *prefix, const json_t *lines);
void print_json(const json_t *report);

/* `status`, unless standard output could not be written. */
int flush_output(int status);

#endif
