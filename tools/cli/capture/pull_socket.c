#include "tools/cli/capture/pull_socket.h"

#include <errno.h>
#include <stdlib.h>
#include <zmq.h>

#include "daemon/config/settings.h"
#include "support/net/curve_keys.h"

static int read_keys(struct security *security, const struct inlet_keys *keys, struct error *error)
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

int inlet_create(struct port **out, const char *endpoint, bool binds, int queue,
                 const struct inlet_keys *keys, struct error *error)
{
    struct security security = {0};
    struct port *port = NULL;
    int result = keys->key_file ? read_keys(&security, keys, error) : 0;
    result =
        result ? result : port_create(&port, ZMQ_PULL, &security, (struct core_list){0}, error);
    free(security.client_keys);
    if (result) {
        return result;
    }
    const int64_t largest = UINT32_MAX; /* What a capture's record can hold. */
    zmq_setsockopt(port_socket(port), ZMQ_MAXMSGSIZE, &largest, sizeof(largest));
    zmq_setsockopt(port_socket(port), ZMQ_RCVHWM, &queue, sizeof(queue));
    result = binds ? port_bind(port, "--bind", endpoint, error)
                   : port_connect(port, "--connect", endpoint, error);
    if (result) {
        port_destroy(port, 0);
        return result;
    }
    *out = port;
    return 0;
}
