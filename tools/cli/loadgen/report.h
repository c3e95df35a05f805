/* report.h - checks a simulated run, and prints the summary as text or as JSON. */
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

/* Prints a line of the text, after its label. */
void report_line(struct report *report, const char *label, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Prints such a line for a check. Unless the check holds, its label joins the failures. */
void report_check(struct report *report, const char *label, bool holds, const char *format, ...)
    __attribute__((format(printf, 4, 5)));

void report_sent(struct report *report, const struct load *load, const struct sender_totals *sent);

/* Checks what the daemon did against what was sent. It may have lost only what the faults in the
 * log explain, and nothing if the log is NULL. `min_found` is the fraction of the true returns that
 * it must have found. */
void report_seen(struct report *report, const struct load *load, const struct sender_totals *sent,
                 struct send_log *log, const struct observation *seen, double min_found);

/* Ends the summary, with "passed" or "FAILED" if `judged`, and frees the report. The JSON is
 * printed here. Says whether every check held. */
bool report_close(struct report *report, bool judged);
