/* map_settings.h - checks and works out the groups `maps` and `spectrum`. */
#pragma once
#include "daemon/config/settings.h"

/* Once the calibration is loaded. Returns 0 or -EINVAL. */
int map_settings_apply(struct settings *settings, struct error *error);
