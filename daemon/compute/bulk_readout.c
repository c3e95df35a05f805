#include "daemon/compute/bulk_readout.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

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

    /* Guards the members below. The counts, modulo the number of tasks, are indices into the
     * tasks. */
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    uint64_t n_claimed, n_dispatched, n_done;
    bool stopping;
};

static struct task *task_at(struct bulk_readout *readout, uint64_t count)
{
    return &readout->tasks[count % KINDS[readout->config.kind].n_tasks];
}

static void report(struct bulk_readout *readout, int err, const struct error *error)
{
    log_limited(&readout->limit, KINDS[readout->config.kind].name, "%s", error->text);
    if (err != -ENOMEM) {
        readout->config.failed(readout->config.context, error);
    }
}

/* One message that is being written. Once a read from the back end has failed, later reads do
 * nothing. */
struct draft {
    struct backend *backend;
    const struct task *task;
    struct result result;
    struct encoded message;
    int err;
    struct error error;
};

static void read_buffer(struct draft *draft, size_t offset, void *to, size_t bytes)
{
    if (draft->task->summary.fields.frames == 0) {
        memset(to, 0, bytes);
    } else if (!draft->err) {
        draft->err = draft->backend->ops->buffer_read(draft->backend, draft->task->buffer, offset,
                                                      to, bytes, &draft->error);
    }
}

static struct pixhist_array list_of(size_t length, uint32_t element_bytes)
{
    return (struct pixhist_array){unsigned_type(element_bytes), 1, {length, 1}, NULL};
}

static void read_list(struct draft *draft, size_t offset, const struct pixhist_array *list)
{
    read_buffer(draft, offset, (void *)list->data, list->shape[0] * pixhist_type_bytes(list->type));
}

/* These two leave the large arrays to the back end, which copies them straight into the message. */
static void write_cube(struct draft *draft, const char *topic, const struct cube_layout *layout)
{
    struct result_fields *fields = &draft->result.fields;
    struct cube_header cube = {0};
    read_buffer(draft, 0, &cube, sizeof(cube));
    draft->result.kind = RESULT_CUBE;
    fields->indptr = list_of(fields->pixel_count + 1, sizeof(uint32_t));
    fields->indices = list_of(cube.n_entries, layout->index_bytes);
    fields->data = list_of(cube.n_entries, unsigned_bytes(cube.largest));
    if (encode_result(&draft->message, topic, &draft->result) == 0) {
        read_list(draft, layout->indptr_offset, &fields->indptr);
        read_list(draft, layout->indices_offset, &fields->indices);
        read_list(draft, layout->data_offset, &fields->data);
    }
}

static void write_histograms(struct draft *draft, const char *topic)
{
    const struct result_fields *fields = &draft->result.fields;
    const struct live_settings *live = draft->task->live;
    draft->result.kind = RESULT_HISTOGRAMS;
    if (live->calibration.kind != CALIBRATION_NONE) {
        draft->result.calibration = &live->calibration;
        result_set_unit(&draft->result, live->unit);
    }
    if (encode_result(&draft->message, topic, &draft->result) == 0) {
        const size_t bytes = fields->pixel_count * fields->bins * sizeof(uint32_t);
        read_buffer(draft, 0, (void *)fields->valid.data, bytes);
        read_buffer(draft, bytes, (void *)fields->invalid.data, bytes);
    }
}

static struct encoded write_message(struct bulk_readout *readout, uint64_t sequence)
{
    const enum bulk_kind kind = readout->config.kind;
    const char *topic = kind == BULK_SNAPSHOT ? NULL : KINDS[kind].name;
    struct draft draft = {readout->config.backend, .task = task_at(readout, sequence)};
    draft.result.fields = draft.task->summary.fields;
    draft.result.fields.sequence = topic ? sequence : NO_SEQUENCE;
    if (kind == BULK_CUBE) {
        write_cube(&draft, topic, &readout->layout);
    } else {
        write_histograms(&draft, topic);
    }
    if (draft.err) {
        report(readout, draft.err, &draft.error);
        free(draft.message.data);
        return (struct encoded){0};
    }
    return draft.message;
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
        const struct encoded message = write_message(readout, sequence);
        live_settings_release(task_at(readout, sequence)->live);
        readout->config.sink(readout->config.context, readout->config.kind, message);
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
        return error_set(error, ENOMEM, "no memory for a read-out");
    }
    readout->config = *config;
    readout->layout = cube_layout_of(sizes->shard.count, sizes->n_bins, sizes->slot_bytes);
    pthread_mutex_init(&readout->mutex, NULL);
    pthread_cond_init(&readout->changed, NULL);

    bool allocated = true;
    for (uint32_t i = 0; i < KINDS[config->kind].n_tasks; i++) {
        allocated &= summary_init(&readout->tasks[i].summary, &config->identity);
    }
    const int err = allocated ? thread_start(&readout->thread, KINDS[config->kind].name,
                                             config->cores, run, readout, error)
                              : error_set(error, ENOMEM, "no memory for a read-out");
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
    struct error error;
    const int err = task->buffer ? 0
                                 : backend->ops->buffer_create(backend, &task->buffer,
                                                               kind == BULK_CUBE, &error);
    if (err) {
        report(readout, err, &error);
        return NULL;
    }
    readout->n_claimed++; /* Only this thread looks at it. */
    return task->buffer;
}

void bulk_readout_dispatch(struct bulk_readout *readout, const struct summary *summary,
                           struct live_settings *live)
{
    struct task *task = task_at(readout, readout->n_dispatched);
    summary_copy(&task->summary, summary);
    task->live = live_settings_hold(live);

    pthread_mutex_lock(&readout->mutex);
    readout->n_dispatched++;
    pthread_cond_broadcast(&readout->changed);
    pthread_mutex_unlock(&readout->mutex);
}
