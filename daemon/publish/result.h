/* result.h - what the other stages hand over to be published: plain data, all of it borrowed. */
#pragma once
#include "kernels/calibration.h"
#include "proto/fields.h"

struct json_t;

struct result {
    enum result_kind kind;
    struct result_fields fields; /* Only the `data` of its arrays is read, but for a cube's. */
    uint64_t last_message_ns;    /* Where `latency_ns` starts, by clock_now_ns(). */

    /* If they are not NULL, these add the key `calibration` and the members of a JSON object. */
    const struct calibration *calibration;
    struct json_t *members;
};

/* Marks the result as calibrated. */
static inline void result_set_unit(struct result *result, const char *unit)
{
    result->fields.unit = (struct pixhist_value){.kind = PIXHIST_TEXT, .data = unit};
}
