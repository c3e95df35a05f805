#include "tools/cli/feed/receipt.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <string.h>

#include "support/clock.h"
#include "support/numbers.h"
#include "tools/cli/status_reply.h"

enum {
    POLL_MS = 10,
};

int receipt_open(struct receipt *receipt, struct error *error)
{
    receipt->control.zmq = zmq_ctx_new();
    json_t *status;
    const int result = client_status(&receipt->control, &status, error);
    if (result) {
        return result;
    }
    receipt->rows = (uint32_t)status_number(status, "config.detector.rows");
    receipt->columns = (uint32_t)status_number(status, "config.detector.columns");
    receipt->n_bins = (uint32_t)status_number(status, "config.detector.bins");
    receipt->slot_bytes = (size_t)status_number(status, "config.frames.slot_mib") * MIB;
    receipt->before = status_counters(status);
    json_decref(status);
    return 0;
}

void receipt_close(struct receipt *receipt)
{
    if (receipt->control.zmq) {
        zmq_ctx_term(receipt->control.zmq);
    }
}

static int read_rise(const struct receipt *receipt, struct counters *rise, bool *is_idle,
                     struct error *error)
{
    json_t *status;
    const int result = client_status(&receipt->control, &status, error);
    if (result) {
        return result;
    }
    *rise = status_counters(status);
    *is_idle = status_is_idle(status);
    json_decref(status);
    for (int i = 0; i < N_COUNTERS; i++) {
        if (rise->value[i] < receipt->before.value[i]) {
            return error_set(error, ECONNRESET, "the daemon has restarted meanwhile");
        }
        rise->value[i] -= receipt->before.value[i];
    }
    return 0;
}

int receipt_collect(const struct receipt *receipt, uint64_t n_events, struct counters *rise,
                    struct error *error)
{
    struct counters earlier = {0};
    for (uint64_t moved_ns = clock_now_ns();; poll(NULL, 0, POLL_MS)) {
        bool is_idle;
        const int result = read_rise(receipt, rise, &is_idle, error);
        if (result) {
            return result;
        }
        /* Beyond that number, another front end may keep the daemon busy for ever. */
        const uint64_t n_received = rise->value[EVENTS_RECEIVED];
        if (n_received > n_events || (n_received == n_events && is_idle)) {
            return 0;
        }
        if (memcmp(rise, &earlier, sizeof(earlier)) != 0) {
            earlier = *rise;
            moved_ns = clock_now_ns();
        } else if (clock_now_ns() - moved_ns > receipt->control.timeout_ms * NS_PER_MS) {
            return error_set(error, ETIMEDOUT,
                             "the daemon at %s has received %" PRIu64 " of %" PRIu64 " hits: %s",
                             receipt->control.endpoint, n_received, n_events,
                             n_received ? "the rest were lost on the way"
                                        : "is it the one that --to names?");
        }
    }
}
