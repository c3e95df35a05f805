#include "tools/cli/bench/trial.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#include "support/numbers.h"
#include "tools/cli/loadgen/report.h"

enum {
    /* The faintest return then has 90 events. With fewer, finding it to a bin is up to chance. */
    EVENTS_FOR_SURE_RETURNS = 1000,
};

const char *const TRIAL_TOPICS[] = {"peaks",      "points",  "map/counts",   "map/mean",
                                    "map/phasor", "sum/all", "spectrum/all", NULL};

static size_t frame_bytes_of(const struct load *load)
{
    const struct block whole = {0, (uint32_t)load->pixel_count, 0};
    const struct pixhist_header header = load_header(load, whole, 0);
    return pixhist_table_bytes(&header) + pixhist_words_bytes(&header) +
           load_blocks(load, 0, load->modules, NULL) * PIXHIST_HEADER_BYTES;
}

static void add_setting(struct trial_setup *setup, const char *text)
{
    setup->texts.text[setup->texts.count++] = text;
}

int trial_prepare(struct trial_setup *setup, const struct trial *trial, size_t min_slot_mib,
                  struct error *error)
{
    *setup = (struct trial_setup){.load = trial->load};
    setup->load.seconds = trial->seconds;
    setup->load.scene.still = true;
    const int result = load_settle(&setup->load, trial->lanes, error);
    if (result) {
        return result;
    }
    if (trial->given->count >= TEXT_LIST_CAPACITY - TRIAL_SHAPE_SETTINGS - TRIAL_SETTINGS) {
        return error_set(error, E2BIG, "--set is given too many times");
    }
    const struct scene *scene = &setup->load.scene;
    setup->frame_bytes = frame_bytes_of(&setup->load);
    /* A piece is at least half full on average, and has a header of its own. */
    const size_t piece_bytes =
        trial->datagram_bytes
            ? 2 * setup->frame_bytes / trial->datagram_bytes * PIXHIST_HEADER_BYTES
            : 0;
    const size_t index_bytes = 2 * sizeof(uint32_t) * (setup->load.pixel_count + 1);
    const struct {
        const char *key;
        uint64_t value;
    } shape[TRIAL_SHAPE_SETTINGS] = {
        {"detector.rows", scene->rows},
        {"detector.columns", scene->columns},
        {"detector.bins", scene->bins},
        {"frames.slot_mib",
         MAX(howmany(setup->frame_bytes + piece_bytes + index_bytes, MIB), min_slot_mib)},
    };
    for (size_t i = 0; i < TRIAL_SHAPE_SETTINGS; i++) {
        snprintf(setup->shape[i], TRIAL_SETTING_BYTES, "%s=%" PRIu64, shape[i].key, shape[i].value);
        add_setting(setup, setup->shape[i]);
    }
    for (size_t i = 0; i < trial->given->count; i++) {
        add_setting(setup, trial->given->text[i]);
    }
    for (size_t i = 0; i < TRIAL_SETTINGS && trial->settings[i]; i++) {
        add_setting(setup, trial->settings[i]);
    }
    return settings_load(&setup->settings, NULL, setup->texts.text, error);
}

int trial_judge(const struct accuracy *accuracy, struct error *error)
{
    if (accuracy->wrong_totals) {
        return error_set(error, EPROTO, "the totals are wrong in %" PRIu64 " of %" PRIu64 " pixels",
                         accuracy->wrong_totals, accuracy->pixels);
    }
    /* Three standard deviations of slack, for runs so short that one miss would fail them. */
    const double allowed = (1 - REPORT_MIN_FOUND) * (double)accuracy->returns;
    if (accuracy->events >= EVENTS_FOR_SURE_RETURNS * accuracy->pixels &&
        (double)(accuracy->returns - accuracy->found) > allowed + 3 * sqrt(allowed) + 1) {
        return error_set(error, EPROTO, "only %" PRIu64 " of %" PRIu64 " returns were found",
                         accuracy->found, accuracy->returns);
    }
    return 0;
}
