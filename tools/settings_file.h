/* Reads a properties, INI or .env file as a list of keys and values. */
#ifndef SETTINGS_FILE_H
#define SETTINGS_FILE_H
#include "cpool_policy.h"

#define SETTINGS_FILE_LIMIT (1024L * 1024)

typedef struct setting {
    char *key;   /* with its INI section in front: "section.key" */
    char *value; /* without quotes or a comment */
    int line;
    bool cut; /* the line is too long for the parser, and the end of the value is missing */
} setting;

typedef struct settings {
    setting *items;
    size_t count;
} settings;

/* Both leave `list` for settings_free, whatever the result. `name` is the file's, for its type and
 * for messages. */
cpool_status settings_read(const char *name, settings *list, cpool_error *error);
cpool_status settings_parse(const char *name, const char *bytes, size_t size, settings *list,
                            cpool_error *error);
void settings_free(settings *list);

#endif
