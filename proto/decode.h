/* decode.h - checks a result message against the table of fields. What it returns points into the
 * message, which must outlive it. */
#pragma once
#include "proto/fields.h"
#include "proto/limits.h"
#include "support/error.h"

/* Returns NULL on success, or else the first key that is missing or unusable. On success every
 * array has the type and shape that the table gives, the pixels lie on the detector, no `count`
 * is above max_peaks, and a spectrum has a rising axis with at least one step. A reply, which
 * has no `sequence`, gets 0. */
const char *decode_fields(struct result_fields *fields, enum result_kind kind,
                          struct pixhist_value map);

/* Takes a whole message, topic first. Returns 0; -ENOMSG for another topic; or -EBADMSG. */
int decode_peaks(struct result_fields *fields, const void *message, size_t bytes,
                 struct error *error);
