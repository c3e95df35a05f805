#include "tools/cli/sim/verifier.h"

#include <errno.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "support/clock.h"
#include "support/numbers.h"
#include "support/thread.h"
#include "tools/cli/status_reply.h"

enum {
    POLL_MS = 10,
    PEAKS_BYTES_PER_PIXEL = 128, /* Roughly; it bounds the queue to a gigabyte. */
    MAX_QUEUE = 1 << 16,
};

struct verifier {
    const struct load *load;
    const struct client_control *control;
    struct counters before;
    uint64_t patience_ns;
    bool sums;

    void *socket; /* These four belong to the thread while it runs. */
    struct score score;
    int result;
    struct error error;
    struct thread thread;
    atomic_bool stopping;
    _Atomic uint64_t n_scored;
};

static bool has_shape(const struct scene *scene, uint64_t rows, uint64_t columns, uint64_t bins)
{
    return rows == scene->rows && columns == scene->columns && bins == scene->bins;
}

static int check_settings(const struct load *load, const json_t *status, struct error *error)
{
    const uint64_t rows = (uint64_t)status_number(status, "config.detector.rows");
    const uint64_t columns = (uint64_t)status_number(status, "config.detector.columns");
    const uint64_t bins = (uint64_t)status_number(status, "config.detector.bins");
    if (!has_shape(&load->scene, rows, columns, bins)) {
        return error_set(error, EINVAL,
                         "the daemon's detector has another shape: give --rows %" PRIu64
                         " --columns %" PRIu64 " --bins %" PRIu64,
                         rows, columns, bins);
    }
    if ((strcmp(status_text(status, "config.frames.cut"), "clock") == 0) != load->free_running) {
        return error_set(error, EINVAL, "--free-running and frames.cut = \"clock\" go together");
    }
    return 0;
}

static int read_start(struct verifier *verifier, struct error *error)
{
    json_t *status;
    int result = client_status(verifier->control, &status, error);
    result = result ? result : check_settings(verifier->load, status, error);
    if (!result && !status_is_idle(status)) {
        result = error_set(error, EBUSY, "the daemon is busy with another front end's events");
    }
    verifier->before = status_counters(status);
    verifier->sums = status_number(status, "config.histogram.window") != 1;
    /* The last frame may have to time out, or wait for the clock. */
    const double wait_ms = status_number(status, "config.frames.timeout_ms") +
                           1e3 / MAX(status_number(status, "config.frames.rate"), 1e-3);
    verifier->patience_ns = (verifier->control->timeout_ms + (uint64_t)wait_ms) * NS_PER_MS;
    json_decref(status);
    return result;
}

/* Subscriptions travel in order, so any message on the later topics shows that `peaks` is in force.
 * The daemon sends `calibration` at once to a new subscriber, and `status` within a second. */
int verifier_subscribe(void **socket, const char *endpoint, int queue,
                       const struct client_control *control, struct error *error)
{
    int result =
        client_open_subscriber(socket, control->zmq, endpoint, queue, &control->keys, error);
    result = result ? result : client_subscribe(*socket, "peaks", error);
    result = result ? result : client_subscribe(*socket, "calibration", error);
    result = result ? result : client_subscribe(*socket, "status", error);
    zmq_pollitem_t item = {.socket = *socket, .events = ZMQ_POLLIN};
    if (!result && zmq_poll(&item, 1, control->timeout_ms + 1000) <= 0) {
        result = error_set(error, ETIMEDOUT,
                           "nothing is published at %s: is that the daemon's publish.bind, with "
                           "the same keys?",
                           endpoint);
    }
    return result;
}

static int score_message(struct verifier *verifier, zmq_msg_t *message)
{
    struct peaks_frame frame;
    const int result =
        peaks_frame_decode(&frame, zmq_msg_data(message), zmq_msg_size(message), &verifier->error);
    if (result) {
        return result == -ENOMSG ? 0 : result;
    }
    if (!has_shape(&verifier->load->scene, frame.rows, frame.columns, frame.bins)) {
        return error_set(&verifier->error, EINVAL,
                         "--from and --control lead to different daemons");
    }
    score_add(&verifier->score, verifier->load, &frame, clock_unix_ns());
    verifier->n_scored++;
    return 0;
}

static void *run(void *argument)
{
    struct verifier *verifier = argument;
    zmq_msg_t message;
    zmq_msg_init(&message);
    while (!verifier->stopping && !verifier->result) {
        if (client_receive(verifier->socket, &message, POLL_MS) == 0) {
            verifier->result = score_message(verifier, &message);
        }
    }
    zmq_msg_close(&message);
    return NULL;
}

int verifier_create(struct verifier **out, const struct load *load, const char *publish_endpoint,
                    const struct client_control *control, enum verifier_scope scope,
                    struct error *error)
{
    struct verifier *verifier = calloc(1, sizeof(*verifier));
    if (!verifier) {
        return error_set(error, ENOMEM, "out of memory for the verifier");
    }
    verifier->load = load;
    verifier->control = control;
    int result = read_start(verifier, error);
    if (!result && verifier->sums && scope == VERIFY_FRAMES_ONLY) {
        result =
            error_set(error, EINVAL, "frames are verified one by one: set histogram.window = 1");
    }
    const uint64_t message_bytes = PEAKS_BYTES_PER_PIXEL * load->scene.rows * load->scene.columns;
    const int queue = (int)MIN(GIB / message_bytes, MAX_QUEUE);
    result = result
                 ? result
                 : verifier_subscribe(&verifier->socket, publish_endpoint, queue, control, error);
    if (!result) {
        result =
            thread_start(&verifier->thread, "verify", (struct core_list){0}, run, verifier, error);
    }
    if (result) {
        verifier_destroy(verifier);
        return result;
    }
    *out = verifier;
    return 0;
}

static int observe(const struct verifier *verifier, struct observation *seen, struct error *error)
{
    json_t *status;
    const int result = client_status(verifier->control, &status, error);
    seen->counters = status_counters(status);
    for (int i = 0; i < N_COUNTERS; i++) {
        seen->counters.value[i] -= verifier->before.value[i];
    }
    seen->idle = status_is_idle(status);
    snprintf(seen->backend, sizeof(seen->backend), "%s", status_text(status, "backend"));
    snprintf(seen->device, sizeof(seen->device), "%s", status_text(status, "device"));
    json_decref(status);
    return result;
}

int verifier_finish(struct verifier *verifier, uint64_t n_messages, struct observation *seen,
                    struct error *error)
{
    const uint64_t *counted = seen->counters.value;
    const struct timespec pause = clock_timespec(POLL_MS * NS_PER_MS);
    uint64_t progress = 0, deadline_ns = clock_now_ns() + verifier->patience_ns;
    int result;
    while (!(result = observe(verifier, seen, error)) && clock_now_ns() < deadline_ns) {
        const uint64_t n_scored = verifier->n_scored;
        if (seen->idle && counted[MESSAGES_RECEIVED] >= n_messages &&
            n_scored >= counted[FRAMES_PUBLISHED]) {
            break;
        }
        /* Capped, so that another front end cannot keep this waiting. */
        const uint64_t now_at = MIN(counted[MESSAGES_RECEIVED], n_messages) +
                                (counted[MESSAGES_RECEIVED] > n_messages ? 0 : n_scored);
        if (now_at > progress) {
            progress = now_at;
            deadline_ns = clock_now_ns() + verifier->patience_ns;
        }
        nanosleep(&pause, NULL);
    }
    verifier->stopping = true;
    thread_join(&verifier->thread);
    seen->score = verifier->score;
    seen->sums = verifier->sums;
    if (verifier->result) {
        *error = verifier->error;
    }
    return verifier->result ? verifier->result : result;
}

void verifier_destroy(struct verifier *verifier)
{
    if (!verifier) {
        return;
    }
    verifier->stopping = true;
    thread_join(&verifier->thread);
    if (verifier->socket) {
        zmq_close(verifier->socket);
    }
    free(verifier);
}
