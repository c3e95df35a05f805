/* stop.h - one flag that asks every thread of a command to finish. Any thread may use it. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

/* From now on SIGINT and SIGTERM set the flag, and make a blocking call of the thread that they hit
 * fail with EINTR. The same signal a second time ends the process. */
void stop_on_signals(void);

void stop_request(void);
bool stop_requested(void);

/* Sleeps until clock_now_ns() reaches the deadline. Returns false, within 50 ms, if the flag is
 * set. */
bool stop_sleep_until(uint64_t deadline_ns);
