/* running_sums.h - turns a histogram into the running sums that the search reads. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

#include "kernels/search/search.h"

/* Both write this many entries, for `counts` plus `added` if that is not NULL. */
size_t running_sums_length(uint32_t n_bins);

/* False if the total does not fit. */
bool running_sums_narrow(uint32_t *entries, const struct search_params *params,
                         const uint32_t *counts, const uint32_t *added);
void running_sums_wide(uint64_t *entries, const struct search_params *params,
                       const uint32_t *counts, const uint32_t *added);
