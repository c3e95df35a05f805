/* prefix_sums.h - turns a histogram into the prefix sums that the search reads. */
#pragma once
#include <stdbool.h>

#include "kernels/peaks/search.h"

/* Both write search_cells() entries, for `counts` plus `added` if that is not NULL.
 * prefix_sums_narrow() returns false if the total does not fit 32 bits. Otherwise it sets `most` to
 * a count that no bin exceeds. */
bool prefix_sums_narrow(uint32_t *entries, const struct search_params *params,
                        const uint32_t *counts, const uint32_t *added, uint32_t *most);
void prefix_sums_wide(uint64_t *entries, const struct search_params *params, const uint32_t *counts,
                      const uint32_t *added);
