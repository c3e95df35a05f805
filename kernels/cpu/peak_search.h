/* peak_search.h - the peak search on one CPU thread. The struct is that thread's working memory. */
#pragma once
#include "kernels/peaks/search.h"

struct peak_search;

struct peak_search *peak_search_create(uint32_t n_bins);   /* NULL without memory. */
void peak_search_destroy(struct peak_search *peak_search); /* Accepts NULL. */

/* False if a histogram with so many counts in all needs no search, since it can have no peak. */
bool peak_search_may_find(uint64_t total, const struct search_params *params);

/* Searches `counts`, or the bin-by-bin sum of `counts` and `added` if that is not NULL; the total
 * may pass 2^32. Writes up to params->max_peaks peaks, most significant first, and returns how
 * many. Real-time safe. */
uint32_t peak_search_run(struct peak_search *peak_search, const struct search_params *params,
                         const uint32_t *counts, const uint32_t *added, struct peak *peaks);
