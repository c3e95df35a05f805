#include "daemon/control/snapshots.h"

#include <assert.h>
#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "support/numbers.h"

enum {
    MAX_REQUESTS = 1024,
    MAX_REQUESTS_OF_ONE_CLIENT = 64,
};

/* A limit on unread snapshots. New requests are refused while the unread ones reach both
 * figures. */
struct unread {
    size_t n_snapshots, bytes;
};

static const struct unread CLIENT_LIMIT = {2, 64 * MIB};
static const struct unread TOTAL_LIMIT = {4, GIB};

enum stage {
    WAITING,
    BEING_MADE,
    SENT,
    DONE, /* From SENT, this is set by ZeroMQ's I/O thread. */
};

struct snapshot_request {
    struct return_address client;
    _Atomic enum stage stage;
    /* While SENT: a reference to the bytes, which all requests of its group share. */
    zmq_msg_t snapshot;
    uint64_t group;
    size_t bytes;
};

struct snapshots {
    void *socket;
    struct snapshot_request *requests[MAX_REQUESTS]; /* Oldest first. */
    size_t n_requests;
    uint64_t group;
    bool in_progress;
};

struct snapshots *snapshots_create(void *socket)
{
    struct snapshots *snapshots = calloc(1, sizeof(*snapshots));
    if (snapshots) {
        snapshots->socket = socket;
    }
    return snapshots;
}

static void forget(struct snapshots *snapshots, bool all)
{
    size_t n_kept = 0;
    for (size_t i = 0; i < snapshots->n_requests; i++) {
        struct snapshot_request *request = snapshots->requests[i];
        if (all || request->stage == DONE) {
            zmq_msg_close(&request->snapshot);
            free(request);
        } else {
            snapshots->requests[n_kept++] = request;
        }
    }
    snapshots->n_requests = n_kept;
}

void snapshots_destroy(struct snapshots *snapshots)
{
    if (snapshots) {
        forget(snapshots, true);
        free(snapshots);
    }
}

/* Checks the requests of one client, or of all clients if `client` is NULL. */
static bool over_limit(const struct snapshots *snapshots, const struct return_address *client)
{
    struct unread unread = {0};
    size_t n_requests = 0;
    uint64_t counted_group = 0;
    for (size_t i = 0; i < snapshots->n_requests; i++) {
        const struct snapshot_request *request = snapshots->requests[i];
        if (client && !router_same_client(client, &request->client)) {
            continue;
        }
        n_requests++;
        if (request->stage == SENT && request->group != counted_group) {
            unread.n_snapshots++;
            unread.bytes += request->bytes;
            counted_group = request->group;
        }
    }
    const struct unread limit = client ? CLIENT_LIMIT : TOTAL_LIMIT;
    return n_requests >= (client ? MAX_REQUESTS_OF_ONE_CLIENT : MAX_REQUESTS) ||
           (unread.n_snapshots >= limit.n_snapshots && unread.bytes >= limit.bytes);
}

int snapshots_request(struct snapshots *snapshots, const struct return_address *client,
                      struct error *error)
{
    forget(snapshots, false);
    if (over_limit(snapshots, client)) {
        return error_set(error, EBUSY,
                         "this client has too many snapshots unread; read them first");
    }
    if (over_limit(snapshots, NULL)) {
        return error_set(error, EBUSY, "other clients have too many snapshots unread; try again");
    }
    struct snapshot_request *request = calloc(1, sizeof(*request));
    if (!request) {
        return error_set(error, ENOMEM, "no memory for a snapshot");
    }
    request->client = *client;
    zmq_msg_init(&request->snapshot);
    snapshots->requests[snapshots->n_requests++] = request;
    return 0;
}

static void note_delivery(void *data, void *hint)
{
    (void)data;
    struct snapshot_request *request = hint;
    /* This atomic load also lets ThreadSanitizer see an ordering that is otherwise hidden inside
     * libzmq. */
    assert(request->stage == SENT);
    request->stage = DONE;
}

/* Sends the shared bytes in a message that belongs to this request alone, so that ZeroMQ tells us
 * when this client's copy has left. */
static bool deliver(struct snapshots *snapshots, struct snapshot_request *request,
                    zmq_msg_t *snapshot)
{
    zmq_msg_copy(&request->snapshot, snapshot);
    request->group = snapshots->group;
    request->bytes = zmq_msg_size(snapshot);
    zmq_msg_t loan;
    if (zmq_msg_init_data(&loan, zmq_msg_data(&request->snapshot), request->bytes, note_delivery,
                          request)) {
        return false;
    }
    request->stage = SENT;
    router_reply(&request->client, snapshots->socket, json_pack("{s:b}", "ok", true), &loan);
    zmq_msg_close(&loan);
    return true;
}

/* Answers the requests that waited together: with the snapshot, or with the error if the snapshot
 * is NULL. */
static void answer_group(struct snapshots *snapshots, zmq_msg_t *snapshot,
                         const struct error *error)
{
    snapshots->in_progress = false;
    snapshots->group++;
    for (size_t i = 0; i < snapshots->n_requests; i++) {
        struct snapshot_request *request = snapshots->requests[i];
        if (request->stage == BEING_MADE && !(snapshot && deliver(snapshots, request, snapshot))) {
            router_refuse(&request->client, snapshots->socket, error);
            request->stage = DONE;
        }
    }
}

static void finish_group(struct snapshots *snapshots, struct engine *engine)
{
    static const struct error NO_MEMORY = {"no memory for a snapshot"};
    zmq_msg_t snapshot;
    zmq_msg_init(&snapshot);
    const int result = engine_snapshot_take(engine, &snapshot);
    if (result != -EAGAIN) {
        answer_group(snapshots, result == 0 ? &snapshot : NULL, &NO_MEMORY);
    }
    zmq_msg_close(&snapshot);
}

static void start_group(struct snapshots *snapshots, struct engine *engine)
{
    for (size_t i = 0; i < snapshots->n_requests; i++) {
        struct snapshot_request *request = snapshots->requests[i];
        if (request->stage == WAITING) {
            request->stage = BEING_MADE;
            snapshots->in_progress = true;
        }
    }
    struct error error;
    if (snapshots->in_progress && engine_snapshot_start(engine, &error)) {
        answer_group(snapshots, NULL, &error);
    }
}

void snapshots_update(struct snapshots *snapshots, struct engine *engine)
{
    forget(snapshots, false);
    if (snapshots->in_progress) {
        finish_group(snapshots, engine);
    }
    if (!snapshots->in_progress) {
        start_group(snapshots, engine);
    }
}
