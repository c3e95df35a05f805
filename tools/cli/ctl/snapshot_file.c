#include "tools/cli/ctl/snapshot_file.h"

#include <errno.h>

#include "support/log.h"
#include "tools/cli/nexus/recording.h"

/* The sum matters more than its settings, so a daemon that has just gone costs only those. */
static int note_settings(struct recording *file, const struct client_control *control,
                         struct error *error)
{
    json_t *request = json_pack("{ss ss}", "command", "get", "topic", "status"), *reply;
    zmq_msg_t message;
    zmq_msg_init(&message);
    struct pixhist_value status;
    struct error fault = {"its status is unreadable"};
    int result = 0;
    if (client_request(control, request, &reply, &message, &fault) ||
        pixhist_map_decode(&status, zmq_msg_data(&message), zmq_msg_size(&message))) {
        log_warning("the file lacks the daemon's settings: %s", fault.text);
    } else {
        result = recording_note_settings(file, status, 0, error);
    }
    zmq_msg_close(&message);
    json_decref(reply);
    json_decref(request);
    return result;
}

static int fill(struct recording *file, const struct row *sum, const struct client_control *control,
                struct error *error)
{
    int result = note_settings(file, control, error);
    if (result) {
        return result;
    }
    const struct row_set set = {.track = TRACK_EXPOSURES, .rows = sum, .n_rows = 1};
    result = recording_append(file, &set, error);
    if (result) {
        return result;
    }
    result = recording_add_totals(file, sum, error);
    return result ? result : recording_reveal(file, error);
}

int snapshot_file_write(const char *path, struct nexus_options options,
                        struct pixhist_value snapshot, const struct client_control *control,
                        struct error *error)
{
    struct row sum;
    struct error fault;
    if (row_read(&sum, "exposure", snapshot, &fault)) {
        return error_set(error, EBADMSG, "cannot read the snapshot: %s", fault.text);
    }
    struct recording *file;
    int result = recording_create(&file, path, "pixhist ctl snapshot", options, error);
    if (result) {
        return result;
    }
    result = fill(file, &sum, control, error);
    const int closed = recording_close(file, result ? &fault : error);
    return result ? result : closed;
}
