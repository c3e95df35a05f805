#include "tools/cli/loadgen/frame_times.h"

#include "support/clock.h"
#include "support/numbers.h"

uint64_t frame_times_of(struct frame_times *times, uint64_t tick)
{
    pthread_mutex_lock(&times->mutex);
    while (times->n_ticks <= tick) {
        const uint64_t now_ns = clock_unix_ns();
        times->newest_ns = MAX(now_ns, times->newest_ns + 1);
        times->unix_ns[times->n_ticks++ % FRAME_TIMES_KEPT] = times->newest_ns;
    }
    const uint64_t unix_ns =
        times->n_ticks - tick <= FRAME_TIMES_KEPT ? times->unix_ns[tick % FRAME_TIMES_KEPT] : 0;
    pthread_mutex_unlock(&times->mutex);
    return unix_ns;
}
