#include "daemon/control/queries.h"

#include <assert.h>
#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/control/request.h"
#include "support/numbers.h"

enum {
    MAX_REQUESTS = 1024,
    MAX_REQUESTS_OF_ONE_CLIENT = 64,
};

/* A limit on unread replies. New requests are refused while the unread ones reach both
 * figures. */
struct unread {
    size_t n_replies, bytes;
};

static const struct unread CLIENT_LIMIT = {2, 64 * MIB};
static const struct unread TOTAL_LIMIT = {4, GIB};

enum stage {
    WAITING,
    BEING_MADE,
    SENT,
    DONE, /* From SENT, this is set by ZeroMQ's I/O thread. */
};

struct query {
    struct return_address client;
    char topic[REQUEST_TOPIC_BYTES];
    _Atomic enum stage stage;
    /* While SENT: a reference to the bytes, which all requests of its group share. */
    zmq_msg_t reply;
    uint64_t group;
    size_t bytes;
};

struct queries {
    void *socket;
    bool for_snapshots;
    struct query *requests[MAX_REQUESTS]; /* Oldest first. */
    size_t n_requests;
    uint64_t group;
    bool in_progress;
};

struct queries *queries_create(void *socket, bool for_snapshots)
{
    struct queries *queries = calloc(1, sizeof(*queries));
    if (queries) {
        queries->socket = socket;
        queries->for_snapshots = for_snapshots;
    }
    return queries;
}

static void forget(struct queries *queries, bool all)
{
    size_t n_kept = 0;
    for (size_t i = 0; i < queries->n_requests; i++) {
        struct query *request = queries->requests[i];
        if (all || request->stage == DONE) {
            zmq_msg_close(&request->reply);
            free(request);
        } else {
            queries->requests[n_kept++] = request;
        }
    }
    queries->n_requests = n_kept;
}

void queries_destroy(struct queries *queries)
{
    if (queries) {
        forget(queries, true);
        free(queries);
    }
}

/* Checks the requests of one client, or of all clients if `client` is NULL. */
static bool over_limit(const struct queries *queries, const struct return_address *client)
{
    struct unread unread = {0};
    size_t n_requests = 0;
    uint64_t counted_group = 0;
    for (size_t i = 0; i < queries->n_requests; i++) {
        const struct query *request = queries->requests[i];
        if (client && !router_same_client(client, &request->client)) {
            continue;
        }
        n_requests++;
        if (request->stage == SENT && request->group != counted_group) {
            unread.n_replies++;
            unread.bytes += request->bytes;
            counted_group = request->group;
        }
    }
    const struct unread limit = client ? CLIENT_LIMIT : TOTAL_LIMIT;
    return n_requests >= (client ? MAX_REQUESTS_OF_ONE_CLIENT : MAX_REQUESTS) ||
           (unread.n_replies >= limit.n_replies && unread.bytes >= limit.bytes);
}

int queries_add(struct queries *queries, const struct return_address *client, const char *topic,
                struct error *error)
{
    const char *replies = queries->for_snapshots ? "snapshots" : "replies to get";
    forget(queries, false);
    if (over_limit(queries, client)) {
        return error_set(error, EBUSY, "this client has too many %s unread; read them first",
                         replies);
    }
    if (over_limit(queries, NULL)) {
        return error_set(error, EBUSY, "other clients have too many %s unread; try again", replies);
    }
    struct query *request = calloc(1, sizeof(*request));
    if (!request) {
        return error_set(error, ENOMEM, "no memory for the reply");
    }
    request->client = *client;
    snprintf(request->topic, sizeof(request->topic), "%s", topic);
    zmq_msg_init(&request->reply);
    queries->requests[queries->n_requests++] = request;
    return 0;
}

static void note_delivery(void *data, void *hint)
{
    (void)data;
    struct query *request = hint;
    /* This atomic load also lets ThreadSanitizer see an ordering that is otherwise hidden inside
     * libzmq. */
    assert(request->stage == SENT);
    request->stage = DONE;
}

/* Sends the shared bytes in a message that belongs to this request alone, so that ZeroMQ tells us
 * when this client's copy has left. */
static bool deliver(struct queries *queries, struct query *request, zmq_msg_t *reply)
{
    zmq_msg_copy(&request->reply, reply);
    request->group = queries->group;
    request->bytes = zmq_msg_size(reply);
    zmq_msg_t loan;
    if (zmq_msg_init_data(&loan, zmq_msg_data(&request->reply), request->bytes, note_delivery,
                          request)) {
        return false;
    }
    request->stage = SENT;
    router_reply(&request->client, queries->socket, json_pack("{s:b}", "ok", true), &loan);
    zmq_msg_close(&loan);
    return true;
}

/* Answers the requests that waited together: with the reply, or with the error if the reply
 * is NULL. */
static void answer_group(struct queries *queries, zmq_msg_t *reply, const struct error *error)
{
    queries->in_progress = false;
    queries->group++;
    for (size_t i = 0; i < queries->n_requests; i++) {
        struct query *request = queries->requests[i];
        if (request->stage == BEING_MADE && !(reply && deliver(queries, request, reply))) {
            router_refuse(&request->client, queries->socket, error);
            request->stage = DONE;
        }
    }
}

static void finish_group(struct queries *queries, struct engine *engine)
{
    static const struct error NO_MEMORY = {"no memory for the reply"};
    zmq_msg_t reply;
    zmq_msg_init(&reply);
    const int result = engine_take_reply(engine, queries->for_snapshots, &reply);
    if (result != -EAGAIN) {
        answer_group(queries, result == 0 ? &reply : NULL, &NO_MEMORY);
    }
    zmq_msg_close(&reply);
}

/* Starts on the oldest request that waits, for all that ask the same. False if none waits. */
static bool start_group(struct queries *queries, struct engine *engine)
{
    const char *topic = NULL;
    for (size_t i = 0; i < queries->n_requests; i++) {
        struct query *request = queries->requests[i];
        if (request->stage == WAITING && (!topic || strcmp(topic, request->topic) == 0)) {
            request->stage = BEING_MADE;
            topic = request->topic;
        }
    }
    queries->in_progress = topic != NULL;
    struct error error;
    if (topic && engine_query(engine, queries->for_snapshots ? NULL : topic, &error)) {
        answer_group(queries, NULL, &error);
    }
    return topic != NULL;
}

void queries_update(struct queries *queries, struct engine *engine)
{
    forget(queries, false);
    if (queries->in_progress) {
        finish_group(queries, engine);
    }
    while (!queries->in_progress && start_group(queries, engine)) {
    }
}
