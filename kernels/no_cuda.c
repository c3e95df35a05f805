/* Takes the place of the CUDA back end in a build without a toolkit. */
#include <errno.h>

#include "kernels/backend.h"

int backend_create_cuda(struct backend **out, const struct backend_config *config,
                        struct error *error)
{
    (void)out;
    (void)config;
    return error_set(error, ENODEV, "this build has no CUDA back end");
}
