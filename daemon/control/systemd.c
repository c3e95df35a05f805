#include "daemon/control/systemd.h"

#define SD_JOURNAL_SUPPRESS_LOCATION /* The journal would always name this file as the source. */

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>
#include <systemd/sd-journal.h>
#include <unistd.h>

#include "support/clock.h"
#include "support/log.h"

static const char *identifier;

static void write_to_journal(int priority, const char *counter, const char *line)
{
    sd_journal_send("MESSAGE=%s", line, "PRIORITY=%d", priority, "SYSLOG_IDENTIFIER=%s", identifier,
                    counter ? "PIXHIST_COUNTER=%s" : NULL, counter, NULL);
}

void systemd_route_log(void)
{
    const char *journal = getenv("JOURNAL_STREAM");
    struct stat status;
    if (!journal || fstat(STDERR_FILENO, &status)) {
        return;
    }
    char own[48];
    snprintf(own, sizeof(own), "%ju:%ju", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino);
    if (strcmp(own, journal) == 0) {
        /* systemd applies SyslogIdentifier= to stderr only, so the units repeat it here. */
        const char *given = getenv("SYSLOG_IDENTIFIER");
        identifier = given ? given : program_invocation_short_name;
        log_set_sink(write_to_journal);
    }
}

void systemd_say_ready(const char *summary)
{
    sd_notifyf(0, "READY=1\nSTATUS=%s", summary);
}

void systemd_say_status(const char *summary)
{
    sd_notifyf(0, "STATUS=%s", summary);
}

void systemd_say_reloading(void)
{
    sd_notifyf(0, "RELOADING=1\nMONOTONIC_USEC=%" PRIu64, clock_now_ns() / 1000);
}

void systemd_say_stopping(void)
{
    sd_notify(0, "STOPPING=1\nSTATUS=publishing the open frames");
}

struct watchdog watchdog_find(void)
{
    uint64_t period_us;
    return (struct watchdog){.period_ns =
                                 sd_watchdog_enabled(0, &period_us) > 0 ? period_us * 1000 : 0};
}

void watchdog_update(struct watchdog *watchdog, uint64_t stalled_ns, uint64_t now_ns)
{
    if (now_ns < watchdog->next_ns || !watchdog->period_ns) {
        return;
    }
    watchdog->next_ns = now_ns + watchdog->period_ns / 4;
    if (stalled_ns < watchdog->period_ns / 2) {
        sd_notify(0, "WATCHDOG=1");
    } else {
        log_error("no frame has left the pipeline for %.1f s, so the watchdog goes unfed",
                  (double)stalled_ns / NS_PER_S);
    }
}
