#include "support/net/client.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "support/net/curve_keys.h"

enum {
    KEEPALIVE_S = 10,
};

static int fail(struct error *error, const char *action, const char *object)
{
    return error_set(error, errno, "cannot %s %s: %s", action, object, zmq_strerror(errno));
}

static int read_own_keys(struct key *public_key, struct key *secret, const char *key_file,
                         struct error *error)
{
    if (!key_file) {
        return key_generate(public_key, secret, error);
    }
    const int result = key_read_file(secret, key_file, error);
    if (result) {
        return result;
    }
    return key_derive_public(public_key, secret, error);
}

static int set_keys(void *socket, const struct client_keys *keys, struct error *error)
{
    if (!keys->server_key) {
        return keys->key_file ? error_set(error, EINVAL, "--key needs --server-key") : 0;
    }
    struct key server, public_key, secret;
    int result = key_read_public(&server, keys->server_key, error);
    if (!result) {
        result = read_own_keys(&public_key, &secret, keys->key_file, error);
    }
    if (!result &&
        (zmq_setsockopt(socket, ZMQ_CURVE_SERVERKEY, server.z85, sizeof(server.z85)) ||
         zmq_setsockopt(socket, ZMQ_CURVE_PUBLICKEY, public_key.z85, sizeof(public_key.z85)) ||
         zmq_setsockopt(socket, ZMQ_CURVE_SECRETKEY, secret.z85, sizeof(secret.z85)))) {
        result = fail(error, "use", "the CURVE keys");
    }
    return result;
}

void client_set(void *socket, int option, int value)
{
    zmq_setsockopt(socket, option, &value, sizeof(value));
}

int client_open(void **socket, void *zmq, int type, const struct client_keys *keys,
                struct error *error)
{
    *socket = zmq_socket(zmq, type);
    if (!*socket) {
        return fail(error, "open", "a socket");
    }
    client_set(*socket, ZMQ_LINGER, 0);
    client_set(*socket, ZMQ_TCP_KEEPALIVE, 1);
    client_set(*socket, ZMQ_TCP_KEEPALIVE_IDLE, KEEPALIVE_S);
    client_set(*socket, ZMQ_TCP_KEEPALIVE_INTVL, KEEPALIVE_S);
    const int result = set_keys(*socket, keys, error);
    if (result) {
        zmq_close(*socket);
        *socket = NULL;
    }
    return result;
}

int client_connect(void *socket, const char *endpoint, struct error *error)
{
    /* IPv6 only for an address in brackets. With it, "localhost" would mean ::1, where the daemon
     * may not listen. */
    client_set(socket, ZMQ_IPV6, strchr(endpoint, '[') != NULL);
    if (zmq_connect(socket, endpoint) == 0) {
        return 0;
    }
    if (errno == EINVAL) {
        return error_set(error, EINVAL, "'%s' is no endpoint like tcp://HOST:PORT or ipc://PATH",
                         endpoint);
    }
    return fail(error, "connect to", endpoint);
}

int client_open_subscriber(void **socket, void *zmq, const char *endpoint, int queue,
                           const struct client_keys *keys, struct error *error)
{
    int result = client_open(socket, zmq, ZMQ_SUB, keys, error);
    if (result) {
        return result;
    }
    client_set(*socket, ZMQ_RCVHWM, queue);
    result = client_connect(*socket, endpoint, error);
    if (result) {
        zmq_close(*socket);
        *socket = NULL;
    }
    return result;
}

int client_subscribe(void *socket, const char *topic, struct error *error)
{
    const int failed = zmq_setsockopt(socket, ZMQ_SUBSCRIBE, topic, strlen(topic) + 1);
    return failed ? fail(error, "subscribe to", topic) : 0;
}

int client_unsubscribe(void *socket, const char *topic, struct error *error)
{
    const int failed = zmq_setsockopt(socket, ZMQ_UNSUBSCRIBE, topic, strlen(topic) + 1);
    return failed ? fail(error, "unsubscribe from", topic) : 0;
}

int client_receive(void *socket, zmq_msg_t *message, int timeout_ms)
{
    client_set(socket, ZMQ_RCVTIMEO, timeout_ms);
    if (zmq_msg_recv(message, socket, 0) >= 0) {
        return 0;
    }
    return errno == EINTR ? -EAGAIN : -errno;
}
