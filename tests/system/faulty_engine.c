/* faulty_engine.c - an engine that goes wrong on request, as no real one can be made to.
 * With the real main thread around it, it makes the program pixhistd_faulty. After the first
 * `reset` command it does what the variable FAULT says: "fail", "stall" or "hang" (when stopped).
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "daemon/engine.h"
#include "support/clock.h"

struct engine {
    int fd;
    uint64_t broken_since_ns;
};

static bool suffers(const struct engine *engine, const char *fault)
{
    const char *wanted = getenv("FAULT");
    return engine->broken_since_ns && wanted && strcmp(wanted, fault) == 0;
}

int engine_create(struct engine **out, const struct settings *settings, struct error *error)
{
    (void)settings, (void)error;
    static struct engine engine;
    engine.fd = eventfd(0, 0);
    *out = &engine;
    return 0;
}

void engine_stop(struct engine *engine)
{
    while (suffers(engine, "hang")) {
        pause();
    }
}

void engine_destroy(struct engine *engine)
{
    (void)engine;
}

int engine_fd(const struct engine *engine)
{
    return engine->fd;
}

int engine_update(struct engine *engine, struct error *error)
{
    return suffers(engine, "fail") ? error_set(error, EIO, "the GPU has fallen off the bus") : 0;
}

int engine_apply(struct engine *engine, const struct settings *settings, struct error *error)
{
    (void)engine, (void)settings;
    return error_set(error, ENOMEM, "no memory for that window");
}

void engine_reset(struct engine *engine)
{
    engine->broken_since_ns = clock_now_ns();
}

int engine_query(struct engine *engine, const char *topic, struct error *error)
{
    (void)engine, (void)topic, (void)error;
    return 0;
}

int engine_take_reply(struct engine *engine, bool is_snapshot, zmq_msg_t *message)
{
    (void)engine, (void)is_snapshot, (void)message;
    return -EAGAIN;
}

int engine_status_reply(struct engine *engine, json_t *status, zmq_msg_t *message)
{
    (void)engine, (void)status, (void)message;
    return -ENOMEM;
}

void engine_observe(struct engine *engine, struct engine_state *state)
{
    *state = (struct engine_state){.backend = "cuda", .device = "a \"faulty\" GPU"};
    state->stalled_ns = suffers(engine, "stall") ? clock_now_ns() - engine->broken_since_ns : 0;
}

json_t *engine_topics(struct engine *engine)
{
    (void)engine;
    return json_array();
}

void engine_publish_status(struct engine *engine, json_t *status)
{
    (void)engine, (void)status;
}
