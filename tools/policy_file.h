/* Finds a pool's settings among a file's other keys. */
#ifndef POLICY_FILE_H
#define POLICY_FILE_H
#include "settings_file.h"

#include <jansson.h>

typedef struct policy_source {
    const char *name;   /* the file's */
    const char *prefix; /* of the pool's keys; NULL to work it out */
    json_t *lines;      /* gets, for each setting that the file makes, its line */
    json_t *notes;      /* gets a sentence for whatever was skipped or overridden */
} policy_source;

cpool_status policy_from_settings(cpool_policy *policy, const settings *list,
                                  const policy_source *source, cpool_error *error);

#endif
