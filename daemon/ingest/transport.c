#include "daemon/ingest/transport.h"

#include <errno.h>
#include <string.h>

#include "support/numbers.h"
#include "support/trace.h"

static const struct transport *const TRANSPORTS[] = {&ZMQ_TRANSPORT, &UDP_TRANSPORT};

int lane_open(struct lane **out, const struct lane_config *config, struct error *error)
{
    for (size_t i = 0; i < ARRAY_SIZE(TRANSPORTS); i++) {
        for (const char *const *scheme = TRANSPORTS[i]->schemes; *scheme; scheme++) {
            if (strncmp(config->endpoint, *scheme, strlen(*scheme)) == 0) {
                return TRANSPORTS[i]->open(out, config, error);
            }
        }
    }
    return error_set(error, EINVAL, "no transport takes %s", config->endpoint);
}

void lane_stop(struct lane *lane)
{
    lane->transport->stop(lane);
}

void lane_close(struct lane *lane)
{
    lane->transport->close(lane);
}

int lane_deliver(struct assembly *assembly, struct lane_id lane, const struct message *messages,
                 size_t n_messages, uint64_t received_ns)
{
    struct ticket tickets[ASSEMBLY_MAX_MESSAGES];
    trace_begin("deliver");
    const int n_reserved =
        assembly_reserve(assembly, lane, messages, n_messages, received_ns, tickets);
    for (int i = 0; i < n_reserved; i++) {
        assembly_store(assembly, &tickets[i], &messages[i].events);
    }
    if (n_reserved > 0) {
        assembly_commit(assembly, tickets, (size_t)n_reserved);
    }
    trace_end();
    return n_reserved;
}

void lane_note_malformed(struct counters *counters, struct log_limit *limit, const char *endpoint,
                         size_t bytes, const char *fault)
{
    counters->value[MESSAGES_RECEIVED]++;
    counters->value[MESSAGES_MALFORMED]++;
    counters->value[BYTES_RECEIVED] += bytes;
    log_limited(limit, COUNTERS[MESSAGES_MALFORMED].name, "a message of %zu bytes on %s: %s", bytes,
                endpoint, fault);
}
