#include "report.h"
#include "results.h"
#include <math.h>

/* A short string that can be returned and passed by value. */
typedef struct {
    char text[160];
} cell;

__attribute__((format(printf, 1, 2))) static cell format(const char *pattern, ...) {
    cell result;
    va_list arguments;
    va_start(arguments, pattern);
    vsnprintf(result.text, sizeof result.text, pattern, arguments);
    va_end(arguments);
    return result;
}

static cell three_digits(double value) {
    double size = fabs(value);
    return size < 0.0995 && size > 0 ? format("%.2g", value)
                                     : format("%.*f",
                                              size >= 99.95   ? 0
                                              : size >= 9.995 ? 1
                                                              : 2,
                                              value);
}

/* Each of the four units is a thousand of the one before. */
static cell scaled(double value, const char *const units[4]) {
    size_t unit = 0;
    for (; value >= 999.5 && unit < 3; unit++)
        value /= 1000;
    return format("%s%s", three_digits(value).text, units[unit]);
}

static cell figure_text(const json_t *pool, const char *statistic, const char *figure) {
    double value = number_at(json_object_get(pool, statistic), figure);
    if (strstr(figure, "_ns") && value == 0)
        return format("%s", "no sample");
    if (strstr(figure, "_ns"))
        return scaled(value, (const char *const[]){" ns", " µs", " ms", " s"});
    if (strstr(figure, "_per_second"))
        return scaled(value, (const char *const[]){"", " k", " M", " G"});
    return format("%.2f", value);
}

static const char *figure_title(const char *figure) {
    static const char *const titles[][2] = {
        {"cycles_per_second", "cycles/s"}, {"p50_ns", "p50 wait"},
        {"p999_ns", "p99.9 wait"},         {"cpu_ns_per_cycle", "CPU/cycle"},
        {"bytes_each", "bytes each"},      {"growth", "bytes each, large ÷ small"}};
    for (size_t i = 0; i < COUNT(titles); i++)
        if (!strcmp(titles[i][0], figure))
            return titles[i][1];
    return figure;
}

/* A table is an array of rows, each an array of strings. */
#define ADD_ROW(table, ...) add_row(table, (const char *const[]){__VA_ARGS__, NULL})

static void add_row(json_t *table, const char *const *cells) {
    json_t *row = json_array();
    for (; *cells; cells++)
        json_array_append_new(row, json_string(*cells));
    json_array_append_new(table, row);
}

static int characters(const json_t *string) {
    int count = 0;
    for (const char *byte = json_string_value(string); *byte; byte++)
        count += (*byte & 0xc0) != 0x80;
    return count;
}

/* `sides` has an l or an r for each column. Frees the table; prints nothing if it is all heading.
 */
static void print_table(json_t *table, const char *sides) {
    int widths[16] = {0};
    size_t line, column;
    json_t *row, *text;
    json_array_foreach(table, line, row) json_array_foreach(row, column, text) {
        if (characters(text) > widths[column])
            widths[column] = characters(text);
    }
    json_array_foreach(json_array_size(table) > 1 ? table : NULL, line, row) {
        json_array_foreach(row, column, text) {
            int padding = widths[column] - characters(text),
                before = sides[column] == 'r' ? padding : 0;
            printf("| %*s%s%*s ", before, "", json_string_value(text), padding - before, "");
        }
        puts("|");
        for (column = 0; line == 0 && sides[column]; column++) {
            putchar('|');
            for (int i = 0; i <= widths[column]; i++)
                putchar('-');
            printf("%c%s", sides[column] == 'r' ? ':' : '-', sides[column + 1] ? "" : "|\n");
        }
    }
    if (json_array_size(table) > 1)
        putchar('\n');
    json_decref(table);
}

static void print_machine(const json_t *results, const char *section) {
    (void)section;
    json_t *machine = json_object_get(results, "machine"),
           *settings = json_object_get(results, "settings");
    printf("%s, %.0f CPUs, Linux %s, %s. Medians of at least %.0f runs of at least %.0f ms, %s.\n"
           "Each wait includes about %.0f ns of reading the clock.\n\n",
           text_at(machine, "processor"), number_at(machine, "cpus"), text_at(machine, "linux"),
           text_at(machine, "compiler"), number_at(settings, "repeats"),
           number_at(settings, "duration_ms"),
           json_is_true(json_object_get(settings, "pinned")) ? "pinned" : "not pinned",
           number_at(machine, "timer_ns"));
}

static void print_case(const json_t *a_case) {
    printf("**%s**: %s\n\n", text_at(a_case, "name"), text_at(a_case, "about"));
    json_t *table = json_array(), *pool;
    const char *name;
    ADD_ROW(table, "pool", "cycles/s", "range", "p50 wait", "p99", "p99.9", "max", "fairness",
            "CPU/cycle", "CPUs");
#define MEDIAN(figure) figure_text(pool, "median", figure).text
    json_object_foreach(json_object_get(a_case, "pools"), name, pool) {
        cell range = format("%s – %s", figure_text(pool, "least", "cycles_per_second").text,
                            figure_text(pool, "most", "cycles_per_second").text);
        ADD_ROW(table, name, MEDIAN("cycles_per_second"), range.text, MEDIAN("p50_ns"),
                MEDIAN("p99_ns"), MEDIAN("p999_ns"), MEDIAN("max_ns"), MEDIAN("fairness"),
                MEDIAN("cpu_ns_per_cycle"), MEDIAN("cpus_busy"));
    }
    print_table(table, "lrrrrrrrrr");
}

static void print_group(const json_t *results, const char *group) {
    size_t index;
    json_t *a_case;
    json_array_foreach(json_object_get(results, "cases"), index, a_case) {
        if (!strcmp(text_at(a_case, "group"), group))
            print_case(a_case);
    }
}

static void print_memory(const json_t *results, const char *section) {
    (void)section;
    json_t *table = json_array(), *row;
    size_t index;
    ADD_ROW(table, "memory for each", "with", "bytes", "with", "bytes");
#define WHOLE(key) format("%.0f", number_at(row, key)).text
    json_array_foreach(json_object_get(results, "memory"), index, row) {
        ADD_ROW(table, text_at(row, "about"), WHOLE("small"), WHOLE("small_bytes_each"),
                WHOLE("large"), WHOLE("large_bytes_each"));
    }
    print_table(table, "lrrrr");
}

static cell comparison(const json_t *verdict) {
    const char *pool = text_at(verdict, "pool"), *minus = text_at(verdict, "minus"),
               *against = text_at(verdict, "against");
    if (*minus)
        return format("(%s − %s) ÷ %s", pool, minus, against);
    return format("%s%s%s", pool, *against ? " ÷ " : "", against);
}

/* Prints the verdicts on shapes, or all the others. */
static void print_verdicts(const json_t *results, const char *section) {
    bool shapes = !strcmp(section, "cliffs");
    json_t *table = json_array(), *verdict;
    size_t index, judged = 0, held = 0;
    ADD_ROW(table, "case", "figure", "of", "is", "range", "target", "holds");
    json_array_foreach(json_object_get(results, "targets"), index, verdict) {
        if (shapes != !strcmp(text_at(verdict, "group"), "shapes"))
            continue;
        json_t *holds = json_object_get(verdict, "holds");
        judged += holds != NULL;
        held += json_is_true(holds);
        double least = number_at(verdict, "least"), most = number_at(verdict, "most");
        ADD_ROW(
            table, text_at(verdict, "case"), figure_title(text_at(verdict, "figure")),
            comparison(verdict).text, three_digits(number_at(verdict, "median")).text,
            least < most ? format("%s – %s", three_digits(least).text, three_digits(most).text).text
                         : "",
            holds ? format("%s %g", text_at(verdict, "relation"), number_at(verdict, "bound")).text
                  : "",
            !holds                ? ""
            : json_is_true(holds) ? "yes"
                                  : "**no**");
    }
    print_table(table, "lllrrll");
    if (judged)
        printf("%zu of these %zu targets hold.\n\n", held, judged);
}

static const struct section {
    const char *name;
    void (*print)(const json_t *results, const char *section);
} sections[] = {{"machine", print_machine}, {"core", print_group},    {"postgres", print_group},
                {"shapes", print_group},    {"memory", print_memory}, {"cliffs", print_verdicts},
                {"targets", print_verdicts}};

void report_check_section(const char *section) {
    for (size_t i = 0; i < COUNT(sections); i++)
        if (!section || !strcmp(section, sections[i].name))
            return;
    warnx("no section is called '%s'; there are:", section);
    for (size_t i = 0; i < COUNT(sections); i++)
        fprintf(stderr, "  %s\n", sections[i].name);
    exit(2);
}

void report_print(const json_t *results, const char *section) {
    for (size_t i = 0; i < COUNT(sections); i++)
        if (!section || !strcmp(section, sections[i].name))
            sections[i].print(results, sections[i].name);
}
