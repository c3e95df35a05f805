/* sources.h - the settings as they were given: a JSON object that holds, for each key, the value in
 * its plain form (see value.h) and the place where it was given. Values that were given later come
 * later in the object. */
#pragma once
#include <jansson.h>

#include "daemon/config/table.h"
#include "daemon/config/text_file.h"

json_t *sources_create(void); /* With every default. NULL if memory is short. */
json_t *sources_value(json_t *sources, const struct setting *setting); /* A borrowed reference. */

/* A new reference to the unchecked value that `text` means after KEY= on a command line. */
json_t *sources_read_typed(const struct setting *setting, const char *text);

/* Each function below returns 0, -EINVAL or -ENOMEM. After a failure, some of the values may have
 * been added. */

/* A file's text, in libconfig's syntax. */
int sources_add_text(json_t *sources, struct span text, const char *name, struct error *error);

/* KEY=VALUE, as typed in a shell: text needs no quotes, and a list no brackets. */
int sources_add_override(json_t *sources, const char *assignment, struct error *error);

/* Live settings by key, or nested by group. Null stands for the default. */
int sources_add_live(json_t *sources, json_t *values, struct error *error);

/* Refuses a combination of values, and returns -EINVAL. `keys` are those involved, separated by
 * spaces; the error names the one that was given last, and its place. */
int sources_refuse(json_t *sources, const char *keys, struct error *error, const char *format, ...)
    __attribute__((format(printf, 4, 5)));
