/* settings_check.h - what must hold of any settings that were accepted. */
#pragma once
#include "daemon/config/settings.h"

/* They are within the limits that the data path relies on, and print as a file that loads to the
 * same settings. Aborts if not. */
void settings_check(const struct settings *settings);
