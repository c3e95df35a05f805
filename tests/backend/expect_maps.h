/* expect_maps.h - fails the test unless maps and spectra agree with what the plain formulas give
 * for the reference's histograms, in floating point. */
#pragma once
#include "tests/backend/reference.h"

void expect_maps(const struct reference *reference, const struct analysis_settings *analysis,
                 unsigned products, const struct maps *got);
void expect_spectrum(const struct reference *reference, const struct analysis_settings *analysis,
                     const struct region *region, const double *got);
