#include "command.h"

#include <errno.h>

uint32_t flag_count(struct argp_state *state, const char *flag, const char *text, uint32_t least,
                    uint32_t most) {
    char *end;
    long long count = strtoll(text, &end, 10);
    if (end == text || *end || count < least || count > most)
        argp_error(state, "%s is \"%s\"; it must be a whole number from %u to %u", flag, text,
                   least, most);
    return (uint32_t)count;
}

int64_t flag_duration_ns(struct argp_state *state, const char *flag, const char *text,
                         int64_t least_ns) {
    int64_t ns = 0;
    cpool_error error;
    if (cpool_duration_parse(flag, text, &ns, &error))
        argp_error(state, "%s", error.message);
    if (ns < least_ns || ns > 86400 * INT64_C(1000000000))
        argp_error(state, "%s is \"%s\"; it must be from %gms to 24h", flag, text,
                   (double)least_ns / 1e6);
    return ns;
}

int complain(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fflush(stdout);
    fputs("cpool: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    return EXIT_FAILURE;
}

json_t *text_value(const char *text) {
    json_t *value = json_string(text);
    char *copy = value ? NULL : strdup(text);
    if (!copy)
        return value;
    for (char *next = copy; *next; next++)
        if (*next & 0x80)
            *next = '?';
    value = json_string(copy);
    free(copy);
    return value;
}

json_t *count_value(bool known, uint64_t count) {
    return known ? json_integer((json_int_t)count) : json_null();
}

void add_line(json_t *lines, const char *format, ...) {
    char line[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    json_array_append_new(lines, text_value(line));
}

void print_lines(const char *prefix, const json_t *lines) {
    for (size_t i = 0; i < json_array_size(lines); i++)
        printf("%s%s\n", prefix, json_string_value(json_array_get(lines, i)));
}

void print_json(const json_t *report) {
    json_dumpf(report, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(10));
    putchar('\n');
}

int flush_output(int status) {
    if (fflush(stdout) || ferror(stdout))
        return complain("cannot write the output: %s", strerror(errno));
    return status;
}
