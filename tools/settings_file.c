/* inih parses the lines. What properties and .env files add to its syntax is removed on the way in
 * (next_line) and on the way out (plain_value). */
#include "settings_file.h"

#include <errno.h>
#include <fnmatch.h>
#include <iconv.h>
#include <ini.h>

#define BLANKS " \t\f"

typedef struct reading {
    const char *next;
    bool
        joins_lines; /* a last backslash continues the line, as in Java; elsewhere it ends a path */
    int lines_read, line;
    bool cut, no_memory;
    int bad_line; /* inih's own count of lines leaves out continuations */
    settings *list;
    size_t room;
} reading;

/* Copies one logical line, without its indentation, which inih would take for a continuation. */
static void copy_line(reading *file, char *line, size_t size) {
    size_t length = 0;
    bool goes_on;
    file->line = file->lines_read + 1;
    file->cut = false;
    do {
        const char *start = file->next + strspn(file->next, BLANKS);
        size_t part = strcspn(start, "\r\n"), backslashes = 0;
        file->next = start + part;
        file->next += !strncmp(file->next, "\r\n", 2) ? 2 : *file->next != 0;
        file->lines_read++;
        while (backslashes < part && start[part - backslashes - 1] == '\\')
            backslashes++;
        goes_on = file->joins_lines && backslashes % 2 && (length || !strchr("#!", *start));
        part -= goes_on;
        for (size_t i = 0; i < part; i++)
            if (length + 1 < size)
                line[length++] = start[i];
            else if (!strchr(BLANKS, start[i]))
                file->cut = true;
    } while (goes_on && *file->next);
    line[length] = 0;
}

static char *next_line(char *line, int size, void *context) {
    reading *file = context;
    if (!*file->next)
        return NULL;
    copy_line(file, line, (size_t)size - 1);
    if (*line == '!' || !strncmp(line, "//", 2))
        *line = '#';
    if (!strncmp(line, "export", 6) && line[6] && strchr(BLANKS, line[6]))
        memset(line, ' ', 6);
    size_t indent = strspn(line, BLANKS);
    memmove(line, line + indent, strlen(line + indent) + 1);
    if (*line == '[' && line[strcspn(line, "];")] != ']' && !file->bad_line)
        file->bad_line = file->line;
    if (!*line || strchr("#;[", *line))
        return line;
    /* A properties file may have a blank for the "=", or no value at all. */
    char separator = line[strcspn(line, "=:#;")];
    if (separator != '=' && separator != ':') {
        char *gap = line + strcspn(line, BLANKS);
        if (!*gap)
            gap[1] = 0;
        *gap = '=';
    }
    return line;
}

/* Takes off quotes and a trailing comment. Returns whether it saw where the value ends. */
static bool plain_value(char *value) {
    char *close = *value == '"' || *value == '\'' ? strchr(value + 1, *value) : NULL;
    if (close && strchr("#;", close[1 + strspn(close + 1, BLANKS)])) {
        *close = 0;
        memmove(value, value + 1, (size_t)(close - value));
        return true;
    }
    for (char *next = value; *next; next++)
        if (*next == '#' && (next == value || strchr(BLANKS, next[-1]))) {
            while (next > value && strchr(BLANKS, next[-1]))
                next--;
            *next = 0;
            return true;
        }
    return false;
}

static int keep_setting(void *context, const char *section, const char *key, const char *value) {
    reading *file = context;
    settings *list = file->list;
    if (list->count == file->room) {
        setting *items = reallocarray(list->items, file->room * 2 + 16, sizeof *items);
        if (!items)
            return !(file->no_memory = true);
        list->items = items;
        file->room = file->room * 2 + 16;
    }
    setting *item = &list->items[list->count++];
    *item = (setting){.value = strdup(value), .line = file->line};
    if (asprintf(&item->key, "%s%s%s", section, *section ? "." : "", key) < 0)
        item->key = NULL;
    if (!item->key || !item->value)
        return !(file->no_memory = true);
    item->cut = !plain_value(item->value) && file->cut;
    return true;
}

/* The bytes as a C string for the caller to free, or NULL. Windows's shell and its editor's
 * "Unicode" write UTF-16 with a byte-order mark. */
static char *decode(const char *bytes, size_t size) {
    size_t room = size * 2, left = room;
    char *text = calloc(room + 1, 1), *out = text, *in = (char *)bytes;
    if (!text)
        return NULL;
    if (size >= 2 && (!memcmp(bytes, "\xff\xfe", 2) || !memcmp(bytes, "\xfe\xff", 2))) {
        iconv_t converter = iconv_open("UTF-8", "UTF-16");
        if ((intptr_t)converter != -1) {
            iconv(converter, &in, &size, &out, &left);
            iconv_close(converter);
        }
    } else if (size) {
        out = mempcpy(text, bytes, size);
        size = 0;
    }
    if (!size && text + strlen(text) == out)
        return text;
    free(text);
    return NULL;
}

static bool has_type(const char *name, const char *pattern) {
    return !fnmatch(pattern, name, FNM_CASEFOLD);
}

cpool_status settings_parse(const char *name, const char *bytes, size_t size, settings *list,
                            cpool_error *error) {
    *list = (settings){0};
    if (size > SETTINGS_FILE_LIMIT)
        return cpool_fail(error, CPOOL_INVALID, "%s is larger than the limit of 1 MiB", name);
    /* Their nested keys would be read as flat ones, and so misread. */
    if (has_type(name, "*.yml") || has_type(name, "*.yaml") || has_type(name, "*.json") ||
        has_type(name, "*.xml"))
        return cpool_fail(error, CPOOL_INVALID, "%s is not a properties, INI or .env file", name);
    char *text = decode(bytes, size);
    if (!text)
        return cpool_fail(error, CPOOL_INVALID, "%s is not readable text; save it as UTF-8", name);
    reading file = {.next = text + (strncmp(text, "\xef\xbb\xbf", 3) ? 0 : 3),
                    .joins_lines = has_type(name, "*.properties"),
                    .list = list};
    int failed = ini_parse_stream(next_line, &file, keep_setting, &file);
    free(text);
    if (file.no_memory || failed < 0)
        return cpool_fail(error, CPOOL_SYSTEM, "no memory to read %s", name);
    if (failed)
        return cpool_fail(error, CPOOL_INVALID, "%s:%d: expected KEY = VALUE or [SECTION]", name,
                          file.bad_line ? file.bad_line : failed);
    return CPOOL_OK;
}

cpool_status settings_read(const char *name, settings *list, cpool_error *error) {
    static char bytes[SETTINGS_FILE_LIMIT + 1];
    *list = (settings){0};
    FILE *stream = strcmp(name, "-") ? fopen(name, "re") : stdin;
    size_t size = stream ? fread(bytes, 1, sizeof bytes, stream) : 0;
    cpool_status status =
        !stream || ferror(stream)
            ? cpool_fail(error, CPOOL_SYSTEM, "cannot read --policy %s: %s", name, strerror(errno))
            : settings_parse(name, bytes, size, list, error);
    if (stream)
        fclose(stream);
    return status;
}

void settings_free(settings *list) {
    for (size_t i = 0; i < list->count; i++) {
        free(list->items[i].key);
        free(list->items[i].value);
    }
    free(list->items);
    *list = (settings){0};
}
