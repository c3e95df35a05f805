/* expect.h - fails the test unless a back end's output agrees with the reference. */
#pragma once
#include "kernels/cpu/peak_search.h"
#include "tests/backend/reference.h"

/* The peaks must be exactly those that `peak_search` finds in the reference's histograms. */
void expect_results(const struct reference *reference, const struct analysis_settings *analysis,
                    unsigned products, struct peak_search *peak_search,
                    const struct results *results);
void expect_regions(const struct reference *reference, const struct region *regions,
                    uint32_t n_regions, const uint64_t *got);
void expect_cube(const struct reference *reference, struct cube_layout layout, const uint8_t *got);
void expect_histograms(const struct reference *reference, const uint32_t *got);
