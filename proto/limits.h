/* limits.h - upper limits that hold for every detector, setting and message. */
#pragma once

enum {
    MAX_PIXELS = 1 << 20,
    MAX_BINS = 1 << 16,
    MAX_PEAKS = 8,                /* In one pixel. */
    MAX_LANES = 64,               /* Ingest endpoints of one daemon. */
    MAX_REGION_TOPICS = 64,       /* `hist` and `sum` topics that are served at a time. */
    MAX_SPECTRA = 8,              /* Likewise for `spectrum` topics. */
    MAX_SPECTRUM_STEPS = 1 << 16, /* On a spectrum's axis. */
    MAX_WINDOWS = 16,             /* In maps.windows. */
    MAX_WINDOW_BYTES = 95,        /* Of one window's text, without the final zero. */
    MAX_UNIT_BYTES = 64,          /* Of calibration.unit, without the final zero. */
};
