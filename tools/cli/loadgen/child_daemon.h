/* child_daemon.h - starts a pixhistd as a child process, on free loopback ports. The child writes
 * to the caller's stderr, does not get the terminal's signals, and ends when the caller does. */
#pragma once
#include <stdio.h>
#include <sys/types.h>

#include "proto/limits.h"
#include "support/net/client.h"
#include "tools/cli/options.h"

enum {
    CHILD_ENDPOINT_BYTES = 32,
};

/* Zero it before use. It points into itself, so do not copy or move it. */
struct child_daemon {
    FILE *log;       /* If the caller sets this, the daemon logs here and not to stderr. */
    bool takes_udp;  /* If the caller sets this, the lanes are UDP. */
    pid_t pid;       /* 0 unless the daemon is running. */
    int wait_status; /* From waitpid(), once the daemon has ended. */
    struct text_list ingest;
    const char *publish, *control;
    char endpoints[MAX_LANES + 2][CHILD_ENDPOINT_BYTES];
};

/* Runs the pixhistd that lies beside this program, or else the one on PATH. The daemon gets the
 * KEY=VALUE texts of `settings`, then those of `overrides`. Call this from the main thread. Returns
 * 0 or a negative errno. */
int child_daemon_start(struct child_daemon *child, size_t n_lanes, const struct text_list *settings,
                       const struct text_list *overrides, struct error *error);

/* Waits until the daemon answers `status`. The caller owns the reply. */
int child_daemon_await(struct child_daemon *child, void *zmq, json_t **status, struct error *error);

/* Returns 0 while the daemon runs. Otherwise returns -ECHILD, and `error` says how it ended. */
int child_daemon_check(struct child_daemon *child, struct error *error);

/* Sends SIGTERM, and SIGKILL if the daemon does not stop. Says whether it exited with 0. */
bool child_daemon_stop(struct child_daemon *child);
