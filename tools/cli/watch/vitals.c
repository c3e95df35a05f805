#include "tools/cli/watch/vitals.h"

#include <ctype.h>

#include "support/clock.h"
#include "support/numbers.h"

void vitals_copy_text(char copy[VITALS_TEXT_BYTES], struct pixhist_value text)
{
    const size_t length = text.kind == PIXHIST_TEXT ? MIN(text.bytes, VITALS_TEXT_BYTES - 1) : 0;
    for (size_t i = 0; i < length; i++) {
        const unsigned char byte = text.data[i];
        const bool is_c1_control = i && text.data[i - 1] == '\xc2' && byte < 0xa0;
        copy[i] = iscntrl(byte) || is_c1_control ? '?' : (char)byte;
    }
    copy[length] = '\0';
}

static void update_counters(struct vitals *vitals, struct pixhist_value values, double seconds)
{
    const struct counters before = vitals->counters;
    uint64_t *now = vitals->counters.value;
    vitals->is_losing = false;
    for (int i = 0; i < N_COUNTERS; i++) {
        now[i] = pixhist_get(values, COUNTERS[i].name).uint;
        vitals->is_losing |= seconds > 0 && COUNTERS[i].is_loss && now[i] > before.value[i];
    }
    vitals->has_input_rates = seconds > 0;
    const double per_second = seconds > 0 ? 1 / seconds : 0;
    vitals->events_per_second =
        (double)(now[EVENTS_RECEIVED] - before.value[EVENTS_RECEIVED]) * per_second;
    vitals->bytes_per_second =
        (double)(now[BYTES_RECEIVED] - before.value[BYTES_RECEIVED]) * per_second;
}

void vitals_update(struct vitals *vitals, struct pixhist_value status, uint64_t now_ns)
{
    const uint64_t instance = pixhist_get(status, "instance").uint;
    const bool follows = vitals->heard_ns && instance == vitals->instance;
    update_counters(vitals, pixhist_get(status, "counters"),
                    follows ? (double)(now_ns - vitals->heard_ns) / NS_PER_S : 0);
    vitals->heard_ns = now_ns;
    vitals->instance = instance;
    vitals_copy_text(vitals->state, pixhist_get(status, "state"));
    vitals_copy_text(vitals->backend, pixhist_get(status, "backend"));
    vitals_copy_text(vitals->device, pixhist_get(status, "device"));
    vitals->frames_per_second = pixhist_get(status, "frames_per_second").real;
    const struct pixhist_value latency = pixhist_get(status, "latency_ns");
    vitals->p50_ms = pixhist_get(latency, "p50").real / NS_PER_MS;
    vitals->p99_ms = pixhist_get(latency, "p99").real / NS_PER_MS;
    const struct pixhist_value ring = pixhist_get(status, "ring");
    vitals->ring_used = pixhist_get(ring, "used").uint;
    vitals->ring_size = pixhist_get(ring, "size").uint;
}
