/* recording.h - one file of `pixhist record`, laid out as docs/recording.md says.
 * Functions return 0 or a negative errno. After a failure, only close it. */
#pragma once
#include "tools/cli/record/series.h"

enum {
    RECORDING_VERSION = 1,
};

struct recording;

int recording_create(struct recording **out, const char *path, bool overwrite, struct error *error);
int recording_close(struct recording *recording, struct error *error); /* Accepts NULL. */
int recording_flush(struct recording *recording, struct error *error);

uint64_t recording_bytes(const struct recording *recording);
const struct series *recording_series(const struct recording *recording, enum series_topic topic);
bool recording_has_settings(const struct recording *recording);

/* The row must be one that series_takes(). */
int recording_append(struct recording *recording, const struct series_row *row,
                     struct error *error);

/* Each takes its topic's map, and notes that it holds from frame `index` of this file on.
 * What is in force already is not written again. */
int recording_note_settings(struct recording *recording, struct pixhist_value status,
                            uint64_t index, struct error *error);
int recording_note_calibration(struct recording *recording, struct pixhist_value map,
                               uint64_t index, struct error *error);
