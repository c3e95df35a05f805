/* report.h - the outcome of a simulated run, for people and as JSON, with its verdict. */
#pragma once
#include <jansson.h>
#include <stdio.h>

#include "tools/cli/loadgen/sender.h"
#include "tools/cli/loadgen/verifier.h"

#define REPORT_MIN_FOUND 0.999

struct report {
    FILE *text;       /* Gets the lines as they come; NULL if the JSON is wanted. */
    json_t *json;     /* The caller may add members. */
    json_t *failures; /* The names of the checks that failed. */
};

void report_open(struct report *report, FILE *text);

/* A labelled line of the text. */
void report_line(struct report *report, const char *label, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* A line that passes or fails. */
void report_check(struct report *report, const char *label, bool holds, const char *format, ...)
    __attribute__((format(printf, 4, 5)));

void report_sent(struct report *report, const struct load *load, const struct sender_totals *sent);

/* `min_found` is the share of the true returns that must be found. With faults in the load, frames
 * and events may be lost, as long as the daemon says so. */
void report_seen(struct report *report, const struct load *load, const struct sender_totals *sent,
                 const struct observation *seen, double min_found);

/* Prints the verdict, if `judged`, or the JSON, and frees the report. Says whether all passed. */
bool report_close(struct report *report, bool judged);
