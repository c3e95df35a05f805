/* What the two back ends have in common. */
#include "kernels/backend.h"

#include <errno.h>

#include "support/memory.h"
#include "support/numbers.h"

struct batch backend_slot(const struct backend *backend, uint32_t slot)
{
    const size_t slot_bytes = backend->config.slot_bytes;
    return (struct batch){.data = backend->ring + slot * slot_bytes, .capacity = slot_bytes};
}

size_t backend_histograms_bytes(const struct backend_config *config)
{
    return 2 * sizeof(uint32_t) * config->shard.count * config->n_bins;
}

size_t backend_region_bytes(const struct backend_config *config)
{
    return 2 * sizeof(uint64_t) * config->n_bins;
}

size_t backend_buffer_bytes(const struct backend_config *config, bool for_cube)
{
    return for_cube ? cube_layout_of(config->shard.count, config->n_bins, config->slot_bytes).bytes
                    : backend_histograms_bytes(config);
}

struct upkeep backend_upkeep(struct backend *backend, struct kept *kept, const struct job *job,
                             uint32_t window)
{
    const bool is_current = kept->n_changes == backend->n_changes + 1;
    struct upkeep upkeep = {.empties = job->restart || window == 1};
    upkeep.all_stale = upkeep.empties || !is_current;
    upkeep.maps = (job->products | (window == 1 ? 0 : job->upcoming)) & PRODUCTS_MAPPED;
    upkeep.maps |= upkeep.maps & PRODUCT_MEAN ? PRODUCT_COUNTS : 0;
    upkeep.from_counts = !upkeep.empties && (upkeep.maps & ~(is_current ? kept->maps : 0));
    backend->n_changes += job->batch || upkeep.empties;
    *kept = (struct kept){backend->n_changes + 1, upkeep.maps};
    return upkeep;
}

int backend_check_detector(const struct backend_config *config, const char *memory, size_t need,
                           size_t have, struct error *error)
{
    if (need <= have) {
        return 0;
    }
    return error_set(error, EINVAL,
                     "%u pixels (detector.rows, detector.columns) of %u bins (detector.bins), with "
                     "%u slots (frames.ring + 1) of %zu MiB (frames.slot_mib) and %u streams "
                     "(compute.streams), need %zu MiB of %s memory, and there are %zu MiB",
                     config->shard.count, config->n_bins, config->n_slots, config->slot_bytes / MIB,
                     config->n_streams, howmany(need, MIB), memory, have / MIB);
}

int backend_check_host(const struct backend_config *config, size_t need, struct error *error)
{
    const int err = backend_check_detector(config, "host", need + config->backlog_bytes,
                                           host_memory_measure().limit_bytes, error);
    return err ? error_set(error, -err,
                           "%s for this process; the need includes %zu MiB of ingest.backlog_mib",
                           error->text, config->backlog_bytes / MIB)
               : 0;
}

int backend_check_sum(uint32_t window, const char *memory, size_t need, size_t have,
                      struct error *error)
{
    if (need <= have) {
        return 0;
    }
    return error_set(
        error, ENOMEM, "histogram.window: %s needs %zu MiB of %s memory, and there are %zu MiB%s",
        window ? "this sliding window" : "a sum of frames", howmany(need, MIB), memory, have / MIB,
        window ? "; shorten it, lower frames.slot_mib or use histogram.mode \"block\"" : "");
}
