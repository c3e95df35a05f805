#include "tools/cli/record/record_options.h"

#include <string.h>

#include "support/clock.h"
#include "support/numbers.h"

static int check_topics(struct text_list *topics)
{
    if (topics->count == 0) {
        topics->text[topics->count++] = "peaks";
    }
    if (topics->count > RECORDING_MAX_TOPICS) {
        return options_refuse("record", "at most %d topics fit a file", RECORDING_MAX_TOPICS);
    }
    for (size_t i = 0; i < topics->count; i++) {
        const char *topic = topics->text[i];
        const enum result_kind kind = result_kind_of(topic);
        if (kind == RESULT_HISTOGRAMS) {
            return options_refuse("record", "for the topic '%s', give --exposures", topic);
        }
        if (!kind || kind == RESULT_CUBE || kind == RESULT_NOTICE) {
            return options_refuse("record",
                                  "--topic takes peaks, points, map/counts, map/mean, map/phasor, "
                                  "spectrum/REGION, sum/REGION or hist/N, not '%.200s'",
                                  topic);
        }
        for (size_t j = 0; j < i; j++) {
            if (strcmp(topics->text[j], topic) == 0) {
                return options_refuse("record", "the topic '%.200s' is given twice", topic);
            }
        }
    }
    return OPTIONS_PARSED;
}

int record_options_parse(struct record_options *options, int argc, char **argv)
{
    *options = (struct record_options){.from = CLIENT_PUBLISH_ENDPOINT, .queue = 1000};
    struct recorder_options *files = &options->files;
    uint64_t rotate_mib = 0;
    double rotate_seconds = 0;
    const struct option_spec table[] = {
        option_text("from", &options->from, "ENDPOINT", "the daemon's publish.bind"),
        option_with_letter(
            't',
            option_texts(
                "topic", &options->topics, "TOPIC",
                "record this; may be repeated: peaks, points, map/counts, map/mean, map/phasor, "
                "spectrum/all, sum/0-7,16-31, hist/17 and the like (default peaks)")),
        option_text("exposures", &options->exposures, "ENDPOINT",
                    "record exposures too, from the daemon's publish.bulk_bind"),
        option_uint("frames", &options->max_frames, 1, UINT64_MAX, "stop after this many frames"),
        option_real("seconds", &options->max_seconds, 0.001, 1e9, "stop after this time"),
        option_flag("until-last", &options->until_last, "stop after the last frame of a run"),
        option_uint("rotate-frames", &files->rotate_frames, 1, UINT64_MAX,
                    "start a new file after this many frames"),
        option_real("rotate-seconds", &rotate_seconds, 0.001, 1e9, "or after this time"),
        option_uint("rotate-mib", &rotate_mib, 1, UINT32_MAX, "or once a file has this size"),
        option_uint("queue", &options->queue, 1, INT_MAX, "frames held while the disk is busy"),
        option_with_letter('f', option_flag("force", &files->nexus.overwrite, "overwrite files")),
        option_with_letter(
            'z', option_flag("compress", &files->nexus.compress, "compress the arrays with gzip")),
        CLIENT_KEY_OPTIONS(&options->keys),
        {0},
    };
    const char *about = "Writes each frame's results, with the settings and calibration in force, "
                        "to a NeXus HDF5 file,\nuntil a limit is reached or it gets SIGINT or "
                        "SIGTERM. FILE.nxs rotates to FILE-0001.nxs.";
    const struct usage usage = {"record", "FILE", 1, 1, about, table};
    struct text_list operands;
    const int status = options_parse(&usage, argc, argv, &operands);
    files->path = status == OPTIONS_PARSED ? operands.text[0] : NULL;
    files->rotate_bytes = rotate_mib * MIB;
    files->rotate_ns = rotate_seconds * NS_PER_S;
    return status == OPTIONS_PARSED ? check_topics(&options->topics) : status;
}
