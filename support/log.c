#include "support/log.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>

#include "support/clock.h"

enum {
    LINE_BYTES = 1200,
    LIMIT_PERIOD_S = 5,
};

static void write_to_stderr(int priority, const char *counter, const char *line)
{
    (void)counter;
    const char *level = priority <= LOG_ERR       ? "error: "
                        : priority == LOG_WARNING ? "warning: "
                                                  : "";
    fprintf(stderr, "%s: %s%s\n", program_invocation_short_name, level, line);
}

static log_sink *current_sink = write_to_stderr;

void log_set_sink(log_sink *sink)
{
    current_sink = sink;
}

static void emit(int priority, const char *counter, char *line)
{
    for (char *c = line; *c; c++) {
        if (iscntrl((unsigned char)*c)) {
            *c = '?';
        }
    }
    current_sink(priority, counter, line);
}

void log_line(int priority, const char *format, ...)
{
    char line[LINE_BYTES];
    va_list args;
    va_start(args, format);
    vsnprintf(line, sizeof(line), format, args);
    va_end(args);
    emit(priority, NULL, line);
}

void log_limited_as(int priority, struct log_limit *limit, const char *counter, const char *format,
                    ...)
{
    const uint64_t now_ns = clock_now_ns();
    uint64_t next_ns = limit->next_ns;
    if (now_ns < next_ns || !atomic_compare_exchange_strong(&limit->next_ns, &next_ns,
                                                            now_ns + LIMIT_PERIOD_S * NS_PER_S)) {
        limit->n_held_back++;
        return;
    }
    char cause[LINE_BYTES - 200];
    va_list args;
    va_start(args, format);
    vsnprintf(cause, sizeof(cause), format, args);
    va_end(args);

    char more[64] = "";
    const uint64_t n_held_back = atomic_exchange(&limit->n_held_back, 0);
    if (n_held_back) {
        snprintf(more, sizeof(more), " (and %" PRIu64 " more since the last report)", n_held_back);
    }
    char line[LINE_BYTES];
    snprintf(line, sizeof(line), "%s: %s%s", counter, cause, more);
    emit(priority, counter, line);
}
