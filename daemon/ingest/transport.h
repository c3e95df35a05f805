/* transport.h - the ways in. A lane is one ingest endpoint, with a thread that checks each message
 * and brings it to the assembly. The endpoint's scheme chooses the transport that runs it. */
#pragma once
#include "daemon/assembly/assembly.h"
#include "daemon/ingest/shm_pool.h"
#include "support/log.h"
#include "support/net/curve_keys.h"
#include "support/thread.h"

/* A lane copies what it needs of this. */
struct lane_config {
    uint8_t index; /* Among the lanes. */
    const char *endpoint;
    bool connects;  /* Otherwise it binds. */
    bool drops;     /* ingest.overload: no sender is to wait for compute. */
    uint32_t queue; /* Messages that may wait on each connection. */
    size_t max_message_bytes;
    size_t udp_buffer_bytes;
    uint64_t udp_idle_ns;
    struct core_list cores, io_cores; /* For its own thread, and for one of its library's. */
    const struct security *security;
    struct assembly *assembly;
    struct shm_pool *shm_pool;
};

/* The first member of each transport's own struct. */
struct lane {
    const struct transport *transport;
};

struct transport {
    const char *schemes[3]; /* Such as "tcp://". Ends with NULL. */
    int (*open)(struct lane **out, const struct lane_config *config, struct error *error);
    void (*stop)(struct lane *lane);
    void (*close)(struct lane *lane);
};

extern const struct transport UDP_TRANSPORT;
extern const struct transport SHM_TRANSPORT;
extern const struct transport ZMQ_TRANSPORT;

/* Opens the endpoint and starts to read. Returns 0, -EINVAL for an endpoint that can never work, or
 * another negative errno. */
int lane_open(struct lane **out, const struct lane_config *config, struct error *error);
void lane_stop(struct lane *lane);  /* Only asks, so that several can stop at once. */
void lane_close(struct lane *lane); /* After assembly_unblock(). */

/* For a transport that receives into buffers of its own: reserves, stores and commits as many of
 * the messages as it can. Returns what assembly_reserve() does. */
int lane_deliver(struct assembly *assembly, struct lane_id lane, const struct message *messages,
                 size_t n_messages, uint64_t received_ns);

/* Logs a malformed message, and adds it to `counters`, which are for assembly_count(). */
void lane_note_malformed(struct counters *counters, struct log_limit *limit, const char *endpoint,
                         size_t bytes, const char *fault);
