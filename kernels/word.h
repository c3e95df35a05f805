/* word.h - what a detector's event word means. Both back ends decode with this. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "kernels/portable.h"

enum flag_meaning {
    FLAG_INVALID,
    FLAG_VALID,
    FLAG_NONE,
};

/* The events.* settings. A negative number takes the default for each message's word size. */
struct word_spec {
    uint32_t bin_shift;
    int bin_bits, flag_bit;
    enum flag_meaning flag_means;
    uint32_t ignore_mask, ignore_value; /* Off while the mask is 0. */
    bool reverse;
};

/* A word_spec worked out for one word size. A test that is switched off compares with a value that
 * its mask can never give. */
struct word_format {
    uint32_t bin_shift, bin_mask;
    uint32_t flag_mask, invalid_value;
    uint32_t ignore_mask, ignore_value;
    uint32_t n_bins;
    bool reverse;
};

/* A word's cell is its place in a pixel's counts: the valid bins, the invalid bins, then these. */
enum spare_cell {
    CELL_IGNORED,
    CELL_OUT_OF_RANGE,
    N_SPARE_CELLS,
};

PORTABLE uint32_t word_cell(const struct word_format *format, uint32_t word)
{
    const uint32_t n_bins = format->n_bins;
    const uint32_t raw = (word >> format->bin_shift) & format->bin_mask;
    const uint32_t bin = format->reverse ? n_bins - 1 - raw : raw;
    const uint32_t cell = (word & format->flag_mask) == format->invalid_value ? n_bins + bin : bin;
    const uint32_t checked = raw < n_bins ? cell : 2 * n_bins + CELL_OUT_OF_RANGE;
    return (word & format->ignore_mask) == format->ignore_value ? 2 * n_bins + CELL_IGNORED
                                                                : checked;
}

PORTABLE struct word_format word_format_of(const struct word_spec *spec, uint32_t word_bytes,
                                           uint32_t n_bins)
{
    const uint32_t flag_bit = spec->flag_bit < 0 ? 8 * word_bytes - 1 : (uint32_t)spec->flag_bit;
    const bool has_flag = spec->flag_means != FLAG_NONE;
    const uint32_t end = has_flag && flag_bit >= spec->bin_shift ? flag_bit : 32;
    const uint32_t bin_bits = spec->bin_bits < 0 ? end - spec->bin_shift : (uint32_t)spec->bin_bits;

    struct word_format format;
    format.bin_shift = spec->bin_shift;
    format.bin_mask = (uint32_t)((UINT64_C(1) << bin_bits) - 1);
    format.flag_mask = has_flag ? UINT32_C(1) << flag_bit : 0;
    format.invalid_value = spec->flag_means == FLAG_VALID ? 0 : UINT32_C(1) << flag_bit;
    format.ignore_mask = spec->ignore_mask;
    format.ignore_value = spec->ignore_mask ? spec->ignore_value : 1;
    format.n_bins = n_bins;
    format.reverse = spec->reverse;
    return format;
}
