/* The section that times a daemon over loopback UDP. */
#include <stdio.h>

#include "support/numbers.h"
#include "tools/cli/bench/sections.h"

enum {
    DATAGRAM_BYTES = 8192,
    HIGH_RATE = 500,
};

static void measure_at(struct bench *bench, int rate)
{
    struct trial trial = bench->usual;
    trial.seconds = bench->wire_seconds;
    trial.load.rate = rate;
    trial.datagram_bytes = DATAGRAM_BYTES;
    char name[TRIAL_SETTING_BYTES], label[TRIAL_SETTING_BYTES];
    snprintf(name, sizeof(name), "udp_%d", rate);
    snprintf(label, sizeof(label), "asked for %d frames/s, it sent", rate);
    const struct measurement measured = attempt(bench, trial_daemon, trial, name, label);
    const struct figure figures[] = {
        {"", label, measured.datagrams.sent_frames_per_second, FRAMES_PER_S, NULL},
        {"_published", "  published, until the last result", measured.frames_per_second,
         FRAMES_PER_S, NULL},
        {"_sent", "  datagrams sent", measured.datagrams.sent, "", NULL},
        {"_lost", "  lost", measured.datagrams.lost, "", NULL},
        {"_counted", "  datagrams_lost, a lower bound", measured.datagrams.counted, "", NULL},
        {"_spoilt", "  frames incomplete or missing", measured.datagrams.spoilt_frames, "", NULL},
        {"_busy", "  the daemon's CPU use", 100 * measured.busy_cores, "% of a core", NULL},
    };
    for (size_t i = 0; measured.frames_per_second > 0 && i < ARRAY_SIZE(figures); i++) {
        struct figure figure = figures[i];
        snprintf(name, sizeof(name), "udp_%d%s", rate, figure.name);
        figure.name = name;
        figures_add(&bench->figures, figure);
    }
}

void measure_udp(struct bench *bench)
{
    measure_at(bench, USUAL_RATE);
    measure_at(bench, HIGH_RATE);
}
