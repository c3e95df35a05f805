/* result.h - what the other stages hand over to be published: plain data, all of it borrowed. */
#pragma once
#include "kernels/calibration.h"
#include "proto/fields.h"

struct json_t;

struct result {
    enum result_kind kind;
    /* Of each array only `data` is read, since the table gives type and shape. A cube's arrays
     * bring their own, and the counts of a map their type. */
    struct result_fields fields;
    uint64_t last_message_ns; /* Where `latency_ns` starts, by clock_now_ns(). */

    /* If not NULL, the first adds the key `calibration`, and the second the members of a JSON
     * object. */
    const struct calibration *calibration;
    struct json_t *members;
};

static inline enum pixhist_type unsigned_type(uint32_t element_bytes)
{
    return element_bytes == 1   ? PIXHIST_U8
           : element_bytes == 2 ? PIXHIST_U16
           : element_bytes == 4 ? PIXHIST_U32
                                : PIXHIST_U64;
}

/* Marks the result as calibrated. */
static inline void result_set_unit(struct result *result, const char *unit)
{
    result->fields.unit = (struct pixhist_value){.kind = PIXHIST_TEXT, .data = unit};
}
