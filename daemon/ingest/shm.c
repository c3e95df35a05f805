/* The transport for shm://: listens on a Unix socket, and starts a thread for each sender. */
#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "daemon/ingest/shm_connection.h"
#include "proto/shm.h"
#include "support/net/socket.h"
#include "support/numbers.h"

enum {
    RETRY_MS = 100, /* After a failure to accept, such as for want of descriptors. */
};

struct worker {
    struct worker *next;
    struct shm_lane *lane;
    int socket;
    struct lane_id id;
    struct thread thread;
    _Atomic bool is_done;
};

struct shm_lane {
    struct lane base;
    struct shm_endpoint endpoint;
    struct sockaddr_un address;
    bool is_bound;
    int listener, wake_fd;
    struct thread thread;
    struct worker *workers; /* Only the listening thread uses the list. */
};

static void *work(void *argument)
{
    struct worker *worker = argument;
    shm_connection_serve(&worker->lane->endpoint, worker->socket, worker->id);
    worker->is_done = true;
    eventfd_write(worker->lane->wake_fd, 1);
    return NULL;
}

/* The thread inherits the listening thread's cores. */
static int start_worker(struct shm_lane *lane, int socket, struct error *error)
{
    const int index = shm_pool_take_lane(lane->endpoint.pool, lane->endpoint.index);
    if (index < 0) {
        return error_set(error, EUSERS,
                         "the daemon's %d lanes are taken: one for each endpoint, and one for each "
                         "further sender at a shm:// endpoint",
                         MAX_LANES);
    }
    struct worker *worker = malloc(sizeof(*worker));
    if (worker) {
        *worker = (struct worker){lane->workers, lane, socket, .id.index = (uint8_t)index};
    }
    const int err =
        worker ? thread_start(&worker->thread, "lane", (struct core_list){0}, work, worker, error)
               : error_set(error, ENOMEM, "the daemon is out of memory");
    if (err) {
        shm_pool_return_lane(lane->endpoint.pool, (uint8_t)index);
        free(worker);
        return err;
    }
    lane->workers = worker;
    return 0;
}

static void admit(struct shm_lane *lane)
{
    const int socket = accept4(lane->listener, NULL, NULL, SOCK_CLOEXEC);
    if (socket < 0) {
        poll(NULL, 0, RETRY_MS);
        return;
    }
    struct error error;
    const int err = start_worker(lane, socket, &error);
    if (err) {
        shm_connection_refuse(&lane->endpoint, socket, err, error.text);
        close(socket);
    }
}

static void reap(struct shm_lane *lane, bool all)
{
    for (struct worker **link = &lane->workers; *link;) {
        struct worker *worker = *link;
        if (all || worker->is_done) {
            *link = worker->next;
            thread_join(&worker->thread);
            close(worker->socket);
            free(worker);
        } else {
            link = &worker->next;
        }
    }
}

static void *run(void *argument)
{
    struct shm_lane *lane = argument;
    while (!lane->endpoint.is_stopping) {
        struct pollfd items[] = {{lane->listener, POLLIN, 0}, {lane->wake_fd, POLLIN, 0}};
        poll(items, ARRAY_SIZE(items), -1);
        if (items[1].revents) {
            eventfd_read(lane->wake_fd, &(eventfd_t){0});
            reap(lane, false);
        } else if (items[0].revents) {
            admit(lane);
        }
    }
    /* A sender can then commit no more, and its thread reads what is left. */
    for (const struct worker *worker = lane->workers; worker; worker = worker->next) {
        shutdown(worker->socket, SHUT_RD);
    }
    reap(lane, true);
    return NULL;
}

static int listen_at(struct shm_lane *lane, struct error *error)
{
    const char *name = lane->endpoint.name;
    const int err = net_socket_check_ipc_path("ingest.bind", name, error);
    if (err) {
        return err;
    }
    lane->address.sun_family = AF_UNIX;
    snprintf(lane->address.sun_path, sizeof(lane->address.sun_path), "%s",
             name + strlen(SHM_SCHEME));
    unlink(lane->address.sun_path); /* The check has found nothing there but a dead socket. */
    lane->wake_fd = eventfd(0, EFD_CLOEXEC);
    lane->listener = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    lane->is_bound =
        lane->wake_fd >= 0 && lane->listener >= 0 &&
        !bind(lane->listener, (struct sockaddr *)&lane->address, sizeof(lane->address));
    if (!lane->is_bound || listen(lane->listener, SOMAXCONN)) {
        return error_set(error, errno, "ingest.bind: cannot bind %s: %s", name, strerror(errno));
    }
    return 0;
}

static void stop(struct lane *base)
{
    struct shm_lane *lane = (struct shm_lane *)base;
    lane->endpoint.is_stopping = true;
    eventfd_write(lane->wake_fd, 1);
}

static void close_lane(struct lane *base)
{
    struct shm_lane *lane = (struct shm_lane *)base;
    if (lane->wake_fd >= 0) {
        stop(base);
        thread_join(&lane->thread);
        close(lane->wake_fd);
    }
    if (lane->is_bound) {
        unlink(lane->address.sun_path);
    }
    if (lane->listener >= 0) {
        close(lane->listener);
    }
    free(lane->endpoint.name);
    free(lane);
}

static int open_lane(struct lane **out, const struct lane_config *config, struct error *error)
{
    struct shm_lane *lane = malloc(sizeof(*lane));
    char *name = strdup(config->endpoint);
    if (!lane || !name) {
        free(lane);
        free(name);
        return error_set(error, ENOMEM, "no memory for a lane");
    }
    *lane = (struct shm_lane){
        .base.transport = &SHM_TRANSPORT,
        .endpoint = {name, config->assembly, config->shm_pool, config->index,
                     .max_message_bytes = config->max_message_bytes, .drops = config->drops},
        .listener = -1,
        .wake_fd = -1,
    };
    int err = listen_at(lane, error);
    if (!err) {
        err = thread_start(&lane->thread, "listen", config->cores, run, lane, error);
    }
    if (err) {
        close_lane(&lane->base);
        return err;
    }
    *out = &lane->base;
    return 0;
}

const struct transport SHM_TRANSPORT = {{SHM_SCHEME}, open_lane, stop, close_lane};
