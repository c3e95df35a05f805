/* record_options.h - the command line of `pixhist record`. */
#pragma once
#include "support/net/client.h"
#include "tools/cli/options.h"
#include "tools/cli/record/recorder.h"

struct record_options {
    const char *from, *exposures;
    struct text_list topics; /* At least one, and each only once. */
    struct client_keys keys;
    uint64_t max_frames, queue;
    double max_seconds;
    bool until_last;
    struct recorder_options files;
};

/* Returns as options_parse() does. */
int record_options_parse(struct record_options *options, int argc, char **argv);
