/* child_daemon.h - a pixhistd of the caller's own, on free loopback ports. It writes to the
 * caller's stderr, does not get the terminal's signals, and ends when the caller does. */
#pragma once
#include <stdio.h>
#include <sys/types.h>

#include "proto/limits.h"
#include "support/net/client.h"
#include "tools/cli/options.h"

enum {
    CHILD_ENDPOINT_BYTES = 32,
};

/* Starts zeroed, and must not move. */
struct child_daemon {
    FILE *log;       /* If the caller sets it, it takes the place of stderr. */
    pid_t pid;       /* 0 unless it runs. */
    int wait_status; /* Once it has ended. */
    struct text_list ingest;
    const char *publish, *control;
    char endpoints[MAX_LANES + 2][CHILD_ENDPOINT_BYTES];
};

/* Takes the pixhistd beside this program, or else the one on PATH, and hands it each list's
 * KEY=VALUE texts in turn. Call it from the main thread. Returns 0 or a negative errno. */
int child_daemon_start(struct child_daemon *child, size_t n_lanes, const struct text_list *settings,
                       const struct text_list *overrides, struct error *error);

/* Waits until it answers `status`; the caller owns the reply. */
int child_daemon_await(struct child_daemon *child, void *zmq, json_t **status, struct error *error);

/* Returns 0 while it runs; else -ECHILD, and says how it ended. */
int child_daemon_check(struct child_daemon *child, struct error *error);

/* Sends SIGTERM, and SIGKILL if that does not do. Says whether it exited with 0. */
bool child_daemon_stop(struct child_daemon *child);
