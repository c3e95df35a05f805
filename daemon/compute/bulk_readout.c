#include "daemon/compute/bulk_readout.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/publish/publisher.h"
#include "support/log.h"
#include "support/trace.h"

enum {
    MAX_TASKS = 4,
};

static const struct {
    const char *name;
    uint32_t n_tasks;
} KINDS[N_BULK_KINDS] = {
    [BULK_CUBE] = {"cube", MAX_TASKS},
    [BULK_EXPOSURE] = {"exposure", 2},
    [BULK_SNAPSHOT] = {"snapshot", 1},
};

struct task {
    struct bulk_buffer *buffer;
    struct summary summary;
    struct live_settings *live;
};

struct bulk_readout {
    struct bulk_readout_config config;
    struct cube_layout layout;
    struct thread thread;
    struct log_limit limit;
    struct task tasks[MAX_TASKS];

    pthread_mutex_t mutex; /* Guards the rest. The counts index the tasks, modulo their number. */
    pthread_cond_t changed;
    uint64_t n_claimed, n_dispatched, n_done;
    bool stopping;
};

/* One message being written. */
struct draft {
    const struct bulk_readout *readout;
    const struct task *task;
    uint64_t sequence;
    struct cube_header cube;
    int err;
    struct error error;
};

static struct task *task_at(struct bulk_readout *readout, uint64_t count)
{
    return &readout->tasks[count % KINDS[readout->config.kind].n_tasks];
}

static void read_buffer(struct draft *draft, size_t offset, void *to, size_t bytes)
{
    struct backend *backend = draft->readout->config.backend;
    if (!to || draft->err) {
        return;
    }
    if (draft->task->summary.n_frames == 0) {
        memset(to, 0, bytes);
        return;
    }
    draft->err =
        backend->ops->buffer_read(backend, draft->task->buffer, offset, to, bytes, &draft->error);
}

static void put_cube_array(struct pixhist_writer *writer, struct draft *draft, const char *key,
                           size_t offset, size_t length, uint32_t element_bytes)
{
    const enum pixhist_type type = element_bytes == 1   ? PIXHIST_U8
                                   : element_bytes == 2 ? PIXHIST_U16
                                                        : PIXHIST_U32;
    read_buffer(draft, offset, report_vector(writer, key, type, length, NULL),
                length * element_bytes);
}

static void write_cube(struct pixhist_writer *writer, void *context)
{
    struct draft *draft = context;
    const struct identity *identity = &draft->readout->config.identity;
    const struct cube_layout *layout = &draft->readout->layout;
    report_summary(writer, identity, draft->sequence, &draft->task->summary);
    report_vector(writer, "flags", PIXHIST_U8, identity->shard.count, draft->task->summary.flags);
    put_cube_array(writer, draft, "indptr", layout->indptr_offset, identity->shard.count + 1,
                   sizeof(uint32_t));
    put_cube_array(writer, draft, "indices", layout->indices_offset, draft->cube.n_entries,
                   layout->index_bytes);
    put_cube_array(writer, draft, "data", layout->data_offset, draft->cube.n_entries,
                   cube_element_bytes(draft->cube.largest));
}

static void write_histograms(struct pixhist_writer *writer, void *context)
{
    struct draft *draft = context;
    const struct identity *identity = &draft->readout->config.identity;
    const struct pixhist_array array = {
        PIXHIST_U32, 2, {identity->shard.count, identity->n_bins}, NULL};
    const size_t bytes = array.shape[0] * array.shape[1] * sizeof(uint32_t);
    report_summary(writer, identity, draft->sequence, &draft->task->summary);
    report_pixel_state(writer, identity->shard.count, &draft->task->summary);
    if (draft->task->live->calibration.kind != CALIBRATION_NONE) {
        report_calibration(writer, draft->task->live);
    }
    read_buffer(draft, 0, pixhist_put_array(writer, "valid", &array), bytes);
    read_buffer(draft, bytes, pixhist_put_array(writer, "invalid", &array), bytes);
}

static bool compose(struct bulk_readout *readout, uint64_t sequence, zmq_msg_t *message)
{
    const enum bulk_kind kind = readout->config.kind;
    struct draft draft = {
        .readout = readout,
        .task = task_at(readout, sequence),
        .sequence = kind == BULK_SNAPSHOT ? REPORT_NO_SEQUENCE : sequence,
    };
    if (kind == BULK_CUBE) {
        read_buffer(&draft, 0, &draft.cube, sizeof(draft.cube));
    }
    if (publisher_compose(message, kind == BULK_SNAPSHOT ? NULL : KINDS[kind].name,
                          kind == BULK_CUBE ? write_cube : write_histograms, &draft)) {
        return false;
    }
    if (draft.err) {
        log_limited(&readout->limit, KINDS[kind].name, "%s", draft.error.text);
        zmq_msg_close(message);
    }
    return !draft.err;
}

static void *run(void *argument)
{
    struct bulk_readout *readout = argument;
    pthread_mutex_lock(&readout->mutex);
    while (readout->n_done < readout->n_dispatched || !readout->stopping) {
        if (readout->n_done == readout->n_dispatched) {
            pthread_cond_wait(&readout->changed, &readout->mutex);
            continue;
        }
        const uint64_t sequence = readout->n_done;
        pthread_mutex_unlock(&readout->mutex);

        trace_begin(KINDS[readout->config.kind].name);
        zmq_msg_t message;
        const bool made = compose(readout, sequence, &message);
        live_settings_release(task_at(readout, sequence)->live);
        readout->config.sink(readout->config.context, readout->config.kind, made ? &message : NULL);
        trace_end();

        pthread_mutex_lock(&readout->mutex);
        readout->n_done++;
        pthread_cond_broadcast(&readout->changed);
    }
    pthread_mutex_unlock(&readout->mutex);
    return NULL;
}

int bulk_readout_create(struct bulk_readout **out, const struct bulk_readout_config *config,
                        struct error *error)
{
    const struct backend_config *sizes = &config->backend->config;
    struct bulk_readout *readout = calloc(1, sizeof(*readout));
    if (!readout) {
        return error_set(error, ENOMEM, "no memory for an exporter");
    }
    readout->config = *config;
    readout->layout = cube_layout_of(sizes->shard.count, sizes->n_bins, sizes->slot_bytes);
    pthread_mutex_init(&readout->mutex, NULL);
    pthread_cond_init(&readout->changed, NULL);

    bool allocated = true;
    for (uint32_t i = 0; i < KINDS[config->kind].n_tasks; i++) {
        allocated &= summary_init(&readout->tasks[i].summary, sizes->shard.count);
    }
    const int err = allocated ? thread_start(&readout->thread, KINDS[config->kind].name,
                                             config->cores, run, readout, error)
                              : error_set(error, ENOMEM, "no memory for an exporter");
    if (err) {
        bulk_readout_destroy(readout);
        return err;
    }
    *out = readout;
    return 0;
}

void bulk_readout_destroy(struct bulk_readout *readout)
{
    if (!readout) {
        return;
    }
    pthread_mutex_lock(&readout->mutex);
    readout->stopping = true;
    pthread_cond_broadcast(&readout->changed);
    pthread_mutex_unlock(&readout->mutex);
    thread_join(&readout->thread);

    struct backend *backend = readout->config.backend;
    for (struct task *task = readout->tasks; task < readout->tasks + MAX_TASKS; task++) {
        if (task->buffer) {
            backend->ops->buffer_destroy(backend, task->buffer);
        }
        summary_clear(&task->summary);
    }
    free(readout);
}

struct bulk_buffer *bulk_readout_claim(struct bulk_readout *readout)
{
    const enum bulk_kind kind = readout->config.kind;
    pthread_mutex_lock(&readout->mutex);
    while (readout->n_claimed - readout->n_done == KINDS[kind].n_tasks) {
        pthread_cond_wait(&readout->changed, &readout->mutex);
    }
    pthread_mutex_unlock(&readout->mutex);

    struct backend *backend = readout->config.backend;
    struct task *task = task_at(readout, readout->n_claimed);
    const size_t bytes =
        kind == BULK_CUBE ? readout->layout.bytes : backend_histograms_bytes(&backend->config);
    struct error error;
    if (!task->buffer && backend->ops->buffer_create(backend, &task->buffer, bytes, &error)) {
        log_limited(&readout->limit, KINDS[kind].name, "%s", error.text);
        return NULL;
    }
    readout->n_claimed++; /* Only this thread looks at it. */
    return task->buffer;
}

void bulk_readout_dispatch(struct bulk_readout *readout, const struct summary *summary,
                           struct live_settings *live)
{
    struct task *task = task_at(readout, readout->n_dispatched);
    summary_copy(&task->summary, summary, readout->config.identity.shard.count);
    task->live = live_settings_hold(live);

    pthread_mutex_lock(&readout->mutex);
    readout->n_dispatched++;
    pthread_cond_broadcast(&readout->changed);
    pthread_mutex_unlock(&readout->mutex);
}
