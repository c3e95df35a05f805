/* zmq.h - one ingest endpoint: a PULL socket, its I/O thread, and a thread that checks each
 * message and delivers it to the intake. */
#pragma once
#include "daemon/assembly/assembly.h"
#include "daemon/config/settings.h"

struct lane;

/* Opens endpoint `index`, counting ingest.bind and then ingest.connect, and starts to read. */
int lane_create(struct lane **out, const struct settings *settings, size_t index,
                struct assembly *assembly, struct error *error);

void lane_stop(struct lane *lane);    /* Only asks, so that several can stop at once. */
void lane_destroy(struct lane *lane); /* After assembly_unblock(). Accepts NULL. */
