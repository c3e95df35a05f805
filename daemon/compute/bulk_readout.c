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
} KINDS[N_EXPORT_KINDS] = {
    [EXPORT_CUBE] = {"cube", MAX_TASKS},
    [EXPORT_EXPOSURE] = {"exposure", 2},
    [EXPORT_SNAPSHOT] = {"snapshot", 1},
};

struct task {
    struct parcel *parcel;
    struct summary summary;
    struct plan *plan;
};

struct exporter {
    struct exporter_config config;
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
    const struct exporter *exporter;
    const struct task *task;
    uint64_t sequence;
    struct cube_header cube;
    int err;
    struct error error;
};

static struct task *task_at(struct exporter *exporter, uint64_t count)
{
    return &exporter->tasks[count % KINDS[exporter->config.kind].n_tasks];
}

static void read_parcel(struct draft *draft, size_t offset, void *to, size_t bytes)
{
    struct backend *backend = draft->exporter->config.backend;
    if (!to || draft->err) {
        return;
    }
    if (draft->task->summary.n_frames == 0) {
        memset(to, 0, bytes);
        return;
    }
    draft->err =
        backend->ops->parcel_read(backend, draft->task->parcel, offset, to, bytes, &draft->error);
}

static void put_cube_array(struct pixhist_writer *writer, struct draft *draft, const char *key,
                           size_t offset, size_t length, uint32_t element_bytes)
{
    const enum pixhist_type type = element_bytes == 1   ? PIXHIST_U8
                                   : element_bytes == 2 ? PIXHIST_U16
                                                        : PIXHIST_U32;
    read_parcel(draft, offset, report_vector(writer, key, type, length, NULL),
                length * element_bytes);
}

static void write_cube(struct pixhist_writer *writer, void *context)
{
    struct draft *draft = context;
    const struct identity *identity = &draft->exporter->config.identity;
    const struct cube_layout *layout = &draft->exporter->layout;
    report_summary(writer, identity, draft->sequence, &draft->task->summary);
    report_vector(writer, "flags", PIXHIST_U8, identity->share.count, draft->task->summary.flags);
    put_cube_array(writer, draft, "indptr", layout->indptr_offset, identity->share.count + 1,
                   sizeof(uint32_t));
    put_cube_array(writer, draft, "indices", layout->indices_offset, draft->cube.n_entries,
                   layout->index_bytes);
    put_cube_array(writer, draft, "data", layout->data_offset, draft->cube.n_entries,
                   cube_element_bytes(draft->cube.largest));
}

static void write_histograms(struct pixhist_writer *writer, void *context)
{
    struct draft *draft = context;
    const struct identity *identity = &draft->exporter->config.identity;
    const struct pixhist_array array = {
        PIXHIST_U32, 2, {identity->share.count, identity->n_bins}, NULL};
    const size_t bytes = array.shape[0] * array.shape[1] * sizeof(uint32_t);
    report_summary(writer, identity, draft->sequence, &draft->task->summary);
    report_pixel_state(writer, identity->share.count, &draft->task->summary);
    if (draft->task->plan->calibration.kind != CALIBRATION_NONE) {
        report_calibration(writer, draft->task->plan);
    }
    read_parcel(draft, 0, pixhist_put_array(writer, "valid", &array), bytes);
    read_parcel(draft, bytes, pixhist_put_array(writer, "invalid", &array), bytes);
}

static bool compose(struct exporter *exporter, uint64_t sequence, zmq_msg_t *message)
{
    const enum export_kind kind = exporter->config.kind;
    struct draft draft = {
        .exporter = exporter,
        .task = task_at(exporter, sequence),
        .sequence = kind == EXPORT_SNAPSHOT ? REPORT_NO_SEQUENCE : sequence,
    };
    if (kind == EXPORT_CUBE) {
        read_parcel(&draft, 0, &draft.cube, sizeof(draft.cube));
    }
    if (publisher_compose(message, kind == EXPORT_SNAPSHOT ? NULL : KINDS[kind].name,
                          kind == EXPORT_CUBE ? write_cube : write_histograms, &draft)) {
        return false;
    }
    if (draft.err) {
        log_limited(&exporter->limit, KINDS[kind].name, "%s", draft.error.text);
        zmq_msg_close(message);
    }
    return !draft.err;
}

static void *run(void *argument)
{
    struct exporter *exporter = argument;
    pthread_mutex_lock(&exporter->mutex);
    while (exporter->n_done < exporter->n_dispatched || !exporter->stopping) {
        if (exporter->n_done == exporter->n_dispatched) {
            pthread_cond_wait(&exporter->changed, &exporter->mutex);
            continue;
        }
        const uint64_t sequence = exporter->n_done;
        pthread_mutex_unlock(&exporter->mutex);

        trace_begin(KINDS[exporter->config.kind].name);
        zmq_msg_t message;
        const bool made = compose(exporter, sequence, &message);
        plan_release(task_at(exporter, sequence)->plan);
        exporter->config.sink(exporter->config.context, exporter->config.kind,
                              made ? &message : NULL);
        trace_end();

        pthread_mutex_lock(&exporter->mutex);
        exporter->n_done++;
        pthread_cond_broadcast(&exporter->changed);
    }
    pthread_mutex_unlock(&exporter->mutex);
    return NULL;
}

int exporter_create(struct exporter **out, const struct exporter_config *config,
                    struct error *error)
{
    const struct backend_config *sizes = &config->backend->config;
    struct exporter *exporter = calloc(1, sizeof(*exporter));
    if (!exporter) {
        return error_set(error, ENOMEM, "no memory for an exporter");
    }
    exporter->config = *config;
    exporter->layout = cube_layout_of(sizes->share.count, sizes->n_bins, sizes->slot_bytes);
    pthread_mutex_init(&exporter->mutex, NULL);
    pthread_cond_init(&exporter->changed, NULL);

    bool allocated = true;
    for (uint32_t i = 0; i < KINDS[config->kind].n_tasks; i++) {
        allocated &= summary_init(&exporter->tasks[i].summary, sizes->share.count);
    }
    const int err = allocated ? thread_start(&exporter->thread, KINDS[config->kind].name,
                                             config->cores, run, exporter, error)
                              : error_set(error, ENOMEM, "no memory for an exporter");
    if (err) {
        exporter_destroy(exporter);
        return err;
    }
    *out = exporter;
    return 0;
}

void exporter_destroy(struct exporter *exporter)
{
    if (!exporter) {
        return;
    }
    pthread_mutex_lock(&exporter->mutex);
    exporter->stopping = true;
    pthread_cond_broadcast(&exporter->changed);
    pthread_mutex_unlock(&exporter->mutex);
    thread_join(&exporter->thread);

    struct backend *backend = exporter->config.backend;
    for (struct task *task = exporter->tasks; task < exporter->tasks + MAX_TASKS; task++) {
        if (task->parcel) {
            backend->ops->parcel_destroy(backend, task->parcel);
        }
        summary_clear(&task->summary);
    }
    free(exporter);
}

struct parcel *exporter_claim(struct exporter *exporter)
{
    const enum export_kind kind = exporter->config.kind;
    pthread_mutex_lock(&exporter->mutex);
    while (exporter->n_claimed - exporter->n_done == KINDS[kind].n_tasks) {
        pthread_cond_wait(&exporter->changed, &exporter->mutex);
    }
    pthread_mutex_unlock(&exporter->mutex);

    struct backend *backend = exporter->config.backend;
    struct task *task = task_at(exporter, exporter->n_claimed);
    const size_t bytes =
        kind == EXPORT_CUBE ? exporter->layout.bytes : backend_histograms_bytes(&backend->config);
    struct error error;
    if (!task->parcel && backend->ops->parcel_create(backend, &task->parcel, bytes, &error)) {
        log_limited(&exporter->limit, KINDS[kind].name, "%s", error.text);
        return NULL;
    }
    exporter->n_claimed++; /* Only this thread looks at it. */
    return task->parcel;
}

void exporter_dispatch(struct exporter *exporter, const struct summary *summary, struct plan *plan)
{
    struct task *task = task_at(exporter, exporter->n_dispatched);
    summary_copy(&task->summary, summary, exporter->config.identity.share.count);
    task->plan = plan_hold(plan);

    pthread_mutex_lock(&exporter->mutex);
    exporter->n_dispatched++;
    pthread_cond_broadcast(&exporter->changed);
    pthread_mutex_unlock(&exporter->mutex);
}
