/* client.h - the sockets with which a tool talks to the daemon. A socket belongs to one thread and
 * is closed with zmq_close(). Functions return 0 or a negative errno. */
#pragma once
#include <jansson.h>
#include <zmq.h>

#include "support/error.h"

/* The defaults of --to, --from and --control. */
#define CLIENT_INGEST_ENDPOINT "tcp://127.0.0.1:5710"
#define CLIENT_PUBLISH_ENDPOINT "tcp://127.0.0.1:5711"
#define CLIENT_CONTROL_ENDPOINT "tcp://127.0.0.1:5712"

/* Zeroed means no CURVE. With a server key alone, the client makes up a key pair. */
struct client_keys {
    const char *server_key; /* The daemon's public key, or its file. */
    const char *key_file;   /* This client's secret key. */
};

/* A socket with the keys, TCP keepalive and no linger, ready for further options. */
int client_open(void **socket, void *zmq, int type, const struct client_keys *keys,
                struct error *error);
void client_set(void *socket, int option, int value); /* An integer option that cannot fail. */
int client_connect(void *socket, const char *endpoint, struct error *error);

/* An open, connected SUB socket that queues up to `queue` messages. It has no topic yet. */
int client_open_subscriber(void **socket, void *zmq, const char *endpoint, int queue,
                           const struct client_keys *keys, struct error *error);

/* Exactly this topic: the zero byte is added. */
int client_subscribe(void *socket, const char *topic, struct error *error);
int client_unsubscribe(void *socket, const char *topic, struct error *error);

/* Receives into an initialised message. Returns -EAGAIN after the timeout or a signal. */
int client_receive(void *socket, zmq_msg_t *message, int timeout_ms);

struct client_control {
    void *zmq;
    const char *endpoint;
    struct client_keys keys;
    int timeout_ms;
};

/* Sends one request on a connection of its own, so that an unanswered request leaves nothing
 * behind. On success the caller owns *reply, and `attachment` (an initialised message, or NULL)
 * gets the reply's second part. -EREMOTEIO means that the daemon refused: *reply is set, and
 * `error` has the reason. On any other failure *reply is NULL. -ETIMEDOUT means that nothing
 * answered. */
int client_request(const struct client_control *control, const json_t *request, json_t **reply,
                   zmq_msg_t *attachment, struct error *error);

/* The same for {"command": "status"}; *status is NULL on any failure. */
int client_status(const struct client_control *control, json_t **status, struct error *error);
