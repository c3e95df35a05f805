/* Searches histograms on a back end, for tests with more counts than they could send as events.
 *
 * Standard input has a struct request and then u64[n_histograms][n_bins]. Standard output gets
 * f32[n_histograms][MAX_PEAKS] of positions, of counts and of widths. The rig aborts if a
 * GPU's peaks are not the CPU's. */
#include <stdio.h>
#include <stdlib.h>

#include "tests/backend/rig.h"

struct request {
    uint32_t n_histograms, n_bins, is_periodic;
    float sigma;
};

static void read_or_exit(void *to, size_t bytes)
{
    if (fread(to, bytes, 1, stdin) != 1) {
        fprintf(stderr, "The input ends early.\n");
        exit(EXIT_FAILURE);
    }
}

int main(int argc, char **argv)
{
    const int status = rig_choose_backend(argc, argv);
    if (status) {
        return status;
    }
    struct request request;
    read_or_exit(&request, sizeof(request));
    struct rig_setup setup = rig_setup_of(1, request.n_histograms, request.n_bins);
    setup.window = 0;
    setup.config.n_peaks = setup.analysis.search.max_peaks = MAX_PEAKS;
    setup.analysis.search.periodic = request.is_periodic;
    setup.analysis.search.sigma = request.sigma;
    struct rig *rig = rig_create(&setup);
    for (uint32_t pixel = 0; pixel < request.n_histograms; pixel++) {
        static uint64_t counts[MAX_BINS];
        read_or_exit(counts, request.n_bins * sizeof(*counts));
        rig_seed(rig, pixel, 0, 0, counts, request.n_bins);
    }
    rig_submit(rig, NULL);

    const struct results *results = rig_settle(rig);
    const size_t n_places = (size_t)request.n_histograms * MAX_PEAKS;
    fwrite(results->position, sizeof(float), n_places, stdout);
    fwrite(results->counts, sizeof(float), n_places, stdout);
    fwrite(results->width, sizeof(float), n_places, stdout);
    rig_destroy(rig);
    return fclose(stdout) ? EXIT_FAILURE : EXIT_SUCCESS;
}
