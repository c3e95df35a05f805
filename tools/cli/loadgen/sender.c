#include "tools/cli/loadgen/sender.h"

#include <errno.h>
#include <stdlib.h>

#include "support/clock.h"
#include "support/numbers.h"
#include "support/thread.h"
#include "tools/cli/loadgen/lane_sender.h"
#include "tools/cli/stop.h"

struct worker {
    struct sender *sender;
    struct thread thread;
    struct lane_sender output;
    int result;
    uint64_t n_steps; /* Sent; under the mutex. */
    bool done;        /* Likewise. */
    uint64_t n_stalls;
};

struct sender {
    const struct load *load;
    uint64_t start_ns;
    struct frame_times times;

    pthread_mutex_t mutex;
    pthread_cond_t stepped, allowed, ended;
    uint64_t n_ticks;   /* UINT64_MAX until the end is known. */
    uint64_t n_begun;   /* Steps that the foremost worker has begun. */
    uint64_t n_allowed; /* Steps that may be begun. */
    bool abandoned;     /* A worker has failed, or the caller has had enough. */
    size_t n_running;
    uint64_t end_ns;

    size_t n_workers;
    struct worker worker[];
};

static uint64_t due_ns(const struct sender *sender, uint64_t step)
{
    const double rate = sender->load->rate;
    return sender->start_ns + (rate > 0 ? (uint64_t)((double)step / rate * NS_PER_S) : 0);
}

static bool time_is_up(const struct sender *sender)
{
    const double seconds = sender->load->seconds;
    return stop_requested() ||
           (seconds > 0 && (double)(clock_now_ns() - sender->start_ns) >= seconds * NS_PER_S);
}

/* Says whether the step is part of the run. An early end falls on the first frame that nobody has
 * begun, so that every module can still mark it LAST. */
static bool begin_step(struct worker *worker, struct lane_sender_step *step)
{
    struct sender *sender = worker->sender;
    step->begin_ns = due_ns(sender, step->step);
    step->span_ns = due_ns(sender, step->step + 1) - step->begin_ns;
    stop_sleep_until(step->begin_ns);

    pthread_mutex_lock(&sender->mutex);
    while (step->step >= sender->n_allowed && !sender->abandoned) {
        pthread_cond_wait(&sender->allowed, &sender->mutex);
    }
    if (time_is_up(sender)) {
        sender->n_ticks = MIN(sender->n_ticks, sender->n_begun + 1);
    }
    const uint64_t skew = sender->load->faults.skew;
    const bool goes_on =
        !sender->abandoned && (step->step < skew || step->step - skew < sender->n_ticks);
    sender->n_begun = MAX(sender->n_begun, step->step + 1);
    step->n_ticks = sender->n_ticks;
    worker->n_steps = step->step;
    pthread_cond_broadcast(&sender->stepped);
    pthread_mutex_unlock(&sender->mutex);
    return goes_on;
}

/* Until each of the others has sent this many steps, is done, or is behind from a stall. */
static void wait_for_others(struct worker *worker, uint64_t n_steps)
{
    struct sender *sender = worker->sender;
    pthread_mutex_lock(&sender->mutex);
    for (size_t i = 0; i < sender->n_workers; i++) {
        const struct worker *other = &sender->worker[i];
        while (other != worker && !other->done && !other->output.is_stalled &&
               other->n_steps < n_steps && !sender->abandoned) {
            pthread_cond_wait(&sender->stepped, &sender->mutex);
        }
    }
    pthread_mutex_unlock(&sender->mutex);
}

static bool has_caught_up(const struct worker *worker)
{
    const struct sender *sender = worker->sender;
    for (size_t i = 0; i < sender->n_workers; i++) {
        const struct worker *other = &sender->worker[i];
        if (!other->output.is_stalled && other->n_steps <= worker->n_steps) {
            return true;
        }
    }
    return worker->n_steps + 1 >= sender->n_begun;
}

/* With stalls, each worker has one module. Others read `is_stalled`, so it changes under the mutex.
 */
static void stall_if_due(struct worker *worker, uint64_t step)
{
    struct sender *sender = worker->sender;
    const struct faults *faults = &sender->load->faults;
    const bool begins = faults_stall_begins(faults, step, worker->output.blocks[0].module);
    if (begins || worker->output.is_stalled) {
        pthread_mutex_lock(&sender->mutex);
        worker->output.is_stalled = begins || !has_caught_up(worker);
        pthread_cond_broadcast(&sender->stepped);
        pthread_mutex_unlock(&sender->mutex);
    }
    if (begins) {
        worker->n_stalls++;
        wait_for_others(worker, step + faults->stall_frames);
    }
}

static int send_run(struct worker *worker)
{
    const struct load *load = worker->sender->load;
    struct lane_sender *output = &worker->output;
    struct lane_sender_step step = {0};
    for (; begin_step(worker, &step); step.step++) {
        stall_if_due(worker, step.step);
        const uint64_t silenced = output->silenced;
        const int result = lane_sender_send_step(output, &step);
        if (result) {
            return result;
        }
        /* Flat out, nothing else holds a dead module back, and it would return in the future. */
        if (output->silenced != silenced && load->rate == 0) {
            wait_for_others(worker, step.step);
        }
    }
    if (load->free_running && !load->no_last && worker == worker->sender->worker) {
        wait_for_others(worker, UINT64_MAX);
        const int result = lane_sender_send_last(output, step.n_ticks);
        if (result) {
            return result;
        }
    }
    return lane_sender_flush(output);
}

static void *run_worker(void *argument)
{
    struct worker *worker = argument;
    struct sender *sender = worker->sender;
    worker->result = send_run(worker);

    pthread_mutex_lock(&sender->mutex);
    worker->done = true;
    sender->abandoned |= worker->result != 0;
    sender->n_running--;
    sender->end_ns = clock_now_ns();
    pthread_cond_broadcast(&sender->stepped);
    pthread_cond_broadcast(&sender->allowed);
    pthread_cond_broadcast(&sender->ended);
    pthread_mutex_unlock(&sender->mutex);
    return NULL;
}

static void *prepare_worker(void *argument)
{
    struct worker *worker = argument;
    worker->result = lane_sender_prepare(&worker->output);
    return NULL;
}

static void abandon(struct sender *sender)
{
    pthread_mutex_lock(&sender->mutex);
    sender->abandoned = true;
    pthread_cond_broadcast(&sender->allowed);
    pthread_cond_broadcast(&sender->stepped);
    pthread_mutex_unlock(&sender->mutex);
}

static int start_workers(struct sender *sender, void *(*run)(void *), struct error *error)
{
    int result = 0;
    for (size_t i = 0; i < sender->n_workers && !result; i++) {
        struct worker *worker = &sender->worker[i];
        result = thread_start(&worker->thread, "sim", (struct core_list){0}, run, worker, error);
    }
    return result;
}

/* Returns the first worker's failure. */
static int join_workers(struct sender *sender, struct error *error)
{
    int result = 0;
    for (size_t i = 0; i < sender->n_workers; i++) {
        struct worker *worker = &sender->worker[i];
        thread_join(&worker->thread);
        if (worker->result && !result) {
            result = worker->result;
            *error = worker->output.error;
        }
    }
    return result;
}

static int open_lanes(struct sender *sender, const struct text_list *endpoints,
                      const struct push_socket_settings *settings, struct error *error)
{
    const struct load *load = sender->load;
    const size_t n = sender->n_workers;
    for (size_t i = 0; i < n; i++) {
        struct worker *worker = &sender->worker[i];
        worker->sender = sender;
        worker->output.times = &sender->times;
        worker->result =
            lane_sender_open(&worker->output, load, load->modules * i / n,
                             load->modules * (i + 1) / n, endpoints->text[i], settings);
    }
    return join_workers(sender, error);
}

static int prepare(struct sender *sender, const struct text_list *endpoints,
                   const struct push_socket_settings *settings, struct error *error)
{
    int result = open_lanes(sender, endpoints, settings, error);
    if (result) {
        return result;
    }
    result = start_workers(sender, prepare_worker, error);
    if (result) {
        return result;
    }
    return join_workers(sender, error);
}

int sender_create(struct sender **out, const struct load *load, const struct text_list *endpoints,
                  const struct push_socket_settings *settings, struct error *error)
{
    struct sender *sender = calloc(1, sizeof(*sender) + endpoints->count * sizeof(struct worker));
    if (!sender) {
        return error_set(error, ENOMEM, "out of memory for the sender");
    }
    sender->load = load;
    sender->n_workers = endpoints->count;
    sender->n_ticks = load->frames ? load->frames : UINT64_MAX;
    sender->n_allowed = UINT64_MAX;
    pthread_mutex_init(&sender->mutex, NULL);
    pthread_mutex_init(&sender->times.mutex, NULL);
    pthread_cond_init(&sender->stepped, NULL);
    pthread_cond_init(&sender->allowed, NULL);
    pthread_cond_init(&sender->ended, NULL);
    const int result = prepare(sender, endpoints, settings, error);
    if (result) {
        sender_destroy(sender);
        return result;
    }
    *out = sender;
    return 0;
}

int sender_keep_log(struct sender *sender, struct send_log **log, struct error *error)
{
    *log = NULL;
    if (!faults_any(&sender->load->faults)) {
        return 0;
    }
    *log = send_log_create();
    if (!*log) {
        return error_set(error, ENOMEM, "out of memory for the log of what is sent");
    }
    for (size_t i = 0; i < sender->n_workers; i++) {
        sender->worker[i].output.log = *log;
    }
    return 0;
}

int sender_start(struct sender *sender, struct error *error)
{
    sender->n_running = sender->n_workers;
    sender->start_ns = clock_now_ns();
    return start_workers(sender, run_worker, error);
}

void sender_allow(struct sender *sender, uint64_t n_frames)
{
    pthread_mutex_lock(&sender->mutex);
    sender->n_allowed = n_frames;
    pthread_cond_broadcast(&sender->allowed);
    pthread_mutex_unlock(&sender->mutex);
}

bool sender_wait_until(struct sender *sender, uint64_t deadline_ns)
{
    pthread_mutex_lock(&sender->mutex);
    while (sender->n_running && clock_now_ns() < deadline_ns) {
        thread_wait_until(&sender->ended, &sender->mutex, deadline_ns);
    }
    const bool has_ended = !sender->n_running;
    pthread_mutex_unlock(&sender->mutex);
    return has_ended;
}

uint64_t sender_last_send_ns(const struct sender *sender, uint64_t frame)
{
    return sender->times.last_send_ns[frame % FRAME_TIMES_KEPT];
}

uint64_t sender_frames_so_far(struct sender *sender)
{
    pthread_mutex_lock(&sender->mutex);
    uint64_t frames = sender->n_ticks;
    for (size_t i = 0; i < sender->n_workers; i++) {
        frames = MIN(frames, sender->worker[i].n_steps);
    }
    pthread_mutex_unlock(&sender->mutex);
    return frames;
}

static void add_lane(struct sender_totals *totals, const struct lane_sender *output)
{
    totals->messages += output->messages;
    totals->events += output->events;
    totals->bytes += output->bytes;
    totals->lost += output->lost;
    totals->duplicated += output->duplicated;
    totals->reordered += output->reordered;
    totals->silenced += output->silenced;
    totals->reboots += output->reboots;
}

int sender_finish(struct sender *sender, struct sender_totals *totals, struct error *error)
{
    const int result = join_workers(sender, error);
    const uint64_t restart_every = sender->load->faults.restart_every;
    const uint64_t frames = sender_frames_so_far(sender);
    *totals = (struct sender_totals){
        .frames = frames,
        .runs = frames ? load_moment(sender->load, frames - 1).runs + 1 : 0,
        .restarts = restart_every && frames ? (frames - 1) / restart_every : 0,
        .seconds = (double)(sender->end_ns - sender->start_ns) / NS_PER_S,
    };
    for (size_t i = 0; i < sender->n_workers; i++) {
        add_lane(totals, &sender->worker[i].output);
        totals->stalls += sender->worker[i].n_stalls;
    }
    return result;
}

void sender_destroy(struct sender *sender)
{
    if (!sender) {
        return;
    }
    abandon(sender);
    struct error unheard;
    join_workers(sender, &unheard);
    for (size_t i = 0; i < sender->n_workers; i++) {
        lane_sender_close(&sender->worker[i].output);
    }
    pthread_cond_destroy(&sender->ended);
    pthread_cond_destroy(&sender->allowed);
    pthread_cond_destroy(&sender->stepped);
    pthread_mutex_destroy(&sender->times.mutex);
    pthread_mutex_destroy(&sender->mutex);
    free(sender);
}
