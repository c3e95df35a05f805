#include "tools/cli/loadgen/load_options.h"

#include <assert.h>

#include "proto/limits.h"

static const uint64_t MAX_NUMBER = UINT64_C(1) << 62; /* Sums of two stay exact in JSON. */

static size_t append(struct option_spec *table, size_t used, const struct option_spec *more)
{
    for (; more->name; more++) {
        assert(used + 1 < LOAD_OPTIONS_CAPACITY);
        table[used++] = *more;
    }
    table[used] = *more;
    return used;
}

static size_t append_scene(struct option_spec *table, size_t used, struct scene *scene)
{
    const struct option_spec options[] = {
        option_choice("scene", &scene->kind, SCENE_NAMES, "what the detector sees"),
        option_uint("rows", &scene->rows, 1, MAX_PIXELS, "the detector's rows"),
        option_uint("columns", &scene->columns, 1, MAX_PIXELS, "its columns"),
        option_uint("bins", &scene->bins, 16, 65536, "its bins"),
        option_uint("events", &scene->events, 0, 1 << 28, "events per pixel and frame"),
        option_flag("still", &scene->still, "keep the scene from moving, to sum frames"),
        option_uint("seed", &scene->seed, 0, MAX_NUMBER, "the seed of events and faults"),
        option_uint("cycle", &scene->cycle, 0, 1 << 20,
                    "draw this many frames beforehand and repeat them; 0 draws each frame anew "
                    "(default 0 up to 50 million events/s, else what a second's work gives)"),
        {0},
    };
    return append(table, used, options);
}

static size_t append_pace(struct option_spec *table, size_t used, struct load *load)
{
    const struct option_spec options[] = {
        option_real("rate", &load->rate, 0, 1e7, "frames a second; 0 is flat out"),
        option_uint("frames", &load->frames, 0, MAX_NUMBER, "stop after this many frames"),
        option_real("seconds", &load->seconds, 0, 1e9, "stop after this many seconds' worth"),
        option_uint("run", &load->run, 0, MAX_NUMBER, "the run number (default random)"),
        option_uint("first-frame", &load->first_frame, 0, MAX_NUMBER, "the first frame's number"),
        option_uint("run-frames", &load->run_frames, 0, MAX_NUMBER,
                    "a scan: begin a new run after this many frames"),
        option_uint("run-ids", &load->run_ids, 0, MAX_NUMBER,
                    "the scan's run numbers come again after this many runs"),
        option_flag("no-last", &load->no_last, "end each run without the LAST flag"),
        option_flag("free-running", &load->free_running,
                    "each pixel counts its own chunks, for frames.cut = \"clock\""),
        option_real("rate-spread", &load->rate_spread, 0, 1,
                    "free-running pixels' rates differ from --rate by up to this share"),
        {0},
    };
    return append(table, used, options);
}

static size_t append_messages(struct option_spec *table, size_t used, struct load *load)
{
    const struct option_spec options[] = {
        option_choice("layout", &load->layout, LAYOUT_NAMES, "the payload's layout"),
        option_uint("word-bytes", &load->word_bytes, 2, 4,
                    "2 or 4 (default 2, or 4 past 32768 bins)"),
        option_uint("message-pixels", &load->message_pixels, 1, MAX_PIXELS,
                    "pixels in a message (default enough for 256,000 events; 1 if free-running)"),
        option_uint("parts", &load->parts, 1, UINT16_MAX + 1, "cut each message into this many"),
        option_uint("modules", &load->modules, 1, MAX_PIXELS,
                    "split the pixels over this many modules (default one for each endpoint)"),
        option_uint("first-pixel", &load->first_pixel, 0, MAX_PIXELS - 1,
                    "send only the pixels from this one on"),
        option_uint("pixel-count", &load->pixel_count, 1, MAX_PIXELS, "send only this many pixels"),
        {0},
    };
    return append(table, used, options);
}

static size_t append_faults(struct option_spec *table, size_t used, struct faults *faults)
{
    const struct option_spec options[] = {
        option_real("loss", &faults->loss, 0, 1, "the chance that a message is left out"),
        option_real("duplicates", &faults->duplicates, 0, 1, "the chance that it is sent twice"),
        option_real("reorder", &faults->reorder, 0, 1,
                    "the chance that up to a frame's messages overtake it"),
        option_uint("skew", &faults->skew, 0, 1 << 20, "frames by which the last module lags"),
        option_uint("outage-every", &faults->outage_every, 0, MAX_NUMBER,
                    "once in this many frames a module dies, and later returns"),
        option_uint("outage-frames", &faults->outage_frames, 1, MAX_NUMBER,
                    "the frames that it misses"),
        option_uint("stall-every", &faults->stall_every, 0, MAX_NUMBER,
                    "once in this many frames a module stalls, and later sends its backlog"),
        option_uint("stall-frames", &faults->stall_frames, 1, MAX_NUMBER,
                    "the frames that the others send meanwhile"),
        option_uint("reboot-every", &faults->reboot_every, 0, MAX_NUMBER,
                    "once in this many frames of a scan a module disconnects for --outage-frames, "
                    "and then counts from the first frame again"),
        option_uint("restart-every", &faults->restart_every, 0, MAX_NUMBER,
                    "after this many frames the frame numbers start again, without LAST"),
        option_choice("restart-as", &faults->restart_kind, RESTART_NAMES, "what a restart begins"),
        {0},
    };
    return append(table, used, options);
}

void load_options(struct option_spec table[LOAD_OPTIONS_CAPACITY], const struct option_spec *own,
                  struct load *load)
{
    size_t used = append(table, 0, own);
    used = append_scene(table, used, &load->scene);
    used = append_pace(table, used, load);
    used = append_messages(table, used, load);
    append_faults(table, used, &load->faults);
}
