/* Each task owns a range of pixels, and goes through every list that may have events for them. */
#include "kernels/cpu/lists.h"

#include <stdatomic.h>

#include "kernels/cpu/maps.h"

enum {
    GROUP_EVENTS = 64, /* Their cells are all asked for before the first is added to. */
};

struct pass {
    const struct cpu *cpu;
    const struct job *job;
    unsigned maps;
    uint32_t n_tasks;
    _Atomic uint32_t outcomes[N_OUTCOMES];
};

struct group {
    uint32_t n_events;
    uint32_t pixel[GROUP_EVENTS], cell[GROUP_EVENTS];
};

bool cpu_lists_suffice(const struct job *job)
{
    bool suffice = job->batch && job->sum->window == 0 && !job->restart && !job->cube;
    for (uint32_t i = 0; suffice && i < job->batch->n_segments; i++) {
        suffice = batch_segments(job->batch)[i].layout == PIXHIST_LIST;
    }
    return suffice;
}

static void add_group(const struct pass *pass, const struct group *group)
{
    const struct sum sum = *pass->job->sum;
    const struct analysis *analysis = pass->job->analysis;
    const uint32_t n_bins = pass->cpu->base.config.n_bins;
    for (uint32_t i = 0; i < group->n_events; i++) {
        const uint32_t pixel = group->pixel[i], cell = group->cell[i];
        if (++sum.counts[(size_t)pixel * 2 * n_bins + cell] > UINT32_MAX) {
            sum.saturated[pixel] = true;
        }
        sum_totals(&sum, pixel)[cell >= n_bins]++;
        analysis->stale[pixel] = true;
    }
    cpu_tally_cells(&analysis->tallies, pass->maps, group->pixel, group->cell, group->n_events,
                    n_bins);
}

/* `pixels` count from the shard's first. The copies tell the compiler that no store changes them.
 */
static void add_list(const struct pass *pass, const struct segment list, struct pixel_range pixels,
                     uint32_t *outcomes)
{
    const struct backend_config config = pass->cpu->base.config;
    const struct sum sum = *pass->job->sum;
    const struct word_format format = word_format_of(&config.words, list.word_bytes, config.n_bins);
    const uint8_t *data = pass->job->batch->data, *mask = pass->job->analysis->spec.mask;
    const uint32_t *table = (const uint32_t *)(data + list.table_offset);
    for (uint32_t i = 0; i < list.event_count;) {
        struct group group;
        uint32_t n_events = 0;
        for (; i < list.event_count && n_events < GROUP_EVENTS; i++) {
            const uint32_t pixel = table[i] - config.shard.first;
            if (pixel - pixels.first >= pixels.count) {
                continue;
            }
            const uint32_t cell = word_cell(&format, segment_word(data, &list, i));
            if (segment_skips(data, &list, pixel)) {
                outcomes[OUTCOME_DUPLICATE]++;
            } else if (mask && mask[pixel]) {
                outcomes[OUTCOME_MASKED]++;
            } else if (cell >= 2 * config.n_bins) {
                outcomes[cell == 2 * config.n_bins + CELL_IGNORED ? OUTCOME_IGNORED
                                                                  : OUTCOME_OUT_OF_RANGE]++;
            } else {
                __builtin_prefetch(&sum.counts[(size_t)pixel * 2 * config.n_bins + cell], 1);
                __builtin_prefetch(sum_totals(&sum, pixel), 1);
                group.pixel[n_events] = pixel;
                group.cell[n_events++] = cell;
            }
        }
        outcomes[OUTCOME_BINNED] += group.n_events = n_events;
        add_group(pass, &group);
    }
}

static void add_task(void *context, uint32_t task, uint32_t worker)
{
    (void)worker;
    struct pass *pass = context;
    const struct pixel_range shard = pass->cpu->base.config.shard;
    const struct pixel_range own = pixel_part(shard.count, pass->n_tasks, task);
    const struct segment *segments = batch_segments(pass->job->batch);
    uint32_t outcomes[N_OUTCOMES] = {0};
    for (uint32_t i = 0; i < pass->job->batch->n_segments; i++) {
        const struct pixel_range pixels = pixels_covered(shard, own, &segments[i]);
        if (pixels.count) {
            add_list(pass, segments[i], pixels, outcomes);
        }
    }
    for (int outcome = 0; outcome < N_OUTCOMES; outcome++) {
        pass->outcomes[outcome] += outcomes[outcome];
    }
}

void cpu_add_lists(const struct cpu *cpu, const struct job *job, unsigned maps,
                   uint32_t outcomes[N_OUTCOMES])
{
    const struct backend_config *config = &cpu->base.config;
    struct pass pass = {cpu, job, maps, .n_tasks = MIN(config->n_threads, config->shard.count)};
    thread_pool_run(cpu->threads, pass.n_tasks, add_task, &pass);
    outcomes[OUTCOME_FOREIGN] = job->batch->n_events;
    for (int outcome = OUTCOME_FOREIGN + 1; outcome < N_OUTCOMES; outcome++) {
        outcomes[outcome] = pass.outcomes[outcome];
        outcomes[OUTCOME_FOREIGN] -= outcomes[outcome];
    }
}
