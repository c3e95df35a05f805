/* sections.h - the parts of the benchmark. Each runs some trials and adds their figures. */
#pragma once
#include "tools/cli/bench/figures.h"
#include "tools/cli/bench/trial.h"

#define FRAMES_PER_S "frames/s"
#define UNBOUNDED "histogram.window=0"

enum {
    USUAL_RATE = 100,
    N_LARGE_DETECTORS = 4,
};

static const double SAFE_SHARE = 0.7; /* Of the flat-out rate: leaves room to catch up. */

struct bench {
    struct trial usual; /* What each trial starts from. */
    double wire_seconds;
    struct figures figures;
    bool on_gpu;
};

/* From the ring to results. */
void measure_ring(struct bench *bench);
void measure_maps(struct bench *bench);
void measure_inputs(struct bench *bench);
void measure_search(struct bench *bench);
void measure_scaling(struct bench *bench);
void measure_cpu(struct bench *bench);
void measure_large(struct bench *bench);
void measure_cpu_large(struct bench *bench);

/* Over TCP. */
void measure_wire(struct bench *bench);
void measure_chunks(struct bench *bench);
void measure_paced(struct bench *bench);
void measure_large_wire(struct bench *bench);

void measure_udp(struct bench *bench);

/* ---- Helpers for the sections ---- */

typedef int trial_kind(const struct trial *trial, struct measurement *measurement,
                       struct error *error);

/* A failure is listed among the figures, and gives a measurement with no frames. */
struct measurement attempt(struct bench *bench, trial_kind *kind, struct trial trial,
                           const char *name, const char *label);

struct trial with(struct trial trial, const char *setting);
struct trial with_topics(struct trial trial, unsigned topics);

/* A square detector that sends lists in random order. */
struct large_detector {
    const char *name, *label;
    uint64_t side, bins, frame_events;
};

extern const struct large_detector LARGE_DETECTORS[N_LARGE_DETECTORS];

struct trial with_detector(struct trial trial, const struct large_detector *detector);
