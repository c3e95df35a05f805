/* log.h - one line per event, to stderr or to a sink such as the journal. Any thread may log.
 * Control characters in a line become '?', so a peer's text cannot forge one. */
#pragma once
#include <stdint.h>
#include <syslog.h>

#include "support/error.h"

/* `counter` names the counter that the line explains, or is NULL. The name is never freed. */
typedef void log_sink(int priority, const char *counter, const char *line);

/* Before other threads start. */
void log_set_sink(log_sink *sink);

/* From now on logging never waits for the sink: lines join a queue, which a thread writes out in
 * order. Lines that find it full are lost, and a line in their place says how many. An error is
 * the exception: the newest line is lost instead. */
int log_start(struct error *error);
/* Call before the process ends. Waits until the queue is written out, or the time is up. */
void log_flush(unsigned limit_ms);

void log_line(int priority, const char *format, ...) __attribute__((format(printf, 2, 3)));

#define log_error(...) log_line(LOG_ERR, __VA_ARGS__)
#define log_warning(...) log_line(LOG_WARNING, __VA_ARGS__)
#define log_info(...) log_line(LOG_INFO, __VA_ARGS__)

/* Starts zeroed; one for each kind of line. */
struct log_limit {
    _Atomic uint64_t next_ns;
    _Atomic uint64_t n_held_back;
};

/* Logs a warning that explains `counter`. Each `limit` lets one line through every few seconds, and
 * that line says how many were held back since the last. */
#define log_limited(...) log_limited_as(LOG_WARNING, __VA_ARGS__)
void log_limited_as(int priority, struct log_limit *limit, const char *counter, const char *format,
                    ...) __attribute__((format(printf, 4, 5)));
