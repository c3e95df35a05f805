/* json_text.h - a value of a result message as JSON, on one line. An array becomes a list, or a
 * list of lists, and what JSON lacks, such as NaN, becomes null. */
#pragma once
#include <pixhist/results.h>
#include <stdio.h>

void json_text_print(FILE *file, struct pixhist_value value);
/* A map with "ok": true among its members, as in the daemon's own replies. */
void json_text_print_reply(FILE *file, struct pixhist_value map);

char *json_text_create(struct pixhist_value value); /* The caller frees it. NULL without memory. */
