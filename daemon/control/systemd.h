/* systemd.h - the journal, notifications and the watchdog. Outside systemd these do nothing. */
#pragma once
#include <stdint.h>

/* Sends the log straight to the journal, with fields, if that is where stderr leads. */
void systemd_route_log(void);

void systemd_say_ready(const char *summary);
void systemd_say_status(const char *summary);
void systemd_say_reloading(void); /* Until the next systemd_say_ready(). */
void systemd_say_stopping(void);

struct watchdog {
    uint64_t period_ns; /* 0 if there is none. */
    uint64_t next_ns;
};

struct watchdog watchdog_find(void);

/* Call often. It stops feeding the watchdog once finished frames have been stalled for half the
 * watchdog's period. */
void watchdog_update(struct watchdog *watchdog, uint64_t stalled_ns, uint64_t now_ns);
