#include "daemon/ingest/transport.h"

#include <errno.h>
#include <string.h>

#include "support/clock.h"
#include "support/numbers.h"
#include "support/trace.h"

static const struct transport *const TRANSPORTS[] = {&ZMQ_TRANSPORT};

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

bool lane_deliver(const struct lane *lane, struct assembly *assembly,
                  const struct message *messages, size_t n_messages)
{
    const uint64_t received_ns = clock_now_ns();
    struct ticket tickets[ASSEMBLY_MAX_MESSAGES];
    trace_begin("deliver");
    while (n_messages > 0) {
        const size_t n_reserved =
            assembly_reserve(assembly, lane, messages, n_messages, received_ns, tickets);
        if (n_reserved == 0) {
            break;
        }
        for (size_t i = 0; i < n_reserved; i++) {
            assembly_store(&tickets[i], &messages[i].events);
        }
        assembly_commit(assembly, tickets, n_reserved);
        messages += n_reserved;
        n_messages -= n_reserved;
    }
    trace_end();
    return n_messages == 0;
}
