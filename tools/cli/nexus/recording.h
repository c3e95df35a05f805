/* recording.h - one file of `pixhist record` or `pixhist ctl snapshot`, laid out as
 * docs/recording.md says. Functions return 0 or a negative errno. After a failure, only close it.
 */
#pragma once
#include "tools/cli/nexus/nexus.h"
#include "tools/cli/nexus/row.h"

enum {
    RECORDING_VERSION = 1,
    RECORDING_MAX_TOPICS = 16,
};

/* Each comes from an endpoint of its own, and has its own rows and breaks. */
enum track {
    TRACK_FRAMES,
    TRACK_EXPOSURES,
    N_TRACKS,
};

/* A frame's messages, one for each topic and always in the same order; or an exposure's one. */
struct row_set {
    enum track track;
    const struct row *rows;
    size_t n_rows;

    /* What came between the set before and this one. */
    bool follows_gap, restarted;
    uint64_t n_lost;
};

struct recording;

/* `creator` names the command. The file has its name only after recording_reveal(). */
int recording_create(struct recording **out, const char *path, const char *creator,
                     struct nexus_options options, struct error *error);
int recording_reveal(struct recording *recording, struct error *error);
int recording_close(struct recording *recording, struct error *error); /* Accepts NULL. */
int recording_flush(struct recording *recording, struct error *error);

uint64_t recording_bytes(const struct recording *recording);
uint64_t recording_frames(const struct recording *recording);
bool recording_has_settings(const struct recording *recording);

/* False if the set needs a new file, since one of its rows is unlike those before it. */
bool recording_takes(const struct recording *recording, const struct row_set *set);
int recording_append(struct recording *recording, const struct row_set *set, struct error *error);

/* For a file with one exposure and no frames: adds its totals, which become the default plot. */
int recording_add_totals(struct recording *recording, const struct row *exposure,
                         struct error *error);

/* Each takes its topic's map, and notes that it holds from frame `index` of this file on.
 * What is in force already is not written again. */
int recording_note_settings(struct recording *recording, struct pixhist_value status,
                            uint64_t index, struct error *error);
int recording_note_calibration(struct recording *recording, struct pixhist_value map,
                               uint64_t index, struct error *error);
