/* parts.h - for the tools that pass on whatever a front end sent, right or wrong. */
#pragma once
#include <pixhist/sender.h>

/* Like pixhist_sender_send(), for one part of a ZeroMQ message. A message of several parts is
 * malformed. At other endpoints an empty one takes its place, which is malformed too. */
int sender_send_part(struct pixhist_sender *sender, const void *part, size_t bytes, bool has_more,
                     struct pixhist_error *error);
