#include "support/net/curve_auth.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <zmq.h>

#include "support/log.h"
#include "support/numbers.h"
#include "support/thread.h"

/* The parts of a request in the ZeroMQ Authentication Protocol (RFC 27). */
enum zap_part {
    ZAP_VERSION,
    ZAP_REQUEST_ID,
    ZAP_DOMAIN,
    ZAP_ADDRESS,
    ZAP_IDENTITY,
    ZAP_MECHANISM,
    ZAP_CLIENT_KEY,
    N_ZAP_PARTS,
};

struct zap_request {
    char part[N_ZAP_PARTS][128]; /* Each ends with a zero. */
};

struct curve_auth {
    void *socket;
    struct thread thread;
    struct log_limit refusals;
    size_t n_keys;
    uint8_t keys[][KEY_BYTES];
};

static bool receive(void *socket, struct zap_request *request)
{
    *request = (struct zap_request){0};
    int more = 1;
    for (int i = 0; more;) {
        char *part = request->part[MIN(i, N_ZAP_PARTS - 1)];
        if (zmq_recv(socket, part, sizeof(request->part[0]) - 1, 0) >= 0) {
            zmq_getsockopt(socket, ZMQ_RCVMORE, &more, &(size_t){sizeof(more)});
            i++;
        } else if (errno != EINTR) {
            return false;
        }
    }
    return true;
}

static bool admits(struct curve_auth *auth, const struct zap_request *request)
{
    const uint8_t *key = (const uint8_t *)request->part[ZAP_CLIENT_KEY];
    if (strcmp(request->part[ZAP_MECHANISM], "CURVE") != 0) {
        return false;
    }
    for (size_t i = 0; i < auth->n_keys; i++) {
        if (memcmp(auth->keys[i], key, KEY_BYTES) == 0) {
            return true;
        }
    }
    char text[KEY_BYTES * 5 / 4 + 1];
    log_limited(&auth->refusals, "allowed_keys", "refused the unlisted key %s from %s",
                zmq_z85_encode(text, key, KEY_BYTES), request->part[ZAP_ADDRESS]);
    return false;
}

static void *serve(void *argument)
{
    struct curve_auth *auth = argument;
    struct zap_request request;
    while (receive(auth->socket, &request)) {
        const char *code = admits(auth, &request) ? "200" : "400";
        const char *reply[] = {"1.0", request.part[ZAP_REQUEST_ID], code, "", "", ""};
        for (size_t i = 0; i < ARRAY_SIZE(reply); i++) {
            zmq_send(auth->socket, reply[i], strlen(reply[i]),
                     i + 1 < ARRAY_SIZE(reply) ? ZMQ_SNDMORE : 0);
        }
    }
    zmq_close(auth->socket);
    return NULL;
}

static int start(struct curve_auth *auth, void *context, struct error *error)
{
    auth->socket = zmq_socket(context, ZMQ_REP);
    if (!auth->socket || zmq_bind(auth->socket, "inproc://zeromq.zap.01")) {
        return error_set(error, EIO, "cannot check client keys: %s", zmq_strerror(errno));
    }
    return thread_start(&auth->thread, "curve", (struct core_list){0}, serve, auth, error);
}

int curve_auth_create(struct curve_auth **out, void *context, const struct security *security,
                      struct error *error)
{
    const size_t keys_bytes = security->allowed_keys.n_items * KEY_BYTES;
    struct curve_auth *auth = calloc(1, sizeof(*auth) + keys_bytes);
    if (!auth) {
        return error_set(error, ENOMEM, "no memory for the allowed keys");
    }
    auth->n_keys = security->allowed_keys.n_items;
    memcpy(auth->keys, security->client_keys, keys_bytes);
    const int result = start(auth, context, error);
    if (result) {
        zmq_close(auth->socket);
        free(auth);
        return result;
    }
    *out = auth;
    return 0;
}

void curve_auth_destroy(struct curve_auth *auth)
{
    if (auth) {
        thread_join(&auth->thread);
        free(auth);
    }
}
