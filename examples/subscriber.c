/* subscriber.c - takes one result of pixhistd, and prints it as a table.
 *
 *     cc subscriber.c -o subscriber $(pkg-config --cflags --libs pixhist libzmq)
 *     ./subscriber tcp://127.0.0.1:5711 map/counts
 *
 * It reads map/counts, map/mean, map/phasor, points and spectrum/REGION. */
#include <errno.h>
#include <inttypes.h>
#include <pixhist.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zmq.h>

/* Element `index` of the array under `key`, whatever its type; or 0 if it has none. A real program
 * looks each array up once. */
static double element(struct pixhist_value map, const char *key, size_t index)
{
    const struct pixhist_array array = pixhist_get(map, key).array;
    return index < array.shape[0] * array.shape[1] ? pixhist_array_double(&array, index) : 0;
}

/* [pixel][window], with a name for each window. */
static void print_windows(struct pixhist_value map, const char *key)
{
    const struct pixhist_array array = pixhist_get(map, key).array;
    const uint64_t first_pixel = pixhist_get(map, "first_pixel").uint;
    struct pixhist_value names = pixhist_get(map, "names");
    printf("pixel");
    for (struct pixhist_value name; (name = pixhist_next(&names)).kind == PIXHIST_TEXT;) {
        printf("\t%.*s", (int)name.bytes, name.data);
    }
    for (size_t i = 0; i < array.shape[0]; i++) {
        printf("\n%" PRIu64, first_pixel + i);
        for (size_t window = 0; window < array.shape[1]; window++) {
            printf("\t%.17g", pixhist_array_double(&array, i * array.shape[1] + window));
        }
    }
    putchar('\n');
}

static void print_phasor(struct pixhist_value map)
{
    const uint64_t first_pixel = pixhist_get(map, "first_pixel").uint;
    puts("pixel\tg\ts");
    for (size_t i = 0; i < pixhist_get(map, "g").array.shape[0]; i++) {
        printf("%" PRIu64 "\t%.17g\t%.17g\n", first_pixel + i, element(map, "g", i),
               element(map, "s", i));
    }
}

static void print_points(struct pixhist_value map)
{
    puts("pixel\tposition\tcounts");
    for (size_t i = 0; i < pixhist_get(map, "pixel").array.shape[0]; i++) {
        printf("%.0f\t%.17g\t%.17g\n", element(map, "pixel", i), element(map, "position", i),
               element(map, "counts", i));
    }
}

static void print_spectrum(struct pixhist_value map)
{
    const struct pixhist_value unit = pixhist_get(map, "unit");
    const double start = pixhist_get(map, "start").real, step = pixhist_get(map, "step").real;
    printf("%.*s\tvalid\n", (int)unit.bytes, unit.data);
    for (size_t k = 0; k < pixhist_get(map, "valid").array.shape[0]; k++) {
        printf("%.17g\t%.17g\n", start + (double)k * step, element(map, "valid", k));
    }
}

/* Returns NULL, or what is wrong. */
static const char *print_result(zmq_msg_t *message)
{
    struct pixhist_result result;
    const char *fault =
        pixhist_result_decode(&result, zmq_msg_data(message), zmq_msg_size(message));
    if (fault) {
        return fault;
    }
    if (strcmp(result.topic, "map/counts") == 0) {
        print_windows(result.map, "counts");
    } else if (strcmp(result.topic, "map/mean") == 0) {
        print_windows(result.map, "mean");
    } else if (strcmp(result.topic, "map/phasor") == 0) {
        print_phasor(result.map);
    } else if (strcmp(result.topic, "points") == 0) {
        print_points(result.map);
    } else if (strncmp(result.topic, "spectrum/", strlen("spectrum/")) == 0) {
        print_spectrum(result.map);
    } else {
        return "this example has no table for it";
    }
    return NULL;
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        fprintf(stderr, "Usage: %s ENDPOINT TOPIC\n", argv[0]);
        return EXIT_FAILURE;
    }
    const char *endpoint = argv[1], *topic = argv[2];
    void *zmq = zmq_ctx_new();
    void *socket = zmq_socket(zmq, ZMQ_SUB);
    zmq_msg_t message;
    zmq_msg_init(&message);
    /* The subscription includes the topic's final zero byte. */
    const bool received = zmq_setsockopt(socket, ZMQ_SUBSCRIBE, topic, strlen(topic) + 1) == 0 &&
                          zmq_connect(socket, endpoint) == 0 &&
                          zmq_msg_recv(&message, socket, 0) >= 0;
    const char *fault = received ? print_result(&message) : zmq_strerror(errno);
    if (fault) {
        fprintf(stderr, "cannot read %s from %s: %s\n", topic, endpoint, fault);
    }
    zmq_msg_close(&message);
    zmq_close(socket);
    zmq_ctx_term(zmq);
    return fault ? EXIT_FAILURE : EXIT_SUCCESS;
}
