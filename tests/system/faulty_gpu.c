/* faulty_gpu.c - takes the place of the CUDA back end in the program pixhistd_faulty_gpu. It is the
 * CPU's, except that the call which the variable FAULT names fails as on a broken device. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/backend.h"

static int fail_to_create(struct backend *backend, struct bulk_buffer **out, bool for_cube,
                          struct error *error)
{
    (void)backend, (void)out, (void)for_cube;
    return error_set(error, EIO, "the GPU has fallen off the bus");
}

static int fail_to_read(struct backend *backend, struct bulk_buffer *buffer, size_t offset,
                        void *to, size_t bytes, struct error *error)
{
    (void)buffer, (void)offset, (void)to, (void)bytes;
    return fail_to_create(backend, NULL, false, error);
}

static int fail_to_share(struct backend *backend, void *memory, size_t bytes, struct error *error)
{
    (void)backend, (void)memory, (void)bytes;
    return error_set(error, ENOMEM, "the GPU cannot map the ring");
}

static void never_unshare(struct backend *backend, void *memory)
{
    (void)backend, (void)memory;
    abort();
}

int backend_create_cuda(struct backend **out, const struct backend_config *config,
                        struct error *error)
{
    static struct backend_ops ops;
    const int err = backend_create_cpu(out, config, error);
    if (err) {
        return err;
    }
    const char *fault = getenv("FAULT");
    ops = *(*out)->ops;
    if (fault && strcmp(fault, "buffer_create") == 0) {
        ops.buffer_create = fail_to_create;
    } else if (fault && strcmp(fault, "share") == 0) {
        ops.share = fail_to_share;
        ops.unshare = never_unshare;
    } else {
        ops.buffer_read = fail_to_read;
    }
    (*out)->ops = &ops;
    return 0;
}
