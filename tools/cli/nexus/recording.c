#include "tools/cli/nexus/recording.h"

#include <errno.h>
#include <stdlib.h>

#include "support/numbers.h"
#include "tools/cli/nexus/history.h"
#include "tools/cli/nexus/plot.h"
#include "tools/cli/nexus/series.h"

static const struct {
    const char *gaps, *restarts, *calibration;
} NAMES[N_TRACKS] = {
    [TRACK_FRAMES] = {"gaps", "restarts", "calibration"},
    [TRACK_EXPOSURES] = {"exposure_gaps", "exposure_restarts", "exposure_calibration"},
};

struct track_groups {
    uint64_t n_rows;
    struct series series[RECORDING_MAX_TOPICS];
    struct history calibration;
    struct nexus_column *gap_index, *gap_lost, *restart_index;
};

struct recording {
    struct nexus *nexus;
    hid_t entry;
    struct history settings;
    struct track_groups tracks[N_TRACKS];
};

int recording_create(struct recording **out, const char *path, const char *creator,
                     struct nexus_options options, struct error *error)
{
    struct recording *recording = calloc(1, sizeof(*recording));
    if (!recording) {
        return error_set(error, ENOMEM, "there is no memory to write %s", path);
    }
    const int result = nexus_create(&recording->nexus, path, options, error);
    if (result) {
        free(recording);
        return result;
    }
    const hid_t root = nexus_root(recording->nexus);
    nexus_text_attribute(root, ".", "creator", creator);
    nexus_text_attribute(root, ".", "creator_version", PIXHIST_VERSION);
    nexus_int_attribute(root, "format_version", RECORDING_VERSION);
    nexus_text_attribute(root, ".", "default", "entry");
    recording->entry = nexus_group(root, "entry", "NXentry");
    nexus_time(recording->entry, "start_time");

    struct history history = {.nexus = recording->nexus, .entry = recording->entry};
    history.nx_class = "NXcollection";
    for (int track = 0; track < N_TRACKS; track++) {
        history.name = NAMES[track].calibration;
        recording->tracks[track].calibration = history;
    }
    history.name = "settings";
    history.nx_class = "NXnote";
    recording->settings = history;
    *out = recording;
    return 0;
}

int recording_reveal(struct recording *recording, struct error *error)
{
    return nexus_reveal(recording->nexus, error);
}

int recording_close(struct recording *recording, struct error *error)
{
    if (!recording) {
        return 0;
    }
    if (nexus_flush(recording->nexus, error) == 0) {
        nexus_time(recording->entry, "end_time");
    }
    const int result = nexus_close(recording->nexus, error);
    history_clear(&recording->settings);
    for (int track = 0; track < N_TRACKS; track++) {
        history_clear(&recording->tracks[track].calibration);
    }
    free(recording);
    return result;
}

int recording_flush(struct recording *recording, struct error *error)
{
    return nexus_flush(recording->nexus, error);
}

uint64_t recording_bytes(const struct recording *recording)
{
    return nexus_bytes(recording->nexus);
}

uint64_t recording_frames(const struct recording *recording)
{
    return recording->tracks[TRACK_FRAMES].n_rows;
}

bool recording_has_settings(const struct recording *recording)
{
    return recording->settings.n_entries > 0;
}

int recording_note_settings(struct recording *recording, struct pixhist_value status,
                            uint64_t index, struct error *error)
{
    return history_note_settings(&recording->settings, status, index, error);
}

int recording_note_calibration(struct recording *recording, struct pixhist_value map,
                               uint64_t index, struct error *error)
{
    return history_note_calibration(&recording->tracks[TRACK_FRAMES].calibration, map, index,
                                    error);
}

/* ---- Rows ---- */

bool recording_takes(const struct recording *recording, const struct row_set *set)
{
    for (size_t i = 0; i < set->n_rows; i++) {
        if (!series_takes(&recording->tracks[set->track].series[i], &set->rows[i])) {
            return false;
        }
    }
    return true;
}

static void note_breaks(struct recording *recording, const struct row_set *set)
{
    struct track_groups *track = &recording->tracks[set->track];
    if (track->n_rows == 0) {
        struct nexus *nexus = recording->nexus;
        const struct nexus_shape number = {0};
        hid_t group = nexus_group(recording->entry, NAMES[set->track].gaps, "NXcollection");
        track->gap_index = nexus_column(nexus, group, "index", H5T_NATIVE_UINT64, number);
        track->gap_lost = nexus_column(nexus, group, "lost", H5T_NATIVE_UINT64, number);
        group = nexus_group(recording->entry, NAMES[set->track].restarts, "NXcollection");
        track->restart_index = nexus_column(nexus, group, "index", H5T_NATIVE_UINT64, number);
    }
    if (set->follows_gap) {
        nexus_append(track->gap_index, &track->n_rows, 1);
        nexus_append(track->gap_lost, &set->n_lost, 1);
    }
    if (set->restarted) {
        nexus_append(track->restart_index, &track->n_rows, 1);
    }
}

/* All that can fail comes first, so that the groups of a track always have the same rows. */
static int append_rows(struct recording *recording, const struct row_set *set, struct error *error)
{
    uint64_t bytes = 0;
    size_t scratch_bytes = 1;
    for (size_t i = 0; i < set->n_rows; i++) {
        bytes += series_row_bytes(&set->rows[i]);
        scratch_bytes = MAX(scratch_bytes, series_scratch_bytes(&set->rows[i]));
    }
    const int result = nexus_reserve(recording->nexus, bytes, error);
    if (result) {
        return result;
    }
    void *scratch = malloc(scratch_bytes);
    if (!scratch) {
        return error_set(error, ENOMEM, "there is no memory to record a frame");
    }
    struct track_groups *track = &recording->tracks[set->track];
    note_breaks(recording, set);
    for (size_t i = 0; i < set->n_rows; i++) {
        series_append(&track->series[i], recording->nexus, recording->entry, &set->rows[i],
                      scratch);
    }
    free(scratch);
    if (track->n_rows++ == 0 && set->track == TRACK_FRAMES) {
        nexus_text_attribute(recording->entry, ".", "default", track->series[0].name);
    }
    return 0;
}

int recording_append(struct recording *recording, const struct row_set *set, struct error *error)
{
    struct track_groups *track = &recording->tracks[set->track];
    const int result =
        set->track == TRACK_EXPOSURES
            ? history_note_calibration(&track->calibration, set->rows->map, track->n_rows, error)
            : 0;
    return result ? result : append_rows(recording, set, error);
}

int recording_add_totals(struct recording *recording, const struct row *exposure,
                         struct error *error)
{
    const size_t n_pixels = exposure->shape.pixel_count, n_bins = exposure->shape.bins;
    /* With their axes. */
    const int result =
        nexus_reserve(recording->nexus, 2 * (n_pixels + n_bins) * sizeof(uint64_t), error);
    if (result) {
        return result;
    }
    uint64_t *of_pixels = calloc(n_pixels + n_bins, sizeof(*of_pixels));
    if (!of_pixels) {
        return error_set(error, ENOMEM, "there is no memory for the totals");
    }
    uint64_t *of_bins = of_pixels + n_pixels;
    for (size_t pixel = 0; pixel < n_pixels; pixel++) {
        for (size_t bin = 0; bin < n_bins; bin++) {
            const uint64_t n = pixhist_array_uint(&exposure->fields.valid, pixel * n_bins + bin);
            of_pixels[pixel] += n;
            of_bins[bin] += n;
        }
    }
    plot_write_totals(recording->entry, exposure, of_pixels, of_bins);
    free(of_pixels);
    const bool is_image = plot_row_shape(&exposure->shape, FIELD_PER_PIXEL).size[0] > 1;
    nexus_text_attribute(recording->entry, ".", "default", is_image ? "image" : "histogram");
    return 0;
}
