/* prefix_sums.h - turns a histogram into the running sums that the search reads. */
#pragma once
#include <stdbool.h>

#include "kernels/peaks/search.h"

/* Both write search_cells() entries, for `counts` plus `added` if that is not NULL. The first
 * returns false if the total does not fit; otherwise no bin passes `most`. */
bool prefix_sums_narrow(uint32_t *entries, const struct search_params *params,
                        const uint32_t *counts, const uint32_t *added, uint32_t *most);
void prefix_sums_wide(uint64_t *entries, const struct search_params *params, const uint32_t *counts,
                      const uint32_t *added);
