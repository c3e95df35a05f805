/* recorder.h - turns the daemon's messages into a series of recordings: it follows sequence numbers
 * and settings, and starts a new file when one is due. It is handed the messages and the time.
 * Functions return 0 or a negative errno. After a failure, only close it. */
#pragma once
#include <limits.h>

#include "tools/cli/nexus/recording.h"

struct recorder_options {
    const char *path;
    struct nexus_options nexus;
    uint64_t rotate_frames, rotate_bytes, rotate_ns; /* 0 means no limit. */
};

/* Of one track, over all files. Its first topic's numbers are followed. */
struct recorder_stream {
    uint64_t n_rows, n_lost, n_restarts;
    uint64_t instance, sequence, run, frame, received_ns; /* Of the newest row. */
    uint64_t began_ns; /* The received_ns of the row with which run or numbers last began anew. */
};

/* The newest `status` or `calibration` message. */
struct recorder_notice {
    struct pixhist_value map; /* Owns its data. */
    bool awaited;             /* A newer one is due, which will hold from frame `index` on. */
    uint64_t index;
};

/* Callers may read it. */
struct recorder {
    struct recorder_options options;
    struct recording *file;
    char path[PATH_MAX];
    unsigned n_files;
    uint64_t closed_bytes, first_frame_ns;
    struct recorder_stream streams[N_TRACKS];
    struct recorder_notice status, calibration;
};

int recorder_open(struct recorder *recorder, const struct recorder_options *options,
                  struct error *error);
int recorder_close(struct recorder *recorder, struct error *error);

/* Whether recorder_add() would first close the file. */
bool recorder_will_rotate(const struct recorder *recorder, const struct row_set *set,
                          uint64_t now_ns);

int recorder_add(struct recorder *recorder, struct row_set *set, uint64_t now_ns,
                 struct error *error);
int recorder_take_status(struct recorder *recorder, struct pixhist_value map, struct error *error);
int recorder_take_calibration(struct recorder *recorder, struct pixhist_value map,
                              struct error *error);
