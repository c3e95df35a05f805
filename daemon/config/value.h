/* value.h - converts one setting's value from any JSON to its plain form, and from that to its
 * member of struct settings. In the plain form a list is an array, a choice is spelt as in the
 * table, a path is absolute, and an unset value is null. */
#pragma once
#include <jansson.h>

#include "daemon/config/settings.h"
#include "daemon/config/table.h"

/* Returns a new reference to the plain form, or NULL and an error that starts with the key.
 * Paths are relative to the folder of `file`, or to the working directory if that is NULL. */
json_t *value_check(const struct setting *setting, json_t *value, const char *file,
                    struct error *error);

/* The member borrows its text from `plain`. Returns 0 or -ENOMEM. */
int value_store(struct settings *settings, const struct setting *setting, json_t *plain);
void value_free(struct settings *settings, const struct setting *setting);

/* A new reference to what is in force: `plain`, or the number that an automatic value came to. */
json_t *value_in_force(const struct settings *settings, const struct setting *setting,
                       json_t *plain);
