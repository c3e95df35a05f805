/* main_loop.h - the main thread's loop: commands, signals, status, metrics and the watchdog. */
#pragma once
#include "daemon/control/reload.h"
#include "support/error.h"

struct main_loop;

/* Opens every socket and starts the engine. Borrows the loaded configuration. Call signals_start()
 * first. Returns 0, -EINVAL for settings that can never work here, or another negative errno. */
int main_loop_create(struct main_loop **out, struct configuration *configuration,
                     struct error *error);

/* Returns 0 once a signal has asked for a stop and the open frames are published. After a negative
 * errno the engine cannot be stopped, and the process must end without main_loop_destroy(). */
int main_loop_run(struct main_loop *loop, struct error *error);

void main_loop_destroy(struct main_loop *loop); /* Accepts NULL. */
