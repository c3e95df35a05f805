/* request.h - the bytes of a control request, checked. */
#pragma once
#include <jansson.h>

#include "support/error.h"

enum {
    REQUEST_MAX_MIB = 16,
    REQUEST_TOPIC_BYTES = 64, /* More than any topic has. */
};

enum command {
    COMMAND_STATUS,
    COMMAND_RESET,
    COMMAND_SET,
    COMMAND_SNAPSHOT,
    COMMAND_GET,
    N_COMMANDS,
};

struct request {
    enum command command;
    json_t *values; /* For COMMAND_SET an object, which the caller releases; else NULL. */
    char topic[REQUEST_TOPIC_BYTES]; /* For COMMAND_GET; cut if it is too long. */
};

/* Returns 0 or -EINVAL. */
int request_parse(struct request *request, const void *text, size_t bytes, struct error *error);
