/* commands.h - the subcommands of `pixhist`. argv[0] is the subcommand's name.
 * Each returns the exit status: 0, EXIT_FAILURE at run time, or EX_USAGE. */
#pragma once
#include <stdlib.h>
#include <sysexits.h>

#include "support/error.h"
#include "support/log.h"
#include "tools/cli/options.h"

int bench_main(int argc, char **argv);
int capture_main(int argc, char **argv);
int ctl_main(int argc, char **argv);
int feed_main(int argc, char **argv);
int keygen_main(int argc, char **argv);
int record_main(int argc, char **argv);
int replay_main(int argc, char **argv);
int sim_main(int argc, char **argv);
int soak_main(int argc, char **argv);
int view_main(int argc, char **argv);
int watch_main(int argc, char **argv);

/* Returns the exit status for a result of 0 or a negative errno, and logs the cause of a
 * failure. */
static inline int command_status(int result, const struct error *error)
{
    if (result < 0) {
        log_error("%s", error->text);
    }
    return result < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
