/* load_options.h - the flags that describe a load, for each command that sends one. */
#pragma once
#include "tools/cli/loadgen/load.h"
#include "tools/cli/options.h"

enum {
    LOAD_OPTIONS_CAPACITY = 64,
};

/* Fills `table` with a command's own options and then the load's. Both lists end with {0}. */
void load_options(struct option_spec table[LOAD_OPTIONS_CAPACITY], const struct option_spec *own,
                  struct load *load);
