#include "tools/cli/record/recorder.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* ---- Settings and calibration ----
 * Both come on topics of their own, later than the first frame that they hold for. So the place of
 * a change is noted as soon as it shows, and the entry is written when its message comes. */

static void await(struct recorder_notice *notice, uint64_t index)
{
    if (!notice->awaited) {
        notice->awaited = true;
        notice->index = index;
    }
}

static bool is_from(const struct recorder_notice *notice, uint64_t instance)
{
    return notice->map.data && pixhist_get(notice->map, "instance").uint == instance;
}

static int keep(struct recorder *recorder, struct recorder_notice *notice, struct pixhist_value map,
                struct error *error)
{
    char *copy = realloc((void *)notice->map.data, map.bytes + 1);
    if (!copy) {
        return error_set(error, ENOMEM, "there is no memory for the daemon's settings");
    }
    notice->map = map;
    notice->map.data = memcpy(copy, map.data, map.bytes);
    await(notice, recording_frames(recorder->file));
    notice->awaited = false;
    return 0;
}

int recorder_take_status(struct recorder *recorder, struct pixhist_value map, struct error *error)
{
    const int result = keep(recorder, &recorder->status, map, error);
    if (result) {
        return result;
    }
    return recording_note_settings(recorder->file, map, recorder->status.index, error);
}

int recorder_take_calibration(struct recorder *recorder, struct pixhist_value map,
                              struct error *error)
{
    const int result = keep(recorder, &recorder->calibration, map, error);
    if (result) {
        return result;
    }
    /* The daemon sends the calibration after each change of settings, so the next status will show
     * new settings. */
    await(&recorder->status, recorder->calibration.index);
    return recording_note_calibration(recorder->file, map, recorder->calibration.index, error);
}

static int carry_notices_over(struct recorder *recorder, uint64_t instance, struct error *error)
{
    recorder->status.index = recorder->calibration.index = 0;
    int result = 0;
    if (is_from(&recorder->status, instance)) {
        result = recording_note_settings(recorder->file, recorder->status.map, 0, error);
    }
    if (!result && is_from(&recorder->calibration, instance)) {
        result = recording_note_calibration(recorder->file, recorder->calibration.map, 0, error);
    }
    return result;
}

/* ---- Files ---- */

/* FILE.nxs, then FILE-0001.nxs and so on. */
static int name_file(char *name, const char *path, unsigned number, struct error *error)
{
    const char *base = basename(path);
    const char *dot = *base ? strrchr(base + 1, '.') : NULL;
    const int stem = dot ? dot - path : (int)strlen(path);
    const int length =
        number ? snprintf(name, PATH_MAX, "%.*s-%04u%s", stem, path, number, path + stem)
               : snprintf(name, PATH_MAX, "%s", path);
    return length < PATH_MAX ? 0 : error_set(error, ENAMETOOLONG, "the file's name is too long");
}

static int open_next_file(struct recorder *recorder, struct error *error)
{
    const struct recorder_options *options = &recorder->options;
    int result = name_file(recorder->path, options->path, recorder->n_files, error);
    if (!result) {
        result = recording_create(&recorder->file, recorder->path, "pixhist record", options->nexus,
                                  error);
    }
    if (result) {
        return result;
    }
    recorder->n_files++;
    return recording_reveal(recorder->file, error);
}

static int close_file(struct recorder *recorder, struct error *error)
{
    struct recording *file = recorder->file;
    recorder->file = NULL;
    recorder->closed_bytes += file ? recording_bytes(file) : 0;
    return recording_close(file, error);
}

int recorder_open(struct recorder *recorder, const struct recorder_options *options,
                  struct error *error)
{
    *recorder = (struct recorder){.options = *options};
    const bool rotates = options->rotate_frames || options->rotate_bytes || options->rotate_ns;
    /* Better refused now than in the middle of a measurement. */
    char second[PATH_MAX];
    if (rotates && !options->nexus.overwrite && name_file(second, options->path, 1, error) == 0 &&
        access(second, F_OK) == 0) {
        return error_set(error, EEXIST, "%s exists; --force overwrites it", second);
    }
    return open_next_file(recorder, error);
}

int recorder_close(struct recorder *recorder, struct error *error)
{
    free((void *)recorder->status.map.data);
    free((void *)recorder->calibration.map.data);
    recorder->status = recorder->calibration = (struct recorder_notice){0};
    return close_file(recorder, error);
}

static bool reached(uint64_t value, uint64_t limit)
{
    return limit && value >= limit;
}

bool recorder_will_rotate(const struct recorder *recorder, const struct row_set *set,
                          uint64_t now_ns)
{
    const struct recorder_options *options = &recorder->options;
    const uint64_t n_frames = recording_frames(recorder->file);
    if (!recording_takes(recorder->file, set)) {
        return true;
    }
    return set->track == TRACK_FRAMES && n_frames > 0 &&
           (reached(n_frames, options->rotate_frames) ||
            reached(recording_bytes(recorder->file), options->rotate_bytes) ||
            reached(now_ns - recorder->first_frame_ns, options->rotate_ns));
}

static int rotate(struct recorder *recorder, uint64_t instance, struct error *error)
{
    int result = close_file(recorder, error);
    if (result) {
        return result;
    }
    result = open_next_file(recorder, error);
    if (result) {
        return result;
    }
    return carry_notices_over(recorder, instance, error);
}

/* ---- Rows ---- */

static void find_break(const struct recorder_stream *stream, struct row_set *set)
{
    if (stream->n_rows == 0) {
        return;
    }
    const uint64_t sequence = set->rows->fields.sequence;
    set->restarted = set->rows->fields.instance != stream->instance;
    /* A new daemon counts from 0. So does the old one, for a topic that it did not make while our
     * connection was lost: how many frames that cost is not known. */
    const bool counts_anew = set->restarted || sequence <= stream->sequence;
    set->n_lost = counts_anew ? sequence : sequence - stream->sequence - 1;
    set->follows_gap = set->n_lost || (counts_anew && !set->restarted);
}

static void follow(struct recorder_stream *stream, const struct row_set *set)
{
    if (stream->n_rows &&
        (set->rows->fields.run != stream->run || set->rows->fields.frame <= stream->frame)) {
        stream->began_ns = set->rows->fields.received_ns;
    }
    stream->n_rows++;
    stream->n_lost += set->n_lost;
    stream->n_restarts += set->restarted;
    stream->instance = set->rows->fields.instance;
    stream->sequence = set->rows->fields.sequence;
    stream->run = set->rows->fields.run;
    stream->frame = set->rows->fields.frame;
    stream->received_ns = set->rows->fields.received_ns;
}

static void before_frame(struct recorder *recorder, uint64_t instance, uint64_t now_ns)
{
    const uint64_t index = recording_frames(recorder->file);
    if (index == 0) {
        recorder->first_frame_ns = now_ns;
    }
    if (!is_from(&recorder->status, instance)) {
        await(&recorder->status, index);
    }
    if (!is_from(&recorder->calibration, instance)) {
        await(&recorder->calibration, index);
    }
}

int recorder_add(struct recorder *recorder, struct row_set *set, uint64_t now_ns,
                 struct error *error)
{
    int result = 0;
    if (recorder_will_rotate(recorder, set, now_ns)) {
        result = rotate(recorder, set->rows->fields.instance, error);
    }
    if (result) {
        return result;
    }
    if (set->track == TRACK_FRAMES) {
        before_frame(recorder, set->rows->fields.instance, now_ns);
    }
    find_break(&recorder->streams[set->track], set);
    result = recording_append(recorder->file, set, error);
    if (!result) {
        follow(&recorder->streams[set->track], set);
    }
    return result;
}
