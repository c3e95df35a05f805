/* signals.h - a thread that takes SIGHUP, SIGINT and SIGTERM for the main loop, and that ends the
 * process itself if a stop takes nearly two seconds. */
#pragma once
#include "support/error.h"

enum signal_request {
    SIGNAL_RELOAD = 1,
    SIGNAL_STOP = 2,
};

/* Before any other thread starts, so that all inherit the signal mask. */
int signals_start(struct error *error);

int signals_fd(void);        /* Readable while there are wishes. */
unsigned signals_take(void); /* The wishes since the last call. */

/* The exit status of a forced end: EXIT_SUCCESS at first, and whenever it would lose no frame. */
void signals_set_forced_status(int status);
