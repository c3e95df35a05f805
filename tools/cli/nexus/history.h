/* history.h - the settings or the calibration in force, as a collection with a group for each
 * change: NAME/NAME_0, NAME/NAME_1 and so on. */
#pragma once
#include "tools/cli/nexus/nexus.h"

/* Starts zeroed but for the first four members. */
struct history {
    struct nexus *nexus;
    hid_t entry;
    const char *name, *nx_class;

    hid_t group;
    uint64_t n_entries;
    uint64_t instance; /* This and the encoded value belong to the newest entry. */
    void *encoded;
    size_t encoded_bytes;
};

/* Each takes a message's map, and notes that its value holds from row `index` on. What is in force
 * already is not written again. They return 0 or a negative errno. */
int history_note_settings(struct history *history, struct pixhist_value status, uint64_t index,
                          struct error *error);
int history_note_calibration(struct history *history, struct pixhist_value map, uint64_t index,
                             struct error *error);

void history_clear(struct history *history);
