/* status_reply.h - reads the reply to the `status` command. What is absent reads as 0 or "". */
#pragma once
#include <jansson.h>

#include "proto/counters.h"

/* The member at a dotted path such as "config.detector.rows", or NULL. */
const json_t *status_find(const json_t *status, const char *path);

double status_number(const json_t *status, const char *path);
const char *status_text(const json_t *status, const char *path);
struct counters status_counters(const json_t *status);
bool status_is_idle(const json_t *status);
