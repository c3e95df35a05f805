/* The transport for udp://: each datagram is a message. Nothing holds a sender back, so while the
 * lane waits for the ring the kernel's buffer fills, and then drops. */
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "daemon/ingest/transport.h"
#include "support/clock.h"
#include "support/net/udp_receiver.h"
#include "support/numbers.h"

enum {
    CHORES_PERIOD_MS = 20,
};

struct udp_lane {
    struct lane base;
    struct assembly *assembly;
    struct lane_id id;
    char *endpoint;
    struct udp_receiver *receiver;
    int stop_fd;
    struct thread thread;

    uint64_t idle_ns;   /* After this much silence, its senders have left. */
    uint64_t heard_ns;  /* When it last delivered; 0 if they have left since. */
    uint64_t chores_ns; /* When to look for losses and a stop, if it never runs dry. */
    struct log_limit malformed_limit, lost_limit;
};

static void count_losses(struct udp_lane *lane)
{
    const uint32_t n_lost = udp_receiver_take_lost(lane->receiver);
    if (n_lost) {
        assembly_count(lane->assembly, &(struct counters){.value[DATAGRAMS_LOST] = n_lost});
        log_limited(&lane->lost_limit, COUNTERS[DATAGRAMS_LOST].name,
                    "the kernel has dropped at least %u on %s: the daemon is behind, or a burst "
                    "was larger than ingest.udp_buffer_mib",
                    n_lost, lane->endpoint);
    }
}

/* Returns false if the daemon is stopping. */
static bool deliver(struct udp_lane *lane, const struct message *messages, size_t n_messages,
                    uint64_t received_ns)
{
    for (size_t n_done = 0; n_done < n_messages;) {
        const int count = lane_deliver(lane->assembly, lane->id, messages + n_done,
                                       n_messages - n_done, received_ns);
        if (count < 0) {
            return false;
        }
        if (count == 0) {
            count_losses(lane);
        }
        n_done += (size_t)count;
    }
    return true;
}

/* Delivers what has been read. Returns false if the daemon is stopping. */
static bool deliver_all(struct udp_lane *lane)
{
    const uint64_t received_ns = clock_now_ns();
    struct counters malformed = {0};
    size_t n_messages;
    bool goes_on;
    do {
        struct message messages[ASSEMBLY_MAX_MESSAGES];
        struct datagram datagram;
        for (n_messages = 0;
             n_messages < ARRAY_SIZE(messages) && udp_receiver_next(lane->receiver, &datagram);) {
            struct message *message = &messages[n_messages];
            message->bytes = datagram.bytes;
            const char *fault =
                pixhist_events_decode(&message->events, datagram.data, datagram.bytes);
            if (fault) {
                lane_note_malformed(&malformed, &lane->malformed_limit, lane->endpoint,
                                    datagram.bytes, fault);
            }
            n_messages += !fault;
        }
        goes_on = deliver(lane, messages, n_messages, received_ns);
        lane->heard_ns = n_messages ? clock_now_ns() : lane->heard_ns;
    } while (goes_on && n_messages == ASSEMBLY_MAX_MESSAGES);
    if (malformed.value[MESSAGES_MALFORMED]) {
        assembly_count(lane->assembly, &malformed);
    }
    return goes_on;
}

/* Returns for how long the senders may yet be silent, or -1 once they count as having left. */
static int watch_silence(struct udp_lane *lane)
{
    const uint64_t silent_ns = clock_now_ns() - lane->heard_ns;
    if (lane->heard_ns && silent_ns >= lane->idle_ns) {
        lane->heard_ns = 0;
        assembly_lane_left(lane->assembly, lane->id, true);
    }
    return lane->heard_ns ? (int)howmany(lane->idle_ns - silent_ns, NS_PER_MS) : -1;
}

/* Waits for a datagram if the lane has run dry. Returns false when it is time to stop. */
static bool do_chores(struct udp_lane *lane, bool dry)
{
    struct pollfd items[] = {
        {.fd = udp_receiver_fd(lane->receiver), .events = POLLIN},
        {.fd = lane->stop_fd, .events = POLLIN},
    };
    count_losses(lane);
    poll(items, ARRAY_SIZE(items), dry ? watch_silence(lane) : 0);
    lane->chores_ns = clock_now_ns() + CHORES_PERIOD_MS * NS_PER_MS;
    return !items[1].revents;
}

static void *run(void *argument)
{
    struct udp_lane *lane = argument;
    for (bool goes_on = true; goes_on;) {
        const bool dry = !udp_receiver_read(lane->receiver);
        goes_on = dry || deliver_all(lane);
        if (goes_on && (dry || clock_now_ns() >= lane->chores_ns)) {
            goes_on = do_chores(lane, dry);
        }
    }
    count_losses(lane);
    return NULL;
}

static void stop(struct lane *base)
{
    eventfd_write(((struct udp_lane *)base)->stop_fd, 1);
}

static void close_lane(struct lane *base)
{
    struct udp_lane *lane = (struct udp_lane *)base;
    if (lane->stop_fd >= 0) {
        stop(base);
        thread_join(&lane->thread);
        close(lane->stop_fd);
    }
    udp_receiver_destroy(lane->receiver);
    free(lane->endpoint);
    free(lane);
}

static int start(struct udp_lane *lane, const struct lane_config *config, struct error *error)
{
    lane->endpoint = strdup(config->endpoint);
    lane->stop_fd = eventfd(0, EFD_CLOEXEC);
    if (!lane->endpoint || lane->stop_fd < 0) {
        return error_set(error, errno, "cannot set up %s: %s", config->endpoint, strerror(errno));
    }
    const int err = udp_receiver_create(&lane->receiver, "ingest.bind", lane->endpoint,
                                        config->udp_buffer_bytes, error);
    return err ? err : thread_start(&lane->thread, "lane", config->cores, run, lane, error);
}

static int open_lane(struct lane **out, const struct lane_config *config, struct error *error)
{
    struct udp_lane *lane = calloc(1, sizeof(*lane));
    if (!lane) {
        return error_set(error, ENOMEM, "no memory for a lane");
    }
    lane->base.transport = &UDP_TRANSPORT;
    lane->assembly = config->assembly;
    lane->id = (struct lane_id){config->index, .is_shared = true}; /* Anybody may send to it. */
    lane->idle_ns = config->udp_idle_ns;
    const int err = start(lane, config, error);
    if (err) {
        close_lane(&lane->base);
        return err;
    }
    *out = &lane->base;
    return 0;
}

const struct transport UDP_TRANSPORT = {{"udp://"}, open_lane, stop, close_lane};
