/* cross_checks.h - what ties one setting to another: automatic values, and combinations that can't
 * work. */
#pragma once
#include "daemon/config/settings.h"

/* Takes settings whose members are each in range. Returns 0 or -EINVAL. */
int cross_checks_apply(struct settings *settings, struct error *error);
