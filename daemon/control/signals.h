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

int signals_fd(void);        /* Readable while a request is pending. */
unsigned signals_take(void); /* Returns the requests since the last call, as a set of bits. */

/* Sets the exit status for the case that this thread has to end the process. It starts as
 * EXIT_SUCCESS, and should be that whenever ending would lose no frame. */
void signals_set_forced_status(int status);
