#include "tools/cli/loadgen/verifier.h"

#include <errno.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "support/clock.h"
#include "support/numbers.h"
#include "support/thread.h"
#include "tools/cli/loadgen/frame_times.h"
#include "tools/cli/status_reply.h"

enum {
    POLL_MS = 10,
    PEAKS_BYTES_PER_PIXEL = 128, /* Roughly; it bounds the queue to a gigabyte. */
    MAX_QUEUE = 1 << 16,
    N_SCORERS = 3, /* One scores 1,200 to 2,500 new frames of the reference load a second. */
};

struct scorer {
    struct verifier *verifier;
    struct thread thread;
    struct score score; /* These three belong to the thread while it runs. */
    int result;
    struct error error;
};

struct verifier {
    const struct load *load;
    const struct client_control *control;
    struct counters before;
    uint64_t patience_ns;
    bool sums;

    pthread_mutex_t mutex;
    void *socket;                     /* Under the mutex: the scorers take turns. */
    struct published_times published; /* Likewise. */
    uint64_t n_repeated;              /* Likewise. */
    struct scorer scorers[N_SCORERS];
    atomic_bool stopping;
    _Atomic uint64_t n_scored, peaks_bytes;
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

static int read_start(struct verifier *verifier, const json_t *status, struct error *error)
{
    const int result = check_settings(verifier->load, status, error);
    if (result) {
        return result;
    }
    if (!status_is_idle(status)) {
        return error_set(error, EBUSY, "the daemon is busy with another front end's events");
    }
    verifier->before = status_counters(status);
    verifier->sums = status_number(status, "config.histogram.window") != 1;
    /* The last frame may have to time out, or wait for the clock. */
    const double wait_ms = status_number(status, "config.frames.timeout_ms") +
                           1e3 / MAX(status_number(status, "config.frames.rate"), 1e-3);
    verifier->patience_ns = (verifier->control->timeout_ms + (uint64_t)wait_ms) * NS_PER_MS;
    return 0;
}

/* Subscriptions travel in order, so any message on the two later topics shows that the caller's are
 * in force. The daemon sends `calibration` at once to a new subscriber, and `status` within a
 * second. */
int verifier_subscribe(void **socket, const char *endpoint, const char *const *topics, int queue,
                       const struct client_control *control, struct error *error)
{
    static const char *const LATER[] = {"calibration", "status"};
    int result =
        client_open_subscriber(socket, control->zmq, endpoint, queue, &control->keys, error);
    for (; *topics && !result; topics++) {
        result = client_subscribe(*socket, *topics, error);
    }
    for (size_t i = 0; i < ARRAY_SIZE(LATER) && !result; i++) {
        result = client_subscribe(*socket, LATER[i], error);
    }
    if (result) {
        return result;
    }
    zmq_pollitem_t item = {.socket = *socket, .events = ZMQ_POLLIN};
    if (zmq_poll(&item, 1, control->timeout_ms + 1000) <= 0) {
        return error_set(error, ETIMEDOUT,
                         "nothing is published at %s: is that the daemon's publish.bind, with "
                         "the same keys?",
                         endpoint);
    }
    return 0;
}

/* Returns -ENOMSG if no frame has come. */
static int receive_frame(struct scorer *scorer, zmq_msg_t *message, struct result_fields *frame)
{
    struct verifier *verifier = scorer->verifier;
    pthread_mutex_lock(&verifier->mutex);
    const int result =
        client_receive(verifier->socket, message, POLL_MS)
            ? -ENOMSG
            : decode_peaks(frame, zmq_msg_data(message), zmq_msg_size(message), &scorer->error);
    if (!result && !verifier->load->free_running) {
        verifier->n_repeated += published_times_add(&verifier->published, frame->time_ns);
    }
    pthread_mutex_unlock(&verifier->mutex);
    return result;
}

static int score_next(struct scorer *scorer, zmq_msg_t *message)
{
    struct verifier *verifier = scorer->verifier;
    struct result_fields frame;
    const int result = receive_frame(scorer, message, &frame);
    if (result) {
        return result == -ENOMSG ? 0 : result;
    }
    if (!has_shape(&verifier->load->scene, frame.rows, frame.columns, frame.bins)) {
        return error_set(&scorer->error, EINVAL, "--from and --control lead to different daemons");
    }
    score_add(&scorer->score, verifier->load, &frame, clock_unix_ns());
    verifier->peaks_bytes += zmq_msg_size(message);
    verifier->n_scored++;
    return 0;
}

static void *run(void *argument)
{
    struct scorer *scorer = argument;
    struct verifier *verifier = scorer->verifier;
    zmq_msg_t message;
    zmq_msg_init(&message);
    while (!verifier->stopping && !scorer->result) {
        scorer->result = score_next(scorer, &message);
    }
    zmq_msg_close(&message);
    return NULL;
}

static int start_scorers(struct verifier *verifier, struct error *error)
{
    int result = 0;
    for (int i = 0; i < N_SCORERS && !result; i++) {
        struct scorer *scorer = &verifier->scorers[i];
        scorer->verifier = verifier;
        result = thread_start(&scorer->thread, "verify", (struct core_list){0}, run, scorer, error);
    }
    return result;
}

static void stop_scorers(struct verifier *verifier)
{
    verifier->stopping = true;
    for (int i = 0; i < N_SCORERS; i++) {
        thread_join(&verifier->scorers[i].thread);
    }
}

static int start(struct verifier *verifier, const char *publish_endpoint, enum verifier_scope scope,
                 struct error *error)
{
    json_t *status;
    int result = client_status(verifier->control, &status, error);
    if (!result) {
        result = read_start(verifier, status, error);
    }
    json_decref(status);
    if (result) {
        return result;
    }
    if (verifier->sums && scope == VERIFY_FRAMES_ONLY) {
        return error_set(error, EINVAL, "frames are verified one by one: set histogram.window = 1");
    }
    const struct scene *scene = &verifier->load->scene;
    const uint64_t message_bytes = PEAKS_BYTES_PER_PIXEL * scene->rows * scene->columns;
    const int queue = (int)MIN(GIB / message_bytes, MAX_QUEUE);
    result = verifier_subscribe(&verifier->socket, publish_endpoint,
                                (const char *[]){"peaks", NULL}, queue, verifier->control, error);
    if (result) {
        return result;
    }
    return start_scorers(verifier, error);
}

int verifier_create(struct verifier **out, const struct load *load, const char *publish_endpoint,
                    const struct client_control *control, enum verifier_scope scope,
                    struct error *error)
{
    struct verifier *verifier = calloc(1, sizeof(*verifier));
    if (!verifier) {
        return error_set(error, ENOMEM, "out of memory for the verifier");
    }
    pthread_mutex_init(&verifier->mutex, NULL);
    verifier->load = load;
    verifier->control = control;
    const int result = start(verifier, publish_endpoint, scope, error);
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
    seen->rules = (struct loss_rules){
        .timeout_ns = (uint64_t)(status_number(status, "config.frames.timeout_ms") * NS_PER_MS),
        .ring = (uint64_t)status_number(status, "config.frames.ring"),
        .drops = strcmp(status_text(status, "config.ingest.overload"), "drop") == 0,
    };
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
    stop_scorers(verifier);
    seen->score = (struct score){0};
    seen->sums = verifier->sums;
    seen->repeated = verifier->n_repeated;
    for (int i = 0; i < N_SCORERS; i++) {
        const struct scorer *scorer = &verifier->scorers[i];
        score_merge(&seen->score, &scorer->score);
        if (scorer->result) {
            result = scorer->result;
            *error = scorer->error;
        }
    }
    seen->rules.transit_ns = latency_histogram_quantile_ns(&seen->score.end_to_end, 1);
    return result;
}

uint64_t verifier_peaks_bytes(const struct verifier *verifier)
{
    return verifier->peaks_bytes;
}

void verifier_destroy(struct verifier *verifier)
{
    if (!verifier) {
        return;
    }
    stop_scorers(verifier);
    if (verifier->socket) {
        zmq_close(verifier->socket);
    }
    pthread_mutex_destroy(&verifier->mutex);
    free(verifier);
}
