#include "tools/cli/capture/pull_socket.h"

#include <errno.h>
#include <stdlib.h>
#include <zmq.h>

#include "support/net/curve_keys.h"

static int read_keys(struct security *security, const struct pull_socket_keys *keys,
                     struct error *error)
{
    struct key key;
    security->key_file = keys->key_file;
    security->allowed_keys.n_items = keys->n_allowed;
    security->client_keys = calloc(keys->n_allowed, sizeof(*security->client_keys));
    if (!security->client_keys) {
        return error_set(error, ENOMEM, "out of memory");
    }
    int result = key_read_file(&key, keys->key_file, error);
    if (!result) {
        zmq_z85_decode(security->secret_key, key.z85);
    }
    for (size_t i = 0; i < keys->n_allowed && !result; i++) {
        result = key_read_public(&key, keys->allowed[i], error);
        if (!result) {
            zmq_z85_decode(security->client_keys[i], key.z85);
        }
    }
    return result;
}

int pull_socket_create(struct net_socket **out, const char *endpoint, bool binds, int queue,
                       const struct pull_socket_keys *keys, struct error *error)
{
    struct security security = {0};
    struct net_socket *socket = NULL;
    int result = keys->key_file ? read_keys(&security, keys, error) : 0;
    if (!result) {
        result = net_socket_create(&socket, ZMQ_PULL, &security, (struct core_list){0}, error);
    }
    free(security.client_keys);
    if (result) {
        return result;
    }
    const int64_t largest = UINT32_MAX; /* What a capture's record can hold. */
    zmq_setsockopt(net_socket_handle(socket), ZMQ_MAXMSGSIZE, &largest, sizeof(largest));
    zmq_setsockopt(net_socket_handle(socket), ZMQ_RCVHWM, &queue, sizeof(queue));
    result = binds ? net_socket_bind(socket, "--bind", endpoint, error)
                   : net_socket_connect(socket, "--connect", endpoint, error);
    if (result) {
        net_socket_destroy(socket, 0);
        return result;
    }
    *out = socket;
    return 0;
}
