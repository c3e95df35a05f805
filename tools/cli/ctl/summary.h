/* summary.h - describes the reply to `get` for a person, on stdout. */
#pragma once
#include <pixhist/results.h>

#include "support/error.h"

/* Returns 0 or -EBADMSG. */
int summary_print(const char *topic, struct pixhist_value map, struct error *error);
