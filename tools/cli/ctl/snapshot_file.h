/* snapshot_file.h - saves a snapshot as a recording with one exposure. */
#pragma once
#include "support/net/client.h"
#include "tools/cli/nexus/nexus.h"

/* Asks the daemon for the settings too. The file appears only once it is whole. Returns 0 or a
 * negative errno. */
int snapshot_file_write(const char *path, struct nexus_options options,
                        struct pixhist_value snapshot, const struct client_control *control,
                        struct error *error);
